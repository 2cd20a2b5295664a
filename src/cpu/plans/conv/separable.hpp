#pragma once

#include "cpu/plans/planner.hpp"

namespace ranvier::detail::cpu {

/// One plan for a depthwise convolution with a pointwise one before it, after it or both, as `Device::plan_chain`.
std::unique_ptr<Plan> plan_separable_conv(std::span<const Problem> problems, const Machine& machine);

}  // namespace ranvier::detail::cpu
