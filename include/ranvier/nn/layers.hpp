// The common layers. Their parameters have PyTorch's names, shapes and initial distributions.
#pragma once

#include <optional>
#include <ranvier/nn/module.hpp>
#include <ranvier/op.hpp>
#include <ranvier/ops/conv.hpp>

namespace ranvier::nn {

/// Its parts, one after another, under the names "0", "1" and so on. Any op that needs one input can be a part:
///
///   nn::Sequential net(nn::Conv(1, 20, {5, 5}), Relu{}, MaxPool{.kernel = 2}, nn::Flatten(), nn::Linear(2880, 10));
class RANVIER_API Sequential : public Module {
 public:
  template <class... Parts>
    requires(sizeof...(Parts) != 1 || !(std::derived_from<Parts, Sequential> && ...))
  explicit Sequential(Parts... parts) {
    (append(std::move(parts)), ...);
  }

  template <std::derived_from<Module> Part>
  Part& append(Part part) {
    return static_cast<Part&>(append(std::make_shared<Part>(std::move(part))));
  }
  Module& append(std::shared_ptr<Module> part);
  Module& append(const Op& op);

  std::size_t size() const noexcept { return sequence_.size(); }
  Module& operator[](std::size_t index) const;
  Tensor forward(const Tensor& input) override;

 private:
  std::vector<Module*> sequence_;
};

/// Makes one axis of those from `first_axis` to `last_axis`.
class RANVIER_API Flatten : public Module {
 public:
  explicit Flatten(int first_axis = 1, int last_axis = -1) : first_axis_(first_axis), last_axis_(last_axis) {}
  Tensor forward(const Tensor& input) override;

 private:
  int first_axis_, last_axis_;
};

struct LinearOptions {
  bool bias = true;
};

/// `linear`, with a weight [outputs,inputs].
class RANVIER_API Linear : public WeightedLayer {
 public:
  Linear(std::int64_t inputs, std::int64_t outputs, const LinearOptions& options = {});
  Tensor forward(const Tensor& input) override;
};

/// They mean what those of the ops do.
struct ConvOptions {
  Dims stride = 1;
  Dims padding = 0;
  Dims dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
  bool same_padding = false;
  Border border = Border::zeros;
  /// For ConvTranspose alone.
  Dims output_padding = 0;
};

/// `conv`, with a channels-last weight [outputs,inputs/groups,kernel...]. `kernel` has a size for each spatial axis, so
/// `{3, 3}` makes a layer for images, and `3` one for sequences.
class RANVIER_API Conv : public WeightedLayer {
 public:
  Conv(std::int64_t inputs, std::int64_t outputs, const Dims& kernel, const ConvOptions& options = {});
  Tensor forward(const Tensor& input) override;

 private:
  ConvOptions options_;
};

/// `conv_transpose`, with a channels-last weight [inputs,outputs/groups,kernel...].
class RANVIER_API ConvTranspose : public WeightedLayer {
 public:
  ConvTranspose(std::int64_t inputs, std::int64_t outputs, const Dims& kernel, const ConvOptions& options = {});
  Tensor forward(const Tensor& input) override;

 private:
  ConvOptions options_;
};

/// `prelu`, with a slope for each channel, or one for all.
class RANVIER_API Prelu : public WeightedLayer {
 public:
  explicit Prelu(std::int64_t channels = 1, double slope = 0.25);
  Tensor forward(const Tensor& input) override;
};

/// `dropout` from `generator()` in training, and otherwise nothing.
class RANVIER_API Dropout : public Module {
 public:
  explicit Dropout(double probability = 0.5);
  Tensor forward(const Tensor& input) override;

 private:
  double probability_;
};

struct EmbeddingOptions {
  /// A row that starts as zeros and gets no gradient. A negative one counts from the end.
  std::optional<std::int64_t> padding_index{};
};

/// `embedding`, with a weight [rows,features].
class RANVIER_API Embedding : public WeightedLayer {
 public:
  Embedding(std::int64_t rows, std::int64_t features, const EmbeddingOptions& options = {});
  Tensor forward(const Tensor& indices) override;

 private:
  EmbeddingOptions options_;
};

}  // namespace ranvier::nn
