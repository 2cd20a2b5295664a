// A matmul or a dense layer as a batch of strided matrices, and the way its results reach the output. Every matmul plan
// starts here.
#pragma once

#include "cpu/kernels/transpose.hpp"
#include "cpu/plans/fusion.hpp"

namespace ranvier::detail::cpu {

class MatmulLayout {
 public:
  explicit MatmulLayout(const Problem& problem);

  struct Operand {
    Dims batch_strides;
    Index row_stride = 0;
    Index column_stride = 0;
    DType dtype = DType::none;

    AnyMatrix at(AnyFloats data, const Dims& batch_index, Index row, Index column) const {
      return {data + offset(batch_index, row, column), row_stride, column_stride};
    }
    AnyMatrix at(const void* data, const Dims& batch_index, Index row, Index column) const {
      return at({data, dtype}, batch_index, row, column);
    }
    Index offset(const Dims& batch_index, Index row, Index column) const {
      return offset_of(batch_index, batch_strides) + row * row_stride + column * column_stride;
    }
  };

  /// Batch axes that share B and continue the rows of A and C are counted in `m` instead.
  Dims batch;
  Index m;
  Index k;
  Index n;
  Operand a;
  Operand b;
  Operand c;
  Operand bias;
  /// Whether the bias is a contiguous row for all rows, which a kernel can add. Any other is `other_bias()`.
  bool row_bias = false;

  int other_bias() const { return has_bias_ && !row_bias ? 2 : -1; }
  /// The floats that `bias_at` needs to widen so many columns.
  Index bias_floats(Index columns) const { return row_bias && is_narrow_float(bias.dtype) ? columns : 0; }
  /// Some columns of a row bias as f32, or null.
  const float* bias_at(const Arguments& arguments, const Dims& batch_index, Range columns, float* buffer,
                       const TransposeKernels& copies) const;
  /// Applies `epilogue` to a block of results, whose columns are contiguous.
  void run_epilogue(const TileEpilogue& epilogue, const Arguments& arguments, Strided<float> values,
                    const Dims& batch_index, Range rows, Range columns) const;

 private:
  bool has_bias_;
  bool has_columns_;
  /// The output's axes that `m` runs over.
  Dims row_shape_;
};

}  // namespace ranvier::detail::cpu
