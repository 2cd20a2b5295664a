// Convolution in 1, 2 and 3 dimensions. An option with a value per spatial axis also takes one value for all.
// Each operand is f32, bf16 or f16, whatever the others are, or all are f64. Sums are kept in f32 and rounded once.
#pragma once

#include <ranvier/op.hpp>

namespace ranvier {

/// What a convolution reads beyond the edge of `a b c d`: `0 0|a b`, `c b|a b`, `a a|a b` or `c d|a b`.
enum class Border { zeros, reflect, replicate, circular };

/// `automatic` may use Winograd's method, which rounds differently, spreads a NaN or an infinity over a few
/// neighbouring outputs and does not keep exact zeros. `direct` sums the products as they are written.
enum class ConvAlgorithm { automatic, direct };

/// y[n,o,p] = bias[o] + Σ x[n, c, p·stride + k·dilation − padding] · weight[o,c,k], over the channels c of o's group.
/// input [N,C,...], weight [O,C/groups,...], bias [O] or absent. The output is channels-first if the input is, and
/// channels-last otherwise, including when the input has one channel or one pixel and so is both.
struct Conv {
  static constexpr std::string_view op_name = "conv";
  Dims stride = 1;
  Dims padding = 0;
  Dims dilation = 1;
  std::int64_t groups = 1;
  /// The padding after each axis, where it differs from that before. Negative padding crops.
  Dims padding_end{};
  /// Pads so that an output size is ceil(size / stride), with any odd element at the end. It replaces `padding`.
  bool same_padding = false;
  Border border = Border::zeros;
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;
  /// By default, that of the input.
  DType output_dtype = DType::none;
};
inline Tensor conv(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, const Conv& options = {}) {
  return call(options, {input, weight, bias})[0];
}

/// The gradient of `forward` with respect to its input. `input` gives only the result's type, shape and layout, so
/// the result's own tensor will do.
struct ConvBackwardData {
  static constexpr std::string_view op_name = "conv_backward_data";
  Conv forward{};
};
inline Tensor conv_backward_data(const Tensor& grad_output, const Tensor& weight, const Tensor& input,
                                 const Conv& forward = {}) {
  return call(ConvBackwardData{forward}, {grad_output, weight, input})[0];
}

/// The gradient of `forward` with respect to its weight. `weight` gives only the result's type, shape and layout.
struct ConvBackwardWeight {
  static constexpr std::string_view op_name = "conv_backward_weight";
  Conv forward{};
};
inline Tensor conv_backward_weight(const Tensor& grad_output, const Tensor& input, const Tensor& weight,
                                   const Conv& forward = {}) {
  return call(ConvBackwardWeight{forward}, {grad_output, input, weight})[0];
}

/// The transpose of the Conv that has the same options, plus a bias: input [N,C,...], weight [C,O/groups,...], bias [O]
/// or absent. An output size is (size − 1)·stride + (kernel − 1)·dilation + 1 + output_padding, less the padding at
/// both ends; with `same_padding` it is size·stride. Its gradients are that Conv, and that Conv's weight gradient with
/// the input and the output's gradient exchanged.
struct ConvTranspose {
  static constexpr std::string_view op_name = "conv_transpose";
  Dims stride = 1;
  Dims padding = 0;
  Dims dilation = 1;
  std::int64_t groups = 1;
  Dims padding_end{};
  bool same_padding = false;
  Border border = Border::zeros;
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;
  Dims output_padding = 0;
  DType output_dtype = DType::none;
};
inline Tensor conv_transpose(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                             const ConvTranspose& options = {}) {
  return call(options, {input, weight, bias})[0];
}

/// The gradient of a convolution with respect to its bias: the sum of `grad_output` over all axes but the channels.
/// `dtype` is that of the bias, and by default that of `grad_output`.
RANVIER_API Tensor conv_backward_bias(const Tensor& grad_output, DType dtype = DType::none);

}  // namespace ranvier
