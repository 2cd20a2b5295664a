// The contraction kernel, which serves matmul and every dense convolution, forward and backward.
//
// A tile of C, a few rows by a few vectors, stays in registers while the sum runs over a list of segments. Each step
// loads one row of a packed panel of B and broadcasts one element from each row of A. A is never packed: its rows are
// wherever a table says, so they can be the pixels of an image, and its segments can be the taps of a kernel.
//
// With few columns and wide vectors, such a tile waits for its broadcasts or leaves half a vector empty. A *paired*
// tile takes two steps at once instead: it broadcasts two neighbouring elements of A, and gives each column two lanes.
#pragma once

#include <array>

#include "base/math.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// In a table of offsets, a pixel that lies beyond the border.
constexpr Index no_offset = INT64_MIN;

/// `clip` to [low, high] or, if it `gates`, `hard_swish` with this alpha and beta.
struct Ramp {
  bool gates = false;
  float low = 0;
  float high = 1;
  float alpha = 1;
  float beta = 0;
};

/// What happens to a sum in registers, in this order, before it is stored.
struct Finish {
  /// One value per column, or null.
  const float* bias = nullptr;
  /// Laid out like the result, which it may be; or null.
  const float* addend = nullptr;
  bool relu = false;
  /// Or null. Only the contraction kernel and the sliding ones apply it.
  const Ramp* ramp = nullptr;

  Finish shifted(Index columns, Index offset) const {
    return {bias ? bias + columns : nullptr, addend ? addend + offset : nullptr, relu, ramp};
  }
};

/// c[c_rows[r] + j] = Σ over s and k of a[a_rows[r] + segments[s] + k·a_step] · b[(s·depth + k)·b_step + j]. B is read
/// in whole vectors. Rows are finished in order, so with an addend they may overlap.
struct TileRun {
  const float* a;
  const Index* a_rows;
  Index a_step;
  const Index* segments;
  Index segment_count;
  Index depth;
  const float* b;
  Index b_step;
  float* c;
  const Index* c_rows;
  Index columns;
  Finish finish;
  /// Memory that is drawn into L2 meanwhile, at so many bytes per step of the sum. It need not be readable.
  const char* prefetch;
  Index prefetch_step;
  /// Where a lone tile that widens B also leaves it as a panel of f32, or null.
  float* b_copy = nullptr;
};

constexpr int most_tile_rows = 8;
constexpr int most_tile_vectors = 4;
constexpr int most_paired_halves = 5;
/// The panels that a lone row meets at once.
constexpr int row_panels = 4;

/// How much of one row of B a tile can prefetch in a step. Short tiles have the time for all of it.
constexpr int prefetch_divisor(Index rows) { return rows <= 4 ? 1 : 4; }

struct TileKernels {
  /// Computes `tiles` tiles, and moves the run's rows and its prefetch past them.
  using Kernel = void (*)(TileRun& run, Index tiles);

  /// The tiles of one width, by the number of rows less one.
  struct Family {
    int most_rows = 0;
    std::array<Kernel, most_tile_rows> kernels{};
    /// For paired tiles: puts two neighbouring rows of a packed B into the order that they read. An odd last row of a
    /// segment stays as it is. These tiles need an `a_step` of 1.
    void (*pair_rows)(float* b) = nullptr;
  };

  int lanes;
  /// The width of the tile with the best ratio of arithmetic to loads, and of the widest that there is.
  int best_vectors;
  int most_vectors;
  /// By the number of vectors, or half vectors, less one. A family that the target lacks has no rows.
  std::array<Family, most_tile_vectors> plain;
  std::array<Family, most_paired_halves> paired;

  /// One row and one segment by `row_panels` whole panels of the best width, which start so many floats apart. It has
  /// the sums of that row's tiles, but enough of them to hide their latency, and several streams from memory.
  void (*row_by_panels)(const TileRun& run, Index panel_floats);

  /// to[i] = Σ from[part·stride + i], in order, for a whole number of vectors. `to` may be `from`.
  void (*sum_parts)(const float* from, Index stride, Index parts, float* to, Index count);
};

const TileKernels& tile_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
