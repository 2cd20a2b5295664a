# The GPU engines. Each needs only headers to be built, and opens its libraries when an engine is made.
target_sources(ranvier_objects PRIVATE gpu/engines.cpp)
set(RANVIER_GPU_ENGINES "" CACHE INTERNAL "")
if(CMAKE_CROSSCOMPILING)
  return()
endif()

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
  file(GLOB files CONFIGURE_DEPENDS gpu/${name}/*.cpp)
  target_sources(ranvier_objects PRIVATE ${files})
  ranvier_compile_together(ranvier_objects gpu/${name})
  target_include_directories(ranvier_private_headers SYSTEM INTERFACE ${folders})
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

file(GLOB_RECURSE files CONFIGURE_DEPENDS gpu/plans/*.cpp gpu/runtime/*.cpp)
target_sources(ranvier_objects PRIVATE ${files} ${embedded})
ranvier_compile_together(ranvier_objects gpu/plans gpu/runtime)
