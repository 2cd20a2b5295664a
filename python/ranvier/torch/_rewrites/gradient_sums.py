"""Sums of gradients that are mostly zeros, without the zeros."""

from typing import Any

import torch
from torch.fx import Graph, Node

import ranvier as rv
from ranvier.torch._nodes import aten, shape_of, value_of
from ranvier.torch._rewrites.patterns import alike, become, calls
from ranvier.torch._rules.rule import Call, Tensor, rule


def stack(parts: list[torch.Tensor], axis: int) -> torch.Tensor:
    return torch.stack(parts, axis)


def add_rows(table: torch.Tensor, rows: torch.Tensor, indices: torch.Tensor, padding_index: int) -> torch.Tensor:
    return table + aten.embedding_dense_backward(rows, indices, len(table), padding_index, False)


@rule(stack, float64=True)
def _lower_stack(call: Call, parts: list[Tensor], axis: int) -> Tensor:
    return rv.concat([part.unsqueeze(axis) for part in parts], axis=axis)


@rule(add_rows)
def _lower_add_rows(call: Call, table: Tensor, rows: Tensor, indices: Tensor, padding_index: int) -> Tensor:
    places, terms = rv.embedding_backward_sparse(
        rows, indices, table, padding_index=None if padding_index < 0 else padding_index
    )
    return rv.index_add(table, places, terms)


def sum_without_zeros(graph: Graph) -> None:
    for node in reversed(graph.nodes):
        if _is_plain_sum(node) and not _stack_selections(node):
            _add_embedding_gradient(node)


def _is_plain_sum(node: Any) -> bool:
    if not calls(node, aten.add) or node.kwargs or len(node.args) != 2:
        return False
    return all(isinstance(term, Node) and alike(term, node) for term in node.args)


def _stack_selections(node: Node) -> bool:
    """Each index of an axis was selected once, as nn.MultiheadAttention does for its query, key and value."""
    shape = shape_of(value_of(node))
    parts: dict[tuple[int, int], Node] = {}
    terms = list(node.args)
    for term in terms:
        if len(term.users) > 1:
            return False
        if _is_plain_sum(term):
            terms += term.args
            continue
        if not calls(term, aten.select_backward):
            return False
        gradient, _, axis, index = term.args
        if not isinstance(index, int) or not isinstance(shape[axis], int):
            return False
        place = (axis % len(shape), index % shape[axis])
        if place in parts or shape_of(value_of(gradient)) != shape[: place[0]] + shape[place[0] + 1 :]:
            return False
        parts[place] = gradient
    axis = place[0]
    if len(parts) != shape[axis] or any(other != axis for other, _ in parts):
        return False
    become(node, stack, [parts[axis, index] for index in range(len(parts))], axis)
    return True


def _add_embedding_gradient(node: Node) -> None:
    """A table that is also the weight of the last layer gets a dense gradient, and a few rows."""
    for dense, sparse in (node.args, node.args[::-1]):
        if calls(sparse, aten.embedding_dense_backward) and len(sparse.users) == 1 and dense is not sparse:
            rows, indices, _, padding_index, by_frequency = sparse.args
            if not by_frequency and isinstance(padding_index, int):
                become(node, add_rows, dense, rows, indices, padding_index)
                return
