"""The calls that ops_vs_pytorch.py times. Each module of this package has a generator `cases()`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

import ranvier


@dataclass(frozen=True)
class Case:
    """Each side returns a tensor or a sequence of them, and those that both return must agree."""

    name: str
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    # Random results cannot be compared, nor can those of a call that changes its inputs.
    comparable: bool = True


def both(tensor: torch.Tensor) -> tuple[ranvier.Tensor, torch.Tensor]:
    """The same memory for each side."""
    return ranvier.asarray(tensor.detach()), tensor


def normal(*shape: int, channels_last: bool = False) -> tuple[ranvier.Tensor, torch.Tensor]:
    tensor = torch.randn(shape)
    return both(tensor.contiguous(memory_format=torch.channels_last) if channels_last else tensor)
