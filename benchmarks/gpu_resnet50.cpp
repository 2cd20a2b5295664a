// ResNet-50's inference on a GPU, with seeded weights and channels-last tensors. gpu_vs_pytorch.py sets it against
// PyTorch.
//
//   gpu_resnet50 cuda|opencl f32|tf32|bf16 BATCH SIZE
//
// It prints the relative error of the first image's logits against the CPU's in f32. Then for each line that it reads,
// it prints the median seconds of a call in one block, so that another program can take turns with it.
#include <cmath>
#include <iostream>
#include <ranvier/ranvier.hpp>

#include "bench/timing.hpp"

namespace {

namespace rv = ranvier;
using rv::Tensor;

/// The same numbers in any type, but for their rounding.
class Draws {
 public:
  explicit Draws(rv::DType dtype) : dtype_(dtype) {}
  Tensor normal(const rv::Dims& shape, double mean, double deviation) const {
    return rv::cast(rv::normal(rv::advance_random_state(state_), {shape, mean, deviation}), dtype_);
  }

 private:
  rv::DType dtype_;
  Tensor state_ = rv::random_state(0);
};

struct ConvNorm {
  ConvNorm(const Draws& draws, int inputs, int outputs, int kernel, int stride = 1)
      : options{.stride = stride, .padding = kernel / 2},
        weight(draws.normal({outputs, inputs, kernel, kernel}, 0, 1 / std::sqrt(inputs * kernel * kernel))
                   .to(rv::Layout::channels_last)),
        scale(draws.normal(outputs, 1, 0.1)),
        shift(draws.normal(outputs, 0, 0.1)),
        mean(draws.normal(outputs, 0, 0.1)),
        variance(draws.normal(outputs, 1, 0.1)) {}

  Tensor operator()(const Tensor& x) const {
    return rv::batch_norm_inference(rv::conv(x, weight, {}, options), mean, variance, scale, shift);
  }

  rv::Conv options;
  Tensor weight, scale, shift, mean, variance;
};

rv::Program resnet50(const rv::Engine& engine, const Tensor& images) {
  const Draws draws(images.dtype());
  const ConvNorm stem(draws, 3, 64, 7, 2);
  // Three layers, and a fourth on the shortcut if the shape changes.
  std::vector<std::vector<ConvNorm>> blocks;
  int channels = 64;
  for (const auto& [width, count] : {std::pair{64, 3}, {128, 4}, {256, 6}, {512, 3}}) {
    for (int i = 0; i < count; ++i) {
      const int stride = i == 0 && width > 64 ? 2 : 1;
      blocks.push_back({{draws, channels, width, 1}, {draws, width, width, 3, stride}, {draws, width, 4 * width, 1}});
      if (i == 0) blocks.back().emplace_back(draws, channels, 4 * width, 1, stride);
      channels = 4 * width;
    }
  }
  const Tensor weight = draws.normal({1000, channels}, 0, 0.02);
  const Tensor bias = draws.normal(1000, 0, 0.02);

  const auto forward = [&](rv::TensorList inputs) {
    Tensor x = rv::max_pool(rv::relu(stem(inputs[0])), {.kernel = 3, .stride = 2, .padding = 1});
    for (const std::vector<ConvNorm>& block : blocks) {
      const Tensor shortcut = block.size() > 3 ? block[3](x) : x;
      x = rv::relu(block[2](rv::relu(block[1](rv::relu(block[0](x))))) + shortcut);
    }
    return std::vector{rv::linear(rv::mean(x, {.axes = {2, 3}}), weight, bias)};
  };
  return rv::Graph::trace({{"images", images.dtype(), images.shape()}}, forward).compile(engine);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 4 || (words[0] != "cuda" && words[0] != "opencl") ||
      (words[1] != "f32" && words[1] != "tf32" && words[1] != "bf16")) {
    throw std::invalid_argument("usage: gpu_resnet50 cuda|opencl f32|tf32|bf16 BATCH SIZE");
  }
  const rv::GpuOptions options{.tf32 = words[1] == "tf32"};
  const rv::Engine engine = words[0] == "cuda" ? rv::Engine::cuda(options) : rv::Engine::opencl(options);
  const int size = std::stoi(words[3]);
  const Tensor pixels = Draws(rv::DType::f32).normal({std::stoi(words[2]), 3, size, size}, 0, 1);
  const rv::DType dtype = words[1] == "bf16" ? rv::DType::bf16 : rv::DType::f32;
  const Tensor images = rv::cast(pixels, dtype).to(rv::Layout::channels_last).to(engine);
  const rv::Program model = resnet50(engine, images);

  const Tensor first = pixels.slice(0, 0, 1);
  const Tensor exact = resnet50(rv::Engine(), first)({first})[0];
  const Tensor error = rv::cast(model({images})[0].to(rv::Engine()).slice(0, 0, 1), rv::DType::f32) - exact;
  std::cout << std::sqrt(rv::sum(error * error).item() / rv::sum(exact * exact).item()) << '\n' << std::flush;

  const rv::Stream stream = rv::Stream::default_for(engine);
  const auto call = [&] {
    model({images});
    stream.wait();
  };
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << rv::tools::time_block(call, 0.05, 0.2) << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << "gpu_resnet50: " << error.what() << '\n';
  return 1;
}
