// The gradients of rnn, lstm and gru. A pass goes back through its steps to find the gradients of its gates' sums, and
// those of its parameters and its input are then products over all steps at once.
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/reduce.hpp>
#include <utility>

#include "gpu/plans/recurrent_passes.hpp"

namespace ranvier::detail::gpu {
namespace {

class RecurrentBackward : RecurrentPasses {
  using enum RecurrentParameter;

 public:
  using RecurrentPasses::RecurrentPasses;

  void add() const {
    Operand grad_above = widened(call.inputs[0]);
    for (Index first = shape.passes() - shape.directions(); first >= 0; first -= shape.directions()) {
      const Operand input = layer_input(first);
      Operand grad_below;
      for (Index pass = first; pass < first + shape.directions(); ++pass) {
        const Operand saved = add_steps(pass, own_side(grad_above, pass));
        add_parameter_gradients(pass, input, saved);
        grad_below = recipe.call(Matmul{}, {grad_sums_, parameter(pass, weight_input), grad_below})[0];
      }
      grad_above = grad_below;
    }
    recipe.copy(grad_above, call.outputs[0]);
    if (attention.defined()) add_sum(terms_, {0, 3}, call.outputs[shape.grad_attention()]);
  }

 private:
  /// Of [T,N,values]. It gives zeros past each length, where the products over all steps must meet no NaN.
  void add_shift(const Operand& from, const Operand& initial, Index shift, const Operand& to) const {
    recipe.launch({"recurrent.cl", "shift_steps"}, Grid::covering(to.count()),
                  {in(from), in(or_stand_in(initial, from.dtype(), {1, 1})), in(lengths), out(to), to.shape(), shift,
                   to.count()});
  }

  Operand fields(const Operand& rows, Index begin, Index end) const {
    return rows.slice(-1, begin * shape.hidden_size, end * shape.hidden_size);
  }
  Operand saved_state(const Operand& saved) const {
    return saved.slice(-1, shape.saved_state_offset(), saved.size(-1));
  }

  Operand layer_input(Index first_pass) const {
    Operand input = call.inputs[shape.input()];
    if (first_pass > 0) {
      const Operand below = saved_state(all_saved_).slice(0, first_pass - shape.directions(), first_pass);
      input = recipe.reshaped(below.permute({1, 2, 0, 3}), shape.output_shape());
    }
    if (!has_lengths_) return input;
    const Operand masked = all_steps(input.size(2));
    add_shift(input, {}, 0, masked);
    return masked;
  }

  /// Returns what the pass saved, as f32 and with zeros past each length.
  Operand add_steps(Index pass, const Operand& grad_output) const {
    Operand saved = all_saved_.select(0, pass);
    if (clean_saved_.defined()) add_shift(std::exchange(saved, clean_saved_), {}, 0, clean_saved_);
    const auto prepare_state = [&](std::size_t state, const Operand& values, const Operand& before,
                                   const Operand& grad) {
      add_shift(values, call.inputs[shape.initial_state(state)].select(0, pass), shape.reversed(pass) ? 1 : -1, before);
      start_state(call.inputs[Recurrence::outer_state(state)], pass, grad);
    };
    prepare_state(0, saved_state(saved), hidden_before_, grad_hidden_);
    if (shape.is_lstm()) prepare_state(1, fields(saved, 4, 5), cell_before_, grad_cell_);
    const Operand weight = widened(parameter(pass, weight_hidden));
    const Operand projection = widened(parameter(pass, weight_projection));
    const Operand extras = extra(pass);
    const Operand terms = attention.defined() ? terms_.select(0, pass) : terms_;
    const Index gate_rows = (resets_first_ ? 2 : shape.gates()) * shape.hidden_size;

    for (Index step = shape.steps - 1; step >= 0; --step) {
      const Index time = time_of(pass, step);
      const auto now = [&](const Operand& sequence) { return step_or_stand_in(sequence.select(0, time)); };
      const auto add_stage = [&](Index stage, const Operand& grad_sums, Index units) {
        recipe.launch({"recurrent.cl", "cell_step_backward"}, Grid::covering(shape.batch * units),
                      {stage, in(now(grad_output)), in(grad_hidden_), in(step_or_stand_in(middle_)), in(now(saved)),
                       in(now(shape.is_lstm() ? cell_before_ : hidden_before_)), in(now(extras)), in(lengths),
                       out(step_or_stand_in(grad_cell_)), out(direct_), out(now(grad_sums)), out(now(grad_linear_)),
                       out(now(terms)), time, units, shape.batch * units});
      };
      if (shape.projection) {
        add_stage(static_cast<Index>(CellStage::projected), grad_projected_, shape.state_size);
        recipe.call(Matmul{}, {now(grad_projected_), projection}, {middle_});
      }
      add_stage(main_stage(), grad_sums_, shape.hidden_size);
      if (resets_first_) {
        recipe.call(Matmul{}, {fields(now(grad_sums_), 2, 3), weight.slice(0, gate_rows, weight.size(0))}, {middle_});
        add_stage(static_cast<Index>(CellStage::reset), grad_sums_, shape.hidden_size);
      }
      recipe.call(Matmul{}, {now(grad_hidden_sums()).slice(1, 0, gate_rows), weight.slice(0, 0, gate_rows), direct_},
                  {grad_hidden_});
    }
    recipe.copy(grad_hidden_, call.outputs[Recurrence::outer_state(0)].select(0, pass));
    if (shape.is_lstm()) recipe.copy(grad_cell_, call.outputs[Recurrence::outer_state(1)].select(0, pass));
    return saved;
  }

