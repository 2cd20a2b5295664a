// Products of 8-bit tensors, whose integer sums are exact on every CPU.
//
// Both ops sum (x − x_zero_point)(w − w_zero_point) in 32 bits, where x and w are each i8 or u8. A sum that is long
// enough to overflow for some values is an error. An i32 bias joins that sum, and wraps around. Then, by the type of
// the result:
//
//   i32             the sum. It takes no scales, no f32 bias and no bounds.
//   f32, bf16, f16  y = x_scale · w_scale · sum + bias, limited to `min` and `max`.
//   i8, u8          round(y / output_scale) + output_zero_point, with ties to even, saturated.
//
// An 8-bit result has the same bits everywhere, because it is computed by these f32 operations, each rounded once:
//
//   multiplier = (x_scale · w_scale) / output_scale
//   steps = f32(sum) · multiplier + bias / output_scale, limited to min / output_scale and max / output_scale
//
// Each quotient is limited to ±2⁹⁶, and is 0 in place of NaN. So an output_scale of 0 gives the ends of the range.
#pragma once

#include <optional>
#include <ranvier/op.hpp>

namespace ranvier {

/// A quantised tensor stands for scale · (value − zero_point). The scale is f32, and 1 if absent. The zero point has
/// the values' type, and is 0 if absent.
struct Quantization {
  Tensor scale{};
  Tensor zero_point{};
};

/// Matmul on a and b of at least two axes. Their scales and zero points each have one element, or one per row of a
/// ([m]), or one per column of b ([n]); the output's have one. `bias` is f32 or i32, and is broadcast to the result.
struct QuantizedMatmul {
  static constexpr std::string_view op_name = "quantized_matmul";
  DType output_dtype = DType::f32;
  /// Bounds on the real result, before it is quantised. ReLU is `.min = 0`.
  std::optional<double> min{};
  std::optional<double> max{};
};
inline Tensor quantized_matmul(const Tensor& a, const Quantization& of_a, const Tensor& b, const Quantization& of_b,
                               const Tensor& bias = {}, const Quantization& of_output = {},
                               const QuantizedMatmul& options = {}) {
  return call(options, {a, b, bias, of_b.scale, of_b.zero_point, of_a.scale, of_a.zero_point, of_output.scale,
                        of_output.zero_point})[0];
}

/// Conv, with its shapes, layouts and geometry. The padding holds the input's zero point, which stands for 0. The
/// weight's scale and zero point each have one element or one per output channel ([O]); the input's and the output's
/// have one. `bias` is f32 or i32, [O].
struct QuantizedConv {
  static constexpr std::string_view op_name = "quantized_conv";
  Dims stride = 1;
  Dims padding = 0;
  Dims dilation = 1;
  std::int64_t groups = 1;
  Dims padding_end{};
  bool same_padding = false;
  DType output_dtype = DType::f32;
  /// Bounds on the real result, before it is quantised. ReLU is `.min = 0`.
  std::optional<double> min{};
  std::optional<double> max{};
};
inline Tensor quantized_conv(const Tensor& input, const Quantization& of_input, const Tensor& weight,
                             const Quantization& of_weight, const Tensor& bias = {}, const Quantization& of_output = {},
                             const QuantizedConv& options = {}) {
  return call(options, {input, weight, bias, of_weight.scale, of_weight.zero_point, of_input.scale, of_input.zero_point,
                        of_output.scale, of_output.zero_point})[0];
}

}  // namespace ranvier
