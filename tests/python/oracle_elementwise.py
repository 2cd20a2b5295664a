"""PyTorch's counterparts of the element-wise ops. Where an op has no backward op, its gradient is composed."""

import math

import numpy as np
import torch
from oracle_dense import expect_sum_to
from oracle_draws import backward, leaf
from torch.nn import functional

import ranvier

COUNTERPARTS = {}
INTEGERS = [np.int8, np.uint8, np.int16, np.int32, np.int64]


def counterpart(trials, *ops):
    def register(function):
        function.__name__ = ops[0]
        COUNTERPARTS[function] = (trials, list(ops))
        return function

    return register


def as_it_is(array):
    """The same values in PyTorch, in their own type."""
    return torch.from_numpy(array.copy(order="C"))


def any_integers(draw, shape, dtype):
    limits = np.iinfo(dtype)
    low, high = (limits.min, limits.max) if draw.chance() else (max(limits.min, -3), 3)
    return draw.integers(shape, int(low), int(high), dtype)


def two_shapes(draw):
    shape = draw.shape()
    return draw.broadcastable_to(shape), draw.broadcastable_to(shape)


def activation(name, theirs, saves_output=False, **choices):
    """Each option is left out, or is one of its choices. Whole numbers land on the corners."""

    @counterpart(20, name, f"{name}_backward")
    def judge(draw):
        options = draw.options(**{option: draw.choice(values) for option, values in choices.items() if draw.chance()})
        shape = draw.shape()
        x = draw.integers(shape, -4, 4, draw.dtype) if draw.chance(0.3) else draw.floats(shape, -6, 6)
        their_x = leaf(x)
        y = theirs(their_x, **options)
        dy = backward(draw, y)
        ours = getattr(ranvier, name)(x, **options)
        dx = getattr(ranvier, f"{name}_backward")(dy, ours if saves_output else x, **options)
        # Near their zeros, both are right to within 1e-7 and not to within a share of themselves.
        draw.expect_close(ours, y, 0.02)
        draw.expect_close(dx, their_x.grad, 0.05)


def hard_sigmoid(x, alpha=1 / 6, beta=0.5):
    """PyTorch's own has no options, and its slope is 1/6 only to the precision of f32."""
    return functional.hardtanh(alpha * x + beta, 0, 1)


def hard_swish(x, **options):
    return x * hard_sigmoid(x, **options) if options else functional.hardswish(x)


activation("leaky_relu", functional.leaky_relu, negative_slope=[0, 0.2, 3])
activation("elu", functional.elu, alpha=[0.5, 1.7])
activation("gelu", functional.gelu, approximate=["tanh"])
activation("sigmoid", torch.sigmoid, saves_output=True)
activation("hard_sigmoid", hard_sigmoid, alpha=[0.25, -0.5], beta=[0.25])
activation("swish", lambda x, alpha=None: x * torch.sigmoid(alpha * x) if alpha else functional.silu(x), alpha=[1.702])
activation("hard_swish", hard_swish, alpha=[0.25, -0.5], beta=[0.25])
activation("mish", functional.mish)
activation("softplus", lambda x, beta=1: functional.softplus(x, beta, threshold=100), beta=[3, -1])
activation("tanh", torch.tanh, saves_output=True)
activation("clip", lambda x, **bounds: x.clamp(**({"min": -math.inf} | bounds)), min=[0, -1.5, 3], max=[2, 5.5])


@counterpart(40, "relu", "relu_backward")
def relu(draw):
    shape = draw.shape()
    x = draw.integers(shape, -1, 1, draw.dtype) if draw.chance(0.3) else draw.floats(shape)
    x[draw.numbers.random(x.shape) < 0.05] = draw.choice([np.nan, np.inf, -np.inf])
    their_x = leaf(x)
    y = torch.relu(their_x)
    dy = backward(draw, y)
    ours = ranvier.relu(x)
    draw.expect_equal(ours, y)
    draw.expect_equal(ranvier.relu_backward(dy, draw.choice([ours, x])), their_x.grad)


@counterpart(40, "prelu", "prelu_backward")
def prelu(draw):
    x = draw.floats(draw.shape())
    shape = draw.broadcastable_to(x.shape)
    if len(shape) == 1 or draw.chance():
        shape = [x.shape[1] if x.ndim > 1 and draw.chance(0.8) else 1]
    weight = draw.floats(shape)
    their_x, their_weight = leaf(x), leaf(weight)
    if weight.ndim == 1:
        y = functional.prelu(their_x, their_weight)
    else:
        y = torch.where(their_x > 0, their_x, their_weight * their_x)
    dx, dw = ranvier.prelu_backward(backward(draw, y), x, weight)
    draw.expect_close(ranvier.prelu(x, weight), y)
    draw.expect_close(dx, their_x.grad)
    draw.expect_close(dw, their_weight.grad, 0.2 * math.sqrt(x.size / weight.size))


