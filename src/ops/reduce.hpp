// All reductions in one form, for their records and for engines.
#pragma once

#include <ranvier/op.hpp>
#include <ranvier/ops/reduce.hpp>

#include "base/math.hpp"

namespace ranvier::detail {

enum class ReduceKind { sum, mean, product, min, max, min_max, abs_max, norm, variance, argmin, argmax, any, all };

struct AxisReduction {
  ReduceKind kind;
  /// A bit for each axis that is reduced.
  unsigned axes;
  bool keep_dims;
  /// Only its order, epsilon, least sum and root count.
  VectorNorm norm{};
  double correction = 0;
  DType output_dtype = DType::none;

  bool reduces(int axis) const { return (axes >> axis & 1) != 0; }
  /// `values`, with `value` at the axes that are reduced.
  Dims replaced(Dims values, Index value) const;
  /// `values` without those axes.
  Dims kept(const Dims& values) const;
  /// The terms of one result.
  Index term_count(const Dims& shape) const;
  /// Whether the norm is a sum of powers, and not a count or an extreme.
  bool sums_powers() const;
  /// The norm, given that sum, count or extreme.
  double norm_of(double sum) const;
  /// What the squared deviations of `terms` terms are divided by.
  double degrees_of_freedom(Index terms) const;
};

/// The reduction that an op makes of an input of this rank. Throws if the axes are not valid.
AxisReduction axis_reduction_of(const Op& op, int rank);

/// The gradient of a reduction's input, or nothing if it has none.
Tensor reduction_gradient(const AxisReduction& reduction, const Tensor& input, TensorList outputs,
                          TensorList grad_outputs);

}  // namespace ranvier::detail
