"""PyTorch's counterparts of the ops that index and move elements."""

import numpy as np
import torch
from oracle_draws import backward, leaf
from torch.nn import functional

import ranvier


def any_values(draw, shape):
    return draw.integers(shape, -128, 127, draw.choice([draw.dtype, np.float16, np.int8, np.int32, np.int64]))


def indices_below(draw, size, shape):
    return draw.integers(shape, 0, size - 1, draw.choice([np.int32, np.int64]))


def any_axis(draw, shape):
    return draw.randrange(-len(shape), len(shape))


def copy(draw):
    x = any_values(draw, draw.shape(most_rank=5))
    layouts = {"contiguous": torch.contiguous_format}
    if x.ndim in (4, 5):
        layouts["channels_last"] = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
    layout = draw.choice([None, *layouts])
    ours = ranvier.copy(x, **draw.options(layout=layout)).numpy()
    draw.expect_equal(ours, leaf(x))
    assert ours.dtype == x.dtype
    assert layout is None or torch.from_numpy(ours).is_contiguous(memory_format=layouts[layout])


def full_like(draw):
    x, value = any_values(draw, draw.shape()), draw.randint(-100, 100)
    draw.expect_equal(ranvier.full_like(x, value=value), torch.full_like(leaf(x), value))


def concat(draw):
    shape = draw.shape(least_rank=1)
    axis = any_axis(draw, shape)
    parts = []
    for _ in range(draw.randint(1, 5)):
        shape[axis] = draw.choice([0, draw.size(), draw.size()])
        parts.append(draw.floats(shape))
    draw.expect_equal(ranvier.concat(parts, **draw.options(axis=axis)), torch.cat([leaf(x) for x in parts], axis))


def split(draw):
    shape = draw.shape(least_rank=1)
    axis = any_axis(draw, shape)
    sizes = [draw.randint(0, 9) for _ in range(draw.randint(1, 10))]
    shape[axis] = sum(sizes)
    x = any_values(draw, shape)
    if draw.chance():
        ours, theirs = ranvier.split(x, axis=axis, sizes=sizes), leaf(x).split(sizes, axis)
    else:
        # PyTorch leaves out the parts that are empty.
        ours, theirs = ranvier.split(x, axis=axis, parts=len(sizes)), leaf(x).chunk(len(sizes), axis)
        assert all(part.size == 0 for part in ours[len(theirs) :])
    assert len(ours) == len(sizes)
    for part, their_part in zip(ours, theirs, strict=False):
        draw.expect_equal(part, their_part)


def slices(draw):
    """PyTorch has no negative steps, so NumPy says which elements are in the window."""
    x = draw.floats(draw.shape(least_rank=1))
    axes = draw.axes(x.ndim)
    options = {"axes": axes, "steps": [draw.choice([1, 1, 2, 3, -1, -2]) for _ in axes]}
    for name in ("starts", "stops"):
        if draw.chance(0.6):
            options[name] = [draw.randint(-x.shape[axis] - 2, x.shape[axis] + 2) for axis in axes]
    draw.notes.append(str(options))
    places = [np.arange(size) for size in x.shape]
    offsets = []
    for i, axis in enumerate(axes):
        kept = places[axis][
            slice(*(options[name][i] if name in options else None for name in ("starts", "stops", "steps")))
        ]
        offsets.append(draw.randint(-kept.min(), x.shape[axis] - 1 - kept.max()) if kept.size else 0)
        places[axis] = kept
    offsets = draw.laid_out(np.array(offsets)) if draw.chance() else None
    for i, axis in enumerate(axes if offsets is not None else []):
        places[axis] = places[axis] + offsets[i]
    window = tuple(torch.from_numpy(place.copy()) for place in np.ix_(*places))

    their_x = leaf(x)
    y = their_x[window]
    draw.expect_equal(ranvier.slice(x, offsets, **options), y)
    dy = backward(draw, y)
    draw.expect_equal(ranvier.slice_scatter(np.zeros_like(x), dy, offsets, **options), their_x.grad)
    assigned = their_x.index_put(window, leaf(dy))
    draw.expect_equal(ranvier.slice_scatter(x, dy, offsets, **options), assigned)
    ranvier.slice_assign(x, dy, offsets, **options)
    ranvier.Stream.current().wait()
    draw.expect_equal(x, assigned)