def function(name, theirs, slope, low=-9.0, integers=False):
    @counterpart(10, name)
    def judge(draw):
        ours = getattr(ranvier, name)
        x = draw.integers(draw.shape(), 1, 9, draw.dtype) if draw.chance(0.2) else draw.floats(draw.shape(), low, 9)
        x += 0.5
        their_x = leaf(x)
        y = theirs(their_x)
        dy = backward(draw, y)
        draw.expect_close(ours(x), y)
        draw.expect_close(slope(ranvier.asarray(x)) * dy, their_x.grad, 1e-3)
        if integers:
            n = any_integers(draw, x.shape, draw.choice(INTEGERS))
            draw.expect_equal(ours(n), theirs(as_it_is(n)))


function("exp", torch.exp, ranvier.exp)
function("log", torch.log, lambda x: 1 / x, low=-0.4)
function("sqrt", torch.sqrt, lambda x: 0.5 * ranvier.rsqrt(x), low=-0.4)
function("rsqrt", torch.rsqrt, lambda x: -0.5 * x**-1.5, low=-0.4)
function("square", torch.square, lambda x: 2 * x, integers=True)
function("abs", torch.abs, ranvier.sign, integers=True)
function("negate", torch.neg, lambda x: 0 * x - 1, integers=True)
function("sign", torch.sign, lambda x: 0 * x, integers=True)
function("round", torch.round, lambda x: 0 * x)
function("floor", torch.floor, lambda x: 0 * x)
function("ceil", torch.ceil, lambda x: 0 * x)
function("sin", torch.sin, ranvier.cos)
function("cos", torch.cos, lambda x: -ranvier.sin(x))
function("erf", torch.erf, lambda x: 2 / math.sqrt(math.pi) * ranvier.exp(-(x**2)))


@counterpart(40, "pow")
def power(draw):
    shape, exponents_shape = two_shapes(draw)
    x = draw.floats(shape, 0.2, 3)
    x *= draw.choice([1, -1])
    their_x = leaf(x)
    if draw.chance():
        exponent = draw.choice([-2, -1, -0.5, 0, 0.5, 1, 2, 3, 4, 5, 1.3])
        y = torch.pow(their_x, exponent)
        dy = backward(draw, y)
        draw.expect_close(ranvier.pow(x, **draw.options(exponent=exponent)), y)
        draw.expect_close(ranvier.pow(x, exponent=exponent - 1, scale=exponent) * dy, their_x.grad)
    else:
        whole = draw.chance()
        exponents = draw.integers(exponents_shape, -3, 3, draw.dtype) if whole else draw.floats(exponents_shape, -3, 3)
        draw.expect_close(ranvier.pow(x, exponents), torch.pow(their_x, leaf(exponents)))


def arithmetic(name, theirs, gradients):
    @counterpart(25, name)
    def judge(draw):
        ours = getattr(ranvier, name)
        shapes = two_shapes(draw)
        ties = draw.chance(0.3)
        a, b = (draw.integers(shape, 1, 3, draw.dtype) if ties else draw.floats(shape, 0.5, 2) for shape in shapes)
        their_a, their_b = leaf(a), leaf(b)
        y = theirs(their_a, their_b)
        dy = ranvier.asarray(backward(draw, y))
        draw.expect_close(ours(a, b), y)
        of_a, of_b = gradients(dy, ranvier.asarray(a), ranvier.asarray(b))
        expect_sum_to(draw, of_a, their_a)
        expect_sum_to(draw, of_b, their_b)

        dtype = draw.choice(INTEGERS)
        m, n = (any_integers(draw, shape, dtype) for shape in shapes)
        if name == "divide":
            n[(n == 0) | (n == -1)] = 5  # PyTorch raises an error or a signal.
            options = draw.options(rounding_mode=draw.choice(["trunc", "floor"]))
        else:
            options = {}
        draw.expect_equal(ours(m, n, **options), theirs(as_it_is(m), as_it_is(n), **options))


def winners_shares(dy, a, b):
    share = (ranvier.sign(a - b) + 1) / 2
    return dy * share, dy * (1 - share)


