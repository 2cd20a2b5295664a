#include "gpu/plans/lengths.hpp"

namespace ranvier::detail::gpu {

Operand checked_lengths(Recipe& recipe, const Operand& lengths, Index samples, Index most, const char* pattern) {
  if (!lengths.defined()) return stand_in(DType::i64);
  const Operand checked = recipe.temporary(DType::i64, samples);
  recipe.launch({"lengths.cl", "check_lengths"}, Grid::covering(samples),
                {in(lengths.broadcast_to(samples)), out(checked), samples, most, fault(pattern)});
  return checked;
}

}  // namespace ranvier::detail::gpu
