"""PyTorch's counterparts of pooling and resampling, forward and backward."""

import math

import numpy as np
import torch
from oracle_draws import backward, leaf
from oracle_windows import pad, spans_of
from torch.nn import functional

import ranvier


def pool_problem(draw, native, dilated):
    """The input's shape and the options. PyTorch's own pools take only even padding of up to half the kernel."""
    rank = draw.choice([1, 2, 2, 3])
    kernel = draw.per_axis(rank, 1, 4)
    dilation = draw.per_axis(rank, 1, draw.choice([1, 3]) if dilated else 1)
    spans = spans_of(kernel, dilation)
    options = {"kernel": kernel, "dilation": dilation, "ceil_mode": draw.chance()}
    if draw.chance(0.8):
        options["stride"] = draw.per_axis(rank, 1, 3)
    if native:
        options["padding"] = [draw.randint(0, taps // 2) for taps in kernel]
    else:
        options["padding"], options["padding_end"] = ([draw.randrange(span) for span in spans] for _ in range(2))
    sizes = [span + draw.randint(0, [30, 9, 3][rank - 1]) for span in spans]
    return [draw.randint(1, 2), draw.size(), *sizes], options


def windows(x, options, padding, overhang):
    """[N,C,...,taps] by `unfold`, with one value in the padding and another beyond it. The count is ONNX's."""
    kernel, dilation, before, after = (options[name] for name in ("kernel", "dilation", "padding", "padding_end"))
    stride = options.get("stride", kernel)
    sizes = x.shape[2:]
    x = pad(pad(x, before, after, value=padding), [0] * len(stride), stride, value=overhang)
    for i, span in enumerate(spans_of(kernel, dilation)):
        steps = (sizes[i] + before[i] + after[i] - span) / stride[i]
        count = (math.ceil(steps) if options["ceil_mode"] else math.floor(steps)) + 1
        if (count - 1) * stride[i] >= sizes[i] + before[i]:
            count -= 1
        x = x.unfold(2 + i, span, stride[i]).narrow(2 + i, 0, count)[..., :: dilation[i]]
    return x.flatten(-len(kernel))


def native_pool(name, x, options, **extra):
    pool = getattr(functional, f"{name}{x.dim() - 2}d")
    stride = options.get("stride", options["kernel"])
    return pool(x, options["kernel"], stride, options["padding"], ceil_mode=options["ceil_mode"], **extra)


def max_pool(draw):
    native = draw.chance(0.7)
    shape, options = pool_problem(draw, native, dilated=True)
    # Few distinct values make ties, where it matters which input gets the gradient.
    x = draw.integers(shape, -2, 2, draw.dtype) if draw.chance() else draw.floats(shape)
    if native and draw.chance(0.3):
        x[draw.numbers.random(x.shape) < 0.1] = np.nan
    their_x = leaf(x)
    if native:
        y, places = native_pool("max_pool", their_x, options, dilation=options["dilation"], return_indices=True)
    else:
        y = windows(their_x, options, -math.inf, -math.inf).max(-1).values
    dy = backward(draw, y)
    options = draw.options(**options)
    draw.expect_equal(ranvier.max_pool(x, **options), y)
    draw.expect_close(ranvier.max_pool_backward(dy, x, **options), their_x.grad)
    compact = draw.chance()
    ours, indices = ranvier.max_pool(x, return_indices=True, compact_indices=compact, **options)
    draw.expect_equal(ours, y)
    if native and not compact:
        draw.expect_equal(indices, places)
    draw.expect_close(ranvier.max_pool_backward(dy, x, indices, compact_indices=compact, **options), their_x.grad)


def avg_pool(draw):
    native, count_padding = draw.chance(0.6), draw.chance()
    shape, options = pool_problem(draw, native, dilated=not native)
    x = draw.floats(shape)
    their_x = leaf(x)
    if native:
        y = native_pool("avg_pool", their_x, options, count_include_pad=count_padding)
    else:
        divisor = windows(torch.ones_like(their_x), options, float(count_padding), 0).sum(-1)
        y = windows(their_x, options, 0, 0).sum(-1) / divisor
    dy = backward(draw, y)
    options = draw.options(count_padding=count_padding, **options)
    draw.expect_close(ranvier.avg_pool(x, **options), y, 0.1)
    draw.expect_close(ranvier.avg_pool_backward(dy, x, **options), their_x.grad)


def resizing(draw):
    """The input's shape and the output's spatial sizes."""
    rank = draw.choice([1, 2, 2, 3])
    most = [60, 14, 5][rank - 1]
    return [draw.randint(1, 2), draw.size(), *draw.per_axis(rank, 1, most)], draw.per_axis(rank, 1, most)


def adaptive_pool(draw):
    shape, sizes = resizing(draw)
    sizes = [1] * len(sizes) if draw.chance(0.3) else sizes
    x = draw.integers(shape, -2, 2, draw.dtype) if draw.chance() else draw.floats(shape)
    options = draw.options(output_size=sizes)

    their_x = leaf(x)
    y = getattr(functional, f"adaptive_avg_pool{len(sizes)}d")(their_x, sizes)
    dy = backward(draw, y)
    draw.expect_close(ranvier.adaptive_avg_pool(x, **options), y, 0.1)
    draw.expect_close(ranvier.adaptive_avg_pool_backward(dy, x, **options), their_x.grad, 0.1)

    their_x = leaf(x)
    y, places = getattr(functional, f"adaptive_max_pool{len(sizes)}d")(their_x, sizes, return_indices=True)
    dy = backward(draw, y)
    ours, indices = ranvier.adaptive_max_pool(x, return_indices=True, **options)
    draw.expect_equal(ours, y)
    draw.expect_equal(indices, places)
    draw.expect_equal(ranvier.adaptive_max_pool(x, **options), y)
    draw.expect_close(
        ranvier.adaptive_max_pool_backward(dy, x, draw.choice([indices, None]), **options), their_x.grad, 1
    )


def interpolate(x, mode, **options):
    """PyTorch's is cubic only in two dimensions, but it is separable, so each axis is given a second of size 1."""
    if mode != "cubic" or x.dim() == 4:
        linear = ["linear", "bilinear", "trilinear"][x.dim() - 3]
        name = {"linear": linear, "cubic": "bicubic", "nearest_exact": "nearest-exact"}.get(mode, mode)
        return functional.interpolate(x, mode=name, **options)
    for axis in range(2, x.dim()):
        lines = x.movedim(axis, -1)
        own = {name: [1, value[axis - 2]] if isinstance(value, list) else value for name, value in options.items()}
        y = interpolate(lines.reshape(1, -1, 1, lines.shape[-1]), mode, **own)
        x = y.reshape(*lines.shape[:-1], -1).movedim(-1, axis)
    return x


def resample(draw):
    shape, sizes = resizing(draw)
    mode = draw.choice(["nearest", "nearest_exact", "linear", "cubic"])
    smooth = mode in ("linear", "cubic")
    corners = {"align_corners": draw.chance()} if smooth else {}
    if draw.chance(0.4):
        # PyTorch ignores a scale that leaves the size as it is, and rounds the places of nearest inputs to f32.
        scales = [0.5, 1.0, 2.0, 4.0] + [0.7, 1.6, 2.5] * smooth
        scale = [draw.choice(scales) if size > 1 else 2.0 for size in shape[2:]]
        ours, theirs = {"scale": scale}, {"scale_factor": scale}
    else:
        if not smooth:  # Only the first place is then whole, unless all are.
            sizes = [size | 1 for size in sizes]
            sizes = [to if math.gcd(size, to) == 1 else size for size, to in zip(shape[2:], sizes, strict=True)]
            shape[2:] = [
                size if size % 2 or mode == "nearest" else to for size, to in zip(shape[2:], sizes, strict=True)
            ]
        ours, theirs = {"size": sizes}, {"size": sizes}
    x = draw.floats(shape)
    their_x = leaf(x)
    y = interpolate(their_x, mode, **theirs, **corners)
    dy = backward(draw, y)
    options = draw.options(mode=mode, **ours, **corners)
    draw.expect_close(ranvier.resample(x, **options), y, 0.3)
    draw.expect_close(ranvier.resample_backward(dy, x, **options), their_x.grad, 0.3)


COUNTERPARTS = {
    adaptive_pool: (
        80,
        ["adaptive_avg_pool", "adaptive_avg_pool_backward", "adaptive_max_pool", "adaptive_max_pool_backward"],
    ),
    avg_pool: (120, ["avg_pool", "avg_pool_backward"]),
    max_pool: (120, ["max_pool", "max_pool_backward"]),
    resample: (200, ["resample", "resample_backward"]),
}
