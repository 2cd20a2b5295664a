// Matrix products. Each operand is f32, bf16 or f16, whatever the others are, or all are f64. Narrow floats are summed
// in f32, and a result is rounded once, after any epilogue and accumulation.
#pragma once

#include <ranvier/op.hpp>

namespace ranvier {

/// y = a·b + bias, with a [...,m,k], b [...,k,n] and the leading axes broadcast. A vector is a row on the left and a
/// column on the right, and its axis is dropped from the result. `bias`, if present, is broadcast to the result.
/// To transpose an operand, pass a transposed view: the gradients are `matmul(dy, b.transpose())` and its mirror.
struct Matmul {
  static constexpr std::string_view op_name = "matmul";
  /// By default that of a.
  DType output_dtype = DType::none;
};
inline Tensor matmul(const Tensor& a, const Tensor& b, const Tensor& bias = {}, const Matmul& options = {}) {
  return call(options, {a, b, bias})[0];
}

/// A dense layer: y = x·weightᵀ + bias, with x [...,in], weight [out,in] and an optional bias [out]. The gradient of x
/// is `matmul(dy, weight)`, that of the weight `matmul(dy.transpose(), x)` with the leading axes of both made one, and
/// that of the bias `sum_to(dy, bias.shape())`.
struct Linear {
  static constexpr std::string_view op_name = "linear";
  /// By default that of the input.
  DType output_dtype = DType::none;
};
inline Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, const Linear& options = {}) {
  return call(options, {input, weight, bias})[0];
}

}  // namespace ranvier
