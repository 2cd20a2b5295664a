"""GELU's tanh form as GPT-2 spells it, and the gradient that autograd makes of that, each become one op.

A Program finds the first by itself, but only if nothing else reads its parts, which the spelt-out gradient does.
"""

import math

from torch.fx import Graph

from ranvier.torch._nodes import aten, value_of
from ranvier.torch._rewrites.patterns import become, calls, match

_ROOT = math.sqrt(2 / math.pi)
_CUBIC = 0.044715

_HALF = (aten.mul, "x", 0.5)
_TANH = (aten.tanh, (aten.mul, (aten.add, "x", (aten.mul, (aten.pow, "x", 3), _CUBIC)), _ROOT))
_GATE = (aten.add, _TANH, 1)
_GELU = (aten.mul, _HALF, _GATE)

_THROUGH_TANH = (aten.mul, (aten.tanh_backward, (aten.mul, "gradient", _HALF), _TANH), _ROOT)
_THROUGH_CUBE = (aten.mul, (aten.mul, _THROUGH_TANH, _CUBIC), (aten.mul, (aten.pow, "x", 2), 3))
_THROUGH_HALF = (aten.mul, (aten.mul, "gradient", _GATE), 0.5)
_GRADIENT = (aten.add, (aten.add, _THROUGH_TANH, _THROUGH_CUBE), _THROUGH_HALF)


def recognize_gelu(graph: Graph) -> None:
    for node in graph.nodes:
        if not (calls(node, aten.mul) or calls(node, aten.add)) or not value_of(node).is_floating_point():
            continue
        # A constant that is right for f32 need not be for f64.
        if value_of(node).element_size() > 4:
            continue
        if found := match(node, _GELU):
            become(node, aten.gelu.default, found["x"], approximate="tanh")
        elif found := match(node, _GRADIENT):
            become(node, aten.gelu_backward.default, found["gradient"], found["x"], approximate="tanh")
