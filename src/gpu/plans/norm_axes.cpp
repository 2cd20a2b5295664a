#include "gpu/plans/norm_axes.hpp"

namespace ranvier::detail::gpu {

NormAxes NormAxes::of_layer(const Operand& x, const Dims& axes) {
  const unsigned bits = checked_axes(axes, x.rank());
  return {x.shape(), bits, bits};
}

NormAxes NormAxes::of_batch(const Operand& x) { return {x.shape(), ((1U << x.rank()) - 1) & ~0b10U, 0b10U}; }

NormAxes NormAxes::of_groups(const Operand& x, Index groups) {
  Dims shape{x.size(0), groups, x.size(1) / groups};
  for (int axis = 2; axis < x.rank(); ++axis) shape.push_back(x.size(axis));
  NormAxes axes(shape, ((1U << shape.size()) - 1) & ~0b11U, 0b110U);
  if (groups > 1 && shape[2] > 1 && axes.group_size() > shape[2] && !is_channels_first(x.spec))
    axes.first_pass_ &= ~0b100U;
  return axes;
}

Operand NormAxes::with_axes(const Operand& operand, unsigned axes) const {
  Dims shape = shape_;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if ((axes >> axis & 1U) == 0) shape[axis] = 1;
  }
  // It only splits axes and adds some of size 1, which any strides allow.
  return operand.view(shape).value();
}

Operand NormAxes::like_input(const Operand& operand) const { return with_axes(operand, ~0U); }
Operand NormAxes::statistic(const Operand& operand) const { return with_axes(operand, ~group_); }
Operand NormAxes::parameter(const Operand& operand) const { return with_axes(operand, parameter_); }

Index NormAxes::group_size() const {
  Index count = 1;
  for (int axis = 0; axis < shape_.size(); ++axis) count *= (group_ >> axis & 1U) != 0 ? shape_[axis] : 1;
  return count;
}

Declined plan_with_joined_pixels(Recipe& recipe, const Call& call) {
  const Operand& y = call.outputs[0];
  Dims shape{y.size(0), y.size(1), 1};
  for (int axis = 2; axis < y.rank(); ++axis) shape[2] *= y.size(axis);
  std::vector<Operand> inputs;
  for (const Operand& input : call.inputs)
    inputs.push_back(input.rank() == y.rank() ? recipe.reshaped(input, shape) : input);
  std::vector<Operand> outputs(call.outputs.begin(), call.outputs.end());
  const std::optional<Operand> view = y.view(shape);
  outputs[0] = view ? *view : recipe.temporary(y.dtype(), shape);
  recipe.call(call.op, inputs, outputs);
  if (!view) recipe.copy(recipe.reshaped(outputs[0], y.shape()), y);
  return accepted;
}

}  // namespace ranvier::detail::gpu
