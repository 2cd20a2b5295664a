"""Scaled dot-product attention."""

import math
from typing import Any

import ranvier as rv
from ranvier.torch._rules.rule import F32, Call, Tensor, aten, converted, require, rule
from ranvier.torch._rules.tensors import choice


def _like_mask(x: Tensor, mask: Tensor | None) -> Tensor:
    """Ours takes a mask of the query's type. One in f32 beside a narrow query is not rounded, so the query widens."""
    return x if mask is None or mask.dtype != F32 else converted(x, F32)


@rule(aten._scaled_dot_product_flash_attention_for_cpu.default)
def attention(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0,
    causal: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    require(dropout == 0, "it has dropout")
    output, log_sum_exp = rv.attention(_like_mask(query, attn_mask), key, value, attn_mask, causal=causal, scale=scale)
    if attn_mask is not None:
        # For a query that sees no key, PyTorch has 0. Our gradient is right with either.
        log_sum_exp = choice(log_sum_exp == -math.inf, 0, log_sum_exp, F32)
    return converted(output, call.dtype), log_sum_exp


@rule(aten._scaled_dot_product_flash_attention_for_cpu_backward.default)
def attention_backward(
    call: Call, *arguments: Any, attn_mask: Tensor | None = None, scale: float | None = None
) -> list[Tensor]:
    gradient, query, key, value, output, log_sum_exp, dropout, causal = arguments
    require(dropout == 0, "it has dropout")
    gradient, query, output = (_like_mask(x, attn_mask) for x in (gradient, query, output))
    results = rv.attention_backward(
        gradient, query, key, value, output, log_sum_exp, attn_mask, causal=causal, scale=scale
    )
    return [converted(result, call.dtype) for result in results]
