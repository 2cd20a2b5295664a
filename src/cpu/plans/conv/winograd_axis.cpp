#include "cpu/plans/conv/winograd_axis.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace ranvier::detail::cpu {
namespace {

/// Planning weighs several kinds of tile, and would spend most of its time dividing by 1, 2 and 4.
Index down(Index a, Index b) {
  return (b & (b - 1)) == 0 ? a >> std::countr_zero(static_cast<std::uint64_t>(b)) : floor_div(a, b);
}
Index up(Index a, Index b) { return down(a + b - 1, b); }
Index rest(Index a, Index b) { return a - down(a, b) * b; }

/// The slots j, of so many, for which `first + j · step` lies in `range`.
Range slots_within(Index first, Index step, Range range, Index slots) {
  return {std::max<Index>(up(range.begin - first, step), 0), std::min(up(range.end - first, step), slots)};
}

}  // namespace

WinogradAxis::WinogradAxis(const ConvAxis& axis, Border border, bool transposed, WinogradForm form)
    : axis_(axis),
      border_(transposed ? Border::zeros : border),
      transposed_(transposed),
      form_(form),
      inputs_(transposed ? axis.output : axis.input),
      outputs_(transposed ? axis.input : axis.output),
      phases_(transposed ? axis.stride : 1),
      steps_(up(outputs_, phases_)),
      stride_(transposed ? 1 : axis.stride) {
  const Index common = std::gcd(axis.stride, axis.dilation);
  spacing_ = form.outputs == 1 ? 1 : down(axis.dilation, common);
  tap_step_ = down(axis.stride, common);
  if (transposed) {
    shifts_ = {up(axis.padding - axis.span() + 1, axis.stride), up(axis.padding, axis.stride) + 1};
    windows_ = up(up(shifts_.size(), axis.dilation), form.taps);
  } else {
    const Index band = form.taps * tap_step_;
    windows_ = down(axis.kernel, band) * tap_step_ + std::min(rest(axis.kernel, band), tap_step_);
  }
  const Index band = spacing_ * form.outputs;
  tiles_ = down(steps_, band) * spacing_ + std::min(rest(steps_, band), spacing_);
}

// Where there are slots to spare, the first is left empty, which saves the point 0.
WinogradAxis::Window WinogradAxis::window(Index index) const {
  if (!transposed_) {
    const Run only = run(0, index);
    return {axis_.position(0, only.first_tap), only.slots};
  }
  const Index spare = rest(up(shifts_.size(), axis_.dilation), form_.taps) != 0 ? 1 : 0;
  const Index shift = shifts_.begin + (index * form_.taps - spare) * axis_.dilation;
  return {shift, slots_within(shift, axis_.dilation, shifts_, form_.taps)};
}

WinogradAxis::Run WinogradAxis::run(Index phase, Index window) const {
  if (transposed_) {
    const Index first = down(phase + axis_.padding - axis_.stride * this->window(window).shift, axis_.dilation);
    return {slots_within(-first, tap_step_, {1 - axis_.kernel, 1}, form_.taps), first, -tap_step_};
  }
  const Index first = rest(window, tap_step_) + down(window, tap_step_) * tap_step_ * form_.taps;
  const Index taps = up(axis_.kernel - first, tap_step_);
  return taps < form_.taps ? Run{{1, taps + 1}, first - tap_step_, tap_step_} : Run{{0, form_.taps}, first, tap_step_};
}

WinogradAxis::Tile WinogradAxis::tile(Index index) const {
  if (spacing_ == 1) return {index * form_.outputs, std::min<Index>(form_.outputs, steps_ - index * form_.outputs)};
  const Index first = down(index, spacing_) * spacing_ * form_.outputs + rest(index, spacing_);
  return {first, std::min<Index>(form_.outputs, up(steps_ - first, spacing_))};
}

Range WinogradAxis::points_of(Range slots) const {
  if (slots.empty()) return {0, 0};
  return {slots.begin > 0 ? 1 : 0, form_.points() - (slots.end < form_.taps ? 1 : 0)};
}

WinogradAxis::Products WinogradAxis::products() const {
  Index all = 0;
  Index at_infinity = 0;
  for (Index phase = 0; phase < phases_; ++phase) {
    for (Index window = 0; window < windows_; ++window) {
      const Range points = points_of(run(phase, window).slots);
      all += points.size();
      at_infinity += points.end == form_.points() ? 1 : 0;
    }
  }
  const Index left = rest(steps_, spacing_ * form_.outputs);
  const Index short_tiles = std::min(left, spacing_) - std::max<Index>(left - spacing_ * (form_.outputs - 1), 0);
  return {all, static_cast<double>(all) - static_cast<double>(at_infinity * short_tiles) / static_cast<double>(tiles_)};
}

Range WinogradAxis::outputs_of(Range tiles) const {
  const Index end = tile(tiles.end - 1).first + (form_.outputs - 1) * spacing_ + 1;
  return {tile(tiles.begin).first * phases_, std::min(end * phases_, outputs_)};
}

Range WinogradAxis::inputs_of(Range tiles) const {
  const Range outputs = outputs_of(tiles);
  if (!transposed_) return inputs_reached(axis_, outputs, border_);
  return {std::max<Index>(down(outputs.begin, phases_) + shifts_.begin, 0),
          std::min(down(outputs.end - 1, phases_) + shifts_.end, inputs_)};
}

Index WinogradAxis::most_inputs(Index tiles) const {
  const Index steps = most_steps(tiles);
  return transposed_ ? std::min(steps - 1 + shifts_.size(), inputs_) : most_inputs_reached(axis_, steps, border_);
}

}  // namespace ranvier::detail::cpu
