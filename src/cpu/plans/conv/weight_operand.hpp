// One of the two tensors whose products make a weight gradient, as the windows that a convolution reads from it.
#pragma once

#include <optional>

#include "cpu/plans/conv/outer_products.hpp"
#include "cpu/plans/conv/window.hpp"
#include "cpu/plans/planner.hpp"

namespace ranvier::detail::cpu {

class WeightOperand {
 public:
  /// With fewer channels than fill a panel, the taps of a row are better taken as one run.
  static constexpr Index few_channels = 64;

  /// `input` is its number among the op's inputs.
  WeightOperand(std::size_t input, const TensorSpec& spec, const ConvGeometry& geometry);

  const ConvGeometry& geometry() const { return geometry_; }
  Index channels() const { return geometry_.input_channels; }
  bool staged() const { return staged_; }
  /// Whether what is read is, and how to make sure that it is not.
  bool narrow() const { return !staged_ && image_.narrow(); }
  void stage() { staged_ = true; }
  /// Whether the taps of a row, with all their channels, are adjacent.
  bool joins_taps() const { return joins_taps_; }
  /// The floats between neighbouring outputs' windows, if each holds so many channels.
  Index pixel_step(Index some_channels) const;

  /// The channels are cut into blocks in units of whole cache lines.
  Index units() const { return joins_taps_ ? 1 : ceil_div(channels(), line_floats); }
  Index channels_in(Index count) const { return joins_taps_ ? channels() : std::min(count * line_floats, channels()); }
  Range part(Index parts, Index index) const {
    const Range some = even_part(units(), parts, index);
    return {some.begin * line_floats, channels_in(some.end)};
  }

  /// The taps at which runs start.
  PerAxis run_taps() const;
  Runs runs(Index some_channels) const {
    return {run_count_, some_channels * (joins_taps_ ? geometry_.axes[width_axis].kernel : 1)};
  }

  /// Makes room to read boxes up to `largest`, of so many channels.
  void reserve(ScratchLayout& scratch, int workers, const PerAxis& largest, Index most_channels);
  /// Writes where each run starts.
  void list_runs(Index* offsets) const { list_pixels(run_taps(), window_->tap_steps(), offsets); }
  Factor read(const Arguments& arguments, const Box& box, Index group, Range some, const Index* offsets,
              const TransposeKernels& copies, int worker) const;
  /// Lists the memory that such a read will touch.
  void prefetch(const Arguments& arguments, Box box, Index group, Range some, PrefetchList& list) const;

 private:
  Index staged_pitch(Index some_channels) const;

  std::size_t input_;
  ConvGeometry geometry_;
  Image image_;
  /// The number of the tensor's elements if they have no gaps between them, else 0.
  Index gapless_floats_;
  bool staged_;
  bool joins_taps_;
  Index run_count_;
  std::optional<Window> window_;
  ScratchLayout::Piece<float> buffer_;
};

}  // namespace ranvier::detail::cpu
