if(NOT TARGET ranvier_command)
  return()
endif()

add_executable(overhead overhead.cpp)
target_link_libraries(overhead PRIVATE ranvier_command)

add_executable(cliffs cliffs.cpp)
target_link_libraries(cliffs PRIVATE ranvier_command)

if(TARGET ranvier::mpi)
  add_executable(data_parallel data_parallel.cpp)
  target_include_directories(data_parallel PRIVATE ${PROJECT_SOURCE_DIR}/examples)
  target_link_libraries(data_parallel PRIVATE ranvier::ranvier ranvier::mpi)
  # Its own code only builds the networks.
  target_compile_options(data_parallel PRIVATE -O0)
endif()
