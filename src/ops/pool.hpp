// All pooling ops in one form, and where their windows lie, for their records and for engines.
#pragma once

#include <algorithm>
#include <array>
#include <ranvier/ops/pool.hpp>

#include "base/math.hpp"

namespace ranvier::detail {

/// The windows along one spatial axis. A tap is one of a window's `kernel` places. The default is an axis of one pixel.
struct PoolAxis {
  Index input = 1;
  Index output = 1;
  Index kernel = 1;
  Index stride = 1;
  Index dilation = 1;
  Index padding = 0;
  Index padding_end = 0;
  /// Whether these are adaptive windows of several sizes. No size is then above `kernel`, and no step above `stride`.
  bool uneven = false;

  /// The distance from a window's first tap to its last, both included.
  Index span() const { return (kernel - 1) * dilation + 1; }
  /// Where a window's first tap is in the input; negative in the padding.
  Index start(Index window) const { return uneven ? window * input / output : window * stride - padding; }
  /// The place after its last tap.
  Index end(Index window) const { return uneven ? ceil_div((window + 1) * input, output) : start(window) + span(); }
  /// The most windows before any one that reach its start.
  Index overlap() const { return uneven ? ceil_div(output, input) : output == 1 ? 0 : (span() - 1) / stride; }
  /// The taps of a window that are inside the input. A dilated window may have none.
  Range taps_inside(Index window) const {
    const Index first = start(window) < 0 ? ceil_div(-start(window), dilation) : 0;
    return {first, std::max(first, taps_before(input, window))};
  }
  /// How many taps of a window are inside the input or its padding.
  Index padded_taps(Index window) const { return taps_before(input + padding_end, window); }

 private:
  Index taps_before(Index limit, Index window) const {
    if (uneven) return end(window) - start(window);
    return end(window) <= limit ? kernel : ceil_div(limit - start(window), dilation);
  }
};

/// Depth, height and width. An input with fewer spatial axes has the last ones.
using PoolAxes = std::array<PoolAxis, 3>;

/// What the indices of maxima count through: an image's flattened spatial axes, or a window's taps.
enum class PoolIndices { places, taps };

struct Pooling {
  PoolAxes axes;
  bool takes_max = false;
  bool counts_padding = false;
  bool returns_indices = false;
  PoolIndices indices = PoolIndices::places;

  Dims output_shape(Dims shape) const {
    for (int axis = 2; axis < shape.size(); ++axis) shape[axis] = axes[3 - shape.size() + axis].output;
    return shape;
  }
  Index input_pixels() const { return axes[0].input * axes[1].input * axes[2].input; }
  Index window_taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
  /// The indices that a backward op accepts.
  Range valid_indices() const {
    return indices == PoolIndices::taps ? Range{0, window_taps()} : Range{-1, input_pixels()};
  }
  /// Throws unless `value`, which is at `position` among the indices, is one of those.
  void check_index(const Dims& position, Index value) const;
  /// Throws for the first in a tensor that is not.
  void check_indices(const void* data, const TensorSpec& spec) const;
};

// These validate the options against the input's shape. An output size that depends on an `open_dim` is one too.

Pooling pooling_of(const MaxPool& options, const Dims& input);
Pooling pooling_of(const AvgPool& options, const Dims& input);
Pooling pooling_of(const AdaptiveMaxPool& options, const Dims& input);
Pooling pooling_of(const AdaptiveAvgPool& options, const Dims& input);
/// Of any pooling op: forward, backward or quantised.
Pooling pooling_of_op(const Op& op, const Dims& input);

}  // namespace ranvier::detail
