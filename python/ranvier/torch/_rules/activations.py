"""Activations and softmax, and their gradients."""

from collections.abc import Callable
from typing import Any

import ranvier as rv
from ranvier.torch._rules.rule import Call, Tensor, aten, converted, require, rule


def same_as(function: Any) -> Callable[..., Tensor]:
    """For an op whose tensors are ours, in our order."""
    return lambda call, *tensors, **options: function(*(converted(x, call.dtype) for x in tensors), **options)


for op, ours in {
    aten.relu: rv.relu,
    aten.sigmoid: rv.sigmoid,
    aten.sigmoid_backward: rv.sigmoid_backward,
    aten.tanh: rv.tanh,
    aten.tanh_backward: rv.tanh_backward,
    aten.silu: rv.swish,
    aten.silu_backward: rv.swish_backward,
    aten.hardswish: rv.hard_swish,
    aten.hardswish_backward: rv.hard_swish_backward,
    aten.hardsigmoid: rv.hard_sigmoid,
    aten.hardsigmoid_backward: rv.hard_sigmoid_backward,
    aten.gelu: rv.gelu,
    aten.gelu_backward: rv.gelu_backward,
}.items():
    rule(op.default)(same_as(ours))


@rule(aten.threshold_backward.default)
def threshold_backward(call: Call, gradient: Tensor, x: Tensor, threshold: float) -> Tensor:
    require(threshold == 0, "the threshold is not 0")
    return rv.relu_backward(gradient, x)


@rule(aten.hardtanh.default)
def hardtanh(call: Call, x: Tensor, low: float = -1, high: float = 1) -> Tensor:
    return rv.clip(x, min=low, max=high)


@rule(aten.hardtanh_backward.default)
def hardtanh_backward(call: Call, gradient: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    return rv.clip_backward(gradient, x, min=low, max=high)


@rule(aten._softmax.default, aten._safe_softmax.default)
def softmax(call: Call, x: Tensor, axis: int, _dtype: Any = None) -> Tensor:
    return rv.softmax(converted(x, call.dtype), axis=axis)


@rule(aten._softmax_backward_data.default)
def softmax_backward(call: Call, gradient: Tensor, y: Tensor, axis: int, _dtype: Any) -> Tensor:
    return converted(rv.softmax_backward(gradient, y, axis=axis), call.dtype)
