// The kernel for sums of outer products, C = Aᵀ·B, which is what a weight gradient is.
//
// Each step of the sum is a pixel, and both operands are read along its channels. So a tile's rows are adjacent floats,
// one pointer serves them all, and a narrow tile can be as tall as the registers allow.
#pragma once

#include <array>

#include "base/math.hpp"
#include "cpu/kernels/by_type.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// A place in a list of stretches of memory that are being drawn into L2. They need not be readable.
struct PrefetchCursor {
  struct Stretch {
    const char* begin;
    /// The last byte.
    const char* end;
  };
  /// What is left of the current stretch.
  Stretch rest{};
  /// The stretches that follow it.
  const Stretch* next = nullptr;
  const Stretch* last = nullptr;
  /// The bytes that each step of a sum moves on, at most a line.
  Index step = 0;
};

/// Step k of segment s of a sum reads the floats from `data[segments[s] + k·step]` on.
struct OuterOperand {
  const float* data;
  const Index* segments;
  Index step;
};

/// c[r·c_pitch + j] = addend[r·addend_pitch + j] + Σ a[r] · b[j] over all steps, for j below `columns`. B is read in
/// whole vectors, and what the spare lanes hold does not matter.
struct OuterRun {
  OuterOperand a;
  /// From one tile's rows of A to the next's.
  Index a_tile_step;
  OuterOperand b;
  Index segment_count;
  Index depth;
  /// It is f32 for every kernel but `multiply_narrowing`.
  AnyFloats c;
  Index c_pitch;
  /// Null for none. It may be C itself.
  const float* addend;
  Index addend_pitch;
  Index columns;
  PrefetchCursor prefetch;
  /// Where B is packed, as rows of whole vectors that follow each other.
  float* panel;
};

constexpr int most_outer_rows = 16;
constexpr int most_outer_vectors = 5;

struct OuterKernels {
  /// The kernels for tiles of some number of vectors.
  struct Width {
    int most_rows;
    /// Computes `tiles` tiles, and moves the run's rows and its prefetch past them.
    using Multiply = void (*)(OuterRun& run, Index tiles);
    /// By the number of rows less one.
    std::array<Multiply, most_outer_rows> multiply;
    /// The tallest tile, which packs B on the way. B may be of any type.
    ByType<Multiply> multiply_packing;
    /// The tallest tile, for a sum of one segment whose operands are both packed.
    Multiply multiply_packed;
    /// The tallest tile, which rounds its results to bf16 or f16. It may be null.
    Multiply multiply_narrowing;
    /// Only packs B, and reads no more than its columns. This and the next take the operand's data from `from`.
    void (*pack_panel)(const OuterRun& run, AnyFloats from);
    /// Packs A for some of the tallest tiles, each with its steps one after another. They lie `a_tile_step` apart, and
    /// the line after each is overwritten.
    void (*pack_rows)(const OuterRun& run, AnyFloats from, Index tiles, float* packed);
  };

  int lanes;
  /// Whether `multiply_narrowing` takes columns that do not fill their vectors.
  bool narrows_any_columns;
  /// The width of the tile with the best ratio of arithmetic to loads, and of the widest that there is.
  int best_vectors;
  int most_vectors;
  /// By the number of vectors less one.
  std::array<Width, most_outer_vectors> widths;
};

const OuterKernels& outer_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
