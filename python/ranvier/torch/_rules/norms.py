"""Normalisations."""

from typing import Any

import ranvier as rv
from ranvier.torch._rules.rule import F32, Call, Tensor, aten, converted, optional, require, rule

Optional = Tensor | None


@rule(aten._native_batch_norm_legit_no_training.default)
def batch_norm_inference(
    call: Call, x: Tensor, weight: Optional, bias: Optional, mean: Tensor, variance: Tensor, _: float, epsilon: float
) -> list[Tensor]:
    statistics = converted(mean, F32), converted(variance, F32)
    y = rv.batch_norm_inference(x, *statistics, optional(weight, F32), optional(bias, F32), epsilon=epsilon)
    return [y, rv.zeros(0, call.dtype_at(1)), rv.zeros(0, call.dtype_at(2))]


@rule(aten._native_batch_norm_legit_functional.default)
def batch_norm_training(
    call: Call, x: Tensor, weight: Optional, bias: Optional, mean: Tensor, variance: Tensor, *rest: Any
) -> list[Tensor]:
    training, momentum, epsilon = rest
    require(training, "it is not in training")
    running = rv.copy(converted(mean, F32)), rv.copy(converted(variance, F32))
    results = rv.batch_norm_training(
        x, optional(weight, F32), optional(bias, F32), *running, momentum=momentum, epsilon=epsilon
    )
    return [converted(result, call.dtype_at(i)) for i, result in enumerate([*results, *running])]


@rule(aten.native_batch_norm_backward.default)
def batch_norm_backward(call: Call, gradient: Tensor, x: Tensor, weight: Optional, *rest: Any) -> list[Optional]:
    running_mean, running_variance, mean, inverse_deviation, training, epsilon, wanted = rest
    function = rv.batch_norm_training_backward if training else rv.batch_norm_inference_backward
    statistics = (mean, inverse_deviation) if training else (running_mean, running_variance)
    centre, spread = (converted(s, F32) for s in statistics)
    results = function(gradient, x, centre, spread, optional(weight, F32), epsilon=epsilon)
    return [converted(results[i], call.dtype_at(i)) if wanted[i] else None for i in range(3)]


@rule(aten.native_layer_norm.default)
def layer_norm(call: Call, x: Tensor, shape: Any, weight: Optional, bias: Optional, epsilon: float) -> list[Tensor]:
    axes = list(range(-len(shape), 0))
    y, *statistics = rv.layer_norm(x, optional(weight, F32), optional(bias, F32), axes=axes, epsilon=epsilon)
    return [y, *(converted(s, call.dtype_at(1)).reshape(call.shape_at(1)) for s in statistics)]


@rule(aten.native_layer_norm_backward.default)
def layer_norm_backward(call: Call, gradient: Tensor, x: Tensor, shape: Any, *rest: Any) -> list[Optional]:
    mean, inverse_deviation, weight, _bias, wanted = rest
    statistics = converted(mean, F32), converted(inverse_deviation, F32)
    results = rv.layer_norm_backward(gradient, x, *statistics, optional(weight, F32), axes=list(range(-len(shape), 0)))
    return [converted(results[i], call.dtype_at(i)) if wanted[i] else None for i in range(3)]
