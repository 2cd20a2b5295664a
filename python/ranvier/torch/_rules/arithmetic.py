"""Element-wise arithmetic. PyTorch has already promoted the types: each operand is converted to the result's."""

import math
from typing import Any, Literal

import sympy
import torch
from torch.fx.node import map_arg

import ranvier as rv
from ranvier.torch._nodes import expression, value_of
from ranvier.torch._rules.rule import BOOL, F64, Call, DType, Tensor, aten, converted, is_float, require, rule
from ranvier.torch._rules.tensors import choice, rounded_once, widened


def promoted(x: Any, dtype: DType) -> Any:
    """A number stays one beside floats, so that it is not rounded to their type. Only f64 has no kernel for that."""
    return float(x) if isinstance(x, int | float) and is_float(dtype) and dtype != F64 else converted(x, dtype)


def operands(call: Call, *values: Any) -> list[Any]:
    """A size, or a tensor of another type without axes, is like a number: in f16, a loss scale would overflow."""
    scalars = (x for x in values if isinstance(x, rv.Size) or (isinstance(x, Tensor) and x.ndim == 0))
    is_mixed = any(isinstance(x, rv.Size) or x.dtype != call.dtype for x in scalars)
    dtype = widened(call.dtype) if is_mixed else call.dtype
    first, *others = (promoted(x, dtype) for x in values)
    return [first if any(isinstance(x, Tensor) for x in others[:1]) else converted(first, dtype), *others]


def is_unit(factor: Any) -> bool:
    return isinstance(factor, int | float) and factor == 1


def scaled(x: Tensor, factor: Any) -> Tensor:
    return x if is_unit(factor) else x * promoted(factor, x.dtype)


def plus_multiple(call: Call, a: Any, b: Any, factor: Any) -> Tensor:
    """The product is not rounded to 16 bits, since the sum may cancel most of it."""
    dtype = widened(call.dtype)
    return converted(promoted(a, dtype) + scaled(converted(b, dtype), factor), call.dtype)


@rule(aten.add.Tensor, aten.add.Scalar, float64=True)
def add(call: Call, a: Any, b: Any, alpha: Any = 1) -> Tensor:
    if call.dtype == BOOL:
        return converted(a, BOOL) | (converted(b, BOOL) & converted(alpha, BOOL))
    if not is_unit(alpha):
        return plus_multiple(call, a, b, alpha)
    a, b = operands(call, a, b)
    return converted(a + b, call.dtype)


@rule(aten.sub.Tensor, aten.sub.Scalar, float64=True)
def subtract(call: Call, a: Any, b: Any, alpha: Any = 1) -> Tensor:
    if not is_unit(alpha):
        return plus_multiple(call, a, b, alpha * -1 if isinstance(alpha, rv.Size) else -alpha)
    a, b = operands(call, a, b)
    return converted(a - b, call.dtype)


