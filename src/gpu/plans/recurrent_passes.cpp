#include "gpu/plans/recurrent_passes.hpp"

#include <ranvier/ops/movement.hpp>

namespace ranvier::detail::gpu {

RecurrentPasses::RecurrentPasses(Recipe& steps, const Call& op_call) : recipe(steps), call(op_call), shape(call.op) {
  shape.measure(call.inputs[shape.input()].shape(), parameter(0, RecurrentParameter::weight_hidden).shape());
  lengths = checked_lengths(recipe, call.inputs[shape.lengths()], shape.batch, shape.steps,
                            "lengths[{}] is {}, but must be from 0 to {}, the steps that input has");
  if (shape.is_gru()) attention = widened(call.inputs[shape.attention()]);
}

Operand RecurrentPasses::parameter(Index pass, RecurrentParameter which) const {
  return shape.has(which) ? call.inputs[shape.parameter(pass, which)] : Operand();
}

Operand RecurrentPasses::widened(const Operand& operand) const {
  return operand.dtype() == DType::f32 ? operand : recipe.in_layout(operand, Layout::contiguous, DType::f32);
}

void RecurrentPasses::start_state(const Operand& states, Index pass, const Operand& state) const {
  if (states.defined()) {
    recipe.copy(states.select(0, pass), state);
  } else {
    recipe.call(FullLike{0}, {state}, {state});
  }
}

Operand RecurrentPasses::own_side(const Operand& sequence, Index pass) const {
  const Index first = shape.side_of(pass) * shape.state_size;
  return sequence.slice(2, first, first + shape.state_size);
}

Operand RecurrentPasses::extra(Index pass) const {
  if (shape.is_gru()) return attention.unsqueeze(2).broadcast_to({shape.steps, shape.batch, shape.hidden_size});
  const Operand peepholes = widened(parameter(pass, RecurrentParameter::peepholes));
  return peepholes.broadcast_to({shape.steps, shape.batch, 3 * shape.hidden_size});
}

Index RecurrentPasses::main_stage() const {
  return shape.projection ? static_cast<Index>(CellStage::lstm_to_project) : static_cast<Index>(shape.cell);
}

}  // namespace ranvier::detail::gpu
