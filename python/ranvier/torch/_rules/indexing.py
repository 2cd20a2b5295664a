"""Ops that take a tensor of indices."""

from typing import Any

import ranvier as rv
from ranvier.torch._rules.rule import Call, Tensor, aten, require, rule


@rule(aten.embedding.default)
def embedding(call: Call, weight: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return rv.embedding(indices, weight)


@rule(aten.embedding_dense_backward.default)
def embedding_backward(
    call: Call, gradient: Tensor, indices: Tensor, _rows: int, padding_index: int, by_frequency: bool
) -> Tensor:
    require(not by_frequency, "scale_grad_by_freq is set")
    like = rv.zeros((), call.dtype).broadcast_to(call.shape)
    return rv.embedding_backward(gradient, indices, like, padding_index=None if padding_index < 0 else padding_index)
