// What the ops of ranvier/ops/quantize.hpp share, with each other and with engines.
#pragma once

#include <ranvier/ops/quantize.hpp>

#include "ops/quantized_product.hpp"

namespace ranvier::detail {

constexpr int least_of_8_bit(DType dtype) { return dtype == DType::i8 ? -128 : 0; }

/// Whether a scale or a zero point is known to have other than one element.
inline bool runs_along_axis(const TensorSpec& spec) {
  return std::ranges::any_of(spec.shape, [](Index size) { return !may_equal(size, 1); });
}

/// Checks the scale and the zero point of values of this type and shape. Messages put `prefix` before their names.
void check_quantization(std::string_view prefix, const TensorSpec& scale, const TensorSpec& zero_point, DType dtype,
                        const Dims& shape, Index axis);

struct FittedQuantization {
  float scale;
  int zero_point;
};
/// What `quantize_dynamic` chooses for values from `low` to `high`, which have 0 between them unless one is NaN.
FittedQuantization fit_quantization(const QuantizeDynamic& options, float low, float high);

/// For references: a scale or a zero point, for the element at `index`.
float of_element(const Array& values, const Dims& index, Index axis, float if_absent);
/// For references: the 8-bit value that is so many steps from its zero point.
double from_steps(float steps, float zero_point, DType dtype);

/// For samples: appends a scale between `low` and `high` and a zero point, each absent, single or one of `lines`.
void add_sample_quantization(std::vector<SampleInput>& inputs, Random& random, DType dtype, Index lines, double low,
                             double high);

}  // namespace ranvier::detail
