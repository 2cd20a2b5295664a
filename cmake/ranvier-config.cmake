# Gives ranvier::ranvier (shared) and ranvier::ranvier_static. Neither needs Highway or fmt.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/ranvier-targets.cmake")

# The component `mpi` is ranvier::mpi, which is there if Ranvier was built with MPI. It needs no MPI header.
include("${CMAKE_CURRENT_LIST_DIR}/ranvier-mpi-targets.cmake" OPTIONAL)
if(TARGET ranvier::mpi)
  set(ranvier_mpi_FOUND TRUE)
elseif(ranvier_FIND_REQUIRED_mpi)
  set(ranvier_FOUND FALSE)
  set(ranvier_NOT_FOUND_MESSAGE "This Ranvier was built without MPI.")
endif()
