# The GPU engines. Each needs only headers to be built, and opens its libraries when an engine is made.
target_sources(ranvier_objects PRIVATE gpu/engines.cpp)
set(RANVIER_GPU_ENGINES "" CACHE INTERNAL "")
if(CMAKE_CROSSCOMPILING)
  return()
endif()

add_library(ranvier_gpu_headers INTERFACE)
set(gpu_folders plans runtime)

# Adds an engine's folder, if all of these headers are found.
function(ranvier_add_gpu_engine name)
  string(TOUPPER ${name} upper)
  if(NOT RANVIER_BUILD_${upper})
    return()
  endif()
  set(folders)
  foreach(header IN LISTS ARGN)
    string(MAKE_C_IDENTIFIER RANVIER_INCLUDE_${header} folder)
    find_path(${folder} ${header} HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
    if(NOT ${folder})
      message(STATUS "The ${name} engine is left out, since ${header} was not found")
      return()
    endif()
    list(APPEND folders ${${folder}})
  endforeach()
  set(gpu_folders ${gpu_folders} ${name} PARENT_SCOPE)
  target_include_directories(ranvier_gpu_headers SYSTEM INTERFACE ${folders})
  set_property(SOURCE gpu/engines.cpp APPEND PROPERTY COMPILE_DEFINITIONS RANVIER_WITH_${upper})
  set(RANVIER_GPU_ENGINES ${RANVIER_GPU_ENGINES} ${name} CACHE INTERNAL "")
endfunction()

# The CUDA toolkit has OpenCL's headers too, but not CLBlast's.
ranvier_add_gpu_engine(opencl clblast_c.h CL/cl.h)
ranvier_add_gpu_engine(cuda cuda.h nvrtc.h cublasLt.h cudnn_graph.h)
if(NOT RANVIER_GPU_ENGINES)
  return()
endif()

# The kernels are compiled on the user's machine, so the library holds their text.
file(GLOB kernels CONFIGURE_DEPENDS gpu/kernels/*.cl)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/gpu_kernel_files.cpp)
add_custom_command(OUTPUT ${embedded} DEPENDS ${kernels} gpu/embed.cmake VERBATIM COMMAND ${CMAKE_COMMAND}
  -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/gpu/kernels -DOUTPUT=${embedded} -P ${CMAKE_CURRENT_SOURCE_DIR}/gpu/embed.cmake)

list(TRANSFORM gpu_folders PREPEND gpu/)
list(TRANSFORM gpu_folders APPEND /*.cpp OUTPUT_VARIABLE patterns)
file(GLOB files CONFIGURE_DEPENDS ${patterns})
ranvier_add_objects(ranvier_gpu_objects ${files} ${embedded})
target_link_libraries(ranvier_gpu_objects PRIVATE ranvier_gpu_headers)
ranvier_compile_together(ranvier_gpu_objects ${gpu_folders})
