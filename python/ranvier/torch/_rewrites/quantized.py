"""Puts the views that a linear layer takes before `dequantize`, so that the product is seen to be of 8-bit values."""

from typing import Any

from torch.fx import Graph, Node
from torch.fx.node import map_arg

from ranvier.torch._nodes import aten, is_left, same_layout, value_of
from ranvier.torch._rules.quantized import DEQUANTIZE_PER_CHANNEL, DEQUANTIZE_PER_TENSOR

_PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default)
_VIEWS = (aten.t.default, aten.transpose.int, aten.expand.default, aten.view.default, aten._unsafe_view.default)


def dequantize_after_views(graph: Graph) -> None:
    for node in list(graph.nodes):
        if node.target in _PRODUCTS:
            for operand in node.all_input_nodes:
                with graph.inserting_before(node):
                    node.replace_input_with(operand, _dequantized_last(operand))


def _dequantized_last(view: Node) -> Node:
    """The same values from a `dequantize` of a view, if they can be had so, and otherwise the node itself."""
    if view.target not in _VIEWS or is_left(view):
        return view
    source = _dequantized_last(view.args[0])
    if source.target in DEQUANTIZE_PER_TENSOR:
        parameters = source.args[1:]
    elif source.target in DEQUANTIZE_PER_CHANNEL and view.target is aten.t.default and value_of(view).ndim == 2:
        parameters = (*source.args[1:3], (source.args[3] + 1) % 2, *source.args[4:])
    else:
        return view
    values = source.args[0]
    if is_left(source) or not same_layout(value_of(values), value_of(view.args[0])):
        return view
    moved = _call(view.graph, view.target, (values, *view.args[1:]), view.kwargs)
    return _call(view.graph, source.target, (moved, *parameters), source.kwargs)


def _call(graph: Graph, op: Any, args: tuple[Any, ...], kwargs: Any) -> Node:
    node = graph.call_function(op, args, kwargs)
    with value_of(args[0]).fake_mode:
        node.meta["val"] = op(*map_arg(args, value_of), **kwargs)
    return node
