"""PyTorch's counterparts of the losses."""

import numpy as np
from oracle_draws import backward, leaf
from torch.nn import functional

import ranvier

REDUCTIONS = ["mean", "sum", "none", "batch_mean"]


def constant(array):
    return None if array is None else leaf(array).detach()


def reduced(loss, reduction, batch):
    """Only PyTorch's KL divergence has a batch mean."""
    return loss(reduction="sum") / batch if reduction == "batch_mean" else loss(reduction=reduction)


def gradient_of(draw, loss):
    """Takes a gradient to the leaves, and returns it, or at times None for ones."""
    if draw.chance(0.7):
        return backward(draw, loss)
    loss.sum().backward()
    return None


def class_problem(draw):
    """The logits, the labels, the weight and the options."""
    classes = draw.size()
    samples = [draw.randint(1, 9), *(draw.randint(1, 6) for _ in range(draw.choice([0, 0, 1, 2])))]
    spread = draw.choice([1, 10, 200])
    logits = draw.floats([samples[0], classes, *samples[1:]], -spread, spread)
    labels = draw.integers(samples, 0, classes - 1, draw.choice([np.int32, np.int64]))
    options = draw.options(reduction=draw.choice(REDUCTIONS), ignore_label=draw.choice([-100, 0, 255]))
    labels[draw.numbers.random(labels.shape) < draw.choice([0, 0, 0.3, 0.3, 1])] = options["ignore_label"]
    return logits, labels, draw.floats([classes], 0.2, 2) if draw.chance() else None, options


def cross_entropy(draw):
    logits, labels, weight, options = class_problem(draw)
    options |= draw.options(label_smoothing=draw.choice([0.0, 0.0, 0.1, 1.0]))
    if draw.chance(0.3):
        labels, options["ignore_label"] = draw.floats(logits.shape, 0, 2 / logits.shape[1]), -100
    theirs = leaf(logits)

    def their_loss(reduction):
        shared = {"ignore_index": options["ignore_label"], "label_smoothing": options["label_smoothing"]}
        return functional.cross_entropy(theirs, constant(labels), constant(weight), reduction=reduction, **shared)

    loss = reduced(their_loss, options["reduction"], len(logits))
    dy = gradient_of(draw, loss)
    # Near certainty, both results are a difference from 1.
    draw.expect_close(ranvier.cross_entropy(logits, labels, weight, **options), loss, 0.1)
    draw.expect_close(ranvier.cross_entropy_backward(dy, logits, labels, weight, **options), theirs.grad, 0.02)


def negative_log_likelihood(draw):
    x, labels, weight, options = class_problem(draw)
    x[...] = -np.abs(x)
    theirs = leaf(x)

    def their_loss(reduction):
        ignored = options["ignore_label"]
        return functional.nll_loss(theirs, leaf(labels), constant(weight), ignore_index=ignored, reduction=reduction)

    loss = reduced(their_loss, options["reduction"], len(x))
    dy = gradient_of(draw, loss)
    draw.expect_close(ranvier.negative_log_likelihood(x, labels, weight, **options), loss)
    draw.expect_close(ranvier.negative_log_likelihood_backward(dy, x, labels, weight, **options), theirs.grad)


def expect_pointwise(draw, name, function, operands, terms=0.0, **own_options):
    """Returns our gradient for the input, and PyTorch's for the target. Both sides name their options alike."""
    options = draw.options(reduction=draw.choice(REDUCTIONS), **own_options)
    x, target, *weights = leaf(operands[0]), leaf(operands[1]), *map(constant, operands[2:])
    named = dict(zip(["weight", "pos_weight"], weights, strict=False)) | own_options
    batch = len(x) if x.dim() else 1
    loss = reduced(lambda reduction: function(x, target, reduction=reduction, **named), options["reduction"], batch)
    dy = gradient_of(draw, loss)
    gradient = getattr(ranvier, f"{name}_backward")(dy, *operands, **options).numpy()
    draw.expect_close(getattr(ranvier, name)(*operands, **options), loss, terms)
    draw.expect_close(gradient, x.grad, terms / x.numel())
    return gradient, target.grad