def pad(draw):
    mode = draw.choice(["constant", "reflect", "replicate", "circular"])
    count = draw.randint(1, 3)
    shape = [draw.randint(1, 2), draw.size(), *(draw.randint(1, 7) for _ in range(count))]
    before, after = [], []
    for size in shape[2:]:
        crop = (size - 1) // 3
        most = {"reflect": size - 1, "circular": size - crop}.get(mode, 5)
        before.append(draw.randint(-crop, most))
        after.append(draw.randint(-crop, most))
    value = draw.choice([0.0, -1.5]) if mode == "constant" else 0.0
    options = {"padding": before, "padding_end": after, "mode": mode, "value": value}
    draw.notes.append(str(options))
    x = draw.floats(shape)
    their_x = leaf(x)
    y = functional.pad(their_x, [end for pair in [*zip(before, after, strict=True)][::-1] for end in pair], mode, value)
    draw.expect_equal(ranvier.pad(x, **options), y)
    draw.expect_close(ranvier.pad_backward(backward(draw, y), x, **options), their_x.grad, 0.5)


def blocks(draw):
    size, channels = draw.randint(1, 4), draw.randint(1, 20)
    options = draw.options(block_size=size, order=draw.choice(["depth_column_row", "column_row_depth"]))
    x = any_values(draw, [draw.randint(1, 2), channels * size * size, draw.randint(1, 3), draw.randint(1, 20)])
    their_x = leaf(x)
    if options["order"] == "depth_column_row":
        their_x = their_x.unflatten(1, (-1, channels)).transpose(1, 2).flatten(1, 2)
    y = functional.pixel_shuffle(their_x, size)
    draw.expect_equal(ranvier.depth_to_space(x, **options), y)
    draw.expect_equal(ranvier.space_to_depth(draw.laid_out(y.detach().numpy().astype(x.dtype)), **options), leaf(x))


