"""Random ops. Each run of a program takes its seed from PyTorch's generator, but the numbers are not PyTorch's."""

from typing import Any

import ranvier as rv
from ranvier.torch._rules.rule import F32, Call, Tensor, aten, converted, require, rule


def state_of(call: Call) -> Any:
    require(call.node.kwargs.get("generator") is None, "it has a generator of its own")
    return call.random_state


@rule(aten.rand.default, aten.rand_like.default, draws=True)
def fractions(call: Call, *_: Any, **_options: Any) -> Tensor:
    return uniform(call, None)


@rule(aten.uniform.default, draws=True)
def uniform(call: Call, _like: Any, low: float = 0, high: float = 1, generator: object = None) -> Tensor:
    return rv.uniform(state_of(call), shape=call.shape, low=low, high=high, dtype=call.dtype)


@rule(aten.randn.default, aten.randn_like.default, draws=True)
def standard_normal(call: Call, *_: Any, **_options: Any) -> Tensor:
    return normal(call, 0, 1)


@rule(aten.normal_functional.default, draws=True)
def normal_like(call: Call, _like: Tensor, mean: float = 0, deviation: float = 1, generator: object = None) -> Tensor:
    return normal(call, mean, deviation)


@rule(aten.normal.float_float, aten.normal.Tensor_float, draws=True)
def normal(call: Call, mean: Any, deviation: float = 1, *_: Any, **_options: Any) -> Tensor:
    if isinstance(mean, Tensor):
        return normal(call, 0, deviation) + mean
    return rv.normal(state_of(call), shape=call.shape, mean=mean, deviation=deviation, dtype=call.dtype)


@rule(aten.normal.Tensor_Tensor, aten.normal.float_Tensor, draws=True)
def normal_by_element(call: Call, mean: Any, deviation: Tensor, generator: object = None) -> Tensor:
    return normal(call, 0, 1) * converted(deviation, call.dtype) + converted(mean, call.dtype)


@rule(aten.bernoulli.p, aten.bernoulli.Tensor, draws=True)
def bernoulli(call: Call, _like: Tensor, probability: Any = 0.5, generator: object = None) -> Tensor:
    return converted(rv.uniform(state_of(call), shape=call.shape) < converted(probability, F32), call.dtype)


@rule(aten.bernoulli.default, draws=True)
def bernoulli_by_element(call: Call, probabilities: Tensor, generator: object = None) -> Tensor:
    return bernoulli(call, probabilities, probabilities)


@rule(aten.native_dropout.default, draws=True)
def dropout(call: Call, x: Tensor, probability: float, training: bool | None) -> tuple[Tensor, Tensor | None]:
    probability = 0 if training is False else probability
    if not call.needs(1):
        return rv.dropout(x, state_of(call), probability=probability), None
    kept = rv.uniform(state_of(call), shape=call.shape) >= probability
    return dropout_backward(call, x, kept, 0 if probability == 1 else 1 / (1 - probability)), kept


@rule(aten.native_dropout_backward.default)
def dropout_backward(call: Call, gradient: Tensor, kept: Tensor, scale: float) -> Tensor:
    return gradient * converted(kept, gradient.dtype) * scale
