// The entries of a sparse matrix, checked and put into the forms that kernels read.
//
// Tensors that have such a form already are read in place. The rest goes into memory that the caller lays out, which is
// scratch or a primitive's packed constants.
#pragma once

#include <cstdint>
#include <span>

#include "cpu/kernels/sparse.hpp"
#include "cpu/plans/planner.hpp"
#include "ops/sparse.hpp"

namespace ranvier::detail::cpu {

/// Why no sparse plan can take the problem, or null.
const char* sparse_obstacle(const Problem& problem, const SparseProduct& product);

/// Where each entry is along one axis. `Arguments` here have the forward op's inputs, and the memory as their scratch.
class EntryPlaces {
 public:
  /// If `expands`, a compressed axis gives indices too.
  EntryPlaces(const SparseAxis& axis, Specs inputs, bool expands, ScratchLayout& memory, const Machine& machine);

  /// Fills in `offsets`, and returns the entries that count. If the axis is not compressed, those are `otherwise`.
  Range read_offsets(const Arguments& arguments, Range otherwise) const;
  /// Then fills in `indices`, for those entries.
  void read_indices(const Arguments& arguments, Range used) const;

  const Index* offsets(const Arguments& arguments) const { return offsets_.in(arguments); }
  const std::int32_t* indices(const Arguments& arguments) const {
    return in_place_ ? arguments.input<std::int32_t>(axis_.input) : indices_.in(arguments);
  }

 private:
  template <class T>
  void check_indices(const T* given, Range some, std::int32_t* copy) const;

  const Machine& machine_;
  SparseAxis axis_;
  bool wide_;
  Index stride_;
  Index entries_;
  bool in_place_;
  ScratchLayout::Piece<Index> offsets_;
  ScratchLayout::Piece<std::int32_t> indices_;
};

/// The entries by the row of the result that they go to, each row's in the order in which they were given.
class RowCompressor {
 public:
  RowCompressor(const SparseProduct& product, Specs inputs, const Machine& machine);

  Index bytes() const { return memory_.bytes(); }
  void compress(const Arguments& arguments) const;
  CompressedRows result(const Arguments& arguments) const;

 private:
  const float* values(const Arguments& arguments) const {
    return copies_values_ ? values_.in(arguments) : arguments.input(sparse_values);
  }
  void sort(const Arguments& arguments, Range used) const;

  const Machine& machine_;
  ScratchLayout memory_;
  Index rows_;
  TensorSpec given_values_;
  bool sorts_;
  bool copies_values_;
  /// The sort's parts, each with its own count for every row.
  Index parts_;
  EntryPlaces kept_;
  EntryPlaces summed_;
  ScratchLayout::Piece<float> values_;
  ScratchLayout::Piece<Index> counts_;
  ScratchLayout::Piece<Index> starts_;
  ScratchLayout::Piece<std::int32_t> sorted_columns_;
  ScratchLayout::Piece<float> sorted_values_;
};

}  // namespace ranvier::detail::cpu
