// What quantized_conv and quantized_matmul share: their inputs, their checks, and the way from a sum to a result.
#pragma once

#include <ranvier/ops/conv.hpp>
#include <ranvier/ops/quantized.hpp>

#include "core/record.hpp"

namespace ranvier::detail {

/// The places of the inputs. Those that belong with the weights come first, so that they can be constants.
struct QuantizedInput {
  enum : std::size_t {
    values,
    weights,
    bias,
    weight_scale,
    weight_zero_point,
    scale,
    zero_point,
    output_scale,
    output_zero_point,
    count,
  };
};

constexpr bool is_8_bit(DType dtype) { return dtype == DType::i8 || dtype == DType::u8; }

/// The options that say what becomes of a sum.
struct QuantizedResult {
  template <OpOptions Options>
  QuantizedResult(const Options& options) : dtype(options.output_dtype), min(options.min), max(options.max) {}
  DType dtype;
  std::optional<double> min;
  std::optional<double> max;
};

/// The convolution with the same geometry.
inline Conv conv_of(const QuantizedConv& options) {
  return {options.stride, options.padding, options.dilation, options.groups, options.padding_end, options.same_padding};
}

/// No sum times a multiplier this large overflows, so requantising never meets an infinity or a NaN.
constexpr float most_steps = 0x1p96F;
/// A real number as a multiple of the output's scale, limited to ±`most_steps`, and 0 in place of NaN.
float in_steps(float value, float output_scale);

/// Throws unless `min` and `max` are numbers, in order.
void check_bounds(const QuantizedResult& result);

/// The least and the greatest that an 8-bit result may be, less its zero point: whole numbers, in order.
struct StepBounds {
  float low;
  float high;
};
StepBounds step_bounds(const QuantizedResult& result, float output_scale, int zero_point);

/// One of the two factors, for messages. Its scale and zero point have one element, or one for each of `lines`.
struct QuantizedFactor {
  std::string_view name;
  std::string_view line{};
  Index lines = 1;
};

/// Checks all but the shapes of the factors and of the bias. A sum has this many `terms`, which may be open.
void check_quantized_product(const QuantizedResult& result, Specs inputs, const QuantizedFactor& left,
                             const QuantizedFactor& right, Index terms);

/// For references: a scale or a zero point, for one row or channel.
double of_line(const Array& values, Index line, double if_absent);
/// For references: the result for an exact sum. With `magnitude`, the bias cannot cancel the product.
double finish_sum(const QuantizedResult& result, Arrays inputs, double sum, double bias, Index row, Index channel,
                  bool magnitude);

/// For samples: bytes of the whole range.
SampleInput sample_bytes(const Dims& shape, DType dtype);
/// For samples: all the inputs, with random types, scales and zero points, and random options for the result.
std::vector<SampleInput> sample_quantized_product(Random& random, const Dims& values, const Dims& weights, Index rows,
                                                  Index channels, Index terms, QuantizedResult& result);

}  // namespace ranvier::detail
