"""What torch.compile calls: the options, and the way through AOTAutograd."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from functorch.compile import min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.fx import GraphModule, Node

from ranvier.torch._compiled import CompiledGraph
from ranvier.torch._composites import keep_composites_whole, with_pairs
from ranvier.torch._nodes import is_random_in_pytorch, outputs_of
from ranvier.torch._rewrites import decompositions, rewrite
from ranvier.torch._rewrites.resampling import whole_upsampling
from ranvier.torch._rules import RULES

_OPTIONS = ("freeze", "leave_to_pytorch")


def backend(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """Compiles one of Dynamo's graphs. `mode` has no effect, since there is nothing to tune. The options are:

    freeze: Without gradients, parameters and buffers become constants, so they are packed once and not for each call.
    leave_to_pytorch: Ops that PyTorch is to run: names such as "aten.gelu", or a function of a `torch.fx.Node`.
    """
    options = options or {}
    if unknown := [key for key in options if key not in _OPTIONS]:
        raise ValueError(f"ranvier: there is no option {unknown[0]!r}; there are {' and '.join(_OPTIONS)}")
    freeze = options.get("freeze", False)
    if not isinstance(freeze, bool):
        raise TypeError(f"ranvier: the option freeze is {freeze!r}, but must be True or False")
    compiler = _Compiler(freeze, _as_predicate(options.get("leave_to_pytorch", ())))
    keep_composites_whole(graph)
    trace = aot_autograd(
        inference_compiler=compiler.inference,
        partition_fn=compiler.partition,
        fw_compiler=compiler.forward,
        bw_compiler=compiler.backward,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    with whole_upsampling():
        return trace(graph, example_inputs)


def _as_predicate(ops: Any) -> Callable[[Node], bool]:
    if callable(ops):
        return lambda node: bool(ops(node))
    if not isinstance(ops, list | tuple | set | frozenset) or not all(isinstance(name, str) for name in ops):
        raise TypeError(f"ranvier: the option leave_to_pytorch is {ops!r}, but must be a list of names or a function")
    for name in ops:
        found: Any = torch.ops
        for part in name.split("."):
            found = getattr(found, part, None)
        if not isinstance(found, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            raise ValueError(f"ranvier: leave_to_pytorch has {name!r}, which is not an op such as 'aten.gelu'")
    names = with_pairs(ops)
    return lambda node: str(node.target) in names or str(getattr(node.target, "overloadpacket", "")) in names


def _draws(module: GraphModule) -> set[str]:
    """The names of its random nodes."""
    return {
        node.name
        for node in module.graph.nodes
        if (node.target in RULES and RULES[node.target].draws) or is_random_in_pytorch(node)
    }


class _Compiler:
    def __init__(self, freeze: bool, is_left: Callable[[Node], bool]) -> None:
        self._freeze = freeze
        self._is_left = is_left
        self._visible_outputs: int | None = None

    def _prepare(self, module: GraphModule) -> None:
        for node in module.graph.nodes:
            if isinstance(node.target, torch._ops.OpOverload) and self._is_left(node):
                node.meta["ranvier_left"] = True
        rewrite(module)

    def inference(self, module: GraphModule, _inputs: Sequence[Any]) -> CompiledGraph:
        self._prepare(module)
        frozen = TracingContext.get().fw_metadata.static_input_indices if self._freeze else ()
        return CompiledGraph(module, frozen=frozen)

    def partition(self, joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **settings: Any) -> Any:
        self._prepare(joint)
        self._visible_outputs = num_fwd_outputs
        parted = partial(
            min_cut_rematerialization_partition, joint, inputs, num_fwd_outputs=num_fwd_outputs, **settings
        )
        forward, backward = parted()
        if not _draws(forward) & _draws(backward):
            return forward, backward
        # To meet a budget of memory, the partitioner has the backward pass draw again, and that gives other numbers.
        for node in joint.graph.nodes:
            node.meta.pop("memory_budget", None)
        with torch._functorch.config.patch(activation_memory_budget=1.0):
            return parted()

    def forward(self, module: GraphModule, _inputs: Sequence[Any]) -> CompiledGraph:
        # The others are saved for the backward graph, which takes them in any layout.
        return CompiledGraph(module, visible=outputs_of(module.graph)[: self._visible_outputs])

    def backward(self, module: GraphModule, _inputs: Sequence[Any]) -> CompiledGraph:
        return CompiledGraph(module, inputs_in_any_layout=True)
