"""PyTorch's counterpart of the sparse products, through the dense matrix that the entries add up to."""

import math

import numpy as np
import torch
from oracle_draws import backward, leaf

import ranvier


def sparse_matmul(draw):
    shape, entries = (draw.size(), draw.size()), draw.randint(0, 200)
    index_type = draw.choice([np.int32, np.int64])
    places = [draw.integers([entries], 0, size - 1, index_type) for size in shape]
    given = list(places)
    layout = draw.choice(["csr", "csc", "coo"])
    if layout != "coo":
        axis = ["csr", "csc"].index(layout)
        places[axis] = np.sort(places[axis])
        given[axis] = draw.laid_out(np.searchsorted(places[axis], np.arange(shape[axis] + 1)).astype(index_type))
    values, left = draw.floats([entries]), draw.chance()
    width = [] if draw.chance(0.2) else [draw.size()]
    dense = draw.floats([shape[1], *width] if left else [*width, shape[0]])

    their_values, their_dense = leaf(values), leaf(dense)
    whole = torch.zeros(shape, dtype=torch.float64).index_put(tuple(map(leaf, places)), their_values, accumulate=True)
    y = whole @ their_dense if left else their_dense @ whole
    dy = backward(draw, y)

    matrix = ranvier.sparse.Matrix(values, *given, shape, layout)
    order = slice(None, None, 1 if left else -1)
    operands = (matrix, dense)[order]
    draw.expect_close(ranvier.sparse.matmul(*operands), y, 0.3 * math.sqrt(entries / shape[0 if left else 1]))
    grad_values, grad_dense = ranvier.sparse.matmul_backward(dy, *operands)[order]
    draw.expect_close(grad_values, their_values.grad, 0.3)
    draw.expect_close(grad_dense, their_dense.grad, 0.3 * math.sqrt(entries / shape[1 if left else 0]))


COUNTERPARTS = {sparse_matmul: (40, ["sparse_matmul", "sparse_matmul_backward_values"])}
