// Layer, RMS, group, instance and batch norm, and the variance.
//
// A group that fits one work-group is measured and normalised by one launch, whose second reading is from the cache.
// Otherwise one launch measures pieces, a small one merges them, and a third applies the result.
#include "ops/norm.hpp"

#include <limits>

#include "gpu/plans/axis_tiling.hpp"
#include "gpu/plans/norm_axes.hpp"
#include "ops/reduce.hpp"

namespace ranvier::detail::gpu {
namespace {

/// The size of `Moments` in norm.cl.
constexpr Index moments_floats = 4;

/// All operands have one rank, and any but `x` may be absent.
struct Normalisation {
  Operand x;
  Operand weight{};
  Operand bias{};
  Operand residual{};
  Operand y{};
  Operand mean{};
  /// The inverse deviation that is found, or the variance that is supplied.
  Operand spread{};
  Operand variance{};
  Operand running_mean{};
  Operand running_variance{};
  bool centred = true;
  double epsilon = 0;
  double degrees_of_freedom = 1;
  double momentum = 0;
  double least = -std::numeric_limits<double>::infinity();
  double most = std::numeric_limits<double>::infinity();
  bool hard_swish = false;
};

void launch_normalise(const AxisTiling& tiling, const Normalisation& norm, AxisTiling::Stages stages,
                      const Operand& moments = {}) {
  const auto used_if = [](bool used, const Operand& operand) { return used ? operand : Operand(); };
  const bool applies = stages != AxisTiling::measures;
  const Operand weight = used_if(applies, norm.weight);
  const Operand bias = used_if(applies, norm.bias);
  const auto statistic = [&](const Operand& operand) {
    return stages == AxisTiling::measures_and_applies ? tiling.out(operand) : tiling.in(used_if(applies, operand));
  };
  tiling.launch(
      {"norm.cl", "normalise"},
      {tiling.mode(stages), tiling.mode(tiling.varies(weight) || tiling.varies(bias)), tiling.in(norm.x),
       tiling.in(weight), tiling.in(bias), tiling.in(used_if(applies, norm.residual)),
       tiling.out(used_if(applies, norm.y)), statistic(norm.mean), statistic(norm.spread), tiling.out(moments),
       norm.centred, norm.epsilon, norm.least, norm.most, norm.hard_swish, shared(most_threads * moments_floats)});
}

void add_normalisation(Recipe& recipe, Normalisation norm, unsigned group_axes, unsigned first_pass_axes) {
  const AxisTiling tiling(recipe, first_pass_axes, {&norm.x, &norm.weight, &norm.bias, &norm.residual},
                          {&norm.y, &norm.mean, &norm.spread, &norm.variance});
  if (tiling.pieces() == 1 && first_pass_axes == group_axes && norm.y.defined() && !norm.running_mean.defined()) {
    launch_normalise(tiling, norm, AxisTiling::measures_and_applies);
  } else {
    const Operand partials = tiling.partials(moments_floats);
    Operand moments = tiling.records((norm.y.defined() ? norm.spread : norm.variance).shape(), moments_floats);
    launch_normalise(tiling, norm, AxisTiling::measures, partials);
    const AxisTiling merge = AxisTiling::merging(
        recipe, group_axes, partials,
        {&moments, &norm.mean, &norm.spread, &norm.variance, &norm.running_mean, &norm.running_variance});
    merge.launch(
        {"norm.cl", "merge_moments"},
        {merge.in(partials), merge.out(moments), merge.out(norm.mean), merge.out(norm.spread), merge.out(norm.variance),
         merge.out(norm.running_mean), merge.out(norm.running_variance), norm.epsilon, norm.degrees_of_freedom,
         norm.momentum, 1 - norm.momentum, shared(most_threads * moments_floats)});
    if (norm.y.defined()) launch_normalise(tiling, norm, AxisTiling::applies, moments);
  }
  tiling.finish();
}

/// For the ops from (input, weight, bias) to (output, mean, inverse_deviation).
Normalisation centred_normalisation(const Call& call, const NormAxes& axes, double epsilon) {
  return {.x = axes.like_input(call.inputs[0]),
          .weight = axes.parameter(call.inputs[1]),
          .bias = axes.parameter(call.inputs[2]),
          .y = axes.like_input(call.outputs[0]),
          .mean = axes.statistic(call.outputs[1]),
          .spread = axes.statistic(call.outputs[2]),
          .epsilon = epsilon};
}

Declined plan_layer_norm(Recipe& recipe, const Call& call) {
  const auto& options = call.options<LayerNorm>();
  const NormAxes axes = NormAxes::of_layer(call.inputs[0], options.axes);
  add_normalisation(recipe, centred_normalisation(call, axes, options.epsilon), axes.group(), axes.first_pass());
  return accepted;
}

Declined plan_rms_norm(Recipe& recipe, const Call& call) {
  const auto& options = call.options<RmsNorm>();
  const Operand& x = call.inputs[0];
  const NormAxes axes = NormAxes::of_layer(x, options.axes);
  const Normalisation norm{.x = x,
                           .weight = axes.parameter(call.inputs[1]),
                           .y = call.outputs[0],
                           .spread = call.outputs[1],
                           .centred = false,
                           .epsilon = epsilon_of(options, x.dtype())};
  add_normalisation(recipe, norm, axes.group(), axes.first_pass());
  return accepted;
}

/// Also for instance norm.
template <class Options>
Declined plan_group_norm(Recipe& recipe, const Call& call) {
  if (call.inputs[0].rank() == max_rank) return plan_with_joined_pixels(recipe, call);
  const NormAxes axes = NormAxes::of_groups(call.inputs[0], call.outputs[1].size(1));
  add_normalisation(recipe, centred_normalisation(call, axes, call.options<Options>().epsilon), axes.group(),
                    axes.first_pass());
  return accepted;
}

Declined plan_batch_norm_training(Recipe& recipe, const Call& call) {
  const auto& options = call.options<BatchNormTraining>();
  const NormAxes axes = NormAxes::of_batch(call.inputs[0]);
  Normalisation norm = centred_normalisation(call, axes, options.epsilon);
  norm.residual = call.inputs[5];
  if (axes.group_size() > 0) {
    norm.running_mean = axes.statistic(call.inputs[3]);
    norm.running_variance = axes.statistic(call.inputs[4]);
  }
  norm.degrees_of_freedom = static_cast<double>(axes.group_size() - 1);
  norm.momentum = options.momentum;
  norm.least = options.relu ? 0 : options.min.value_or(norm.least);
  norm.most = options.max.value_or(norm.most);
  norm.hard_swish = options.hard_swish;
  add_normalisation(recipe, norm, axes.group(), axes.first_pass());
  return accepted;
}

Declined plan_batch_norm_inference(Recipe& recipe, const Call& call) {
  const auto& options = call.options<BatchNormInference>();
  const NormAxes axes = NormAxes::of_batch(call.inputs[0]);
  Normalisation norm{.x = call.inputs[0],
                     .weight = axes.parameter(call.inputs[3]),
                     .bias = axes.parameter(call.inputs[4]),
                     .residual = call.inputs[5],
                     .y = call.outputs[0],
                     .mean = axes.statistic(call.inputs[1]),
                     .spread = axes.statistic(call.inputs[2]),
                     .epsilon = options.epsilon};
  if (options.relu) norm.least = 0;
  const AxisTiling tiling(recipe, axes.group(),
                          {&norm.x, &norm.weight, &norm.bias, &norm.residual, &norm.mean, &norm.spread}, {&norm.y});
  launch_normalise(tiling, norm, AxisTiling::applies);
  tiling.finish();
  return accepted;
}

Declined plan_variance(Recipe& recipe, const Call& call) {
  const Operand& x = call.inputs[0];
  const AxisReduction reduction = axis_reduction_of(call.op, x.rank());
  const Normalisation norm{
      .x = x,
      .variance = placed_at_axes(call.outputs[0], reduction.keep_dims ? ~0U : ~reduction.axes, x.rank()),
      .degrees_of_freedom = reduction.degrees_of_freedom(reduction.term_count(x.shape()))};
  add_normalisation(recipe, norm, reduction.axes, reduction.axes);
  return accepted;
}

}  // namespace

std::span<const Planner> norm_planners() {
  static constexpr Planner planners[] = {{"layer_norm", "norm", plan_layer_norm},
                                         {"rms_norm", "norm", plan_rms_norm},
                                         {"group_norm", "norm", plan_group_norm<GroupNorm>},
                                         {"instance_norm", "norm", plan_group_norm<InstanceNorm>},
                                         {"batch_norm_training", "norm", plan_batch_norm_training},
                                         {"batch_norm_inference", "norm", plan_batch_norm_inference},
                                         {"variance", "norm", plan_variance}};
  return planners;
}

}  // namespace ranvier::detail::gpu
