# Only scripts/fuzz builds this, with clang.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(fuzz EXCLUDE_FROM_ALL ${sources})
target_include_directories(fuzz PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_include_directories(fuzz SYSTEM PRIVATE ${RANVIER_PROTOZERO_INCLUDE_DIR})
target_link_libraries(fuzz PRIVATE ranvier_command)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)

if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  # With sanitizers, the portable kernels compile four times as fast for one lane, as g++ 12 has them, as for four.
  file(GLOB kernels ${PROJECT_SOURCE_DIR}/src/cpu/kernels/*.cpp)
  set_property(SOURCE ${kernels} DIRECTORY ${PROJECT_SOURCE_DIR}/src
    APPEND PROPERTY COMPILE_DEFINITIONS HWY_BROKEN_EMU128=1)
endif()
