"""Random ops. Each run of a program takes its seed from PyTorch's generator, but the numbers are not PyTorch's."""

import ranvier as rv
from ranvier.torch._rules.rule import Call, Tensor, aten, converted, require, rule


@rule(aten.bernoulli.p, draws=True)
def bernoulli(call: Call, _like: Tensor, probability: float = 0.5, generator: object = None) -> Tensor:
    require(generator is None, "it has a generator of its own")
    return converted(rv.uniform(call.random_state, shape=call.shape) < probability, call.dtype)


@rule(aten.native_dropout.default, draws=True)
def dropout(call: Call, x: Tensor, probability: float, training: bool | None) -> tuple[Tensor, Tensor]:
    probability = 0 if training is False else probability
    kept = rv.uniform(call.random_state, shape=call.shape) >= probability
    return dropout_backward(call, x, kept, 0 if probability == 1 else 1 / (1 - probability)), kept


@rule(aten.native_dropout_backward.default)
def dropout_backward(call: Call, gradient: Tensor, kept: Tensor, scale: float) -> Tensor:
    return gradient * converted(kept, gradient.dtype) * scale
