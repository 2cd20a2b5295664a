"""PyTorch's counterparts of the ops that have no window. Where an op has no backward op, its gradient is composed."""

import math
from functools import partial

import numpy as np
import torch
from oracle_draws import backward, leaf
from oracle_windows import conv_problem, pad
from torch.nn import functional

import ranvier


def expect_sum_to(draw, gradient, their_input):
    """The gradient of an input that was broadcast is summed back to its shape."""
    gradient = gradient if isinstance(gradient, np.ndarray) else gradient.numpy()
    shape = tuple(their_input.shape)
    axes = [axis for axis in range(-gradient.ndim, 0) if -axis > len(shape) or shape[axis] == 1]
    terms = math.sqrt(gradient.size / their_input.numel()) * max(np.abs(gradient).mean(), 0.3)
    total = ranvier.sum(gradient, axes=axes).numpy() if axes else gradient
    draw.expect_close(total.reshape(shape), their_input.grad, terms)


def matmul(draw):
    m, k, n = draw.size(), draw.size(), draw.size()
    batch = [draw.randint(1, 3) for _ in range(draw.randint(0, 2))]
    a = draw.floats([k] if draw.chance(0.15) else [*draw.broadcastable_to(batch), m, k])
    b = draw.floats([k] if draw.chance(0.15) else [*draw.broadcastable_to(batch), k, n])
    their_a, their_b = leaf(a), leaf(b)
    y = their_a @ their_b
    bias = draw.floats(draw.broadcastable_to(y.shape)) if draw.chance() else None
    their_bias = leaf(bias)
    y = y if bias is None else y + their_bias
    dy = backward(draw, y)
    draw.expect_close(ranvier.matmul(a, b, bias), y, 0.3 * math.sqrt(k))
    if bias is not None:
        expect_sum_to(draw, dy, their_bias)

    if b.ndim == 1:
        b, dy = b[:, None], dy[..., None]
    if a.ndim == 1:
        a, dy = a[None], dy[..., None, :]
    expect_sum_to(draw, ranvier.matmul(dy, b.swapaxes(-1, -2)), their_a)
    grad_b = ranvier.matmul(a.swapaxes(-1, -2), dy).numpy()
    expect_sum_to(draw, grad_b[..., 0] if their_b.dim() == 1 else grad_b, their_b)


def quantized_operand(draw, shape, lines, scaled):
    """The values, the scale and the zero point."""
    dtype = draw.choice([np.int8, np.uint8])
    values, zero_point = (
        draw.integers(sizes, np.iinfo(dtype).min, np.iinfo(dtype).max, dtype)
        for sizes in (shape, draw.choice([[], [1], [lines]]))
    )
    factor = draw.floats(draw.choice([[], [1], [lines]]), 0.002, 0.02)
    return values, factor if scaled and draw.chance(0.8) else None, zero_point if draw.chance() else None


def dequantized(values, factor, zero_point, line_shape):
    real = leaf(values).double()
    if zero_point is not None:
        real = real - leaf(zero_point).reshape(line_shape)
    return real if factor is None else real * leaf(factor).reshape(line_shape)


def expect_quantized_result(draw, product, inputs, y, output_dtype):
    """`product` is our op on its two factors, and `y` the real result."""
    options = {"output_dtype": output_dtype}
    if output_dtype != "i32" and draw.chance(0.3):
        options |= {"min": 0.0, "max": draw.choice([None, 0.5])}
        y = y.clamp(options["min"], options["max"])
    if output_dtype in ("i8", "u8"):
        limits = np.iinfo(np.int8 if output_dtype == "i8" else np.uint8)
        # The largest results saturate.
        inputs["output_scale"] = np.array((y.abs().max().item() + 1) / 200, np.float32)
        inputs["output_zero_point"] = draw.integers([], limits.min, limits.max, limits.dtype)

    ours = product(**inputs, **draw.options(**options)).numpy()
    if output_dtype == "f32":
        draw.expect_close(ours, y, 1.0 if "bias" in inputs else 0.0)
    elif output_dtype == "i32":
        draw.expect_equal(ours, y)
    else:
        steps = y.detach() / inputs["output_scale"].item()
        expected = (steps.round() + inputs["output_zero_point"].item()).clamp(limits.min, limits.max)
        # Within f32's rounding of a tie, either neighbour is right.
        near_tie = (steps - steps.floor() - 0.5).abs() < 1e-4
        excused = near_tie & ((leaf(ours) - expected).abs() == 1)
        draw.expect_equal(ours, torch.where(excused, leaf(ours), expected))


