// The optimisers' steps: one pass over each parameter, after any checks that must come before a change.
#include "ops/optimizer.hpp"

#include <array>

#include "gpu/plans/indices.hpp"
#include "gpu/plans/row_sums.hpp"
#include "gpu/plans/stand_in.hpp"

namespace ranvier::detail::gpu {
namespace {

/// What the step of one parameter reads and writes. The states and all after them may be absent.
struct StepOperands {
  Operand learning_rate;
  Operand parameter;
  Operand gradient;
  std::array<Operand, most_states> states{};
  Operand rounded{};
  Operand corrections{};
  Operand skip{};
  Operand random_state{};
  std::size_t number = 0;
  /// Numbers the parameter's elements, for stochastic rounding.
  Operand positions{};
  SortedKeys sparse_rows{};
};

/// [steps, 2], or absent if the step number is.
Operand corrections_for_steps(Recipe& recipe, const Optimizer& optimizer, const Call& call) {
  if (!optimizer.counts_steps() || !call.inputs[1].defined()) return {};
  const Operand steps = recipe.reshaped(call.inputs[1], call.inputs[1].count());
  const Operand corrections = recipe.temporary(DType::f32, {steps.count(), 2});
  recipe.launch(
      {"optimizer.cl", "correct_for_steps"}, Grid::covering(steps.count()),
      {in(steps), out(corrections), steps.count(), static_cast<Index>(optimizer.rule), std::log(optimizer.average_kept),
       std::log(optimizer.square_kept), optimizer.learning_rate_decay, fault("step is {}, but must be at least 1")});
  return corrections;
}

/// The parameter and its like are already viewed for a walk of the gradient's shape.
void launch_step(Recipe& recipe, const Optimizer& optimizer, const StepOperands& step) {
  const Dims& shape = step.gradient.shape();
  const auto like_parameter = [&](const Operand& operand) { return out(or_stand_in(operand, DType::f32, shape)); };
  const auto scalar = [](const Operand& operand, DType dtype) {
    return in(or_stand_in(operand, dtype).as_strided({}, {}));
  };
  const bool adagrad = optimizer.rule == StepRule::adagrad;
  const double dampening = optimizer.momentum > 0 ? optimizer.dampening : 0;
  recipe.launch({"optimizer.cl", "step_parameter"}, Grid::covering(element_count(shape)),
                {scalar(step.learning_rate, DType::f32),
                 scalar(step.corrections, DType::f32),
                 scalar(step.skip, DType::boolean),
                 in(or_stand_in(step.random_state, DType::i64)),
                 first_rounding_block(step.number),
                 scalar(step.sparse_rows.joined, DType::i64),
                 step.sparse_rows.shift,
                 out(step.parameter),
                 in(step.gradient),
                 like_parameter(step.states[0]),
                 like_parameter(step.states[1]),
                 like_parameter(step.states[2]),
                 like_parameter(step.rounded),
                 in(or_stand_in(step.positions, DType::i64, shape)),
                 shape,
                 element_count(shape),
                 static_cast<Index>(optimizer.rule),
                 optimizer.maximize,
                 optimizer.decoupled,
                 optimizer.nesterov,
                 optimizer.weight_decay,
                 optimizer.momentum,
                 optimizer.average_kept,
                 1 - (optimizer.rule == StepRule::sgd ? dampening : optimizer.average_kept),
                 adagrad ? 1.0 : optimizer.square_kept,
                 1 - optimizer.square_kept,
                 optimizer.epsilon});
}

Declined plan_dense_step(Recipe& recipe, const Call& call) {
  const Optimizer optimizer = optimizer_of(call.op);
  const StepLists lists(optimizer, call.inputs.size());
  const auto input = [&](std::size_t i) { return i < call.inputs.size() ? call.inputs[i] : Operand(); };
  const Operand corrections = corrections_for_steps(recipe, optimizer, call);
  const bool own_steps = corrections.defined() && corrections.size(0) > 1;
  for (std::size_t i = 0; i < lists.count(); ++i) {
    StepOperands step{.learning_rate = input(0),
                      .parameter = input(lists.parameter(i)),
                      .gradient = input(lists.gradient(i)),
                      .rounded = call.output(i),
                      .corrections = corrections.select(0, own_steps ? static_cast<Index>(i) : 0),
                      .skip = input(lists.skip()),
                      .random_state = input(lists.random_state()),
                      .number = i};
    for (std::size_t list = 0; list < optimizer.state_lists(); ++list) step.states[list] = input(lists.state(list, i));
    if (step.random_state.defined()) step.positions = positions_in(step.parameter.shape());
    auto& [first, second, third] = step.states;
    align_for_short_walk(recipe,
                         {&step.parameter, &step.gradient, &first, &second, &third, &step.rounded, &step.positions}, 1);
    launch_step(recipe, optimizer, step);
  }
  return accepted;
}

Declined plan_sparse_step(Recipe& recipe, const Call& call) {
  const Optimizer optimizer = optimizer_of(call.op);
  const SparseStepInputs at(optimizer);
  const Operand& parameter = call.inputs[at.parameter];
  const Operand& rows = call.inputs[at.rows];
  const Operand corrections = corrections_for_steps(recipe, optimizer, call);
  if (rows.count() == 0) return accepted;
  const Operand indices = checked_indices(
      recipe, call.inputs[at.indices],
      {.size = parameter.size(0), .error = "indices[{}] is {}, but must be a row from 0 to {}", .reports_last = true});
  const SortedKeys sorted = sorted_keys(recipe, indices, parameter.size(0));
  const Operand gradient = recipe.temporary(DType::f32, rows.shape());
  add_row_sums(recipe, {.terms = numbered_by_first(recipe, sorted), .source = rows, .target = gradient, .adds = false});

  // At the full rank, it is a kernel that dense steps have too.
  const auto walked = [](const Operand& matrix) { return matrix.transpose().padded(max_rank, 2); };
  launch_step(recipe, optimizer,
              {.learning_rate = call.inputs[0],
               .parameter = walked(parameter),
               .gradient = walked(gradient),
               .states = {at.has_square ? walked(call.inputs[at.square]) : Operand()},
               .rounded = walked(call.inputs[at.rounded]),
               .corrections = corrections,
               .random_state = call.inputs[at.random_state],
               .positions = walked(positions_in(parameter.shape())),
               .sparse_rows = sorted});
  return accepted;
}

}  // namespace

std::span<const Planner> optimizer_planners() {
  static constexpr Planner planners[] = {
      {"adagrad", "fused_step", plan_dense_step},     {"adam", "fused_step", plan_dense_step},
      {"adamw", "fused_step", plan_dense_step},       {"rmsprop", "fused_step", plan_dense_step},
      {"sgd", "fused_step", plan_dense_step},         {"sparse_adagrad", "sorted_step", plan_sparse_step},
      {"sparse_sgd", "sorted_step", plan_sparse_step}};
  return planners;
}

}  // namespace ranvier::detail::gpu
