"""Quantisation: the ops of a graph from PyTorch 2 Export, integer and weight-only products, and fake quantisation.

A Program's passes turn float ops between `dequantize` and `quantize` into 8-bit ops.
"""

import math
from typing import Any

import numpy as np
from torch.fx import Node

import ranvier as rv
from ranvier.torch._rules.rule import F32, Call, DType, Tensor, aten, converted, foreign_ops, is_float, require, rule

# From a `quantize` back to a `dequantize`, at most: an activation, a product, and the views around it.
_FUSED_DEPTH = 5


def decomposed(*names: str) -> list[Any]:
    return foreign_ops("torch.ao.quantization.fx._decomposed", *(f"quantized_decomposed.{name}" for name in names))


DEQUANTIZE_PER_TENSOR = decomposed("dequantize_per_tensor.default", "dequantize_per_tensor.tensor")
DEQUANTIZE_PER_CHANNEL = decomposed("dequantize_per_channel.default")


def _along(x: Tensor, like: Tensor, axis: int) -> Tensor:
    """One value for each channel, shaped to broadcast."""
    return x.reshape([-1] + [1] * (like.ndim - 1 - axis % like.ndim))


def _reciprocal(x: Tensor) -> Tensor:
    return rv.divide(converted(1, x.dtype), x)


def _levels(x: Tensor, inverse_scale: Any, zero_point: Any) -> Tensor:
    """Before clipping. PyTorch multiplies where our `quantize` divides, and so rounds some ties the other way."""
    return rv.round(converted(x, F32) * converted(inverse_scale, F32)) + converted(zero_point, F32)


def _quantized(call: Call, levels: Tensor, low: int, high: int) -> Tensor:
    require(call.dtype.itemsize <= 2 and not is_float(call.dtype), "it does not give integers of 8 or 16 bits")
    return rv.cast(rv.clip(levels, min=low, max=high), dtype=call.dtype)


def _follows_dequantize(node: Node, depth: int = _FUSED_DEPTH) -> bool:
    if node.target in DEQUANTIZE_PER_TENSOR:
        return True
    return depth > 0 and any(_follows_dequantize(source, depth - 1) for source in node.all_input_nodes)


@rule(*decomposed("quantize_per_tensor.default"))
def quantize(call: Call, x: Tensor, scale: float, zero_point: int, low: int, high: int, _dtype: Any) -> Tensor:
    require(scale != 0, "its scale is 0")
    limits = np.iinfo(call.dtype) if call.dtype in (np.int8, np.uint8) else None
    if limits is None or scale < 0 or not low <= zero_point <= high or not _follows_dequantize(call.node):
        return _quantized(call, _levels(x, 1 / scale, zero_point), low, high)
    # This is the form that is fused, into an op that rounds in its own way in any case.
    x = converted(x, F32)
    if (low, high) != (limits.min, limits.max):
        x = rv.clip(x, min=(low - zero_point) * scale, max=(high - zero_point) * scale)
    return rv.quantize(x, converted(scale, F32), converted(zero_point, call.dtype))


@rule(*decomposed("quantize_per_tensor.tensor"), float64=True)
def quantize_by_tensors(call: Call, x: Tensor, scale: Tensor, zero_point: Tensor, low: int, high: int, _: Any) -> Any:
    return _quantized(call, _levels(x, _reciprocal(scale.reshape(())), zero_point.reshape(())), low, high)


@rule(*decomposed("quantize_per_channel.default"))
def quantize_per_channel(call: Call, x: Tensor, scale: Tensor, zero_point: Tensor, axis: int, *rest: Any) -> Tensor:
    require(scale.dtype == F32, "its scales are not f32")
    return _quantized(call, _levels(x, _reciprocal(_along(scale, x, axis)), _along(zero_point, x, axis)), *rest[:2])


def _parameters(scale: Any, zero_point: Any, dtype: DType) -> tuple[Tensor, Tensor | None]:
    """Ours has a zero point of the values' type. One that the type cannot hold makes the results NaN."""
    scale = converted(scale, F32)
    if dtype == np.int32 or zero_point is None:
        require(zero_point is None or (isinstance(zero_point, int) and zero_point == 0), "i32 values have a zero point")
        return scale, None
    if isinstance(zero_point, int):
        require(np.iinfo(dtype).min <= zero_point <= np.iinfo(dtype).max, "its zero point is out of range")
    narrow = converted(zero_point, dtype)
    if isinstance(zero_point, Tensor):
        fits = converted(narrow, F32) == converted(zero_point, F32)
        scale = rv.where(fits, scale, converted(math.nan, F32))
    return scale, narrow


