#include <algorithm>
#include <cmath>
#include <ranvier/nn/norms.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/norm.hpp>

#include "nn/layer_support.hpp"

namespace ranvier::nn {
namespace {

using detail::require;
using detail::require_count;

void check_epsilon(std::string_view layer, double epsilon) {
  require(epsilon >= 0 && std::isfinite(epsilon), "{}: epsilon is {}, but must be finite and at least 0", layer,
          epsilon);
}

void check_normalized_shape(std::string_view layer, const Dims& shape) {
  require(!shape.empty() && std::ranges::min(shape) >= 1, "{}: shape {} must have sizes, each at least 1", layer,
          shape);
}

void check_channels(std::string_view layer, const Tensor& input, std::int64_t channels) {
  detail::require_present(layer, "input", input);
  require(input.rank() >= 2 && detail::size_can_be(input.size(1), channels), "{}: input {} must be [N,{},...]", layer,
          input.shape(), channels);
}

/// The last axes of the input, which must have the sizes of `shape`.
Dims normalized_axes(std::string_view layer, const Tensor& input, const Dims& shape) {
  detail::require_present(layer, "input", input);
  Dims axes;
  for (int i = 0; i < shape.size(); ++i) {
    const int axis = input.rank() - shape.size() + i;
    require(axis >= 0 && detail::size_can_be(input.size(axis), shape[i]), "{}: input {} must end in {}", layer,
            input.shape(), shape);
    axes.push_back(axis);
  }
  return axes;
}

}  // namespace

BatchNorm::BatchNorm(std::int64_t channels, const BatchNormOptions& options) : channels_(channels), options_(options) {
  require_count("BatchNorm", "channels", channels);
  check_epsilon("BatchNorm", options.epsilon);
  detail::require_fraction("BatchNorm", "momentum", options.momentum);
  if (options.affine) add_weights(Tensor::full(channels, 1), Tensor::zeros(channels));
  if (!options.running_statistics) return;
  running_mean_ = add_buffer("running_mean", Tensor::zeros(channels));
  running_variance_ = add_buffer("running_var", Tensor::full(channels, 1));
  batches_ = add_buffer("num_batches_tracked", Tensor::zeros({}, DType::i64));
  one_ = Tensor::full({}, 1, DType::i64);
}

Tensor BatchNorm::forward(const Tensor& input) {
  check_channels("BatchNorm", input, channels_);
  if (!training() && options_.running_statistics) {
    return batch_norm_inference(input, running_mean_, running_variance_, weight(), bias(), {}, {options_.epsilon});
  }
  const NormResult result = batch_norm_training(input, weight(), bias(), running_mean_, running_variance_, {},
                                                {options_.epsilon, options_.momentum});
  if (options_.running_statistics) call(Add{}, {batches_, one_}, {batches_});
  return result.output;
}

LayerNorm::LayerNorm(const Dims& shape, const LayerNormOptions& options) : shape_(shape), epsilon_(options.epsilon) {
  check_normalized_shape("LayerNorm", shape);
  check_epsilon("LayerNorm", options.epsilon);
  if (options.affine) add_weights(Tensor::full(shape, 1), options.bias ? Tensor::zeros(shape) : Tensor());
}

Tensor LayerNorm::forward(const Tensor& input) {
  return layer_norm(input, weight(), bias(), {normalized_axes("LayerNorm", input, shape_), epsilon_});
}

RmsNorm::RmsNorm(const Dims& shape, const RmsNormOptions& options) : shape_(shape), epsilon_(options.epsilon) {
  check_normalized_shape("RmsNorm", shape);
  check_epsilon("RmsNorm", options.epsilon.value_or(0));
  if (options.affine) add_weights(Tensor::full(shape, 1));
}

Tensor RmsNorm::forward(const Tensor& input) {
  return rms_norm(input, weight(), {normalized_axes("RmsNorm", input, shape_), epsilon_});
}

GroupNorm::GroupNorm(std::int64_t groups, std::int64_t channels, const GroupNormOptions& options)
    : groups_(groups), channels_(channels), epsilon_(options.epsilon) {
  require_count("GroupNorm", "groups", groups);
  require_count("GroupNorm", "channels", channels);
  require(channels % groups == 0, "GroupNorm: groups is {}, but must divide the {} channels", groups, channels);
  check_epsilon("GroupNorm", options.epsilon);
  if (options.affine) add_weights(Tensor::full(channels, 1), Tensor::zeros(channels));
}

Tensor GroupNorm::forward(const Tensor& input) {
  check_channels("GroupNorm", input, channels_);
  return group_norm(input, weight(), bias(), {groups_, epsilon_});
}

InstanceNorm::InstanceNorm(std::int64_t channels, const InstanceNormOptions& options)
    : channels_(channels), epsilon_(options.epsilon) {
  require_count("InstanceNorm", "channels", channels);
  check_epsilon("InstanceNorm", options.epsilon);
  if (options.affine) add_weights(Tensor::full(channels, 1), Tensor::zeros(channels));
}

Tensor InstanceNorm::forward(const Tensor& input) {
  check_channels("InstanceNorm", input, channels_);
  return instance_norm(input, weight(), bias(), {epsilon_});
}

}  // namespace ranvier::nn
