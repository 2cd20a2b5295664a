// rnn, lstm and gru. A pass multiplies the inputs of all its steps at once, and then each step is a product with the
// state and a kernel for the cell.
#include <ranvier/ops/matmul.hpp>

#include "gpu/plans/recurrent_passes.hpp"

namespace ranvier::detail::gpu {
namespace {

class RecurrentForward : RecurrentPasses {
  using enum RecurrentParameter;

 public:
  using RecurrentPasses::RecurrentPasses;

  void add() const {
    const Operand& output = call.outputs[0];
    Operand input = call.inputs[shape.input()];
    // A layer's second pass reads its input after the first has written, so layers take turns with two buffers.
    Operand buffers[2];
    for (Index layer = 0; layer < shape.layers; ++layer) {
      Operand& result = buffers[layer % 2];
      if (layer + 1 == shape.layers && output.dtype() == DType::f32) result = output;
      if (!result.defined()) result = all_steps(shape.output_size());
      for (Index side = 0; side < shape.directions(); ++side)
        add_pass(layer * shape.directions() + side, input, result);
      input = result;
    }
    recipe.copy(input, output);
  }

 private:
  /// What a step's kernel has that changes from one to the next.
  struct Moment {
    Index time;
    Operand extra;
    Operand output;
    Operand saved;
  };

  void add_pass(Index pass, const Operand& input, const Operand& layer_output) const {
    recipe.call(Linear{DType::f32}, {input, parameter(pass, weight_input), parameter(pass, bias_input)}, {from_input_});
    start_state(call.inputs[shape.initial_state(0)], pass, hidden_);
    if (shape.is_lstm()) start_state(call.inputs[shape.initial_state(1)], pass, cell_);
    const Operand weight = widened(parameter(pass, weight_hidden));
    const Operand bias = widened(parameter(pass, bias_hidden));
    const Operand projection = widened(parameter(pass, weight_projection));
    const Operand extras = extra(pass);
    const Operand output = own_side(layer_output, pass);
    const Operand saved = wide_saved_.defined() ? wide_saved_ : saved_.select(0, pass);
    const auto multiply_gates = [&](const Operand& state, Index first_gate, Index end_gate) {
      const Index begin = first_gate * shape.hidden_size;
      const Index end = end_gate * shape.hidden_size;
      recipe.call(Linear{}, {state, weight.slice(0, begin, end), bias.slice(0, begin, end)},
                  {from_hidden_.slice(1, begin, end)});
    };

    for (Index step = 0; step < shape.steps; ++step) {
      const Index time = time_of(pass, step);
      Moment now{time, extras.select(0, time), output.select(0, time), saved.select(0, time)};
      multiply_gates(hidden_, 0, resets_first_ ? 2 : shape.gates());
      if (resets_first_) {
        add_stage(static_cast<Index>(CellStage::reset), now, middle_, shape.hidden_size);
        multiply_gates(middle_, 2, 3);
      }
      add_stage(main_stage(), now, middle_, shape.hidden_size);
      if (!shape.projection) continue;
      recipe.call(Linear{}, {middle_, projection}, {projected_});
      now.saved = now.saved.slice(1, shape.saved_state_offset(), shape.saved_state_offset() + shape.state_size);
      add_stage(static_cast<Index>(CellStage::projected), now, projected_, shape.state_size);
    }

    recipe.copy(hidden_, call.outputs[Recurrence::outer_state(0)].select(0, pass));
    if (shape.is_lstm()) recipe.copy(cell_, call.outputs[Recurrence::outer_state(1)].select(0, pass));
    if (wide_saved_.defined()) recipe.copy(wide_saved_, saved_.select(0, pass));
  }

  void add_stage(Index stage, const Moment& now, const Operand& middle, Index units) const {
    const Index count = shape.batch * units;
    recipe.launch({"recurrent.cl", "cell_step"}, Grid::covering(count),
                  {stage, in(from_input_.select(0, now.time)), in(from_hidden_), in(step_or_stand_in(now.extra)),
                   in(lengths), out(hidden_), out(step_or_stand_in(cell_)), out(step_or_stand_in(middle)),
                   out(now.output), out(step_or_stand_in(now.saved)), now.time, units, count});
  }

  bool resets_first_ = shape.cell == RecurrentCell::reset_gru;
  Operand saved_ = call.output(shape.saved());
  // All passes share these.
  Operand from_input_ = all_steps(shape.gates() * shape.hidden_size);
  Operand from_hidden_ = one_step(shape.gates() * shape.hidden_size);
  Operand hidden_ = one_step(shape.state_size);
  Operand cell_ = shape.is_lstm() ? one_step(shape.hidden_size) : Operand();
  Operand middle_ = shape.projection || resets_first_ ? one_step(shape.hidden_size) : Operand();
  Operand projected_ = shape.projection ? one_step(shape.state_size) : Operand();
  Operand wide_saved_ = saved_.defined() && saved_.dtype() != DType::f32 ? all_steps(saved_.size(3)) : Operand();
};

Declined plan_recurrent(Recipe& recipe, const Call& call) {
  RecurrentForward(recipe, call).add();
  return accepted;
}

}  // namespace

std::span<const Planner> recurrent_planners() {
  static constexpr Planner planners[] = {{"rnn", "steps", plan_recurrent},
                                         {"lstm", "steps", plan_recurrent},
                                         {"gru", "steps", plan_recurrent},
                                         {"rnn_backward", "steps", plan_recurrent_backward},
                                         {"lstm_backward", "steps", plan_recurrent_backward},
                                         {"gru_backward", "steps", plan_recurrent_backward}};
  return planners;
}

}  // namespace ranvier::detail::gpu
