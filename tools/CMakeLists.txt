add_subdirectory(check)
add_subdirectory(reference)
if(CMAKE_CROSSCOMPILING AND NOT RANVIER_BUILD_TOOLS AND NOT RANVIER_BUILD_PYTHON)
  return()  # The tests for another CPU need only the checker, and so no zlib for that CPU.
endif()

# All of the command but `main`, so that tests and other front ends can call it.
file(GLOB sources CONFIGURE_DEPENDS command.cpp bench/*.cpp drivers/*.cpp machine/*.cpp replay/*.cpp run/*.cpp)
add_library(ranvier_command STATIC ${sources})
ranvier_use_highway(machine/probe_kernels.cpp)
target_include_directories(ranvier_command PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(ranvier_command PRIVATE $<$<CONFIG:Release>:-O2>)
target_link_libraries(ranvier_command PUBLIC ranvier_check ranvier_internal PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(ranvier_command PROPERTIES POSITION_INDEPENDENT_CODE ON)
ranvier_precompile(ranvier_command fmt/core.h map sstream)
ranvier_compile_together(ranvier_command bench drivers replay)

find_package(nlohmann_json 3 REQUIRED)
target_link_libraries(ranvier_command PUBLIC nlohmann_json::nlohmann_json)

# For the inputs of `ranvier run`: compressed .npz files, and images.
find_package(ZLIB REQUIRED)
find_path(RANVIER_STB_INCLUDE_DIR stb/stb_image.h REQUIRED)
target_link_libraries(ranvier_command PRIVATE ZLIB::ZLIB)
target_include_directories(ranvier_command SYSTEM PRIVATE ${RANVIER_STB_INCLUDE_DIR})

set(RANVIER_PEER_MODULE_DIR ${PROJECT_BINARY_DIR}/lib/peers)
add_executable(ranvier_cli main.cpp)
target_link_libraries(ranvier_cli PRIVATE ranvier_command)
set_target_properties(ranvier_cli PROPERTIES OUTPUT_NAME ranvier BUILD_RPATH ${RANVIER_PEER_MODULE_DIR})

add_subdirectory(onednn)
