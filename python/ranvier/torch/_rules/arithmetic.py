"""Element-wise arithmetic, comparisons and choices, with PyTorch's type promotion."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.node import map_arg

import ranvier as rv
from ranvier.torch._memory import DTYPES
from ranvier.torch._nodes import value_of
from ranvier.torch._rules.rule import Call, DType, Tensor, aten, converted, is_float, rule


def promoted(x: Any, dtype: DType) -> Any:
    """A number stays one beside floats, so that it is not rounded to their type."""
    return x if isinstance(x, int | float) and is_float(dtype) else converted(x, dtype)


def scaled(x: Any, alpha: Any) -> Any:
    return x if isinstance(alpha, int | float) and alpha == 1 else x * alpha


@rule(aten.add.Tensor, aten.add.Scalar, float64=True)
def add(call: Call, a: Any, b: Any, alpha: Any = 1) -> Any:
    return promoted(a, call.dtype) + scaled(promoted(b, call.dtype), alpha)


@rule(aten.sub.Tensor, aten.sub.Scalar, float64=True)
def subtract(call: Call, a: Any, b: Any, alpha: Any = 1) -> Any:
    return promoted(a, call.dtype) - scaled(promoted(b, call.dtype), alpha)


@rule(aten.rsub.Tensor, aten.rsub.Scalar, float64=True)
def subtract_from(call: Call, a: Any, b: Any, alpha: Any = 1) -> Any:
    return subtract(call, b, a, alpha)


@rule(aten.mul.Tensor, aten.mul.Scalar, float64=True)
def multiply(call: Call, a: Any, b: Any) -> Any:
    return promoted(a, call.dtype) * promoted(b, call.dtype)


@rule(aten.div.Tensor, aten.div.Scalar, float64=True)
def divide(call: Call, a: Any, b: Any) -> Any:
    return promoted(a, call.dtype) / promoted(b, call.dtype)


@rule(aten.pow.Tensor_Scalar)
def power(call: Call, x: Tensor, exponent: float) -> Tensor:
    return rv.pow(converted(x, call.dtype), exponent=exponent)


def comparison(compare: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def lower(call: Call, a: Any, b: Any) -> Any:
        examples = (1 if isinstance(x, torch.SymInt) else x for x in map_arg(call.node.args, value_of))
        dtype = DTYPES[torch.result_type(*examples)]
        return compare(converted(a, dtype), converted(b, dtype))

    return lower


for name in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(getattr(aten, name).Tensor, getattr(aten, name).Scalar)(comparison(getattr(operator, name)))


@rule(aten.where.self)
def where(call: Call, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return rv.where(condition, converted(a, call.dtype), converted(b, call.dtype))


@rule(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def masked_fill(call: Call, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return rv.where(mask, converted(value, call.dtype), x)
