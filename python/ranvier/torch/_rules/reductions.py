"""Sums and the like over axes."""

from typing import Any

import ranvier as rv
from ranvier.torch._rules.rule import Call, Tensor, aten, converted, rule


@rule(aten.sum.default, aten.sum.dim_IntList)
def sum_(call: Call, x: Tensor, axes: list[int] | None = None, keep: bool = False, dtype: Any = None) -> Tensor:
    return rv.sum(converted(x, call.dtype), axes=axes or (), keep_dims=keep)


@rule(aten.mean.default, aten.mean.dim)
def mean(call: Call, x: Tensor, axes: list[int] | None = None, keep: bool = False, dtype: Any = None) -> Tensor:
    return rv.mean(converted(x, call.dtype), axes=axes or (), keep_dims=keep)
