// The loops around the contraction kernel: panels of B, blocks of the sum that keep a panel in cache, and tiles of
// rows.
#pragma once

#include <algorithm>
#include <bit>
#include <span>

#include "cpu/kernels/narrow_tile.hpp"
#include "cpu/kernels/tile.hpp"
#include "cpu/kernels/transpose.hpp"
#include "cpu/runtime/machine.hpp"

namespace ranvier::detail::cpu {

/// The most rows in a task, so that its row tables fit on the stack.
constexpr Index most_task_rows = 1024;
using RowTable = std::array<Index, most_task_rows>;

/// The table of `rows` rows that lie `stride` apart.
inline void fill_rows(RowTable& table, Index rows, Index stride) {
  for (Index row = 0; row < rows; ++row) table[static_cast<std::size_t>(row)] = row * stride;
}

/// A row length of at least `floats` whose multiples fall into all the sets of a cache.
constexpr Index spread_pitch(Index floats) {
  return floats < line_floats ? floats : (ceil_div(floats, line_floats) | 1) * line_floats;
}

/// The roundings of equal terms do not cancel, so only this many are added in a row.
constexpr Index most_equal_terms = 64;

/// A sum of one segment.
inline constexpr std::array<Index, 1> one_segment{0};

/// Memory that is about to be read and is not in cache. It need not be readable.
struct Upcoming {
  const float* data = nullptr;
  Index floats = 0;
};

inline Upcoming upcoming_floats(AnyFloats data, Index count) { return {data.as(), data.narrow() ? count / 2 : count}; }

/// For rows of A that follow each other in memory, `pitch` apart, and of which `depth` floats are read: the same rows a
/// few tiles on. A tile's short, interleaved streams are more than the hardware's prefetcher follows.
inline Upcoming rows_ahead(const float* a, Index rows, Index pitch, Index depth) {
  constexpr Index least_lead = 2048;
  return pitch > 0 && pitch <= depth ? Upcoming{a + std::max(least_lead, 2 * pitch * most_tile_rows), rows * pitch}
                                     : Upcoming{};
}

/// Results of a narrow type. They are rounded in registers, or else a few tiles at a time, so that their stores drain
/// under the next tiles.
struct NarrowResults {
  AnyFloats c{};
  const Index* c_rows = nullptr;
  /// Of the type and layout of `c`, which it may be; or null. It is added before the product's ReLU.
  AnyFloats addend{};
};

/// Narrow rows of A that meet only one panel. They are widened a few tiles at a time, and never leave L1.
struct NarrowRows {
  AnyMatrix from{};
  /// The product's `a`, whose rows are `pitch` apart.
  float* band = nullptr;
  Index pitch = 0;
};

/// Some panels of a product, in the terms of TileRun. `b`, `c` and the finish are given at the first of those panels.
struct Product {
  const float* a;
  const Index* a_rows;
  Index rows;
  Index a_step = 1;
  std::span<const Index> segments = one_segment;
  Index depth;
  /// If given, the sum is one block of one segment.
  NarrowRows narrow_a{};

  const float* b;
  Range panels;
  /// If B is a plain matrix, read in place: the distance between its rows, which must be readable in whole vectors.
  Index b_step = 0;
  /// Where the panels are deeper than this sum: their depth, and the step at which it starts.
  Index b_depth = 0;
  Index first_step = 0;
  /// If B is not in cache: what will be read after it, which is then prefetched like each panel before it.
  const float* b_next = nullptr;
  /// What to prefetch under the first panel instead.
  Upcoming upcoming{};
  /// If B is in cache: what to prefetch under the other panels.
  Upcoming later{};

  float* c;
  const Index* c_rows;
  Finish finish{};
  /// If given, at the first panel too, the results go there. `c` then only holds sums between blocks, and may be null
  /// if there is one block and the finish has no addend.
  NarrowResults narrow{};
  /// Room for `Contraction::widened_floats`.
  float* widened = nullptr;
};

/// Products with a B of so many columns. B is cut into panels of one width, each packed as [depth][width], one after
/// another. The last may be narrower, and is filled with zeros to whole vectors.
class Contraction {
 public:
  /// `run` is about how long the segments are, if their elements are contiguous in A and the caller gives every panel
  /// that it fills in its own way to `seal`. It lets few columns use paired tiles.
  Contraction(const Machine& machine, Index columns, Index run = 0);

  Index lanes() const { return kernels_->lanes; }
  bool paired() const { return paired_ != nullptr; }
  Index columns() const { return columns_; }
  Index padded_columns() const { return padded_columns_; }
  Index panel_count() const { return panel_count_; }
  Index panel_width() const { return width_; }
  Index tile_rows() const { return family_of(width_).most_rows; }
  Range columns_of(Range panels) const { return {panels.begin * width_, std::min(panels.end * width_, columns_)}; }
  Index width_of(Index panel) const { return std::min(width_, padded_columns_ - panel * width_); }

