"""PyTorch's counterparts of attention, rotary embedding and the dense layer."""

import math

import numpy as np
import torch
from oracle_draws import backward, leaf
from torch.nn import functional

import ranvier


def draw_lengths(draw, batch, most):
    """What we are given, and a length for each sample."""
    if draw.chance(0.6):
        return None, torch.full([batch], most)
    lengths = draw.integers(draw.choice([[], [1], [batch], [batch]]), 0, most, draw.choice([np.int32, np.int64]))
    return lengths, leaf(lengths).expand(batch)


def seen_keys(queries, keys, query_lengths, key_lengths, causal, window, align_ends):
    """[N,1,L,S], from the definition."""
    i, j = torch.arange(queries)[:, None], torch.arange(keys)
    real_queries, real_keys = query_lengths.view(-1, 1, 1, 1), key_lengths.view(-1, 1, 1, 1)
    distance = i + (real_keys - real_queries) * align_ends - j
    seen = (i < real_queries) & (j < real_keys)
    if causal:
        seen &= distance >= 0
    return seen if window is None else seen & (distance.abs() < window)


def attention(draw):
    batch, groups, queries, keys, size = draw.randint(1, 3), draw.randint(1, 2), draw.size(), draw.size(), draw.size()
    heads = groups * draw.choice([1, 1, 2, 5])
    keys += draw.choice([0, 0, 0, 200, 800])
    q = draw.floats([batch, heads, queries, size])
    k, v = (draw.floats([batch, groups, keys, width]) for width in (size, draw.size()))
    mask, mask_shape = None, draw.broadcastable_to([batch, heads, queries, keys])
    kind = draw.choice(["none", "boolean", "additive"])
    if kind == "boolean":
        mask = draw.integers(mask_shape, 0, 1, np.bool_)
    elif kind == "additive":
        mask = draw.floats(mask_shape, -2, 2)
        mask[draw.numbers.random(mask.shape) < 0.2] = -np.inf
    (query_lengths, real_queries), (key_lengths, real_keys) = (draw_lengths(draw, batch, n) for n in (queries, keys))
    rules = {"causal": draw.chance(), "window": draw.choice([None, None, draw.size()]), "align_ends": draw.chance()}
    scale = draw.choice([None, draw.uniform(-0.5, 0.5)])
    options = draw.options(scale=scale, **rules)

    their_q, their_k, their_v, their_mask = leaf(q), leaf(k), leaf(v), leaf(mask)
    seen = seen_keys(queries, keys, real_queries, real_keys, **rules)
    terms = torch.zeros([batch, heads, queries, keys], dtype=torch.float64, requires_grad=True)
    seen = seen & their_mask.bool() if kind == "boolean" else seen
    bias = (terms + their_mask if kind == "additive" else terms).masked_fill(~seen, -math.inf)
    plain = kind == "none" and query_lengths is key_lengths is rules["window"] is None and not rules["align_ends"]
    masking = {"is_causal": rules["causal"]} if plain else {"attn_mask": bias}
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        y = functional.scaled_dot_product_attention(their_q, their_k, their_v, scale=scale, enable_gqa=True, **masking)
    dy = backward(draw, y)
    products = their_q @ their_k.repeat_interleave(heads // groups, 1).mT

    masks = (mask, query_lengths, key_lengths)
    output, log_sum_exp = ranvier.attention(q, k, v, *masks, **options)
    draw.expect_close(output, y, 0.1)
    draw.expect_close(log_sum_exp, (products * (size**-0.5 if scale is None else scale) + bias).logsumexp(-1), 1.0)
    # A query with one key has a gradient of 0, from terms that cancel.
    cancelled = 0.1 * math.sqrt(v.shape[3])
    gradients = ranvier.attention_backward(dy, q, k, v, output, log_sum_exp, *masks, **options)
    for ours, theirs in zip(gradients, (their_q, their_k, their_v), strict=True):
        draw.expect_close(ours, theirs.grad, cancelled)
    if not plain:
        scores = ranvier.attention_backward_scores(dy, q, k, v, output, log_sum_exp, *masks, **options)
        draw.expect_close(scores, terms.grad, cancelled)


def rotary_embedding(draw):
    batch, tokens, pairs = draw.randint(1, 3), draw.size(), draw.size()
    x = draw.floats([batch, draw.randint(1, 4), tokens, 2 * pairs + draw.choice([0, draw.size()])])
    per_token = [*draw.choice([[], [1], [batch]]), tokens]
    positions = draw.integers(per_token, 0, 9, draw.choice([np.int32, np.int64])) if draw.chance() else None
    tables = [draw.floats([*per_token, pairs] if positions is None else [10, pairs]) for _ in range(2)]
    options = draw.options(interleaved=draw.chance())

    their_x = leaf(x)
    turns = torch.complex(*map(leaf, tables))
    turns = (turns if positions is None else turns[leaf(positions)]).unsqueeze(-3)
    part, rest = their_x[..., : 2 * pairs], their_x[..., 2 * pairs :]
    if options["interleaved"]:
        product = torch.complex(part[..., 0::2], part[..., 1::2]) * turns
        turned = torch.stack([product.real, product.imag], -1).flatten(-2)
    else:
        product = torch.complex(*part.chunk(2, -1)) * turns
        turned = torch.cat([product.real, product.imag], -1)
    y = torch.cat([turned, rest], -1)
    dy = backward(draw, y)
    draw.expect_close(ranvier.rotary_embedding(x, *tables, positions, **options), y, 0.3)
    draw.expect_close(ranvier.rotary_embedding_backward(dy, *tables, positions, **options), their_x.grad, 0.3)


def linear(draw):
    x = draw.floats([*draw.shape(most_rank=3), draw.size()])
    weight = draw.floats([draw.size(), x.shape[-1]])
    bias = draw.floats(weight.shape[:1]) if draw.chance() else None
    their_x, their_weight = leaf(x), leaf(weight)
    y = functional.linear(their_x, their_weight, leaf(bias))
    dy = backward(draw, y)
    draw.expect_close(ranvier.linear(x, weight, bias), y, 0.3 * math.sqrt(x.shape[-1]))
    draw.expect_close(ranvier.matmul(dy, weight), their_x.grad, 0.3 * math.sqrt(len(weight)))
    rows, dy_rows = x.reshape(-1, x.shape[-1]), dy.reshape(-1, len(weight))
    draw.expect_close(ranvier.matmul(dy_rows.T, rows), their_weight.grad, 0.3 * math.sqrt(len(rows)))


COUNTERPARTS = {
    attention: (100, ["attention", "attention_backward", "attention_backward_scores"]),
    linear: (60, ["linear"]),
    rotary_embedding: (60, ["rotary_embedding", "rotary_embedding_backward"]),
}
