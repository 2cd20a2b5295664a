"""Scaled dot-product attention."""

from typing import Any

import ranvier as rv
from ranvier.torch._rules.rule import Call, Tensor, aten, require, rule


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
    return rv.attention(query, key, value, attn_mask, causal=causal, scale=scale)


@rule(aten._scaled_dot_product_flash_attention_for_cpu_backward.default)
def attention_backward(call: Call, *arguments: Any, attn_mask: Tensor | None = None, scale: float | None = None) -> Any:
    gradient, query, key, value, output, log_sum_exp, dropout, causal = arguments
    require(dropout == 0, "it has dropout")
    return rv.attention_backward(
        gradient, query, key, value, output, log_sum_exp, attn_mask, causal=causal, scale=scale
    )
