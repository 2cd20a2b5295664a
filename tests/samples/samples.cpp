// Gives each C++ sample of the docs its free names, and checks what it does. "PAGE_N.inc" is the N-th `cpp` block of
// PAGE.md. tests/python/test_samples.py writes those files, and compiles and runs this one.
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <ranvier/ranvier.hpp>
#include <span>
#include <string>
#include <vector>

namespace rv = ranvier;
namespace nn = ranvier::nn;

// The lone rank that the library `ranvier::mpi` gives without mpirun, so that the samples need no MPI.
rv::detail::Transport* rv::detail::ranvier_mpi_transport() { return nullptr; }

namespace {

void expect(bool holds, int line = __builtin_LINE()) {
  if (holds) return;
  std::cerr << __FILE__ << ':' << line << ": this does not hold\n";
  std::exit(1);
}

rv::Tensor ones(const rv::Dims& shape) { return rv::Tensor::full(shape, 1); }
rv::Tensor class_zero(std::int64_t count) { return rv::Tensor::zeros({count}, rv::DType::i64); }
float mean_of(const rv::Tensor& tensor) { return rv::mean(tensor.detach()).item<float>(); }

void readme() {
  const rv::Engine engine;
  const rv::Stream stream = rv::Stream::default_for(engine);
  const rv::Tensor x = ones({1, 3, 1, 1}), w = ones({4, 3, 3, 3}), b = ones({4});
  const float data[] = {1, 2, 3};
  const rv::Dims shape{1, 3, 1, 1}, strides{3, 1, 1, 1};
  const rv::Tensor out = rv::Tensor::zeros({1, 4, 1, 1});
  const rv::Tensor images = ones({2, 3}), labels = class_zero(2);
  nn::Linear net(3, 2);
  nn::Optimizer optimizer(net.parameters(), rv::Sgd{}, 0.1);
#include "README_1.inc"
  expect(mean_of(y) == 4 && mean_of(out) == 7 && mean_of(model({x})[0]) == 1 && optimizer.steps().item<int>() == 1);
}

void autograd() {
  const rv::Tensor images = ones({2, 784}), labels = class_zero(2), rate = rv::Tensor::full({1}, 0.1);
#include "autograd_1.inc"
  expect(weight.to_vector().front() > 0 && weight.to_vector().back() < 0);
}

void checkpoints() {
  nn::Linear net(3, 2);
  nn::Optimizer optimizer(net.parameters(), rv::Sgd{}, 0.1);
  nn::Loader loader({ones({60, 3}), class_zero(60)}, {.prefetch = 0});
  const rv::Tensor best_score = ones({1});
  const std::string file = "run.safetensors", command_line = "train";
  const auto step = [&](rv::TensorList batch) {
    optimizer.clear_gradients();
    rv::cross_entropy(net(batch[0]), batch[1]).backward();
    optimizer.step();
  };
#include "checkpoints_1.inc"
  expect(optimizer.steps().item<int>() == 600);
  expect(nn::load_checkpoint(file, run).at("command") == command_line && optimizer.steps().item<int>() == 500);
}

void distributed() {
  const rv::Tensor images = ones({64, 3}), labels = class_zero(64);
  nn::Linear net(3, 2);
#include "distributed_1.inc"
  expect(rv::abs_max(net.weight().grad()).item<float>() > 0);
}

void gpu() {
  const rv::Tensor x = ones({1, 3, 1, 1}), w = ones({4, 3, 1, 1});
#include "gpu_1.inc"
  expect(y.to_vector() == std::vector<float>(4, 3));
}

void graphs() {
  const rv::Tensor image = ones({1, 3, 2, 5}), weight = ones({4, 3, 3, 3}), bias = ones({4});
#include "graphs_1.inc"
  expect(mean_of(scores) == 1);
#include "graphs_2.inc"
  expect(graph.compile()({image})[0].shape() == rv::Dims{1, 4, 10});
}

void onnx() {
  const rv::Engine engine;
  const rv::Tensor image = ones({1, 3, 2, 2});
#include "onnx_1.inc"
  expect(mean_of(logits) == 1);
}

void optimizers() {
  const rv::Tensor images = ones({4, 3}), labels = class_zero(4);
  nn::Linear net(3, 2);
  {
#include "optimizers_1.inc"
    expect(optimizer.steps().item<int>() == 10);
  }
  const std::vector matrices{net.weight()}, biases{net.bias()};
#include "optimizers_2.inc"
  expect(optimizer.rate(0) < 2e-4 && optimizer.rate(1) > 9e-3);

  const std::vector<std::string> files(100);
  const auto read_and_augment = [](const auto&, auto examples, auto) { return ones({std::ssize(examples), 3}); };
  const auto labels_of = [](auto examples) { return class_zero(std::ssize(examples)); };
#include "optimizers_3.inc"
  expect(loader.next()[0].size(0) == 64);
}

void quantization() {
  const rv::Tensor x = ones({1, 64}), weight = rv::Tensor::full({2, 64}, 7), bias = ones({2});
#include "quantization_1.inc"
  expect(std::abs(mean_of(y) - (64 * 7 + 1)) < 0.01);
}

void training() {
  const rv::Tensor images = ones({2, 1, 28, 28}), labels = class_zero(2);
#include "training_1.inc"
  loader = nn::Loader({images, labels}, {.batch_size = 2});
#include "training_2.inc"
  expect(optimizer.steps().item<int>() == 20);
#include "training_3.inc"
  Block block;
  expect(block(ones({2, 16, 3, 3})).shape() == rv::Dims{2, 16, 3, 3} && block.parameters().size() == 4);
}

void training_on_a_gpu() {
#include "training_4.inc"
  expect(nn::Linear(1, 1).weight().engine().kind() == "cuda");
}

/// Where there is no such device, the sample is only compiled.
void run_if_present(const char* kind, void (*sample)()) {
  try {
    rv::Engine::of_kind(kind);
  } catch (const rv::Error& error) {
    expect(error.code() == rv::ErrorCode::unsupported);
    return;
  }
  sample();
}

}  // namespace

int main() {
  for (const auto sample :
       {readme, autograd, checkpoints, distributed, graphs, onnx, optimizers, quantization, training}) {
    sample();
  }
  run_if_present("opencl", gpu);
  run_if_present("cuda", training_on_a_gpu);
}
