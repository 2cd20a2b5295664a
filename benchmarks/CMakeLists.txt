if(NOT TARGET ranvier_command)
  return()
endif()

add_executable(overhead overhead.cpp)
target_link_libraries(overhead PRIVATE ranvier_command)

add_executable(cliffs cliffs.cpp)
target_link_libraries(cliffs PRIVATE ranvier_command)

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_executable(crowding crowding.cpp)
  target_link_libraries(crowding PRIVATE ranvier_command)
  target_compile_options(crowding PRIVATE -O0)
endif()

# Only scripts/gpu-bundle builds these.
add_executable(gpu_resnet50 EXCLUDE_FROM_ALL gpu_resnet50.cpp ${PROJECT_SOURCE_DIR}/tools/bench/timing.cpp)
target_include_directories(gpu_resnet50 PRIVATE ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(gpu_resnet50 PRIVATE ranvier::ranvier)
target_compile_options(gpu_resnet50 PRIVATE -O1)
if(cuda IN_LIST RANVIER_GPU_ENGINES)
  foreach(library cudnn cublasLt)
    find_library(RANVIER_LIBRARY_${library} ${library} HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda
      PATH_SUFFIXES lib64 lib)
  endforeach()
  if(RANVIER_LIBRARY_cudnn AND RANVIER_LIBRARY_cublasLt)
    add_executable(gpu_vs_libraries EXCLUDE_FROM_ALL gpu_vs_libraries.cpp ${PROJECT_SOURCE_DIR}/tools/bench/timing.cpp)
    target_include_directories(gpu_vs_libraries PRIVATE ${PROJECT_SOURCE_DIR}/tools)
    target_link_libraries(gpu_vs_libraries PRIVATE ranvier::ranvier ranvier_private_headers ranvier_gpu_headers
      ${RANVIER_LIBRARY_cudnn} ${RANVIER_LIBRARY_cublasLt})
    target_compile_options(gpu_vs_libraries PRIVATE -O1)
  endif()
endif()

if(TARGET ranvier::mpi)
  add_executable(data_parallel data_parallel.cpp)
  target_include_directories(data_parallel PRIVATE ${PROJECT_SOURCE_DIR}/examples)
  target_link_libraries(data_parallel PRIVATE ranvier::ranvier ranvier::mpi)
  # Its own code only builds the networks.
  target_compile_options(data_parallel PRIVATE -O0)
endif()
