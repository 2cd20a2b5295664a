#pragma once

#include <span>

#include "cpu/plans/planner.hpp"

namespace ranvier::detail::cpu {

/// The plan of an element-wise op whose operands, the output first, are not all floats. It works a tile at a time: each
/// input is made contiguous and widened to the kernel's type, unless it already is, and the result goes back likewise.
Planned plan_elementwise_tiles(const Op& op, std::span<const TensorSpec* const> operands, const Machine& machine);

}  // namespace ranvier::detail::cpu
