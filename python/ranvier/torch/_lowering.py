"""Traces FX nodes as a Ranvier graph, by their rules."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy
import torch
from torch.fx import Node
from torch.fx.node import map_arg

import ranvier as rv
from ranvier.torch._memory import DTYPES, why_not_shared
from ranvier.torch._nodes import expression, is_item, is_number, is_view, shape_of, strides_of, tensors_of, value_of
from ranvier.torch._rules import RULES, Call
from ranvier.torch._sizes import OpenSizes, Symbols, evaluator, is_open, missing_sizes

_ONE_BYTE = rv.zeros((), "u8")


class Lowering:
    """Nodes, in order, as a function of the tensors that they take from outside.

    The graph's inputs are those tensors, and then `extra_inputs`: for each size that their shapes do not show, a tensor
    of that length; each symbolic real number; and the random state.
    """

    def __init__(self, nodes: Sequence[Node], inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        self._nodes = nodes
        self._inputs = inputs
        self._outputs = outputs
        numbers = [value_of(source) for node in nodes for source in node.all_input_nodes if is_number(source)]
        needed = [expression(number) for number in numbers if isinstance(number, torch.SymInt)]
        needed += [size for node in nodes for tensor in tensors_of(node) for size in shape_of(tensor)]
        self._sizes = missing_sizes(needed, (size for node in inputs for size in shape_of(value_of(node))))
        reals = (expression(number) for number in numbers if not isinstance(number, torch.SymInt))
        self._reals = list(dict.fromkeys(filter(is_open, reals)))
        self._evaluate_sizes = evaluator(self._sizes)
        self._evaluate_reals = evaluator(self._reals)
        self._draws = any(RULES[node.target].draws for node in nodes if not is_item(node))

    def extra_inputs(self, symbols: Symbols) -> list[Any]:
        extra: list[Any] = []
        for size in self._evaluate_sizes(symbols):
            # A length cannot be negative, so it takes the difference of two.
            extra += [_ONE_BYTE.broadcast_to(max(size, 0)), _ONE_BYTE.broadcast_to(max(-size, 0))]
        extra += [np.array(real, np.float64) for real in self._evaluate_reals(symbols)]
        if self._draws:
            seed = torch.empty((), dtype=torch.int64, device="cpu").random_().item()
            extra.append(np.array([seed, 0], np.int64))
        return extra

    def trace(self, constants: Mapping[Node, rv.Tensor]) -> rv.Graph:
        """Inputs that are among the constants are copied into the graph, and are not inputs of it."""
        live = [node for node in self._inputs if node not in constants]
        ports = [_port(node) for node in live]
        ports += [rv.Port([None], "u8")] * (2 * len(self._sizes)) + [rv.Port([], "f64")] * len(self._reals)
        ports += [rv.Port([2], "i64")] * self._draws

        def function(*tensors: rv.Tensor) -> list[rv.Tensor]:
            given = iter(tensors)
            trace = _Trace(dict(constants))
            for node in live:
                trace.values[node] = trace.checked(next(given), value_of(node))
            for size in self._sizes:
                positive, negative = next(given).shape[0], next(given).shape[0]
                trace.sizes.learn(size, positive if size.is_nonnegative else positive - negative)
            trace.reals = {real: next(given) for real in self._reals}
            trace.random_state = next(given, None)
            for node in self._nodes:
                trace.add(node)
            return [trace.values[node] for node in self._outputs]

        return rv.trace(function, ports)


def _port(node: Node) -> rv.Port:
    tensor = value_of(node)
    shape = [str(size) if is_open(size) else size for size in shape_of(tensor)]
    return rv.Port(shape, DTYPES[tensor.dtype], name=node.name)


class _Trace:
    def __init__(self, values: dict[Node, Any]) -> None:
        self.values = values
        self.sizes = OpenSizes()
        self.reals: dict[sympy.Basic, rv.Tensor] = {}
        self.random_state: rv.Tensor | None = None

    def add(self, node: Node) -> None:
        if is_item(node):
            self.values[node] = self.values[node.args[0]][node.args[1]]
            return
        rule = RULES[node.target]
        state = self.random_state if rule.draws else None
        call = Call(node, self.sizes, None if state is None else rv.advance_random_state(state))
        result = rule.function(call, *map_arg(node.args, self._argument), **map_arg(node.kwargs, self._argument))
        expected = value_of(node)
        if isinstance(expected, list | tuple):
            self.values[node] = [
                self.checked(result[index], part) if part is not None and call.needs(index) else None
                for index, part in enumerate(expected)
            ]
        else:
            self.values[node] = self.checked(result, expected)

    def _argument(self, node: Node) -> Any:
        if not is_number(node):
            return self.values[node]
        number = expression(value_of(node))
        if not is_open(number):
            return number
        return self.sizes[number] if isinstance(value_of(node), torch.SymInt) else self.reals[number]

    def checked(self, tensor: rv.Tensor | None, expected: torch.Tensor) -> rv.Tensor:
        """The tensor, if it has the type and shape that PyTorch gives, with every size that PyTorch knows."""
        shape = shape_of(expected)
        if tensor is None or tensor.dtype != DTYPES[expected.dtype] or tensor.ndim != len(shape):
            found = "nothing" if tensor is None else tensor.spec
            raise rv.UnsupportedError(f"its rule gives {found}, not {expected.dtype} {list(shape)}")
        pairs = list(zip(tensor.shape, shape, strict=True))
        if any(isinstance(ours, int) and ours != theirs for ours, theirs in pairs):
            raise rv.UnsupportedError(f"its rule gives {tensor.spec}, not the shape {list(shape)}")
        if any(isinstance(ours, rv.Size) and not is_open(theirs) for ours, theirs in pairs):
            tensor = tensor.reshape([ours if is_open(theirs) else theirs for ours, theirs in pairs])
        for ours, theirs in zip(tensor.shape, shape, strict=True):
            self.sizes.learn(theirs, ours)
        return tensor


def why_not_lowered(node: Node) -> str | None:
    """None if Ranvier can run it, which is found by tracing it alone."""
    rule = RULES.get(node.target)
    if rule is None:
        return "Ranvier has no such op"
    inputs = [source for source in node.all_input_nodes if not is_number(source)]
    if not all(isinstance(value_of(source), torch.Tensor) for source in inputs):
        return "an argument is neither a tensor nor a number"
    for tensor in [*map(value_of, inputs), *tensors_of(node)]:
        if reason := why_not_shared(tensor):
            return reason
        if tensor.dtype is torch.float64 and not rule.float64:
            return "Ranvier has no kernel for it in float64"
    for tensor in () if is_view(node) else tensors_of(node):
        shape = shape_of(tensor)
        if 0 not in shape and any(a == 0 and size != 1 for a, size in zip(strides_of(tensor), shape, strict=True)):
            return "its result overlaps itself"
    try:
        Lowering([node], inputs, []).trace({})
    except (ValueError, TypeError, IndexError) as error:
        return str(error)
    return None
