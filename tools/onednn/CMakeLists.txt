# The module that `ranvier bench --vs=onednn` loads. It is never installed, and nothing links it.

execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/peers --prefix
  OUTPUT_VARIABLE peers OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
# Watching the header makes the next build notice that scripts/peers has run.
file(GLOB watched CONFIGURE_DEPENDS ${peers}/include/oneapi/dnnl/dnnl_version.h)
if(watched)
  list(PREPEND CMAKE_PREFIX_PATH ${peers})
endif()

find_path(onednn_headers oneapi/dnnl/dnnl_version.h NO_CACHE)
find_library(onednn_library dnnl NO_CACHE)
set(onednn_major 0)
if(onednn_headers AND onednn_library AND NOT CMAKE_CROSSCOMPILING)
  file(STRINGS ${onednn_headers}/oneapi/dnnl/dnnl_version.h line REGEX "define DNNL_VERSION_MAJOR")
  string(REGEX MATCH "[0-9]+" onednn_major "${line}")
endif()

file(REMOVE ${RANVIER_PEER_MODULE_DIR}/libstdc++.so.6)
if(onednn_major LESS 3)
  message(STATUS "oneDNN 3 was not found, so `ranvier bench` has no --vs=onednn. scripts/peers installs it.")
  file(REMOVE ${RANVIER_PEER_MODULE_DIR}/ranvier_onednn.so)
  return()
endif()
message(STATUS "The peer for --vs=onednn is ${onednn_library}")

file(GLOB peer_sources CONFIGURE_DEPENDS *.cpp)
add_library(ranvier_onednn MODULE ${peer_sources})
target_include_directories(ranvier_onednn PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/tools)
target_include_directories(ranvier_onednn SYSTEM PRIVATE ${onednn_headers})
target_compile_options(ranvier_onednn PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(ranvier_onednn PRIVATE ${onednn_library} ${CMAKE_DL_LIBS})
set_target_properties(ranvier_onednn PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${RANVIER_PEER_MODULE_DIR} CXX_VISIBILITY_PRESET hidden)
add_dependencies(ranvier_cli ranvier_onednn)

# A process has one libstdc++, and conda's oneDNN needs conda's. If that is newer than the compiler's, a link to it goes
# beside the module, where the command looks first for as long as it stays in the build tree.
cmake_path(REPLACE_FILENAME onednn_library libstdc++.so.6 OUTPUT_VARIABLE peer_runtime)
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.so.6
  OUTPUT_VARIABLE own_runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
if(EXISTS ${peer_runtime} AND EXISTS ${own_runtime})
  foreach(side peer own)
    file(REAL_PATH ${${side}_runtime} file)
    string(REGEX MATCH "[0-9][0-9.]*$" ${side}_version ${file})
  endforeach()
  if(peer_version VERSION_GREATER own_version)
    file(MAKE_DIRECTORY ${RANVIER_PEER_MODULE_DIR})
    file(CREATE_LINK ${peer_runtime} ${RANVIER_PEER_MODULE_DIR}/libstdc++.so.6 SYMBOLIC)
  endif()
endif()
