// What the forward and backward plans of recurrent layers share. Whatever the op's type, all that goes from step to
// step or from layer to layer is f32.
#pragma once

#include "gpu/plans/lengths.hpp"
#include "ops/recurrence.hpp"

namespace ranvier::detail::gpu {

/// The stages in recurrent.cl that follow those of RecurrentCell.
enum class CellStage { reset = static_cast<int>(RecurrentCell::reset_gru) + 1, lstm_to_project, projected };

struct RecurrentPasses {
  RecurrentPasses(Recipe& steps, const Call& op_call);

  /// Absent if the op has none.
  Operand parameter(Index pass, RecurrentParameter which) const;
  /// The operand, or a copy if it is narrow.
  Operand widened(const Operand& operand) const;
  /// A temporary [N,size], or [T,N,size].
  Operand one_step(Index size) const { return recipe.temporary(DType::f32, {shape.batch, size}); }
  Operand all_steps(Index size) const { return recipe.temporary(DType::f32, {shape.steps, shape.batch, size}); }
  /// Copies a pass's part of `states`, or zeros if that is absent.
  void start_state(const Operand& states, Index pass, const Operand& state) const;
  /// A pass's half of the output of its layer.
  Operand own_side(const Operand& sequence, Index pass) const;
  /// The peepholes or the attention, as [T,N,values].
  Operand extra(Index pass) const;
  Index time_of(Index pass, Index step) const { return shape.reversed(pass) ? shape.steps - 1 - step : step; }
  /// The stage that has the gates.
  Index main_stage() const;

  Recipe& recipe;
  const Call& call;
  Recurrence shape;
  Operand lengths;
  Operand attention;
};

/// For an argument [N,values] of a cell's kernel, which may be absent.
inline Operand step_or_stand_in(const Operand& operand) { return or_stand_in(operand, DType::f32, {1, 1}); }

Declined plan_recurrent_backward(Recipe& recipe, const Call& call);

}  // namespace ranvier::detail::gpu
