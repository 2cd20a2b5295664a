// Running sums. A line that is cut into pieces takes three steps: their totals, a scan of those, and the pieces' scans.
#include <ranvier/ops/reduce.hpp>

#include "base/element.hpp"
#include "gpu/plans/axis_tiling.hpp"

namespace ranvier::detail::gpu {
namespace {

/// With `floats`, tensors of i64 hold the kernel's own sums.
void add_running_sums(Recipe& recipe, int axis, bool floats, bool exclusive, Operand x, Operand y) {
  const AxisTiling tiling(recipe, 1U << axis, {&x}, {&y});
  const auto launch = [&](const Operand& starts, const Operand& totals, const Operand& output) {
    tiling.launch({"cumulative_sum.cl", "cumulative_sum"},
                  {tiling.mode(floats), tiling.untyped(x, false), tiling.mode(x.dtype()), tiling.untyped(starts, false),
                   tiling.untyped(totals, true), tiling.untyped(output, true), tiling.mode(y.dtype()), x.size(axis),
                   exclusive, shared(most_threads * (AxisTiling::batch + 1), "long"), shared(most_threads, "long")});
  };
  Operand starts;
  if (tiling.pieces() > 1) {
    Operand totals = tiling.partials(2);
    starts = tiling.partials(2);
    totals.spec.dtype = starts.spec.dtype = DType::i64;
    launch({}, totals, {});
    add_running_sums(recipe, axis, floats, true, totals, starts);
  }
  launch(starts, {}, y);
  tiling.finish();
}

Declined plan_cumulative_sum(Recipe& recipe, const Call& call) {
  const auto& options = call.options<CumulativeSum>();
  const int axis = checked_axis(options.axis, call.inputs[0].rank());
  const auto in_summing_order = [&](const Operand& operand) {
    if (!options.reverse) return operand;
    Dims strides = operand.strides();
    strides[axis] = -strides[axis];
    return operand.as_strided(operand.shape(), strides, (operand.size(axis) - 1) * operand.stride(axis));
  };
  add_running_sums(recipe, axis, is_floating(call.inputs[0].dtype()), options.exclusive,
                   in_summing_order(call.inputs[0]), in_summing_order(call.outputs[0]));
  return accepted;
}

}  // namespace

std::span<const Planner> cumulative_sum_planners() {
  static constexpr Planner planners[] = {{"cumulative_sum", "scan", plan_cumulative_sum}};
  return planners;
}

}  // namespace ranvier::detail::gpu
