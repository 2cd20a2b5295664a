"""Corrects the types of a norm's results where its input is narrow and its parameters are f32, as under autocast.

PyTorch's kernels then give the statistics and the parameters' gradients in f32, but its traced tensors say otherwise.
Ranvier would round the statistics for nothing, and could not share them with a half that is left to PyTorch.
"""

import torch
from torch.fx import Graph, Node

from ranvier.torch._nodes import aten, is_item, value_of

# Each op, and which of its arguments are parameters or running statistics.
_FORWARD = {
    aten._batch_norm_no_update.default: slice(1, 5),
    aten._batch_norm_with_update_functional.default: slice(1, 5),
    aten._native_batch_norm_legit.no_stats: slice(1, 3),
    aten._native_batch_norm_legit_functional.default: slice(1, 5),
    aten._native_batch_norm_legit_no_training.default: slice(1, 5),
    aten.native_group_norm.default: slice(1, 3),
    aten.native_layer_norm.default: slice(2, 4),
}
_BACKWARD = {
    aten.batch_norm_backward.default: slice(2, 5),
    aten.native_batch_norm_backward.default: slice(2, 5),
    aten.native_group_norm_backward.default: slice(2, 5),
    aten.native_layer_norm_backward.default: slice(3, 7),
}
_NARROW = (torch.bfloat16, torch.float16)


def widen_statistics(graph: Graph) -> None:
    for node in graph.nodes:
        parameters = _FORWARD.get(node.target) or _BACKWARD.get(node.target)
        if parameters is None:
            continue
        dtype = value_of(node.args[1 if node.target in _BACKWARD else 0]).dtype
        types = [value_of(x).dtype for x in node.args[parameters] if isinstance(x, Node)]
        if dtype in _NARROW and torch.float32 in types:
            _set_types(node, [dtype, torch.float32, torch.float32])


def _set_types(node: Node, types: list[torch.dtype]) -> None:
    """Of its first results, unless they have readers whose own types would follow."""
    values = list(value_of(node))
    for index, dtype in enumerate(types):
        items = [item for item in node.users if is_item(item) and item.args[1] == index]
        readers = {reader.target for item in items for reader in item.users}
        if values[index] is not None and readers <= {*_BACKWARD, aten._to_copy.default, "output"}:
            values[index] = values[index].to(dtype)
            for item in items:
                item.meta["val"] = values[index]
    node.meta["val"] = tuple(values)
