"""PyTorch's counterparts of the ops on quantised weights, which follow ONNX's blocked QuantizeLinear."""

import math

import numpy as np
import torch
from oracle_draws import leaf

import ranvier


def packed(draw, integers, bits):
    """Bytes of the same sign, with the first of two nibbles in the low half."""
    if bits == 8:
        return draw.laid_out(integers)
    nibbles = np.pad(integers, ((0, 0), (0, integers.shape[1] % 2))).view(np.uint8) & 15
    return draw.laid_out((nibbles[:, ::2] | nibbles[:, 1::2] << 4).view(integers.dtype))


def per_weight(per_group, group_size, k):
    return per_group.repeat_interleave(group_size or k, dim=1)[:, :k]


def rounded_groups(floats, bits, group_size, symmetric, dtype):
    """The integers, scales and zero points. Scales have this type, and quotients are rounded to f32."""
    most = 2 ** (bits - 1 if symmetric else bits) - 1
    groups = floats.split(group_size or floats.shape[1], dim=1)
    low = torch.stack([group.amin(1) for group in groups], 1).clamp(max=0)
    high = torch.stack([group.amax(1) for group in groups], 1).clamp(min=0)
    scale = ((torch.maximum(high, -low) if symmetric else high - low) / most).to(dtype).double()
    zero_point = torch.zeros_like(scale) if symmetric else (-low / scale).float().round().double()
    k = floats.shape[1]
    steps = (floats / per_weight(scale, group_size, k)).float().round() + per_weight(zero_point, group_size, k)
    return steps.clamp(-most if symmetric else 0, most), scale, zero_point


def weight_only_linear(draw):
    m, k, n = draw.size(), draw.size() * draw.choice([1, 4]), draw.size()
    bits, group_size = draw.choice([8, 4]), draw.choice([0, 3, 8, 32])
    groups = math.ceil(k / (group_size or k))
    dtype, least = draw.choice([(np.uint8, 0), (np.int8, -(2 ** (bits - 1)))])
    values, zero_points = (draw.numbers.integers(least, least + 2**bits, (n, size), dtype) for size in (k, groups))
    scale = draw.floats([n, groups], 2**-bits, 2 ** (1 - bits))
    has_zero_point = draw.chance()
    weight = packed(draw, values, bits), scale, packed(draw, zero_points, bits) if has_zero_point else None
    theirs = leaf(values) - (per_weight(leaf(zero_points), group_size, k) if has_zero_point else 0)
    theirs = theirs * per_weight(leaf(scale), group_size, k)
    options = draw.options(bits=bits, group_size=group_size)
    draw.expect_close(ranvier.dequantize_weight(*weight, in_features=k, **options), theirs)

    x, bias = draw.floats([m, k]), draw.floats([n]) if draw.chance() else None
    their_x = leaf(x).detach()
    quantize_input = group_size % 8 == 0 and draw.chance()
    if quantize_input:
        steps, step, _ = rounded_groups(their_x, 8, group_size, True, torch.float32)
        their_x = steps * per_weight(step, group_size, k)
    ours = ranvier.weight_only_linear(x, *weight, bias, quantize_input=quantize_input, **options)
    draw.expect_close(ours, torch.nn.functional.linear(their_x, theirs, leaf(bias)), 0.3 * math.sqrt(k))


def quantize_weight(draw):
    weight = draw.floats([draw.size(), draw.size()])
    options = draw.options(bits=draw.choice([8, 4]), group_size=draw.choice([0, 3, 8, 32]), symmetric=draw.chance())
    ours = ranvier.quantize_weight(weight, **options)
    dtype = torch.float32 if draw.dtype == np.float32 else torch.float64
    values, scale, zero_point = rounded_groups(leaf(weight).detach(), **options, dtype=dtype)
    draw.expect_close(ours[1], scale)
    for our_part, theirs in [(ours[0], values)] + ([] if options["symmetric"] else [(ours[2], zero_point)]):
        integers = theirs.numpy().astype(np.int8 if options["symmetric"] else np.uint8)
        draw.expect_equal(our_part, leaf(packed(draw, integers, options["bits"])))


COUNTERPARTS = {
    weight_only_linear: (100, ["weight_only_linear", "dequantize_weight"]),
    quantize_weight: (60, ["quantize_weight"]),
}
