# Gives ranvier::ranvier (shared) and ranvier::ranvier_static. Neither needs Highway or fmt.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/ranvier-targets.cmake")
