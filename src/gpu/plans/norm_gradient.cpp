// The gradients of layer, RMS, group, instance and batch norm.
//
// The parameters' gradients and the input's need the same two sums, over different axes. In a batch norm the axes are
// the same, and the sums are taken once.
#include <ranvier/ops/norm.hpp>

#include "gpu/plans/axis_tiling.hpp"
#include "gpu/plans/norm_axes.hpp"

namespace ranvier::detail::gpu {
namespace {

/// As in norm_gradient.cl.
enum class NormVariation { nothing, weight, statistics };
enum NormActivation : unsigned { after_relu = 1, after_min = 2, after_max = 4, after_hard_swish = 8 };
constexpr Index gradient_sums_floats = 2;

/// The parameters of `norm_gradient` and `merge_sums`. All operands have one rank, and most may be absent.
struct NormGradient {
  Operand dy;
  Operand x;
  Operand rectified{};
  Operand mean{};
  Operand spread{};
  Operand weight{};
  Operand channel_weight{};
  Operand bias{};
  Operand dx{};
  Operand residual_gradient{};
  Operand weight_gradient{};
  Operand bias_gradient{};
  double count = 1;
  bool supplied = false;
  double epsilon = 0;
  unsigned activation = 0;
  double least = 0;
  double most = 0;
};

void launch_norm_gradient(const AxisTiling& tiling, const NormGradient& norm, AxisTiling::Stages stages,
                          const Operand& sums = {}) {
  const NormVariation varies = tiling.varies(norm.weight)                               ? NormVariation::weight
                               : tiling.varies(norm.mean) || tiling.varies(norm.spread) ? NormVariation::statistics
                                                                                        : NormVariation::nothing;
  const bool applies = stages != AxisTiling::measures;
  tiling.launch({"norm_gradient.cl", "norm_gradient"}, {tiling.mode(stages),
                                                        tiling.mode(varies),
                                                        tiling.in(norm.dy),
                                                        tiling.in(norm.x),
                                                        tiling.in(norm.rectified),
                                                        tiling.in(norm.mean),
                                                        tiling.in(norm.spread),
                                                        tiling.in(norm.weight),
                                                        tiling.in(norm.channel_weight),
                                                        tiling.in(norm.bias),
                                                        tiling.out(sums),
                                                        tiling.out(applies ? norm.dx : Operand()),
                                                        tiling.out(applies ? norm.residual_gradient : Operand()),
                                                        norm.count,
                                                        norm.supplied,
                                                        norm.epsilon,
                                                        norm.activation,
                                                        norm.least,
                                                        norm.most,
                                                        shared(most_threads * gradient_sums_floats)});
}

/// Takes the sums over `axes`, and writes the gradients that are present.
void add_gradient_sums(Recipe& recipe, NormGradient norm, unsigned axes, unsigned first_pass_axes) {
  const AxisTiling tiling(
      recipe, first_pass_axes,
      {&norm.x, &norm.dy, &norm.rectified, &norm.mean, &norm.spread, &norm.weight, &norm.channel_weight, &norm.bias},
      {&norm.dx, &norm.residual_gradient, &norm.weight_gradient, &norm.bias_gradient});
  if (tiling.pieces() == 1 && first_pass_axes == axes && !norm.weight_gradient.defined()) {
    launch_norm_gradient(tiling, norm, AxisTiling::measures_and_applies);
  } else {
    const Operand partials = tiling.partials(gradient_sums_floats);
    Operand sums =
        tiling.records((norm.dx.defined() ? norm.spread : norm.weight_gradient).shape(), gradient_sums_floats);
    launch_norm_gradient(tiling, norm, AxisTiling::measures, partials);
    const AxisTiling merge =
        AxisTiling::merging(recipe, axes, partials, {&sums, &norm.weight_gradient, &norm.bias_gradient});
    merge.launch({"norm_gradient.cl", "merge_sums"},
                 {merge.in(partials), merge.out(sums), merge.out(norm.weight_gradient), merge.out(norm.bias_gradient),
                  shared(most_threads * gradient_sums_floats)});
    if (norm.dx.defined()) launch_norm_gradient(tiling, norm, AxisTiling::applies, sums);
  }
  tiling.finish();
}

/// The parameters come first, since the input's gradient may overwrite the output's.
Declined add_norm_gradients(Recipe& recipe, const Call& call, const NormAxes& axes, const Operand& mean) {
  const NormGradient common{.dy = axes.like_input(call.inputs[0]),
                            .x = axes.like_input(call.inputs[1]),
                            .mean = axes.statistic(mean),
                            .spread = axes.statistic(call.inputs[call.inputs.size() - 2])};
  NormGradient parameters = common;
  parameters.weight_gradient = axes.parameter(call.outputs[1]);
  parameters.bias_gradient = axes.parameter(call.output(2));
  add_gradient_sums(recipe, parameters, axes.sharing(), axes.sharing());

  NormGradient input = common;
  input.weight = axes.parameter(call.inputs.back());
  input.dx = axes.like_input(call.outputs[0]);
  input.count = static_cast<double>(axes.group_size());
  if (input.dx.count() > 0) add_gradient_sums(recipe, input, axes.group(), axes.first_pass());
  return accepted;
}

Declined plan_layer_norm_backward(Recipe& recipe, const Call& call) {
  const NormAxes axes = NormAxes::of_layer(call.inputs[1], call.options<LayerNormBackward>().forward.axes);
  return add_norm_gradients(recipe, call, axes, call.inputs[2]);
}

Declined plan_rms_norm_backward(Recipe& recipe, const Call& call) {
  const NormAxes axes = NormAxes::of_layer(call.inputs[1], call.options<RmsNormBackward>().forward.axes);
  return add_norm_gradients(recipe, call, axes, {});
}

/// Also for instance norm.
Declined plan_group_norm_backward(Recipe& recipe, const Call& call) {
  if (call.inputs[1].rank() == max_rank) return plan_with_joined_pixels(recipe, call);
  return add_norm_gradients(recipe, call, NormAxes::of_groups(call.inputs[1], call.inputs[2].size(1)), call.inputs[2]);
}

NormGradient batch_norm_gradient(const Call& call, const NormAxes& axes, bool relu) {
  return {.dy = call.inputs[0],
          .x = call.inputs[1],
          .rectified = relu ? call.inputs[5] : Operand(),
          .mean = axes.statistic(call.inputs[2]),
          .spread = axes.statistic(call.inputs[3]),
          .channel_weight = axes.parameter(call.inputs[4]),
          .dx = call.outputs[0],
          .residual_gradient = call.output(3),
          .weight_gradient = axes.parameter(call.outputs[1]),
          .bias_gradient = axes.parameter(call.outputs[2]),
          .count = static_cast<double>(axes.group_size())};
}

Declined plan_batch_norm_training_backward(Recipe& recipe, const Call& call) {
  const BatchNormTraining& options = call.options<BatchNormTrainingBackward>().forward;
  const NormAxes axes = NormAxes::of_batch(call.inputs[1]);
  NormGradient norm = batch_norm_gradient(call, axes, options.relu);
  norm.bias = axes.parameter(call.inputs[7]);
  if (options.relu && !norm.rectified.defined()) norm.activation |= after_relu;
  if (options.min) norm.activation |= after_min;
  if (options.max) norm.activation |= after_max;
  if (options.hard_swish) norm.activation |= after_hard_swish;
  norm.least = options.min.value_or(0);
  norm.most = options.max.value_or(0);
  add_gradient_sums(recipe, norm, axes.group(), axes.group());
  return accepted;
}

Declined plan_batch_norm_inference_backward(Recipe& recipe, const Call& call) {
  const BatchNormInference& options = call.options<BatchNormInferenceBackward>().forward;
  const NormAxes axes = NormAxes::of_batch(call.inputs[1]);
  NormGradient norm = batch_norm_gradient(call, axes, options.relu);
  norm.supplied = true;
  norm.epsilon = options.epsilon;
  add_gradient_sums(recipe, norm, axes.group(), axes.group());
  return accepted;
}

}  // namespace

std::span<const Planner> norm_gradient_planners() {
  static constexpr Planner planners[] = {
      {"layer_norm_backward", "norm_gradient", plan_layer_norm_backward},
      {"rms_norm_backward", "norm_gradient", plan_rms_norm_backward},
      {"group_norm_backward", "norm_gradient", plan_group_norm_backward},
      {"instance_norm_backward", "norm_gradient", plan_group_norm_backward},
      {"batch_norm_training_backward", "norm_gradient", plan_batch_norm_training_backward},
      {"batch_norm_inference_backward", "norm_gradient", plan_batch_norm_inference_backward}};
  return planners;
}

}  // namespace ranvier::detail::gpu
