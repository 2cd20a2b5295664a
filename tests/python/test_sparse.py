"""SciPy's matrices as operands, with SciPy as the judge."""

import numpy as np
import pytest
import scipy.sparse

import ranvier

NUMBERS = np.random.default_rng(0)


def dense(*shape):
    return NUMBERS.uniform(-1, 1, shape).astype(np.float32)


def expect_both_products(matrix):
    right, left = dense(matrix.shape[1], 37), dense(21, matrix.shape[0])
    with ranvier.Stream(ranvier.Engine(strict=True)):
        np.testing.assert_allclose(ranvier.sparse.matmul(matrix, right).numpy(), matrix @ right, atol=1e-5)
        np.testing.assert_allclose(ranvier.sparse.matmul(left, matrix).numpy(), left @ matrix, atol=1e-5)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_format_multiplies_on_either_side(layout, dtype):
    expect_both_products(scipy.sparse.random(30, 50, 0.2, layout, dtype, 1))


def test_unsorted_and_repeated_entries_add_up():
    values = np.array([1, 2, 4, 8, 16])
    expect_both_products(scipy.sparse.csr_array((values, [2, 0, 2, 1, 1], [0, 3, 3, 5]), (3, 4)))
    expect_both_products(scipy.sparse.coo_array((values, ([2, 0, 2, 2, 0], [3, 1, 3, 0, 1])), (3, 4)))


@pytest.mark.parametrize(
    ("rows", "columns", "layout", "message"),
    [
        ([0, 1, 2], [0, 3], "csr", r"columns\[1\] is 3, but the sparse matrix has 3 columns"),
        ([0, 1, 2], [-1, 0], "csr", r"columns\[0\] is -1"),
        ([0, 2, 1], [0, 1], "csr", r"rows\[2\] is 1, but offsets must ascend"),
        ([0, 1, 3], [0, 1], "csr", r"rows\[2\] is 3, .* at most 2, the number of values"),
        ([0, 2], [0, 1], "coo", r"rows\[1\] is 2, but the sparse matrix has 2 rows"),
        ([0, 1], [0, 1, 2], "csc", r"columns have shape \[3\], but must be \[4\]"),
    ],
)
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_bad_indices_are_named_and_nothing_is_written(rows, columns, layout, message, index_type):
    matrix = ranvier.sparse.Matrix(dense(2), np.array(rows, index_type), np.array(columns, index_type), (2, 3), layout)
    out = np.full((2, 5), 7, np.float32)
    with pytest.raises(ValueError, match=message):
        ranvier.sparse.matmul(matrix, dense(3, 5), out=out)
    assert (out == 7).all()
    with pytest.raises(ValueError, match=message):
        ranvier.sparse.matmul_backward(dense(2, 5), matrix, dense(3, 5))


def test_a_nan_that_meets_no_entry_is_not_passed_on():
    matrix = scipy.sparse.csr_array(np.array([[0, 2]], np.float32))
    assert ranvier.sparse.matmul(matrix, np.array([np.nan, 3], np.float32)).numpy().tolist() == [6]


def test_a_dense_operand_too_large_for_the_cache_and_a_very_long_row():
    size = 300_000
    rows = np.concatenate([np.zeros(size, np.int32), NUMBERS.integers(1, 100, 5000, np.int32)])
    columns = NUMBERS.integers(0, size, rows.size, np.int32)
    matrix = scipy.sparse.coo_array((np.abs(dense(rows.size)), (rows, columns)), (100, size))
    right = np.abs(dense(size, 20))
    expected = matrix.astype(np.float64) @ right
    np.testing.assert_allclose(ranvier.sparse.matmul(matrix, right).numpy(), expected, rtol=2e-6)


def test_one_operand_must_be_sparse():
    with pytest.raises(TypeError, match="exactly one operand must be sparse, but they are ndarray and ndarray"):
        ranvier.sparse.matmul(dense(2, 2), dense(2, 2))
