"""Products with SciPy's sparse matrices and arrays, or with a `Matrix` of your own tensors.

CSR, CSC and COO are read without a copy; SciPy converts its other formats to CSR. SciPy itself is never imported.
If the dense operand is on a GPU, the matrix is copied there by each call, unless it is a `Matrix` of tensors there.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ranvier import _core, _ops
from ranvier._core import Tensor
from ranvier._types import TensorLike

__all__ = ["Matrix", "matmul", "matmul_backward"]


@dataclass(frozen=True, eq=False)
class Matrix:
    """Entry e adds values[e] at (rows[e], columns[e]). In "csr" `rows` holds offsets, and in "csc" `columns`."""

    values: TensorLike
    rows: TensorLike
    columns: TensorLike
    shape: tuple[int, int]
    format: Literal["csr", "csc", "coo"] = "csr"

    @staticmethod
    def from_scipy(matrix: Any) -> Matrix:
        """Over the same memory. Unsorted and repeated entries stay as they are."""
        if len(matrix.shape) != 2:
            raise ValueError(f"a sparse matrix has two axes, but this one's shape is {matrix.shape}")
        if matrix.format == "coo":
            return Matrix(matrix.data, matrix.row, matrix.col, matrix.shape, "coo")
        if matrix.format == "csc":
            return Matrix(matrix.data, matrix.indices, matrix.indptr, matrix.shape, "csc")
        matrix = matrix.tocsr()
        return Matrix(matrix.data, matrix.indptr, matrix.indices, matrix.shape, "csr")

    def transpose(self) -> Matrix:
        """Over the same tensors."""
        opposite: dict[str, Literal["csr", "csc", "coo"]] = {"csr": "csc", "csc": "csr"}
        shape = self.shape[1], self.shape[0]
        return Matrix(self.values, self.columns, self.rows, shape, opposite.get(self.format, self.format))


def _operands(a: Any, b: Any) -> tuple[Tensor, Matrix, Literal["left", "right"]]:
    """The dense operand, the sparse one, and its side."""
    is_sparse = [isinstance(operand, Matrix) or hasattr(operand, "tocsr") for operand in (a, b)]
    if sum(is_sparse) != 1:
        raise TypeError(f"exactly one operand must be sparse, but they are {type(a).__name__} and {type(b).__name__}")
    given, dense = (a, _core.asarray(b)) if is_sparse[0] else (b, _core.asarray(a))
    matrix = given if isinstance(given, Matrix) else Matrix.from_scipy(given)
    values, rows, columns = (
        _core.asarray(x, engine=dense.engine) for x in (matrix.values, matrix.rows, matrix.columns)
    )
    if values.dtype != dense.dtype and (np.float64 in (values.dtype, dense.dtype) or values.dtype.kind in "iub"):
        values = _ops.cast(values, dtype="f64" if dense.dtype == np.float64 else "f32")
    return dense, Matrix(values, rows, columns, matrix.shape, matrix.format), "left" if is_sparse[0] else "right"


def matmul(a: Any, b: Any, *, out: TensorLike | None = None) -> Tensor:
    """a·b, where one is sparse and the other a dense matrix or vector, whose type the result has.

    Values of f64, which is SciPy's default, or of integers are cast to f32 unless the dense operand is f64.
    """
    dense, m, side = _operands(a, b)
    return _ops.sparse_matmul(dense, m.values, m.rows, m.columns, shape=m.shape, format=m.format, side=side, out=out)


def matmul_backward(grad_output: TensorLike, a: Any, b: Any) -> tuple[Tensor, Tensor]:
    """The gradients of `matmul(a, b)` with respect to a and b. The sparse one's is a vector, in its values' order."""
    dense, m, side = _operands(a, b)
    of_values = _ops.sparse_matmul_backward_values(
        grad_output, dense, m.values, m.rows, m.columns, shape=m.shape, format=m.format, side=side
    )
    if side == "left":
        return of_values, matmul(m.transpose(), grad_output)
    return matmul(grad_output, m.transpose()), of_values