def channel_shuffle(draw):
    groups, shape = draw.randint(1, 9), draw.shape(least_rank=3)
    axis = any_axis(draw, shape)
    shape[axis] = groups * draw.randint(1, 20)
    x = draw.floats(shape)
    their_x = leaf(x)
    y = functional.channel_shuffle(their_x.transpose(1, axis), groups).transpose(1, axis)
    draw.expect_equal(ranvier.channel_shuffle(x, groups=groups, axis=axis), y)
    draw.expect_equal(ranvier.channel_shuffle(backward(draw, y), groups=shape[axis] // groups, axis=axis), their_x.grad)


def gather(draw):
    x = draw.floats(draw.shape(least_rank=1))
    axis = any_axis(draw, x.shape)
    shape = [draw.choice([size, draw.randint(1, size)]) for size in x.shape]
    shape[axis] = draw.choice([draw.size(), draw.size(), 300])
    indices, their_x = indices_below(draw, x.shape[axis], shape), leaf(x)
    y = their_x.gather(axis, leaf(indices))
    draw.expect_equal(ranvier.gather(x, indices, axis=axis), y)
    terms = shape[axis] ** 0.5
    draw.expect_close(ranvier.scatter_add(np.zeros_like(x), indices, backward(draw, y), axis=axis), their_x.grad, terms)
    source = draw.floats([size + draw.randint(0, 1) for size in shape])
    expected = their_x.scatter_add(axis, leaf(indices), leaf(source))
    draw.expect_close(ranvier.scatter_add(x, indices, source, axis=axis), expected, terms)


def index_select(draw):
    x = draw.floats(draw.shape(least_rank=1))
    axis = any_axis(draw, x.shape)
    indices, their_x = indices_below(draw, x.shape[axis], [draw.choice([0, draw.size(), 300])]), leaf(x)
    y = their_x.index_select(axis, leaf(indices))
    draw.expect_equal(ranvier.index_select(x, indices, axis=axis), y)
    dy, alpha, terms = backward(draw, y), draw.uniform(-2, 2), indices.size**0.5
    draw.expect_close(ranvier.index_add(np.zeros_like(x), indices, dy, axis=axis), their_x.grad, terms)
    expected = their_x.index_add(axis, leaf(indices), leaf(dy), alpha=alpha)
    draw.expect_close(ranvier.index_add(x, indices, dy, axis=axis, alpha=alpha), expected, terms)


def table(draw):
    weight = draw.floats([draw.size(), draw.size()])
    return weight, leaf(weight), draw.choice([None, draw.randrange(-len(weight), len(weight))])


def densified(weight, indices, rows):
    return ranvier.index_add(np.zeros_like(weight), indices, rows)


def embedding(draw):
    weight, their_weight, padding = table(draw)
    indices = indices_below(draw, len(weight), draw.shape(most_rank=3))
    y = functional.embedding(leaf(indices), their_weight, padding)
    draw.expect_equal(ranvier.embedding(indices, weight, padding_index=padding), y)
    inputs = backward(draw, y), indices, weight
    draw.expect_close(ranvier.embedding_backward(*inputs, padding_index=padding), their_weight.grad, 0.5)
    sparse = ranvier.embedding_backward_sparse(*inputs, padding_index=padding)
    draw.expect_close(densified(weight, *sparse), their_weight.grad, 0.5)


def embedding_bag(draw):
    weight, their_weight, padding = table(draw)
    mode, closed, offsets = draw.choice(["sum", "mean", "max"]), False, None
    indices = indices_below(draw, len(weight), draw.choice([[draw.size()], [draw.randint(1, 5), draw.size()]]))
    if indices.ndim == 1:
        closed = draw.chance()
        starts = sorted(draw.randint(0, indices.size) for _ in range(draw.randint(0, 6)))
        offsets = draw.laid_out(np.array([0, *starts] + [indices.size] * closed, indices.dtype))
    factors = draw.floats(indices.shape) if mode == "sum" and draw.chance() else None
    options = draw.options(mode=mode, padding_index=padding, include_last_offset=closed)
    their_factors = leaf(factors)
    y = functional.embedding_bag(
        leaf(indices),
        their_weight,
        leaf(offsets),
        mode=mode,
        per_sample_weights=their_factors,
        include_last_offset=closed,
        padding_idx=padding,
    )
    inputs = indices, weight, offsets, factors
    draw.expect_close(ranvier.embedding_bag(*inputs, **options), y, 0.5)
    dy = backward(draw, y)
    dense = ranvier.embedding_bag_backward(dy, *inputs, **options)
    sparse = ranvier.embedding_bag_backward_sparse(dy, *inputs, **options)
    draw.expect_close(dense if factors is None else dense[0], their_weight.grad, 0.5)
    draw.expect_close(densified(weight, *sparse[:2]), their_weight.grad, 0.5)
    if factors is not None:
        draw.expect_close(dense[1], their_factors.grad, 0.5)
        draw.expect_close(sparse[2], their_factors.grad, 0.5)


COUNTERPARTS = {
    blocks: (60, ["depth_to_space", "space_to_depth"]),
    channel_shuffle: (40, ["channel_shuffle"]),
    concat: (60, ["concat"]),
    copy: (100, ["copy"]),
    embedding: (60, ["embedding", "embedding_backward", "embedding_backward_sparse"]),
    embedding_bag: (120, ["embedding_bag", "embedding_bag_backward", "embedding_bag_backward_sparse"]),
    full_like: (20, ["full_like"]),
    gather: (60, ["gather", "scatter_add"]),
    index_select: (60, ["index_select", "index_add"]),
    pad: (120, ["pad", "pad_backward"]),
    slices: (120, ["slice", "slice_assign", "slice_scatter"]),
    split: (40, ["split"]),
}
