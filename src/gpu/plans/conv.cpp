// Convolution, its transpose and its gradients, as contractions that gather their windows where they lie.
#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/movement.hpp>

#include "gpu/plans/contraction.hpp"
#include "ops/conv_geometry.hpp"

namespace ranvier::detail::gpu {
namespace convolution {
namespace {

constexpr int spatial_axes = pixel_axes - 1;

/// A tensor [N,C,...] or [O,C,...] has no stride for the spatial axes that it lacks.
Index spatial_step(const Operand& operand, int axis) {
  const int own = axis + operand.rank() - spatial_axes;
  return own >= 2 ? operand.stride(own) : 0;
}

Index bias_step(const Operand& bias) { return bias.defined() ? bias.stride(0) : 0; }

/// Along an axis of `size`, a pixel's tap reads the element at first + pixel·pixel_step + tap·tap_step.
struct Sweep {
  Index size, first, pixels, pixel_step, taps, tap_step;
};
using Sweeps = std::array<Sweep, spatial_axes>;

Sweeps forward_sweeps(const ConvGeometry& geometry) {
  Sweeps sweeps{};
  for (std::size_t i = 0; i < sweeps.size(); ++i) {
    const ConvAxis& axis = geometry.axes[i + 1];
    sweeps[i] = {axis.input, -axis.padding, axis.output, axis.stride, axis.kernel, axis.dilation};
  }
  return sweeps;
}

constexpr Declined too_wide = "its padded axes are too long for a 64-bit position";

/// Adds a digit for the pixels and one for the taps of each axis of `sum.a`, and gives each padded axis a field of the
/// position. The digits are the first in their lists. False if the fields do not fit.
bool add_windows(Contraction& sum, const Sweeps& sweeps, Digits& pixels, Digits& taps) {
  constexpr int position_bits = 60;
  int bits = 0;
  for (int axis = 0; const Sweep& sweep : sweeps) {
    const Index pixel_step = sweep.pixels > 1 ? sweep.pixel_step : 0;
    const Index tap_step = sweep.taps > 1 ? sweep.tap_step : 0;
    const Index tap_reach = (sweep.taps - 1) * tap_step;
    const Index low = sweep.first + std::min<Index>(tap_reach, 0);
    const Index high = sweep.first + (sweep.pixels - 1) * pixel_step + std::max<Index>(tap_reach, 0);
    Index unit = 0;
    if (low < 0 || high >= sweep.size) {
      const auto farthest = static_cast<std::uint64_t>(std::max(std::abs(low), std::abs(high)) + sweep.size);
      const int guard = bits + static_cast<int>(std::bit_width(farthest));
      if (guard >= position_bits) return false;
      unit = Index{1} << std::exchange(bits, guard + 1);
      sum.guards |= Index{1} << guard;
      sum.limits += sweep.size * unit;
      sum.first_position += (Index{1} << guard) + sweep.first * unit;
    }
    const Index step = sweep.size > 1 ? spatial_step(sum.a, axis) : 0;
    sum.a_start += sweep.first * step;
    pixels.push_back({.size = sweep.pixels, .a = pixel_step * step, .position = pixel_step * unit});
    taps.push_back({.size = sweep.taps, .a = tap_step * step, .position = tap_step * unit});
    ++axis;
  }
  return true;
}

void set_steps(Digits& digits, Index Digit::* member, const Operand& operand) {
  for (int axis = 0; axis < spatial_axes; ++axis)
    digits[static_cast<std::size_t>(axis)].*member = spatial_step(operand, axis);
}

/// A border other than zeros is written out first. This is how, and `geometry` becomes that of the padded input.
std::optional<Pad> take_border(ConvGeometry& geometry, int rank) {
  if (geometry.border == Border::zeros || std::ranges::none_of(geometry.axes, &ConvAxis::padded)) return std::nullopt;
  Pad pad{.padding = {},
          .mode = geometry.border == Border::reflect     ? PadMode::reflect
                  : geometry.border == Border::replicate ? PadMode::replicate
                                                         : PadMode::circular};
  for (int own = 2; own < rank; ++own) {
    ConvAxis& axis = geometry.axes[static_cast<std::size_t>(pixel_axis_of(own, rank))];
    pad.padding.push_back(std::max<Index>(axis.padding, 0));
    pad.padding_end.push_back(std::max<Index>(axis.position(axis.output - 1, axis.kernel - 1) + 1 - axis.input, 0));
    axis.input += pad.padding.back() + pad.padding_end.back();
    axis.padding -= pad.padding.back();
  }
  return pad;
}

Operand with_border(Recipe& recipe, ConvGeometry& geometry, const Operand& input) {
  const std::optional<Pad> pad = take_border(geometry, input.rank());
  return pad ? recipe.call(*pad, {input})[0] : input;
}

/// Terms follow the order of the image in memory. A weight that many tiles read is worth putting in that order too.
Operand weight_for(Recipe& recipe, const Operand& weight, const Operand& image) {
  constexpr Index many_pixels = 2048;
  const bool pays = weight.size(1) > most_direct_columns && image.count() > many_pixels * image.size(1);
  return pays && !is_channels_first(image.spec) ? recipe.in_layout(weight, Layout::channels_last, weight.dtype())
                                                : weight;
}

/// The rows are the output's pixels, and the columns its channels.
Declined plan_forward(Recipe& recipe, const Call& call) {
  ConvGeometry geometry = conv_geometry(call.options<Conv>(), call.inputs[0].shape(), call.inputs[1].shape());
  const Operand x = with_border(recipe, geometry, call.inputs[0]);
  const Operand weight = weight_for(recipe, call.inputs[1], x);
  const Operand& bias = call.inputs[2];
  const Operand& y = call.outputs[0];
  const Index inputs = geometry.input_channels;
  const Index outputs = geometry.output_channels;

  Contraction sum{x, weight, bias, y};
  if (!add_windows(sum, forward_sweeps(geometry), sum.rows, sum.terms)) return too_wide;
  set_steps(sum.rows, &Digit::output, y);
  set_steps(sum.terms, &Digit::b, weight);
  sum.rows.push_back({.size = y.size(0), .a = x.stride(0), .output = y.stride(0)});
  sum.terms.push_back({.size = inputs, .a = x.stride(1), .b = weight.stride(1)});
  sum.columns = {.size = outputs, .b = weight.stride(0), .output = y.stride(1), .bias = bias_step(bias)};
  sum.batches = {{geometry.groups, inputs * x.stride(1), outputs * weight.stride(0), outputs * y.stride(1),
                  outputs * bias_step(bias)}};
  add_contraction(recipe, std::move(sum));
  return accepted;
}

/// The rows are the weights of one output channel, and the terms are the pixels.
Declined plan_backward_weight(Recipe& recipe, const Call& call) {
  const Operand& dy = call.inputs[0];
  const Operand& dw = call.outputs[0];
  ConvGeometry geometry = conv_geometry(call.options<ConvBackwardWeight>().forward, call.inputs[1].shape(), dw.shape());
  const Operand x = with_border(recipe, geometry, call.inputs[1]);
  const Index inputs = geometry.input_channels;
  const Index outputs = geometry.output_channels;

  Contraction sum{x, dy, {}, dw};
  if (!add_windows(sum, forward_sweeps(geometry), sum.terms, sum.rows)) return too_wide;
  set_steps(sum.rows, &Digit::output, dw);
  set_steps(sum.terms, &Digit::b, dy);
  sum.rows.push_back({.size = inputs, .a = x.stride(1), .output = dw.stride(1)});
  sum.terms.push_back({.size = x.size(0), .a = x.stride(0), .b = dy.stride(0)});
  sum.columns = {.size = outputs, .b = dy.stride(1), .output = dw.stride(0)};
  sum.batches = {{geometry.groups, inputs * x.stride(1), outputs * dy.stride(1), outputs * dw.stride(0)}};
  add_contraction(recipe, std::move(sum));
  return accepted;
}

/// The inputs along an axis that are a stride apart, a *phase*, are all read by the same taps. So their gradient is a
/// convolution with only those taps, and no zeros. These are `count` neighbouring phases that differ only in their
/// first taps, which are neighbours too.
struct Phases {
  Index first_input, first_tap, count;
  /// Over the output.
  Sweep sweep;
};

Index tap_spacing(const ConvAxis& axis) { return axis.stride / std::gcd(axis.stride, axis.dilation); }

std::vector<Phases> phases_of(const ConvAxis& axis) {
  const Index spacing = tap_spacing(axis);
  const Index candidates = std::min(axis.kernel, spacing);
  std::vector<Phases> all;
  for (Index input = 0; input < std::min(axis.stride, axis.input); ++input) {
    Index tap = 0;
    while (tap < candidates && (input - axis.position(0, tap)) % axis.stride != 0) ++tap;
    const Index taps = tap < candidates ? ceil_div(axis.kernel - tap, spacing) : 0;
    const Index first = taps > 0 ? (input - axis.position(0, tap)) / axis.stride : 0;
    const Index pixels = ceil_div(axis.input - input, axis.stride);
    if (!all.empty()) {
      Phases& last = all.back();
      if (last.sweep.pixels == pixels && last.sweep.taps == taps && last.sweep.first == first &&
          (taps == 0 || tap == last.first_tap + last.count)) {
        ++last.count;
        continue;
      }
    }
    all.push_back(
        {input, taps > 0 ? tap : 0, 1, {axis.output, first, pixels, 1, taps, -axis.dilation * spacing / axis.stride}});
  }
  return all;
}

struct DataGradient {
  ConvGeometry geometry;
  Operand dy, weight, bias, dx;
};

/// The rows are the pixels of a phase, and the columns are the input's channels.
bool add_phases(Recipe& recipe, const DataGradient& problem, const std::array<Phases, spatial_axes>& phases) {
  const auto& [geometry, dy, weight, bias, dx] = problem;
  const Index inputs = geometry.input_channels;
  const Index outputs = geometry.output_channels;
  Contraction sum{dy, weight, bias, dx};
  if (!add_windows(sum, {phases[0].sweep, phases[1].sweep, phases[2].sweep}, sum.rows, sum.terms)) return false;
  for (std::size_t i = 0; i < phases.size(); ++i) {
    const Index tap_step = spatial_step(weight, static_cast<int>(i));
    const Index input_step = spatial_step(dx, static_cast<int>(i));
    sum.rows[i].output = geometry.axes[i + 1].stride * input_step;
    sum.terms[i].b = tap_spacing(geometry.axes[i + 1]) * tap_step;
    sum.batches.push_back(
        {.size = phases[i].count, .b = phases[i].sweep.taps > 0 ? tap_step : 0, .output = input_step});
    sum.b = sum.b.as_strided(weight.shape(), weight.strides(), phases[i].first_tap * tap_step);
    sum.output = sum.output.as_strided(dx.shape(), dx.strides(), phases[i].first_input * input_step);
  }
  sum.rows.push_back({.size = dx.size(0), .a = dy.stride(0), .output = dx.stride(0)});
  sum.terms.push_back({.size = outputs, .a = dy.stride(1), .b = weight.stride(0)});
  sum.columns = {.size = inputs, .b = weight.stride(1), .output = dx.stride(1), .bias = bias_step(bias)};
  sum.batches.push_back({geometry.groups, outputs * dy.stride(1), outputs * weight.stride(0), inputs * dx.stride(1),
                         inputs * bias_step(bias)});
  add_contraction(recipe, std::move(sum));
  return true;
}

Declined add_all_phases(Recipe& recipe, const DataGradient& problem) {
  for (const Phases& depth : phases_of(problem.geometry.axes[1])) {
    for (const Phases& height : phases_of(problem.geometry.axes[2])) {
      for (const Phases& width : phases_of(problem.geometry.axes[3])) {
        if (!add_phases(recipe, problem, {depth, height, width})) return too_wide;
      }
    }
  }
  return accepted;
}

/// With a border, this finds the gradient of the padded input, and folds it back before anything is rounded.
Declined add_data_gradient(Recipe& recipe, const Conv& options, const Call& call, const Operand& bias) {
  const Operand& dy = call.inputs[0];
  const Operand& dx = call.outputs[0];
  ConvGeometry geometry = conv_geometry(options, dx.shape(), call.inputs[1].shape());
  const Operand weight = weight_for(recipe, call.inputs[1], dy);
  const std::optional<Pad> pad = take_border(geometry, dx.rank());
  if (!pad) return add_all_phases(recipe, {geometry, dy, weight, bias, dx});

  Dims shape = dx.shape();
  for (int axis = 2; axis < dx.rank(); ++axis) shape[axis] += pad->padding[axis - 2] + pad->padding_end[axis - 2];
  const Operand padded =
      recipe.temporary(DType::f32, shape, is_channels_first(dx.spec) ? Layout::contiguous : Layout::channels_last);
  if (const Declined reason = add_all_phases(recipe, {geometry, dy, weight, {}, padded})) return reason;
  const Operand folded = dx.dtype() == DType::f32 ? dx : recipe.temporary_like(dx, DType::f32);
  recipe.call(PadBackward{*pad}, {padded, folded}, {folded});
  if (bias.defined()) {
    const Operand wide = recipe.in_layout(bias, Layout::contiguous, DType::f32);
    recipe.call(Add{}, {folded, wide.padded(dx.rank() - 1, 1)}, {folded});
  }
  recipe.copy(folded, dx);
  return accepted;
}

Declined plan_backward_data(Recipe& recipe, const Call& call) {
  return add_data_gradient(recipe, call.options<ConvBackwardData>().forward, call, {});
}

Declined plan_transpose(Recipe& recipe, const Call& call) {
  const Conv adjoint = conv_transposed_by(call.options<ConvTranspose>(), call.outputs[0].rank());
  return add_data_gradient(recipe, adjoint, call, call.inputs[2]);
}

}  // namespace
}  // namespace convolution

std::span<const Planner> conv_planners() {
  static constexpr Planner planners[] = {{"conv", "contraction", convolution::plan_forward},
                                         {"conv_backward_data", "contraction", convolution::plan_backward_data},
                                         {"conv_backward_weight", "contraction", convolution::plan_backward_weight},
                                         {"conv_transpose", "contraction", convolution::plan_transpose}};
  return planners;
}

}  // namespace ranvier::detail::gpu
