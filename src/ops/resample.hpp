// Which inputs each output of a resampling is made from, for its record and for engines.
#pragma once

#include <array>
#include <ranvier/ops/resample.hpp>

#include "base/math.hpp"

namespace ranvier::detail {

/// Adjacent inputs and their weights, of which the first and last are not 0.
struct ResampleTaps {
  Index first;
  Index count;
  std::array<double, 4> weights;
  /// These and the inputs around them that have a weight of 0. Neither end falls as the outputs go on.
  Range reach;
};

/// One spatial axis. The default is an axis of one pixel.
struct ResampleAxis {
  Index input = 1;
  Index output = 1;
  Interpolation mode = Interpolation::nearest;
  /// Output i lies at input (i · step + start) / unit. With sizes these are integers, so whole places are exact.
  double step = 1;
  double start = 0;
  double unit = 1;

  bool is_identity() const;
  /// The most taps that an output has.
  Index support() const { return mode == Interpolation::cubic ? 4 : mode == Interpolation::linear ? 2 : 1; }
  ResampleTaps taps(Index position) const;
};

/// Depth, height and width. An input with fewer spatial axes has the last ones.
using ResampleAxes = std::array<ResampleAxis, 3>;

/// Validates the options against the input's shape. An output size that depends on an `open_dim` is one too.
ResampleAxes resample_axes(const Resample& options, const Dims& input);

}  // namespace ranvier::detail
