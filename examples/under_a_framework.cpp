// A framework in miniature, which keeps its own buffers, scratch and threads and gives Ranvier only the arithmetic.
// docs/framework.md walks through it.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <memory>
#include <ranvier/ranvier.hpp>
#include <thread>
#include <utility>
#include <vector>

namespace rv = ranvier;

namespace {

/// Stands for the framework's thread pool.
void host_parallel_for(int count, const std::function<void(int)>& work) {
  std::vector<std::thread> threads;
  for (int i = 1; i < count; ++i) threads.emplace_back(work, i);
  work(0);
  for (std::thread& thread : threads) thread.join();
}

/// Stands for the framework's tensor: images, stored as N, H, W, C.
struct Images {
  Images(const rv::Dims& sizes, float value)
      : shape(sizes), values(std::make_shared<std::vector<float>>(sizes[0] * sizes[1] * sizes[2] * sizes[3], value)) {}
  rv::Dims shape;  ///< As N, C, H, W.
  std::shared_ptr<std::vector<float>> values;
};

rv::Engine make_engine() {
  return rv::Engine::cpu({
      .threads = 4,
      .strict = true,
      .memory_limit = 256 << 20,
      .executor = host_parallel_for,
      .log = [](rv::LogLevel, std::string_view line) { std::puts(std::string(line).c_str()); },
  });
}

rv::TensorSpec spec_of(const rv::Dims& shape) {
  return {rv::DType::f32, shape, rv::strides_for(shape, rv::Layout::channels_last)};
}

rv::Tensor wrap(const Images& images, bool read_only) {
  return rv::Tensor::borrow(images.values->data(), spec_of(images.shape),
                            {.read_only = read_only, .owner = images.values});
}

/// relu(conv(input) + input), for 3×3 weights that keep the number of channels.
class ResidualLayer {
 public:
  ResidualLayer(const rv::Engine& engine, const rv::Tensor& weight, const rv::Tensor& bias)
      : primitive_(engine, rv::Conv{.padding = 1}, {.constants = {weight, bias}, .epilogue = {rv::Add{}, rv::Relu{}}}) {
  }

  /// Gets ready for inputs of this shape, and grows the framework's scratch to what they need.
  rv::Dims plan(const rv::Dims& shape, std::vector<std::uint8_t>& arena) const {
    const std::vector<rv::TensorSpec> inputs{spec_of(shape), spec_of(shape)};
    const rv::Explanation call = primitive_.explain(inputs);
    arena.resize(std::max(arena.size(), call.scratch_bytes));
    primitive_.prepare(inputs);
    return call.outputs[0].shape;
  }

  void run(const rv::Stream& stream, const Images& input, const Images& output,
           std::vector<std::uint8_t>& arena) const {
    const rv::Tensor x = wrap(input, true);
    const rv::Tensor scratch = rv::Tensor::borrow(arena.data(), {std::ssize(arena)});
    primitive_.run(stream, {x, x}, {wrap(output, false)}, scratch);
  }

 private:
  rv::Primitive primitive_;
};

}  // namespace

int main() try {
  constexpr int channels = 32;
  const rv::Engine engine = make_engine();
  const rv::Stream stream = rv::Stream::default_for(engine);
  // Each output is the mean of its window, less a half.
  const ResidualLayer layer(engine, rv::Tensor::full({channels, channels, 3, 3}, 1.0 / (9 * channels)),
                            rv::Tensor::full({channels}, -0.5));

  std::vector<std::uint8_t> arena;
  for (const int size : {7, 56}) {
    const Images input({1, channels, size, size}, 9);
    const Images output(layer.plan(input.shape, arena), NAN);
    layer.run(stream, input, output, arena);
    const float corner = output.values->front();
    const float centre = (*output.values)[(size + 1) * (size / 2) * channels];
    std::printf("size %d: corner %.2f, centre %.2f\n", size, corner, centre);
  }
} catch (const rv::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
