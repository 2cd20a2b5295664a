// Normalisation.
#pragma once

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
};
inline NormGradients layer_norm_backward(const Tensor& grad_output, const Tensor& input, const Tensor& mean,
                                         const Tensor& inverse_deviation, const Tensor& weight = {},
                                         const LayerNorm& forward = {}) {
  const std::vector<Tensor> outputs =
      call(LayerNormBackward{forward}, {grad_output, input, mean, inverse_deviation, weight});
  return {outputs[0], outputs[1], outputs[2]};
}

}  // namespace ranvier
