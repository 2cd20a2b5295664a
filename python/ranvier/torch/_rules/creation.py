"""Ops that make a tensor from its shape."""

from typing import Any

import ranvier as rv
from ranvier.torch._rules.rule import F32, F64, I64, Call, Tensor, aten, converted, is_float, require, rule
from ranvier.torch._rules.tensors import counting, filled


@rule(aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default, aten.zero.default, float64=True)
@rule(aten.empty.memory_format, aten.empty_like.default, aten.new_empty.default, float64=True)
@rule(aten.empty_strided.default, aten.empty_permuted.default, aten.new_empty_strided.default, float64=True)
def zeros(call: Call, *_: Any, **_options: Any) -> Tensor:
    return filled(call, 0)


@rule(aten.ones.default, aten.ones_like.default, aten.new_ones.default, float64=True)
def ones(call: Call, *_: Any, **_options: Any) -> Tensor:
    return filled(call, 1)


@rule(aten.full.default, aten.new_full.default, aten.scalar_tensor.default, float64=True)
@rule(aten.fill.Scalar, aten.fill.Tensor, float64=True)
def full(call: Call, *arguments: Any, **_options: Any) -> Tensor:
    return filled(call, arguments[-1])


@rule(aten.full_like.default, float64=True)
def full_like(call: Call, x: Tensor, value: Any, **_options: Any) -> Tensor:
    is_plain = isinstance(value, int | float) and x.dtype == call.dtype == F32
    return rv.full_like(x, value=float(value)) if is_plain else filled(call, value)


def progression(length: Any, start: Any, step: Any, dtype: Any) -> Tensor:
    steps = converted(counting(length), dtype)
    if not (isinstance(step, int | float) and step == 1):
        steps = steps * converted(step, dtype)
    return steps if isinstance(start, int | float) and start == 0 else steps + converted(start, dtype)


@rule(aten.arange.default, aten.arange.start, aten.arange.start_step, float64=True)
def arange(call: Call, *bounds: Any, **_options: Any) -> Tensor:
    start = bounds[0] if len(bounds) > 1 else 0
    step = bounds[2] if len(bounds) > 2 else 1
    return converted(progression(call.shape[0], start, step, F64 if is_float(call.dtype) else I64), call.dtype)


@rule(aten.linspace.default)
def linspace(call: Call, start: Any, end: Any, length: Any, **_options: Any) -> Tensor:
    """A mean of the two ends, so that both are exact."""
    require(is_float(call.dtype), "its steps are rounded to integers")
    if isinstance(length, int) and length < 2:
        return filled(call, start)
    share = converted(counting(length), F64) / converted(length - 1, F64)
    return converted((converted(1, F64) - share) * converted(start, F64) + share * converted(end, F64), call.dtype)


@rule(aten.eye.default, aten.eye.m, float64=True)
def eye(call: Call, *_: Any, **_options: Any) -> Tensor:
    rows, columns = call.shape
    return converted(counting(rows).unsqueeze(1) == counting(columns), call.dtype)
