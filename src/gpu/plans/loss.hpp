// The sum over samples that ends every loss.
#pragma once

#include "gpu/plans/recipe.hpp"

namespace ranvier::detail::gpu {

/// For a kernel whose groups each sum some of so many items. There is at least one.
Grid grid_for_loss_sum(Index items);

/// Sums contiguous f32 into one element, and divides by `found_divisor`, one f32, or if that is absent by `divisor`.
void add_loss_sum(Recipe& recipe, const Operand& terms, const Operand& sum, double divisor = 1,
                  const Operand& found_divisor = {});

}  // namespace ranvier::detail::gpu
