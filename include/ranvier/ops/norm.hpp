// Normalisation. Weights and biases are optional, variances are biased, and an output follows its input's layout.
// Beside a bf16 or f16 input, the statistics that an op returns are f32, and parameters and running statistics may be.
#pragma once

#include <optional>
#include <ranvier/op.hpp>

namespace ranvier {

/// y = (x − mean) · inverse_deviation · weight + bias, where inverse_deviation = 1 / √(variance + epsilon), and the
/// mean and the biased variance are taken over `axes`. `weight` and `bias` are optional, and have the sizes of those
/// axes in ascending order. The op's outputs are y, which may be x, then mean and inverse_deviation, where `axes` have
/// size 1.
struct LayerNorm {
  static constexpr std::string_view op_name = "layer_norm";
  Dims axes = -1;
  double epsilon = 1e-5;
};
struct NormResult {
  Tensor output;
  Tensor mean;
  Tensor inverse_deviation;
};
inline NormResult layer_norm_with_statistics(const Tensor& input, const Tensor& weight = {}, const Tensor& bias = {},
                                             const LayerNorm& options = {}) {
  const std::vector<Tensor> outputs = call(options, {input, weight, bias});
  return {outputs[0], outputs[1], outputs[2]};
}
inline Tensor layer_norm(const Tensor& input, const Tensor& weight = {}, const Tensor& bias = {},
                         const LayerNorm& options = {}) {
  return call(options, {input, weight, bias})[0];
}

/// The gradients of `forward` with respect to its input, weight and bias, from the statistics that it returned.
struct LayerNormBackward {
  static constexpr std::string_view op_name = "layer_norm_backward";
  LayerNorm forward{};
};
struct NormGradients {
  Tensor input;
  Tensor weight;
  Tensor bias;
  /// Only from a batch norm that was given one.
  Tensor residual{};
};
inline NormGradients layer_norm_backward(const Tensor& grad_output, const Tensor& input, const Tensor& mean,
                                         const Tensor& inverse_deviation, const Tensor& weight = {},
                                         const LayerNorm& forward = {}) {
  const std::vector<Tensor> outputs =
      call(LayerNormBackward{forward}, {grad_output, input, mean, inverse_deviation, weight});
  return {outputs[0], outputs[1], outputs[2]};
}

/// y = x · inverse_deviation · weight, where inverse_deviation = 1 / √(mean of x² over `axes` + epsilon). Shapes are as
/// in LayerNorm. The op's outputs are y, which may be x, and inverse_deviation.
struct RmsNorm {
  static constexpr std::string_view op_name = "rms_norm";
  Dims axes = -1;
  /// By default the machine epsilon of f32, or of f64 for an input of that type.
  std::optional<double> epsilon{};
};
/// The result has no mean.
inline NormResult rms_norm_with_statistics(const Tensor& input, const Tensor& weight = {},
                                           const RmsNorm& options = {}) {
  const std::vector<Tensor> outputs = call(options, {input, weight});
  return {outputs[0], {}, outputs[1]};
}
inline Tensor rms_norm(const Tensor& input, const Tensor& weight = {}, const RmsNorm& options = {}) {
  return call(options, {input, weight})[0];
}

/// The gradients of `forward` with respect to its input and weight.
struct RmsNormBackward {
  static constexpr std::string_view op_name = "rms_norm_backward";
  RmsNorm forward{};
};
inline NormGradients rms_norm_backward(const Tensor& grad_output, const Tensor& input, const Tensor& inverse_deviation,
                                       const Tensor& weight = {}, const RmsNorm& forward = {}) {
  const std::vector<Tensor> outputs = call(RmsNormBackward{forward}, {grad_output, input, inverse_deviation, weight});
  return {outputs[0], outputs[1], {}};
}

/// LayerNorm's formula on [N,C,...], over each of `groups` runs of channels in each sample, with a weight and a bias of
/// [C]. The op's outputs are y, which may be x, then mean and inverse_deviation, both [N,groups].
struct GroupNorm {
  static constexpr std::string_view op_name = "group_norm";
  std::int64_t groups = 1;
  double epsilon = 1e-5;
};
inline NormResult group_norm_with_statistics(const Tensor& input, const Tensor& weight = {}, const Tensor& bias = {},
                                             const GroupNorm& options = {}) {
  const std::vector<Tensor> outputs = call(options, {input, weight, bias});
  return {outputs[0], outputs[1], outputs[2]};
}
inline Tensor group_norm(const Tensor& input, const Tensor& weight = {}, const Tensor& bias = {},
                         const GroupNorm& options = {}) {
  return call(options, {input, weight, bias})[0];
}

/// The gradients of `forward` with respect to its input, weight and bias. The first may be `grad_output`.
struct GroupNormBackward {
  static constexpr std::string_view op_name = "group_norm_backward";
  GroupNorm forward{};
};
inline NormGradients group_norm_backward(const Tensor& grad_output, const Tensor& input, const Tensor& mean,
                                         const Tensor& inverse_deviation, const Tensor& weight = {},
                                         const GroupNorm& forward = {}) {
  const std::vector<Tensor> outputs =
      call(GroupNormBackward{forward}, {grad_output, input, mean, inverse_deviation, weight});
  return {outputs[0], outputs[1], outputs[2]};
}

/// GroupNorm with a group for each channel, so that its statistics are [N,C].
struct InstanceNorm {
  static constexpr std::string_view op_name = "instance_norm";
  double epsilon = 1e-5;
};
inline NormResult instance_norm_with_statistics(const Tensor& input, const Tensor& weight = {}, const Tensor& bias = {},
                                                const InstanceNorm& options = {}) {
  const std::vector<Tensor> outputs = call(options, {input, weight, bias});
  return {outputs[0], outputs[1], outputs[2]};
}
inline Tensor instance_norm(const Tensor& input, const Tensor& weight = {}, const Tensor& bias = {},
                            const InstanceNorm& options = {}) {
  return call(options, {input, weight, bias})[0];
}

/// The gradients of `forward` with respect to its input, weight and bias. The first may be `grad_output`.
struct InstanceNormBackward {
  static constexpr std::string_view op_name = "instance_norm_backward";
  InstanceNorm forward{};
};
inline NormGradients instance_norm_backward(const Tensor& grad_output, const Tensor& input, const Tensor& mean,
                                            const Tensor& inverse_deviation, const Tensor& weight = {},
                                            const InstanceNorm& forward = {}) {
  const std::vector<Tensor> outputs =
      call(InstanceNormBackward{forward}, {grad_output, input, mean, inverse_deviation, weight});
  return {outputs[0], outputs[1], outputs[2]};
}

/// LayerNorm's formula on [N,C,...], over all axes but the channels, plus `residual`, and then ReLU if `relu`. The
/// residual is optional and has the input's shape; all other tensors are [C]. The op's outputs are y, which may be x or
/// the residual, then mean and inverse_deviation. The running statistics, if given, are updated in place: running =
/// (1 − momentum) · running + momentum · the batch's, whose variance is unbiased. An empty batch leaves them untouched.
struct BatchNormTraining {
  static constexpr std::string_view op_name = "batch_norm_training";
  double epsilon = 1e-5;
  double momentum = 0.1;
  bool relu = false;
  /// The bounds of a Clip that is applied last, such as ReLU6. They exclude `relu` and a residual.
  std::optional<double> min{};
  std::optional<double> max{};
  /// Whether HardSwish, with its default options, is applied last. It excludes the others and a residual.
  bool hard_swish = false;
};
inline NormResult batch_norm_training(const Tensor& input, const Tensor& weight = {}, const Tensor& bias = {},
                                      const Tensor& running_mean = {}, const Tensor& running_variance = {},
                                      const Tensor& residual = {}, const BatchNormTraining& options = {}) {
  const std::vector<Tensor> outputs = call(options, {input, weight, bias, running_mean, running_variance, residual});
  return {outputs[0], outputs[1], outputs[2]};
}

/// The gradients of `forward` with respect to its input, weight, bias and, if it is given, residual, of which only the
/// layout matters. The first may be `grad_output`. With `relu` it needs the `output` of `forward` or, if that had no
/// residual, its `bias`, which is faster: ReLU's input is then computed again, and may differ by a rounding. With
/// any other activation it needs the `bias`.
struct BatchNormTrainingBackward {
  static constexpr std::string_view op_name = "batch_norm_training_backward";
  BatchNormTraining forward{};
};
inline NormGradients batch_norm_training_backward(const Tensor& grad_output, const Tensor& input, const Tensor& mean,
                                                  const Tensor& inverse_deviation, const Tensor& weight = {},
                                                  const Tensor& output = {}, const Tensor& residual = {},
                                                  const Tensor& bias = {}, const BatchNormTraining& forward = {}) {
  const std::vector<Tensor> outputs =
      call(BatchNormTrainingBackward{forward},
           {grad_output, input, mean, inverse_deviation, weight, output, residual, bias});
  return {outputs[0], outputs[1], outputs[2], residual.defined() ? outputs[3] : Tensor()};
}

/// y = (x − mean) / √(variance + epsilon) · weight + bias + residual, and then ReLU if `relu`. Shapes are as in
/// BatchNormTraining, and y may be x or the residual.
struct BatchNormInference {
  static constexpr std::string_view op_name = "batch_norm_inference";
  double epsilon = 1e-5;
  bool relu = false;
};
inline Tensor batch_norm_inference(const Tensor& input, const Tensor& mean, const Tensor& variance,
                                   const Tensor& weight = {}, const Tensor& bias = {}, const Tensor& residual = {},
                                   const BatchNormInference& options = {}) {
  return call(options, {input, mean, variance, weight, bias, residual})[0];
}

/// As BatchNormTrainingBackward, for statistics that do not depend on the input. With `relu` it needs the `output`.
struct BatchNormInferenceBackward {
  static constexpr std::string_view op_name = "batch_norm_inference_backward";
  BatchNormInference forward{};
};
inline NormGradients batch_norm_inference_backward(const Tensor& grad_output, const Tensor& input, const Tensor& mean,
                                                   const Tensor& variance, const Tensor& weight = {},
                                                   const Tensor& output = {}, const Tensor& residual = {},
                                                   const BatchNormInference& forward = {}) {
  const std::vector<Tensor> outputs =
      call(BatchNormInferenceBackward{forward}, {grad_output, input, mean, variance, weight, output, residual});
  return {outputs[0], outputs[1], outputs[2], residual.defined() ? outputs[3] : Tensor()};
}

/// y = x / (k + alpha · mean of x² over a window)^beta, on [N,C,...]. The window spans `size` channels or, if
/// `within_channel`, `size` pixels along each spatial axis. It starts size / 2 before the element, and what lies beyond
/// an edge counts as zeros. k must be positive.
struct LocalResponseNorm {
  static constexpr std::string_view op_name = "local_response_norm";
  std::int64_t size = 5;
  double alpha = 1e-4;
  double beta = 0.75;
  double k = 1;
  bool within_channel = false;
};
inline Tensor local_response_norm(const Tensor& input, const LocalResponseNorm& options = {}) {
  return call(options, {input})[0];
}

/// The gradient of `forward` with respect to its input.
struct LocalResponseNormBackward {
  static constexpr std::string_view op_name = "local_response_norm_backward";
  LocalResponseNorm forward{};
};
inline Tensor local_response_norm_backward(const Tensor& grad_output, const Tensor& input,
                                           const LocalResponseNorm& forward = {}) {
  return call(LocalResponseNormBackward{forward}, {grad_output, input})[0];
}

}  // namespace ranvier
