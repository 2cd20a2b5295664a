# ranvier::mpi, the only part that links MPI.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI 3 QUIET COMPONENTS CXX)
if(NOT MPI_CXX_FOUND)
  message(STATUS "MPI was not found, so ranvier::mpi is left out. On Debian, `scripts/setup mpi` installs it.")
  return()
endif()

add_library(ranvier_mpi SHARED transport.cpp)
add_library(ranvier::mpi ALIAS ranvier_mpi)
target_link_libraries(ranvier_mpi PRIVATE MPI::MPI_CXX)
target_include_directories(ranvier_mpi PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_options(ranvier_mpi PRIVATE $<$<CONFIG:Release>:-O2>)
# It shares a private class with libranvier, so the two must be of one minor version.
set_target_properties(ranvier_mpi PROPERTIES EXPORT_NAME mpi SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON INSTALL_RPATH_USE_LINK_PATH ON)
