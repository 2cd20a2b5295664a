"""One of AOTAutograd's graphs, ready to be called."""

import operator
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

import ranvier as rv
from ranvier.torch._nodes import aten, is_item, outputs_of, root_of, shape_of, tensors_of, value_of
from ranvier.torch._partition import Partition, PyTorchCall
from ranvier.torch._sizes import is_open, symbol_sources
from ranvier.torch._steps import Arrival, Frame, Programs, ProgramStep, PyTorchStep
from ranvier.torch._threads import current_engine

Step = ProgramStep | PyTorchStep
# If set, it is told of each step, with its time in seconds and the ops of its program.
observer: ContextVar[Callable[[Step, float, list[rv.StepProfile]], None] | None] = ContextVar("observer", default=None)


class CompiledGraph:
    """`visible` are the outputs that must have the strides of eager PyTorch; by default, all of them.

    `frozen` are the numbers of the inputs that may become constants.
    """

    def __init__(
        self,
        module: GraphModule,
        *,
        visible: Iterable[Any] | None = None,
        frozen: Iterable[int] = (),
        inputs_in_any_layout: bool = False,
    ) -> None:
        # AOTAutograd then passes a list, which is cleared so that each tensor is freed after its last use.
        self._boxed_call = True
        graph = module.graph
        self._inputs = graph.find_nodes(op="placeholder")
        self._outputs = outputs_of(graph)
        self._attributes = {node: operator.attrgetter(node.target)(module) for node in graph.find_nodes(op="get_attr")}
        partition = Partition(graph, self._outputs if visible is None else visible)

        written = {root_of(node.args[0]) for node in graph.find_nodes(op="call_function", target=aten.copy_.default)}
        self._frozen = [i for i in frozen if self._inputs[i] not in written and _has_fixed_shape(self._inputs[i])]
        constants = {*self._attributes, *(self._inputs[i] for i in self._frozen)}
        self._programs = _ProgramCache()
        # Once the programs have taken their constants, a call needs only these inputs, and a model has hundreds.
        shown = set(partition.outputs).union(*(s.inputs for s in partition.steps if isinstance(s, PyTorchCall)))
        shown.update(node for node in self._inputs if symbol_sources(value_of(node), set()))
        self._changing = [(i, node) for i, node in enumerate(self._inputs) if node not in constants or node in shown]
        self._program_count = sum(not isinstance(step, PyTorchCall) for step in partition.steps)

        symbols: set[str] = set()
        # Numbers first, since a saved tensor may have other strides than those that its symbols name.
        arriving = sorted(self._inputs, key=lambda node: bool(tensors_of(node)))
        needs_strides = partition.exact - written if inputs_in_any_layout else set()
        self._arrivals = list(filter(None, (Arrival(node, symbols, node in needs_strides) for node in arriving)))
        steps = [
            PyTorchStep(step, partition.exact, symbols)
            if isinstance(step, PyTorchCall)
            else ProgramStep(step, partition.exact, constants)
            for step in partition.steps
        ]
        expiring = ([node for node in nodes if node not in constants] for nodes in _expiring(partition))
        self._steps: list[tuple[Step, list[Node]]] = list(zip(steps, expiring, strict=True))

    def __call__(self, arguments: list[Any]) -> list[Any]:
        engine = current_engine()
        programs = self._programs.find(engine, [arguments[i] for i in self._frozen])
        inputs = self._changing if len(programs) == self._program_count else enumerate(self._inputs)
        frame = Frame(self._attributes | {node: arguments[i] for i, node in inputs}, {}, engine, programs)
        arguments.clear()
        for arrival in self._arrivals:
            arrival.read_symbols(frame)
        for arrival in self._arrivals:
            arrival.restride(frame)
        observe = observer.get()
        for step, expiring in self._steps:
            if observe:
                ops: list[rv.StepProfile] = []
                frame.profile = ops.append
                start = time.perf_counter()
                step(frame)
                observe(step, time.perf_counter() - start, ops)
            else:
                step(frame)
            for node in expiring:
                del frame.values[node]
        return list(map_arg(self._outputs, frame.value))


def _has_fixed_shape(node: Node) -> bool:
    return isinstance(value_of(node), torch.Tensor) and not any(map(is_open, shape_of(value_of(node))))


def _expiring(partition: Partition) -> list[list[Node]]:
    """For each step, the tensors that nothing needs after it."""
    needed = set(partition.outputs)
    lists = []
    for step in reversed(partition.steps):
        seen = dict(step.inputs)
        if isinstance(step, PyTorchCall):
            seen |= dict.fromkeys(filter(tensors_of, [step.node, *filter(is_item, step.node.users)]))
        lists.append([node for node in seen if node not in needed])
        needed.update(seen)
    # After the last step, they all go at once.
    return [*reversed(lists[1:]), []] if lists else []


class _ProgramCache:
    """The programs for each engine and set of frozen tensors.

    Dynamo gives one graph to all modules of a class, so the constants of one must not serve another. They last as long
    as their tensors do, and are taken again after a write that PyTorch's version counter has seen.
    """

    def __init__(self) -> None:
        self._entries: dict[tuple[int, ...], tuple[list[int], dict[rv.Engine, Programs], object]] = {}

    def find(self, engine: rv.Engine, frozen: Sequence[torch.Tensor]) -> Programs:
        key = tuple(map(id, frozen))
        try:
            versions = [tensor._version for tensor in frozen]
        except RuntimeError:
            versions = [0 if tensor.is_inference() else tensor._version for tensor in frozen]
        entry = self._entries.get(key)
        if entry is None or entry[0] != versions:
            watchers = [weakref.ref(tensor, lambda _: self._entries.pop(key, None)) for tensor in frozen]
            entry = self._entries[key] = (versions, {}, watchers)
        return entry[1].setdefault(engine, {})