def quantized_matmul(draw):
    """ONNX's QLinearMatMul and MatMulInteger, which are products of dequantised operands."""
    m, k, n = draw.size(), draw.size(), draw.size()
    batch = [draw.randint(1, 3) for _ in range(draw.randint(0, 2))]
    output_dtype = draw.choice(["f32", "f32", "i32", "i8", "u8"])
    a, a_scale, a_zero_point = quantized_operand(draw, [*draw.broadcastable_to(batch), m, k], m, output_dtype != "i32")
    b, b_scale, b_zero_point = quantized_operand(draw, [*draw.broadcastable_to(batch), k, n], n, output_dtype != "i32")
    y = dequantized(a, a_scale, a_zero_point, (-1, 1)) @ dequantized(b, b_scale, b_zero_point, (-1,))
    inputs = {"a_scale": a_scale, "a_zero_point": a_zero_point, "b_scale": b_scale, "b_zero_point": b_zero_point}
    if output_dtype != "i32" and draw.chance():
        inputs["bias"] = draw.floats(draw.broadcastable_to(y.shape))
        y = y + leaf(inputs["bias"])
    expect_quantized_result(draw, partial(ranvier.quantized_matmul, a, b), inputs, y, output_dtype)


def quantized_conv(draw):
    """ONNX's QLinearConv, whose bias is in units of the sum, and ConvInteger."""
    sizes, kernel, stride, dilation, _, padding, before, after = conv_problem(draw)
    groups = draw.choice([1, 1, 2, 3, 8])
    channels, outputs = (groups * draw.randint(1, draw.choice([1, 4, 40 // groups])) for _ in range(2))
    output_dtype = draw.choice(["f32", "f32", "i32", "i8", "u8"])
    scaled = output_dtype != "i32"
    x, x_scale, x_zero_point = quantized_operand(draw, [draw.randint(1, 3), channels, *sizes], 1, scaled)
    w, w_scale, w_zero_point = quantized_operand(draw, [outputs, channels // groups, *kernel], outputs, scaled)
    bias = draw.integers([outputs], -9999, 9999, np.int32) if draw.chance() else None

    ones = [1] * len(sizes)
    padded = pad(dequantized(x, None, x_zero_point, ()), *np.clip([before, after], 0, None).tolist())
    y = getattr(functional, f"conv{len(sizes)}d")(
        pad(padded, *np.clip([before, after], None, 0).tolist()),
        dequantized(w, None, w_zero_point, (-1, 1, *ones)),
        None if bias is None else leaf(bias).double(),
        stride,
        0,
        dilation,
        groups,
    )
    for factor in (x_scale, w_scale):
        y = y if factor is None else y * leaf(factor).reshape(-1, *ones)
    inputs = {"input_scale": x_scale, "input_zero_point": x_zero_point}
    inputs |= {"weight_scale": w_scale, "weight_zero_point": w_zero_point}
    geometry = draw.options(stride=stride, dilation=dilation, groups=groups, **padding)
    expect_quantized_result(draw, partial(ranvier.quantized_conv, x, w, bias, **geometry), inputs, y, output_dtype)


COUNTERPARTS = {
    matmul: (200, ["matmul"]),
    quantized_conv: (100, ["quantized_conv"]),
    quantized_matmul: (150, ["quantized_matmul"]),
}
