"""PyTorch's counterparts of the norms and of softmax."""

import math

import numpy as np
import torch
from oracle_draws import backward, leaf
from torch.nn import functional

import ranvier


def layer_norm(draw):
    shape = draw.shape(least_rank=1)
    axes = draw.axes(len(shape)) if draw.chance() else list(range(-draw.randint(1, len(shape)), 0))
    ascending = sorted(axis % len(shape) for axis in axes)
    sizes = [shape[axis] for axis in ascending]
    x = draw.floats(shape, -1, 3)
    weight, bias = (draw.floats(sizes) if draw.chance(0.7) else None for _ in range(2))
    options = draw.options(axes=axes, epsilon=draw.choice([1e-5, 1e-2]))

    their_x = leaf(x)
    their_weight = leaf(np.ones(sizes) if weight is None else weight)
    their_bias = leaf(np.zeros(sizes) if bias is None else bias)
    last = list(range(-len(axes), 0))
    moved = torch.native_layer_norm(
        their_x.movedim(ascending, last), sizes, their_weight, their_bias, options["epsilon"]
    )
    y, their_mean, their_inverse = (result.movedim(last, ascending) for result in moved)
    dy = backward(draw, y)

    # The difference from the mean is rounded at the size of x, then magnified by the inverse deviation.
    gain = max(their_inverse.max().item(), 1.0)
    group_sum = math.sqrt(x.size / math.prod(sizes))
    output, mean, inverse = ranvier.layer_norm(x, weight, bias, **options)
    draw.expect_close(output, y, 0.1 * gain)
    draw.expect_close(mean, their_mean, 1.0)
    draw.expect_close(inverse, their_inverse)
    grad_x, grad_weight, grad_bias = ranvier.layer_norm_backward(dy, x, mean, inverse, weight, **options)
    draw.expect_close(grad_x, their_x.grad, 0.1 * gain**2 if math.prod(sizes) > 1 else gain)
    draw.expect_close(grad_weight, their_weight.grad, 0.1 * gain * group_sum)
    draw.expect_close(grad_bias, their_bias.grad, 0.5 * group_sum)


def parameters(draw, sizes):
    """Our weight and bias, either of which may be None, and PyTorch's, which never are."""
    weight, bias = (draw.floats(sizes) if draw.chance(0.7) else None for _ in range(2))
    their_weight = leaf(np.ones(sizes) if weight is None else weight)
    return weight, bias, their_weight, leaf(np.zeros(sizes) if bias is None else bias)


def images(draw, channels, least_pixels):
    """[N,C,...] with no to three spatial axes, and at least one if a sample needs several pixels."""
    pixels = draw.shape(least_rank=int(least_pixels > 1), most_rank=3)
    if pixels:
        pixels[0] = max(pixels[0], least_pixels)
    return draw.floats([draw.randint(2, 4), channels, *pixels], -1, 3)


def expect_gradients(draw, ours, theirs, gain, terms):
    """Of the input, the weight and the bias. `gain` is the largest inverse deviation, and a parameter has `terms`."""
    sizes = (0.1 * gain**2, 0.1 * gain * math.sqrt(terms), 0.5 * math.sqrt(terms))
    for gradient, their_leaf, size in zip(ours, theirs, sizes, strict=False):
        draw.expect_close(gradient, their_leaf.grad, size)


def rms_norm(draw):
    shape = draw.shape(least_rank=1)
    axes = draw.axes(len(shape))
    ascending = sorted(axis % len(shape) for axis in axes)
    sizes = [shape[axis] for axis in ascending]
    x = draw.floats(shape, -1, 3)
    weight, _, their_weight, _ = parameters(draw, sizes)
    options = draw.options(axes=axes, epsilon=draw.choice([None, 1e-2]))
    epsilon = options["epsilon"] or float(np.finfo(draw.dtype).eps)

    their_x = leaf(x)
    last = list(range(-len(axes), 0))
    y = functional.rms_norm(their_x.movedim(ascending, last), sizes, their_weight, epsilon).movedim(last, ascending)
    dy = backward(draw, y)
    output, inverse = ranvier.rms_norm(x, weight, **options)
    draw.expect_close(output, y)
    draw.expect_close(inverse, (their_x.square().mean(ascending, keepdim=True) + epsilon).rsqrt())
    grad_x, grad_weight = ranvier.rms_norm_backward(dy, x, inverse, weight, **options)
    draw.expect_close(grad_x, their_x.grad, 0.1 * inverse.numpy().max())
    draw.expect_close(grad_weight, their_weight.grad, 0.1 * math.sqrt(x.size / math.prod(sizes)))


def group_norm(draw):
    instance = draw.chance(0.4)
    groups = draw.size() if instance else draw.randint(1, 6)
    channels = groups if instance else groups * draw.randint(1, 7)
    x = images(draw, channels, 3 if channels < 3 * groups else 1)
    weight, bias, their_weight, their_bias = parameters(draw, [channels])
    options = draw.options(epsilon=draw.choice([1e-5, 1e-2]), **({} if instance else {"groups": groups}))

    their_x = leaf(x)
    if instance:
        y = functional.instance_norm(their_x, weight=their_weight, bias=their_bias, eps=options["epsilon"])
        forward, gradient = ranvier.instance_norm, ranvier.instance_norm_backward
    else:
        y = functional.group_norm(their_x, groups, their_weight, their_bias, options["epsilon"])
        forward, gradient = ranvier.group_norm, ranvier.group_norm_backward
    dy = backward(draw, y)
    variance, their_mean = torch.var_mean(their_x.reshape(len(x), groups, -1), 2, correction=0)
    their_inverse = (variance + options["epsilon"]).rsqrt()
    gain = max(their_inverse.max().item(), 1.0)

    output, mean, inverse = forward(x, weight, bias, **options)
    draw.expect_close(output, y, 0.1 * gain)
    draw.expect_close(mean, their_mean, 1.0)
    draw.expect_close(inverse, their_inverse)
    ours = gradient(dy, x, mean, inverse, weight, **options)
    expect_gradients(draw, ours, (their_x, their_weight, their_bias), gain, x.size / channels)


