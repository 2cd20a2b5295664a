"""Powers, logarithms and the like."""

import math
from collections.abc import Callable
from typing import Any

from torch.fx import Node

import ranvier as rv
from ranvier.torch._rules.rule import BOOL, F64, Call, Tensor, aten, converted, is_float, require, rule
from ranvier.torch._rules.tensors import choice, filled, rounded_once


def same_as(function: Any) -> Callable[..., Tensor]:
    """For an op whose tensors are ours, in our order."""
    return lambda call, *tensors, **options: function(*(converted(x, call.dtype) for x in tensors), **options)


for name in ("cos", "erf", "exp", "log", "rsqrt", "sin", "sqrt"):
    rule(getattr(aten, name).default, float64=name == "sqrt")(same_as(getattr(rv, name)))

# PyTorch takes roots for these, which differ from powers at -0 and -infinity.
_POWERS: dict[float, Callable[[Tensor], Tensor]] = {0.5: rv.sqrt, -0.5: rv.rsqrt, 1: rv.copy, 2: rv.square}


@rule(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar, float64=True)
def power(call: Call, x: Any, exponent: Any) -> Tensor:
    if call.dtype == F64:
        return power_in_f64(converted(x, F64), call.node.args[1])
    is_fixed = isinstance(exponent, int | float)
    if not is_float(call.dtype):
        require(is_fixed and exponent >= 0 and call.dtype != BOOL, "Ranvier has no such power of integers")
        return integer_power(converted(x, call.dtype), int(exponent)) if exponent else filled(call, 1)
    if not is_fixed:
        return varying_power(call, x, exponent)
    x = converted(x, call.dtype)
    return _POWERS[exponent](x) if exponent in _POWERS else rv.pow(x, exponent=exponent)


def power_in_f64(x: Tensor, exponent: Any) -> Tensor:
    """PyTorch turns arithmetic on a symbolic real, such as `size**-0.5`, into ops on f64 tensors."""
    is_tensor = isinstance(exponent, Node) and exponent.target is aten.scalar_tensor.default
    exponent = exponent.args[0] if is_tensor else exponent
    require(exponent in (2, 0.5, -0.5), "Ranvier has no kernel for it in float64")
    if exponent == 2:
        return rv.square(x)
    root = choice(x == -math.inf, math.inf, abs(rv.sqrt(x)), F64) if is_tensor else rv.sqrt(x)
    return root if exponent > 0 else converted(1, F64) / root


@rounded_once
def varying_power(x: Any, exponents: Tensor) -> Tensor:
    return rv.pow(converted(x, exponents.dtype), exponents)


def integer_power(x: Tensor, exponent: int) -> Tensor:
    if exponent == 1:
        return rv.copy(x)
    even = rv.square(integer_power(x, exponent // 2))
    return even * x if exponent % 2 else even


@rule(aten.exp2.default)
def exp2(call: Call, x: Tensor) -> Tensor:
    return varying_power(call, 2, x)


@rule(aten.tan.default)
@rounded_once
def tan(x: Tensor) -> Tensor:
    return rv.sin(x) / rv.cos(x)


@rule(aten.log1p.default)
@rounded_once
def log1p(x: Tensor) -> Tensor:
    """The ratio undoes the rounding of 1 + x (Goldberg, 1991, theorem 4)."""
    rounded = x + 1
    return rv.where((rounded == 1) | (x == math.inf), x, rv.log(rounded) * (x / (rounded - 1)))


@rule(aten.expm1.default)
@rounded_once
def expm1(x: Tensor) -> Tensor:
    """Below 0, ELU is this function."""
    below = rv.elu(-abs(x))
    return rv.where(x > 0, -below * rv.exp(x), below)


@rule(aten.xlogy.Tensor)
@rounded_once
def xlogy(x: Tensor, y: Tensor) -> Tensor:
    """0 where x is, unless y is NaN."""
    return rv.where((x == 0) & (y == y), rv.zeros((), x.dtype), x * rv.log(y))
