// The loops around the kernel for outer products: panels of one operand, each of which stays in L1 while tiles of the
// other's rows pass by.
#pragma once

#include <span>

#include "cpu/kernels/outer.hpp"
#include "cpu/plans/conv/image.hpp"

namespace ranvier::detail::cpu {

/// The most pixels in one product, so that its tables fit on the stack.
constexpr Index most_outer_pixels = 512;

/// It is sure to hold one of the tallest tiles.
constexpr Index least_narrow_run = Index{2} * most_outer_rows;

/// What an operand holds for each pixel: some runs of adjacent floats, such as the channels under each tap.
struct Runs {
  Index count;
  Index length;
};

/// An operand over a box of pixels.
struct Factor {
  /// Rows may only be narrow if they are packed, and each run has `least_narrow_run` of them.
  AnyFloats data;
  /// Between neighbouring pixels.
  PerAxis steps;
  Runs runs;
  /// Where each run starts.
  const Index* offsets;
  /// Where everything from `data` on may be read, the end of that; else null.
  const char* readable_end;
};

/// Where the sums of a product lie. Those of a run of columns are adjacent.
struct ProductSums {
  /// Only a result may be narrow.
  AnyFloats data;
  /// Where each run of rows and of columns starts.
  const Index* row_offsets;
  const Index* column_offsets;
  Index pitch;

  AnyFloats at(Index row_run, Index column_run, Index column) const {
    return data ? data + (row_offsets[row_run] + column_offsets[column_run] + column) : AnyFloats();
  }
};

/// Room for the operands of a product in the order in which they are read.
struct PackingRoom {
  /// For `OuterProducts::packed_floats`, or null to read them in place.
  float* rows;
  /// For the widest panel at every pixel.
  float* panel;
};

/// Memory to be drawn into L2 under the arithmetic. What does not fit in the list is left out.
class PrefetchList {
 public:
  explicit PrefetchList(std::span<PrefetchCursor::Stretch> room) : room_(room) {}

  /// Some channels of so many pixels, the first of which is at `data`.
  void add(AnyFloats data, const PerAxis& sizes, const PerAxis& strides, Index channels, Index channel_stride);
  /// A cursor that reaches the end within so many steps, if it can.
  PrefetchCursor spread_over(Index steps) const;

 private:
  std::span<PrefetchCursor::Stretch> room_;
  Index count_ = 0;
  Index lines_ = 0;
};

class OuterProducts {
 public:
  explicit OuterProducts(const Machine& machine)
      : kernels_(&outer_kernels(machine.isa)),
        copies_(&transpose_kernels(machine.isa)),
        l1_floats_(machine.l1_bytes / Index{sizeof(float)}) {}

  Index most_panel_width() const { return kernels_->most_vectors * lanes(); }
  /// About how many cycles each pixel takes.
  double cycles(Runs rows, Runs columns) const;

  /// Whether rows that are `row_step` floats from one pixel to the next are worth packing, for columns of this shape.
  bool packs_rows(Index row_step, Runs columns) const;
  /// The most room that packed rows take, with their tiles rounded up and kept apart.
  static Index packed_floats(Runs rows, Index pixels) {
    return rows.count * (rows.length + most_outer_rows) * (pixels + 4);
  }
  /// The most pixels that a product should have, for the sake of L1.
  Index best_pixels(Index row_step, Runs columns, bool narrow_columns) const;

  /// Sums the products of each float of `rows` with each of `columns` over a box that has pixels, and adds `addend`
  /// unless its data is null.
  void multiply(const Factor& rows, const Factor& columns, const PerAxis& box, const ProductSums& addend,
                const ProductSums& result, const PrefetchList& upcoming, PackingRoom room) const;

 private:
  /// Panels of one width, of which the last may be narrower.
  struct Panels {
    Index count;
    Index vectors;
    Index last_vectors;
  };
  Index lanes() const { return kernels_->lanes; }
  /// Whether rows so far apart stream from L2 about as well as packed ones.
  bool compact(Index row_step) const;
  Panels panels_of(Index length) const;
  const OuterKernels::Width& width(Index vectors) const {
    return kernels_->widths[static_cast<std::size_t>(vectors - 1)];
  }
  /// Runs a kernel that stores f32, for tiles of some height whose results are narrow.
  void multiply_through_l1(OuterKernels::Width::Multiply kernel, OuterRun& run, Index tiles, Index height) const;

  const OuterKernels* kernels_;
  const TransposeKernels* copies_;
  Index l1_floats_;
};

}  // namespace ranvier::detail::cpu
