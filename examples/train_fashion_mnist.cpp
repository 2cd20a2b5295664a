// Trains a small convolutional network on Fashion-MNIST:
//
//   conv 1→20 k5, ReLU, pool 2, conv 20→50 k5, ReLU, pool 2, dense 800→500, ReLU, dense 500→10
//
// Loading a batch, the forward pass, the loss, the backward pass and the update all go into one stream, which the
// program waits for once an epoch. Every tensor is allocated beforehand, on the engine that --engine names.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <map>
#include <numeric>
#include <random>
#include <ranvier/ranvier.hpp>
#include <stdexcept>

#include "fashion_mnist.hpp"
#include "progress_bar.hpp"

namespace {

namespace rv = ranvier;
using fashion_mnist::Dataset;

constexpr std::size_t batch_size = 64;
constexpr double learning_rate = 0.02;
constexpr rv::Sgd optimizer{.momentum = 0.9, .weight_decay = 1e-5};
constexpr auto channels_last = rv::Layout::channels_last;

/// PyTorch's default initial values.
rv::Tensor initial_values(const rv::Dims& shape, rv::Layout layout, int inputs, std::mt19937& random) {
  const float bound = 1 / std::sqrt(static_cast<float>(inputs));
  std::uniform_real_distribution<float> uniform(-bound, bound);
  std::vector<float> values(std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies()));
  std::ranges::generate(values, [&] { return uniform(random); });
  return rv::Tensor::from_values(values, shape).as_strided(shape, rv::strides_for(shape, layout));
}

/// A layer's parameters, and room for their gradients.
struct Layer {
  Layer(const rv::Dims& weight_shape, rv::Layout layout, int inputs, int outputs, std::mt19937& random)
      : weight(initial_values(weight_shape, layout, inputs, random)),
        bias(initial_values({outputs}, rv::Layout::contiguous, inputs, random)),
        grad_weight(rv::Tensor::from_spec(weight.spec())),
        grad_bias(rv::Tensor::from_spec(bias.spec())) {}
  static Layer conv(int inputs, int outputs, int kernel, std::mt19937& random) {
    return {{outputs, inputs, kernel, kernel}, channels_last, inputs * kernel * kernel, outputs, random};
  }
  static Layer dense(int inputs, int outputs, std::mt19937& random) {
    return {{inputs, outputs}, rv::Layout::contiguous, inputs, outputs, random};
  }

  rv::Tensor weight, bias, grad_weight, grad_bias;
};

/// A tensor between each layer and the next. One set holds the values, and another their gradients.
struct Activations {
  explicit Activations(std::int64_t n)
      : conv1(rv::Tensor::empty({n, 20, 24, 24}, rv::DType::f32, channels_last)),
        pool1(rv::Tensor::empty({n, 20, 12, 12}, rv::DType::f32, channels_last)),
        conv2(rv::Tensor::empty({n, 50, 8, 8}, rv::DType::f32, channels_last)),
        pool2(rv::Tensor::empty({n, 50, 4, 4}, rv::DType::f32, channels_last)),
        features(pool2.permute({0, 2, 3, 1}).view({n, 800})),  // In the order of memory, flattening is free.
        hidden(rv::Tensor::empty({n, 500})),
        logits(rv::Tensor::empty({n, fashion_mnist::classes})) {}

  rv::Tensor conv1, pool1, conv2, pool2, features, hidden, logits;
};

struct Batch {
  explicit Batch(std::int64_t n)
      : images(rv::Tensor::empty({n, 1, fashion_mnist::side, fashion_mnist::side}, rv::DType::f32, channels_last)),
        labels(rv::Tensor::empty({n}, rv::DType::i32)),
        loss(rv::Tensor::empty({})),
        values(n),
        gradients(n) {}

  void load(const Dataset& data, std::span<const std::size_t> chosen) const {
    if (images.engine().kind() == "cpu") return data.gather(chosen, images.data<float>(), labels.data<std::int32_t>());
    // The host cannot write a GPU's memory itself.
    std::vector<float> pixels(images.element_count());
    std::vector<std::int32_t> classes(chosen.size());
    data.gather(chosen, pixels.data(), classes.data());
    rv::copy_into(images, rv::Tensor::from_values(pixels, images.shape()));
    rv::copy_into(labels, rv::Tensor::from_values(classes, labels.shape()));
  }

  rv::Tensor images, labels, loss;
  Activations values, gradients;
};

