// The throughput of all ranks against that of one, on a compiled training step with 16 images of 224×224 on each.
// The two take turns in one job; while rank 0 has its turn alone, the others sleep. In a third turn all ranks train
// without averaging, which shows what they lose merely by sharing the machine.
//
//   RANVIER_NUM_THREADS=1 scripts/mpirun-local -n 2 build/release/bin/data_parallel resnet18|mobilenet_v2 [ROUNDS]
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <ranvier/ranvier.hpp>
#include <stdexcept>

#include "mobilenet_v2.hpp"

namespace {

namespace rv = ranvier;
namespace nn = rv::nn;

constexpr std::int64_t batch_size = 16;

nn::Sequential normed_conv(int inputs, int outputs, int kernel, int stride) {
  return nn::Sequential(
      nn::Conv(inputs, outputs, {kernel, kernel}, {.stride = stride, .padding = kernel / 2, .bias = false}),
      nn::BatchNorm(outputs));
}

struct ResidualBlock : nn::Module {
  ResidualBlock(int inputs, int outputs)
      : first(add("first", normed_conv(inputs, outputs, 3, outputs / inputs))),
        second(add("second", normed_conv(outputs, outputs, 3, 1))),
        shortcut(add("shortcut", inputs == outputs ? nn::Sequential() : normed_conv(inputs, outputs, 1, 2))) {}

  rv::Tensor forward(const rv::Tensor& x) override {
    const rv::Tensor y = second(rv::relu(first(x)));
    return rv::relu(y + shortcut(x));
  }

  nn::Module &first, &second, &shortcut;
};

std::shared_ptr<nn::Module> network(const std::string& name) {
  if (name == "mobilenet_v2") return std::make_shared<mobilenet::MobileNetV2>();
  if (name != "resnet18") throw std::runtime_error("the network is resnet18 or mobilenet_v2, not '" + name + "'");
  auto net = std::make_shared<nn::Sequential>(normed_conv(3, 64, 7, 2), rv::Relu{},
                                              rv::MaxPool{.kernel = 3, .stride = 2, .padding = 1});
  int channels = 64;
  for (const int outputs : {64, 64, 128, 128, 256, 256, 512, 512})
    net->append(ResidualBlock(std::exchange(channels, outputs), outputs));
  net->append(rv::Mean{.axes = {2, 3}});
  net->append(nn::Linear(512, 1000));
  return net;
}

rv::Program training_step(nn::Module& net, const nn::Communicator& ranks) {
  const nn::DataParallel parallel(ranks, net.state());
  nn::Optimizer optimizer(net.parameters(), rv::Sgd{.momentum = 0.9}, 1e-3);
  const auto step = [&](rv::TensorList batch) {
    optimizer.clear_gradients();
    const rv::Tensor loss = rv::cross_entropy(net(batch[0]), batch[1]);
    parallel.backward(loss);
    optimizer.step();
    return std::vector{loss};
  };
  return rv::Graph::trace({{.shape = {batch_size, 3, 224, 224}}, {.dtype = rv::DType::i64, .shape = batch_size}}, step)
      .compile();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace

int main(int argc, char** argv) try {
  const int rounds = argc > 2 ? std::atoi(argv[2]) : 9;
  if (argc < 2 || argc > 3 || rounds < 1)
    throw std::runtime_error("usage: data_parallel resnet18|mobilenet_v2 [ROUNDS]");
  const nn::Communicator world = nn::mpi_world();
  nn::seed(world.rank());
  const std::shared_ptr<nn::Module> net = network(argv[1]);
  const rv::Program together = training_step(*net, world);
  const rv::Program alone = training_step(*network(argv[1]), {});
  const rv::Tensor images = rv::Tensor::empty({batch_size, 3, 224, 224}, rv::DType::f32, rv::Layout::channels_last);
  nn::init::normal(images);
  const rv::Tensor labels = rv::Tensor::full(batch_size, world.rank() % 1000, rv::DType::i64);

  const auto seconds_of = [&](const rv::Program& step, bool takes_part) {
    const auto start = std::chrono::steady_clock::now();
    if (takes_part) step({images, labels});
    world.barrier();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  seconds_of(alone, true);
  seconds_of(together, true);
  std::vector<double> lone_seconds, joint_seconds, ratios, ceilings;
  for (int round = 0; round < rounds; ++round) {
    lone_seconds.push_back(seconds_of(alone, world.rank() == 0));
    joint_seconds.push_back(seconds_of(together, true));
    ratios.push_back(world.rank_count() * lone_seconds.back() / joint_seconds.back());
    ceilings.push_back(world.rank_count() * lone_seconds.back() / seconds_of(alone, true));
  }
  if (world.rank() != 0) return 0;

  double bytes = 0;
  for (const rv::Tensor& parameter : net->parameters()) bytes += 4.0 * static_cast<double>(parameter.element_count());
  std::printf("%s, %.1f MB of gradients, threads on each rank: %d\n", argv[1], bytes / 1e6, rv::Engine().threads());
  std::printf("a step takes %.3f s on one rank and %.3f s on %d\n", median(lone_seconds), median(joint_seconds),
              world.rank_count());
  std::printf("throughput: %.2f times one rank's (median of %d rounds, from %.2f to %.2f)\n", median(ratios), rounds,
              std::ranges::min(ratios), std::ranges::max(ratios));
  std::printf("without averaging: %.2f times\n", median(ceilings));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "data_parallel: %s\n", error.what());
  return 1;
}
