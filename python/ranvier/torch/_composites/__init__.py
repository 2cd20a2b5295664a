"""Keeps whole the functions that AOTAutograd would take apart, where Ranvier has them as one op.

Such a call is replaced in Dynamo's graph by ops of our own, mostly a `Pair`, so PyTorch is as it was for everyone else.
A call whose arguments Ranvier does not take stays, and its pieces meet the rules one by one.
"""

from collections.abc import Callable, Collection
from itertools import starmap
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_map_only

from ranvier.torch._composites import activations, losses, norms, optimizers, recurrent, scans  # noqa: F401
from ranvier.torch._composites.pair import PAIRS, SUBSTITUTES
from ranvier.torch._nodes import leaves, shape_of

_FLOATS = (torch.float32, torch.bfloat16, torch.float16)


def keep_composites_whole(module: GraphModule) -> None:
    # The graphs within it are those of checkpointed regions and the like.
    for part in module.modules():
        if isinstance(part, GraphModule):
            calls = [node for node in part.graph.nodes if _function_of(node) in SUBSTITUTES]
            for node in filter(_has_plain_tensors, calls):
                whole = _substituted(_function_of(node), _tensors(node)[0].dtype, _written_arguments(node))
                node.op, node.target = "call_function", whole
            if calls:
                part.recompile()


def with_pairs(names: Collection[str]) -> set[str]:
    """These names of ops, and for one such as "aten.lstm", those of the pair that stands for it."""
    named = [PAIRS[part] for name in names for part in name.split(".")[1:2] if part in PAIRS]
    return {*names, *(str(op) for pair in named for op in (pair.forward, pair.backward))}


def _function_of(node: Node) -> Any:
    if node.op == "call_method":
        return getattr(torch.Tensor, node.target, None)
    return node.target if node.op == "call_function" else None


def _examples(node: Node) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(node.meta.get("example_value")) if isinstance(leaf, torch.Tensor)]


def _tensors(node: Node) -> list[torch.Tensor]:
    """Its results, and then its operands."""
    return [tensor for source in (node, *node.all_input_nodes) for tensor in _examples(source)]


def _has_plain_tensors(node: Node) -> bool:
    tensors = _tensors(node)
    return bool(tensors) and all(
        isinstance(tensor, FakeTensor)
        and tensor.device.type == "cpu"
        and tensor.layout is torch.strided
        and tensor.dtype in (*_FLOATS, torch.int64)
        and 0 not in shape_of(tensor)
        for tensor in tensors
    )


def _written_arguments(node: Node) -> set[int | str]:
    """A pair saves its operands for the gradient. PyTorch's pieces may not, so a program is free to overwrite them."""
    if not any(result.requires_grad for result in _examples(node)):
        return set()
    return {
        key
        for key, argument in (*enumerate(node.args), *node.kwargs.items())
        for source in leaves(argument)
        if isinstance(source, Node) and any(not x.is_inference() and x._version for x in _examples(source))
    }


def _substituted(function: Any, dtype: torch.dtype, written: set[int | str]) -> Callable[..., Any]:
    def kept(key: int | str, argument: Any) -> Any:
        return tree_map_only(torch.Tensor, torch.clone, argument) if key in written else argument

    def whole(*args: Any, **kwargs: Any) -> Any:
        result = NotImplemented
        # A pair has a gradient and nothing else: no tangent, and no rule for vmap.
        if not torch._C._are_functorch_transforms_active() and torch.autograd.forward_ad._current_level < 0:
            with torch.autocast("cpu", enabled=False):
                keywords = {key: kept(key, argument) for key, argument in kwargs.items()}
                result = SUBSTITUTES[function](dtype, *starmap(kept, enumerate(args)), **keywords)
        return function(*args, **kwargs) if result is NotImplemented else result

    return whole
