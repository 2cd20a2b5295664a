// Trains a small convolutional network on Fashion-MNIST, with modules, an optimiser and a loader. The whole step is
// traced once and compiled. train_fashion_mnist.cpp does the same job with primitives alone.
#include <cstdio>
#include <filesystem>
#include <ranvier/ranvier.hpp>

#include "command_line.hpp"
#include "fashion_mnist.hpp"
#include "progress_bar.hpp"

namespace {

namespace rv = ranvier;
namespace nn = ranvier::nn;
using fashion_mnist::Dataset;
using fashion_mnist::side;

constexpr std::int64_t batch_size = 64;

/// ReLU gives the same after the pool as before it, on a quarter of the values.
nn::Sequential make_network() {
  return nn::Sequential(nn::Conv(1, 20, {5, 5}), rv::MaxPool{.kernel = 2}, rv::Relu{},   //
                        nn::Conv(20, 50, {5, 5}), rv::MaxPool{.kernel = 2}, rv::Relu{},  //
                        nn::Flatten(), nn::Linear(800, 500), rv::Relu{}, nn::Linear(500, fashion_mnist::classes));
}

nn::Loader make_loader(const Dataset& data, const nn::LoaderOptions& options) {
  const auto make_batch = [&data](std::span<const std::int64_t> examples, std::int64_t /*epoch*/) {
    const rv::Tensor images = rv::Tensor::empty({std::ssize(examples), 1, side, side});
    const rv::Tensor labels = rv::Tensor::empty(std::ssize(examples), rv::DType::i32);
    const std::vector<std::size_t> chosen(examples.begin(), examples.end());
    data.gather(chosen, images.data<float>(), labels.data<std::int32_t>());
    return std::vector{images, labels};
  };
  return {std::ssize(data), make_batch, options};
}

/// From images and labels to their loss. Each run updates the network and the optimiser.
rv::Program compile_step(nn::Module& network, nn::Optimizer& optimizer) {
  const rv::Port images{"images", rv::DType::f32, {rv::open_dim, 1, side, side}, {"batch", "", "", ""}};
  const rv::Port labels{"labels", rv::DType::i32, {rv::open_dim}, {"batch"}};
  const auto step = [&](rv::TensorList batch) {
    const rv::Tensor loss = rv::cross_entropy(network(batch[0]), batch[1]);
    loss.backward();
    optimizer.step();
    optimizer.clear_gradients();
    return std::vector{loss};
  };
  return rv::Graph::trace({images, labels}, step).compile();
}

void train_epoch(const rv::Program& step, nn::Loader& loader, std::size_t images, const std::string& title) {
  ProgressBar progress(title, images);
  double done = 0;
  double total_loss = 0;
  for (const std::int64_t epoch = loader.epoch(); loader.epoch() == epoch;) {
    const std::vector<rv::Tensor> batch = loader.next();
    const auto count = static_cast<double>(batch[1].size(0));
    total_loss += step(batch)[0].item() * count;
    done += count;
    progress.show(static_cast<std::size_t>(done), total_loss / done);
  }
  const double seconds = progress.seconds();
  progress.erase();
  std::printf("%s  loss %.4f  %.0f images/s  %.3f s\n", title.c_str(), total_loss / done, done / seconds, seconds);
}

double accuracy(nn::Module& network, const Dataset& data) {
  const rv::NoGradScope scope;
  network.set_training(false);
  double correct = 0;
  for (nn::Loader loader = make_loader(data, {.batch_size = batch_size}); loader.epoch() == 0;) {
    const std::vector<rv::Tensor> batch = loader.next();
    correct += rv::sum(rv::argmax(network(batch[0]), {.axes = 1}) == rv::cast(batch[1], rv::DType::i64)).item();
  }
  return correct / static_cast<double>(data.size());
}

rv::DType precision_named(const std::string& name) {
  if (name != "f32" && name != "bf16") throw std::runtime_error("--dtype takes f32 or bf16, not '" + name + "'");
  return name == "f32" ? rv::DType::f32 : rv::DType::bf16;
}

}  // namespace

int main(int argc, char** argv) try {
  const CommandLine options(
      argc, argv,
      "usage: train_with_modules [--data DIR] [--epochs N] [--seed N] [--dtype f32|bf16] [--checkpoint FILE]\n"
      "                          [--engine cpu|opencl|cuda]",
      0,
      {{"--data", "/usr/share/datasets/fashion-mnist"},
       {"--epochs", "2"},
       {"--seed", "0"},
       {"--dtype", "f32"},
       {"--checkpoint", ""},
       {"--engine", "cpu"}});
  const rv::StreamScope scope(rv::Stream::default_for(rv::Engine::of_kind(options.text("--engine"))));
  const std::int64_t epochs = options.count("--epochs");
  const std::filesystem::path checkpoint = options.text("--checkpoint");
  const Dataset training_set(options.text("--data"), "train");
  const Dataset test_set(options.text("--data"), "t10k");

  nn::seed(options.count("--seed"));
  nn::Sequential network = make_network();
  network.set_precision(precision_named(options.text("--dtype")));
  nn::Optimizer optimizer(network.parameters(), rv::Sgd{.momentum = 0.9, .weight_decay = 1e-5}, 0.02);
  nn::Loader loader =
      make_loader(training_set, {.batch_size = batch_size, .shuffle = true, .seed = options.count("--seed")});
  const nn::Checkpoint run{network.state(), optimizer.state(), loader.state()};
  if (std::filesystem::exists(checkpoint)) nn::load_checkpoint(checkpoint, run);

  const rv::Program step = compile_step(network, optimizer);
  std::printf("training on %zu images (%s, threads: %d)\n", training_set.size(),
              std::string(step.engine().isa()).c_str(), step.engine().threads());
  while (loader.epoch() < epochs) {
    std::fflush(stdout);
    train_epoch(step, loader, training_set.size(),
                "epoch " + std::to_string(loader.epoch() + 1) + "/" + std::to_string(epochs));
    if (!checkpoint.empty()) nn::save_checkpoint(checkpoint, run);
  }
  std::printf("test accuracy %.4f\n", accuracy(network, test_set));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "train_with_modules: %s\n", error.what());
  return 1;
}
