// Reading and adding at indices: gather, index_select, embedding, scatter_add and index_add.
#include <ranvier/ops/indexing.hpp>

#include "gpu/plans/indices.hpp"
#include "gpu/plans/row_sums.hpp"
#include "gpu/plans/stand_in.hpp"

namespace ranvier::detail::gpu {
namespace {

/// `starts` has the output's shape, and an index moves along an axis of `size` and `step` from there. The indices
/// broadcast to the output once they have `trailing_axes` more.
void add_gather(Recipe& recipe, const Operand& starts, Index size, Index step, const Operand& indices,
                int trailing_axes, const Operand& output) {
  const auto spread = [&](const Operand& operand) {
    return operand.padded(operand.rank() + trailing_axes, operand.rank()).broadcast_to(output.shape());
  };
  Operand from = starts.bits();
  Operand to = output.bits();
  Operand each = spread(indices);
  Operand positions = spread(positions_in(indices.shape()));
  align_for_short_walk(recipe, {&to, &from, &each, &positions}, 3);
  recipe.launch(
      {"gather.cl", "gather"}, Grid::covering(to.count()),
      {in(from), in(each), in(positions), out(to), to.shape(), to.count(), size, step, fault(index_error(indices))});
}

template <class Options>
Declined plan_gather_along_axis(Recipe& recipe, const Call& call) {
  const Operand& input = call.inputs[0];
  const Operand& output = call.outputs[0];
  const int axis = checked_axis(call.options<Options>().axis, input.rank());
  const int trailing_axes = std::is_same_v<Options, IndexSelect> ? input.rank() - 1 - axis : 0;
  add_gather(recipe, start_of_axis(input, axis, output.shape()), input.size(axis), input.stride(axis), call.inputs[1],
             trailing_axes, output);
  return accepted;
}

Declined plan_embedding(Recipe& recipe, const Call& call) {
  const Operand& table = call.inputs[1];
  const Operand& output = call.outputs[0];
  const Operand first_row = start_of_axis(table, 0, {1, table.size(1)}).select(0, 0);
  add_gather(recipe, first_row.broadcast_to(output.shape()), table.size(0), table.stride(0), call.inputs[0], 1, output);
  return accepted;
}

Declined plan_index_add(Recipe& recipe, const Call& call) {
  const auto& options = call.options<IndexAdd>();
  const Operand& output = call.outputs[0];
  const int axis = checked_axis(options.axis, output.rank());
  const Operand keys = checked_indices(recipe, call.inputs[1], {.size = output.size(axis)});
  start_row_sums(recipe, call.inputs[0], output);
  add_row_sums(recipe, {.terms = sorted_keys(recipe, keys, output.size(axis)),
                        .source = call.inputs[2].transpose(0, axis),
                        .target = output.transpose(0, axis),
                        .factor = options.alpha});
  return accepted;
}

/// Each element is a row of its own, whose key is its place in the output's memory.
Declined plan_scatter_add(Recipe& recipe, const Call& call) {
  const Operand& indices = call.inputs[1];
  const Operand& source = call.inputs[2];
  const Operand& output = call.outputs[0];
  const Operand keys =
      checked_elements(recipe, indices, output, checked_axis(call.options<ScatterAdd>().axis, output.rank()));
  start_row_sums(recipe, call.inputs[0], output);
  if (keys.count() == 0) return accepted;
  const Range memory = offset_range(output.spec);
  add_row_sums(recipe, {.terms = sorted_keys(recipe, keys, memory.size()),
                        .source = recipe.reshaped(source.as_strided(indices.shape(), source.strides()), keys.count()),
                        .target = output.as_strided(memory.size(), 1, memory.begin)});
  return accepted;
}

}  // namespace

std::span<const Planner> indexing_planners() {
  static constexpr Planner planners[] = {{"embedding", "gather", plan_embedding, true},
                                         {"gather", "gather", plan_gather_along_axis<Gather>, true},
                                         {"index_add", "sorted_sums", plan_index_add},
                                         {"index_select", "gather", plan_gather_along_axis<IndexSelect>, true},
                                         {"scatter_add", "sorted_sums", plan_scatter_add}};
  return planners;
}

}  // namespace ranvier::detail::gpu
