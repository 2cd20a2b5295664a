"""Ops that take a tensor of indices along one axis. An index out of range is an error."""

from typing import Any

import ranvier as rv
from ranvier.torch._rules.rule import F32, I64, Call, Tensor, along, aten, converted, is_one, require, rule
from ranvier.torch._rules.tensors import choice, count_of, filled, in_shape, is_empty, spread, widened, with_an_axis

# An f32 holds every integer up to this.
_EXACT = 2**24
# Sorting takes 30 ns for each index, ten times what PyTorch's scatter does. For this many, that is 0.1 ms.
_MOST_SORTED = 4096


@rule(aten.embedding.default, float64=True)
def embedding(call: Call, weight: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return rv.embedding(indices, weight)


@rule(aten.embedding_dense_backward.default)
def embedding_backward(
    call: Call, gradient: Tensor, indices: Tensor, rows: Any, padding_index: int, by_frequency: bool
) -> Tensor:
    like = spread(0, call.dtype, call.shape)
    sums = rv.embedding_backward(gradient, indices, like, padding_index=None if padding_index < 0 else padding_index)
    if not by_frequency:
        return sums
    count, wide = count_of(indices.shape), widened(call.dtype)
    uses = rv.index_add(spread(0, I64, [rows]), indices.reshape([count]), spread(1, I64, [count]))
    return converted(converted(sums, wide) / rv.clip(converted(uses, wide), min=1).unsqueeze(1), call.dtype)


@rule(aten.index_select.default, float64=True)
def index_select(call: Call, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    return in_shape(rv.index_select(with_an_axis(x), with_an_axis(indices), axis=axis), call.shape)


@rule(aten.index_add.default)
def index_add(call: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor, alpha: Any = 1) -> Tensor:
    return in_shape(rv.index_add(*map(with_an_axis, (x, indices, source)), axis=axis, alpha=alpha), call.shape)


@rule(aten.gather.default, float64=True)
def gather(call: Call, x: Tensor, axis: int, indices: Tensor, sparse_grad: bool = False) -> Tensor:
    if is_empty(indices.shape):
        return filled(call, 0)
    return in_shape(rv.gather(with_an_axis(x), with_an_axis(indices), axis=axis), call.shape)


@rule(aten.scatter_add.default)
def scatter_add(call: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor) -> Tensor:
    if is_empty(indices.shape):
        return rv.copy(x)
    return in_shape(rv.scatter_add(*map(with_an_axis, (x, indices, source)), axis=axis), call.shape)


def last_writers(indices: Tensor, axis: int, shape: list[Any]) -> Tensor:
    """For each place of this shape, 1 + the position of the last index that names it, or 0.

    Our ops only add to a place. So the indices are sorted, and of equal ones all but the last add nothing.
    """
    zeros, length, places = spread(0, I64, shape), indices.shape[axis], shape[axis]
    indices = converted(indices, I64)
    if is_one(length):
        return rv.scatter_add(zeros, indices, spread(1, I64, indices.shape), axis=axis)
    count = count_of(indices.shape)
    require(not isinstance(count, int) or count <= _MOST_SORTED, "PyTorch is faster at writing to so many indices")

    def order_of(keys: Tensor) -> Tensor:
        return rv.top_k(converted(keys, F32), k=length, axis=axis, largest=False)[1]

    if isinstance(places, int) and places <= _EXACT:
        order = order_of(indices)
    else:
        high = indices // _EXACT
        order = order_of(indices - high * _EXACT)
        order = rv.gather(order, order_of(rv.gather(high, order, axis=axis)), axis=axis)
    ordered = rv.gather(indices, order, axis=axis)
    following = rv.pad(along(ordered, axis, slice(1, None)), axes=axis, padding=0, padding_end=1, value=-1)
    return rv.scatter_add(zeros, ordered, choice(ordered == following, 0, order + 1, I64), axis=axis)


def is_named(indices: Tensor, axis: int, shape: list[Any]) -> Tensor:
    """For each place of this shape, whether an index names it."""
    return rv.scatter_add(spread(0, I64, shape), indices, spread(1, I64, indices.shape), axis=axis) != 0


@rule(aten.scatter.value)
def scatter_value(call: Call, x: Tensor, axis: int, indices: Tensor, value: Any) -> Tensor:
    if is_empty(indices.shape):
        return rv.copy(x)
    x = with_an_axis(x)
    return in_shape(choice(is_named(with_an_axis(indices), axis, list(x.shape)), value, x, x.dtype), call.shape)


@rule(aten.scatter.src)
def scatter(call: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor) -> Tensor:
    if is_empty(indices.shape):
        return rv.copy(x)
    x, indices, source = map(with_an_axis, (x, indices, source))
    axis %= x.ndim
    # On the other axes, the indices may reach only a corner.
    corner = x[tuple(slice(None if i == axis else size) for i, size in enumerate(indices.shape))]
    writers = last_writers(indices, axis, list(corner.shape))
    written = rv.where(writers != 0, rv.gather(source, rv.maximum(writers - 1, converted(0, I64)), axis=axis), corner)
    if not all(
        isinstance(a, int) and isinstance(b, int) and a == b for a, b in zip(x.shape, corner.shape, strict=True)
    ):
        written = rv.slice_scatter(x, written, starts=[0] * x.ndim, stops=corner.shape)
    return in_shape(written, call.shape)


def on_axis(vector: Tensor, axis: int, rank: int) -> Tensor:
    return vector.reshape([vector.shape[0]] + [1] * (rank - 1 - axis % rank))


def with_rows_replaced(x: Tensor, axis: int, indices: Tensor, source: Tensor) -> Tensor:
    if is_empty(indices.shape):
        return rv.copy(x)
    writers = last_writers(indices, 0, [x.shape[axis]])
    rows = rv.index_select(source, rv.maximum(writers - 1, converted(0, I64)), axis=axis)
    return rv.where(on_axis(writers != 0, axis, x.ndim), rows, x)


@rule(aten.index_copy.default)
def index_copy(call: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor) -> Tensor:
    return in_shape(with_rows_replaced(with_an_axis(x), axis, with_an_axis(indices), with_an_axis(source)), call.shape)


def from_the_start(indices: Tensor, length: Any) -> Tensor:
    """A negative index counts from the end. One that is out of range stays so."""
    require(indices.dtype.kind == "i" and indices.dtype.itemsize >= 4, "an index is a mask")
    indices = converted(indices, I64)
    return rv.where(indices < 0, indices + length, indices)


def is_filled(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """Broadcast to x, whether `index_fill` writes each element."""
    length = x.shape[axis]
    return on_axis(is_named(from_the_start(with_an_axis(indices), length), 0, [length]), axis, x.ndim)


@rule(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_fill(call: Call, x: Tensor, axis: int, indices: Tensor, value: Any) -> Tensor:
    x = with_an_axis(x)
    return in_shape(choice(is_filled(x, axis, indices), value, x, x.dtype), call.shape)
