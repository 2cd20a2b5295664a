"""PyTorch's symbolic sizes: as Ranvier's open sizes while a graph is traced, and as numbers when it runs."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sympy
import torch
from torch.utils._sympy import functions
from torch.utils._sympy.printers import PythonPrinter

import ranvier as rv
from ranvier.torch._nodes import SYMBOLIC, expression

Symbols = dict[str, Any]

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    functions.FloorDiv: operator.floordiv,
    functions.CleanDiv: operator.floordiv,
    functions.Mod: operator.mod,
    functions.PythonMod: operator.mod,
    functions.Max: rv.Size.maximum,
    functions.Min: rv.Size.minimum,
}
_NAMESPACE = {"math": math, "torch": torch}


def is_open(size: Any) -> bool:
    return isinstance(size, sympy.Basic)


def evaluator(expressions: Iterable[Any]) -> Callable[[Symbols], tuple[Any, ...]]:
    """Gives the values of these expressions and numbers, for the values of the symbols."""
    listed = tuple(expressions)
    if not any(map(is_open, listed)):
        return lambda _symbols: listed
    text = "".join(f"{PythonPrinter().doprint(item) if is_open(item) else item}," for item in listed)
    return functools.partial(eval, compile(f"({text})", "<sizes>", "eval"), _NAMESPACE)


def symbol_sources(example: Any, known: set[str]) -> list[tuple[str, Callable[[Any], Any]]]:
    """The symbols that a value like `example` shows, other than the `known`, which it extends, and how to read each."""
    places: list[tuple[Any, Callable[[Any], Any]]] = []

    def visit(part: Any, reach: Callable[[Any], Any]) -> None:
        if isinstance(part, SYMBOLIC):
            places.append((expression(part), reach))
        elif isinstance(part, list | tuple):
            for index, item in enumerate(part):
                visit(item, lambda value, index=index: reach(value)[index])  # type: ignore[misc]
        elif isinstance(part, torch.Tensor) and part._has_symbolic_sizes_strides:
            visit(part.shape, lambda value: reach(value).shape)
            if part.layout is torch.strided:
                visit(part.stride(), lambda value: reach(value).stride())
                visit(part.storage_offset(), lambda value: reach(value).storage_offset())

    visit(example, lambda value: value)
    sources = []
    for found, reach in places:
        if isinstance(found, sympy.Symbol) and found.name not in known:
            known.add(found.name)
            sources.append((found.name, reach))
    return sources


def _operands(size: Any) -> Sequence[Any] | None:
    """Those of an expression that open sizes can compute."""
    if isinstance(size, sympy.Pow) and size.exp.is_Integer and size.exp > 0:
        operands = [size.base] * int(size.exp)
    elif type(size) in _ARITHMETIC:
        operands = size.args
    else:
        return None
    return operands if all(operand.is_integer for operand in operands) else None


def missing_sizes(needed: Iterable[Any], known: Iterable[Any]) -> list[Any]:
    """What must be given, besides the `known` expressions, to compute the `needed` ones."""
    have = set(known)
    missing = []

    def visit(size: Any) -> None:
        if not is_open(size) or size.is_Integer or size in have:
            return
        have.add(size)
        operands = _operands(size)
        if operands is None:
            missing.append(size)
        for operand in operands or ():
            visit(operand)

    for size in needed:
        visit(size)
    return missing


class OpenSizes:
    """The open size for each expression, within one trace."""

    def __init__(self) -> None:
        self._sizes: dict[Any, Any] = {}

    def learn(self, size: Any, open_size: Any) -> None:
        if is_open(size):
            self._sizes.setdefault(size, open_size)

    def __getitem__(self, size: Any) -> Any:
        if not is_open(size) or size.is_Integer:
            return int(size)
        if size not in self._sizes:
            operands = [self[operand] for operand in _operands(size) or ()]
            self._sizes[size] = functools.reduce(_ARITHMETIC.get(type(size), operator.mul), operands)
        return self._sizes[size]
