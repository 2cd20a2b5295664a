if(CMAKE_CROSSCOMPILING)
  # The system's GoogleTest is for another CPU.
  add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL)
  target_compile_options(gtest PRIVATE -O0)
else()
  find_package(GTest REQUIRED)
  find_path(RANVIER_RAPIDCHECK_INCLUDE_DIR rapidcheck.h REQUIRED)
  find_library(RANVIER_RAPIDCHECK_LIBRARY rapidcheck REQUIRED)
endif()

# Each folder is one program, named after it. The time goes into compiling tests, not running them, hence -O0.
function(add_test_folder folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    return()
  endif()
  add_executable(${folder}_test ${sources})
  target_include_directories(${folder}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_include_directories(${folder}_test SYSTEM PRIVATE ${RANVIER_RAPIDCHECK_INCLUDE_DIR})
  target_compile_options(${folder}_test PRIVATE -O0 -Wno-shadow)
  target_link_libraries(${folder}_test PRIVATE ranvier_check GTest::gtest_main ${ARGN})
  ranvier_compile_together(${folder}_test ${folder})
  add_test(NAME ${folder} COMMAND ${folder}_test --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

add_test_folder(conformance)
# It takes as long as all the others, so its halves run side by side.
add_test(NAME conformance_2 COMMAND conformance_test --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(conformance PROPERTIES ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=0")
set_tests_properties(conformance_2 PROPERTIES ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=1")
ranvier_use_highway(conformance/tile_geometry_test.cpp)
if(CMAKE_CROSSCOMPILING)
  return()
endif()

add_test_folder(autograd)
target_sources(autograd_test PRIVATE core/support.cpp)
add_test_folder(capi)
target_sources(capi_test PRIVATE core/support.cpp)
add_test_folder(check)
add_test_folder(core ${RANVIER_RAPIDCHECK_LIBRARY})
if(RANVIER_GPU_ENGINES)
  add_test_folder(gpu)
  target_sources(gpu_test PRIVATE conformance/variants.cpp core/support.cpp)
endif()
add_test_folder(graph)
target_sources(graph_test PRIVATE core/support.cpp)
add_test_folder(nn)
target_sources(nn_test PRIVATE core/support.cpp)
add_test_folder(ops)
add_test_folder(tools ranvier_command)
if(TARGET ranvier_onednn)
  add_dependencies(tools_test ranvier_cli)
  target_compile_definitions(tools_test PRIVATE RANVIER_COMMAND_WITH_PEER="$<TARGET_FILE:ranvier_cli>")
endif()

if(TARGET ranvier_mpi)
  add_subdirectory(mpi)
endif()

if(RANVIER_BUILD_EXAMPLES)
  add_test_folder(examples fashion_mnist)
  # An example that a page walks through must print the right numbers, and the page must show its real code.
  function(add_guide_test page source expected)
    cmake_path(GET source STEM program)
    add_test(NAME ${program} COMMAND ${program})
    set_tests_properties(${program} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}")
    add_test(NAME ${program}_page WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
      COMMAND ${CMAKE_COMMAND} -DPAGE=docs/${page} -P tests/examples/excerpts.cmake)
  endfunction()
  add_guide_test(c.md convolution.c "edges: 0 3 3 0 0 4 4 0 0 3 3 0\n$")
  add_guide_test(framework.md under_a_framework.cpp
    "size 7: corner 12.50, centre 17.50\n.*size 56: corner 12.50, centre 17.50\n$")
  # The main job, on kernels alone, must reach 0.87.
  add_test(NAME training COMMAND train_fashion_mnist)
  set_tests_properties(training PROPERTIES ENVIRONMENT RANVIER_STRICT=1
    PASS_REGULAR_EXPRESSION "test accuracy 0\\.(8[7-9]|9)" SKIP_REGULAR_EXPRESSION "is missing")
endif()

add_test(NAME op_reference WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMAND sh -c
  "\"$0\" | diff -u docs/ops.md - || ! echo 'docs/ops.md is stale: run scripts/write-op-reference'"
  $<TARGET_FILE:op_reference>)

if(RANVIER_INSTALL AND RANVIER_BUILD_TOOLS AND CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(package)
endif()
