"""Ops that make a tensor from its shape."""

from typing import Any

import ranvier as rv
from ranvier.torch._rules.rule import Call, Tensor, aten, converted, rule


def filled(call: Call, value: Any) -> Tensor:
    return rv.copy(converted(value, call.dtype).broadcast_to(call.shape))


@rule(aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default, float64=True)
@rule(aten.empty.memory_format, aten.empty_like.default, aten.new_empty.default, float64=True)
def zeros(call: Call, *_: Any, **_options: Any) -> Tensor:
    return filled(call, 0)


@rule(aten.ones.default, aten.ones_like.default, aten.new_ones.default, float64=True)
def ones(call: Call, *_: Any, **_options: Any) -> Tensor:
    return filled(call, 1)


@rule(aten.full.default, aten.full_like.default, aten.new_full.default, aten.scalar_tensor.default, float64=True)
def full(call: Call, *arguments: Any, **_options: Any) -> Tensor:
    return filled(call, arguments[-1])


@rule(aten.arange.default, aten.arange.start, aten.arange.start_step)
def arange(call: Call, *bounds: Any, **_options: Any) -> Tensor:
    start = bounds[0] if len(bounds) > 1 else 0
    step = bounds[2] if len(bounds) > 2 else 1
    counts = rv.cumulative_sum(rv.asarray(1, "i64").broadcast_to(call.shape), exclusive=True)
    return converted(counts * step + start, call.dtype)
