"""Losses. Where a term is 0 · ∞, as for a masked class that has no weight, ours give 0, and PyTorch's NaN."""

from collections.abc import Callable
from typing import Any, Literal

import ranvier as rv
from ranvier.torch._rules.rule import F32, Call, Tensor, aten, converted, optional, require, rule
from ranvier.torch._rules.tensors import choice, rounded_once

Optional = Tensor | None
# By PyTorch's numbers for them.
_REDUCTIONS: tuple[Literal["none", "mean", "sum"], ...] = ("none", "mean", "sum")
_NONE, _MEAN = 0, 1


def _labelled(x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """With a batch axis."""
    return (x.unsqueeze(0), labels.reshape(1)) if x.ndim == 1 else (x, labels)


@rule(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def negative_log_likelihood(
    call: Call, x: Tensor, labels: Tensor, weight: Optional, reduction: int, ignored: int
) -> tuple[Tensor, Tensor]:
    batch, labels = _labelled(x, labels)
    loss = rv.negative_log_likelihood(batch, labels, weight, reduction=_REDUCTIONS[reduction], ignore_label=ignored)
    if reduction == _NONE and x.ndim > 1:
        return loss, rv.zeros((), call.dtype)
    weights = counted = labels != ignored
    if weight is not None:
        of_labels = rv.embedding(choice(counted, labels, 0, labels.dtype), weight.unsqueeze(1))
        weights = choice(counted, of_labels[..., 0], 0, call.dtype)
    return loss.reshape(()), converted(rv.sum(weights), call.dtype)


@rule(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def negative_log_likelihood_backward(call: Call, gradient: Tensor, x: Tensor, labels: Tensor, *rest: Any) -> Tensor:
    weight, reduction, ignored, _total_weight = rest
    batch, labels = _labelled(x, labels)
    gradient = gradient.reshape(labels.shape if reduction == _NONE else ())
    options = {"reduction": _REDUCTIONS[reduction], "ignore_label": ignored}
    return rv.negative_log_likelihood_backward(gradient, batch, labels, weight, **options).reshape(x.shape)


def _pointwise(
    call: Call, op: Callable[..., Tensor], x: Tensor, target: Tensor, reduction: int, dtype: Any = None, **options: Any
) -> Tensor:
    """A loss whose two operands are promoted and broadcast against each other."""
    x, target = (converted(operand, dtype or call.dtype) for operand in (x, target))
    shape = (x - target).shape
    return op(x.broadcast_to(shape), target.broadcast_to(shape), reduction=_REDUCTIONS[reduction], **options)


def _slope(
    call: Call, op: Callable[..., Tensor], gradient: Tensor, x: Tensor, target: Tensor, reduction: int, **options: Any
) -> Tensor:
    """The gradient of such a loss, in the widest of the types."""
    dtype = call.dtype if gradient.dtype == x.dtype == target.dtype else F32
    x, target = (converted(operand, dtype).broadcast_to(call.shape) for operand in (x, target))
    gradient = converted(gradient, dtype).broadcast_to(call.shape if reduction == _NONE else ())
    return converted(op(gradient, x, target, reduction=_REDUCTIONS[reduction], **options), call.dtype)


@rule(aten.mse_loss.default)
def mean_squared_error(call: Call, x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    return _pointwise(call, rv.mean_squared_error, x, target, reduction)


@rule(aten.mse_loss_backward.default)
def mean_squared_error_backward(call: Call, gradient: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return _slope(call, rv.mean_squared_error_backward, gradient, x, target, reduction)


@rule(aten.huber_loss.default)
def huber(call: Call, x: Tensor, target: Tensor, reduction: int = _MEAN, delta: float = 1) -> Tensor:
    return _pointwise(call, rv.huber_loss, x, target, reduction, delta=delta)


@rule(aten.huber_loss_backward.default)
def huber_backward(call: Call, gradient: Tensor, x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    return _slope(call, rv.huber_loss_backward, gradient, x, target, reduction, delta=delta)


@rule(aten.smooth_l1_loss.default)
def smooth_l1(call: Call, x: Tensor, target: Tensor, reduction: int = _MEAN, beta: float = 1) -> Tensor:
    """It is Huber's loss over beta."""
    if beta == 0:
        return _pointwise(call, rv.l1_loss, x, target, reduction)
    if beta == 1:
        return huber(call, x, target, reduction)
    return converted(_pointwise(call, rv.huber_loss, x, target, reduction, F32, delta=beta) / beta, call.dtype)


@rule(aten.smooth_l1_loss_backward.default)
def smooth_l1_backward(call: Call, gradient: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    if beta == 0:
        return _slope(call, rv.l1_loss_backward, gradient, x, target, reduction)
    return huber_backward(call, gradient if beta == 1 else converted(gradient, F32) / beta, x, target, reduction, beta)


@rule(aten.binary_cross_entropy.default)
def binary_cross_entropy(
    call: Call, x: Tensor, target: Tensor, weight: Optional = None, reduction: int = _MEAN
) -> Tensor:
    x, target, weight = _alike(x, target, weight)
    return converted(rv.binary_cross_entropy(x, target, weight, reduction=_REDUCTIONS[reduction]), call.dtype)


@rule(aten.binary_cross_entropy_backward.default)
def binary_cross_entropy_backward(
    call: Call, gradient: Tensor, x: Tensor, target: Tensor, weight: Optional = None, reduction: int = _MEAN
) -> Tensor:
    operands = _alike(gradient, x, target, weight)
    return converted(rv.binary_cross_entropy_backward(*operands, reduction=_REDUCTIONS[reduction]), call.dtype)


@rule(aten.logit.default)
@rounded_once
def logit(x: Tensor, margin: float | None = None) -> Tensor:
    """It is in the gradient of that loss with respect to its target."""
    if margin is not None and margin >= 0:
        require(margin <= 0.5, "its bounds cross")
        x = rv.clip(x, min=margin, max=1 - margin)
    return rv.log(x / (1 - x))


@rule(aten.binary_cross_entropy_with_logits.default)
def binary_cross_entropy_with_logits(
    call: Call, x: Tensor, target: Tensor, weight: Optional = None, positive: Optional = None, reduction: int = _MEAN
) -> Tensor:
    operands = _alike(x, target, weight, positive)
    return converted(rv.binary_cross_entropy_with_logits(*operands, reduction=_REDUCTIONS[reduction]), call.dtype)


def _alike(*tensors: Optional) -> list[Any]:
    """In f32, unless they have one type."""
    mixed = len({tensor.dtype for tensor in tensors if tensor is not None}) > 1
    return [optional(tensor, F32) if mixed else tensor for tensor in tensors]
