// Depthwise convolution on channels-first planes, with a square kernel.
//
// A vector is a strip of neighbouring pixels, which slides down its plane. Each line of the source is loaded once per
// column of taps and added to all the rows that it reaches, whose sums are in registers, as are the broadcast taps.
// Masks stand in for the padding, so only targets with masked loads have these kernels.
#pragma once

#include <algorithm>
#include <array>

#include "cpu/kernels/any_floats.hpp"
#include "cpu/kernels/tile.hpp"

namespace ranvier::detail::cpu {

/// The same rows of some planes. Its targets and sources are the convolution's outputs and inputs, or for `spread` its
/// inputs and outputs. Pixels along a row are contiguous.
struct PlaneBlock {
  Index planes;

  /// Column 0 of the first line that the rows reach, though only `lines`, counted from there, exist.
  const float* source;
  Index source_plane_stride;
  Index line_stride;
  Range lines;
  Index source_width;

  float* target;
  Index target_plane_stride;
  Index row_stride;
  Index rows;
  Index target_width;
  /// For `spread`: the row that the first tap of line 0 reaches, which is not positive.
  Index first_row;

  /// Along a row. Only a stride of 1 can have a dilation.
  Index padding;
  Index dilation;

  /// Read as weights[plane·weight_stride + tap·tap_step]. The weight gradient adds a whole vector to each instead.
  float* weights;
  Index weight_stride;
  Index tap_step;
  /// The bias has one value per plane, `bias_stride` apart.
  Finish finish;
  Index bias_stride;

  /// Memory for strips to draw into L2 meanwhile, about as much as the block covers; or null. It need not be readable.
  const float* next_source;
  const float* next_target;
};

constexpr Index most_flat_pixels = 4096;

/// At stride 2, the rows of targets that fit in half of 16 lanes, while the lines under one tap fit in 15. It may be 0.
constexpr Index narrow_half_rows(Index source_width, Index target_width) {
  return std::min(8 / target_width, ceil_div(15 / source_width, 2));
}

struct PlaneSlideKernels {
  using Kernel = void (*)(const PlaneBlock& block);
  struct Pair {
    Kernel forward = nullptr;
    Kernel weight_gradient = nullptr;
  };
  struct Variant {
    int size = 0;
    int stride = 0;
    Pair strips;
    /// Their vectors run on from row to row, so that no lane is idle. Rows have no gaps and no dilation, the sources'
    /// are as wide as the targets', and a block's plane has at most `most_flat_pixels` targets. They may be null.
    Pair flat;
    /// Like `forward`, with twice `narrow_half_rows` rows in a vector. Rows have no gaps and no dilation, and the
    /// `tap_step` is 1. It may be null.
    Kernel narrow = nullptr;
    /// The data gradient at stride 2. At stride 1 it is `forward` with the taps reversed.
    Kernel spread = nullptr;
  };

  std::array<Variant, 5> variants;
  /// to[i·step] = the sum of the lanes of vector i.
  void (*sum_lanes)(const float* vectors, Index count, AnyFloats to, Index step);
};

const PlaneSlideKernels& plane_slide_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
