//   mpi_test RANKS library|host|host_with_threads   runs the tests on each rank; the word says who initialises MPI
//   mpi_test job CHECKPOINT FATE                    see job.hpp
#include <gtest/gtest.h>
#include <mpi.h>

#include <cstdio>
#include <ranvier/nn/distributed.hpp>
#include <string>

#include "job.hpp"

int main(int argc, char** argv) try {
  testing::InitGoogleTest(&argc, argv);
  if (argc == 4 && argv[1] == std::string("job")) return ranvier::test::run_job(argv[2], argv[3]);
  if (argc != 3) throw std::runtime_error("usage: mpi_test RANKS library|host|host_with_threads");

  const std::string owner = argv[2];
  int level = 0;
  if (owner != "library") {
    MPI_Init_thread(nullptr, nullptr, owner == "host" ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &level);
  }
  if (ranvier::nn::mpi_world().rank_count() != std::stoi(argv[1]))
    throw std::runtime_error("the number of ranks is wrong");
  int status = RUN_ALL_TESTS();
  if (owner != "library") {
    MPI_Allreduce(MPI_IN_PLACE, &status, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    MPI_Finalize();
  }
  return status;
} catch (const std::exception& error) {
  std::fprintf(stderr, "mpi_test: %s\n", error.what());
  return 1;
}
