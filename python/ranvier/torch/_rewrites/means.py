"""Tidies the gradient of a mean over pixels, which ends most networks and is in each squeeze-and-excitation block."""

import math
from typing import Any

import torch
from torch.fx import Graph, Node

from ranvier.torch._nodes import aten, expression, is_in_order, is_left, shape_of, strides_of, value_of


def reshape_without_scatter(graph: Graph) -> None:
    """Pooling sets the strides of axes of size 1 with `as_strided`, whose gradient is a copy into a vector of zeros."""
    for node in graph.find_nodes(op="call_function", target=aten.as_strided.default):
        scatter = node.args[0]
        if scatter.target is not aten.as_strided_scatter.default or scatter.kwargs or len(scatter.users) > 1:
            continue
        vector, copy = scatter.args[:2]
        if copy.target is not aten.copy.default or any(map(is_left, (node, scatter, copy))):
            continue
        window, source = copy.args[:2]
        if window.target is not aten.as_strided.default or not _same_numbers(window.args[1:], scatter.args[2:]):
            continue
        whole, part, given = value_of(vector), value_of(window), value_of(source)
        fills = whole.ndim == 1 and all(_shows_in_order(x, whole) for x in (whole, part, value_of(node)))
        if window.args[0] is vector and fills and shape_of(given) == shape_of(part) and given.dtype is whole.dtype:
            with graph.inserting_before(node):
                dense = _add(graph, node, aten.clone.default, source, memory_format=torch.contiguous_format)
                node.replace_all_uses_with(_add(graph, node, aten.view.default, dense, node.args[1]))


def divide_before_expanding(graph: Graph) -> None:
    """Only for element-wise readers, which take any strides and make a tensor of their own."""
    for node in graph.find_nodes(op="call_function", target=aten.div.Scalar):
        expand, divisor = node.args
        if expand.target is not aten.expand.default or is_left(node) or is_left(expand):
            continue
        if all(_is_pure_elementwise(user) for user in node.users):
            with graph.inserting_before(node):
                quotient = _add(graph, node, aten.div.Scalar, expand.args[0], divisor)
                node.replace_all_uses_with(_add(graph, node, aten.expand.default, quotient, expand.args[1]))


def _is_pure_elementwise(node: Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ()) and not node.target._schema.is_mutable


def _shows_in_order(view: torch.Tensor, vector: torch.Tensor) -> bool:
    """Whether it has all the vector's elements, in their order, from the start of their memory."""
    shape = shape_of(view)
    ordered = is_in_order(shape, strides_of(view))
    return ordered and math.prod(shape) == shape_of(vector)[0] and expression(view.storage_offset()) == 0


def _same_numbers(a: Any, b: Any) -> bool:
    first, second = (torch.fx.node.map_arg(x, lambda node: expression(value_of(node))) for x in (a, b))
    return bool(first == second)


def _add(graph: Graph, replaced: Node, op: Any, tensor: Node, *args: Any, **kwargs: Any) -> Node:
    node = graph.call_function(op, (tensor, *args), kwargs)
    node.meta = {key: value for key, value in replaced.meta.items() if key != "tensor_meta"}
    with value_of(tensor).fake_mode:
        node.meta["val"] = op(value_of(tensor), *torch.fx.node.map_arg(args, value_of), **kwargs)
    return node
