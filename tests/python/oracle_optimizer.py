"""PyTorch's counterparts of the optimiser steps, each over a few steps from states of zeros."""

import math

import numpy as np
import torch
from oracle_draws import backward, leaf

import ranvier

STEPS = 3


def common_options(draw):
    return {"weight_decay": draw.choice([0.0, 0.1]), "maximize": draw.chance(0.3)}


def their_names(options):
    names = {"epsilon": "eps", "learning_rate_decay": "lr_decay"}
    renamed = {names.get(name, name): value for name, value in options.items()}
    if "beta1" in renamed:
        renamed["betas"] = (renamed.pop("beta1"), renamed.pop("beta2"))
    return renamed


def schedule(draw, optimizer):
    """Each step's learning rate and number, once PyTorch has been given the rate."""
    for step in range(1, STEPS + 1):
        learning_rate = np.array(draw.uniform(0.01, 0.5), np.float32)
        optimizer.param_groups[0]["lr"] = learning_rate.item()
        yield learning_rate, np.array(step, draw.choice([np.int32, np.int64, np.float32]))


def expect_steps(draw, our_step, their_class, state_names, options):
    """`state_names` are PyTorch's, in the order of our lists, with None for a list that is left out."""
    parameters = [draw.floats(draw.shape()) for _ in range(draw.randint(1, 3))]
    states = [name and [draw.floats(p.shape, 0, 0) for p in parameters] for name in state_names]
    theirs = [leaf(parameter) for parameter in parameters]
    optimizer = their_class(theirs, **their_names(draw.options(**options)))
    for learning_rate, step in schedule(draw, optimizer):
        gradients = [backward(draw, parameter) for parameter in theirs]
        optimizer.step()
        optimizer.zero_grad()
        if draw.chance(0.3):
            step = np.full(len(parameters), step)
        if draw.chance(0.3):
            our_step(learning_rate, step, parameters, gradients, *states, skip=np.array(True), **options)
        skip = draw.choice([None, np.array(False)])
        our_step(learning_rate, step, parameters, gradients, *states, skip=skip, **options)
    ranvier.Stream.current().wait()  # NumPy does not know that its arrays are being written.
    for i, parameter in enumerate(theirs):
        draw.expect_close(parameters[i], parameter, 0.5)
        for name, state in zip(state_names, states, strict=True):
            if name:
                draw.expect_close(state[i], optimizer.state[parameter][name], 0.01 if "sq" in name else 0.5)


def sgd(draw):
    momentum = draw.choice([0.0, 0.9, 0.9])
    variant = draw.choice([{}, {"dampening": 0.3}, {"nesterov": momentum > 0}])

    def our_step(learning_rate, step, *lists, **options):
        ranvier.sgd(learning_rate, *lists, **(options | {"dampening": 0} if np.all(step == 1) else options))

    options = {"momentum": momentum, **variant, **common_options(draw)}
    expect_steps(draw, our_step, torch.optim.SGD, ["momentum_buffer" if momentum else None], options)


def adam_and_adamw(draw):
    options = {"amsgrad": draw.chance()}
    if draw.chance(0.7):
        options |= {"beta1": draw.choice([0.0, 0.8]), "beta2": 0.3, "epsilon": 0.01, **common_options(draw)}
    states = ["exp_avg", "exp_avg_sq", "max_exp_avg_sq" if options["amsgrad"] else None]
    expect_steps(draw, ranvier.adam, torch.optim.Adam, states, options)
    expect_steps(draw, ranvier.adamw, torch.optim.AdamW, states, options)


def rmsprop(draw):
    options = {"momentum": draw.choice([0.0, 0.9]), "centered": draw.chance()}
    if draw.chance(0.7):
        options |= {"alpha": 0.8, "epsilon": 0.01, **common_options(draw)}
    states = [
        "square_avg",
        "momentum_buffer" if options["momentum"] else None,
        "grad_avg" if options["centered"] else None,
    ]

    def our_step(learning_rate, _, *lists, **options):
        ranvier.rmsprop(learning_rate, *lists, **options)

    expect_steps(draw, our_step, torch.optim.RMSprop, states, options)


def adagrad(draw):
    options = {"learning_rate_decay": 0.3, "epsilon": 0.01, **common_options(draw)} if draw.chance(0.7) else {}
    expect_steps(draw, ranvier.adagrad, torch.optim.Adagrad, ["sum"], options)


def sparse_steps(draw):
    shape, adaptive = [draw.size(), draw.size()], draw.chance()
    own = {"learning_rate_decay": draw.choice([0.0, 0.3]), "epsilon": 0.1} if adaptive else {}
    options = draw.options(maximize=draw.chance(0.3), **own)
    parameter, square = draw.floats(shape), draw.floats(shape, 0, 0)
    theirs = leaf(parameter)
    optimizer = (torch.optim.Adagrad if adaptive else torch.optim.SGD)([theirs], **their_names(options))
    for learning_rate, step in schedule(draw, optimizer):
        indices = draw.integers([draw.size()], 0, shape[0] - 1, draw.choice([np.int32, np.int64]))
        rows = backward(draw, torch.nn.functional.embedding(leaf(indices), theirs, sparse=True))
        with torch.sparse.check_sparse_tensor_invariants():
            optimizer.step()
        optimizer.zero_grad()
        if adaptive:
            ranvier.sparse_adagrad(learning_rate, step, parameter, indices, rows, square, **options)
        else:
            ranvier.sparse_sgd(learning_rate, parameter, indices, rows, **options)
    ranvier.Stream.current().wait()
    draw.expect_close(parameter, theirs, 0.5)
    if adaptive:
        draw.expect_close(square, optimizer.state[theirs]["sum"], 0.5)


def clip_by_global_norm(draw):
    options = draw.options(max_norm=draw.choice([0.1, 1.0, 1000.0]), order=draw.choice([1.0, 2.0, math.inf]))
    theirs = [torch.zeros(draw.shape(), dtype=torch.float64, requires_grad=True) for _ in range(draw.randint(1, 4))]
    gradients = [backward(draw, parameter) for parameter in theirs]
    norm = torch.nn.utils.clip_grad_norm_(theirs, options["max_norm"], options["order"])
    draw.expect_close(ranvier.clip_by_global_norm(gradients, **options), norm)
    for gradient, parameter in zip(gradients, theirs, strict=True):
        draw.expect_close(gradient, parameter.grad)


COUNTERPARTS = {
    adagrad: (20, ["adagrad"]),
    adam_and_adamw: (20, ["adam", "adamw"]),
    clip_by_global_norm: (40, ["clip_by_global_norm"]),
    rmsprop: (30, ["rmsprop"]),
    sgd: (40, ["sgd"]),
    sparse_steps: (40, ["sparse_adagrad", "sparse_sgd"]),
}
