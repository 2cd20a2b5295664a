"""Comparisons, logic and choices."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.node import map_arg

import ranvier as rv
from ranvier.torch._memory import DTYPES
from ranvier.torch._nodes import value_of
from ranvier.torch._rules.rule import BOOL, Call, Tensor, aten, converted, is_float, require, rule
from ranvier.torch._rules.tensors import choice, filled

_NUMBERS = {torch.SymBool: True, torch.SymInt: 1, torch.SymFloat: 1.0}


def comparison(compare: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def lower(call: Call, a: Any, b: Any) -> Any:
        common = torch.result_type(*(_NUMBERS.get(type(x), x) for x in map_arg(call.node.args, value_of)))
        require(common in DTYPES, f"Ranvier has no {common}")
        return compare(converted(a, DTYPES[common]), converted(b, DTYPES[common]))

    return lower


def logical(combine: Callable[..., Any]) -> Callable[..., Any]:
    return lambda call, *operands: combine(*(converted(x, BOOL) for x in operands))


def bitwise(combine: Callable[..., Any]) -> Callable[..., Any]:
    def lower(call: Call, a: Any, b: Any) -> Any:
        require(call.dtype == BOOL, "Ranvier has no bitwise ops on integers")
        return combine(converted(a, BOOL), converted(b, BOOL))

    return lower


for name in ("eq", "ne", "lt", "le", "gt", "ge"):
    packet = getattr(aten, name)
    rule(packet.Tensor, packet.Scalar, float64=True)(comparison(getattr(operator, name)))

for name in ("and", "or", "xor"):
    ours, packet = getattr(rv, f"logical_{name}"), getattr(aten, f"bitwise_{name}")
    rule(getattr(aten, f"logical_{name}").default, float64=True)(logical(ours))
    rule(packet.Tensor, packet.Scalar, packet.Scalar_Tensor)(bitwise(ours))

rule(aten.logical_not.default, float64=True)(logical(rv.logical_not))


@rule(aten.bitwise_not.default)
def invert(call: Call, x: Tensor) -> Tensor:
    return ~x if x.dtype == BOOL else converted(-1, x.dtype) - x


@rule(aten.isnan.default, float64=True)
def is_nan(call: Call, x: Tensor) -> Tensor:
    return rv.not_equal(x, x)


@rule(aten.isinf.default, float64=True)
def is_infinite(call: Call, x: Tensor) -> Tensor:
    return abs(x) == math.inf if is_float(x.dtype) else filled(call, False)


@rule(aten.isposinf.default, aten.isneginf.default, float64=True)
def is_one_infinity(call: Call, x: Tensor) -> Tensor:
    infinity = math.inf if call.node.target is aten.isposinf.default else -math.inf
    return x == infinity if is_float(x.dtype) else filled(call, False)


@rule(aten.where.self, float64=True)
def where(call: Call, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return choice(converted(condition, BOOL), a, b, call.dtype)


@rule(aten.masked_fill.Scalar, aten.masked_fill.Tensor, float64=True)
def masked_fill(call: Call, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return choice(mask, value, x, call.dtype)
