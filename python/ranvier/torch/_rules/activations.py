"""Activations and softmax, and their gradients."""

import math
from typing import Any

import numpy as np

import ranvier as rv
from ranvier.torch._rules.arithmetic import clamp, scaled
from ranvier.torch._rules.functions import same_as
from ranvier.torch._rules.rule import F32, Call, Tensor, aten, converted, is_float, require, rule
from ranvier.torch._rules.tensors import choice, filled, in_shape, is_empty, rounded_once, widened, with_an_axis

# From here on, softplus(x) rounds to x in f32, and its slope to 1.
_SOFTPLUS_IS_LINEAR = 18

for op, ours in {
    aten.sigmoid: rv.sigmoid,
    aten.sigmoid_backward: rv.sigmoid_backward,
    aten.tanh: rv.tanh,
    aten.tanh_backward: rv.tanh_backward,
    aten.silu: rv.swish,
    aten.silu_backward: rv.swish_backward,
    aten.mish: rv.mish,
    aten.mish_backward: rv.mish_backward,
    aten.hardswish: rv.hard_swish,
    aten.hardswish_backward: rv.hard_swish_backward,
    aten.hardsigmoid: rv.hard_sigmoid,
    aten.hardsigmoid_backward: rv.hard_sigmoid_backward,
    aten.gelu: rv.gelu,
    aten.gelu_backward: rv.gelu_backward,
}.items():
    rule(op.default)(same_as(ours))


@rule(aten.relu.default)
def relu(call: Call, x: Tensor) -> Tensor:
    return rv.relu(x) if is_float(x.dtype) else clamp(call, x, 0)


def is_at_most(x: Tensor, bound: Any) -> Tensor:
    """The bound is not rounded to 16 bits."""
    return converted(x, widened(x.dtype)) <= converted(bound, widened(x.dtype))


@rule(aten.threshold.default)
def threshold(call: Call, x: Tensor, bound: Any, value: Any) -> Tensor:
    return choice(is_at_most(x, bound), value, x, call.dtype)


@rule(aten.threshold_backward.default)
def threshold_backward(call: Call, gradient: Tensor, x: Tensor, bound: Any) -> Tensor:
    if isinstance(bound, int | float) and bound == 0 and is_float(x.dtype):
        return rv.relu_backward(converted(gradient, call.dtype), converted(x, call.dtype))
    return choice(is_at_most(x, bound), 0, gradient, call.dtype)


@rule(aten.hardtanh.default)
def hardtanh(call: Call, x: Tensor, low: Any = -1, high: Any = 1) -> Tensor:
    return clamp(call, x, low, high)


