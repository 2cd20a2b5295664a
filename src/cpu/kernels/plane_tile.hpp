// The product of weights and a panel of pixels, for convolutions whose output is channels-first.
//
// The roles are the reverse of the contraction kernel's: the operand that is read once comes in vectors, from as many
// planes as there are channels, and the results go to as many again. No hardware prefetcher follows that many streams.
// So the first tile copies the panel, in f32, as it multiplies, and all tiles can draw in the next panel and its place
// in the output.
#pragma once

#include <array>

#include "cpu/kernels/narrow_tile.hpp"

namespace ranvier::detail::cpu {

/// c[r·c_stride + j] = Σ over k of a[r·a_stride + k·a_step] · b[k·b_stride + j], where the bias has a value per row.
struct PlanePanel {
  const float* a;
  Index a_stride;
  Index a_step;
  Index rows;
  Index depth;
  /// Only its `columns` are read. It may be the buffer, with its rows `columns` apart, rounded up to whole vectors.
  AnyFloats b;
  Index b_stride;
  Index columns;
  /// Room for `depth` rows of whole vectors.
  float* buffer;
  AnyFloats c;
  Index c_stride;
  /// These three are as in Finish, and the addend has the type of `c`.
  const float* bias;
  AnyFloats addend;
  bool relu;
  /// For a narrow `c`.
  void (*round)(const Rounding& rounding, Index rows);
  /// What is laid out like b and like c and is used next, or null. It need not be readable.
  AnyFloats next_b;
  AnyFloats next_c;
};

/// What the taps of a two-dimensional kernel read for a run of pixels, counted along the rows of the output.
struct PlaneWindows {
  struct Axis {
    Index input;
    Index kernel;
    Index stride;
    Index dilation;
    Index padding;
    /// The rows of the panel from one tap to the next.
    Index panel_step;
  };
  Axis height;
  /// Its stride is 1 or 2.
  Axis width;
  Index output_width;
  Index row_stride;
  Index channels;
  Index channel_stride;
  Index channel_panel_step;
};

constexpr int plane_tile_rows = 6;
/// The steps of the sum that share a vector in `multiply_rim`.
constexpr int rim_steps = 4;

struct PlaneTileKernels {
  int most_vectors;
  /// By the number of vectors less one.
  std::array<void (*)(const PlanePanel& panel), most_tile_vectors> multiply;

  // These two are null on targets without masked loads.
  /// For the few pixels left over at the end of a plane, whose vector is filled with `rim_steps` steps of the sum. The
  /// depth is a multiple of that, and `a_step` is 1.
  void (*multiply_rim)(const PlanePanel& panel);
  /// Writes a row of `panel`, `pitch` long, for each channel and tap. Narrow rows are at least a vector long.
  void (*gather)(const PlaneWindows& windows, AnyFloats image, Range pixels, float* panel, Index pitch);
};

const PlaneTileKernels& plane_tile_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
