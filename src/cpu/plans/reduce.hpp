#pragma once

#include "cpu/plans/planner.hpp"
#include "ops/reduce.hpp"

namespace ranvier::detail::cpu {

/// A plan that reduces a call's first input into its outputs, for any op that comes to that.
Planned plan_reduction_of(const AxisReduction& reduction, const Problem& problem, const Machine& machine);

}  // namespace ranvier::detail::cpu
