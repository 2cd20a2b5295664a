// Dense layers whose weights are 8-bit or 4-bit integers, while their activations stay floats.
#pragma once

#include <optional>
#include <ranvier/op.hpp>

namespace ranvier {

/// A matrix [out,in] that stands for scale · (value − zero_point). Each row is cut into groups of `group_size` values,
/// of which the last may be short, and each group has a scale and a zero point. A `group_size` of 0 is the whole row.
struct QuantizedWeight {
  /// i8 for signed values and u8 for unsigned ones. 4-bit values lie two to a byte, the first in the low half, as
  /// [out,⌈in/2⌉].
  Tensor values{};
  /// Floats: [out,groups], or [out] if there is one group, or [] for all.
  Tensor scale{};
  /// Of the values' type, with the same shapes, and packed like the values: [out,⌈groups/2⌉] for 4 bits. If absent, 0.
  Tensor zero_point{};
};

/// y = x·weightᵀ + bias, with x [...,in], a quantised weight [out,in] and an optional bias [out]. The input, the scales
/// and the bias may each be f32, bf16 or f16. The weights are read where they lie, and sums are in f32.
struct WeightOnlyLinear {
  static constexpr std::string_view op_name = "weight_only_linear";
  /// 8 or 4.
  std::int64_t bits = 8;
  std::int64_t group_size = 0;
  /// Rounds each group of each row of x to 8 bits first, as a symmetric QuantizeWeight with f32 scales would, so that a
  /// few rows can be multiplied as integers. It needs a `group_size` that is a multiple of 8, and has no gradient.
  bool quantize_input = false;
  /// By default the input's.
  DType output_dtype = DType::none;
};
inline Tensor weight_only_linear(const Tensor& input, const QuantizedWeight& weight, const Tensor& bias = {},
                                 const WeightOnlyLinear& options = {}) {
  return call(options, {input, weight.values, weight.scale, weight.zero_point, bias})[0];
}

/// Rounds a weight [out,in] to the nearest of 2^bits levels per group, with ties to even. A symmetric group has signed
/// values, the zero point 0 and the scale max|w| / (2^(bits−1) − 1). Otherwise the values are unsigned, and span the
/// group's range widened to include 0. A group that holds an infinity or a NaN gets the scale NaN and the values 0.
struct QuantizeWeight {
  static constexpr std::string_view op_name = "quantize_weight";
  std::int64_t bits = 8;
  std::int64_t group_size = 0;
  bool symmetric = true;
  /// By default the weight's. The values are found from the scale after it has been rounded to this.
  DType scale_dtype = DType::none;
};
inline QuantizedWeight quantize_weight(const Tensor& weight, const QuantizeWeight& options = {}) {
  const std::vector<Tensor> parts = call(options, {weight});
  return {parts[0], parts[1], parts[2]};
}

/// The floats [out,in] that a quantised weight stands for.
struct DequantizeWeight {
  static constexpr std::string_view op_name = "dequantize_weight";
  std::int64_t bits = 8;
  std::int64_t group_size = 0;
  /// By default as many as the bytes hold, which for 4 bits is an even number.
  std::optional<std::int64_t> in_features{};
  /// By default the scale's.
  DType output_dtype = DType::none;
};
inline Tensor dequantize_weight(const QuantizedWeight& weight, const DequantizeWeight& options = {}) {
  return call(options, {weight.values, weight.scale, weight.zero_point})[0];
}

}  // namespace ranvier
