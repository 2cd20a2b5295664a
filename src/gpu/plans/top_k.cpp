// top_k, as a sort whose runs never grow past k.
#include <ranvier/ops/reduce.hpp>

#include "gpu/plans/sort.hpp"
#include "gpu/plans/stand_in.hpp"

namespace ranvier::detail::gpu {
namespace {

Declined plan_top_k(Recipe& recipe, const Call& call) {
  const auto& options = call.options<TopK>();
  const int axis = checked_axis(options.axis, call.inputs[0].rank());
  const Operand input = call.inputs[0].transpose(axis, -1);

  const Operand keys = recipe.temporary(DType::i64, input.shape());
  Operand from = input;
  Operand to = keys;
  align_for_short_walk(recipe, {&from, &to}, 3);
  recipe.launch({"top_k.cl", "keys_of_values"}, Grid::covering(keys.count()),
                {in(from), out(to), to.shape(), keys.count(), options.largest});
  SortedKeys sorted = sorted_keys(recipe, keys, Index{1} << 31, options.k);

  Operand values = call.outputs[0].transpose(axis, -1).bits();
  Operand indices = call.outputs[1].transpose(axis, -1);
  Operand lines = start_of_axis(input, input.rank() - 1, values.shape()).bits();
  align_for_short_walk(recipe, {&values, &indices, &lines, &sorted.joined}, 3);
  recipe.launch({"top_k.cl", "take_sorted"}, Grid::covering(values.count()),
                {in(sorted.joined), sorted.shift, in(lines), input.stride(-1), out(values), out(indices),
                 values.shape(), values.count()});
  return accepted;
}

}  // namespace

std::span<const Planner> top_k_planners() {
  static constexpr Planner planners[] = {{"top_k", "merge_sort", plan_top_k}};
  return planners;
}

}  // namespace ranvier::detail::gpu
