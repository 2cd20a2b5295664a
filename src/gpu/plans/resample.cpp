// Resampling and its gradient.
#include "ops/resample.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "gpu/plans/pixels.hpp"

namespace ranvier::detail::gpu {
namespace {

/// Below this, resample.cl's estimate of a place fits in 64 bits, and is near enough for the remainder to.
constexpr Index longest_resampled_axis = Index{1} << 39;
constexpr double steepest_resampling = 0x1p31;

/// The low 64 bits of a whole number.
Index wrapped_to_index(double whole) {
  const auto size = static_cast<std::uint64_t>(std::fmod(std::abs(whole), 0x1p64));
  return static_cast<Index>(whole < 0 ? 0 - size : size);
}

/// As resample.cl takes it. One bit more than the unit has makes integers of the step and the start too.
Dims resample_axis(const ResampleAxis& axis) {
  const int shift = std::numeric_limits<double>::digits - std::ilogb(axis.unit);
  const auto scaled = [&](double value) { return wrapped_to_index(std::ldexp(value, shift)); };
  return {axis.input,
          axis.output,
          scaled(axis.step),
          scaled(axis.start),
          scaled(axis.unit),
          static_cast<Index>(axis.step / axis.unit * 0x1p32),
          static_cast<Index>(axis.start / axis.unit),
          axis.support()};
}

Declined add_resample(Recipe& recipe, const ResampleAxes& axes, const Call& call, bool backward) {
  Dims starts{0};
  Dims box;
  for (const ResampleAxis& axis : axes) {
    if (axis.output >= longest_resampled_axis || axis.step / axis.unit >= steepest_resampling) {
      return "an axis has 2^39 outputs, or they are 2^31 inputs apart";
    }
    starts.push_back(starts.back() + (backward ? std::max(axis.input, axis.output) : axis.output));
    box.push_back(backward ? std::min(axis.output, axis.support() * ceil_div(axis.output, axis.input)) : 1);
  }
  const Operand ranges = recipe.temporary(DType::i64, {starts.back(), 2});
  const Operand weights = recipe.temporary(DType::f32, {starts.back(), 4});
  recipe.launch({"resample.cl", "resample_tables"}, Grid::covering(starts.back()),
                {out(ranges), out(weights), starts, resample_axis(axes[0]), resample_axis(axes[1]),
                 resample_axis(axes[2]), backward});

  const Operand from = as_volume(call.inputs[0]);
  const Operand to = as_volume(call.outputs[0]);
  const Dims parts = parts_of_gather(recipe, from, to, box, from.size(4) / to.size(4));
  const bool whole = element_count(parts) == 1;
  const Operand partial = whole ? to : temporary_parts(recipe, from, to, parts, DType::f32);
  const PixelWalk walk(partial);
  recipe.launch({"resample.cl", "resample"}, walk.grid(),
                {in(from), in(ranges), in(weights), out(partial), walk.sizes(), starts, parts, backward});
  if (!whole) sum_parts(recipe, partial, parts, to);
  return accepted;
}

Declined plan_resample(Recipe& recipe, const Call& call) {
  return add_resample(recipe, resample_axes(call.options<Resample>(), call.inputs[0].shape()), call, false);
}

Declined plan_resample_backward(Recipe& recipe, const Call& call) {
  const Resample& forward = call.options<ResampleBackward>().forward;
  return add_resample(recipe, resample_axes(forward, call.outputs[0].shape()), call, true);
}

}  // namespace

std::span<const Planner> resample_planners() {
  static constexpr Planner planners[] = {{"resample", "gather", plan_resample},
                                         {"resample_backward", "gather", plan_resample_backward}};
  return planners;
}

}  // namespace ranvier::detail::gpu
