"""The counterparts that the ops' own records name, in words such as: as PyTorch's `torch.cumprod(input, axis)`.

A formula has the op's inputs and options as variables. It is judged on the record's samples, but for those that set an
option which it does not mention.
"""

import re

import numpy as np
import torch
from oracle_draws import backward, leaf

import ranvier
from ranvier import _core


class Formula:
    def __init__(self, schema, text):
        self.__name__ = schema.name
        self.input_names = [operand.name for operand in schema.inputs]
        self.text = text
        mentioned = re.findall(r"\w+", text)
        fixed = {option.name: option.default for option in schema.options if option.name not in mentioned}
        self.samples = [sample for sample in _core.samples(schema.name) if fixed.items() <= sample[0].options.items()]
        assert self.samples, f"{text} is true of none of the samples of {schema.name}"

    def in_pytorch(self, op):
        """As a function of the inputs."""
        parameters = ", ".join(f"{name}=None" for name in self.input_names)
        return eval(f"lambda {parameters}: {self.text}", {"torch": torch} | op.options)

    def __call__(self, draw):
        op, operands = draw.choice(self.samples)
        draw.notes.append(repr(op))
        inputs = [drawn(draw, *operand) if operand else None for operand in operands]
        leaves = list(map(leaf, inputs))
        ours = [x if x is None else ranvier.asarray(x) for x in inputs]
        floats = [(x, twin) for x, twin in zip(ours, leaves, strict=True) if twin is not None and twin.requires_grad]
        for x, _ in floats:
            x.set_requires_grad()
        results = as_tuple(getattr(ranvier, op.name)(*ours, **op.options))
        expected = as_tuple(self.in_pytorch(op)(*leaves))
        # The op's later outputs may be for its backward pass.
        for found, theirs in zip(results[: len(expected)], expected, strict=True):
            (draw.expect_close if theirs.is_floating_point() else draw.expect_equal)(found.detach(), theirs)
        if expected[0].requires_grad:
            results[0].backward(backward(draw, expected[0]))
            for x, twin in floats:
                if twin.grad is not None:
                    draw.expect_close(x.grad, twin.grad)


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def drawn(draw, spec, low, high, ascends):
    is_float = spec.dtype.kind not in "biu"
    values = (
        draw.floats(spec.shape, low, high) if is_float else draw.integers(spec.shape, int(low), int(high), spec.dtype)
    )
    return np.sort(values, axis=None).reshape(spec.shape) if ascends else values


FORMULAS = {
    schema.name: Formula(schema, match[1])
    for schema in map(_core.schema, ranvier.op_names())
    if (match := re.search(r"PyTorch's `(torch\.[^`]+)`", schema.doc))
}
COUNTERPARTS = {formula: (8 * len(formula.samples), [name]) for name, formula in FORMULAS.items()}
