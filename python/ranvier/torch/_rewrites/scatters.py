"""Gradients that are simpler than their ops, given where their indices come from."""

import torch
from torch.fx import Graph

import ranvier as rv
from ranvier.torch._nodes import aten, is_item, is_left, value_of
from ranvier.torch._rules.indexing import is_filled
from ranvier.torch._rules.rule import Call, Tensor, rule
from ranvier.torch._rules.tensors import choice, with_an_axis

_SORTS = (aten.sort.default, aten.sort.stable, aten.topk.default)
_ZEROS = (aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default)


def add_at_sorted_indices(graph: Graph) -> None:
    """The gradient of `sort` and `topk` writes into zeros at indices that never repeat, so it may add instead."""
    for node in graph.find_nodes(op="call_function", target=aten.scatter.src):
        zeros, axis, indices, _ = node.args
        if is_left(node) or zeros.target not in _ZEROS or not is_item(indices) or indices.args[0].target not in _SORTS:
            continue
        sort, result = indices.args[0], value_of(node)
        place = 2 if sort.target is aten.topk.default else 1
        sorted_axis = sort.args[place] if len(sort.args) > place else sort.kwargs.get("dim", -1)
        is_same_axis = result.ndim > 0 and (axis - sorted_axis) % result.ndim == 0
        if indices.args[1] == 1 and is_same_axis and result.is_floating_point():
            node.target = aten.scatter_add.default


def sum_at(x: torch.Tensor, axis: int, indices: torch.Tensor) -> torch.Tensor:
    """The sum of what `index_fill` would overwrite."""
    return torch.where(torch.zeros_like(x, dtype=torch.bool).index_fill_(axis, indices, True), x, 0).sum()


@rule(sum_at)
def _lower_sum_at(call: Call, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    x = with_an_axis(x)
    return rv.sum(choice(is_filled(x, axis, indices), x, 0, x.dtype))


def sum_without_unique(graph: Graph) -> None:
    """The gradient of `index_fill`'s value takes unique indices, whose number PyTorch wrongly traces as 1."""
    for node in graph.find_nodes(op="call_function", target=aten.sum.default):
        rows = node.args[0]
        if rows.target is not aten.index_select.default or value_of(rows).dtype != value_of(node).dtype:
            continue
        x, axis, unique = rows.args
        if is_item(unique) and unique.args[1] == 0 and unique.args[0].target is aten._unique.default:
            node.target, node.args, node.kwargs = sum_at, (x, axis, unique.args[0].args[0]), {}
