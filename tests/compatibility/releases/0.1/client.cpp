// A C++ program written against release 0.1. Run it in its folder. It is never edited.
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <ranvier/autograd.hpp>
#include <ranvier/dims.hpp>
#include <ranvier/dtype.hpp>
#include <ranvier/engine.hpp>
#include <ranvier/error.hpp>
#include <ranvier/graph.hpp>
#include <ranvier/nn/attention.hpp>
#include <ranvier/nn/checkpoint.hpp>
#include <ranvier/nn/distributed.hpp>
#include <ranvier/nn/init.hpp>
#include <ranvier/nn/layers.hpp>
#include <ranvier/nn/loader.hpp>
#include <ranvier/nn/module.hpp>
#include <ranvier/nn/norms.hpp>
#include <ranvier/nn/optimizer.hpp>
#include <ranvier/nn/recurrent.hpp>
#include <ranvier/nn/schedule.hpp>
#include <ranvier/onnx.hpp>
#include <ranvier/op.hpp>
#include <ranvier/ops/activation.hpp>
#include <ranvier/ops/attention.hpp>
#include <ranvier/ops/conv.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/indexing.hpp>
#include <ranvier/ops/loss.hpp>
#include <ranvier/ops/math.hpp>
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/movement.hpp>
#include <ranvier/ops/norm.hpp>
#include <ranvier/ops/optimizer.hpp>
#include <ranvier/ops/pool.hpp>
#include <ranvier/ops/quantize.hpp>
#include <ranvier/ops/quantized.hpp>
#include <ranvier/ops/random.hpp>
#include <ranvier/ops/recurrent.hpp>
#include <ranvier/ops/reduce.hpp>
#include <ranvier/ops/resample.hpp>
#include <ranvier/ops/softmax.hpp>
#include <ranvier/ops/sparse.hpp>
#include <ranvier/ops/weight_only.hpp>
#include <ranvier/primitive.hpp>
#include <ranvier/ranvier.hpp>
#include <ranvier/size.hpp>
#include <ranvier/stream.hpp>
#include <ranvier/tensor.hpp>
#include <ranvier/tensor_files.hpp>
#include <vector>

namespace rv = ranvier;
namespace nn = ranvier::nn;

