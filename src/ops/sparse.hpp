// A sparse product with the sparse matrix on the left, which is how references and plans see every one.
#pragma once

#include <array>
#include <ranvier/ops/sparse.hpp>

#include "core/record.hpp"

namespace ranvier::detail {

/// The places of the forward op's inputs. The backward op has the output's gradient before them.
enum SparseInput : std::size_t { sparse_dense, sparse_values, sparse_rows, sparse_columns };

/// One of the two tensors that say where the entries are.
struct SparseAxis {
  std::size_t input;
  /// Of the matrix, along this axis.
  Index size;
  bool compressed;

  /// These throw `invalid_data` unless the element at `position` is in range.
  void check_index(Index position, Index index) const;
  void check_offset(Index position, Index offset, Index previous, Index entries) const;
};

/// dense·sparse is the transpose of sparseᵀ·denseᵀ.
struct SparseProduct {
  explicit SparseProduct(const SparseMatmul& options);

  /// The dense operand or the result as a matrix, of which `summed` or `kept` counts the rows.
  TensorSpec as_matrix(const TensorSpec& spec) const;

  SparseAxis kept;
  SparseAxis summed;
  bool transposed;
};

}  // namespace ranvier::detail
