// softmax, log_softmax and their gradients, along any axis.
#include <ranvier/ops/softmax.hpp>

#include "gpu/plans/axis_tiling.hpp"

namespace ranvier::detail::gpu {
namespace {

/// As in softmax.cl.
enum class SoftmaxKind { softmax, log_softmax, softmax_backward, log_softmax_backward };
constexpr Index softmax_total_floats = 2;

Declined add_softmax(Recipe& recipe, const Call& call, SoftmaxKind kind, Index given_axis) {
  Operand x = call.inputs[0];
  Operand forward = call.inputs.size() > 1 ? call.inputs[1] : Operand();
  Operand y = call.outputs[0];
  const int axis = checked_axis(given_axis, x.rank());
  const AxisTiling tiling(recipe, 1U << axis, {&x, &forward}, {&y});
  const Argument slots = shared(most_threads * softmax_total_floats);
  const auto launch = [&](AxisTiling::Stages stages, const Operand& totals) {
    tiling.launch({"softmax.cl", "softmax"}, {tiling.mode(kind), tiling.mode(stages), tiling.in(x), tiling.in(forward),
                                              tiling.out(y), tiling.out(totals), slots});
  };
  if (tiling.pieces() == 1) {
    launch(AxisTiling::measures_and_applies, {});
  } else {
    const Operand partials = tiling.partials(softmax_total_floats);
    Operand totals = tiling.records(partials.slice(axis, 0, 1).shape(), softmax_total_floats);
    launch(AxisTiling::measures, partials);
    const AxisTiling merge = AxisTiling::merging(recipe, 1U << axis, partials, {&totals});
    merge.launch({"softmax.cl", "merge_totals"}, {merge.in(partials), merge.out(totals), slots});
    launch(AxisTiling::applies, totals);
  }
  tiling.finish();
  return accepted;
}

template <class Options, SoftmaxKind Kind>
Declined plan_softmax(Recipe& recipe, const Call& call) {
  return add_softmax(recipe, call, Kind, call.options<Options>().axis);
}

template <class Backward, SoftmaxKind Kind>
Declined plan_softmax_backward(Recipe& recipe, const Call& call) {
  return add_softmax(recipe, call, Kind, call.options<Backward>().forward.axis);
}

}  // namespace

std::span<const Planner> softmax_planners() {
  static constexpr Planner planners[] = {
      {"softmax", "softmax", plan_softmax<Softmax, SoftmaxKind::softmax>},
      {"log_softmax", "softmax", plan_softmax<LogSoftmax, SoftmaxKind::log_softmax>},
      {"softmax_backward", "softmax", plan_softmax_backward<SoftmaxBackward, SoftmaxKind::softmax_backward>},
      {"log_softmax_backward", "softmax",
       plan_softmax_backward<LogSoftmaxBackward, SoftmaxKind::log_softmax_backward>}};
  return planners;
}

}  // namespace ranvier::detail::gpu
