if(NOT TARGET ranvier_command)
  return()
endif()

add_executable(overhead overhead.cpp)
target_link_libraries(overhead PRIVATE ranvier_command)

add_executable(cliffs cliffs.cpp)
target_link_libraries(cliffs PRIVATE ranvier_command)
