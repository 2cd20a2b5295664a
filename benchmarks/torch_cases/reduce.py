"""The reductions, selections, pools and resamplings that oneDNN lacks."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

import torch
from torch.nn import functional

import ranvier
from torch_cases import Case, both, normal

aten = torch.ops.aten


def reductions(batch: int) -> Iterator[Case]:
    x, t = normal(batch, 128, 768)
    name = f"[{batch},128,768]"
    yield Case(f"min_max of {name}", partial(ranvier.min_max, x), partial(torch.aminmax, t))
    yield Case(f"abs_max of rows of {name}", partial(ranvier.abs_max, x, axes=-1), lambda: t.abs().amax(-1))
    yield Case(f"variance of rows of {name}", partial(ranvier.variance, x, axes=-1), partial(torch.var, t, -1))
    yield Case(f"vector_norm of {name}", partial(ranvier.vector_norm, x), partial(torch.linalg.vector_norm, t))
    yield Case(f"cumulative_sum of rows of {name}", partial(ranvier.cumulative_sum, x), partial(torch.cumsum, t, -1))
    yield Case(f"cumulative_sum down {name}", partial(ranvier.cumulative_sum, x, axis=1), partial(torch.cumsum, t, 1))

    x, theirs = normal(batch, 256, 14, 14, channels_last=True)
    yield Case(
        f"variance per channel of [{batch},256,14,14]",
        partial(ranvier.variance, x, axes=(0, 2, 3)),
        partial(torch.var, theirs, (0, 2, 3)),
    )
    for classes, k in ((1000, 5), (30522, 50)):
        x, theirs = normal(batch, classes)
        name = f"[{batch},{classes}]"
        yield Case(f"argmax of {name}", partial(ranvier.argmax, x, axes=-1), partial(torch.argmax, theirs, -1))
        yield Case(f"top_k {k} of {name}", partial(ranvier.top_k, x, k=k), partial(torch.topk, theirs, k))

    x, mask = both(torch.rand(batch, 128) < 0.8)
    name = f"a mask [{batch},128]"
    yield Case(f"sum of {name}", partial(ranvier.sum, x, axes=-1), partial(torch.sum, mask, -1))
    yield Case(f"cumulative_sum of {name}", partial(ranvier.cumulative_sum, x), partial(torch.cumsum, mask, -1))
    x, mask = both(torch.rand(batch, 128, 128) < 0.01)
    yield Case(f"any of a mask [{batch},128,128]", partial(ranvier.any, x, axes=-1), partial(torch.any, mask, -1))
    x, tokens = both(torch.randint(30522, (batch, 128)))
    yield Case(f"max of tokens [{batch},128]", partial(ranvier.max, x), partial(torch.amax, tokens))


def images(batch: int, last: bool) -> Iterator[Case]:
    def named(*shape: int) -> tuple[str, ranvier.Tensor, torch.Tensor]:
        return f"[{batch},{','.join(map(str, shape))}]{' last' * last}", *normal(batch, *shape, channels_last=last)

    name, x, t = named(2048, 7, 7)
    yield Case(
        f"global average of {name}",
        partial(ranvier.adaptive_avg_pool, x),
        partial(functional.adaptive_avg_pool2d, t, 1),
    )
    name, x, t = named(256, 13, 13)
    yield Case(
        f"adaptive_avg_pool to 6 of {name}",
        partial(ranvier.adaptive_avg_pool, x, output_size=6),
        partial(functional.adaptive_avg_pool2d, t, 6),
    )
    name, x, t = named(64, 112, 112)
    yield Case(
        f"max_pool with indices of {name}",
        partial(ranvier.max_pool, x, kernel=3, stride=2, padding=1, return_indices=True),
        partial(functional.max_pool2d, t, 3, 2, 1, return_indices=True),
    )
    y, places = functional.max_pool2d(t, 3, 2, 1, return_indices=True)
    yield Case(
        f"max_pool_backward from indices to {name}",
        partial(ranvier.max_pool_backward, both(y)[0], x, both(places)[0], kernel=3, stride=2, padding=1),
        partial(aten.max_pool2d_with_indices_backward.default, y, t, [3, 3], [2, 2], [1, 1], [1, 1], False, places),
    )
    name, x, t = named(64, 28, 28)
    modes: tuple[Literal["linear", "cubic"], ...] = ("linear", "cubic")
    for mode in modes:
        yield Case(
            f"resample {mode} by 2, corners aligned, of {name}",
            partial(ranvier.resample, x, size=56, mode=mode, align_corners=True),
            partial(functional.interpolate, t, 56, mode=f"bi{mode}", align_corners=True),
        )


def cases() -> Iterator[Case]:
    for batch in (1, 16):
        yield from reductions(batch)
        for last in (False, True):
            yield from images(batch, last)
