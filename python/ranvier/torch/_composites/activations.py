"""PReLU, whose pieces would write a gradient of the slope for every element before they sum it."""

from typing import Any

import torch

import ranvier as rv
from ranvier.torch._composites.pair import Pair, needs_gradient, substitute
from ranvier.torch._rules.rule import Call, Tensor, rule

_PRELU = Pair("prelu", "", lambda operands: [torch.prelu(*operands)])


@substitute(torch.prelu)
def whole_prelu(dtype: torch.dtype, input: torch.Tensor, weight: torch.Tensor) -> Any:
    if input.ndim < 2 or not needs_gradient(weight):
        return NotImplemented
    return _PRELU([input.to(dtype), weight.to(dtype)])[0]


@rule(_PRELU.forward)
def prelu(call: Call, operands: Any) -> list[Tensor]:
    return [rv.prelu(*operands)]


@rule(_PRELU.backward)
def prelu_backward(call: Call, gradients: Any, operands: Any, _saved: Any) -> Any:
    return rv.prelu_backward(*gradients, *operands)
