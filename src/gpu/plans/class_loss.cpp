// cross_entropy, negative_log_likelihood and their gradients.
#include <algorithm>
#include <bit>

#include "gpu/plans/loss.hpp"
#include "gpu/plans/stand_in.hpp"
#include "ops/cross_entropy.hpp"

namespace ranvier::detail::gpu {
namespace {

struct CheckedLabels {
  /// i64, with −1 for a sample that adds nothing.
  Operand labels{};
  /// For a mean, the sum of their weights.
  Operand divisor{};
};

CheckedLabels checked_labels(Recipe& recipe, const ClassLoss& loss, Operand labels, const Operand& weight,
                             Index classes) {
  const Grid grid = grid_for_loss_sum(labels.count());
  const Operand checked = recipe.temporary(DType::i64, labels.shape());
  const Operand sums = recipe.temporary(DType::f32, grid.groups);
  const char* error = labels.rank() == 1
                          ? "labels[{}] is {}, but must be a class from 0 to {} or the ignored label"
                          : "element {} of labels is {}, but must be a class from 0 to {} or the ignored label";
  Operand walked = checked;
  align_for_short_walk(recipe, {&walked, &labels}, 2);
  recipe.launch({"class_loss.cl", "check_labels"}, grid,
                {in(labels), in(weight), out(walked), out(sums), walked.shape(), walked.count(), classes,
                 loss.ignore_label, fault(error), shared(most_threads)});
  if (loss.reduction != Reduction::mean) return {checked};
  if (grid.groups == 1) return {checked, sums};
  const Operand divisor = recipe.temporary(DType::f32, 1);
  add_loss_sum(recipe, sums, divisor);
  return {checked, divisor};
}

/// How many neighbouring threads share the classes of a sample.
Index lanes_for_classes(const Operand& predictions) {
  constexpr Index classes_per_lane = 4;
  constexpr Index enough_samples = 1 << 15;
  const Index classes = predictions.size(1);
  // Where samples are neighbours in memory, so are their threads, if there are enough to fill the device.
  if (std::abs(predictions.stride(1)) > 1 && predictions.count() / classes >= enough_samples) return 1;
  const Index wanted = std::min<Index>(ceil_div(classes, classes_per_lane), most_threads);
  return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(wanted)));
}

/// `operands` are the forward op's inputs. Either `output` is given, or `grad_input` and perhaps `grad_output`.
void add_class_loss(Recipe& recipe, const ClassLoss& loss, std::span<const Operand> operands, const Operand& output,
                    const Operand& grad_output, const Operand& grad_input) {
  const bool backward = grad_input.defined();
  const DType dtype = operands[0].dtype();
  const Dims& shape = operands[0].shape();
  const Dims samples = per_sample(shape);
  const Index classes = shape[1];
  const Operand none = stand_in(dtype, shape);
  const Operand input = backward && !loss.softmax ? none : operands[0];
  const bool is_soft = is_floating(operands[1].dtype());
  const Operand soft = is_soft ? operands[1] : none;
  const Operand slopes = backward ? grad_input : none;
  const Operand weight = or_stand_in(operands[2], DType::f32);
  const CheckedLabels checked = is_soft ? CheckedLabels() : checked_labels(recipe, loss, operands[1], weight, classes);
  const double divisor = reduction_divisor(loss.reduction, samples);
  const bool reduces = !backward && loss.reduction != Reduction::none;
  const Operand terms = reduces ? recipe.temporary(DType::f32, samples) : output;

  Operand input_starts = input.select(1, 0);
  Operand soft_starts = soft.select(1, 0);
  Operand slope_starts = slopes.select(1, 0);
  Operand labels = or_stand_in(checked.labels, DType::i64, samples);
  Operand losses = or_stand_in(terms, DType::f32, samples);
  Operand gradients = or_stand_in(grad_output.broadcast_to(samples), dtype, samples);
  align_for_short_walk(recipe,
                       {backward ? &slope_starts : &input_starts, backward ? &input_starts : &slope_starts,
                        &soft_starts, &labels, &losses, &gradients},
                       2);
  const Index lanes = loss.softmax || backward ? lanes_for_classes(backward ? slopes : input) : 1;
  recipe.launch({"class_loss.cl", "class_loss"}, {ceil_div(labels.count(), most_threads / lanes)},
                {in(input_starts),
                 input.stride(1),
                 in(labels),
                 in(soft_starts),
                 soft.stride(1),
                 in(weight),
                 out(losses),
                 in(gradients),
                 out(slope_starts),
                 slopes.stride(1),
                 in(or_stand_in(checked.divisor, DType::f32)),
                 divisor,
                 labels.shape(),
                 labels.count(),
                 classes,
                 loss.softmax,
                 1 - loss.smoothing,
                 loss.smoothing / static_cast<double>(classes),
                 lanes,
                 shared(most_threads)});
  if (reduces) add_loss_sum(recipe, terms, output, divisor, checked.divisor);
}

template <class Options>
Declined plan_class_loss(Recipe& recipe, const Call& call) {
  add_class_loss(recipe, call.options<Options>(), call.inputs, call.outputs[0], {}, {});
  return accepted;
}

template <class Options>
Declined plan_class_loss_backward(Recipe& recipe, const Call& call) {
  add_class_loss(recipe, call.options<Options>().forward, call.inputs.subspan(1), {}, call.inputs[0], call.outputs[0]);
  return accepted;
}

}  // namespace

std::span<const Planner> class_loss_planners() {
  static constexpr Planner planners[] = {
      {"cross_entropy", "samples", plan_class_loss<CrossEntropy>},
      {"cross_entropy_backward", "samples", plan_class_loss_backward<CrossEntropyBackward>},
      {"negative_log_likelihood", "samples", plan_class_loss<NegativeLogLikelihood>},
      {"negative_log_likelihood_backward", "samples", plan_class_loss_backward<NegativeLogLikelihoodBackward>}};
  return planners;
}

}  // namespace ranvier::detail::gpu
