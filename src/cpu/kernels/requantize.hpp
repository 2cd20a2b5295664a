// What turns the 32-bit sums of a quantised product into its results, as one call gave it. The rule is at the top of
// ranvier/ops/quantized.hpp, and the vector code is in requantize-inl.hpp.
#pragma once

#include <cstdint>
#include <ranvier/dtype.hpp>

#include "base/math.hpp"

namespace ranvier::detail::cpu {

/// One value per row or channel. With a stride of 0 they are all the same, as they are for an absent tensor.
template <class T>
struct Line {
  const T* data;
  Index stride;
  T operator[](Index i) const { return data[i * stride]; }
};

struct ZeroPoints {
  Line<std::uint8_t> bytes;
  bool is_signed;
  int operator[](Index i) const { return is_signed ? static_cast<std::int8_t>(bytes[i]) : int{bytes[i]}; }
};

struct Requantization {
  DType dtype;
  /// By row.
  Line<float> scale;
  ZeroPoints zero_point;
  /// By channel.
  Line<float> weight_scale;
  ZeroPoints weight_zero_point;
  Line<float> bias;
  Line<std::int32_t> integer_bias;

  float output_scale;
  int output_zero_point;
  /// The bounds of a float result, or those of an 8-bit one less its zero point.
  float low;
  float high;

  bool has_float_bias() const { return bias.stride != 0 || bias[0] != 0; }
  bool gives_bytes() const { return dtype == DType::i8 || dtype == DType::u8; }
};

}  // namespace ranvier::detail::cpu
