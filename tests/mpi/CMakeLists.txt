set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET REQUIRED COMPONENTS CXX)

add_executable(mpi_test data_parallel_test.cpp job.cpp main.cpp)
target_compile_options(mpi_test PRIVATE -O0)
ranvier_compile_together(mpi_test .)
target_link_libraries(mpi_test PRIVATE ranvier_internal ranvier::mpi MPI::MPI_CXX GTest::gtest)

function(add_mpi_test name)
  add_test(NAME mpi_${name} COMMAND ${ARGN})
  # Waiting for ever is the way in which these fail.
  set_tests_properties(mpi_${name} PROPERTIES TIMEOUT 120 ENVIRONMENT "RANVIER_NUM_THREADS=1;RANVIER_STRICT=1;GTEST_BRIEF=1")
endfunction()

set(mpirun ${PROJECT_SOURCE_DIR}/scripts/mpirun-local)
set(program $<TARGET_FILE:mpi_test>)
add_mpi_test(without_mpirun ${program} 1 library)
add_mpi_test(two_ranks ${mpirun} -n 2 ${program} 2 library)
add_mpi_test(three_ranks_on_tcp ${mpirun} --tcp -n 3 ${program} 3 host_with_threads)
add_mpi_test(host_without_threads ${mpirun} -n 2 ${program} 2 host)
add_mpi_test(dying_rank ${CMAKE_CURRENT_SOURCE_DIR}/dying_rank ${mpirun} ${program})

if(TARGET train_distributed)
  # To be quick, it trains on the test images too.
  foreach(part train t10k)
    foreach(file images-idx3 labels-idx1)
      file(CREATE_LINK /usr/share/datasets/fashion-mnist/t10k-${file}-ubyte.gz
        ${CMAKE_CURRENT_BINARY_DIR}/${part}-${file}-ubyte.gz SYMBOLIC)
    endforeach()
  endforeach()
  add_mpi_test(example ${mpirun} -n 2 $<TARGET_FILE:train_distributed> --epochs 1 --data ${CMAKE_CURRENT_BINARY_DIR})
  set_tests_properties(mpi_example PROPERTIES
    PASS_REGULAR_EXPRESSION "ranks: 2.*test accuracy 0\\.[7-9]" SKIP_REGULAR_EXPRESSION "is missing")
endif()
