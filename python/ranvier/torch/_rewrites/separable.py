"""In inference, a network of separable convolutions in bf16 or f16 passes f32 from one layer to the next.

Its layers sum in f32 whatever they read, and do so little with each element that to round it and widen it again takes a
sixth of their time. In f32 they also run band by band together. Every cast in the graph still rounds, those of the
weights included, and so does whatever leaves the stretch.
"""

import torch
from torch.fx import Graph, Node

from ranvier.torch._nodes import aten, is_item, is_left, tensors_of, value_of

_NORM = aten._native_batch_norm_legit_no_training.default
_BETWEEN_LAYERS = (
    _NORM,
    aten.add.Tensor,
    aten.hardsigmoid.default,
    aten.hardswish.default,
    aten.hardtanh.default,
    aten.mean.dim,
    aten.mul.Tensor,
    aten.relu.default,
    aten.sigmoid.default,
    aten.silu.default,
)


def widen_separable_layers(graph: Graph) -> None:
    # In training, narrow tensors halve what waits for the backward pass.
    if graph.find_nodes(op="call_function", target=aten.convolution_backward.default):
        return
    stretch = _stretch(graph)
    widened: dict[Node, Node] = {}
    for node in stretch:
        for source in node.all_input_nodes:
            if source not in stretch and _is_narrow(source):
                if source not in widened:
                    with graph.inserting_before(node):
                        widened[source] = _cast(graph, source, value_of(source).float())
                node.replace_input_with(source, widened[source])
        narrow = value_of(node)
        node.meta["val"] = tuple(part.float() for part in narrow) if node.target is _NORM else narrow.float()
        if outside := [user for user in node.users if user not in stretch]:
            with graph.inserting_after(node):
                rounded = _cast(graph, node, narrow)
            for user in outside:
                user.replace_input_with(node, rounded)


def _stretch(graph: Graph) -> dict[Node, bool]:
    """The narrow convolutions and what follows them, unless no grouped one leads to another convolution.

    Each says whether a grouped one leads to it.
    """
    stretch: dict[Node, bool] = {}
    separable = False
    for node in graph.nodes:
        before = [stretch[source] for source in node.all_input_nodes if source in stretch]
        if not _is_narrow(node) or is_left(node):
            continue
        if node.target is aten.convolution.default:
            separable |= any(before)
            stretch[node] = node.args[-1] != 1
        elif before and (is_item(node) or (node.target in _BETWEEN_LAYERS and _gives_one_plain_result(node))):
            stretch[node] = any(before)
    return stretch if separable else {}


def _gives_one_plain_result(node: Node) -> bool:
    only_first = node.target is not _NORM or all(is_item(user) and user.args[1] == 0 for user in node.users)
    return only_first and not node.kwargs


def _is_narrow(node: Node) -> bool:
    first = tensors_of(node)[:1]
    return any(x.dtype in (torch.bfloat16, torch.float16) and x.device.type == "cpu" for x in first)


def _cast(graph: Graph, source: Node, result: torch.Tensor) -> Node:
    node = graph.call_function(aten._to_copy.default, (source,), {"dtype": result.dtype})
    node.meta["val"] = result
    return node
