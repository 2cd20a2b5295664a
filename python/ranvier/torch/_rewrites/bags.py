"""Writes the gradients of an embedding bag in terms of its inputs.

PyTorch's read three tensors that its forward op saves, which Ranvier's neither makes nor needs. If a gradient is left
to PyTorch they are still read, so the forward op's rule declines, and both are PyTorch's.
"""

from typing import Any

import torch
from torch.fx import Graph, Node

from ranvier.torch._nodes import aten, is_item, is_left

# By PyTorch's numbers for them.
MODES = ("sum", "mean", "max")


def bag_weight_gradient(gradient: torch.Tensor, weight: torch.Tensor | None, *rest: Any) -> torch.Tensor:
    """Only a maximum needs the weight."""
    indices, offsets, factors, rows, mode, has_last_offset, padding = rest
    weight = gradient.new_empty(rows, gradient.shape[1]) if weight is None else weight
    _, *bags = aten._embedding_bag(weight, indices, offsets, False, mode, False, factors, has_last_offset, padding)
    return aten._embedding_bag_backward(gradient, indices, offsets, *bags, rows, False, mode, False, factors, padding)


def bag_factor_gradient(gradient: torch.Tensor, weight: torch.Tensor, *rest: Any) -> torch.Tensor:
    """That of `per_sample_weights`."""
    indices, offsets, has_last_offset, padding = rest
    bags = aten._embedding_bag(weight, indices, offsets, False, 0, False, None, has_last_offset, padding)[1]
    return aten._embedding_bag_per_sample_weights_backward(gradient, weight, indices, offsets, bags, 0, padding)


def forget_bags(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=aten._embedding_bag.default):
        gradients = {reader: None for item in filter(is_item, node.users) if item.args[1] for reader in item.users}
        weight, indices, offsets = node.args[:3]
        options: tuple[Any, ...] = node.args[3:]
        defaults: tuple[Any, ...] = (False, 0, False, None, False, -1)
        by_frequency, mode, sparse, factors, has_last_offset, padding = (*options, *defaults[len(options) :])
        if by_frequency or sparse or any(map(is_left, gradients)):
            continue
        for gradient in gradients:
            if gradient.target is aten._embedding_bag_backward.default:
                read, rows = weight if MODES[mode] == "max" else None, gradient.args[6]
                operands = (read, indices, offsets, factors, rows, mode, has_last_offset, padding)
                _replace(gradient, bag_weight_gradient, operands)
            elif gradient.target is aten._embedding_bag_per_sample_weights_backward.default:
                _replace(gradient, bag_factor_gradient, (weight, indices, offsets, has_last_offset, padding))


def _replace(node: Node, function: Any, operands: tuple[Any, ...]) -> None:
    with node.graph.inserting_before(node):
        new = node.graph.call_function(function, (node.args[0], *operands))
    node.replace_all_uses_with(new, propagate_meta=True)
    node.graph.erase_node(node)
