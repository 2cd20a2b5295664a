"""Normalisations. Ranvier's take parameters in f32, and give statistics and the parameters' gradients in it."""

from collections.abc import Sequence
from typing import Any

import ranvier as rv
from ranvier.torch._nodes import value_of
from ranvier.torch._rules.rule import F32, Call, Tensor, aten, converted, optional, require, rule

Optional = Tensor | None


def _wide(*tensors: Optional) -> list[Any]:
    return [optional(tensor, F32) for tensor in tensors]


def _typed(call: Call, results: Sequence[Tensor]) -> list[Optional]:
    """Those that PyTorch gives, in its types."""
    expected = value_of(call.node)
    return [None if expected[i] is None else converted(result, call.dtype_at(i)) for i, result in enumerate(results)]


def _train(
    x: Tensor, weight: Optional, bias: Optional, mean: Tensor, variance: Tensor, momentum: float, epsilon: float
) -> list[Tensor]:
    """The results of a batch norm, and then the new running statistics."""
    before = _wide(mean, variance)
    running = [rv.copy(statistic) for statistic in before]
    # Ours takes a momentum from 0 to 1, and at 1 gives the batch's statistics.
    taken = momentum if 0 <= momentum <= 1 else 1
    results = rv.batch_norm_training(x, *_wide(weight, bias), *running, momentum=taken, epsilon=epsilon)
    if taken != momentum:
        running = [old + (new - old) * momentum for old, new in zip(before, running, strict=True)]
    return [*results, *running]


@rule(aten._native_batch_norm_legit_no_training.default)
def batch_norm_inference(
    call: Call, x: Tensor, weight: Optional, bias: Optional, mean: Tensor, variance: Tensor, _: float, epsilon: float
) -> list[Optional]:
    y = rv.batch_norm_inference(x, *_wide(mean, variance, weight, bias), epsilon=epsilon)
    return [y, rv.zeros(0, call.dtype_at(1)), rv.zeros(0, call.dtype_at(2))]


@rule(aten._native_batch_norm_legit_functional.default)
def batch_norm(
    call: Call, x: Tensor, weight: Optional, bias: Optional, mean: Tensor, variance: Tensor, *rest: Any
) -> list[Optional]:
    training, momentum, epsilon = rest
    if training:
        return _typed(call, _train(x, weight, bias, mean, variance, momentum, epsilon))
    return [*batch_norm_inference(call, x, weight, bias, mean, variance, momentum, epsilon), mean, variance]


@rule(aten._native_batch_norm_legit.no_stats)
def batch_norm_without_statistics(
    call: Call, x: Tensor, weight: Optional, bias: Optional, training: bool, _: float, epsilon: float
) -> list[Optional]:
    require(training, "it has no statistics to use outside training")
    return _typed(call, rv.batch_norm_training(x, *_wide(weight, bias), epsilon=epsilon))


@rule(aten._batch_norm_no_update.default)
def batch_norm_no_update(call: Call, *arguments: Any) -> list[Optional]:
    """This and the next two have a tensor that only cuDNN fills."""
    return [*batch_norm_inference(call, *arguments), rv.zeros(0, "u8")]


@rule(aten._batch_norm_with_update_functional.default)
def batch_norm_with_update(call: Call, *arguments: Any) -> list[Optional]:
    *results, mean, variance = _train(*arguments)
    return _typed(call, [*results, rv.zeros(0, "u8"), mean, variance])


@rule(aten.native_batch_norm_backward.default, aten.batch_norm_backward.default)
def batch_norm_backward(call: Call, gradient: Tensor, x: Tensor, weight: Optional, *rest: Any) -> list[Optional]:
    running_mean, running_variance, mean, inverse_deviation, training, epsilon, *_ = rest
    function = rv.batch_norm_training_backward if training else rv.batch_norm_inference_backward
    statistics = (mean, inverse_deviation) if training else (running_mean, running_variance)
    return _typed(call, function(gradient, x, *_wide(*statistics, weight), epsilon=epsilon))


def _last_axes(shape: list[Any]) -> list[int]:
    return list(range(-len(shape), 0))


@rule(aten.native_layer_norm.default)
def layer_norm(call: Call, x: Tensor, shape: Any, weight: Optional, bias: Optional, epsilon: float) -> list[Optional]:
    return _typed(call, rv.layer_norm(x, *_wide(weight, bias), axes=_last_axes(shape), epsilon=epsilon))


@rule(aten.native_layer_norm_backward.default)
def layer_norm_backward(call: Call, gradient: Tensor, x: Tensor, shape: Any, *rest: Any) -> list[Optional]:
    mean, inverse_deviation, weight, *_ = rest
    operands = _wide(mean, inverse_deviation, weight)
    return _typed(call, rv.layer_norm_backward(gradient, x, *operands, axes=_last_axes(shape)))


@rule(aten.native_group_norm.default)
def group_norm(call: Call, x: Tensor, weight: Optional, bias: Optional, *rest: Any) -> list[Optional]:
    *_sizes, groups, epsilon = rest
    return _typed(call, rv.group_norm(x, *_wide(weight, bias), groups=groups, epsilon=epsilon))


@rule(aten.native_group_norm_backward.default)
def group_norm_backward(call: Call, gradient: Tensor, x: Tensor, *rest: Any) -> list[Optional]:
    mean, inverse_deviation, weight, *_sizes, groups, _wanted = rest
    return _typed(call, rv.group_norm_backward(gradient, x, *_wide(mean, inverse_deviation, weight), groups=groups))