/// Its methods queue work on the current stream. A primitive serves every layer and batch size that it is given.
class Network {
 public:
  explicit Network(std::mt19937& random)
      : conv1_(Layer::conv(1, 20, 5, random)),
        conv2_(Layer::conv(20, 50, 5, random)),
        dense1_(Layer::dense(800, 500, random)),
        dense2_(Layer::dense(500, fashion_mnist::classes, random)) {
    for (const Layer& layer : {conv1_, conv2_, dense1_, dense2_}) {
      parameters_.insert(parameters_.end(), {layer.weight, layer.bias});
      gradients_.insert(gradients_.end(), {layer.grad_weight, layer.grad_bias});
    }
    for (const rv::Tensor& parameter : parameters_) velocities_.push_back(rv::scale(parameter, {.scale = 0}));
  }

  void forward(const Batch& batch) const {
    const Activations& y = batch.values;
    conv_relu_({batch.images, conv1_.weight, conv1_.bias}, {y.conv1});
    pool_({y.conv1}, {y.pool1});
    conv_relu_({y.pool1, conv2_.weight, conv2_.bias}, {y.conv2});
    pool_({y.conv2}, {y.pool2});
    matmul_relu_({y.features, dense1_.weight, dense1_.bias}, {y.hidden});
    matmul_({y.hidden, dense2_.weight, dense2_.bias}, {y.logits});
    loss_({y.logits, batch.labels}, {batch.loss});
  }

  /// Each ReLU's gradient is the epilogue of the op before it. A pool passes on its largest input unchanged, so the
  /// ReLU's gradient and the bias's can be taken on the pooled side, which is a quarter of the size.
  void backward(const Batch& batch) const {
    const Activations& y = batch.values;
    const Activations& dy = batch.gradients;
    loss_backward_({{}, y.logits, batch.labels}, {dy.logits});

    matmul_({y.hidden.transpose(), dy.logits}, {dense2_.grad_weight});
    sum_rows_({dy.logits}, {dense2_.grad_bias});
    matmul_relu_backward_({dy.logits, dense2_.weight.transpose(), y.hidden}, {dy.hidden});

    matmul_({y.features.transpose(), dy.hidden}, {dense1_.grad_weight});
    sum_rows_({dy.hidden}, {dense1_.grad_bias});
    matmul_relu_backward_({dy.hidden, dense1_.weight.transpose(), y.features}, {dy.features});

    sum_pixels_({dy.pool2}, {conv2_.grad_bias});
    pool_backward_({dy.pool2, y.conv2}, {dy.conv2});
    conv_backward_weight_({dy.conv2, y.pool1, conv2_.weight}, {conv2_.grad_weight});
    conv_relu_backward_({dy.conv2, conv2_.weight, y.pool1, y.pool1}, {dy.pool1});

    sum_pixels_({dy.pool1}, {conv1_.grad_bias});
    pool_backward_({dy.pool1, y.conv1}, {dy.conv1});
    conv_backward_weight_({dy.conv1, batch.images, conv1_.weight}, {conv1_.grad_weight});
  }

  void update() const { rv::sgd(learning_rate_, parameters_, gradients_, velocities_, optimizer); }

 private:
  Layer conv1_, conv2_, dense1_, dense2_;
  std::vector<rv::Tensor> parameters_, gradients_, velocities_;
  rv::Tensor learning_rate_ = rv::Tensor::full({1}, learning_rate);

  rv::Engine engine_;
  rv::Primitive conv_relu_{engine_, rv::Conv{}, {.epilogue = {rv::Relu{}}}};
  rv::Primitive pool_{engine_, rv::MaxPool{.kernel = 2}};
  rv::Primitive matmul_{engine_, rv::Matmul{}};
  rv::Primitive matmul_relu_{engine_, rv::Matmul{}, {.epilogue = {rv::Relu{}}}};
  rv::Primitive loss_{engine_, rv::CrossEntropy{}};
  rv::Primitive loss_backward_{engine_, rv::CrossEntropyBackward{}};
  rv::Primitive matmul_relu_backward_{engine_, rv::Matmul{}, {.epilogue = {rv::ReluBackward{}}}};
  rv::Primitive pool_backward_{engine_, rv::MaxPoolBackward{{.kernel = 2}}};
  rv::Primitive conv_relu_backward_{engine_, rv::ConvBackwardData{}, {.epilogue = {rv::ReluBackward{}}}};
  rv::Primitive conv_backward_weight_{engine_, rv::ConvBackwardWeight{}};
  rv::Primitive sum_rows_{engine_, rv::Sum{.axes = 0}};
  rv::Primitive sum_pixels_{engine_, rv::Sum{.axes = {0, 2, 3}}};
};

