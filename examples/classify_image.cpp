// Says what a picture shows, with a pretrained ResNet-18. The network is ordinary op calls, traced once and compiled.
//
//   hf download timm/resnet18.a1_in1k model.safetensors --local-dir resnet18
//   hf download microsoft/resnet-50 config.json --local-dir imagenet    # for the names of the classes
//   classify_image resnet18 picture.jpg imagenet/config.json
#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <ranvier/ranvier.hpp>
#include <stdexcept>
#include <string>

#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STB_IMAGE_IMPLEMENTATION
#include <stb/stb_image.h>

namespace rv = ranvier;

namespace {

class ResNet18 {
 public:
  explicit ResNet18(const std::filesystem::path& file) : weights_(rv::safetensors::load(file).tensors) {}

  /// From images [N,3,H,W] to the probabilities of the classes [N,1000].
  rv::Tensor operator()(const rv::Tensor& images) const {
    rv::Tensor x = rv::relu(conv_and_norm(images, "conv1", "bn1", 2));
    x = rv::max_pool(x, {.kernel = 3, .stride = 2, .padding = 1});
    for (int stage = 1; stage <= 4; ++stage) {
      const std::string layer = "layer" + std::to_string(stage);
      x = block(x, layer + ".0.", stage == 1 ? 1 : 2);
      x = block(x, layer + ".1.", 1);
    }
    return rv::softmax(rv::linear(rv::mean(x, {.axes = {2, 3}}), weight("fc.weight"), weight("fc.bias")));
  }

 private:
  const rv::Tensor& weight(const std::string& name) const {
    const auto found = weights_.find(name);
    if (found == weights_.end()) throw std::runtime_error("the weights have no " + name + "; are they a ResNet-18's?");
    return found->second;
  }

  /// Compiling folds the norm into the convolution, and fuses the sum and the ReLU that follow.
  rv::Tensor conv_and_norm(const rv::Tensor& x, const std::string& conv, const std::string& norm, int stride) const {
    const rv::Tensor& kernel = weight(conv + ".weight");
    const rv::Tensor y = rv::conv(x, kernel, {}, {.stride = stride, .padding = kernel.size(2) / 2});
    return rv::batch_norm_inference(y, weight(norm + ".running_mean"), weight(norm + ".running_var"),
                                    weight(norm + ".weight"), weight(norm + ".bias"));
  }

  rv::Tensor block(const rv::Tensor& x, const std::string& name, int stride) const {
    const rv::Tensor shortcut =
        stride == 1 ? x : conv_and_norm(x, name + "downsample.0", name + "downsample.1", stride);
    const rv::Tensor inner = rv::relu(conv_and_norm(x, name + "conv1", name + "bn1", stride));
    return rv::relu(rv::add(conv_and_norm(inner, name + "conv2", name + "bn2", 1), shortcut));
  }

  std::map<std::string, rv::Tensor> weights_;
};

/// From bytes [H,W,3] to what the network was trained on: the central square, at 224 by 224, normalised.
rv::Tensor prepare(const rv::Tensor& pixels) {
  const rv::Size height(pixels.size(0));
  const rv::Size width(pixels.size(1));
  const rv::Size side = rv::minimum(height, width);
  const rv::Tensor square =
      pixels.slice(0, (height - side) / 2, (height + side) / 2).slice(1, (width - side) / 2, (width + side) / 2);
  const rv::Tensor image = rv::cast(square.permute({2, 0, 1}).unsqueeze(0), rv::DType::f32);
  const rv::Tensor mean = rv::Tensor::from_values({123.675F, 116.28F, 103.53F}, {3, 1, 1});
  const rv::Tensor deviation = rv::Tensor::from_values({58.395F, 57.12F, 57.375F}, {3, 1, 1});
  return rv::divide(rv::subtract(rv::adaptive_avg_pool(image, {.output_size = 224}), mean), deviation);
}

/// One program for pictures of every size, which gives the five likeliest classes.
rv::Program compile_classifier(const std::filesystem::path& folder) {
  const ResNet18 network(folder / "model.safetensors");
  const rv::Port picture{.name = "pixels", .dtype = rv::DType::u8, .shape = {rv::open_dim, rv::open_dim, 3}};
  const auto classify = [&](rv::TensorList inputs) {
    const auto [probabilities, classes] = rv::top_k(network(prepare(inputs[0])), {.k = 5});
    return std::vector{probabilities, classes};
  };
  return rv::Graph::trace({picture}, classify).compile();
}

rv::Tensor read_picture(const std::string& file) {
  int width = 0;
  int height = 0;
  int channels = 0;
  const std::shared_ptr<stbi_uc> pixels(stbi_load(file.c_str(), &width, &height, &channels, 3), stbi_image_free);
  if (!pixels) throw std::runtime_error(file + " cannot be read as a JPEG or a PNG: " + stbi_failure_reason());
  return rv::Tensor::borrow(pixels.get(), {height, width, 3}, {}, {.owner = pixels});
}

nlohmann::json read_class_names(const std::string& file) {
  const nlohmann::json config = nlohmann::json::parse(std::ifstream(file), nullptr, false);
  if (!config.contains("id2label")) throw std::runtime_error(file + " cannot be read as JSON with an id2label table");
  return config["id2label"];
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view option = "--engine=";
  std::string_view kind = "cpu";
  std::vector<std::string> files;
  for (const std::string_view argument : std::span(argv, argc).subspan(1)) {
    if (argument.starts_with(option)) {
      kind = argument.substr(option.size());
    } else {
      files.emplace_back(argument);
    }
  }
  if (files.size() != 2 && files.size() != 3) {
    std::fputs(
        "Usage: classify_image FOLDER PICTURE [NAMES] [--engine=cpu|opencl|cuda]\n"
        "FOLDER has the model.safetensors of timm/resnet18.a1_in1k. NAMES is a config.json with id2label.\n",
        stderr);
    return 2;
  }
  const rv::Engine engine = rv::Engine::of_kind(kind);
  const rv::StreamScope scope(rv::Stream::default_for(engine));
  const rv::Tensor picture = read_picture(files[1]).to(engine);
  const nlohmann::json names = files.size() == 3 ? read_class_names(files[2]) : nlohmann::json::object();
  const std::vector<rv::Tensor> best = compile_classifier(files[0])({picture});

  const std::vector<float> probabilities = best[0].to_vector();
  const std::vector<int> classes = best[1].to_vector<int>();
  for (std::size_t i = 0; i < classes.size(); ++i) {
    const std::string name = names.value(std::to_string(classes[i]), "");
    std::printf("%.6f  class %3d  %s\n", probabilities[i], classes[i], name.c_str());
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "classify_image: %s\n", error.what());
  return 1;
}
