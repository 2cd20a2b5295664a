"""A batch norm's gradient takes in that of the activation after it, whose input it computes again.

So only the norm's input waits for the backward pass. The norm's output is then read by the activation alone, and the
forward Program's own pass makes the two one op. SiLU stays apart, since its slope costs more than a pass over memory.
"""

import functools
from typing import Any

import numpy as np
import torch
from torch.fx import Graph, Node

import ranvier as rv
from ranvier.torch._nodes import aten, is_item, is_left, root_of, shape_of, value_of
from ranvier.torch._rules.rule import F32, RULES, Call, Tensor, converted, optional, rule

_NORM = aten._native_batch_norm_legit_functional.default
_NORMS = (_NORM, aten._native_batch_norm_legit.no_stats)
_GRADIENTS = {
    "relu": functools.partial(aten.threshold_backward.default, threshold=0),
    "hardtanh": aten.hardtanh_backward.default,
    "hard_swish": aten.hardswish_backward.default,
}


def batch_norm_with_f32_statistics(x: Any, *rest: Any) -> Any:
    """Rounded statistics would put the activation's corners elsewhere than they were."""
    *results, mean, variance = _NORM(x, *(None if part is None else part.float() for part in rest[:4]), *rest[4:])
    return *results, mean.to(rest[2].dtype), variance.to(rest[3].dtype)


@rule(batch_norm_with_f32_statistics)
def _lower_forward(call: Call, *arguments: Any) -> Any:
    return RULES[_NORM].function(call, *arguments)


def activated_batch_norm_backward(gradient: Any, x: Any, weight: Any, bias: Any, *rest: Any) -> Any:
    mean, inverse_deviation, epsilon, wanted, activation, bounds = rest
    shape = [-1] + [1] * (x.ndim - 2)
    y = (x - mean.view(shape)) * (inverse_deviation * (1 if weight is None else weight)).view(shape)
    y = y + (0 if bias is None else bias.view(shape))
    gradient = _GRADIENTS[activation](gradient, y.to(x.dtype), *bounds)
    statistics = None, None, mean, inverse_deviation
    wide = None if weight is None else weight.to(mean.dtype)
    of_x, *others = aten.native_batch_norm_backward.default(gradient, x, wide, *statistics, True, epsilon, wanted)
    return of_x, *(part if part is None or weight is None else part.to(weight.dtype) for part in others)


@rule(activated_batch_norm_backward)
def _lower_backward(call: Call, gradient: Tensor, x: Tensor, weight: Any, bias: Any, *rest: Any) -> Any:
    mean, inverse_deviation, epsilon, wanted, activation, bounds = rest
    options: dict[str, Any] = _inside(*bounds) if activation == "hardtanh" else {activation: True}
    bias = rv.zeros(mean.shape, F32) if bias is None else converted(bias, F32)
    results = rv.batch_norm_training_backward(
        gradient, x, mean, inverse_deviation, optional(weight, F32), bias=bias, epsilon=epsilon, **options
    )
    return [converted(results[i], call.dtype_at(i)) if wanted[i] else None for i in range(3)]


def _inside(low: float, high: float) -> dict[str, float]:
    """A clip passes the gradient at its bounds, and hardtanh does not. A denormal bound could count as 0."""
    least_normal = float(np.finfo(np.float32).tiny)
    above_low, below_high = np.nextafter(np.array([low, high], F32), np.array([np.inf, -np.inf], F32)).tolist()
    return {"min": above_low if low else least_normal, "max": below_high if high else -least_normal}


def fuse_batch_norm_gradients(graph: Graph) -> None:
    written = {root_of(node.args[0]) for node in graph.find_nodes(op="call_function", target=aten.copy_.default)}
    for node in graph.find_nodes(op="call_function", target=aten.native_batch_norm_backward.default):
        mask, x, weight, _, _, mean, inverse_deviation, training, epsilon, wanted = node.args
        if is_left(node) or not training:
            continue
        # It does not read the running statistics, so they need not be saved.
        node.args = (*node.args[:3], None, None, *node.args[5:])
        norm = _norm_giving(mean, 1)
        if norm is None or norm is not _norm_giving(inverse_deviation, 2) or norm.args[:2] != (x, weight):
            continue
        activation, bias = _activation_undone(mask, norm), norm.args[2]
        if activation is None or (bias is not None and root_of(bias) in written):
            continue
        gradient = mask.args[0]
        if value_of(gradient).dtype is value_of(x).dtype and _make_statistics_f32(norm, mean, inverse_deviation):
            arguments = (gradient, x, weight, bias, mean, inverse_deviation, epsilon, wanted, *activation)
            with graph.inserting_before(node):
                fused = graph.call_function(activated_batch_norm_backward, arguments)
            node.replace_all_uses_with(fused, propagate_meta=True)


def _make_statistics_f32(norm: Node, *statistics: Node) -> bool:
    """Whether they are so now."""
    dtype = value_of(statistics[0]).dtype
    if dtype not in (torch.bfloat16, torch.float16):
        return dtype is torch.float32
    if norm.target is not _NORM or is_left(norm) or any(len(node.users) > 1 for node in statistics):
        return False
    norm.target = batch_norm_with_f32_statistics
    for node in statistics:
        node.meta["val"] = value_of(node).float()
    norm.meta["val"] = (value_of(norm)[0], *map(value_of, statistics), *value_of(norm)[3:])
    return True


def _norm_giving(node: Any, index: int) -> Any:
    found = isinstance(node, Node) and is_item(node) and node.args[1] == index and node.args[0].target in _NORMS
    return node.args[0] if found else None


def _activation_undone(mask: Node, norm: Node) -> tuple[str, tuple[Any, ...]] | None:
    """The name and bounds of the activation on the norm's output whose gradient `mask` is."""
    if mask.op != "call_function" or len(mask.users) > 1 or is_left(mask) or mask.kwargs or len(mask.args) < 2:
        return None
    gradient, saved, *bounds = mask.args
    if mask.target is aten.threshold_backward.default and bounds == [0]:
        name, bounds = "relu", []
        saved = saved.args[0] if saved.target is aten.relu.default else saved
    else:
        name = next((name for name, op in _GRADIENTS.items() if mask.target is op), "")
    if not name or _norm_giving(saved, 0) is not norm or not all(isinstance(bound, int | float) for bound in bounds):
        return None
    return (name, tuple(bounds)) if shape_of(value_of(gradient)) == shape_of(value_of(saved)) else None