@rule(aten.rsub.Tensor, aten.rsub.Scalar, float64=True)
def subtract_from(call: Call, a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return subtract(call, b, a, alpha)


@rule(aten.mul.Tensor, aten.mul.Scalar, float64=True)
def multiply(call: Call, a: Any, b: Any) -> Tensor:
    a, b = operands(call, a, b)
    return converted(a & b if call.dtype == BOOL else a * b, call.dtype)


@rule(aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode, float64=True)
def divide(call: Call, a: Any, b: Any, rounding_mode: Literal["trunc", "floor"] | None = None) -> Tensor:
    if rounding_mode is not None and not is_float(call.dtype):
        return rv.divide(converted(a, call.dtype), divisor(call, b), rounding_mode=rounding_mode)
    if rounding_mode == "floor":
        return floor_of_quotient(call, a, b)
    a, b = operands(call, a, b)
    quotient = converted(a / b, call.dtype)
    return quotient if rounding_mode is None else truncate(call, quotient)


def divisor(call: Call, b: Any) -> Tensor:
    example = map_arg(call.node.args[1], value_of)
    is_known = not isinstance(example, torch.Tensor) and sympy.sympify(expression(example)).is_nonzero
    require(bool(is_known), "an integer divisor may be 0, which PyTorch reports")
    return converted(b, call.dtype)


def floor_of_quotient(call: Call, a: Any, b: Any) -> Tensor:
    """That of the exact quotient, so that 1 // 0.1 is 9. Rounded to f64, a quotient of f32 passes no integer."""
    require(call.dtype != F64, "Ranvier has no kernel for it in float64")
    a, b = (converted(converted(x, widened(call.dtype)), F64) for x in (a, b))
    quotient = choice((abs(b) == math.inf) & (rv.sign(a) == -rv.sign(b)), -1, rv.floor(a / b), F64)
    return converted(choice((abs(a) == math.inf) & (b != 0), math.nan, quotient, F64), call.dtype)


@rule(aten.floor_divide.default, aten.floor_divide.Scalar)
def floor_divide(call: Call, a: Any, b: Any) -> Tensor:
    return divide(call, a, b, "floor")


@rule(aten.remainder.Tensor, aten.remainder.Scalar, aten.fmod.Tensor, aten.fmod.Scalar)
def remainder(call: Call, a: Any, b: Any) -> Tensor:
    require(not is_float(call.dtype), "Ranvier has no remainder of floats")
    mode: Literal["trunc", "floor"] = "trunc" if call.node.target.overloadpacket is aten.fmod else "floor"
    return converted(a, call.dtype) - divide(call, a, b, mode) * converted(b, call.dtype)


@rule(aten.reciprocal.default, float64=True)
def reciprocal(call: Call, x: Tensor) -> Tensor:
    return converted(1, call.dtype) / converted(x, call.dtype)


@rule(aten.neg.default, float64=True)
def negate(call: Call, x: Tensor) -> Tensor:
    return -x


@rule(aten.abs.default, float64=True)
def absolute(call: Call, x: Tensor) -> Tensor:
    return abs(x)


@rule(aten.sign.default, aten.sgn.default)
def sign(call: Call, x: Tensor) -> Tensor:
    if x.dtype == BOOL:
        return rv.copy(x)
    # PyTorch's sign of NaN is 0. Unlike `where`, this way to it fuses.
    return rv.clip_backward(rv.sign(x), x, min=-math.inf, max=math.inf) if is_float(x.dtype) else rv.sign(x)


@rule(aten.floor.default, aten.ceil.default, aten.round.default, float64=True)
def to_integer(call: Call, x: Tensor) -> Tensor:
    rounding = {aten.floor.default: rv.floor, aten.ceil.default: rv.ceil, aten.round.default: rv.round}
    return rounding[call.node.target](x) if is_float(x.dtype) else rv.copy(x)


@rule(aten.trunc.default, float64=True)
def truncate(call: Call, x: Tensor) -> Tensor:
    return rv.where(x < 0, rv.ceil(x), rv.floor(x)) if is_float(x.dtype) else rv.copy(x)


@rule(aten.maximum.default, float64=True)
def maximum(call: Call, a: Any, b: Any) -> Tensor:
    return (rv.logical_or if call.dtype == BOOL else rv.maximum)(converted(a, call.dtype), converted(b, call.dtype))


@rule(aten.minimum.default, float64=True)
def minimum(call: Call, a: Any, b: Any) -> Tensor:
    return (rv.logical_and if call.dtype == BOOL else rv.minimum)(converted(a, call.dtype), converted(b, call.dtype))


@rule(aten.clamp.default, aten.clamp.Tensor, aten.clamp_min.default, aten.clamp_min.Tensor, float64=True)
def clamp(call: Call, x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    x = converted(x, call.dtype)
    bounds = [promoted(bound, call.dtype) for bound in (low, high) if bound is not None]
    if all(isinstance(bound, float) and not math.isnan(bound) for bound in bounds):
        return rv.clip(x, min=low, max=high)
    x = x if low is None else maximum(call, x, low)
    return x if high is None else minimum(call, x, high)


@rule(aten.clamp_max.default, aten.clamp_max.Tensor, float64=True)
def clamp_max(call: Call, x: Tensor, high: Any) -> Tensor:
    return clamp(call, x, None, high)


@rule(aten.addcmul.default, float64=True)
@rounded_once
def add_product(x: Tensor, a: Tensor, b: Tensor, value: Any = 1) -> Tensor:
    return x + scaled(a, value) * b


@rule(aten.addcdiv.default, float64=True)
@rounded_once
def add_quotient(x: Tensor, a: Tensor, b: Tensor, value: Any = 1) -> Tensor:
    return x + scaled(a, value) / b


@rule(aten.lerp.Scalar, aten.lerp.Tensor)
@rounded_once
def interpolate(start: Tensor, end: Tensor, weight: Any) -> Tensor:
    """From the nearer end, so that both are exact."""
    step = end - start
    if isinstance(weight, Tensor):
        is_near = abs(weight) < 0.5
        return rv.where(is_near, start, end) + rv.where(is_near, weight, weight - 1) * step
    nearer, share = (start, float(weight)) if abs(weight) < 0.5 else (end, float(weight) - 1)
    return nearer + step * share
