#include "gpu/plans/loss.hpp"

#include <algorithm>

#include "gpu/plans/stand_in.hpp"

namespace ranvier::detail::gpu {

Grid grid_for_loss_sum(Index items) {
  // The most groups fill the largest GPUs once, and one group then takes all their sums.
  constexpr Index items_per_group = 4 * most_threads;
  return {std::clamp<Index>(ceil_div(items, items_per_group), 1, items_per_group)};
}

void add_loss_sum(Recipe& recipe, const Operand& terms, const Operand& sum, double divisor,
                  const Operand& found_divisor) {
  const Grid grid = grid_for_loss_sum(terms.count());
  const bool last = grid.groups == 1;
  const Operand sums = last ? sum.as_strided(1, 1) : recipe.temporary(DType::f32, grid.groups);
  recipe.launch(
      {"loss.cl", "sum_losses"}, grid,
      {in(terms.as_strided(terms.count(), 1)), terms.count(), out(sums),
       in(or_stand_in(last ? found_divisor : Operand(), DType::f32)), last ? divisor : 1.0, shared(most_threads)});
  if (!last) add_loss_sum(recipe, sums, sum, divisor, found_divisor);
}

}  // namespace ranvier::detail::gpu
