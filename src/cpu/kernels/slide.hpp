// Depthwise convolutions with 3, 5 or 7 taps a side, which are most of them.
//
// For one vector of channels, a window slides along a band of several rows. A step is one column of the band's outputs,
// and each input that it loads serves all the rows that it reaches. The steps come from a table, so along a row any
// stride, dilation and border is read in place, and a border of zeros is simply left out.
//
// No hardware prefetcher follows that order through wide pixels. For large tensors, either the kernel draws a later
// band into L2 itself, in the order of its addresses, or the vectors take turns every few steps.
#pragma once

#include "cpu/kernels/tile.hpp"

namespace ranvier::detail::cpu {

constexpr int most_slide_size = 7;
/// Kernels of a greater size take only whole vectors of channels, which halves their code.
constexpr int most_ragged_slide_size = 5;

/// The most steps that a kernel takes at once, to load the columns that they share only once.
constexpr int slide_steps(Index rows) { return rows < 5 ? 3 : 2; }

/// Whether a kernel can prefetch. Turns cost less, unless the taps that each loads again are many for the products that
/// they serve, or are sums to store too.
constexpr bool slide_prefetches(int size, int stride, bool gradient) { return stride == 1 && (size > 3 || gradient); }

/// Memory that is drawn into L2, at so many floats a step. It need not be readable.
struct SlideAhead {
  const float* first = nullptr;
  Index step = 0;
};

/// Tap k of row r reads line r·stride + k. The first and last size / 2 lines are *outer*: they can be anywhere, or be
/// missing. The *inner* lines between them are evenly spaced, unless there is one row, whose lines are all free.
struct BandLines {
  /// The offsets, or `no_offset`, of the leading outer lines, the first inner line and the trailing outer lines.
  std::array<Index, most_slide_size> offsets;
  Index stride;
};

struct SlideBand {
  const float* input;
  BandLines lines;

  /// For each step, the offset of its output and then that of the column under each tap, or `no_offset`.
  const Index* steps;
  Index step_count;
  /// Whether the column under tap k of each step is the one under tap k + stride of the step before.
  bool overlapping;
  /// The steps that a vector of channels takes before the next has its turn.
  Index run;

  /// The first tap, of size² whole vectors for each vector of channels.
  float* weights;
  Index tap_stride;

  float* output;
  Index row_stride;
  Index channels;
  Finish finish;
  /// Both or neither. A kernel moves them on.
  SlideAhead later_input;
  SlideAhead later_output;
};

struct SlideKernels {
  using Kernel = void (*)(SlideBand& band);

  struct Variant {
    int size;
    /// In lines, between neighbouring rows.
    int stride;
    /// If 2, only every other line exists, counting from the first inner one, as in the data gradient at stride 2.
    /// The rows of a band are then 1 or even.
    int gap;
    int most_rows;
    /// By the number of rows less one: output = Σ input · weights, and weights += Σ input · output.
    std::array<Kernel, 8> forward;
    std::array<Kernel, 8> weight_gradient;
  };
  /// Those that a target lacks have a size of 0.
  std::array<Variant, 7> variants;
};

const SlideKernels& slide_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
