// Optimiser steps in f32.
#pragma once

#include "cpu/kernels/rows.hpp"

namespace ranvier::detail::cpu {

struct SgdParameters {
  float learning_rate;
  float momentum;
  float weight_decay;
};

struct OptimizerKernels {
  /// Its operands are the parameter and the gradient.
  RowKernel sgd;
  /// Its operands are the parameter, the velocity and the gradient.
  RowKernel sgd_with_velocity;
};

const OptimizerKernels& optimizer_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
