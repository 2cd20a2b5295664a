// Copies between any two layouts.
#include "gpu/plans/recipe.hpp"
#include "gpu/plans/walk.hpp"

namespace ranvier::detail::gpu {
namespace {

Declined plan_copy(Recipe& recipe, const Call& call) {
  Operand from = call.inputs[0].bits();
  Operand to = call.outputs[0].bits();
  align_for_walk({&to, &from});
  recipe.launch({"copy.cl", "copy_elements"}, Grid::covering(to.count()), {in(from), out(to), to.shape(), to.count()});
  return accepted;
}

}  // namespace

std::span<const Planner> copy_planners() {
  static constexpr Planner planners[] = {{"copy", "copy", plan_copy, true}};
  return planners;
}

}  // namespace ranvier::detail::gpu
