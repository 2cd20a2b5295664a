// Scales and zero points as the ops take them.
#pragma once

#include <ranvier/ops/quantized.hpp>

#include "io/onnx/rule.hpp"

namespace ranvier::detail::onnx {

/// For a scale or a zero point that an op does not have.
constexpr int no_input = 1 << 20;

/// From these inputs, which may be left out. Each has one element, or runs along one axis.
Quantization quantization_at(Context& node, int scale, int zero_point);
/// The same without a zero point that is known to be 0 throughout, which spares kernels a correction.
Quantization weight_quantization_at(Context& node, int scale, int zero_point);

/// `quantized_matmul` with NumPy's rule for vectors.
Tensor integer_product(const Tensor& a, const Quantization& of_a, const Tensor& b, const Quantization& of_b,
                       DType dtype, const Tensor& bias = {}, const Quantization& of_output = {});

}  // namespace ranvier::detail::onnx
