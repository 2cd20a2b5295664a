// Padding, and its gradient.
#include <algorithm>

#include "gpu/plans/stream.hpp"
#include "gpu/plans/walk.hpp"
#include "ops/movement.hpp"

namespace ranvier::detail::gpu {
namespace {

/// Circular padding repeats what cropping leaves.
Index padding_period(const PadAmounts& amounts, const Operand& input, int axis) {
  return input.size(axis) + std::min({amounts.before[axis], amounts.after[axis], Index{0}});
}

void add_padding(Recipe& recipe, const Operand& x, const Operand& y, const PadAmounts& amounts, PadMode mode,
                 double value) {
  const Dims order = innermost_first(y);
  Dims before = Dims::filled(max_rank, 0);
  Dims period = before;
  for (int i = 0; i < order.size(); ++i) {
    before[i] = amounts.before[static_cast<int>(order[i])];
    period[i] = padding_period(amounts, x, static_cast<int>(order[i]));
  }
  const Operand from = x.bits().permute(order).padded(max_rank, x.rank());
  const Operand to = y.bits().permute(order).padded(max_rank, y.rank());
  const Streaming streaming(recipe, bytes_of(y.dtype()));
  const Index runs = streaming.runs_in_rows(to);
  recipe.launch(streaming.kernel("pad.cl", "pad"), Grid::covering(runs),
                {streaming.in(from), streaming.out(to), to.shape(), runs, from.shape(), before, period,
                 static_cast<Index>(mode), element_bits(y.dtype(), value)});
}

Declined plan_pad(Recipe& recipe, const Call& call) {
  const Pad& options = call.options<Pad>();
  const Operand& x = call.inputs[0];
  add_padding(recipe, x, call.outputs[0], pad_amounts(options, x.shape()), options.mode, options.value);
  return accepted;
}

/// Sums the copies along one axis, on which alone the shapes differ.
void fold_padded_axis(Recipe& recipe, const Operand& dy, const Operand& dx, const PadAmounts& amounts, int axis,
                      PadMode mode) {
  Dims strides = dy.strides();
  strides[axis] = 0;
  Operand from = dy.as_strided(dx.shape(), strides);
  strides = Dims::filled(dx.rank(), 0);
  strides[axis] = 1;
  Operand along = dx.as_strided(dx.shape(), strides);
  Operand to = dx;
  const Streaming streaming(recipe, bytes_of(DType::f32));
  streaming.align({&to, &from, &along});
  recipe.launch(
      streaming.kernel("pad.cl", "fold_padding"), Grid::covering(to.count()),
      {streaming.in(from), streaming.out(to), along.strides(), to.shape(), to.count(), dy.stride(axis), dx.size(axis),
       amounts.before[axis], amounts.after[axis], padding_period(amounts, dx, axis), static_cast<Index>(mode)});
}

Declined plan_pad_backward(Recipe& recipe, const Call& call) {
  const Pad& options = call.options<PadBackward>().forward;
  const Operand& dx = call.outputs[0];
  Operand dy = call.inputs[0];
  PadAmounts amounts = pad_amounts(options, dx.shape());
  std::vector<int> axes;
  for (int axis = 0; axis < dx.rank(); ++axis) {
    if (amounts.before[axis] != 0 || amounts.after[axis] != 0) axes.push_back(axis);
  }
  if (options.mode == PadMode::constant || axes.empty() || dy.count() == 0) {
    // No element has two copies, so this is the opposite padding.
    for (Index& amount : amounts.before) amount = -amount;
    add_padding(recipe, dy, dx, amounts, PadMode::constant, 0);
    return accepted;
  }
  for (const int axis : axes) {
    Dims shape = dy.shape();
    shape[axis] = dx.size(axis);
    const Operand folded =
        axis == axes.back() ? dx : recipe.temporary_like(dx.as_strided(shape, dx.strides()), DType::f32);
    fold_padded_axis(recipe, dy, folded, amounts, axis, options.mode);
    dy = folded;
  }
  return accepted;
}

}  // namespace

std::span<const Planner> pad_planners() {
  static constexpr Planner planners[] = {{"pad", "rows", plan_pad, true}, {"pad_backward", "folds", plan_pad_backward}};
  return planners;
}

}  // namespace ranvier::detail::gpu
