// Softmax along one axis.
#include <bit>
#include <ranvier/ops/softmax.hpp>

#include "gpu/plans/recipe.hpp"
#include "gpu/plans/walk.hpp"

namespace ranvier::detail::gpu {
namespace {

Declined plan_softmax(Recipe& recipe, const Call& call) {
  const Operand& x = call.inputs[0];
  const Operand& y = call.outputs[0];
  const auto axis = static_cast<int>(call.options<Softmax>().axis);
  Operand x_rows = x.select(axis, 0);
  Operand y_rows = y.select(axis, 0);
  align_for_walk({&y_rows, &x_rows});
  const auto lanes = static_cast<Index>(std::bit_ceil(std::min<std::size_t>(y.size(axis), most_threads)));
  recipe.launch({"softmax.cl", "softmax"}, {ceil_div(y_rows.count(), most_threads / lanes)},
                {in(x_rows), out(y_rows), y_rows.shape(), y_rows.count(), y.size(axis), x.stride(axis), y.stride(axis),
                 lanes, shared(most_threads)});
  return accepted;
}

}  // namespace

std::span<const Planner> softmax_planners() {
  static constexpr Planner planners[] = {{"softmax", "rows", plan_softmax}};
  return planners;
}

}  // namespace ranvier::detail::gpu