  /// Whether constant narrow panels of this depth are better kept narrow, for products with so many rows.
  bool better_narrow(const Machine& machine, Index depth, Index rows) const;
  /// From now on, panels are packed in this narrow type, which halves what few rows must wait for.
  void keep_narrow(DType dtype) { stored_ = dtype; }
  /// From now on, A and the panels are bf16, two steps of the sum to a float, and a Product counts in such floats. Only
  /// where `Machine::dots` has bf16.
  void use_dot_products();
  /// The steps of the kernel for a sum of this length, and the floats that so many padded columns of it are packed in.
  Index steps(Index depth) const { return dots_ ? ceil_div(depth, 2) : depth; }
  Index packed_floats(Index depth, Index columns) const { return checked_multiply(steps(depth), row_floats(columns)); }
  /// What a product with a sum of this length needs beside narrow panels.
  Index widened_floats(Index depth) const {
    return widens() ? std::min(depth, round_up(most_depth_, line_floats)) * width_ : 0;
  }

  /// For panels that were packed beforehand, and so are not in L1 to start with. With vectors of 256 bits or more, L2
  /// feeds them fast enough, and a deeper block saves passes over C.
  void expect_prepacked() { most_depth_ = prepacked_depth_; }
  /// For operands that are both broadcast along the sum.
  void expect_equal_terms() { most_depth_ = most_equal_terms; }
  /// The longest sum that is done in one pass; a longer one is cut evenly.
  Index block_depth(Index depth) const;
  /// About how many cycles the kernel takes for each column and step of the sum, over this many rows.
  double cycles_per_element(Index rows) const;

  /// Packs one panel from its `depth` rows of a matrix; `from` is at the panel's first column.
  void pack(const AnyMatrix& from, Index depth, Index panel, float* to) const;
  /// Clears the unused end of each row of a panel, for callers that fill it in their own way, afterwards.
  void clear_padding(Index depth, Index panel, float* to) const;
  /// Puts a filled panel of f32 into its final order.
  void seal(Index segments, Index depth, float* panel) const;
  /// The same for some rows of a panel that has been filled with a narrow `stored()`.
  void seal_narrow(Index depth, Index panel, float* rows) const;
  DType stored() const { return stored_; }
  /// Whether a packed panel is a plain matrix of f32.
  bool has_plain_panels() const { return stored_ == DType::f32 && !paired_; }
  /// Whether the tiles of so many rows round narrow results themselves, after a sum of one block.
  bool rounds_in_registers(Index rows) const;

  void multiply(const Product& product) const;
  /// The same for a B that stays in cache and a C that is not there, whose rows are whole and follow each other. A few
  /// rows meet all the panels while the next few are fetched, so that memory is passed over once and in order.
  void multiply_in_bands(Product product) const;
  /// The same for a B that is not packed yet: `pack` puts each panel in `buffer` just before its use.
  void multiply_packing(Product product, float* buffer, FunctionRef<void(Index panel, float* to)> pack) const;

 private:
  /// The shift spares a division.
  std::size_t vectors_in(Index width) const {
    return static_cast<std::size_t>(width) >> std::countr_zero(static_cast<unsigned>(kernels_->lanes));
  }
  const TileKernels::Family& family_of(Index width) const {
    return paired_ ? *paired_ : kernels_->plain[vectors_in(width) - 1];
  }
  bool widens() const { return stored_ != DType::f32 && !dots_; }
  Index row_floats(Index width) const { return widens() ? width / 2 : width; }

  /// Rows as tiles. Those of `rows` rows follow the `taller` ones, which have one more.
  struct TileCut {
    Index tiles;
    Index rows;
    Index taller;
  };
  /// One block of one panel, if anything is narrow. The `last` block ends the sum.
  void run_narrow(TileRun& run, Index width, const TileCut& cut, const Product& product, Index column, bool last) const;
  /// One block of one row by `row_panels` panels. `results` are given if it ends the sum and they are narrow.
  void run_lone_row(TileRun& run, Index panel_floats, const NarrowResults& results) const;

  Isa isa_;
  DType stored_ = DType::f32;
  bool dots_ = false;
  const TileKernels* kernels_;
  const TileKernels::Family* paired_ = nullptr;
  const TransposeKernels* copies_;
  Index columns_;
  Index padded_columns_;
  Index width_;
  Index panel_count_;
  Index most_depth_;
  Index prepacked_depth_;
};

}  // namespace ranvier::detail::cpu