@rule(aten.hardtanh_backward.default)
def hardtanh_backward(call: Call, gradient: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    """PyTorch gives no gradient at the bounds themselves, and `clip_backward` does."""
    above, below = np.nextafter(np.array([low, high], F32), np.array([math.inf, -math.inf], F32)).tolist()
    return rv.clip_backward(gradient, x, min=above, max=below)


@rule(aten.leaky_relu.default)
def leaky_relu(call: Call, x: Tensor, slope: float = 0.01) -> Tensor:
    return rv.leaky_relu(x, negative_slope=slope)


@rule(aten.leaky_relu_backward.default)
def leaky_relu_backward(call: Call, gradient: Tensor, x: Tensor, slope: float, is_result: bool) -> Tensor:
    require(not is_result or slope >= 0, "the result does not tell the sign of the input")
    return rv.leaky_relu_backward(gradient, x, negative_slope=slope)


@rule(aten._prelu_kernel.default)
def prelu(call: Call, x: Tensor, weight: Tensor) -> Tensor:
    # PyTorch has given the weight the input's rank. With one axis, ours would count channels.
    return rv.prelu(x, weight.reshape([]) if weight.ndim == 1 else weight)


@rule(aten._prelu_kernel_backward.default)
def prelu_backward(call: Call, gradient: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The weight's gradient is summed by a later op."""
    return rv.where(x > 0, gradient, gradient * weight), choice(x > 0, 0, gradient * x, x.dtype)


@rule(aten.elu.default)
def elu(call: Call, x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    if input_scale == 1:
        return scaled(rv.elu(x, alpha=alpha), scale)
    require(input_scale > 0, "the input's scale is not positive")
    wide = converted(x, widened(x.dtype))
    return converted(rv.where(x > 0, scaled(wide, scale), rv.elu(wide * input_scale, alpha=alpha * scale)), x.dtype)


@rule(aten.celu.default)
def celu(call: Call, x: Tensor, alpha: float = 1) -> Tensor:
    require(alpha > 0, "the input's scale is not positive")
    return elu(call, x, alpha, 1, 1 / alpha)


@rule(aten.elu_backward.default)
def elu_backward(
    call: Call, gradient: Tensor, alpha: float, scale: float, input_scale: float, is_result: bool, x: Tensor
) -> Tensor:
    if is_result:
        return elu_backward_from_result(call, gradient, x, alpha, scale, input_scale)
    require(input_scale > 0, "the input's scale is not positive")
    if input_scale != 1:
        gradient, x = converted(gradient, widened(x.dtype)), converted(x, widened(x.dtype)) * input_scale
    return converted(scaled(rv.elu_backward(gradient, x, alpha=alpha * input_scale), scale), call.dtype)


@rounded_once
def elu_backward_from_result(gradient: Tensor, y: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    return gradient * choice(y <= 0, scaled(y + alpha * scale, input_scale), scale, y.dtype)


def unless_linear(curved: Tensor, linear: Tensor, x: Tensor, beta: float, limit: float) -> Tensor:
    if limit >= _SOFTPLUS_IS_LINEAR:
        return curved
    return rv.where(converted(x, widened(x.dtype)) * beta > limit, linear, curved)


@rule(aten.softplus.default)
def softplus(call: Call, x: Tensor, beta: float = 1, limit: float = 20) -> Tensor:
    return unless_linear(rv.softplus(x, beta=beta), x, x, beta, limit)


@rule(aten.softplus_backward.default)
def softplus_backward(call: Call, gradient: Tensor, x: Tensor, beta: float, limit: float) -> Tensor:
    return unless_linear(rv.softplus_backward(gradient, x, beta=beta), gradient, x, beta, limit)


@rule(aten.log_sigmoid_forward.default)
def log_sigmoid(call: Call, x: Tensor) -> tuple[Tensor, Tensor]:
    """The second result is for PyTorch's own gradient."""
    return rv.softplus(x, beta=-1), rv.exp(-abs(x))


@rule(aten.log_sigmoid_backward.default)
def log_sigmoid_backward(call: Call, gradient: Tensor, x: Tensor, _buffer: Tensor) -> Tensor:
    return rv.softplus_backward(gradient, x, beta=-1)


@rule(aten._softmax.default, aten._log_softmax.default)
def softmax(call: Call, x: Tensor, axis: int, _to_float: Any = None) -> Tensor:
    ours = rv.log_softmax if call.node.target is aten._log_softmax.default else rv.softmax
    return in_shape(ours(with_an_axis(converted(x, call.dtype)), axis=axis), call.shape)


@rule(aten._safe_softmax.default)
def safe_softmax(call: Call, x: Tensor, axis: int, dtype: Any = None) -> Tensor:
    """A row of nothing but -infinity gives zeros."""
    if is_empty(call.shape):
        return filled(call, 0)
    is_hidden = rv.max(with_an_axis(x), axes=axis, keep_dims=True) == -math.inf
    return in_shape(choice(is_hidden, 0, softmax(call, x, axis), call.dtype), call.shape)


@rule(aten._softmax_backward_data.default, aten._log_softmax_backward_data.default)
def softmax_backward(call: Call, gradient: Tensor, y: Tensor, axis: int, _dtype: Any) -> Tensor:
    ours = rv.softmax_backward if call.node.target is aten._softmax_backward_data.default else rv.log_softmax_backward
    return in_shape(converted(ours(with_an_axis(gradient), with_an_axis(y), axis=axis), call.dtype), call.shape)
