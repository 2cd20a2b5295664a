// A recurrent network's matrix, cut so that a task has all the gates of a few units.
#pragma once

#include <cstddef>

#include "core/constants.hpp"
#include "cpu/plans/contraction.hpp"
#include "cpu/plans/planner.hpp"

namespace ranvier::detail::cpu {

/// Some of an input, as the right operand of a product. Its columns are the units of one gate after another.
struct WeightMatrix {
  /// For products with some gates of `weight` [gates·units, depth].
  static WeightMatrix forward(const Problem& problem, std::size_t input, Range gates, Index units);
  /// For the gradient's way back through some of its rows.
  static WeightMatrix backward(const Problem& problem, std::size_t input, Range rows);

  std::size_t input;
  Index first_row;
  Index offset;
  Index gates;
  Index units;
  Index depth;
  Index column_stride;
  Index depth_stride;
};

/// Rows of a left operand, contiguous along the sum, and where their results go as [gates][slice_units].
struct SliceProduct {
  Index slice;
  /// A slice to fetch meanwhile, or -1.
  Index upcoming = -1;
  const float* a;
  const Index* a_rows;
  Index rows;
  float* c;
  const Index* c_rows;
  bool accumulates = false;
};

/// Constant slices are packed once. Changing ones are packed on each call: all beforehand if they are used again and
/// again, else each just before its use, or not at all if the products have very few rows. Those that are
/// used again stay narrow where that pays.
class SlicedWeights {
 public:
  struct Use {
    /// The most rows of one product, and how many products each slice is in.
    Index rows;
    Index products;
    bool accumulates = false;
  };
  SlicedWeights(const Problem& problem, const Machine& machine, ScratchLayout& scratch, const WeightMatrix& matrix,
                Index slice_units, const Use& use);

  Index slices() const { return slices_; }
  Index depth() const { return matrix_.depth; }
  Range units_of(Index slice) const { return block_of(matrix_.units, slice_units_, slice); }
  /// The results of one row and one slice.
  Index width() const { return matrix_.gates * slice_units_; }
  Index slice_floats() const { return contraction_.packed_floats(matrix_.depth, width()); }
  /// About how long all slices take over this many rows.
  double cycles(Index rows) const;

  void prepare() const;
  /// Makes the weights ready for this call, and returns what to give `multiply`.
  AnyFloats load(const Arguments& arguments) const;
  void multiply(const Arguments& arguments, AnyFloats loaded, const SliceProduct& product, int worker) const;

 private:
  enum class Form { kept, packed_first, packed_each_time, in_place };

  const float* packed_constant() const;
  void pack_all(AnyFloats weights, float* to) const;
  void pack(AnyFloats weights, Index slice, Range steps, float* to) const;
  void multiply_in_place(AnyFloats weights, const SliceProduct& product) const;

  const Machine* machine_;
  WeightMatrix matrix_;
  Index slice_units_;
  Index slices_;
  Contraction contraction_;
  Form form_ = Form::in_place;
  Constants::Packed* kept_ = nullptr;
  DType dtype_;
  const void* snapshot_ = nullptr;
  ScratchLayout::Piece<float> widened_;
  ScratchLayout::Piece<float> buffer_;
};

}  // namespace ranvier::detail::cpu
