// Where the ops that move elements put them, for their records and their plans. Each function checks what it is given.
#pragma once

#include <ranvier/ops/movement.hpp>

#include "core/record.hpp"

namespace ranvier::detail {

/// The elements that a slice selects. All but `axes` have a value for each axis of the tensor.
struct SliceWindow {
  /// The sliced axes, counted from the front, in the order of the options.
  Dims axes;
  Dims first;
  Dims steps;
  Dims shape;
};

/// `source` is the shape that is written into the window, or null if the window is read.
SliceWindow slice_window(const Slice& options, const Dims& shape, const Dims* source);

template <class Options>
Slice as_slice(const Options& options) {
  return {options.axes, options.starts, options.stops, options.steps};
}

/// Throws `invalid_data` if `offset`, which is at `position` in its tensor, moves the window out of `shape` along the
/// sliced axis of this number.
void check_slice_offset(const SliceWindow& window, const Dims& shape, int number, Index offset, const Dims& position);

/// What is added before and after each axis of the tensor.
struct PadAmounts {
  Dims before;
  Dims after;
};
PadAmounts pad_amounts(const Pad& options, const Dims& shape);

/// Two views of one shape, through which a rearrangement is a plain copy.
struct ViewPair {
  TensorSpec input;
  TensorSpec output;
};
/// For depth_to_space; space_to_depth has the same views the other way round.
ViewPair block_views(Index block_size, BlockOrder order, const TensorSpec& deep, const TensorSpec& wide);
ViewPair shuffle_views(const ChannelShuffle& options, const TensorSpec& input, const TensorSpec& output);

/// A gapless tensor of this shape in the layout of `model`, even if that hides among axes of size 1.
TensorSpec spec_following(const TensorSpec& model, const Dims& shape);

// For samples.

/// Values that every type of its kind holds.
SampleInput movable_values(DType dtype, const Dims& shape);
DType random_movable_dtype(Random& random);
Dims random_movable_shape(Random& random, Index least_rank = 1, Index most_rank = 5);

}  // namespace ranvier::detail
