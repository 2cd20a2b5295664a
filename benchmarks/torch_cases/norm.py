"""RMS and instance norm, for which oneDNN has no primitive of their own."""

from collections.abc import Iterator
from functools import partial

import torch
from torch.nn import functional

import ranvier
from torch_cases import Case, normal


def rms_norm_cases(batch: int) -> Iterator[Case]:
    (x, their_x), (dy, their_dy), (weight, their_weight) = normal(batch, 128, 768), normal(batch, 128, 768), normal(768)
    theirs = partial(functional.rms_norm, their_x, [768], their_weight)
    yield Case(f"rms_norm [{batch},128,768]", partial(ranvier.rms_norm, x, weight), theirs)

    inverse = ranvier.rms_norm(x, weight)[1]
    leaves = their_x.detach().requires_grad_(), their_weight.detach().requires_grad_()
    y = functional.rms_norm(leaves[0], [768], leaves[1])
    yield Case(
        f"rms_norm_backward [{batch},128,768]",
        partial(ranvier.rms_norm_backward, dy, x, inverse, weight),
        partial(torch.autograd.grad, y, leaves, their_dy, retain_graph=True),
    )


def instance_norm_cases(*shape: int) -> Iterator[Case]:
    """PyTorch's group norm is its fastest way to the same result."""
    name = ",".join(map(str, shape))
    (x, their_x), (dy, their_dy), (weight, their_weight) = normal(*shape), normal(*shape), normal(shape[1])
    theirs = partial(functional.group_norm, their_x, shape[1], their_weight, their_weight)
    yield Case(f"instance_norm [{name}]", partial(ranvier.instance_norm, x, weight, weight), theirs)

    _, mean, inverse = ranvier.instance_norm(x, weight, weight)
    leaves = [tensor.detach().requires_grad_() for tensor in (their_x, their_weight, their_weight)]
    y = functional.group_norm(leaves[0], shape[1], leaves[1], leaves[2])
    yield Case(
        f"instance_norm_backward [{name}]",
        partial(ranvier.instance_norm_backward, dy, x, mean, inverse, weight),
        partial(torch.autograd.grad, y, leaves, their_dy, retain_graph=True),
    )


def cases() -> Iterator[Case]:
    for batch in (1, 16):
        yield from rms_norm_cases(batch)
        yield from instance_norm_cases(batch, 64, 56, 56)
        yield from instance_norm_cases(batch, 256, 14, 14)
