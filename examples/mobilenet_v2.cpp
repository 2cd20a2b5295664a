// Evaluates MobileNetV2 on some images, and then trains it on them. The weights that it reads and writes are state
// dicts of torchvision's, in safetensors.
#include "mobilenet_v2.hpp"

#include <cstdio>

#include "command_line.hpp"

namespace {

namespace rv = ranvier;
namespace nn = ranvier::nn;

constexpr const char* usage =
    "usage: mobilenet_v2 DATA [--weights FILE] [--classes N] [--logits FILE] [--engine cpu|opencl|cuda]\n"
    "                         [--steps N] [--batch N] [--rate R] [--dropout P] [--output FILE]\n"
    "DATA is a safetensors file of normalised f32 'images' [N,3,H,W] and their i64 'labels' [N].";

std::vector<rv::Tensor> read_examples(const std::string& file) {
  auto tensors = rv::safetensors::load(file).tensors;
  const rv::Tensor images = tensors["images"];
  const rv::Tensor labels = tensors["labels"];
  if (images.dtype() != rv::DType::f32 || images.rank() != 4 || images.size(1) != 3 ||
      labels.dtype() != rv::DType::i64 || labels.shape() != rv::Dims{images.size(0)}) {
    throw std::runtime_error(file + " must have f32 'images' [N,3,H,W] and i64 'labels' [N]");
  }
  return {images.to(rv::Layout::channels_last), labels};
}

/// The same, for a batch of any size.
rv::Port batch_port(const std::string& name, const rv::Tensor& all) {
  rv::Port port{name, all.dtype(), all.shape(), std::vector<std::string>(all.rank())};
  port.shape[0] = rv::open_dim;
  port.size_names[0] = "batch";
  return port;
}

/// The weights are frozen, so they are packed once and the batch norms are folded away.
rv::Tensor logits_of(nn::Module& network, const rv::Tensor& images, std::int64_t batch_size) {
  const rv::NoGradScope scope;
  network.set_training(false);
  const auto classify = [&](rv::TensorList batch) { return std::vector{network(batch[0])}; };
  const rv::Program model = rv::Graph::trace({batch_port("images", images)}, classify, {.freeze = true}).compile();
  std::vector<rv::Tensor> logits;
  for (nn::Loader loader({images}, {.batch_size = batch_size}); loader.epoch() == 0;) {
    logits.push_back(model(loader.next())[0]);
  }
  return rv::concat(logits);
}

void train(nn::Module& network, const std::vector<rv::Tensor>& examples, const CommandLine& options) {
  network.set_training(true);
  nn::Optimizer optimizer(network.parameters(), rv::Sgd{.momentum = 0.9}, options.number("--rate"));
  const auto one_step = [&](rv::TensorList batch) {
    const rv::Tensor loss = rv::cross_entropy(network(batch[0]), batch[1]);
    loss.backward();
    optimizer.step();
    optimizer.clear_gradients();
    return std::vector{loss};
  };
  const rv::Program step =
      rv::Graph::trace({batch_port("images", examples[0]), batch_port("labels", examples[1])}, one_step).compile();

  nn::Loader loader(examples, {.batch_size = options.count("--batch"), .shuffle = true});
  for (std::int64_t i = 1; i <= options.count("--steps"); ++i) {
    std::printf("step %lld  loss %.6f\n", static_cast<long long>(i), step(loader.next())[0].item());
    std::fflush(stdout);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const CommandLine options(argc, argv, usage, 1,
                            {{"--weights", ""},
                             {"--classes", "1000"},
                             {"--logits", ""},
                             {"--steps", "0"},
                             {"--batch", "16"},
                             {"--rate", "0.01"},
                             {"--dropout", "0.2"},
                             {"--output", ""},
                             {"--engine", "cpu"}});
  const rv::StreamScope scope(rv::Stream::default_for(rv::Engine::of_kind(options.text("--engine"))));
  const std::vector<rv::Tensor> examples = read_examples(options.argument(0));
  mobilenet::MobileNetV2 network(options.count("--classes"), options.number("--dropout"));
  if (!options.text("--weights").empty()) nn::load_weights(options.text("--weights"), network.state());

  const rv::Tensor logits = logits_of(network, examples[0], options.count("--batch"));
  const rv::Tensor right = rv::cast(rv::argmax(logits, {.axes = 1}) == examples[1], rv::DType::f32);
  std::printf("accuracy %.4f  loss %.6f\n", rv::mean(right).item(), rv::cross_entropy(logits, examples[1]).item());
  if (!options.text("--logits").empty()) rv::npy::save(options.text("--logits"), logits);

  if (options.count("--steps") > 0) train(network, examples, options);
  if (!options.text("--output").empty()) nn::save_weights(options.text("--output"), network.state());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "mobilenet_v2: %s\n", error.what());
  return 1;
}
