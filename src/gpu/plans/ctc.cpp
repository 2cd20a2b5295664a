// ctc_loss and its gradient.
#include "gpu/plans/indices.hpp"
#include "gpu/plans/loss.hpp"
#include "gpu/plans/stand_in.hpp"
#include "ops/loss.hpp"

namespace ranvier::detail::gpu {
namespace {

/// A thread for each state of a transcript of usual length.
constexpr int ctc_threads = 128;

/// What the kernels of ctc.cl call by these names.
struct Lattices {
  Operand frames;
  Operand lengths;
  Operand labels;
  Operand links;
  Operand reached;
  Operand wholes;
};

/// Takes the forward op's inputs. Without `losses`, it walks both ways and keeps every frame, for the gradient.
Lattices walk_lattices(Recipe& recipe, const CtcLoss& options, std::span<const Operand> operands,
                       const Operand& losses) {
  const Operand& input = operands[0];
  const Operand& targets = operands[1];
  const Index batch = input.size(1);
  const Index most_labels = targets.size(1);
  const bool backward = !losses.defined();
  const Index walks = backward ? 2 * batch : batch;
  const Index rows = backward ? input.size(0) + 1 : 2;
  const Lattices lattices{
      checked_indices(recipe, operands[2],
                      {input.size(0) + 1, "input_lengths[{}] is {}, but must be from 0 to {}", true}),
      checked_indices(recipe, operands[3],
                      {most_labels + 1, "target_lengths[{}] is {}, but must be from 0 to {}", true}),
      recipe.temporary(DType::i64, targets.count()),
      backward ? recipe.temporary(DType::i64, targets.count()) : stand_in(DType::i64),
      recipe.temporary(DType::f32, {walks, rows, 2 * most_labels + 1, 2}),
      recipe.temporary(DType::f32, {batch, 2})};
  recipe.launch({"ctc.cl", "check_transcripts"}, Grid::covering(targets.count()),
                {in(targets), in(lattices.lengths), out(lattices.labels), out(lattices.links), targets.count(),
                 most_labels, input.size(2), options.blank,
                 fault("targets[{},{}] is {}, but must be a class of the input other than the blank")});
  recipe.launch({"ctc.cl", "walk_lattices"}, {walks, ctc_threads},
                {in(input), in(lattices.frames), in(lattices.lengths), in(lattices.labels), most_labels, options.blank,
                 batch, out(lattices.reached), rows, out(lattices.wholes), out(or_stand_in(losses, DType::f32)),
                 options.reduction == Reduction::mean, options.zero_infinity, shared(ctc_threads)});
  return lattices;
}

Declined plan_ctc_loss(Recipe& recipe, const Call& call) {
  const auto& options = call.options<CtcLoss>();
  const Index batch = call.inputs[0].size(1);
  const bool reduces = options.reduction != Reduction::none;
  const Operand losses = reduces ? recipe.temporary(DType::f32, batch) : call.outputs[0];
  walk_lattices(recipe, options, call.inputs, losses);
  if (reduces) add_loss_sum(recipe, losses, call.outputs[0], reduction_divisor(options.reduction, batch));
  return accepted;
}

Declined plan_ctc_loss_backward(Recipe& recipe, const Call& call) {
  const CtcLoss& options = call.options<CtcLossBackward>().forward;
  const Operand& grad_input = call.outputs[0];
  const Index batch = grad_input.size(1);
  const Lattices lattices = walk_lattices(recipe, options, call.inputs.subspan(1), {});
  recipe.launch({"ctc.cl", "ctc_gradient"}, {grad_input.size(0) * batch, ctc_threads},
                {in(or_stand_in(call.inputs[0].broadcast_to(batch), DType::f32)), in(lattices.frames),
                 in(lattices.lengths), in(lattices.labels), in(lattices.links), call.inputs[2].size(1), options.blank,
                 batch, in(lattices.reached), lattices.reached.size(1), in(lattices.wholes), out(grad_input),
                 grad_input.size(2), options.reduction == Reduction::mean, options.zero_infinity,
                 reduction_divisor(options.reduction, batch), shared(ctc_threads)});
  return accepted;
}

}  // namespace

std::span<const Planner> ctc_planners() {
  static constexpr Planner planners[] = {{"ctc_loss", "lattices", plan_ctc_loss},
                                         {"ctc_loss_backward", "lattices", plan_ctc_loss_backward}};
  return planners;
}

}  // namespace ranvier::detail::gpu
