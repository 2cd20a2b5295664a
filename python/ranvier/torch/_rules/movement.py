"""Ops that copy elements."""

from typing import Any

from torch.fx.node import map_arg

import ranvier as rv
from ranvier.torch._nodes import expression, shape_of, strides_of, value_of
from ranvier.torch._rules.rule import Call, Tensor, aten, converted, require, rule


@rule(aten.clone.default, aten._to_copy.default, aten.lift_fresh_copy.default, float64=True)
def clone(call: Call, x: Tensor, **_: Any) -> Tensor:
    return rv.copy(x) if x.dtype == call.dtype else rv.cast(x, dtype=call.dtype)


@rule(aten.copy.default, float64=True)
def copy(call: Call, _destination: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return rv.copy(converted(source, call.dtype).broadcast_to(call.shape))


@rule(aten.cat.default, float64=True)
def cat(call: Call, tensors: list[Tensor], axis: int = 0) -> Tensor:
    # A tensor of shape [0] may stand among those of any rank.
    rank = len(call.shape)
    return rv.concat([converted(x, call.dtype) for x in tensors if x.ndim == rank], axis=axis)


@rule(aten.select_backward.default, float64=True)
def select_backward(call: Call, gradient: Tensor, _shape: Any, axis: int, index: int) -> Tensor:
    length = call.shape[axis]
    before = index % length
    return rv.pad(gradient.unsqueeze(axis), axes=axis, padding=before, padding_end=length - before - 1)


@rule(aten.slice_backward.default, float64=True)
def slice_backward(call: Call, gradient: Tensor, _shape: Any, axis: int, start: int, stop: int, step: int) -> Tensor:
    zeros = rv.zeros((), call.dtype).broadcast_to(call.shape)
    return rv.slice_scatter(zeros, gradient, axes=axis, starts=start, stops=stop, steps=step)


@rule(aten.as_strided_scatter.default, float64=True)
def as_strided_scatter(call: Call, x: Tensor, source: Tensor, shape: Any, strides: Any, offset: Any = None) -> Tensor:
    """The gradient of an `as_strided` that reshapes a vector writes all of it."""
    whole = value_of(call.node.args[0])
    sizes, steps = ([expression(n) for n in map_arg(call.node.args[i], value_of)] for i in (2, 3))
    expected = 1
    for size, step in zip(reversed(sizes), reversed(steps), strict=True):
        require(size == 1 or step == expected, "it writes memory by its strides")
        expected *= size
    starts = offset is None or (isinstance(offset, int) and offset == 0)
    covers = shape_of(whole) == (expected,) and strides_of(whole) == (1,) and expression(whole.storage_offset()) == 0
    require(starts and covers, "it writes memory by its strides")
    return source.reshape(call.shape)
