"""Questions about the nodes of an FX graph. None of them adds a guard, as comparing a SymInt would."""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

aten = torch.ops.aten

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_SIZE_READERS = (aten.sym_size, aten.sym_stride, aten.sym_numel, aten.sym_storage_offset)


def value_of(node: Node) -> Any:
    """What eager PyTorch would give, without its elements."""
    return node.meta.get("val")


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def tensors_of(node: Node) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(value_of(node)) if isinstance(leaf, torch.Tensor)]


def outputs_of(graph: Graph) -> list[Any]:
    return list(graph.output_node().args[0])


def expression(number: Any) -> Any:
    """The SymPy expression of a symbolic number, or the number if it is known."""
    if not isinstance(number, SYMBOLIC):
        return number
    found = number.node.expr
    if found.free_symbols:
        return found
    return {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}[type(number)](found)


def shape_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tuple(map(expression, tensor.shape))


def strides_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tuple(map(expression, tensor.stride()))


def same_layout(a: torch.Tensor, b: torch.Tensor) -> bool:
    shape = shape_of(a)
    return shape == shape_of(b) and all(
        size == 1 or x == y for size, x, y in zip(shape, strides_of(a), strides_of(b), strict=True)
    )


def is_in_order(shape: Sequence[Any], strides: Sequence[Any]) -> bool:
    """Whether they are those of a contiguous tensor."""
    return all(shape[axis] == 1 or stride == math.prod(shape[axis + 1 :]) for axis, stride in enumerate(strides))


def is_number(node: Node) -> bool:
    return isinstance(value_of(node), (*SYMBOLIC, int, float))


def reads_size(node: Node) -> bool:
    return getattr(node.target, "overloadpacket", node.target) in _SIZE_READERS


def is_size_arithmetic(node: Node) -> bool:
    """Whether it is a number that needs no tensor's elements."""
    if node.op != "call_function" or not is_number(node):
        return False
    return reads_size(node) or all(map(is_number, node.all_input_nodes))


def is_item(node: Node) -> bool:
    """Whether it takes one of the results of an op that has several."""
    return node.target is operator.getitem


def is_view(node: Node) -> bool:
    """Whether its result shares the memory of its first argument."""
    if is_item(node):
        return is_view(node.args[0])
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def root_of(node: Node) -> Node:
    """The node whose memory this one shows."""
    while is_view(node):
        node = node.args[0]
    return node


def is_random_in_pytorch(node: Node) -> bool:
    """Attention has the tag too, but on the CPU it has no dropout."""
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and "attention" not in name_of(node)


def is_left(node: Node) -> bool:
    """Whether the user has asked that PyTorch run it."""
    return bool(node.meta.get("ranvier_left"))


def name_of(node: Node) -> str:
    return str(node.target) if isinstance(node.target, torch._ops.OperatorBase) else node.target.__name__
