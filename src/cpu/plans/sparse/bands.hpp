// A constant sparse matrix cut into bands of columns, so that what a band meets of the dense matrix stays in L1.
//
// A row then has only a dozen entries at a time, and mispredicting its end would cost as much as they do. So within a
// band, each block of rows is in order of length.
#pragma once

#include "cpu/kernels/sparse.hpp"
#include "cpu/plans/planner.hpp"

namespace ranvier::detail::cpu {

class BandedRows {
 public:
  static constexpr Index block_rows = 256;

  BandedRows(Index rows, Index columns, Index entries, Index band_columns);

  Index bytes() const { return memory_.bytes(); }
  Index bands() const { return bands_; }
  void build(const CompressedRows& whole, std::byte* memory) const;
  /// The block that starts at `first_row`, with its rows counted from there.
  CompressedRows part(std::byte* memory, Index first_row, Index band) const;

 private:
  ScratchLayout memory_;
  Index rows_;
  Index band_columns_;
  Index bands_;
  ScratchLayout::Piece<Index> starts_;
  ScratchLayout::Piece<std::uint8_t> targets_;
  ScratchLayout::Piece<std::int32_t> columns_;
  ScratchLayout::Piece<float> values_;
};

}  // namespace ranvier::detail::cpu
