// Optimiser steps, computed in f32, and the sums that go with them.
#pragma once

#include <array>

#include "cpu/kernels/rows.hpp"
#include "ops/optimizer.hpp"

namespace ranvier::detail::cpu {

/// A running average becomes kept · itself + taken · the new value.
struct Blend {
  float kept;
  float taken;
};

/// The numbers of one step, with all that is the same for every element worked out.
struct StepFactors {
  /// g = sign · gradient + decay · parameter, and in the end parameter = shrink · parameter − rate · direction.
  float sign;
  float decay;
  float shrink;
  float rate;
  /// velocity = momentum · velocity + undampened · g.
  float momentum;
  float undampened;
  bool nesterov;
  Blend average;
  Blend square;
  /// The divisor is √square · root_scale + epsilon.
  float root_scale;
  float epsilon;
};

struct StepParameters {
  StepFactors factors;
  /// Whether the parameter's rounded copy follows the states. Only the loop for mixed types takes it, or random bits.
  bool copies = false;
  /// The types that the parameter and the states are rounded to stochastically. If the first is not `none`, the last
  /// operand has 16 random bits in its high half.
  std::array<DType, 1 + most_states> stochastic{};
};

/// Where a norm's kernel adds up: the sum of magnitudes or of squares, or the largest magnitude.
struct NormTotal {
  double* value;
};

struct OptimizerKernels {
  /// By rule, and then by a bit for each of its states that is present. The operands are the parameter, its
  /// states and the gradient, and the parameters are StepParameters.
  std::array<std::array<RowKernel, 1U << most_states>, step_rule_count> steps;
  /// Each reads one operand, which does not repeat, and takes a NormTotal.
  RowKernel sum_magnitudes;
  RowKernel sum_squares;
  RowKernel largest_magnitude;
  /// Multiplies its operand by a double.
  RowKernel rescale;
  /// The sum of the rows that start at `rows + offsets[i]`, in that order.
  void (*sum_rows)(AnyFloats rows, const Index* offsets, Index count, Index columns, float* total);
};

const OptimizerKernels& optimizer_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
