// What the ops on quantised weights share: the format, its validation, and its arithmetic as references do it.
#pragma once

#include <span>
#include <vector>

#include "ops/definition.hpp"

namespace ranvier::detail {

/// How a row of `depth` weights is stored. The depth may be open, and then so is what follows from it.
struct WeightFormat {
  Index bits;
  Index group_size;
  Index depth;

  template <class Options>
  static WeightFormat of(const Options& options, Index depth) {
    return {options.bits, options.group_size, depth};
  }

  /// The bytes that hold this many values.
  Index bytes(Index count) const { return count == open_dim || bits == 8 ? count : count - count / 2; }
  Index row_bytes() const { return bytes(depth); }
  /// The weights in every group but the last, and at least 1.
  Index span() const { return group_size == 0 || group_size > depth ? std::max<Index>(depth, 1) : group_size; }
  Index groups() const { return group_size == 0 ? 1 : depth == open_dim ? open_dim : ceil_div(depth, span()); }
};

/// The values, the scale and the zero point follow each other among an op's inputs or outputs.
constexpr std::size_t weight_parts = 3;

void require_weight_format(const WeightFormat& format);
void require_quantized_weight(const WeightFormat& format, Specs parts);
/// `wanted`, which is the option called `name`, or by default `usual`. f64 goes only with itself.
DType chosen_float(std::string_view name, DType wanted, DType usual);

/// The floats that a quantised weight stands for, row after row.
std::vector<double> dequantized(const WeightFormat& format, std::span<const Array> parts);

struct GroupQuantization {
  double scale;
  double zero_point;
};
/// Replaces each float of a group by its integer. The divisions are in f32, so that kernels can match every tie.
GroupQuantization quantize_group(std::span<double> values, Index bits, bool symmetric, DType scale_dtype);

/// Samples of a weight's three parts.
enum class SampleZeroPoint { none, one, per_group };
std::vector<SampleInput> sample_weight(const WeightFormat& format, Index rows, DType dtype, SampleZeroPoint zero_point);
WeightFormat random_weight_format(Random& random, Index depth);
std::vector<SampleInput> random_sample_weight(Random& random, const WeightFormat& format, Index rows);

}  // namespace ranvier::detail
