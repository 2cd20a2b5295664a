#pragma once

#include "core/plan.hpp"
#include "cpu/plans/axes.hpp"
#include "ops/reduce.hpp"

namespace ranvier::detail::cpu {

/// The axes of a reduction, as a matrix and the loops around it.
struct ReductionAxes {
  // The operands, in the order of an Axis's strides.
  static constexpr std::size_t input = 0;
  static constexpr std::size_t output = 1;
  /// A second output, or else the places of the terms.
  static constexpr std::size_t third = 2;
  /// A row shorter than the widest vector is not worth folding across lanes.
  static constexpr Index short_row = 16;
  /// With fewer elements than this, finding a matrix costs more than folding it.
  static constexpr Index tiny_matrix = 128;

  /// Whether the results or the terms are contiguous, or neither to any useful length.
  enum class Method { columns, rows, tiles };

  Axes outer_results;
  Axes outer_terms;
  Axis results{};
  Axis terms{};
  Method method = Method::tiles;

  ReductionAxes(const AxisReduction& reduction, const Problem& problem);
};

}  // namespace ranvier::detail::cpu
