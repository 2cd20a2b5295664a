"""PyTorch's counterparts of the recurrent ops: its own modules where they have the variant, else a loop over steps."""

import math

import numpy as np
import torch
from oracle_draws import leaf
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import ranvier

GATES = {"rnn": 1, "lstm": 4, "gru": 3}


def one_step(op, options, x, states, attention, weights):
    """The states after a step of a whole batch."""
    w_input, w_hidden, *rest = weights
    b_input, b_hidden = (rest.pop(0), rest.pop(0)) if options["bias"] else (None, None)
    linear = torch.nn.functional.linear
    h = states[0]
    from_input, from_hidden = linear(x, w_input, b_input), linear(h, w_hidden, b_hidden)
    if op == "rnn":
        return [getattr(torch, options["nonlinearity"])(from_input + from_hidden)]
    if op == "gru":
        r, z, _ = torch.sigmoid(from_input + from_hidden).chunk(3, 1)
        if options["linear_before_reset"]:
            recurrent = r * from_hidden.chunk(3, 1)[2]
        else:
            recurrent = linear(r * h, w_hidden, b_hidden).chunk(3, 1)[2]
        u = z if attention is None else (1 - attention[:, None]) * z
        return [u * h + (1 - u) * torch.tanh(from_input.chunk(3, 1)[2] + recurrent)]
    i, f, g, o = (from_input + from_hidden).chunk(4, 1)
    p = rest[-1].chunk(3) if options["peepholes"] else (0, 0, 0)
    c = torch.sigmoid(f + p[1] * states[1]) * states[1] + torch.sigmoid(i + p[0] * states[1]) * torch.tanh(g)
    m = torch.sigmoid(o + p[2] * c) * torch.tanh(c)
    return [linear(m, rest[0]) if options["projection"] else m, c]


def by_steps(op, options, x, initial, lengths, attention, parameters):
    sides = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[options["direction"]]
    count = len(parameters) // (options["layers"] * len(sides))
    finals = []
    for _ in range(options["layers"]):
        halves = []
        for reverse in sides:
            states = [state[len(finals)] for state in initial]
            weights = parameters[len(finals) * count :][:count]
            outputs = [None] * len(x)
            for t in reversed(range(len(x))) if reverse else range(len(x)):
                runs = (t < lengths)[:, None]
                after = one_step(op, options, x[t], states, None if attention is None else attention[t], weights)
                states = [torch.where(runs, new, old) for new, old in zip(after, states, strict=True)]
                outputs[t] = states[0] * runs
            halves.append(torch.stack(outputs))
            finals.append(states)
        x = torch.cat(halves, 2)
    return [x, *(torch.stack(states) for states in zip(*finals, strict=True))]


def by_module(op, options, x, initial, lengths, parameters):
    state_size, hidden_size = initial[0].shape[2], initial[-1].shape[2]
    own = {"proj_size": state_size} if options.get("projection") else {}
    own |= {"nonlinearity": options["nonlinearity"]} if op == "rnn" else {}
    bidirectional = options["direction"] == "bidirectional"
    module = getattr(torch.nn, op.upper())(
        x.shape[2], hidden_size, options["layers"], bias=options["bias"], bidirectional=bidirectional, **own
    )
    named = dict(zip((name for name, _ in module.named_parameters()), parameters, strict=True))
    packed = pack_padded_sequence(x, lengths, enforce_sorted=False)
    output, final = torch.func.functional_call(module, named, (packed, tuple(initial) if op == "lstm" else initial[0]))
    return [pad_packed_sequence(output, total_length=len(x))[0], *(final if op == "lstm" else [final])]


def draw_parameters(draw, op, options, input_size, hidden_size, state_size):
    directions = 2 if options["direction"] == "bidirectional" else 1
    rows = GATES[op] * hidden_size
    shapes = []
    for layer in range(options["layers"]):
        own = [[rows, directions * state_size if layer else input_size], [rows, state_size]]
        own += [[rows]] * (2 * options["bias"])
        own += [[state_size, hidden_size]] * options.get("projection", 0)
        own += [[3 * hidden_size]] * options.get("peepholes", 0)
        shapes += own * directions
    bounds = [1 / math.sqrt(shape[1]) if len(shape) == 2 else 0.5 for shape in shapes]
    return [draw.floats(shape, -bound, bound) for shape, bound in zip(shapes, bounds, strict=True)]