namespace {

using Floats = std::vector<float>;
using Tensors = std::vector<rv::Tensor>;

#define EXPECT(...) expect(__VA_ARGS__, #__VA_ARGS__, __LINE__)

void expect(bool holds, const char* condition, int line) {
  if (holds) return;
  std::cerr << "line " << line << ": " << condition << " is false\n";
  std::exit(1);
}

/// The bits of floats may change between releases.
bool near(const rv::Tensor& tensor, const Floats& expected) {
  const Floats found = tensor.to_vector();
  bool same = found.size() == expected.size();
  for (std::size_t i = 0; same && i < found.size(); ++i) same = std::abs(found[i] - expected[i]) <= 1e-4;
  if (!same) std::cerr << tensor << '\n';
  return same;
}

rv::Tensor floats(const Floats& values, const rv::Dims& shape) { return rv::Tensor::from_values(values, shape); }
rv::Tensor matrix() { return floats({1, 2, 3, 4, 5, 6}, {2, 3}); }
rv::Tensor weight() { return floats({1, 1, 1, 1, 0, -1}, {2, 3}); }

void call_ops() {
  const rv::Tensor x = matrix();
  const rv::Tensor image = x.view({1, 1, 2, 3});
  const rv::Tensor rows = rv::Tensor::from_values<std::int64_t>({1, 0}, 2);
  EXPECT(near(rv::relu(rv::subtract(x, rv::Tensor::full(1, 4))), {0, 0, 0, 0, 1, 2}));
  EXPECT(near(rv::sqrt(x * x), {1, 2, 3, 4, 5, 6}));
  EXPECT(near(rv::matmul(x, weight().transpose()), {6, -2, 15, -2}));
  EXPECT(near(rv::conv(image, rv::Tensor::full({1, 1, 2, 2}, 1), {}, {.stride = 2, .padding = 1}), {1, 5, 4, 11}));
  EXPECT(near(rv::max_pool(image, {.kernel = 2, .stride = 1}), {5, 6}));
  EXPECT(near(rv::resample(image, {.size = {1, 3}, .mode = rv::Interpolation::linear}), {2.5, 3.5, 4.5}));
  EXPECT(near(rv::concat({x.select(0, 1), x.slice(1, 0, 1).reshape(-1)}), {4, 5, 6, 1, 4}));
  EXPECT(near(rv::index_select(x, rows), {4, 5, 6, 1, 2, 3}));
  EXPECT(near(rv::sum(x, {1, true}), {6, 15}));
  EXPECT(near(rv::cumulative_product(x), {1, 2, 6, 4, 20, 120}));
  EXPECT(near(rv::softmax(rv::Tensor::zeros(4)), {0.25, 0.25, 0.25, 0.25}));
  EXPECT(near(rv::cross_entropy(rv::Tensor::zeros({2, 2}), rows), {std::log(2.0F)}));
  EXPECT(near(rv::dropout(x, rv::random_state(1), {.probability = 0}), {1, 2, 3, 4, 5, 6}));
  EXPECT(near(rv::attention(rv::Tensor::zeros({1, 1, 2, 3}), image, image, {}, {.causal = true}),
              {1, 2, 3, 2.5, 3.5, 4.5}));

  const auto [largest, places] = rv::top_k(x, {.k = 1});
  EXPECT(near(largest, {3, 6}) && near(places, {2, 2}));
  const auto [normalised, mean, inverse_deviation] = rv::layer_norm_with_statistics(x);
  const auto [of_input, of_weight, of_bias, of_residual] =
      rv::layer_norm_backward(x, x, mean, inverse_deviation, rv::Tensor::full(3, 1));
  EXPECT(near(mean, {2, 5}) && near(of_bias, {5, 7, 9}));

  const rv::Tensor one = rv::Tensor::full({1, 1}, 1);
  const rv::RecurrentResult steps =
      rv::rnn(x.view({6, 1, 1}), {one, one}, {}, {}, {.bias = false, .nonlinearity = rv::RnnNonlinearity::relu});
  EXPECT(near(steps.output, {1, 3, 6, 10, 15, 21}));

  const rv::Quantization halves{.scale = rv::Tensor::full({}, 0.5)};
  const rv::Tensor bytes = rv::quantize(x, halves, {.output_dtype = rv::DType::i8});
  EXPECT(near(rv::quantized_matmul(bytes, halves, bytes.transpose(), halves), {14, 32, 32, 77}));
  EXPECT(near(rv::weight_only_linear(x, rv::quantize_weight(weight())), {6, -2, 15, -2}));
  const rv::SparseMatrix diagonal{floats({2, 3}, 2), rows, rows, {2, 2}, rv::SparseFormat::coo};
  EXPECT(near(rv::matmul(diagonal, x), {3, 6, 9, 8, 10, 12}));

  rv::sgd(rv::Tensor::full({}, 0.5), {x}, {matrix()});
  EXPECT(near(x, {0.5, 1, 1.5, 2, 2.5, 3}));
  try {
    rv::matmul(x, x);
    EXPECT(false);
  } catch (const rv::Error& error) {
    EXPECT(error.code() == rv::ErrorCode::invalid_argument);
  }
}

void run_primitives() {
  const rv::Engine engine = rv::Engine::cpu({.threads = 2, .strict = true});
  const rv::Stream stream(engine);
  const rv::Primitive layer{engine, rv::Op("linear"), {.constants = {weight()}, .epilogue = {rv::Relu{}, rv::Add{}}}};
  const float values[] = {1, 2, 3, 4, 5, 6};
  float results[4] = {};
  const rv::Tensor ones = rv::Tensor::full({2, 2}, 1);
  layer.run(stream, {rv::Tensor::borrow(values, {2, 3}), ones}, {rv::Tensor::borrow(results, {2, 2})});
  stream.submit([&] { results[0] += 100; });
  stream.record().wait();
  EXPECT(Floats(results, results + 4) == Floats{107, 1, 16, 1});
  EXPECT(layer.output_specs({{rv::DType::f32, {rv::open_dim, 3}}, {rv::DType::f32, 2}})[0].shape[1] == 2);
}

void run_programs() {
  const rv::Graph graph = rv::Graph::trace({{.name = "x", .shape = {rv::open_dim, 3}}}, [](rv::TensorList inputs) {
    return Tensors{inputs[0].reshape(rv::Dims{rv::Size(inputs[0].size(0)) * 3}) + 1};
  });
  EXPECT(near(graph.compile()({matrix()})[0], {2, 3, 4, 5, 6, 7}));
  const rv::Program model = rv::onnx::load("dense.onnx").compile(rv::Engine(), {.disabled_passes = {"all"}});
  EXPECT(near(model({matrix()})[0], {6, 0, 15, 0}));
}

struct Network : nn::Module {
  nn::Linear& dense = add("dense", nn::Linear(3, 2, {.bias = false}));
  rv::Tensor forward(const rv::Tensor& input) override { return dense(input); }
};

void train() {
  nn::seed(1);
  Network net;
  nn::init::xavier_uniform(net.dense.weight());
  nn::load_weights("weights.safetensors", net.state());
  nn::Optimizer optimizer(net.parameters(), rv::Sgd{.momentum = 0.5}, 0.5, {.schedule = nn::step_schedule(1, 0.5)});
  nn::Loader loader({matrix()}, {.batch_size = 1});
#ifdef WITH_MPI
  // Linked but not started, which takes long.
  nn::Communicator (*volatile const world)() = nn::mpi_world;
  EXPECT(world != nullptr);
#endif
  const nn::DataParallel parallel(nn::Communicator(), net.state());
  const auto step = [&] {
    optimizer.clear_gradients();
    parallel.backward(rv::sum(net(loader.next()[0])));
    optimizer.step();
  };
  const Floats after_two_steps{-0.625, -1.5, -2.375, -0.625, -2.5, -4.375};
  step();
  step();
  EXPECT(near(net.dense.weight(), after_two_steps));
  // It was saved after the first step.
  EXPECT(nn::load_checkpoint("checkpoint.safetensors", {net.state(), optimizer.state(), loader.state()}).at("note") ==
         "one step");
  step();
  EXPECT(near(net.dense.weight(), after_two_steps));

  const rv::Tensor x = matrix().set_requires_grad();
  EXPECT(near(rv::gradients({rv::sum(x * x)}, {x})[0], {2, 4, 6, 8, 10, 12}));
  nn::Sequential layers(nn::Lstm(3, 4), nn::MultiheadAttention(4, 2), nn::LayerNorm(4), rv::Relu{}, nn::Flatten());
  const rv::NoGradScope no_gradients;
  EXPECT(layers(x.unsqueeze(1)).shape() == rv::Dims{2, 4});
}

void open_files() {
  EXPECT(near(rv::npy::load("output.npy"), {6, 0, 15, 0}));
  const auto [tensors, metadata] = rv::safetensors::load("tensors.safetensors");
  EXPECT(tensors.at("bf16").dtype() == rv::DType::bf16 && near(tensors.at("bf16"), {0, 1, 2, 3, 4, 5}));
  EXPECT(metadata.size() == 1);
}

}  // namespace

int main() {
  call_ops();
  run_primitives();
  run_programs();
  train();
  open_files();
}
