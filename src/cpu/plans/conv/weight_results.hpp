// The epilogue and accumulation of a weight gradient, which no kernel fuses: a pass over the weights is cheap.
#pragma once

#include "cpu/plans/planner.hpp"

namespace ranvier::detail::cpu {

/// `plan_sums` is only given problems of f32, bf16 and f16 with nothing to fuse. A narrow gradient that has something
/// is summed into f32 in scratch memory and finished there, so that it is rounded once. One of f32 is left to the
/// engine.
Planned plan_weight_gradient(const Problem& problem, const Machine& machine,
                             Planned (*plan_sums)(const Problem& problem, const Machine& machine));

}  // namespace ranvier::detail::cpu
