"""Ops that copy elements."""

import math
from typing import Any, Literal

import torch
from torch.fx.node import map_arg

import ranvier as rv
from ranvier.torch._nodes import expression, is_in_order, shape_of, strides_of, value_of
from ranvier.torch._rules.rule import Call, Tensor, along, aten, converted, is_one, require, rule
from ranvier.torch._rules.tensors import choice, count_of, counting, filled, in_shape, is_empty, spread


@rule(aten.clone.default, aten._to_copy.default, aten.lift_fresh_copy.default, float64=True)
@rule(torch.ops.prims.convert_element_type.default, float64=True)
def clone(call: Call, x: Tensor, *_: Any, **_options: Any) -> Tensor:
    return rv.copy(x) if x.dtype == call.dtype else converted(x, call.dtype)


@rule(aten.copy.default, float64=True)
def copy(call: Call, _destination: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return filled(call, source)


@rule(aten.cat.default, float64=True)
def cat(call: Call, tensors: list[Tensor], axis: int = 0) -> Tensor:
    if is_empty(call.shape):
        return filled(call, 0)
    # A tensor of shape [0] may stand among those of any rank.
    rank = len(call.shape)
    return rv.concat([converted(x, call.dtype) for x in tensors if x.ndim == rank], axis=axis)


@rule(aten.stack.default, float64=True)
def stack(call: Call, tensors: list[Tensor], axis: int = 0) -> Tensor:
    return cat(call, [x.unsqueeze(axis) for x in tensors], axis)


@rule(aten.flip.default, float64=True)
def flip(call: Call, x: Tensor, axes: list[int]) -> Tensor:
    for axis in axes if x.ndim else ():
        x = along(x, axis, slice(None, None, -1))
    return rv.copy(x)


@rule(aten.roll.default, float64=True)
def roll(call: Call, x: Tensor, shifts: list[Any], axes: list[int] | None = None) -> Tensor:
    if is_empty(x.shape):
        return rv.copy(x)
    x = x if axes else x.reshape([count_of(x.shape)])
    for shift, axis in zip(shifts, axes or [0], strict=True):
        cut = x.shape[axis] - shift % x.shape[axis]
        x = rv.concat([along(x, axis, slice(cut, None)), along(x, axis, slice(cut))], axis=axis)
    return in_shape(x, call.shape)


@rule(aten.repeat.default, float64=True)
def repeat(call: Call, x: Tensor, repeats: list[Any]) -> Tensor:
    x = in_shape(x, [1] * (len(repeats) - x.ndim) + list(x.shape))
    for axis, times in reversed(list(enumerate(repeats))):
        if not is_one(times) and not is_one(x.shape[axis]):
            before, (size, *after) = x.shape[:axis], x.shape[axis:]
            x = x.unsqueeze(axis).broadcast_to([*before, times, size, *after]).reshape([*before, times * size, *after])
    return filled(call, x)


@rule(aten.tril.default, aten.triu.default, float64=True)
def triangle(call: Call, x: Tensor, diagonal: Any = 0) -> Tensor:
    rows, columns = counting(x.shape[-2]).unsqueeze(1) + diagonal, counting(x.shape[-1])
    return choice(columns <= rows if call.node.target is aten.tril.default else columns >= rows, x, 0, x.dtype)


@rule(aten.pixel_shuffle.default, aten.pixel_unshuffle.default, float64=True)
def shuffle_pixels(call: Call, x: Tensor, factor: int) -> Tensor:
    ours = rv.depth_to_space if call.node.target is aten.pixel_shuffle.default else rv.space_to_depth
    images = in_shape(x, [count_of(x.shape[:-3]), *x.shape[-3:]])
    return in_shape(ours(images, block_size=factor, order="column_row_depth"), call.shape)


@rule(aten.channel_shuffle.default, float64=True)
def shuffle_channels(call: Call, x: Tensor, groups: int) -> Tensor:
    return rv.channel_shuffle(x, groups=groups)


def padding_options(padding: list[Any]) -> dict[str, Any]:
    """PyTorch lists a pair for each axis, from the last."""
    return {"padding": padding[-2::-2], "padding_end": padding[::-2]}


@rule(aten.constant_pad_nd.default, float64=True)
def pad_with_constant(call: Call, x: Tensor, padding: list[Any], value: float = 0) -> Tensor:
    if not padding:
        return rv.copy(x)
    require(isinstance(value, int | float), "the value is not a fixed number")
    element = converted(value, x.dtype).item()
    require(not isinstance(element, int) or float(element) == element, "the value is too long an integer")
    return rv.pad(x, value=float(element), **padding_options(padding))


def register_padding(name: str, mode: Literal["reflect", "replicate"]) -> None:
    @rule(getattr(aten, name).default)
    def pad(call: Call, x: Tensor, padding: list[Any]) -> Tensor:
        return rv.pad(x, mode=mode, **padding_options(padding))

    @rule(getattr(aten, f"{name}_backward").default)
    def pad_backward(call: Call, gradient: Tensor, x: Tensor, padding: list[Any]) -> Tensor:
        return rv.pad_backward(gradient, x, mode=mode, **padding_options(padding))


for rank in (1, 2, 3):
    register_padding(f"reflection_pad{rank}d", "reflect")
    register_padding(f"replication_pad{rank}d", "replicate")


@rule(aten.slice_scatter.default, float64=True)
def slice_scatter(
    call: Call, x: Tensor, source: Tensor, axis: int = 0, start: Any = None, stop: Any = None, step: Any = 1
) -> Tensor:
    start, stop = 0 if start is None else start, x.shape[axis] if stop is None else stop
    return rv.slice_scatter(x, converted(source, x.dtype), axes=axis, starts=start, stops=stop, steps=step)


@rule(aten.slice_backward.default, float64=True)
def slice_backward(call: Call, gradient: Tensor, _shape: Any, *window: Any) -> Tensor:
    return slice_scatter(call, spread(0, call.dtype, call.shape), gradient, *window)


@rule(aten.select_scatter.default, float64=True)
def select_scatter(call: Call, x: Tensor, source: Tensor, axis: int, index: Any) -> Tensor:
    start = index % x.shape[axis]
    return slice_scatter(call, x, source.unsqueeze(axis), axis, start, start + 1)


@rule(aten.select_backward.default, float64=True)
def select_backward(call: Call, gradient: Tensor, _shape: Any, axis: int, index: Any) -> Tensor:
    length = call.shape[axis]
    before = index % length
    return rv.pad(gradient.unsqueeze(axis), axes=axis, padding=before, padding_end=length - before - 1)


@rule(aten.as_strided_scatter.default, float64=True)
def as_strided_scatter(call: Call, x: Tensor, source: Tensor, shape: Any, strides: Any, offset: Any = None) -> Tensor:
    """Only for a window that shows the whole tensor in order, as those do that pooling takes."""
    whole = value_of(call.node.args[0])
    sizes, steps = ([expression(n) for n in map_arg(call.node.args[i], value_of)] for i in (2, 3))
    starts = offset is None or (isinstance(offset, int) and offset == 0)
    ordered = is_in_order(sizes, steps) and is_in_order(shape_of(whole), strides_of(whole))
    covers = math.prod(sizes) == math.prod(shape_of(whole)) and expression(whole.storage_offset()) == 0
    require(starts and ordered and covers, "it writes memory by its strides")
    return source.reshape(call.shape)
