"""Counterparts of quantisation and of 8-bit sums and pools: ONNX's formulas in PyTorch, in f32 where they say so."""

import math

import numpy as np
import torch
from oracle_draws import leaf
from oracle_pool import pool_problem, resizing, windows
from torch.nn import functional

import ranvier

NAMES = {np.int8: "i8", np.uint8: "u8"}


def any_bytes(draw, shape, dtype):
    return draw.integers(shape, np.iinfo(dtype).min, np.iinfo(dtype).max, dtype)


class Quantization:
    """A scale and a zero point, each for the whole tensor or along an axis, as we take them and broadcast."""

    def __init__(self, draw, shape, axis, dtype):
        self.dtype = dtype
        sizes = [draw.choice([[], [1], [shape[axis]]]) for _ in range(2)]
        self.ours = (
            draw.laid_out(np.asarray(draw.numbers.uniform(0.01, 0.04, sizes[0]), np.float32)),
            any_bytes(draw, sizes[1], dtype),
        )
        along = [-1] + [1] * (len(shape) - 1 - axis % len(shape))
        self.scale, self.zero_point = (leaf(values).detach().reshape(along) for values in self.ours)

    def real(self, values):
        return (leaf(values) - self.zero_point) * self.scale

    def saturated(self, steps):
        return (steps.round() + self.zero_point).clamp(np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)

    def expect_nearest(self, draw, ours, real):
        """Within f32's rounding of a tie, either neighbour is right."""
        steps, found = real / self.scale, leaf(ours.numpy())
        expected = self.saturated(steps)
        excused = ((steps - steps.floor() - 0.5).abs() < 2e-4) & ((found - expected).abs() == 1)
        draw.expect_equal(ours, torch.where(excused, found, expected))


def any_floats(draw, shape):
    low = draw.choice([-5, -2, 0.5])
    return draw.laid_out(draw.numbers.uniform(low, low + 4, shape).astype(draw.choice([np.float32, np.float16])))


def quantize(draw):
    shape = draw.shape(1)
    axis = draw.axes(len(shape))[0]
    x, how = any_floats(draw, shape), Quantization(draw, shape, axis, draw.choice(list(NAMES)))
    ours = ranvier.quantize(x, *how.ours, axis=axis)
    draw.expect_equal(ours, how.saturated(leaf(x).float() / how.scale.float()))
    draw.expect_equal(ranvier.dequantize(ours, *how.ours, axis=axis), how.real(ours.numpy()).float())
    sums = draw.integers(shape, -100_000, 100_000, np.int32)
    draw.expect_equal(ranvier.dequantize(sums, how.ours[0], axis=axis), (leaf(sums) * how.scale).float())


def quantize_dynamic(draw):
    x, dtype = any_floats(draw, draw.shape(1)), draw.choice(list(NAMES))
    options = draw.options(output_dtype=NAMES[dtype], per_row=draw.chance(), symmetric=draw.chance())
    rows = leaf(x).detach().float()
    rows = rows if options["per_row"] else rows.flatten()
    low, high = rows.amin(-1).clamp(max=0), rows.amax(-1).clamp(min=0)
    least = np.iinfo(dtype).min
    if options["symmetric"]:
        scale, zero_point = torch.maximum(-low, high) / torch.tensor(127.0), torch.full_like(low, least + 128)
    else:
        scale = (high - low) / torch.tensor(255.0)
        zero_point = least + (-low / scale).round()
    values = ((rows / scale[..., None]).round() + zero_point[..., None]).clamp(least, least + 255).reshape(x.shape)
    for ours, theirs in zip(ranvier.quantize_dynamic(x, **options), (values, scale, zero_point), strict=True):
        draw.expect_equal(ours, theirs)


def quantized_add(draw):
    shape = draw.shape(1)
    axis = draw.axes(len(shape))[0]
    of_a, of_b, of_sum = (Quantization(draw, shape, axis, draw.choice(list(NAMES))) for _ in range(3))
    a, b = any_bytes(draw, shape, of_a.dtype), any_bytes(draw, draw.broadcastable_to(shape), of_b.dtype)
    options = draw.options(axis=axis, min=draw.choice([None, 0.0, -1.0]), max=draw.choice([None, 2.0]))
    real = of_a.real(a) + of_b.real(b)
    real = real.clamp(-math.inf if options["min"] is None else options["min"], options["max"])
    of_sum.expect_nearest(draw, ranvier.quantized_add(a, b, *of_a.ours, *of_b.ours, *of_sum.ours, **options), real)


def quantized_pool(draw):
    shape, options = pool_problem(draw, native=False, dilated=True)
    dtype, count_padding = draw.choice(list(NAMES)), draw.chance()
    x = any_bytes(draw, shape, dtype)
    least = np.iinfo(dtype).min
    largest = windows(leaf(x), options, least, least).amax(-1)
    of_x, of_y = (Quantization(draw, shape, 1, dtype) for _ in range(2))
    divisor = windows(torch.ones(shape), options, float(count_padding), 0).sum(-1).clamp(min=1)
    mean = windows(of_x.real(x), options, 0, 0).sum(-1) / divisor
    options = draw.options(**options)
    draw.expect_equal(ranvier.max_pool(x, **options), largest)
    ours = ranvier.quantized_avg_pool(x, *of_x.ours, *of_y.ours, count_padding=count_padding, **options)
    of_y.expect_nearest(draw, ours, mean)


def quantized_adaptive_pool(draw):
    shape, sizes = resizing(draw)
    sizes = [1] * len(sizes) if draw.chance(0.3) else sizes
    dtype = draw.choice(list(NAMES))
    x = any_bytes(draw, shape, dtype)
    of_x, of_y = (Quantization(draw, shape, 1, dtype) for _ in range(2))
    options = draw.options(output_size=sizes)
    largest = getattr(functional, f"adaptive_max_pool{len(sizes)}d")(leaf(x).double(), sizes)
    draw.expect_equal(ranvier.adaptive_max_pool(x, **options), largest)
    mean = getattr(functional, f"adaptive_avg_pool{len(sizes)}d")(of_x.real(x), sizes)
    of_y.expect_nearest(draw, ranvier.quantized_adaptive_avg_pool(x, *of_x.ours, *of_y.ours, **options), mean)


COUNTERPARTS = {
    quantize: (60, ["quantize", "dequantize"]),
    quantize_dynamic: (60, ["quantize_dynamic"]),
    quantized_add: (60, ["quantized_add"]),
    quantized_pool: (60, ["quantized_avg_pool"]),
    quantized_adaptive_pool: (40, ["quantized_adaptive_avg_pool"]),
}
