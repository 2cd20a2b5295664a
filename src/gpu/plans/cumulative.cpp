// Running sums and products. A line that is cut into pieces takes three steps: their totals, a scan of those, and the
// pieces' scans.
#include <ranvier/ops/reduce.hpp>

#include "base/element.hpp"
#include "gpu/plans/axis_tiling.hpp"

namespace ranvier::detail::gpu {
namespace {

struct ScanKind {
  std::string_view file;
  /// The size of that file's `Running`, in floats.
  Index words;
};
constexpr ScanKind running_sums{"cumulative_sum.cl", 2};
constexpr ScanKind running_products{"cumulative_product.cl", 3};

/// With `of_totals`, x and y hold the kernel's own totals.
void add_scan(Recipe& recipe, const ScanKind& kind, int axis, bool floats, bool exclusive, Operand x, Operand y,
              bool of_totals = false) {
  const AxisTiling tiling(recipe, 1U << axis, {&x}, {&y});
  const auto launch = [&](const Operand& starts, const Operand& totals, const Operand& output) {
    tiling.launch({kind.file, "scan"},
                  {tiling.mode(floats), tiling.mode(of_totals), tiling.untyped(x, false), tiling.mode(x.dtype()),
                   tiling.untyped(starts, false), tiling.untyped(totals, true), tiling.untyped(output, true),
                   tiling.mode(y.dtype()), x.size(axis), exclusive,
                   shared(most_threads * (AxisTiling::batch + 1) * kind.words), shared(most_threads * kind.words)});
  };
  Operand starts;
  if (tiling.pieces() > 1) {
    const Operand totals = tiling.partials(kind.words);
    starts = tiling.partials(kind.words);
    launch({}, totals, {});
    add_scan(recipe, kind, axis, floats, true, totals, starts, true);
  }
  launch(starts, {}, y);
  tiling.finish();
}

template <class Options, const ScanKind& Kind>
Declined plan_cumulative(Recipe& recipe, const Call& call) {
  const auto& options = call.options<Options>();
  const int axis = checked_axis(options.axis, call.inputs[0].rank());
  const auto in_scanning_order = [&](const Operand& operand) {
    if (!options.reverse) return operand;
    Dims strides = operand.strides();
    strides[axis] = -strides[axis];
    return operand.as_strided(operand.shape(), strides, (operand.size(axis) - 1) * operand.stride(axis));
  };
  add_scan(recipe, Kind, axis, is_floating(call.inputs[0].dtype()), options.exclusive,
           in_scanning_order(call.inputs[0]), in_scanning_order(call.outputs[0]));
  return accepted;
}

}  // namespace

std::span<const Planner> cumulative_planners() {
  static constexpr Planner planners[] = {
      {"cumulative_product", "scan", plan_cumulative<CumulativeProduct, running_products>},
      {"cumulative_sum", "scan", plan_cumulative<CumulativeSum, running_sums>}};
  return planners;
}

}  // namespace ranvier::detail::gpu
