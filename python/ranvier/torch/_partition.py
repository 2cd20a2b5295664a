"""Cuts a graph into runs of nodes for Ranvier, and single nodes for PyTorch.

A view belongs to neither: whoever reads one takes it again from its base. So only bases pass between the two, nothing
is copied for a view's sake, and an output that is a view in eager PyTorch is the same view here. Arithmetic on sizes is
likewise done where it is needed.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, Node

import ranvier as rv
from ranvier.torch._lowering import why_not_lowered
from ranvier.torch._nodes import (
    aten,
    is_item,
    is_left,
    is_number,
    is_size_arithmetic,
    is_view,
    name_of,
    outputs_of,
    root_of,
    tensors_of,
)

# These compute nothing, so to leave them to PyTorch is no fallback.
_BOOKKEEPING = (
    aten._assert_async,
    aten._assert_scalar,
    aten._local_scalar_dense,
    aten.sym_constrain_range,
    aten.sym_constrain_range_for_size,
)
# Besides the element-wise ops, these are right for any strides, and as fast for channels-last. Other ops are given the
# strides that they have in eager PyTorch, since some count on those.
_ANY_LAYOUT = (
    aten._adaptive_avg_pool2d,
    aten._native_batch_norm_legit_functional,
    aten._native_batch_norm_legit_no_training,
    aten.avg_pool2d,
    aten.cat,
    aten.convolution,
    aten.convolution_backward,
    aten.max_pool2d_with_indices,
    aten.mean,
    aten.native_batch_norm_backward,
    aten.sum,
)


@dataclass
class RanvierRun:
    """The nodes of one Program, in order, with the views that they read."""

    nodes: dict[Node, None] = field(default_factory=dict)
    inputs: dict[Node, None] = field(default_factory=dict)
    outputs: list[Node] = field(default_factory=list)
    writes: bool = False


@dataclass
class PyTorchCall:
    node: Node
    # None if it computes nothing.
    reason: str | None
    inputs: dict[Node, None]


class Partition:
    def __init__(self, graph: Graph, visible: Iterable[Any]) -> None:
        self.steps: list[RanvierRun | PyTorchCall] = []
        # The nodes that must have the strides of eager PyTorch.
        self.exact: set[Node] = set()
        self._views: set[Node] = set()
        self._run = RanvierRun()
        for node in graph.nodes:
            if node.op == "call_function":
                self._place(node)
        self._end_run()

        outputs = [output for output in outputs_of(graph) if isinstance(output, Node)]
        self.outputs = self._bases(outputs)
        self.exact.update(self._bases(output for output in visible if isinstance(output, Node)))
        self.exact.update(self._bases(output for output in outputs if output in self._views))
        wanted = {node for step in self.steps for node in step.inputs}.union(self.outputs)
        for step in self.steps:
            if isinstance(step, RanvierRun):
                step.outputs = [node for node in step.nodes if node in wanted]

    def _place(self, node: Node) -> None:
        if is_size_arithmetic(node):
            return
        if is_item(node):
            # It went with its op, if that is not a view.
            if node.args[0] in self._views:
                self._views.add(node)
            return
        reason = "leave_to_pytorch names it" if is_left(node) else why_not_lowered(node) or self._why_not_in_place(node)
        if reason is not None:
            self._leave(node, reason)
        elif is_view(node):
            self._views.add(node)
        else:
            self._add_to_run(node)
            self._run.nodes.update(dict.fromkeys(filter(is_item, node.users)))
            self._run.writes |= _writes(node)

    def _why_not_in_place(self, node: Node) -> str | None:
        """A program takes no input that overlaps one that it writes."""
        if _writes(node):
            written = root_of(node.args[0])
            for step in self.steps:
                if isinstance(step, PyTorchCall) and is_view(step.node) and root_of(step.node) is written:
                    return f"it writes to a tensor that is also seen through {name_of(step.node)}"
        return None

    def _add_to_run(self, node: Node) -> None:
        for source in node.all_input_nodes:
            if source in self._run.nodes or is_number(source):
                continue
            if source in self._views:
                self._add_to_run(source)
            else:
                self._run.inputs[source] = None
        self._run.nodes[node] = None

    def _leave(self, node: Node, reason: str) -> None:
        packet = getattr(node.target, "overloadpacket", None)
        computes = not is_view(node) and packet not in _BOOKKEEPING
        if computes and not is_left(node) and _is_strict():
            raise rv.UnsupportedError(f"{name_of(node)} would run in PyTorch, but RANVIER_STRICT is set: {reason}")
        inputs = self._bases(node.all_input_nodes)
        any_layout = packet in _ANY_LAYOUT or torch.Tag.pointwise in getattr(node.target, "tags", ())
        self.exact.update(self._bases(x for x in node.all_input_nodes if not any_layout or x in self._views))
        # If it has nothing to do with the run so far, it goes first, and the run goes on.
        pure = packet is not None and not _writes(node)
        if not pure or self._run.writes or any(source in self._run.nodes for source in inputs):
            self._end_run()
        self.steps.append(PyTorchCall(node, reason if computes else None, inputs))

    def _end_run(self) -> None:
        if self._run.nodes:
            self.steps.append(self._run)
            self._run = RanvierRun()

    def _bases(self, nodes: Iterable[Node]) -> dict[Node, None]:
        """What these are views of, where they are not themselves. Numbers are kept to the end, so are left out."""
        bases: dict[Node, None] = {}
        for node in nodes:
            while node in self._views:
                node = node.args[0]
            if tensors_of(node):
                bases[node] = None
        return bases


def _is_strict() -> bool:
    return os.environ.get("RANVIER_STRICT", "").strip().lower() in ("1", "true", "on", "yes")


def _writes(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
