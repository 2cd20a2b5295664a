find_package(Threads REQUIRED)

# Highway and fmt are used as headers alone, in namespaces of our own, so that a host's copies can never clash with ours.
find_path(RANVIER_HIGHWAY_INCLUDE_DIR hwy/highway.h)
find_path(RANVIER_FMT_INCLUDE_DIR fmt/format.h)
if(NOT RANVIER_HIGHWAY_INCLUDE_DIR OR NOT RANVIER_FMT_INCLUDE_DIR)
  message(FATAL_ERROR "Ranvier needs the headers of Highway 1.0.3 or newer and fmt 9 or newer. "
                      "On Debian, scripts/setup installs them (libhwy-dev, libfmt-dev).")
endif()

find_path(RANVIER_PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
if(NOT RANVIER_PROTOZERO_INCLUDE_DIR)
  message(FATAL_ERROR "Ranvier needs the headers of protozero. On Debian, scripts/setup installs them (libprotozero-dev).")
endif()

# What code that includes the library's private headers is compiled with.
add_library(ranvier_private_headers INTERFACE)
target_include_directories(ranvier_private_headers INTERFACE ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(ranvier_private_headers SYSTEM INTERFACE
  ${RANVIER_HIGHWAY_INCLUDE_DIR} ${RANVIER_FMT_INCLUDE_DIR})
target_compile_definitions(ranvier_private_headers INTERFACE hwy=ranvier_hwy fmt=ranvier_fmt HWY_IS_DEBUG_BUILD=0)

# Highway compiles one target for each `Isa`. No kernel uses AES or carry-less multiplication, so none should demand them.
set(RANVIER_HIGHWAY_TARGETS HWY_SSE4 HWY_AVX2 HWY_AVX3 HWY_NEON CACHE STRING
  "The instruction sets to compile kernels for, beside the portable one. Fewer make a quicker build.")
# On Skylake and its successors up to Cascade Lake, a loop whose jump touches a 32-byte boundary is decoded again on each
# turn, which slows a tile's loop by a fifth. GCC and Clang spell the remedy differently.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-mbranches-within-32B-boundaries RANVIER_COMPILER_ALIGNS_JUMPS)
check_cxx_compiler_flag(-Wa,-mbranches-within-32B-boundaries RANVIER_ASSEMBLER_ALIGNS_JUMPS)
function(ranvier_use_highway)
  file(GLOB files CONFIGURE_DEPENDS ${ARGN})
  list(JOIN RANVIER_HIGHWAY_TARGETS "|" targets)
  set_property(SOURCE ${files} APPEND PROPERTY COMPILE_DEFINITIONS
    HWY_DISABLE_PCLMUL_AES HWY_COMPILE_ALL_ATTAINABLE "HWY_DISABLED_TARGETS=~(HWY_SCALAR|HWY_EMU128|${targets})")
  if(RANVIER_COMPILER_ALIGNS_JUMPS)
    set_property(SOURCE ${files} APPEND PROPERTY COMPILE_OPTIONS -mbranches-within-32B-boundaries)
  elseif(RANVIER_ASSEMBLER_ALIGNS_JUMPS)
    set_property(SOURCE ${files} APPEND PROPERTY COMPILE_OPTIONS -Wa,-mbranches-within-32B-boundaries)
  endif()
endfunction()
ranvier_use_highway(cpu/kernels/*.cpp cpu/runtime/isa.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # NEON is part of the baseline. This stops Highway from compiling it as a target of its own that demands AES, into whose
  # functions GCC will not inline the constructors that it writes itself.
  target_compile_definitions(ranvier_private_headers INTERFACE TOOLCHAIN_MISS_SYS_AUXV_H)
endif()
# A multiply and an add are fused only where the source says so, which keeps the bits of every path predictable.
target_compile_options(ranvier_private_headers INTERFACE -ffp-contract=off -fno-math-errno)

# A part of the library, which both its shared and its static form are given.
function(ranvier_add_objects target)
  add_library(${target} OBJECT ${ARGN})
  target_link_libraries(${target} PRIVATE ranvier_private_headers)
  target_compile_options(${target} PRIVATE -fno-semantic-interposition $<$<CONFIG:Release>:-O2>)
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  set(objects ${objects} $<TARGET_OBJECTS:${target}> PARENT_SCOPE)
endfunction()

set(objects)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/src/(mpi|gpu)/")
ranvier_add_objects(ranvier_objects ${sources})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(intrinsics immintrin.h)
endif()
target_include_directories(ranvier_objects SYSTEM PRIVATE ${RANVIER_PROTOZERO_INCLUDE_DIR})
ranvier_precompile(ranvier_objects fmt/core.h ${intrinsics})
# Kernels are left out, since GCC inlines less in a large unit.
ranvier_compile_together(ranvier_objects autograd capi core graph graph/passes io/onnx io/onnx/rules nn ops
  cpu/plans cpu/plans/attention cpu/plans/conv cpu/plans/indexing cpu/plans/quantized cpu/plans/recurrent
  cpu/plans/sparse cpu/plans/weight_only)

include(gpu/gpu.cmake)

add_library(ranvier SHARED ${objects})
add_library(ranvier_static STATIC ${objects})
foreach(library ranvier ranvier_static)
  add_library(ranvier::${library} ALIAS ${library})
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_compile_features(${library} PUBLIC cxx_std_20)
  target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(${library} PROPERTIES OUTPUT_NAME ranvier)
endforeach()

# The soname follows the C interface, which never breaks, and not the version.
set_target_properties(ranvier PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  configure_file(${PROJECT_SOURCE_DIR}/cmake/exports.map.in exports.map @ONLY)
  target_link_options(ranvier PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map")
  set_target_properties(ranvier PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
endif()

# The library with its insides showing, for the command and the tests.
add_library(ranvier_internal INTERFACE)
target_link_libraries(ranvier_internal INTERFACE ranvier_static ranvier_private_headers)
