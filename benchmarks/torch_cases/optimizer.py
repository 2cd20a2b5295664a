"""Optimiser steps over the parameters of whole models, against PyTorch's fused steps, or else its foreach ones."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch.optim.adagrad import adagrad
from torch.optim.rmsprop import rmsprop

import ranvier
from torch_cases import Case, both

RATE = 1e-4
Shapes = list[tuple[int, ...]]


def normalised(*weights: tuple[int, ...]) -> Shapes:
    """Each weight, and the two parameters of its batch norm."""
    return [shape for weight in weights for shape in (weight, weight[:1], weight[:1])]


def resnet_50() -> Shapes:
    shapes, inputs = normalised((64, 3, 7, 7)), 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        shapes += normalised((4 * width, inputs))
        for _ in range(blocks):
            shapes += normalised((width, inputs), (width, width, 3, 3), (4 * width, width))
            inputs = 4 * width
    return [*shapes, (1000, 2048), (1000,)]


def mobilenet_v3() -> Shapes:
    expanded = [16, 64, 72, 72, 120, 120, 240, 200, 184, 184, 480, 672, 672, 960, 960]
    outputs = [16, 24, 24, 40, 40, 40, 80, 80, 80, 80, 112, 112, 160, 160, 160]
    shapes = normalised((16, 3, 3, 3), (960, 160))
    for inputs, width, output in zip([16, *outputs], expanded, outputs, strict=False):
        taps = 5 if output in (40, 160) else 3
        shapes += normalised((width, inputs), (width, 1, taps, taps), (output, width))
        if output in (40, 112, 160):
            shapes += [(width // 4, width), (width // 4,), (width, width // 4), (width,)]
    return [*shapes, (1280, 960), (1280,), (1000, 1280), (1000,)]


def bert_layer() -> Shapes:
    weights = [(768, 768)] * 4 + [(3072, 768), (768, 3072)]
    return [*weights, *(weight[:1] for weight in weights), *[(768,)] * 4]


def lstm() -> Shapes:
    return [(2048, 512), (2048,)] * 4


def dense_cases(model: str, shapes: Shapes) -> Iterator[Case]:
    # Parameters, gradients and two states. Every rule leaves the last positive, as a square must be.
    p, g, a, s = ([torch.empty(shape).fill_(value) for shape in shapes] for value in (1, 0.5, 0.5, 0.25))
    our_p, our_g, our_a, our_s = ([both(tensor)[0] for tensor in tensors] for tensors in (p, g, a, s))
    rate, step, steps = ranvier.full(1, RATE), ranvier.full(1, 10), [torch.tensor(10.0) for _ in shapes]
    plain = {"lr": RATE, "weight_decay": 0.0, "maximize": False}

    def case(name: str, ours: Callable[[], object], theirs: Callable[[], object]) -> Case:
        return Case(f"{name} of {model}", ours, theirs, comparable=False)

    their_sgd = partial(torch._fused_sgd_, p, g, a, momentum=0.9, dampening=0.0, nesterov=False, is_first_step=False)
    yield case("sgd", partial(ranvier.sgd, rate, our_p, our_g, our_a, momentum=0.9), partial(their_sgd, **plain))
    their_adamw = partial(torch._fused_adamw_, p, g, a, s, [], steps, beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False)
    our_adamw = partial(ranvier.adamw, rate, step, our_p, our_g, our_a, our_s)
    yield case("adamw", our_adamw, partial(their_adamw, **plain | {"weight_decay": 0.01}))
    their_rmsprop = partial(rmsprop, p, g, s, [], [], steps, True, alpha=0.99, eps=1e-8, momentum=0, centered=False)
    yield case("rmsprop", partial(ranvier.rmsprop, rate, our_p, our_g, our_s), partial(their_rmsprop, **plain))
    their_adagrad = partial(torch._fused_adagrad_, p, g, s, steps, lr_decay=0.0, eps=1e-10)
    yield case("adagrad", partial(ranvier.adagrad, rate, None, our_p, our_g, our_s), partial(their_adagrad, **plain))

    for parameter, gradient in zip(p, g, strict=True):
        parameter.grad = gradient
    limit = torch.nn.utils.get_total_norm(g).item()

    def clip(step: Callable[[float], object]) -> None:
        """The limit keeps falling, so that every call has to scale."""
        nonlocal limit
        limit *= 0.999
        step(limit)

    yield case(
        "clip_by_global_norm",
        partial(clip, lambda most: ranvier.clip_by_global_norm(our_g, max_norm=most)),
        partial(clip, lambda most: torch.nn.utils.clip_grad_norm_(p, most, foreach=True)),
    )


def sparse_cases() -> Iterator[Case]:
    torch.sparse.check_sparse_tensor_invariants.disable()  # As by default, but without a warning.
    # BERT's vocabulary at batch 1 and 16, and a recommender's narrow table.
    for table, width, count in ((30522, 768, 128), (30522, 768, 2048), (200000, 32, 16384)):
        p, s = torch.ones(table, width), torch.ones(table, width)
        indices, rows = torch.randint(table, (count,)), torch.randn(count, width)
        g = torch.sparse_coo_tensor(indices[None], rows, p.shape)
        rate, operands = ranvier.full(1, RATE), [both(tensor)[0] for tensor in (p, indices, rows, s)]
        name = f"of {count} rows in [{table}, {width}]"
        our_sgd = partial(ranvier.sparse_sgd, rate, *operands[:3])
        yield Case(f"sparse_sgd {name}", our_sgd, partial(p.add_, g, alpha=-RATE), comparable=False)
        options = {"lr": RATE, "weight_decay": 0, "lr_decay": 0, "eps": 1e-10, "maximize": False}
        theirs = partial(adagrad, [p], [g], [s], [torch.tensor(1.0)], has_sparse_grad=True, foreach=False, **options)
        yield Case(
            f"sparse_adagrad {name}", partial(ranvier.sparse_adagrad, rate, None, *operands), theirs, comparable=False
        )


def cases() -> Iterator[Case]:
    for model in (resnet_50, mobilenet_v3, bert_layer, lstm):
        yield from dense_cases(model.__name__, model())
    yield from sparse_cases()