def batch_norm(draw):
    channels = draw.size()
    x = images(draw, channels, 1)
    weight, bias, their_weight, their_bias = parameters(draw, [channels])
    mean, variance = draw.floats([channels]), draw.floats([channels], 0.2, 3)
    residual = draw.floats(x.shape) if draw.chance() else None
    training = draw.chance(0.6)
    options = draw.options(epsilon=draw.choice([1e-5, 1e-2]), relu=draw.chance())
    momentum = draw.choice([0.1, 0.7, 1.0])
    recomputes = training and bias is not None and residual is None and not options["relu"] and draw.chance(0.7)

    their_x, their_residual = leaf(x), leaf(residual)
    their_mean, their_variance = leaf(mean).detach(), leaf(variance).detach()
    y = functional.batch_norm(
        their_x, their_mean, their_variance, their_weight, their_bias, training, momentum, options["epsilon"]
    )
    y = y if residual is None else y + their_residual
    y = y.relu() if options["relu"] else y
    if recomputes and draw.chance(0.3):
        options["hard_swish"] = True
        y = functional.hardswish(y)
    elif recomputes:
        options["min"], options["max"] = draw.choice([(0.0, 0.75), (None, 0.25), (-0.5, None)])
        y = y.clamp(options["min"], options["max"])
    dy = backward(draw, y)

    if training:
        options["momentum"] = momentum
        output, *statistics = ranvier.batch_norm_training(x, weight, bias, mean, variance, residual, **options)
        ranvier.Stream.current().wait()  # NumPy does not know that its arrays are being written.
        draw.expect_close(mean, their_mean, 1.0)
        draw.expect_close(variance, their_variance)
        gradient, gain = ranvier.batch_norm_training_backward, max(statistics[1].numpy().max(), 1.0)
    else:
        output = ranvier.batch_norm_inference(x, mean, variance, weight, bias, residual, **options)
        gradient, gain, statistics = ranvier.batch_norm_inference_backward, 1.0, (mean, variance)
    draw.expect_close(output, y, 0.1 * gain)
    if training and bias is not None and residual is None and (recomputes or draw.chance()):
        ours = gradient(dy, x, *statistics, weight, None, None, bias, **options)
    else:
        ours = gradient(dy, x, *statistics, weight, output, residual, **options)
    expect_gradients(draw, ours, (their_x, their_weight, their_bias), gain, x.size / channels)
    if residual is not None:
        draw.expect_close(ours[3], their_residual.grad)


def local_response_norm(draw):
    x = images(draw, draw.size(), 2)
    size, alpha, beta, k = draw.randint(1, 7), draw.choice([1e-4, 0.8]), draw.choice([0.75, 0.4]), draw.choice([1, 2.5])
    options = draw.options(size=size, alpha=alpha, beta=beta, k=k, within_channel=draw.chance(0.4))

    their_x = leaf(x)
    if options["within_channel"]:
        axes = x.ndim - 2
        padded = functional.pad(their_x.square(), [size // 2, (size - 1) // 2] * axes)
        y = their_x / (k + alpha * getattr(functional, f"avg_pool{axes}d")(padded, size, 1)) ** beta
    else:
        y = functional.local_response_norm(their_x.flatten(2), size, alpha, beta, k).reshape(x.shape)
    dy = backward(draw, y)
    draw.expect_close(ranvier.local_response_norm(x, **options), y)
    draw.expect_close(ranvier.local_response_norm_backward(dy, x, **options), their_x.grad, 0.1)


def softmax(draw):
    shape = draw.shape(least_rank=1)
    spread = draw.choice([1, 10, 200])
    x = draw.floats(shape, -spread, spread)
    options = draw.options(axis=draw.randrange(-len(shape), len(shape)))
    if draw.chance(0.3):
        x[draw.numbers.random(x.shape) < 0.3] = -np.inf
    name = draw.choice(["softmax", "log_softmax"])

    their_x = leaf(x)
    y = getattr(torch, name)(their_x, options["axis"])
    dy = backward(draw, y)
    output = getattr(ranvier, name)(x, **options)
    # Near certainty, all of these but softmax itself are a difference from 1.
    draw.expect_close(output, y, 0.0 if name == "softmax" else 0.1)
    draw.expect_close(getattr(ranvier, f"{name}_backward")(dy, output, **options), their_x.grad, 0.1)


def with_backward(*ops):
    return [name for op in ops for name in (op, f"{op}_backward")]


COUNTERPARTS = {
    batch_norm: (150, with_backward("batch_norm_inference", "batch_norm_training")),
    group_norm: (120, with_backward("group_norm", "instance_norm")),
    layer_norm: (150, with_backward("layer_norm")),
    local_response_norm: (60, with_backward("local_response_norm")),
    rms_norm: (80, with_backward("rms_norm")),
    softmax: (150, with_backward("log_softmax", "softmax")),
}