def recurrent(draw, op, has_module, attends=False, **own):
    directions = ["forward", "bidirectional"] + ["reverse"] * (not has_module)
    options = draw.options(layers=draw.randint(1, 3), direction=draw.choice(directions), bias=draw.chance(0.7), **own)
    steps, batch, input_size, hidden_size = draw.randint(1, 6), draw.size(), draw.size(), draw.size() + 1
    state_size = draw.randint(1, hidden_size - 1) if own.get("projection") else hidden_size
    passes = options["layers"] * (2 if options["direction"] == "bidirectional" else 1)
    state_shapes = [[passes, batch, size] for size in [state_size, hidden_size][: 2 if op == "lstm" else 1]]

    x = draw.floats([steps, batch, input_size])
    initial = [draw.floats(shape) if draw.chance() else None for shape in state_shapes]
    lengths = draw.integers([batch], int(has_module), steps, draw.choice([np.int32, np.int64]))
    lengths = lengths if draw.chance() else None
    attention = draw.floats([steps, batch], 0, 1) if attends else None
    parameters = draw_parameters(draw, op, options, input_size, hidden_size, state_size)
    inputs = [x, *initial, lengths, *[attention] * (op == "gru"), parameters]

    their_x, their_attention, their_parameters = leaf(x), leaf(attention), [leaf(item) for item in parameters]
    their_initial = [leaf(np.zeros(shape) if s is None else s) for s, shape in zip(initial, state_shapes, strict=True)]
    their_lengths = torch.full([batch], steps) if lengths is None else leaf(lengths)
    if has_module:
        theirs = by_module(op, options, their_x, their_initial, their_lengths, their_parameters)
    else:
        theirs = by_steps(op, options, their_x, their_initial, their_lengths, their_attention, their_parameters)

    forward = getattr(ranvier, op)
    *trained, saved = forward(*inputs, training=True, **options)
    for outputs in (trained, forward(*inputs, **options)):
        for ours, expected in zip(outputs, theirs, strict=True):
            draw.expect_close(ours, expected, 0.1)

    gradients = [draw.floats(output.shape) for output in theirs]
    if draw.chance():
        gradients[draw.randrange(len(gradients))] = None
    pairs = zip(theirs, gradients, strict=True)
    sum((output * leaf(gradient).detach()).sum() for output, gradient in pairs if gradient is not None).backward()
    *singles, of_parameters = getattr(ranvier, f"{op}_backward")(*gradients, saved, *inputs, **options)
    if op == "gru" and not attends:
        assert singles.pop().numpy().size == 0
    leaves = [their_x, *their_initial, *[their_attention] * attends, *their_parameters]
    for ours, their_leaf in zip([*singles, *of_parameters], leaves, strict=True):
        draw.expect_close(ours, their_leaf.grad, 0.1)


def rnn(draw):
    nonlinearity = draw.choice(["tanh", "relu", "sigmoid"])
    recurrent(draw, "rnn", nonlinearity != "sigmoid" and draw.chance(0.7), nonlinearity=nonlinearity)


def lstm(draw):
    peepholes = draw.chance(0.4)
    recurrent(draw, "lstm", not peepholes and draw.chance(0.8), projection=draw.chance(), peepholes=peepholes)


def gru(draw):
    linear_first, attends = draw.chance(0.6), draw.chance(0.4)
    recurrent(draw, "gru", linear_first and not attends, attends, linear_before_reset=linear_first)


COUNTERPARTS = {
    rnn: (10, ["rnn", "rnn_backward"]),
    lstm: (16, ["lstm", "lstm_backward"]),
    gru: (16, ["gru", "gru_backward"]),
}
