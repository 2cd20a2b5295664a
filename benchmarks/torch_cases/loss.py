"""Losses. PyTorch's side of a gradient is its backward pass alone, on a graph that it has kept."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import ranvier
from torch_cases import Case, both

aten = torch.ops.aten


def both_ways(
    name: str,
    op: str,
    operands: Sequence[torch.Tensor],
    their_loss: Callable[..., torch.Tensor],
    their_backward: Callable[..., torch.Tensor] | None = None,
    **options: Any,
) -> Iterator[Case]:
    """`their_backward` is a single op of PyTorch's, which spares it the cost of autograd."""
    ours = [both(operand)[0] for operand in operands]
    yield Case(f"{op} {name}", partial(getattr(ranvier, op), *ours, **options), partial(their_loss, *operands))
    theirs: Callable[[], Any]
    if their_backward:
        theirs = partial(their_backward, torch.ones(()), *operands)
    else:
        leaf = operands[0].detach().requires_grad_()
        theirs = partial(torch.autograd.grad, their_loss(leaf, *operands[1:]), leaf, retain_graph=True)
    backward = partial(getattr(ranvier, f"{op}_backward"), None, *ours, **options)
    # PyTorch's gradient of CTC has a term that only the logits' gradient cancels.
    yield Case(f"{op}_backward {name}", backward, theirs, comparable=op != "ctc_loss")


def class_cases() -> Iterator[Case]:
    # ImageNet's classes, BERT's vocabulary at 128 tokens, and the pixels of a segmentation.
    for shape in ([1, 1000], [16, 1000], [128, 30522], [4, 21, 128, 128]):
        logits, labels = torch.randn(shape), torch.randint(shape[1], (shape[0], *shape[2:]))
        yield from both_ways(f"{shape}", "cross_entropy", [logits, labels], functional.cross_entropy)
        if shape[0] == 1:
            continue
        yield from both_ways(f"{shape}", "negative_log_likelihood", [logits - 5, labels], functional.nll_loss)
        if len(shape) == 2:
            smoothed = partial(functional.cross_entropy, label_smoothing=0.1)
            yield from both_ways(f"{shape} smoothed", "cross_entropy", [logits, labels], smoothed, label_smoothing=0.1)
            soft = torch.randn(shape).softmax(1)
            yield from both_ways(f"{shape} soft", "cross_entropy", [logits, soft], functional.cross_entropy)


def pointwise_cases() -> Iterator[Case]:
    mean = 1
    for shape in ([16, 1000], [16, 128, 768]):
        name, x, target = f"{shape}", torch.randn(shape), torch.rand(shape)
        squared = partial(aten.mse_loss_backward.default, reduction=mean)
        yield from both_ways(name, "mean_squared_error", [x, target], functional.mse_loss, squared)
        yield from both_ways(name, "l1_loss", [x, target], functional.l1_loss)
        huber = partial(aten.huber_loss_backward.default, reduction=mean, delta=1.0)
        yield from both_ways(name, "huber_loss", [x, target], functional.huber_loss, huber)
        binary = functional.binary_cross_entropy, aten.binary_cross_entropy_backward.default
        yield from both_ways(name, "binary_cross_entropy", [x.sigmoid(), target], *binary)
        with_logits = functional.binary_cross_entropy_with_logits
        yield from both_ways(name, "binary_cross_entropy_with_logits", [x, target], with_logits)
        divergence = partial(functional.kl_div, reduction="batchmean")
        distributions = [x.log_softmax(-1), target.softmax(-1)]
        yield from both_ways(name, "kl_divergence", distributions, divergence, reduction="batch_mean")


def ctc_cases() -> Iterator[Case]:
    # Speech as characters, and as word pieces.
    for frames, batch, classes, labels in ([400, 1, 32, 120], [400, 16, 32, 120], [150, 16, 1024, 30]):
        x, targets = torch.randn(frames, batch, classes).log_softmax(2), torch.randint(1, classes, (batch, labels))
        operands = [x, targets, torch.full((batch,), frames), torch.full((batch,), labels)]
        yield from both_ways(
            f"[{frames}, {batch}, {classes}], {labels} labels", "ctc_loss", operands, functional.ctc_loss
        )


def cases() -> Iterator[Case]:
    yield from class_cases()
    yield from pointwise_cases()
    yield from ctc_cases()
