"""Attention, rotary embedding and the random ops."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import ranvier
from torch_cases import Case, both, normal

HEAD_SIZE = 64


def attention_cases(batch: int, heads: int, tokens: int, kind: str = "") -> Iterator[Case]:
    """A model such as BERT stores its tensors token by token, and masks its padding."""
    bert, causal = kind == "as in BERT", kind == "causal"
    name = f"[{batch},{heads},{tokens},{HEAD_SIZE}]{', ' * bool(kind)}{kind}"
    shape = (batch, tokens, heads, HEAD_SIZE) if bert else (batch, heads, tokens, HEAD_SIZE)
    tensors = [torch.randn(shape).transpose(1, 2) if bert else torch.randn(shape) for _ in range(4)]
    (dy, q, k, v), (gradient, *theirs) = zip(*map(both, tensors), strict=True)
    our_mask, mask = None, None
    if bert:
        our_mask, mask = both(torch.zeros(batch, 1, 1, tokens).index_fill(3, torch.arange(100, tokens), -10000))
    elif kind == "masked":
        our_mask, mask = both(torch.zeros(tokens, tokens).masked_fill(torch.rand(tokens, tokens) < 0.2, -torch.inf))
    forward = partial(ranvier.attention, q, k, v, our_mask, causal=causal)
    their_forward = partial(functional.scaled_dot_product_attention, *theirs, mask, is_causal=causal)
    yield Case(f"attention {name}", forward, their_forward)

    # PyTorch's backward kernel is called directly, without autograd's overhead.
    y, log_sum_exp = forward()
    results = [torch.from_dlpack(y), torch.from_dlpack(log_sum_exp)]
    kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
    yield Case(
        f"attention_backward {name}",
        partial(ranvier.attention_backward, dy, q, k, v, y, log_sum_exp, our_mask, causal=causal),
        partial(kernel, gradient, *theirs, *results, 0.0, causal, attn_mask=mask),
    )


def decoding_case(heads: int, groups: int, length: int, head_size: int) -> Case:
    our_query, query = normal(1, heads, 1, head_size)
    (k, v), theirs = zip(*(normal(1, groups, 2 * length, head_size) for _ in range(2)), strict=True)
    lengths = ranvier.asarray(torch.tensor(length))
    # PyTorch is fastest with a group's heads as the queries of one head.
    grouped = query.reshape(1, groups, heads // groups, head_size)
    return Case(
        f"decoding {heads} heads of {head_size} in {groups} groups, {length} keys",
        partial(ranvier.attention, our_query, k, v, key_lengths=lengths, causal=True, align_ends=True),
        partial(functional.scaled_dot_product_attention, grouped, *(cache[:, :, :length] for cache in theirs)),
    )


def turn_halves(x: torch.Tensor, cosines: torch.Tensor, sines: torch.Tensor) -> torch.Tensor:
    """The tables have the input's width, and the first half of the sines is negated."""
    return torch.addcmul(x * cosines, x.roll(x.shape[-1] // 2, -1), sines)


def turn_pairs(x: torch.Tensor, turns: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(torch.view_as_complex(x) * turns)


def rotary_cases(batch: int, heads: int, tokens: int) -> Iterator[Case]:
    ours, x = normal(batch, heads, tokens, HEAD_SIZE)
    (our_cosines, cosines), (our_sines, sines) = (normal(tokens, HEAD_SIZE // 2) for _ in range(2))
    rotate = partial(ranvier.rotary_embedding, ours, our_cosines, our_sines)
    name = f"rotary_embedding [{batch},{heads},{tokens},{HEAD_SIZE}]"
    yield Case(name, rotate, partial(turn_halves, x, cosines.repeat(1, 2), torch.cat([-sines, sines], 1)))
    pairs = partial(turn_pairs, x.unflatten(-1, (-1, 2)), torch.complex(cosines, sines))
    yield Case(f"{name}, interleaved", partial(rotate, interleaved=True), pairs)


def random_cases() -> Iterator[Case]:
    state = ranvier.asarray(torch.tensor([1, 0]))
    shapes: list[tuple[Any, bool]] = [((1, 128, 768), False), ((16, 128, 768), False), ((16, 64, 28, 28), True)]
    for shape, channels_last in shapes:
        ours, x = normal(*shape, channels_last=channels_last)
        name = f"dropout {list(shape)}{', channels-last' * channels_last}"
        drop = partial(ranvier.dropout, ours, state, probability=0.1)
        yield Case(name, drop, partial(functional.dropout, x, 0.1), comparable=False)
    for fill, theirs in ((ranvier.uniform, torch.rand), (ranvier.normal, torch.randn)):
        ours_filled = partial(fill, state, shape=(768, 768))
        yield Case(f"{fill.__name__} [768,768]", ours_filled, partial(theirs, 768, 768), comparable=False)


def cases() -> Iterator[Case]:
    for batch in (1, 16):
        yield from attention_cases(batch, 12, 128)
        yield from attention_cases(batch, 12, 128, "as in BERT")
    for heads, tokens in ((8, 1024), (2, 4096)):
        yield from attention_cases(1, heads, tokens)
        yield from attention_cases(1, heads, tokens, "causal")
    yield from attention_cases(1, 4, 1024, "masked")
    for sizes in ((12, 12, 128, 64), (12, 12, 1024, 64), (32, 8, 2048, 128), (16, 1, 4096, 64)):
        yield decoding_case(*sizes)
    for batch in (1, 16):
        yield from rotary_cases(batch, 12, 128)
    yield from random_cases()
