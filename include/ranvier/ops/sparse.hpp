// Products of a sparse matrix and a dense one.
#pragma once

#include <ranvier/op.hpp>

namespace ranvier {

/// Whether `rows`, `columns` or neither is compressed into offsets.
enum class SparseFormat { csr, csc, coo };

/// A matrix of `shape` that is 0 but for its entries: entry e adds values[e] at (rows[e], columns[e]). As in SciPy,
/// they may come in any order, and those at one place add up. In `csr`, `rows` has instead an ascending offset for each
/// row and one more: row r has the entries from rows[r] up to rows[r + 1], and any others are ignored. In `csc`,
/// `columns` has. Both are i32 or i64, and an index or offset out of range is an error.
struct SparseMatrix {
  Tensor values;
  Tensor rows;
  Tensor columns;
  Dims shape;
  SparseFormat format = SparseFormat::csr;

  /// Over the same tensors.
  RANVIER_API SparseMatrix transpose() const;
};

enum class Side { left, right };

/// y = sparse·dense, or dense·sparse if the sparse matrix's `side` is `right`. `dense` is a matrix or a vector, and the
/// result has its type and rank. Only entries are multiplied, so a NaN that meets none is not passed on. The inputs are
/// dense, values, rows and columns. The gradient of `dense` is the same product of the transposed sparse matrix with
/// the output's gradient.
struct SparseMatmul {
  static constexpr std::string_view op_name = "sparse_matmul";
  Dims shape{};
  SparseFormat format = SparseFormat::csr;
  Side side = Side::left;
};
inline Tensor matmul(const SparseMatrix& a, const Tensor& b) {
  return call(SparseMatmul{a.shape, a.format, Side::left}, {b, a.values, a.rows, a.columns})[0];
}
inline Tensor matmul(const Tensor& a, const SparseMatrix& b) {
  return call(SparseMatmul{b.shape, b.format, Side::right}, {a, b.values, b.rows, b.columns})[0];
}

/// The gradient of `forward` with respect to the sparse matrix's values, which give only the result's type.
struct SparseMatmulBackwardValues {
  static constexpr std::string_view op_name = "sparse_matmul_backward_values";
  SparseMatmul forward{};
};
inline Tensor sparse_matmul_backward_values(const Tensor& grad_output, const Tensor& dense, const SparseMatrix& sparse,
                                            Side side = Side::left) {
  return call(SparseMatmulBackwardValues{{sparse.shape, sparse.format, side}},
              {grad_output, dense, sparse.values, sparse.rows, sparse.columns})[0];
}

}  // namespace ranvier
