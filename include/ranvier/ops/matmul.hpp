// Matrix products.
#pragma once

#include <ranvier/op.hpp>

namespace ranvier {

/// y = a·b + bias, with a [...,m,k], b [...,k,n] and the leading axes broadcast. A vector is a row on the left and a
/// column on the right, and its axis is dropped from the result. `bias`, if present, is broadcast to the result.
/// To transpose an operand, pass a transposed view: the gradients are `matmul(dy, b.transpose())` and its mirror.
struct Matmul {
  static constexpr std::string_view op_name = "matmul";
};
inline Tensor matmul(const Tensor& a, const Tensor& b, const Tensor& bias = {}) {
  return call(Matmul{}, {a, b, bias})[0];
}

/// A dense layer: y = x·weightᵀ + bias, with x [...,in], weight [out,in] and an optional bias [out]. The gradient of x
/// is `matmul(dy, weight)`, that of the weight `matmul(dy.transpose(), x)` with the leading axes of both made one, and
/// that of the bias `sum_to(dy, bias.shape())`.
struct Linear {
  static constexpr std::string_view op_name = "linear";
};
inline Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias = {}) {
  return call(Linear{}, {input, weight, bias})[0];
}

/// y = a_scale · b_scale · Σ (a − a_zero_point)(b − b_zero_point) + bias, with an exact integer sum. a and b are i8 or
/// u8, with shapes as in Matmul and at least two axes. Scales are f32, and zero points have their tensor's type; each
/// has one element, or one per row of a ([m]), or one per column of b ([n]). An absent scale is 1 and a zero point 0.
/// An i8 or u8 result is round(y / output_scale) + output_zero_point, with ties to even, saturated; an i32 result is
/// the sum alone, and takes no scales or bias.
struct QuantizedMatmul {
  static constexpr std::string_view op_name = "quantized_matmul";
  DType output_dtype = DType::f32;
};

/// A quantised tensor stands for scale · (value − zero_point).
struct Quantization {
  Tensor scale{};
  Tensor zero_point{};
};
inline Tensor quantized_matmul(const Tensor& a, const Quantization& of_a, const Tensor& b, const Quantization& of_b,
                               const Tensor& bias = {}, const Quantization& of_output = {},
                               const QuantizedMatmul& options = {}) {
  return call(options, {a, b, bias, of_b.scale, of_b.zero_point, of_a.scale, of_a.zero_point, of_output.scale,
                        of_output.zero_point})[0];
}

}  // namespace ranvier