arithmetic("add", torch.add, lambda dy, a, b: (dy, dy))
arithmetic("subtract", torch.subtract, lambda dy, a, b: (dy, -dy))
arithmetic("multiply", torch.multiply, lambda dy, a, b: (dy * b, dy * a))
arithmetic("divide", torch.divide, lambda dy, a, b: (dy / b, -dy * a / b**2))
arithmetic("minimum", torch.minimum, lambda dy, a, b: winners_shares(dy, b, a))
arithmetic("maximum", torch.maximum, winners_shares)


def predicate(name, theirs, dtypes, inputs=2):
    @counterpart(15, name)
    def judge(draw):
        dtype = draw.choice(dtypes) or draw.dtype
        operands = [draw.integers(shape, 0, 1 if dtype == np.bool_ else 2, dtype) for shape in two_shapes(draw)]
        if np.dtype(dtype).kind == "f":
            operands[0][operands[0] == 2] = np.nan
        ours = getattr(ranvier, name)(*operands[:inputs])
        draw.expect_equal(ours, theirs(*map(as_it_is, operands[:inputs])))
        assert ours.numpy().dtype == np.bool_


for name in ["not_equal", "less", "less_equal", "greater", "greater_equal"]:
    predicate(name, getattr(torch, name), [None, None, None, np.float16, np.bool_, *INTEGERS])
predicate("equal", torch.eq, [None, None, None, np.float16, np.bool_, *INTEGERS])
for name in ["logical_and", "logical_or", "logical_xor"]:
    predicate(name, getattr(torch, name), [np.bool_])
predicate("logical_not", torch.logical_not, [np.bool_], inputs=1)


@counterpart(25, "where")
def where(draw):
    shape = draw.shape()
    condition = draw.integers(draw.broadcastable_to(shape), 0, 1, np.bool_)
    a, b = (draw.floats(draw.broadcastable_to(shape)) for _ in range(2))
    their_a, their_b = leaf(a), leaf(b)
    y = torch.where(as_it_is(condition), their_a, their_b)
    dy, zero = backward(draw, y), np.zeros((), draw.dtype)
    draw.expect_equal(ranvier.where(condition, a, b), y)
    expect_sum_to(draw, ranvier.where(condition, dy, zero), their_a)
    expect_sum_to(draw, ranvier.where(condition, zero, dy), their_b)


@counterpart(120, "cast")
def cast(draw):
    """Floats stay within every integer's range, outside which PyTorch's results are not defined."""
    floats = [np.float16, np.float32, np.float64]
    source, target = (draw.choice([*floats, *INTEGERS, np.bool_]) for _ in range(2))
    shape = draw.shape()
    if source in INTEGERS:
        x = any_integers(draw, shape, source)
    else:
        values = draw.floats(shape, 0 if target == np.uint8 else -127, 127).astype(np.float32)
        x = draw.laid_out(np.asarray(values > 0 if source == np.bool_ else values, source))
    ours = ranvier.cast(x, **draw.options(dtype=target)).numpy()
    draw.expect_equal(ours, as_it_is(x).to(as_it_is(np.zeros(1, target)).dtype))
    assert ours.dtype == target


@counterpart(40, "scale")
def scale(draw):
    x = draw.floats(draw.shape())
    factor = draw.floats(draw.choice([[], [1]])) if draw.chance() else None
    multiple = {"scale": draw.uniform(-2, 2)} if factor is None else {}
    options = draw.options(bias=draw.choice([0.0, draw.uniform(-1, 1)]), bias_after_scale=draw.chance(), **multiple)
    their_x = leaf(x)
    s = multiple["scale"] if factor is None else leaf(factor).reshape(())
    y = s * their_x + options["bias"] if options["bias_after_scale"] else s * (their_x + options["bias"])
    dy = backward(draw, y)
    draw.expect_close(ranvier.scale(x, factor, **options), y, abs(options["bias"]))
    draw.expect_close(ranvier.scale(dy, factor, **multiple), their_x.grad)


@counterpart(25, "weighted_sum")
def weighted_sum(draw):
    shape = draw.shape()
    inputs = [draw.floats(draw.broadcastable_to(shape)) for _ in range(draw.randint(1, 9))]
    weights = [draw.uniform(-2, 2) for _ in inputs] if draw.chance(0.7) else []
    theirs = [leaf(x) for x in inputs]
    y = sum(weight * x for weight, x in zip(weights or [1] * len(inputs), theirs, strict=True))
    dy = backward(draw, y)
    draw.expect_close(ranvier.weighted_sum(inputs, weights=weights), y, 0.5)
    expect_sum_to(draw, ranvier.scale(dy, scale=weights[-1] if weights else 1), theirs[-1])
