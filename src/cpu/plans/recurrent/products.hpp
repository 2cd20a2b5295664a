// Whole matrix products inside another plan, each by the plan that matmul itself would use.
#pragma once

#include <cstddef>
#include <memory>

#include "cpu/plans/planner.hpp"

namespace ranvier::detail::cpu {

/// Where a matrix will be during a call.
struct MatrixPlace {
  /// `ones` is a matrix full of them, which turns a product into a sum.
  enum class Memory { ones, input, output, scratch };
  Memory memory = Memory::ones;
  /// The number of the input or output, or the byte at which a piece of scratch memory starts.
  Index which = 0;
  Index row_stride = 0;
  Index column_stride = 0;
  DType dtype = DType::f32;
  Index offset = 0;

  MatrixPlace from(Index row, Index column) const {
    return {memory, which, row_stride, column_stride, dtype, offset + row * row_stride + column * column_stride};
  }
  MatrixPlace transposed() const { return {memory, which, column_stride, row_stride, dtype, offset}; }
  void* in(const Arguments& arguments) const;
};

/// c = a·b, with a [m,k] and b [k,n].
class MatrixProduct {
 public:
  struct Sizes {
    Index m;
    Index k;
    Index n;
  };
  MatrixProduct(const Machine& machine, ScratchLayout& scratch, const Sizes& sizes, const MatrixPlace& a,
                const MatrixPlace& b, const MatrixPlace& c, bool accumulates);

  void run(const Arguments& arguments) const;

 private:
  MatrixPlace a_;
  MatrixPlace b_;
  MatrixPlace c_;
  std::unique_ptr<Plan> plan_;
  ScratchLayout::Piece<std::byte> scratch_;
};

}  // namespace ranvier::detail::cpu
