// Element-wise ops in one pass over memory.
#pragma once

#include "gpu/plans/recipe.hpp"

namespace ranvier::detail::gpu {

struct Chain {
  struct Link {
    const Op* op;
    /// Its inputs after the result so far, or all of them if it is the first and there is no `start`.
    std::vector<Operand> operands{};
  };
  /// What the first link is applied to, if it has no first input of its own. It may be the output, or be wider.
  Operand start{};
  std::vector<Link> links{};
  Operand output{};
  /// Whether the result is added to the output.
  bool accumulate = false;
};

/// Whether a chain can begin with this call.
bool can_be_in_chain(const Op& op, std::span<const Operand> inputs);
/// Operands are broadcast to the output, and any of them may be the output itself.
Declined add_chain(Recipe& recipe, const Chain& chain);

}  // namespace ranvier::detail::gpu
