"""Ops that index and move elements, on the shapes of BERT-base, a language model's cache, a recommender and images."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import ranvier
from torch_cases import Case, both, normal

aten = torch.ops.aten


def integers(size: int, *shape: int) -> tuple[ranvier.Tensor, torch.Tensor]:
    return both(torch.randint(size, shape))


def embeddings(batch: int) -> Iterator[Case]:
    for name, rows, columns in (("words", 30522, 768), ("token types", 2, 768), ("LSTM words", 10000, 512)):
        w, their_w = normal(rows, columns)
        i, their_i = integers(rows, batch, 128)
        dy, their_dy = normal(batch, 128, columns)
        what = f"{name} [{batch},128] in [{rows},{columns}]"
        yield Case(f"embedding, {what}", partial(ranvier.embedding, i, w), partial(torch.embedding, their_w, their_i))
        yield Case(
            f"embedding_backward, {what}",
            partial(ranvier.embedding_backward, dy, i, w),
            partial(aten.embedding_dense_backward.default, their_dy, their_i, rows, -1, False),
        )


def bags(batch: int) -> Iterator[Case]:
    rows, columns, count = 100000, 64, 128 * batch
    w, their_w = normal(rows, columns)
    i, their_i = integers(rows, 32 * count)
    offsets, their_offsets = both(torch.arange(count) * 32)
    dy, their_dy = normal(count, columns)
    for number, mode in enumerate(("sum", "mean", "max")):
        what = f"{mode}, {count} bags of 32 in [{rows},{columns}]"
        forward: Any = partial(ranvier.embedding_bag, i, w, offsets)
        yield Case(
            f"embedding_bag, {what}",
            partial(forward, mode=mode),
            partial(torch.embedding_bag, their_w, their_i, their_offsets, False, number),
        )
        saved = aten._embedding_bag(their_w, their_i, their_offsets, False, number)[1:]
        backward: Any = partial(ranvier.embedding_bag_backward, dy, i, w, offsets)
        theirs = partial(aten._embedding_bag_backward.default, their_dy, their_i, their_offsets, *saved)
        yield Case(
            f"embedding_bag_backward, {what}",
            partial(backward, mode=mode),
            partial(theirs, rows, False, number, False, None),
        )


def indexed(batch: int) -> Iterator[Case]:
    tokens = 128 * batch
    x, their_x = normal(tokens, 768)
    i, their_i = integers(tokens, tokens)
    what = f"{tokens} rows of [{tokens},768]"
    yield Case(f"index_select, {what}", partial(ranvier.index_select, x, i), partial(their_x.index_select, 0, their_i))
    yield Case(
        f"index_add, {what}", partial(ranvier.index_add, x, i, x), partial(their_x.index_add, 0, their_i, their_x)
    )
    scores, their_scores = normal(batch, 12, 128, 128)
    i, their_i = integers(128, batch, 12, 128, 128)
    what = f"last axis of [{batch},12,128,128]"
    yield Case(
        f"gather, {what}", partial(ranvier.gather, scores, i, axis=3), partial(torch.gather, their_scores, 3, their_i)
    )
    yield Case(
        f"scatter_add, {what}",
        partial(ranvier.scatter_add, scores, i, scores, axis=3),
        partial(torch.scatter_add, their_scores, 3, their_i, their_scores),
    )
    rows, their_rows = integers(tokens, tokens, 768)
    yield Case(
        f"scatter_add, first axis of [{tokens},768]",
        partial(ranvier.scatter_add, x, rows, x),
        partial(torch.scatter_add, their_x, 0, their_rows, their_x),
    )
    terms, their_terms = normal(tokens * 512)
    i, their_i = integers(1000, tokens * 512)
    bins, their_bins = normal(1000)
    yield Case(
        f"scatter_add, {tokens * 512} terms into 1000",
        partial(ranvier.scatter_add, bins, i, terms),
        partial(torch.scatter_add, their_bins, 0, their_i, their_terms),
    )


def sequences(batch: int) -> Iterator[Case]:
    ours, theirs = zip(*(normal(batch, 128, 768) for _ in range(3)), strict=True)
    yield Case(f"concat of 3 x [{batch},128,768]", partial(ranvier.concat, ours, axis=2), partial(torch.cat, theirs, 2))
    x, their_x = normal(batch, 128, 2304)
    yield Case(
        f"split of [{batch},128,2304] in 3",
        partial(ranvier.split, x, axis=2, parts=3),
        partial(torch.split_copy, their_x, 768, 2),
    )
    cache, their_cache = normal(batch, 12, 512, 64)
    key, their_key = normal(batch, 12, 1, 64)
    yield Case(
        f"slice_assign, a token into [{batch},12,512,64]",
        partial(ranvier.slice_assign, cache, key, both(torch.tensor(100))[0], axes=2),
        lambda: their_cache.narrow(2, 100, 1).copy_(their_key),
        comparable=False,
    )


def images(batch: int, channels_last: bool) -> Iterator[Case]:
    x, their_x = normal(batch, 64, 56, 56, channels_last=channels_last)
    what = f"[{batch},64,56,56]{' channels-last' * channels_last}"
    yield Case(
        f"slice by 2 of {what}",
        partial(ranvier.slice, x, axes=(2, 3), steps=(2, 2)),
        their_x[:, :, ::2, ::2].clone,
    )
    yield Case(f"pad of {what}", partial(ranvier.pad, x, padding=(1, 1)), partial(functional.pad, their_x, [1] * 4))
    reflect = partial(functional.pad, their_x, [1] * 4, "reflect")
    yield Case(f"pad, reflect, of {what}", partial(ranvier.pad, x, padding=(1, 1), mode="reflect"), reflect)
    dy, their_dy = normal(batch, 64, 58, 58, channels_last=channels_last)
    yield Case(
        f"pad_backward, reflect, of {what}",
        partial(ranvier.pad_backward, dy, x, padding=(1, 1), mode="reflect"),
        partial(aten.reflection_pad2d_backward.default, their_dy, their_x, [1] * 4),
    )
    yield Case(
        f"depth_to_space of {what}",
        partial(ranvier.depth_to_space, x, order="column_row_depth"),
        partial(torch.pixel_shuffle, their_x, 2),
    )
    yield Case(
        f"space_to_depth of {what}",
        partial(ranvier.space_to_depth, x, order="column_row_depth"),
        partial(torch.pixel_unshuffle, their_x, 2),
    )


def cases() -> Iterator[Case]:
    for batch in (1, 16):
        yield from embeddings(batch)
        yield from bags(batch)
        yield from indexed(batch)
        yield from sequences(batch)
        yield from images(batch, channels_last=False)
        yield from images(batch, channels_last=True)