def distance_losses(draw):
    shape = draw.shape()
    x, target = draw.floats(shape, -2, 2), draw.floats(shape)
    np.copyto(x, target, where=draw.numbers.random(x.shape) < 0.1)
    for name, function, options in [
        ("mean_squared_error", functional.mse_loss, {}),
        ("l1_loss", functional.l1_loss, {}),
        ("huber_loss", functional.huber_loss, {"delta": draw.choice([1.0, 0.3])}),
    ]:
        gradient, their_target_gradient = expect_pointwise(draw, name, function, [x, target], **options)
        draw.expect_close(np.asarray(-gradient), their_target_gradient)


def probabilities(draw, shape, exact):
    """Some of them are one of the `exact` values."""
    values = draw.floats(shape, 0.001, 0.999)
    values[draw.numbers.random(values.shape) < draw.choice([0, 0.3])] = draw.choice(exact)
    return values


def weight_for(draw, shape):
    return draw.floats(draw.broadcastable_to(shape), 0.2, 3) if draw.chance() else None


def binary_cross_entropy(draw):
    shape = draw.shape()
    operands = [probabilities(draw, shape, [0, 1, 1e-20]), probabilities(draw, shape, [0, 1]), weight_for(draw, shape)]
    expect_pointwise(draw, "binary_cross_entropy", functional.binary_cross_entropy, operands)


def binary_cross_entropy_with_logits(draw):
    shape, spread = draw.shape(), draw.choice([1, 10, 200])
    weights = [weight_for(draw, shape) for _ in range(2)]
    operands = [draw.floats(shape, -spread, spread), probabilities(draw, shape, [0, 1]), *weights]
    # PyTorch's results are differences, even where they are tiny.
    name = "binary_cross_entropy_with_logits"
    expect_pointwise(draw, name, functional.binary_cross_entropy_with_logits, operands, 0.1)


def kl_divergence(draw):
    shape, log_target = draw.shape(), draw.chance()
    target = draw.floats(shape, -6, 0) if log_target else probabilities(draw, shape, [0, 1])

    def their_loss(x, t, reduction, log_target):
        terms = functional.kl_div(x, t, reduction="none", log_target=log_target)
        return terms if reduction == "none" else getattr(terms, reduction)()

    expect_pointwise(draw, "kl_divergence", their_loss, [draw.floats(shape, -6, 0), target], 0.5, log_target=log_target)


def ctc_loss(draw):
    frames, batch, classes = draw.size(), draw.randint(1, 4), 1 + draw.size()
    labels = draw.randint(1, draw.choice([1 + frames // 3, frames]))
    options = draw.options(
        reduction=draw.choice(REDUCTIONS), blank=draw.randrange(classes), zero_infinity=draw.chance()
    )
    spread, integer = draw.choice([1, 10]), draw.choice([np.int32, np.int64])
    x = draw.laid_out(
        constant(draw.floats([frames, batch, classes], -spread, spread)).log_softmax(2).numpy().astype(draw.dtype)
    )
    targets = draw.integers([batch, labels], 0, classes - 2, integer)
    targets += targets >= options["blank"]
    integers = [
        targets,
        draw.integers([batch], frames // 2, frames, integer),
        draw.integers([batch], 0, labels, integer),
    ]
    theirs = leaf(x)

    def their_loss(reduction):
        return functional.ctc_loss(theirs, *map(leaf, integers), options["blank"], reduction, options["zero_infinity"])

    loss = reduced(their_loss, options["reduction"], batch)
    dy = gradient_of(draw, loss)
    draw.expect_close(ranvier.ctc_loss(x, *integers, **options), loss, 0.1)
    # PyTorch's gradient is that of the logits under a softmax, which ours becomes by the rule of log_softmax.
    ours = ranvier.ctc_loss_backward(dy, x, *integers, **options).numpy()
    draw.expect_close(ours - np.exp(x) * ours.sum(2, keepdims=True), theirs.grad, 0.1)


def with_backward(*names):
    return [name + suffix for name in names for suffix in ("", "_backward")]


COUNTERPARTS = {
    binary_cross_entropy: (60, with_backward("binary_cross_entropy")),
    binary_cross_entropy_with_logits: (60, with_backward("binary_cross_entropy_with_logits")),
    cross_entropy: (200, with_backward("cross_entropy")),
    ctc_loss: (120, with_backward("ctc_loss")),
    distance_losses: (40, with_backward("mean_squared_error", "l1_loss", "huber_loss")),
    kl_divergence: (60, with_backward("kl_divergence")),
    negative_log_likelihood: (80, with_backward("negative_log_likelihood")),
}