  void add_parameter_gradients(Index pass, const Operand& input, const Operand& saved) const {
    const auto gradient = [&](RecurrentParameter which) { return call.outputs[shape.grad_parameter(pass, which)]; };
    add_weight_gradient(grad_sums_, input, gradient(weight_input));
    const Operand of_hidden = gradient(weight_hidden);
    if (resets_first_) {
      const Index gate_rows = 2 * shape.hidden_size;
      add_weight_gradient(fields(grad_sums_, 0, 2), hidden_before_, of_hidden.slice(0, 0, gate_rows));
      add_weight_gradient(fields(grad_sums_, 2, 3), fields(saved, 3, 4),
                          of_hidden.slice(0, gate_rows, of_hidden.size(0)));
    } else {
      add_weight_gradient(grad_hidden_sums(), hidden_before_, of_hidden);
    }
    if (shape.bias) {
      add_sum(grad_sums_, {0, 1}, gradient(bias_input));
      add_sum(grad_hidden_sums(), {0, 1}, gradient(bias_hidden));
    }
    if (shape.projection) add_weight_gradient(grad_projected_, fields(saved, 5, 6), gradient(weight_projection));
    if (shape.peepholes) add_sum(terms_, {0, 1}, gradient(peepholes));
  }

  void add_weight_gradient(const Operand& grad_product, const Operand& factor, const Operand& result) const {
    const auto rows_of = [&](const Operand& sequence) {
      return recipe.reshaped(sequence, {shape.steps * shape.batch, sequence.size(2)});
    };
    recipe.call(Matmul{result.dtype()}, {rows_of(grad_product).transpose(), rows_of(factor)}, {result});
  }

  void add_sum(const Operand& terms, const Dims& axes, const Operand& result) const {
    recipe.call(Sum{.axes = axes, .output_dtype = result.dtype()}, {terms}, {result});
  }

  const Operand& grad_hidden_sums() const { return grad_linear_.defined() ? grad_linear_ : grad_sums_; }

  Operand temporary_terms() const {
    if (shape.peepholes) return all_steps(3 * shape.hidden_size);
    if (!attention.defined()) return {};
    return recipe.temporary(DType::f32, {shape.passes(), shape.steps, shape.batch, shape.hidden_size});
  }

  bool resets_first_ = shape.cell == RecurrentCell::reset_gru;
  bool has_lengths_ = call.inputs[shape.lengths()].defined();
  Operand all_saved_ = call.inputs[shape.saved()];
  // All passes share these. cell_step_backward says what they hold.
  Operand clean_saved_ = has_lengths_ || all_saved_.dtype() != DType::f32 ? all_steps(all_saved_.size(3)) : Operand();
  Operand hidden_before_ = all_steps(shape.state_size);
  Operand cell_before_ = shape.is_lstm() ? all_steps(shape.hidden_size) : Operand();
  Operand grad_hidden_ = one_step(shape.state_size);
  Operand grad_cell_ = shape.is_lstm() ? one_step(shape.hidden_size) : Operand();
  Operand direct_ = one_step(shape.state_size);
  Operand middle_ = shape.projection || resets_first_ ? one_step(shape.hidden_size) : Operand();
  Operand grad_sums_ = all_steps(shape.gates() * shape.hidden_size);
  Operand grad_linear_ = shape.cell == RecurrentCell::gru ? all_steps(3 * shape.hidden_size) : Operand();
  Operand grad_projected_ = shape.projection ? all_steps(shape.state_size) : Operand();
  Operand terms_ = temporary_terms();
};

}  // namespace

Declined plan_recurrent_backward(Recipe& recipe, const Call& call) {
  RecurrentBackward(recipe, call).add();
  return accepted;
}

}  // namespace ranvier::detail::gpu