@rule(*DEQUANTIZE_PER_TENSOR, float64=True)
def dequantize(call: Call, x: Tensor, scale: Any, zero_point: Any, *_: Any, out_dtype: Any = None) -> Tensor:
    scale, zero_point = (n.reshape(()) if isinstance(n, Tensor) else n for n in (scale, zero_point))
    return rv.dequantize(x, *_parameters(scale, zero_point, x.dtype), output_dtype=call.dtype)


@rule(*DEQUANTIZE_PER_CHANNEL, float64=True)
def dequantize_per_channel(call: Call, x: Tensor, scale: Tensor, zero_point: Any, axis: int, *_: Any, **_o: Any) -> Any:
    return rv.dequantize(x, *_parameters(scale, zero_point, x.dtype), axis=axis, output_dtype=call.dtype)


@rule(*decomposed("dequantize_per_channel_group.default"))
def dequantize_per_group(call: Call, x: Tensor, scale: Any, zero_point: Any, *rest: Any) -> Tensor:
    group_size = rest[3] if len(rest) > 3 else 128
    scale, zero_point = (None if n is None else n.reshape(x.shape[0], -1) for n in (scale, zero_point))
    return rv.dequantize_weight(
        x, *_parameters(scale, zero_point, x.dtype), group_size=group_size, output_dtype=call.dtype
    )


@rule(*decomposed("choose_qparams.tensor"), float64=True)
def choose_parameters(call: Call, x: Tensor, low: int, high: int, least_scale: float, _dtype: Any) -> list[Tensor]:
    """Our `quantize_dynamic` has no least scale."""
    require(x.dtype == F32, "its input is not f32")
    least, most = rv.min_max(x)
    least, most = rv.clip(least, max=0), rv.clip(most, min=0)
    scale = rv.clip((most - least) / (high - low), min=least_scale)
    zero_point = rv.clip(low - rv.round(least / scale), min=low, max=high)
    return [converted(n, call.dtype_at(i)).reshape(1) for i, n in enumerate((scale, zero_point))]


@rule(aten._int_mm.default)
def integer_matmul(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return rv.quantized_matmul(a, b, output_dtype="i32")


@rule(aten._weight_int8pack_mm.default)
def weight_only_linear(call: Call, x: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
    return rv.weight_only_linear(x, weight, scale)


def _fake_quantized(call: Call, x: Tensor, scale: Tensor, zero_point: Tensor, low: int, high: int) -> list[Tensor]:
    """The values, in which a NaN is the lowest level, and where the gradient passes."""
    require(x.dtype == F32, "its input is not f32")
    levels = _levels(x, _reciprocal(scale), zero_point)
    clipped = rv.where(levels >= low, rv.clip(levels, max=high), converted(low, F32))
    return [(clipped - converted(zero_point, F32)) * scale, clipped == levels]


@rule(aten.fake_quantize_per_tensor_affine_cachemask.default)
def fake_quantize(call: Call, x: Tensor, scale: float, zero_point: int, low: int, high: int) -> list[Tensor]:
    require(low <= zero_point <= high, "its zero point is out of range")
    return _fake_quantized(call, x, converted(scale, F32), converted(zero_point, F32), low, high)


@rule(aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default)
def fake_quantize_if(call: Call, x: Tensor, scale: Tensor, zero_point: Tensor, enabled: Tensor, *ends: int) -> Any:
    require(not is_float(zero_point.dtype), "its zero point is not an integer")
    y, passes = _fake_quantized(call, x, converted(scale, F32).reshape(()), zero_point.reshape(()), *ends)
    disabled = enabled.reshape(()) == 0
    return [rv.where(disabled, x, y), passes | disabled]


@rule(aten.fake_quantize_per_channel_affine_cachemask.default)
def fake_quantize_channels(call: Call, x: Tensor, scale: Tensor, zero_point: Tensor, axis: int, *ends: int) -> Any:
    require(not is_float(zero_point.dtype), "its zero points are not integers")
    return _fake_quantized(call, x, _along(converted(scale, F32), x, axis), _along(zero_point, x, axis), *ends)
