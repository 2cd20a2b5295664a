#include "gpu/plans/chain.hpp"

namespace ranvier::detail::gpu {

bool can_be_in_chain(const Op& /*op*/, std::span<const Operand> /*inputs*/) { return false; }

Declined add_chain(Recipe& /*recipe*/, const Chain& /*chain*/) { return "there are no chains"; }

}  // namespace ranvier::detail::gpu
