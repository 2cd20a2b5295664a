// The losses that compare each element with its target, and their gradients.
#include "ops/pointwise_loss.hpp"

#include "gpu/plans/loss.hpp"
#include "gpu/plans/stand_in.hpp"

namespace ranvier::detail::gpu {
namespace {

void add_probability_check(Recipe& recipe, Operand values, const char* error) {
  Operand positions = positions_in(values.shape());
  align_for_short_walk(recipe, {&values, &positions}, 1);
  recipe.launch({"pointwise_loss.cl", "check_probabilities"}, Grid::covering(values.count()),
                {in(values), in(positions), values.shape(), values.count(), fault(error)});
}

void add_pointwise_loss(Recipe& recipe, const Call& call, bool backward) {
  const PointwiseLoss loss = pointwise_loss_of(call.op);
  const std::span<const Operand> operands = call.inputs.subspan(backward ? 1 : 0);
  const Dims& shape = operands[0].shape();
  const DType dtype = operands[0].dtype();
  const bool binary = loss.formula == LossFormula::binary;
  if (binary && !backward) {
    add_probability_check(recipe, operands[0], "element {} of input must be from 0 to 1, but is not");
    add_probability_check(recipe, operands[1], "element {} of target must be from 0 to 1, but is not");
  }

  const bool reduces = !backward && loss.reduction != Reduction::none;
  const auto spread = [&](const Operand& operand) { return or_stand_in(operand.broadcast_to(shape), dtype, shape); };
  Operand input = operands[0];
  Operand target = operands[1];
  Operand weight = spread(operands.size() > 2 ? operands[2] : Operand());
  Operand positive_weight = spread(operands.size() > 3 ? operands[3] : Operand());
  Operand grad_output = spread(backward ? call.inputs[0] : Operand());
  Operand output = spread(reduces ? Operand() : call.outputs[0]);
  align_for_short_walk(recipe, {&input, &target, &weight, &positive_weight, &grad_output, &output}, 1);

  const Grid grid = grid_for_loss_sum(input.count());
  const Operand sums = reduces ? recipe.temporary(DType::f32, grid.groups) : stand_in(DType::f32);
  const double limit = !binary ? loss.delta : backward ? least_binary_variance : least_logarithm;
  const double divisor = reduction_divisor(loss.reduction, shape);
  recipe.launch(
      {"pointwise_loss.cl", "pointwise_loss"}, grid,
      {in(input), in(target), in(weight), in(positive_weight), in(grad_output), out(output), out(sums), input.shape(),
       input.count(), static_cast<Index>(loss.formula), backward, limit, divisor, shared(most_threads)});
  if (reduces) add_loss_sum(recipe, sums, call.outputs[0], divisor);
}

template <bool Backward>
Declined plan_pointwise_loss(Recipe& recipe, const Call& call) {
  add_pointwise_loss(recipe, call, Backward);
  return accepted;
}

}  // namespace

std::span<const Planner> pointwise_loss_planners() {
  constexpr auto forward = plan_pointwise_loss<false>;
  constexpr auto backward = plan_pointwise_loss<true>;
  static constexpr Planner planners[] = {{"binary_cross_entropy", "elements", forward},
                                         {"binary_cross_entropy_backward", "elements", backward},
                                         {"binary_cross_entropy_with_logits", "elements", forward},
                                         {"binary_cross_entropy_with_logits_backward", "elements", backward},
                                         {"huber_loss", "elements", forward},
                                         {"huber_loss_backward", "elements", backward},
                                         {"kl_divergence", "elements", forward},
                                         {"kl_divergence_backward", "elements", backward},
                                         {"l1_loss", "elements", forward},
                                         {"l1_loss_backward", "elements", backward},
                                         {"mean_squared_error", "elements", forward},
                                         {"mean_squared_error_backward", "elements", backward}};
  return planners;
}

}  // namespace ranvier::detail::gpu
