"""The two kinds of step that a compiled graph takes: a Program, or one op in PyTorch."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

import ranvier as rv
from ranvier.torch._lowering import Lowering
from ranvier.torch._memory import Borrower, allocate, borrow, is_misaligned, lend, with_strides
from ranvier.torch._nodes import aten, expression, is_item, name_of, reads_size, root_of, shape_of, strides_of, value_of
from ranvier.torch._partition import PyTorchCall, RanvierRun
from ranvier.torch._sizes import Symbols, evaluator, symbol_sources

Programs = dict["ProgramStep", rv.Program]


@dataclass(slots=True)
class Frame:
    """One call of a graph."""

    values: dict[Node, Any]
    symbols: Symbols
    engine: rv.Engine
    programs: Programs
    profile: Callable[[rv.StepProfile], object] | None = None

    def value(self, node: Node) -> Any:
        """Views and sizes are not kept, and are worked out here."""
        if node in self.values:
            return self.values[node]
        if not reads_size(node):
            return self.call(node)
        if "ranvier_size" not in node.meta:
            node.meta["ranvier_size"] = evaluator([expression(value_of(node))])
        return node.meta["ranvier_size"](self.symbols)[0]

    def call(self, node: Node) -> Any:
        return node.target(*map_arg(node.args, self.value), **map_arg(node.kwargs, self.value))


class ProgramStep:
    def __init__(self, run: RanvierRun, exact: Collection[Node], constants: Collection[Node]) -> None:
        self._live = [node for node in run.inputs if node not in constants]
        self._constants = [node for node in run.inputs if node in constants]
        # Those that must have PyTorch's strides are allocated first. The others keep the layout of their making.
        self._given = [node for node in run.outputs if node in exact]
        self._lent = [node for node in run.outputs if node not in exact]
        self._lowering = Lowering(list(run.nodes), list(run.inputs), self._given + self._lent)
        self._layouts = [
            (evaluator(shape_of(example)), evaluator(strides_of(example)), example.dtype)
            for example in map(value_of, self._given)
        ]
        written = {root_of(node.args[0]) for node in run.nodes if node.target is aten.copy_.default}
        self._written = [(slot, node) for slot, node in enumerate(self._live) if root_of(node) in written]
        self._borrow_inputs = Borrower(len(self._live))
        self._borrow_outputs = Borrower(len(self._given))

    def __call__(self, frame: Frame) -> None:
        values, symbols = frame.values, frame.symbols
        program = frame.programs.get(self)
        if program is None:
            constants = {node: borrow(values[node]) for node in self._constants}
            program = self._lowering.trace(constants).compile(frame.engine, contiguous_outputs=False)
            frame.programs[self] = program
        given = [
            allocate(shape(symbols), strides(symbols), dtype, frame.engine) for shape, strides, dtype in self._layouts
        ]
        inputs = self._borrow_inputs([values[node] for node in self._live])
        results = program(
            *inputs,
            *self._lowering.extra_inputs(symbols),
            out=self._borrow_outputs(given),
            profile=frame.profile,
        )
        for slot, node in self._written:
            if is_misaligned(values[node]):
                values[node].data.copy_(lend(inputs[slot]))
        values.update(zip(self._given, given, strict=True))
        if self._lent:
            new = results[len(given) :] if isinstance(results, tuple) else [results]
            values.update(zip(self._lent, map(lend, new), strict=True))


class Arrival:
    """What to do when a node gets its value from outside Ranvier: read new symbols, and put its strides right."""

    def __init__(self, node: Node, known_symbols: set[str], exact: bool) -> None:
        example = value_of(node)
        self._node = node
        self._symbols = symbol_sources(example, known_symbols)
        has_strides = isinstance(example, torch.Tensor) and example.layout is torch.strided
        self._strides = evaluator(strides_of(example)) if exact and has_strides else None

    def __bool__(self) -> bool:
        return bool(self._symbols or self._strides)

    def read_symbols(self, frame: Frame) -> None:
        for name, reach in self._symbols:
            frame.symbols[name] = reach(frame.values[self._node])

    def restride(self, frame: Frame) -> None:
        if self._strides:
            frame.values[self._node] = with_strides(frame.values[self._node], self._strides(frame.symbols))


class PyTorchStep:
    def __init__(self, call: PyTorchCall, exact: Collection[Node], known_symbols: set[str]) -> None:
        self.name = name_of(call.node)
        self.reason = call.reason
        self._node = call.node
        self._items = list(filter(is_item, call.node.users))
        # A view has the strides that follow from its base's, and must never become a copy.
        is_new = call.reason is not None
        arrivals = (Arrival(node, known_symbols, is_new and node in exact) for node in self._items or [call.node])
        self._arrivals = list(filter(None, [Arrival(call.node, known_symbols, False), *arrivals]))

    def __call__(self, frame: Frame) -> None:
        result = frame.call(self._node)
        frame.values[self._node] = result
        for item in self._items:
            frame.values[item] = result[item.args[1]]
        for arrival in self._arrivals:
            arrival.read_symbols(frame)
            arrival.restride(frame)
