"""Losses that PyTorch builds from other ops. Only the prediction has a gradient here."""

from typing import Any

import torch
from torch.nn import functional

import ranvier as rv
from ranvier.torch._composites.pair import Pair, needs_gradient, substitute
from ranvier.torch._nodes import shape_of
from ranvier.torch._rules.rule import Call, Tensor, is_float, rule

_REDUCTIONS: dict[str, Any] = {"none": "none", "mean": "mean", "sum": "sum", "batchmean": "batch_mean"}


def _loss(name: str, options: str, function: Any) -> Pair:
    keywords = [option.split()[-1] for option in options.split(",")]

    def definition(operands: Any, *values: Any) -> list[torch.Tensor]:
        return [function(*operands, **dict(zip(keywords, values, strict=True)))]

    return Pair(name, options, definition, differentiable=1)


def _kl_div(x: torch.Tensor, target: torch.Tensor, reduction: str, log_target: bool) -> torch.Tensor:
    """`functional.kl_div` would repeat its warning about the mean."""
    loss = torch.kl_div(x, target, {"none": 0, "mean": 1}.get(reduction, 2), log_target=log_target)
    return loss / x.shape[0] if reduction == "batchmean" else loss


def _logistic_loss(x: Any, target: Any, weight: Any, pos_weight: Any, reduction: str) -> torch.Tensor:
    return functional.binary_cross_entropy_with_logits(x, target, weight, reduction=reduction, pos_weight=pos_weight)


_CROSS_ENTROPY = _loss(
    "cross_entropy_loss",
    "str reduction, int ignore_index, float label_smoothing",
    functional.cross_entropy,
)
_KL_DIV = _loss("kl_div", "str reduction, bool log_target", _kl_div)
_L1_LOSS = _loss("l1_loss", "str reduction", functional.l1_loss)
_LOGISTIC_LOSS = _loss("binary_cross_entropy_with_logits", "str reduction", _logistic_loss)


def _is_plain(size_average: Any, reduce: Any, reduction: str) -> bool:
    """Whether the reduction is given in none of the deprecated ways."""
    return size_average is None and reduce is None and reduction in _REDUCTIONS


def _is_pairwise(x: torch.Tensor, target: torch.Tensor) -> bool:
    return shape_of(x) == shape_of(target) and not needs_gradient(target)


@substitute(functional.cross_entropy)
def whole_cross_entropy(
    dtype: torch.dtype,
    input: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None = None,
    size_average: Any = None,
    ignore_index: int = -100,
    reduce: Any = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    if not _is_plain(size_average, reduce, reduction) or needs_gradient(target, weight) or label_smoothing < 0:
        return NotImplemented
    soft = target.is_floating_point()
    if input.ndim == 1 and not soft and target.ndim:
        return NotImplemented
    operands = [input.to(dtype), target.to(dtype) if soft else target]
    if input.ndim == 1:
        operands = [x.unsqueeze(0) for x in operands]
    weight = None if weight is None else weight.to(dtype)
    (loss,) = _CROSS_ENTROPY([*operands, weight], reduction, ignore_index, label_smoothing)
    return loss.reshape(()) if input.ndim == 1 else loss


def _cross_entropy_options(reduction: str, ignore_index: int, label_smoothing: float) -> dict[str, Any]:
    return {"reduction": reduction, "ignore_label": ignore_index, "label_smoothing": label_smoothing}


def _keeping_nan(target: Tensor, x: Tensor, is_logarithm: bool = False) -> Tensor:
    """In PyTorch a probability of 0 times an infinite logarithm is NaN, where our losses skip it."""
    if is_logarithm:
        return rv.where(rv.exp(target) == 0, target + (target - x) * 0, target)
    return rv.where(target == 0, x * 0, target)


@rule(_CROSS_ENTROPY.forward)
def cross_entropy(call: Call, operands: Any, *options: Any) -> list[Tensor]:
    logits, labels, weight = operands
    if is_float(labels.dtype) and not options[-1]:
        labels = _keeping_nan(labels, logits)
    return [rv.cross_entropy(logits, labels, weight, **_cross_entropy_options(*options))]


@rule(_CROSS_ENTROPY.backward)
def cross_entropy_backward(call: Call, gradients: Any, operands: Any, _saved: Any, *options: Any) -> list[Tensor]:
    return [rv.cross_entropy_backward(*gradients, *operands, **_cross_entropy_options(*options))]


@substitute(functional.kl_div)
def whole_kl_div(
    dtype: torch.dtype,
    input: torch.Tensor,
    target: torch.Tensor,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Any:
    if not _is_plain(size_average, reduce, reduction) or not _is_pairwise(input, target):
        return NotImplemented
    reduction = "sum" if reduction == "batchmean" and input.ndim == 0 else reduction
    return _KL_DIV([input.to(dtype), target.to(dtype)], reduction, log_target)[0]


@rule(_KL_DIV.forward)
def kl_div(call: Call, operands: Any, reduction: str, log_target: bool) -> list[Tensor]:
    x, target = operands
    target = _keeping_nan(target, x, log_target)
    return [rv.kl_divergence(x, target, reduction=_REDUCTIONS[reduction], log_target=log_target)]


@rule(_KL_DIV.backward)
def kl_div_backward(call: Call, gradients: Any, operands: Any, _saved: Any, reduction: str, log_target: bool) -> Any:
    return [rv.kl_divergence_backward(*gradients, *operands, reduction=_REDUCTIONS[reduction], log_target=log_target)]


@substitute(functional.l1_loss)
def whole_l1_loss(
    dtype: torch.dtype,
    input: torch.Tensor,
    target: torch.Tensor,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
    weight: torch.Tensor | None = None,
) -> Any:
    if not _is_plain(size_average, reduce, reduction) or not _is_pairwise(input, target) or weight is not None:
        return NotImplemented
    return _L1_LOSS([input.to(dtype), target.to(dtype)], reduction)[0]


@rule(_L1_LOSS.forward)
def l1_loss(call: Call, operands: Any, reduction: str) -> list[Tensor]:
    return [rv.l1_loss(*operands, reduction=_REDUCTIONS[reduction])]


@rule(_L1_LOSS.backward)
def l1_loss_backward(call: Call, gradients: Any, operands: Any, _saved: Any, reduction: str) -> list[Tensor]:
    return [rv.l1_loss_backward(*gradients, *operands, reduction=_REDUCTIONS[reduction])]


@substitute(functional.binary_cross_entropy_with_logits)
def whole_logistic_loss(
    dtype: torch.dtype,
    input: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None = None,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
    pos_weight: torch.Tensor | None = None,
) -> Any:
    """PyTorch has one op for the loss, but none for its gradient."""
    plain = _is_plain(size_average, reduce, reduction) and _is_pairwise(input, target)
    if not plain or not needs_gradient(input) or needs_gradient(weight, pos_weight):
        return NotImplemented
    return _LOGISTIC_LOSS([x if x is None else x.to(dtype) for x in (input, target, weight, pos_weight)], reduction)[0]


@rule(_LOGISTIC_LOSS.forward)
def logistic_loss(call: Call, operands: Any, reduction: str) -> list[Tensor]:
    return [rv.binary_cross_entropy_with_logits(*operands, reduction=_REDUCTIONS[reduction])]


@rule(_LOGISTIC_LOSS.backward)
def logistic_loss_backward(call: Call, gradients: Any, operands: Any, _saved: Any, reduction: str) -> list[Tensor]:
    return [rv.binary_cross_entropy_with_logits_backward(*gradients, *operands, reduction=_REDUCTIONS[reduction])]
