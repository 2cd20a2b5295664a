// Copies, fills and windows. They move bits, so they take every type, and most are copies between views.
#include "ops/movement.hpp"

#include <algorithm>

#include "gpu/plans/stages.hpp"
#include "gpu/plans/stream.hpp"
#include "gpu/plans/transpose.hpp"

namespace ranvier::detail::gpu {
namespace {

void move_bits(Recipe& recipe, const Operand& from, const Operand& to) {
  if (to.count() == 0) return;
  if (is_transposition(from, to)) return add_transposition(recipe, from, to);
  add_stage(recipe, {find_formula("copy"), {from.bits()}}, to.bits());
}

Declined plan_copy(Recipe& recipe, const Call& call) {
  move_bits(recipe, call.inputs[0], call.outputs[0]);
  return accepted;
}

Declined plan_full_like(Recipe& recipe, const Call& call) {
  const Index bits = element_bits(call.outputs[0].dtype(), call.options<FullLike>().value);
  add_stage(recipe, {find_formula("fill bits"), {}, {.n = bits}}, call.outputs[0].bits());
  return accepted;
}

/// Copies between each part and its stretch of the whole.
void move_parts(Recipe& recipe, std::span<const Operand> parts, const Operand& whole, Index along, bool joins) {
  const int axis = checked_axis(along, whole.rank());
  Index start = 0;
  for (const Operand& part : parts) {
    const Operand stretch = whole.as_strided(part.shape(), whole.strides(), start * whole.stride(axis));
    move_bits(recipe, joins ? part : stretch, joins ? stretch : part);
    start += part.size(axis);
  }
}

Declined plan_concat(Recipe& recipe, const Call& call) {
  move_parts(recipe, call.inputs, call.outputs[0], call.options<Concat>().axis, true);
  return accepted;
}

Declined plan_split(Recipe& recipe, const Call& call) {
  move_parts(recipe, call.outputs, call.inputs[0], call.options<Split>().axis, false);
  return accepted;
}

Declined move_views(Recipe& recipe, const Call& call, const TensorSpec& from, const TensorSpec& to) {
  move_bits(recipe, {from, call.inputs[0].place}, {to, call.outputs[0].place});
  return accepted;
}

Declined plan_channel_shuffle(Recipe& recipe, const Call& call) {
  const ViewPair views = shuffle_views(call.options<ChannelShuffle>(), call.inputs[0].spec, call.outputs[0].spec);
  return move_views(recipe, call, views.input, views.output);
}

Declined plan_depth_to_space(Recipe& recipe, const Call& call) {
  const auto& options = call.options<DepthToSpace>();
  const ViewPair views = block_views(options.block_size, options.order, call.inputs[0].spec, call.outputs[0].spec);
  return move_views(recipe, call, views.input, views.output);
}

Declined plan_space_to_depth(Recipe& recipe, const Call& call) {
  const auto& options = call.options<SpaceToDepth>();
  const ViewPair views = block_views(options.block_size, options.order, call.outputs[0].spec, call.inputs[0].spec);
  return move_views(recipe, call, views.output, views.input);
}

/// Checks the offsets, and gives for each element of the window how far they move it, in elements of the whole.
Operand window_shifts(Recipe& recipe, const SliceWindow& window, const Operand& whole, const Operand& offsets) {
  Dims least = Dims::filled(max_rank, 0);
  Dims most = least;
  Dims strides = least;
  for (int i = 0; i < window.axes.size(); ++i) {
    const auto axis = static_cast<int>(window.axes[i]);
    const Index first = window.first[axis];
    const Index last = first + (window.shape[axis] - 1) * window.steps[axis];
    least[i] = -std::min(first, last);
    most[i] = whole.size(axis) - 1 - std::max(first, last);
    strides[i] = whole.stride(axis);
  }
  const Operand rows = offsets.padded(2);
  const Operand shifts = recipe.temporary(DType::i64, rows.size(0));
  const Streaming streaming(recipe, bytes_of(DType::i64));
  recipe.launch(streaming.kernel("slice.cl", "find_shifts"), Grid::covering(shifts.count()),
                {streaming.in(rows), out(shifts), shifts.count(), window.axes.size(), least, most, strides,
                 fault("one of the offsets is {}, but must be from {} to {} to keep the window within its axis")});
  return shifts.padded(window.shape.size(), 1).broadcast_to(window.shape);
}

/// Copies between `part` and the window of `whole` that the options and the offsets select.
void move_window(Recipe& recipe, const Slice& options, const Operand& whole, const Operand& part,
                 const Operand& offsets, bool writes_window) {
  if (part.count() == 0) return;
  const SliceWindow window = slice_window(options, whole.shape(), writes_window ? &part.shape() : nullptr);
  Dims strides = whole.strides();
  for (int axis = 0; axis < whole.rank(); ++axis) strides[axis] *= window.shape[axis] > 1 ? window.steps[axis] : 1;
  const Operand unmoved = whole.as_strided(window.shape, strides, offset_of(window.first, whole.strides()));
  Operand from = (writes_window ? part : unmoved).bits();
  Operand to = (writes_window ? unmoved : part).bits();
  if (!offsets.defined() || window.axes.empty()) return move_bits(recipe, from, to);

  Operand shifts = window_shifts(recipe, window, whole, offsets);
  const Streaming streaming(recipe, bytes_of(to.dtype()));
  streaming.align({&to, &from, &shifts});
  // A run must stay within one sample.
  if (shifts.stride(0) != 0) {
    for (Operand* operand : {&to, &from, &shifts}) *operand = operand->transpose(0, 1);
  }
  const Index runs = streaming.runs_in_rows(to);
  recipe.launch(streaming.kernel("slice.cl", "copy_window"), Grid::covering(runs),
                {streaming.in(from), streaming.out(to), in(shifts), to.shape(), runs, writes_window});
}

Declined plan_slice(Recipe& recipe, const Call& call) {
  move_window(recipe, call.options<Slice>(), call.inputs[0], call.outputs[0], call.inputs[1], false);
  return accepted;
}

Declined plan_slice_assign(Recipe& recipe, const Call& call) {
  const Slice options = as_slice(call.options<SliceAssign>());
  move_window(recipe, options, call.inputs[0], call.inputs[1], call.inputs[2], true);
  return accepted;
}

Declined plan_slice_scatter(Recipe& recipe, const Call& call) {
  const Slice options = as_slice(call.options<SliceScatter>());
  move_bits(recipe, call.inputs[0], call.outputs[0]);
  move_window(recipe, options, call.outputs[0], call.inputs[1], call.inputs[2], true);
  return accepted;
}

}  // namespace

std::span<const Planner> movement_planners() {
  static constexpr Planner planners[] = {
      {"channel_shuffle", "copy", plan_channel_shuffle, true},
      {"concat", "copies", plan_concat, true},
      {"copy", "copy", plan_copy, true},
      {"depth_to_space", "copy", plan_depth_to_space, true},
      {"full_like", "fill", plan_full_like, true},
      {"slice", "window", plan_slice, true},
      {"slice_assign", "window", plan_slice_assign, true},
      {"slice_scatter", "window", plan_slice_scatter, true},
      {"space_to_depth", "copy", plan_space_to_depth, true},
      {"split", "copies", plan_split, true},
  };
  return planners;
}

}  // namespace ranvier::detail::gpu
