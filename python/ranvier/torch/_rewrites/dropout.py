"""Dropout saves the two words of its random state for its gradient, and no mask."""

from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

import ranvier as rv
from ranvier.torch._memory import borrow, lend, why_not_shared
from ranvier.torch._nodes import aten, is_item, value_of
from ranvier.torch._rewrites.patterns import alike, become, calls
from ranvier.torch._rules.rule import Call, Tensor, rule

_TYPES = (torch.float32, torch.bfloat16, torch.float16)


def random_state(_name: str) -> torch.Tensor:
    """The name keeps the partitioner from merging two draws."""
    return torch.empty(2, dtype=torch.int64, device="cpu").random_()


def dropout(x: torch.Tensor, state: torch.Tensor, probability: float) -> torch.Tensor:
    """With the same state, it is its own gradient."""
    return lend(rv.dropout(borrow(x), borrow(state), probability=probability))


@rule(random_state, draws=True)
def _lower_random_state(call: Call, _name: str) -> Tensor:
    return rv.copy(call.random_state)


@rule(dropout)
def _lower_dropout(call: Call, x: Tensor, state: Tensor, probability: float) -> Tensor:
    return rv.dropout(x, state, probability=probability)


def drop_without_masks(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=aten.native_dropout.default):
        readers = _readers(node)
        if readers is None:
            continue
        x, probability, _ = node.args
        with graph.inserting_before(node):
            state = graph.call_function(random_state, (node.name,))
        state.meta.update(val=value_of(x).new_empty(2, dtype=torch.int64), recompute=CheckpointPolicy.MUST_SAVE)
        for reader in readers:
            if is_item(reader):
                reader.meta = node.meta | {"val": value_of(reader)}
            become(reader, dropout, x if is_item(reader) else reader.args[0], state, probability)
        for mask in list(node.users):
            graph.erase_node(mask)
        graph.erase_node(node)


def _has_kernel(x: torch.Tensor) -> bool:
    return why_not_shared(x) is None and x.dtype in _TYPES


def _readers(node: Node) -> list[Node] | None:
    """The result and its gradients, unless the mask has another use."""
    x, probability, training = node.args
    if not calls(node, aten.native_dropout) or training is False or not _has_kernel(value_of(x)):
        return None
    if not isinstance(probability, float) or not 0 < probability < 1 or not all(map(is_item, node.users)):
        return None

    def is_gradient(user: Any, mask: Node) -> bool:
        return (
            calls(user, aten.native_dropout_backward)
            and user.args[1:] == (mask, 1 / (1 - probability))
            and alike(user.args[0], x)
        )

    results = [item for item in node.users if item.args[1] == 0]
    uses = [(user, item) for item in node.users if item.args[1] == 1 for user in item.users]
    if not all(is_gradient(*use) for use in uses):
        return None
    return results + [user for user, _ in uses]