/// Queues the loading of each batch, in a random order, and then whatever `step` queues; then waits for it all.
/// The stream runs in order, so one set of tensors serves every batch of a size.
template <class Step>
void for_each_batch(const Dataset& data, std::mt19937& random, const Step& step) {
  std::vector<std::size_t> order(data.size());
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  std::map<std::size_t, Batch> batches;

  const rv::Stream stream{rv::Engine()};  // Declared last: it finishes its work before what that refers to is gone.
  const rv::StreamScope scope(stream);
  for (std::size_t first = 0; first < order.size(); first += batch_size) {
    const auto chosen = std::span(order).subspan(first, std::min(batch_size, order.size() - first));
    const Batch& batch = batches.try_emplace(chosen.size(), chosen.size()).first->second;
    stream.submit([&, chosen] { batch.load(data, chosen); });
    step(stream, batch);
  }
  stream.wait();
}

void train_epoch(const Network& network, const Dataset& data, const std::string& title, std::mt19937& random) {
  ProgressBar progress(title, data.size());
  std::size_t done = 0;
  const rv::Tensor total_loss = rv::Tensor::zeros({});
  const auto mean_loss = [&] { return total_loss.item() / static_cast<double>(done); };
  for_each_batch(data, random, [&](const rv::Stream& stream, const Batch& batch) {
    network.forward(batch);
    network.backward(batch);
    network.update();
    const std::int64_t count = batch.labels.size(0);
    rv::call(rv::WeightedSum{{1, static_cast<double>(count)}}, {total_loss, batch.loss}, {total_loss});
    stream.submit([&, count] {
      done += static_cast<std::size_t>(count);
      if (progress.is_due()) progress.show(done, mean_loss());  // Reading the loss waits for a GPU.
    });
  });
  const double seconds = progress.seconds();
  progress.erase();
  std::printf("%s  loss %.4f  %.0f images/s  %.3f s\n", title.c_str(), mean_loss(), static_cast<double>(done) / seconds,
              seconds);
}

double accuracy(const Network& network, const Dataset& data, std::mt19937& random) {
  double correct = 0;
  for_each_batch(data, random, [&](const rv::Stream& stream, const Batch& batch) {
    network.forward(batch);
    stream.submit([&] {
      const std::vector<float> all = batch.values.logits.to_vector();
      const float* logits = all.data();
      for (const std::int32_t label : batch.labels.to_vector<std::int32_t>()) {
        if (std::max_element(logits, logits + fashion_mnist::classes) == logits + label) ++correct;
        logits += fashion_mnist::classes;
      }
    });
  });
  return correct / static_cast<double>(data.size());
}

constexpr const char* usage =
    "usage: train_fashion_mnist [--data DIR] [--epochs N] [--seed N] [--engine cpu|opencl|cuda]";

struct Options {
  std::filesystem::path data = "/usr/share/datasets/fashion-mnist";
  unsigned epochs = 2;
  unsigned seed = 0;
  std::string engine = "cpu";
  bool help = false;
};

unsigned parse_count(const std::string& option, const std::string& text) {
  unsigned count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || *end != '\0') throw std::runtime_error(option + " takes a count, not '" + text + "'");
  return count;
}

Options parse_options(std::span<char*> arguments) {
  Options options;
  for (std::size_t i = 1; i < arguments.size(); ++i) {
    const std::string argument = arguments[i];
    const std::string name = argument.substr(0, argument.find('='));
    const auto value = [&]() -> std::string {
      if (name != argument) return argument.substr(name.size() + 1);
      if (++i == arguments.size()) throw std::runtime_error(name + " needs a value\n" + usage);
      return arguments[i];
    };
    if (name == "--data") {
      options.data = value();
    } else if (name == "--epochs") {
      options.epochs = parse_count(name, value());
    } else if (name == "--seed") {
      options.seed = parse_count(name, value());
    } else if (name == "--engine") {
      options.engine = value();
    } else if (name == "--help" || name == "-h") {
      options.help = true;
    } else {
      throw std::runtime_error("unknown option '" + argument + "'\n" + usage);
    }
  }
  return options;
}

}  // namespace

int main(int argc, char** argv) try {
  const Options options = parse_options({argv, static_cast<std::size_t>(argc)});
  if (options.help) {
    std::puts(usage);
    return 0;
  }
  const Dataset training_set(options.data, "train");
  const Dataset test_set(options.data, "t10k");
  const rv::Engine engine = rv::Engine::of_kind(options.engine);
  const rv::StreamScope scope(rv::Stream::default_for(engine));  // New tensors and primitives are now this engine's.
  std::printf("training on %zu images (%s, threads: %d)\n", training_set.size(), std::string(engine.isa()).c_str(),
              engine.threads());

  std::mt19937 random(options.seed);
  const Network network(random);
  for (unsigned epoch = 1; epoch <= options.epochs; ++epoch) {
    std::fflush(stdout);
    train_epoch(network, training_set, "epoch " + std::to_string(epoch) + "/" + std::to_string(options.epochs), random);
  }
  std::printf("test accuracy %.4f\n", accuracy(network, test_set, random));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "train_fashion_mnist: %s\n", error.what());
  return 1;
}
