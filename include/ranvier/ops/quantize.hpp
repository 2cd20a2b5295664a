// Conversions to and from 8 bits, and the sum and the average of 8-bit tensors. MaxPool takes those as they are.
//
// A scale or a zero point has one element, or one for each index along an axis. Every 8-bit result has the same bits on
// every CPU: it is computed by the f32 operations of its formula, each rounded once, then rounded to an integer with
// ties to even, moved by its zero point and saturated.
#pragma once

#include <optional>
#include <ranvier/op.hpp>
#include <ranvier/ops/pool.hpp>
#include <ranvier/ops/quantized.hpp>
#include <vector>

namespace ranvier {

/// round(x / scale) + zero_point, for x of f32, bf16 or f16, as ONNX's QuantizeLinear. A NaN quotient gives the zero
/// point. So a scale of 0 gives the ends of the range, or the zero point where x is 0.
struct Quantize {
  static constexpr std::string_view op_name = "quantize";
  /// i8 or u8. By default that of the zero point, or u8 if there is none.
  DType output_dtype = DType::none;
  /// It counts only if the scale or the zero point has several elements.
  std::int64_t axis = 1;
};
inline Tensor quantize(const Tensor& input, const Quantization& of_output, const Quantize& options = {}) {
  return call(options, {input, of_output.scale, of_output.zero_point})[0];
}

/// (x − zero_point) · scale, as ONNX's DequantizeLinear. x is i8 or u8, or i32 without a zero point.
struct Dequantize {
  static constexpr std::string_view op_name = "dequantize";
  /// f32, bf16 or f16.
  DType output_dtype = DType::f32;
  std::int64_t axis = 1;
};
inline Tensor dequantize(const Tensor& input, const Quantization& of_input, const Dequantize& options = {}) {
  return call(options, {input, of_input.scale, of_input.zero_point})[0];
}

struct QuantizeDynamicResult {
  Tensor values;
  Quantization quantization;
};

/// Quantize, with the scale and the zero point that just fit the input and 0. With low = min(x, 0) and
/// high = max(x, 0), scale = (high − low) / 255 and zero_point = the type's least value + round(−low / scale).
/// By default it is ONNX's DynamicQuantizeLinear. A scale that would be 0 is 1. A NaN or an infinity in the input
/// gives a scale that is not finite, so that it shows in every result.
struct QuantizeDynamic {
  static constexpr std::string_view op_name = "quantize_dynamic";
  /// i8 or u8.
  DType output_dtype = DType::u8;
  /// Whether each row, which runs along the last axis, has its own. They then have the shape of the other axes.
  bool per_row = false;
  /// Whether scale = max |x| / 127, and the zero point is 0 for i8 and 128 for u8.
  bool symmetric = false;
};
inline QuantizeDynamicResult quantize_dynamic(const Tensor& input, const QuantizeDynamic& options = {}) {
  const std::vector<Tensor> outputs = call(options, {input});
  return {outputs[0], {outputs[1], outputs[2]}};
}

/// round((a − a_zero_point) · (a_scale / output_scale) + (b − b_zero_point) · (b_scale / output_scale)) +
/// output_zero_point, for a and b that are each i8 or u8 and are broadcast. The quotients and the bounds are treated as
/// in QuantizedConv.
struct QuantizedAdd {
  static constexpr std::string_view op_name = "quantized_add";
  /// i8 or u8. By default that of the output's zero point, or of a if there is none.
  DType output_dtype = DType::none;
  /// The axis of the result along which any scale or zero point with several elements runs.
  std::int64_t axis = 1;
  /// Bounds on the real sum, before it is quantised. ReLU is `.min = 0`.
  std::optional<double> min{};
  std::optional<double> max{};
};
inline Tensor quantized_add(const Tensor& a, const Quantization& of_a, const Tensor& b, const Quantization& of_b,
                            const Quantization& of_output, const QuantizedAdd& options = {}) {
  return call(options, {a, b, of_a.scale, of_a.zero_point, of_b.scale, of_b.zero_point, of_output.scale,
                        of_output.zero_point})[0];
}

/// AvgPool from and to one 8-bit type, with scales and zero points per tensor or per channel:
/// round(Σ (x − input_zero_point) · ((input_scale / output_scale) · (1 / divisor))) + output_zero_point. The sum is
/// exact, and the padding stands for 0. The quotient of the scales is treated as in QuantizedConv.
struct QuantizedAvgPool {
  static constexpr std::string_view op_name = "quantized_avg_pool";
  AvgPool windows{};
};
inline Tensor quantized_avg_pool(const Tensor& input, const Quantization& of_input, const Quantization& of_output,
                                 const AvgPool& windows) {
  return call(QuantizedAvgPool{windows},
              {input, of_input.scale, of_input.zero_point, of_output.scale, of_output.zero_point})[0];
}

/// The same over the windows of AdaptiveAvgPool. By default it is global pooling.
struct QuantizedAdaptiveAvgPool {
  static constexpr std::string_view op_name = "quantized_adaptive_avg_pool";
  AdaptiveAvgPool windows{};
};
inline Tensor quantized_adaptive_avg_pool(const Tensor& input, const Quantization& of_input,
                                          const Quantization& of_output, const AdaptiveAvgPool& windows = {}) {
  return call(QuantizedAdaptiveAvgPool{windows},
              {input, of_input.scale, of_input.zero_point, of_output.scale, of_output.zero_point})[0];
}

}  // namespace ranvier
