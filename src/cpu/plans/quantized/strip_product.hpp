// The loops around the byte tiles, for one strip of columns: blocks of the sum, bands of rows, and panels.
#pragma once

#include "cpu/plans/planner.hpp"
#include "cpu/plans/quantized/byte_weights.hpp"

namespace ranvier::detail::cpu {

class StripProduct {
 public:
  /// What the bytes of A are XORed with, to give them the sign that this machine's tiles take.
  static std::uint8_t flip_for(const Machine& machine, DType dtype);
  /// Whether windows may be converted before tiles read them, as they are if a step reaches past its channels.
  static bool converts(const Machine& machine, DType dtype, Index channels) {
    return !machine.dots.int8 || flip_for(machine, dtype) != 0 || channels % step_terms != 0;
  }

  /// For so many rows at most, in a window of so many bytes. `weights` outlives this.
  StripProduct(const Machine& machine, DType dtype, Index channels, const ByteWeights& weights, Index rows,
               Index window_bytes, ScratchLayout& scratch, int workers);

  /// What converting adds to each value of A.
  int shift() const { return shift_; }

  /// A window, and each form of it that a strip has needed so far.
  struct Forms {
    std::span<const std::uint8_t> window;
    const std::uint8_t* bytes = nullptr;
    const std::uint16_t* words = nullptr;
  };
  /// A task's rows.
  struct Rows {
    const Arguments& arguments;
    int worker;
    const Index* offsets;
    Index count;
    Forms& forms;
  };
  /// Is given the finished sums of a band of rows, `strip_columns` apart and in L1, and may change them.
  using Finish = FunctionRef<void(Range band, std::int32_t* sums)>;

  /// `next` is prefetched meanwhile.
  void multiply(Rows& rows, const PackedStrip& strip, Index columns, const std::int32_t* start, const void* next,
                Finish finish) const;

 private:
  /// A band of rows over some steps of a strip's sum.
  struct Block {
    const Rows& rows;
    const PackedStrip& strip;
    Index columns;
    Range steps;
    /// Null if these steps are added to earlier ones.
    const std::int32_t* start;
    Range band{};
    std::int32_t* sums = nullptr;
  };

  void multiply_bytes(const Block& block, const ByteKernels::Family& family, ByteTiles& run) const;
  void multiply_words(const Block& block, ByteTiles& run) const;
  /// Points `run` at the tile that starts at this row of the band and this column, apart from its B.
  void aim(const Block& block, Index row, Index column, ByteTiles& run) const;
  Index vectors_from(const Block& block, Index column, Index most) const;
  const std::int32_t* panel_at(const Block& block, Index column, Index vectors) const;
  ByteMethod method_for(const Rows& rows, const PackedStrip& strip) const;
  const void* form_for(ByteMethod method, Rows& rows) const;

  const ByteKernels& kernels_;
  bool has_dot_;
  std::uint8_t flip_;
  int shift_;
  bool copies_bytes_;
  const ByteWeights& weights_;
  Index block_steps_;
  ScratchLayout::Piece<std::uint8_t> bytes_;
  ScratchLayout::Piece<std::uint16_t> words_;
  ScratchLayout::Piece<std::int32_t> wide_panels_;
  ScratchLayout::Piece<std::int32_t> sums_;
  ScratchLayout::Piece<Index> extra_offsets_;
};

}  // namespace ranvier::detail::cpu
