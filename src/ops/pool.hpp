// Where the windows of a pooling op lie, for its record and for engines.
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

  /// The distance from a window's first tap to its last, both included.
  Index span() const { return (kernel - 1) * dilation + 1; }
  /// Where a window's first tap is in the input; negative in the padding.
  Index start(Index window) const { return window * stride - padding; }
  /// The taps of a window that are inside the input. A dilated window may have none.
  Range taps_inside(Index window) const {
    const Index first = start(window) < 0 ? ceil_div(-start(window), dilation) : 0;
    return {first, std::max(first, taps_before(input, window))};
  }
  /// How many taps of a window are inside the input or its padding.
  Index padded_taps(Index window) const { return taps_before(input + padding_end, window); }

 private:
  Index taps_before(Index limit, Index window) const {
    return start(window) + span() <= limit ? kernel : ceil_div(limit - start(window), dilation);
  }
};

/// Depth, height and width. An input with fewer spatial axes has the last ones.
using PoolAxes = std::array<PoolAxis, 3>;

/// Validates the options against the input's shape. Where an input size is `open_dim`, so is the output size.
PoolAxes pool_axes(const MaxPool& options, const Dims& input);
PoolAxes pool_axes(const AvgPool& options, const Dims& input);

}  // namespace ranvier::detail
