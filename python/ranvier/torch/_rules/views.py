"""Ops that show the same memory in another shape."""

from typing import Any

import ranvier as rv
from ranvier.torch._nodes import expression, root_of, same_layout, value_of
from ranvier.torch._rules.rule import Call, Tensor, along, aten, converted, require, rule


@rule(aten.alias.default, aten.detach.default, aten.lift_fresh.default, float64=True)
def alias(call: Call, x: Tensor) -> Tensor:
    return x


@rule(aten.view.default, aten._unsafe_view.default, float64=True)
@rule(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims, float64=True)
def reshape(call: Call, x: Tensor, *_: Any) -> Tensor:
    return x.reshape(call.shape)


@rule(aten.unsqueeze.default, float64=True)
def unsqueeze(call: Call, x: Tensor, axis: int) -> Tensor:
    return x.unsqueeze(axis)


@rule(aten.expand.default, float64=True)
def expand(call: Call, x: Tensor, *_: Any, implicit: bool = False) -> Tensor:
    return x if same_layout(value_of(call.node), value_of(call.node.args[0])) else x.broadcast_to(call.shape)


@rule(aten.permute.default, float64=True)
def permute(call: Call, x: Tensor, axes: list[int]) -> Tensor:
    return x.permute(axes)


@rule(aten.transpose.int, aten.t.default, float64=True)
def transpose(call: Call, x: Tensor, a: int = 0, b: int = 1) -> Tensor:
    return x if x.ndim < 2 else x.transpose(a, b)


@rule(aten.select.int, float64=True)
def select(call: Call, x: Tensor, axis: int, index: int) -> Tensor:
    return along(x, axis, index)


@rule(aten.slice.Tensor, float64=True)
def slice_(call: Call, x: Tensor, axis: int = 0, start: Any = None, stop: Any = None, step: int = 1) -> Tensor:
    return along(x, axis, slice(start, stop, step))


@rule(aten.split.Tensor, aten.split_with_sizes.default, float64=True)
def split(call: Call, x: Tensor, _sizes: Any, axis: int = 0) -> list[Tensor]:
    parts, start = [], 0
    for index in range(len(value_of(call.node))):
        stop = start + call.shape_at(index)[axis]
        parts.append(along(x, axis, slice(start, stop)))
        start = stop
    return parts


@rule(aten.unbind.int, float64=True)
def unbind(call: Call, x: Tensor, axis: int = 0) -> list[Tensor]:
    return [along(x, axis, index) for index in range(len(value_of(call.node)))]


@rule(aten.as_strided.default, float64=True)
def as_strided(call: Call, x: Tensor, *_: Any) -> Tensor:
    """A traced tensor has no strides. Pooling uses this op only to change those of axes of size 1."""
    before, after = value_of(call.node.args[0]), value_of(call.node)
    same_start = expression(before.storage_offset()) == expression(after.storage_offset())
    require(same_start and same_layout(before, after), "it reads memory by its strides")
    return x


@rule(aten.copy_.default, float64=True)
def write(call: Call, destination: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    """The one op that is not functional: it ends a graph that changes an input."""
    if source is destination:
        return destination
    overlaps = root_of(call.node.args[0]) is root_of(call.node.args[1])
    source = converted(source, destination.dtype)
    destination[...] = rv.copy(source) if overlaps else source
    return destination
