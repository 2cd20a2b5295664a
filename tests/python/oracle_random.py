"""The random ops. PyTorch's CPU generator is another, so the words are made here and PyTorch does the rest."""

import math

import numpy as np
import torch
from oracle_draws import backward, leaf

import ranvier


def draw_state(draw):
    """The reference sees a state as doubles."""
    most = 2**63 - 1 if draw.dtype == np.float32 else 2**52
    return draw.integers([2], -most, most, np.int64)


def words_of(state, shape):
    """Philox4x32-10."""
    size, low = math.prod(shape), 2**32 - 1
    seed, counter = (int(value) % 2**64 for value in state)
    a, b, c, d = np.arange((size + 3) // 4, dtype=np.uint64), 0, np.uint64(counter & low), counter >> 32
    for step in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        keys = (seed + step * 0x9E3779B9) & low, ((seed >> 32) + step * 0xBB67AE85) & low
        a, b, c, d = (second >> 32) ^ b ^ keys[0], second & low, (first >> 32) ^ d ^ keys[1], first & low
    return torch.from_numpy(np.stack([a, b, c, d], 1).ravel()[:size].astype(np.float64)).reshape(shape)


def fractions_of(state, shape):
    return (words_of(state, shape) / 2**8).floor() / 2**24


def advance_random_state(draw):
    state = draw_state(draw)
    before = leaf(state)
    draw.expect_equal(ranvier.advance_random_state(state), before)
    draw.expect_equal(state, before + torch.tensor([0, 1]))


def dropout(draw):
    x, state = draw.floats(draw.shape()), draw_state(draw)
    probability = draw.choice([0.0, 1.0, 0.5, draw.random(), draw.random()])
    options = draw.options(probability=probability)
    their_x = leaf(x)
    factor = 1 / (1 - probability) if probability < 1 else 0.0
    y = their_x * (fractions_of(state, x.shape) >= probability) * factor
    dy = backward(draw, y)
    draw.expect_close(ranvier.dropout(x, state, **options), y)
    draw.expect_close(ranvier.dropout_backward(dy, state, **options), their_x.grad)


def random_fills(draw):
    shape, state, offset, spread = draw.shape(), draw_state(draw), draw.uniform(-2, 2), draw.uniform(0, 3)
    draw.options(shape=shape, offset=offset, spread=spread)
    ours = ranvier.uniform(state, shape=shape, low=offset, high=offset + spread, dtype=draw.dtype)
    draw.expect_close(ours, offset + spread * fractions_of(state, shape), abs(offset))
    ours = ranvier.normal(state, shape=shape, mean=offset, deviation=spread, dtype=draw.dtype)
    draw.expect_close(ours, offset + spread * torch.special.ndtri((words_of(state, shape) + 0.5) / 2**32), abs(offset))


COUNTERPARTS = {
    advance_random_state: (10, ["advance_random_state"]),
    dropout: (60, ["dropout", "dropout_backward"]),
    random_fills: (60, ["normal", "uniform"]),
}
