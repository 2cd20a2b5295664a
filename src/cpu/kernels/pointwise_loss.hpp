// The pointwise losses and their gradients, computed in f32.
#pragma once

#include <array>

#include "cpu/kernels/rows.hpp"
#include "cpu/kernels/stores.hpp"
#include "ops/pointwise_loss.hpp"

namespace ranvier::detail::cpu {

struct LossParameters {
  float delta;
  /// For a gradient: what `grad_output` is multiplied by.
  float scale;
  /// For a loss: whether its first operand takes each element's loss, and where their sum is added. An element outside
  /// a loss's domain makes that NaN.
  bool stores;
  double* total;
  /// For the f32 loop. If it is `streamed`, inputs are prefetched too, and the caller completes any stores.
  StoreMode mode;
};

/// How many operands each has, and writes, is left to the plan.
struct PointwiseLossKernel {
  /// The operands are the losses if they are stored, the input, the target and all the weights that the loss has.
  RowKernel loss;
  /// The operands are the gradient, `grad_output`, and then the same.
  RowKernel gradient;
};

/// By LossFormula.
using PointwiseLossKernels = std::array<PointwiseLossKernel, loss_formula_count>;

const PointwiseLossKernels& pointwise_loss_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
