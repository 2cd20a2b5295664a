// A user of ranvier::mpi, which is compiled without MPI's headers.
#include <cstdio>
#include <ranvier/nn/distributed.hpp>

int main() {
  const ranvier::nn::Communicator world = ranvier::nn::mpi_world();
  std::printf("rank %d of %d\n", world.rank(), world.rank_count());
}
