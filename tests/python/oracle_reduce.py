"""PyTorch's counterparts of the reductions, top_k and cumulative_sum."""

import math

import numpy as np
import torch
from oracle_draws import backward, leaf

import ranvier

INTEGERS = [np.bool_, np.uint8, np.int8, np.int16, np.int32, np.int64]


def reduction_of(draw, x):
    """Our options, and PyTorch's."""
    axes = draw.axes(x.ndim) if x.ndim and draw.chance(0.8) else []
    options = draw.options(axes=axes, keep_dims=draw.chance())
    return options, {"dim": axes or list(range(x.ndim)), "keepdim": options["keep_dims"]}


def whole_numbers(draw, shape):
    dtype = draw.choice(INTEGERS)
    return draw.integers(shape, 0 if dtype in (np.bool_, np.uint8) else -100, 1 if dtype is np.bool_ else 100, dtype)


def with_ties(draw, shape):
    """Floats of which some may be equal, infinite or NaN."""
    x = draw.integers(shape, -2, 2, draw.dtype) if draw.chance() else draw.floats(shape)
    for special in (np.nan, np.inf, -np.inf, -0.0):
        if draw.chance(0.3):
            x[draw.numbers.random(x.shape) < 0.05] = special
    return x


def flattened(x, dim, keepdim):
    """With the axes as one last one, and the shape of the result."""
    axes = sorted(axis % x.dim() for axis in dim)
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdim or axis not in axes]
    kept = [axis for axis in range(x.dim()) if axis not in axes]
    return x.permute(kept + axes).reshape(math.prod(shape), -1), shape


def sums_and_products(draw):
    x = draw.floats(draw.shape())
    ours, theirs = reduction_of(draw, x)
    y = leaf(x).sum(**theirs)
    terms = x.size // y.numel()
    draw.expect_close(ranvier.sum(x, **ours), y, 0.5 * math.sqrt(terms))
    draw.expect_close(ranvier.mean(x, **ours), leaf(x).mean(**theirs), 0.5 / math.sqrt(terms))
    correction = draw.choice([0, 0.5, 1]) if terms > 1 else 0
    shifted = np.asarray(x + draw.dtype(draw.choice([0, 100])))
    y = leaf(shifted).var(correction=correction, **theirs)
    draw.expect_close(ranvier.variance(shifted, correction=correction, **ours), y, 0.1)

    factors = draw.floats(x.shape, 0.95, 1.05)
    factors[draw.numbers.random(x.shape) < 0.3] *= -1
    lines, shape = flattened(leaf(factors), **theirs)
    draw.expect_close(ranvier.product(factors, **ours), lines.prod(1).reshape(shape))

    numbers = whole_numbers(draw, x.shape)
    draw.expect_equal(ranvier.sum(numbers, **ours), leaf(numbers).sum(**theirs))
    if draw.dtype is np.float32:  # Only kernels wrap around.
        lines, shape = flattened(leaf(numbers), **theirs)
        draw.expect_equal(ranvier.product(numbers, **ours), lines.prod(1).reshape(shape))


def extremes(draw):
    x = with_ties(draw, draw.shape()) if draw.chance(0.7) else whole_numbers(draw, draw.shape())
    ours, theirs = reduction_of(draw, x)
    their_x = leaf(x)
    low, high = their_x.amin(**theirs), their_x.amax(**theirs)
    found = (ranvier.min(x, **ours), ranvier.max(x, **ours), *ranvier.min_max(x, **ours))
    for result, expected in zip(found, (low, high, low, high), strict=True):
        assert result.numpy().dtype == x.dtype
        draw.expect_equal(result, expected)
    lines, shape = flattened(their_x, **theirs)
    for name in ("argmin", "argmax", "any", "all"):
        draw.expect_equal(getattr(ranvier, name)(x, **ours), getattr(lines, name)(1).reshape(shape))
    if x.dtype.kind == "f":
        draw.expect_equal(ranvier.abs_max(x, **ours), their_x.abs().amax(**theirs))


def vector_norm(draw):
    x = with_ties(draw, draw.shape()) if draw.chance(0.3) else draw.floats(draw.shape(), -30, 30)
    ours, theirs = reduction_of(draw, x)
    order = draw.choice([2, 2, 1, 0, 3, 0.5, 7.5, -1, -2.5, math.inf, -math.inf])
    draw.notes.append(f"order {order}")
    y = torch.linalg.vector_norm(leaf(x), order, **theirs)
    draw.expect_close(ranvier.vector_norm(x, order=order, **ours), y)
    if 0 < order < math.inf:  # oneDNN's four variants.
        epsilon, min_sum = draw.choice([(0.5, 0), (0, 20)])
        root = draw.chance()
        total = (leaf(x).abs().pow(order).sum(**theirs) + epsilon).clamp(min=min_sum)
        found = ranvier.vector_norm(x, order=order, epsilon=epsilon, min_sum=min_sum, root=root, **ours)
        draw.expect_close(found, total ** (1 / order) if root else total)


def top_k(draw):
    shape = draw.shape(1, 3)
    axis = draw.randrange(-len(shape), len(shape))
    shape[axis] *= draw.choice([1, 1, 20])
    x = with_ties(draw, shape)
    k = draw.randint(0, min(shape[axis], draw.choice([5, 2000])))
    options = draw.options(k=k, axis=axis, largest=draw.chance())
    values, indices = ranvier.top_k(x, **options)
    draw.expect_equal(values, leaf(x).topk(k, axis, options["largest"]).values)
    # PyTorch's own order of equal values is arbitrary.
    order = leaf(x).sort(stable=True, dim=axis, descending=options["largest"]).indices
    draw.expect_equal(indices, order.narrow(axis, 0, k))


def cumulative_sum(draw):
    shape = draw.shape(1)
    axis = draw.randrange(-len(shape), len(shape))
    options = draw.options(axis=axis, exclusive=draw.chance(), reverse=draw.chance())

    def theirs(x):
        x = x.flip(axis) if options["reverse"] else x
        y = x.cumsum(axis) - (x if options["exclusive"] else 0)
        return y.flip(axis) if options["reverse"] else y

    x, numbers = draw.floats(shape), whole_numbers(draw, shape)
    their_x = leaf(x)
    y = theirs(their_x)
    dy = backward(draw, y)
    draw.expect_close(ranvier.cumulative_sum(x, **options), y, 0.5)
    draw.expect_close(ranvier.cumulative_sum(dy, **options | {"reverse": not options["reverse"]}), their_x.grad, 0.5)
    draw.expect_equal(ranvier.cumulative_sum(numbers, **options), theirs(leaf(numbers)))


COUNTERPARTS = {
    cumulative_sum: (60, ["cumulative_sum"]),
    extremes: (120, ["abs_max", "all", "any", "argmax", "argmin", "max", "min", "min_max"]),
    sums_and_products: (100, ["mean", "product", "sum", "variance"]),
    top_k: (100, ["top_k"]),
    vector_norm: (120, ["vector_norm"]),
}
