"""Recurrent networks, which PyTorch would unroll. A pair is one layer, so that dropout can come between two.

Its operands are the input [T,N,I], the initial states [D,N,·] and the parameters. It gives the output, the final
states, and in training the values that Ranvier's op saves for each step.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.functional import dropout, linear

import ranvier as rv
from ranvier.torch._composites.pair import Pair, needs_gradient, substitute
from ranvier.torch._rules.rule import Call, Tensor, rule

Tensors = Sequence[torch.Tensor]


@dataclass(frozen=True)
class _Cell:
    """`step` takes both products with their biases, the states and any projection, and gives new states and the saved.

    `saved_units` counts the saved values other than the hidden state, in units of the last state's length.
    """

    forward: Any
    backward: Any
    step: Callable[[torch.Tensor, torch.Tensor, Tensors, Tensors], tuple[Tensors, Tensors]]
    states: int
    saved_units: int
    options: dict[str, Any] = field(default_factory=dict)

    def split(self, operands: Sequence[Any]) -> tuple[Any, Sequence[Any], Sequence[Any]]:
        return operands[0], operands[1 : 1 + self.states], operands[1 + self.states :]


def _lstm_step(a: torch.Tensor, b: torch.Tensor, states: Tensors, projection: Tensors) -> tuple[Tensors, Tensors]:
    i, f, g, o = (a + b).chunk(4, -1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    c = f * states[1] + i * g
    m = o * c.tanh()
    hidden = [m, linear(m, projection[0])] if projection else [m]
    return [hidden[-1], c], [i, f, g, o, c, *hidden]


def _gru_step(a: torch.Tensor, b: torch.Tensor, states: Tensors, _projection: Tensors) -> tuple[Tensors, Tensors]:
    (a_r, a_z, a_n), (b_r, b_z, q) = a.chunk(3, -1), b.chunk(3, -1)
    r, z = (a_r + b_r).sigmoid(), (a_z + b_z).sigmoid()
    n = (a_n + r * q).tanh()
    h = n + z * (states[0] - n)
    return [h], [r, z, n, q, h]


def _rnn(nonlinearity: str) -> _Cell:
    def step(a: torch.Tensor, b: torch.Tensor, _states: Tensors, _projection: Tensors) -> tuple[Tensors, Tensors]:
        h = getattr(torch, nonlinearity)(a + b)
        return [h], [h]

    return _Cell(rv.rnn, rv.rnn_backward, step, 1, 0, {"nonlinearity": nonlinearity})


def _layer(cell: _Cell, operands: Any, bias: bool, _projection: bool, training: bool) -> list[torch.Tensor]:
    """In PyTorch, step by step, since its own ops do not give what is saved."""
    x, initial, parameters = cell.split([operand.float() for operand in operands])
    directions = len(initial[0])
    count = len(parameters) // directions
    outputs, finals, saved = [], [], []
    for direction in range(directions):
        of_input, of_hidden, *rest = parameters[direction * count : (direction + 1) * count]
        input_bias, hidden_bias, *projection = rest if bias else [None, None, *rest]
        states: Tensors = [state[direction] for state in initial]
        order = slice(None, None, -1 if direction else 1)
        steps = []
        for product in linear(x, of_input, input_bias).unbind()[order]:
            states, kept = cell.step(product, linear(states[0], of_hidden, hidden_bias), states, projection)
            steps.append(torch.cat(list(kept), -1))
        saved.append(torch.stack(steps[order]))
        outputs.append(saved[-1][..., -states[0].shape[-1] :])
        finals.append(states)
    results = [torch.cat(outputs, -1), *map(torch.stack, zip(*finals, strict=True))]
    return [result.to(operands[0].dtype) for result in results] + [torch.stack(saved)] * training


def _shapes(cell: _Cell, operands: Any, _bias: bool, projection: bool, training: bool) -> list[torch.Tensor]:
    x, initial, _ = cell.split(operands)
    directions, samples, width = initial[0].shape
    per_step = (cell.saved_units + projection) * initial[-1].shape[-1] + width
    results = [x.new_empty(x.shape[0], samples, directions * width), *(x.new_empty(state.shape) for state in initial)]
    return results + [x.new_empty(directions, x.shape[0], samples, per_step, dtype=torch.float32)] * training


def _keywords(cell: _Cell, operands: Any, bias: bool, projection: bool, training: bool) -> dict[str, Any]:
    _, initial, parameters = cell.split(operands)
    direction = "bidirectional" if initial[0].shape[0] == 2 else "forward"
    options = {"parameters": parameters, "direction": direction, "bias": bias, "training": training}
    return options | cell.options | ({"projection": True} if projection else {})


def _forward(cell: _Cell, call: Call, operands: Any, *options: bool) -> Any:
    return cell.forward(*operands[: 1 + cell.states], **_keywords(cell, operands, *options))


def _backward(cell: _Cell, call: Call, gradients: Any, operands: Any, saved: Any, *options: bool) -> list[Tensor]:
    found = cell.backward(*gradients, *saved, *operands[: 1 + cell.states], **_keywords(cell, operands, *options))
    return [*found[: 1 + cell.states], *found[-1]]


def _whole(cell: _Cell, pair: Pair, dtype: torch.dtype, *arguments: Any, **keywords: Any) -> Any:
    # The other overload is for packed sequences, and has their batch sizes second.
    if keywords or not isinstance(arguments[2], list | tuple) or not isinstance(arguments[3], bool):
        return NotImplemented
    x, initial, parameters, bias, layers, probability, train, bidirectional, batch_first = arguments
    initial = [state.to(dtype) for state in (initial if cell.states > 1 else [initial])]
    directions = 2 if bidirectional else 1
    count = len(parameters) // layers
    projection = count // directions % 2 == 1
    x = x.to(dtype).transpose(0, 1) if batch_first else x.to(dtype)
    finals = []
    for layer in range(layers):
        operands = [dropout(x, probability) if layer and train and probability else x]
        operands += [state[layer * directions : (layer + 1) * directions] for state in initial]
        operands += [parameter.to(dtype) for parameter in parameters[layer * count : (layer + 1) * count]]
        x, *states = pair(operands, bias, projection, needs_gradient(*operands))
        finals.append(states)
    return x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*finals, strict=True))


def _register(name: str, cell: _Cell) -> None:
    pair = Pair(
        name,
        "bool bias, bool projection, bool training",
        functools.partial(_layer, cell),
        results=1 + cell.states,
        shapes=functools.partial(_shapes, cell),
    )
    rule(pair.forward)(functools.partial(_forward, cell))
    rule(pair.backward)(functools.partial(_backward, cell))
    substitute(getattr(torch, name))(functools.partial(_whole, cell, pair))


_register("lstm", _Cell(rv.lstm, rv.lstm_backward, _lstm_step, 2, 5))
_register("gru", _Cell(rv.gru, rv.gru_backward, _gru_step, 1, 4))
_register("rnn_tanh", _rnn("tanh"))
_register("rnn_relu", _rnn("relu"))
