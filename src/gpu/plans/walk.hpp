// The order in which a kernel goes through tensors of one shape.
#pragma once

#include <span>

#include "gpu/plans/operand.hpp"

namespace ranvier::detail::gpu {

/// Views operands of one shape with their axes in the first one's order in memory, *innermost first*, so that
/// neighbouring threads touch neighbouring elements. Axes that are one run in all of them are joined, and axes of size
/// 1 fill up to `rank`. False, with nothing changed, if more than `rank` remain. Any but the first may be absent.
bool align_for_walk(std::span<Operand* const> operands, int rank = max_rank);
inline bool align_for_walk(std::initializer_list<Operand*> operands, int rank = max_rank) {
  return align_for_walk(std::span(operands.begin(), operands.size()), rank);
}

/// An operand's axes in the order of such a walk, for kernels that cannot have them joined. Those of size 1 come last.
Dims innermost_first(const Operand& operand);

}  // namespace ranvier::detail::gpu
