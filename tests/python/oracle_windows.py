"""PyTorch's counterparts of convolution, forward and backward."""

import math

import numpy as np
import torch
from oracle_draws import backward, leaf
from torch.nn import functional

import ranvier

# Of inputs from -1 to 1, the usual size of one product.
PRODUCT = 0.3


def pad(x, before, after, mode="constant", value=None):
    return functional.pad(
        x, [side for pair in zip(before[::-1], after[::-1], strict=True) for side in pair], mode, value
    )


def with_border(x, before, after, border):
    """A border is made from the whole input, and cropping comes after."""
    sides = np.array([before, after])
    filled = pad(x, *sides.clip(min=0).tolist(), "constant" if border == "zeros" else border)
    return pad(filled, *sides.clip(max=0).tolist())


def spans_of(kernel, dilation):
    return [(taps - 1) * step + 1 for taps, step in zip(kernel, dilation, strict=True)]


def conv_padding(draw, sizes, spans, stride):
    """Our options for a padding, and what they come to before and after each axis."""
    rank = len(sizes)
    kind = draw.choice(["even", "even", "uneven", "same"])
    if kind == "same":
        # ONNX's SAME_UPPER, since PyTorch has "same" only without a stride.
        totals = [
            max((math.ceil(size / step) - 1) * step + span - size, 0)
            for size, span, step in zip(sizes, spans, stride, strict=True)
        ]
        return {"same_padding": True}, [total // 2 for total in totals], [total - total // 2 for total in totals]
    before = draw.per_axis(rank, draw.choice([0, 0, -2]), 3)
    if kind == "even":
        return {"padding": before}, before, before
    after = draw.per_axis(rank, -2, 3)
    return {"padding": before, "padding_end": after}, before, after


def conv_problem(draw):
    """The input's sizes, the kernel, the options that shape the windows, and the padding before and after."""
    rank = draw.choice([1, 2, 2, 2, 3])
    border = draw.choice(["zeros", "zeros", "zeros", "reflect", "replicate", "circular"])
    while True:
        sizes = [draw.randint(1, [40, 14, 7][rank - 1]) for _ in range(rank)]
        kernel = draw.per_axis(rank, 1, 4)
        stride, dilation = (draw.per_axis(rank, 1, draw.choice([1, 3])) for _ in range(2))
        if rank == 2 and draw.chance(0.2):  # The commonest in models, for which there are kernels of their own.
            kernel, stride, dilation = [draw.choice([1, 3, 3])] * 2, [1, 1], [1, 1]
        spans = spans_of(kernel, dilation)
        padding, before, after = conv_padding(draw, sizes, spans, stride)
        if all(
            size + first + last >= span and (border in ("zeros", "replicate") or max(first, last) < size)
            for size, span, first, last in zip(sizes, spans, before, after, strict=True)
        ):
            return sizes, kernel, stride, dilation, border, padding, before, after


def conv(draw):
    sizes, kernel, stride, dilation, border, padding, before, after = conv_problem(draw)
    rank = len(sizes)
    groups = draw.choice([1, 1, 1, 2, 3, 17])
    inputs, outputs = (draw.randint(1, draw.choice([1, 4, 40 // groups])) for _ in range(2))
    if kernel == [3, 3] and max(stride + dilation) == 1 and draw.chance():  # Wide enough for Winograd's method to pay.
        groups, inputs, outputs = 1, draw.randint(16, 70), draw.randint(16, 70)
    x = draw.floats([draw.randint(1, 3), groups * inputs, *sizes])
    w = draw.floats([groups * outputs, inputs, *kernel])
    b = draw.floats([groups * outputs]) if draw.chance() else None
    algorithm = draw.choice(["automatic", "direct"])
    options = draw.options(
        stride=stride, dilation=dilation, groups=groups, border=border, algorithm=algorithm, **padding
    )

    their_x, their_w, their_b = leaf(x), leaf(w), leaf(b)
    convolve = getattr(functional, f"conv{rank}d")
    if border == "zeros" and "same_padding" in padding and max(stride) == 1:
        y = convolve(their_x, their_w, their_b, 1, "same", dilation, groups)
    elif border == "zeros" and before == after and min(before) >= 0:
        y = convolve(their_x, their_w, their_b, stride, before, dilation, groups)
    else:
        y = convolve(with_border(their_x, before, after, border), their_w, their_b, stride, 0, dilation, groups)
    dy = backward(draw, y)

    draw.expect_close(ranvier.conv(x, w, b, **options), y, PRODUCT)
    draw.expect_close(ranvier.conv_backward_data(dy, w, x, **options), their_x.grad, PRODUCT)
    draw.expect_close(ranvier.conv_backward_weight(dy, x, w, **options), their_w.grad, PRODUCT)
    if b is not None:
        draw.expect_close(ranvier.sum(dy, axes=[0, *range(2, rank + 2)]), their_b.grad, math.sqrt(dy[:, 0].size))


def conv_transpose(draw):
    """The problem is drawn as the convolution that it transposes, so `sizes` are those of the output."""
    while True:
        sizes, kernel, stride, dilation, border, padding, before, after = conv_problem(draw)
        if "same_padding" not in padding or all(size % step == 0 for size, step in zip(sizes, stride, strict=True)):
            break
    rank = len(sizes)
    steps, extra = np.divmod(np.array(sizes) + before + after - spans_of(kernel, dilation), stride)
    output_padding = [0] * rank if "same_padding" in padding else extra.tolist()
    groups = draw.choice([1, 1, 1, 2, 3, 17])
    inputs, outputs = (draw.randint(1, draw.choice([1, 4, 40 // groups])) for _ in range(2))
    x = draw.floats([draw.randint(1, 3), groups * inputs, *(steps + 1).tolist()])
    w = draw.floats([groups * inputs, outputs, *kernel])
    b = draw.floats([groups * outputs]) if draw.chance() else None
    algorithm = draw.choice(["automatic", "direct"])
    options = draw.options(
        stride=stride, dilation=dilation, groups=groups, border=border, algorithm=algorithm, **padding
    )

    their_x, their_w, their_b = leaf(x), leaf(w), leaf(b)
    if border == "zeros" and before == after and min(before) >= 0:
        transpose = getattr(functional, f"conv_transpose{rank}d")
        y = transpose(their_x, their_w, their_b, stride, before, extra.tolist(), groups, dilation)
    else:
        # PyTorch has no such transpose, so autograd takes the adjoint of the convolution.
        image = torch.zeros([len(x), groups * outputs, *sizes], dtype=torch.float64, requires_grad=True)
        convolve = getattr(functional, f"conv{rank}d")
        convolved = convolve(with_border(image, before, after, border), their_w, None, stride, 0, dilation, groups)
        (y,) = torch.autograd.grad(convolved, image, their_x, create_graph=True)
        if b is not None:
            y = y + their_b.reshape(-1, *[1] * rank)
    dy = backward(draw, y)

    draw.expect_close(ranvier.conv_transpose(x, w, b, output_padding=output_padding, **options), y, PRODUCT)
    draw.expect_close(ranvier.conv(dy, w, **options), their_x.grad, PRODUCT)
    draw.expect_close(ranvier.conv_backward_weight(x, dy, w, **options), their_w.grad, PRODUCT)


COUNTERPARTS = {
    conv: (400, ["conv", "conv_backward_data", "conv_backward_weight"]),
    conv_transpose: (200, ["conv_transpose"]),
}
