// A quantised weight with any strides, as the rows that kernels read.
#pragma once

#include "core/constants.hpp"
#include "cpu/kernels/weight_only.hpp"
#include "cpu/plans/planner.hpp"
#include "ops/weight_format.hpp"

namespace ranvier::detail::cpu {

class WeightSource {
 public:
  /// The weight's three parts are the problem's inputs from `first_input` on.
  WeightSource(const Problem& problem, const Machine& machine, const WeightFormat& format, std::size_t first_input);

  const WeightFormat& format() const { return format_; }
  Index rows() const { return rows_; }
  /// A part that is not contiguous along a row is copied: once if it is constant, and else by each task, in this room.
  void reserve(ScratchLayout& scratch, Index most_rows, int workers);
  /// Makes the copies of constants, if that has not been done. It comes before the tasks that `get` them.
  void prepare() const;
  PackedRows get(const Arguments& arguments, Range rows, int worker) const;

 private:
  struct Part {
    DType dtype = DType::none;
    Index columns = 0;
    Index row_stride = 0;
    Index column_stride = 1;
    ScratchLayout::Piece<std::uint8_t> copy{};
    Constants::Packed* kept = nullptr;
    const std::uint8_t* snapshot = nullptr;
  };
  void copy(const Part& part, const std::uint8_t* all, Range rows, std::uint8_t* to) const;
  const std::uint8_t* kept(const Part& part) const;
  Strided<const std::uint8_t> contiguous(const Arguments& arguments, std::size_t index, Range rows, int worker) const;

  const Machine& machine_;
  WeightFormat format_;
  std::size_t first_input_;
  Index rows_;
  std::array<Part, weight_parts> parts_;
  bool common_zero_point_;
};

/// Some of the rows, counted from their first.
PackedRows rows_of(PackedRows all, Range rows);

}  // namespace ranvier::detail::cpu
