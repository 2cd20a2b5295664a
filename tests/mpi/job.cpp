#include "job.hpp"

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ranvier/ranvier.hpp>

namespace ranvier::test {

int run_job(const std::filesystem::path& checkpoint, std::string_view fate) {
  const nn::Communicator world = nn::mpi_world();
  nn::Sequential net(nn::Linear(6, 32), nn::BatchNorm(32), Relu{}, nn::Linear(32, 2));
  nn::Optimizer optimizer(net.parameters(), Adam{}, 1e-2);
  nn::Linear data(8, 64);
  const Tensor examples = data.parameters()[0].detach();
  nn::Loader loader({examples.slice(1, 0, 6), examples.slice(1, 6)},
                    {.batch_size = 4, .shuffle = true, .rank = world.rank(), .rank_count = world.rank_count()});
  const nn::Checkpoint run{net.state(), optimizer.state(), loader.state()};
  if (world.rank() == 0 && exists(checkpoint)) nn::load_checkpoint(checkpoint, run);
  world.broadcast(run.optimizer);
  world.broadcast(run.loader);
  const nn::DataParallel parallel(world, run.model, {.bucket_bytes = 64});

  int step = optimizer.steps().item<int>();
  std::printf("rank %d starts at step %d\n", world.rank(), step);
  const CustomOp pass_on{"fate", [](TensorList in) { return std::vector{copy(in[0])}; },
                         [&](TensorList gradients, TensorList, TensorList) {
                           const bool is_due = step == 8 && world.rank() == world.rank_count() - 1;
                           if (is_due && fate == "is_killed") std::raise(SIGKILL);
                           if (is_due && fate == "throws") throw std::runtime_error("this rank gives up");
                           if (is_due && fate == "exits") std::exit(0);
                           return std::vector{gradients[0]};
                         }};
  while (++step <= 12) {
    const std::vector<Tensor> batch = loader.next();
    optimizer.clear_gradients();
    const Tensor hidden = pass_on({net[1](net[0](batch[0]))})[0];
    parallel.backward(mean(square(net[3](net[2](hidden)) - batch[1])));
    optimizer.step();
    if (world.rank() == 0 && (step % 5 == 0 || step == 12)) nn::save_checkpoint(checkpoint, run);
  }
  return 0;
}

}  // namespace ranvier::test
