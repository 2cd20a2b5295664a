// Trains a small convolutional network on Fashion-MNIST, on as many ranks as mpirun starts:
//
//   mpirun -n 2 build/release/bin/train_distributed --checkpoint run.safetensors
//
// The ranks share each batch. If one of them dies, the same command goes on from the last epoch that was finished.
#include <cstdio>
#include <filesystem>
#include <ranvier/ranvier.hpp>

#include "command_line.hpp"
#include "fashion_mnist.hpp"

namespace {

namespace rv = ranvier;
namespace nn = ranvier::nn;
using fashion_mnist::Dataset;
using fashion_mnist::side;

/// This rank's part of batches of about 128.
nn::Loader make_loader(const Dataset& data, const nn::Communicator& world, bool shuffle) {
  const auto make_batch = [&data](std::span<const std::int64_t> examples, std::int64_t /*epoch*/) {
    const rv::Tensor images = rv::Tensor::empty({std::ssize(examples), 1, side, side});
    const rv::Tensor labels = rv::Tensor::empty(std::ssize(examples), rv::DType::i32);
    const std::vector<std::size_t> chosen(examples.begin(), examples.end());
    data.gather(chosen, images.data<float>(), labels.data<std::int32_t>());
    return std::vector{images, labels};
  };
  const int share = (128 + world.rank_count() - 1) / world.rank_count();
  return {std::ssize(data),
          make_batch,
          {.batch_size = share, .shuffle = shuffle, .rank = world.rank(), .rank_count = world.rank_count()}};
}

rv::Program compile_step(nn::Module& network, const nn::DataParallel& parallel, nn::Optimizer& optimizer) {
  const rv::Port images{"images", rv::DType::f32, {rv::open_dim, 1, side, side}, {"batch", "", "", ""}};
  const rv::Port labels{"labels", rv::DType::i32, {rv::open_dim}, {"batch"}};
  const auto step = [&](rv::TensorList batch) {
    const rv::Tensor loss = rv::cross_entropy(network(batch[0]), batch[1]);
    parallel.backward(loss);  // In the place of loss.backward().
    optimizer.step();
    optimizer.clear_gradients();
    return std::vector{loss};
  };
  return rv::Graph::trace({images, labels}, step).compile();
}

/// Returns the mean loss of all ranks.
double train_epoch(const rv::Program& step, nn::Loader& loader, const nn::Communicator& world) {
  double total = 0;
  for (const std::int64_t epoch = loader.epoch(); loader.epoch() == epoch;) total += step(loader.next())[0].item();
  return world.average(rv::Tensor::full({}, total / static_cast<double>(loader.batches_per_epoch()))).item();
}

/// Each rank judges its part of the data.
double accuracy(nn::Module& network, const Dataset& data, const nn::Communicator& world) {
  const rv::NoGradScope scope;
  network.set_training(false);
  double correct = 0;
  double seen = 0;
  for (nn::Loader loader = make_loader(data, world, false); loader.epoch() == 0;) {
    const std::vector<rv::Tensor> batch = loader.next();
    correct += rv::sum(rv::argmax(network(batch[0]), {.axes = 1}) == rv::cast(batch[1], rv::DType::i64)).item();
    seen += static_cast<double>(batch[1].size(0));
  }
  return world.average(rv::Tensor::full({}, correct / seen)).item();
}

}  // namespace

int main(int argc, char** argv) try {
  const CommandLine options(
      argc, argv,
      "usage: [mpirun -n RANKS] train_distributed [--data DIR] [--epochs N] [--checkpoint FILE] [--engine KIND]", 0,
      {{"--data", "/usr/share/datasets/fashion-mnist"}, {"--epochs", "2"}, {"--checkpoint", ""}, {"--engine", "cpu"}});
  const rv::StreamScope scope(rv::Stream::default_for(rv::Engine::of_kind(options.text("--engine"))));
  const std::filesystem::path checkpoint = options.text("--checkpoint");
  const nn::Communicator world = nn::mpi_world();
  const bool leads = world.rank() == 0;
  const Dataset training_set(options.text("--data"), "train");
  const Dataset test_set(options.text("--data"), "t10k");

  nn::Sequential network(nn::Conv(1, 20, {5, 5}), rv::Relu{}, rv::MaxPool{.kernel = 2},   //
                         nn::Conv(20, 50, {5, 5}), rv::Relu{}, rv::MaxPool{.kernel = 2},  //
                         nn::Flatten(), nn::Linear(800, 500), rv::Relu{}, nn::Linear(500, fashion_mnist::classes));
  nn::Optimizer optimizer(network.parameters(), rv::Sgd{.momentum = 0.9, .weight_decay = 1e-5}, 0.04);
  nn::Loader loader = make_loader(training_set, world, true);

  // Only rank 0 touches the file, so the machines need not share a disk.
  const nn::Checkpoint run{network.state(), optimizer.state(), loader.state()};
  if (leads && std::filesystem::exists(checkpoint)) nn::load_checkpoint(checkpoint, run);
  world.broadcast(run.optimizer);
  world.broadcast(run.loader);
  const nn::DataParallel parallel(world, run.model);

  const rv::Program step = compile_step(network, parallel, optimizer);
  if (leads) std::printf("ranks: %d, threads on each: %d\n", world.rank_count(), step.engine().threads());
  while (loader.epoch() < options.count("--epochs")) {
    std::fflush(stdout);
    const double loss = train_epoch(step, loader, world);
    if (leads && !checkpoint.empty()) nn::save_checkpoint(checkpoint, run);
    if (leads) std::printf("epoch %d  loss %.4f\n", static_cast<int>(loader.epoch()), loss);
  }
  const double result = accuracy(network, test_set, world);
  if (leads) std::printf("test accuracy %.4f\n", result);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "train_distributed: %s\n", error.what());
  return 1;
}
