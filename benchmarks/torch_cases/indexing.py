"""Ops that move elements."""

from collections.abc import Iterator
from functools import partial

import torch

import ranvier
from torch_cases import Case, normal


def cases() -> Iterator[Case]:
    for batch in (1, 16):
        ours, theirs = zip(*(normal(batch, 128, 768) for _ in range(3)), strict=True)
        yield Case(
            f"concat of 3 x [{batch},128,768]", partial(ranvier.concat, ours, axis=2), partial(torch.cat, theirs, 2)
        )
