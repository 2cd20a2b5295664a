"""cumprod, whose gradient PyTorch would trace as several ops for each element of the axis."""

from typing import Any

import torch

import ranvier as rv
from ranvier.torch._composites.pair import Pair, needs_gradient, substitute
from ranvier.torch._rules.rule import Call, Tensor, rule

_CUMPROD = Pair("cumprod", "int axis", lambda operands, axis: [torch.cumprod(*operands, axis)])


@substitute(torch.cumprod, torch.Tensor.cumprod)
def whole_cumprod(result_type: torch.dtype, /, input: torch.Tensor, dim: Any = None, **others: Any) -> Any:
    if input.ndim == 0 or not isinstance(dim, int) or others.keys() - {"dtype"} or not needs_gradient(input):
        return NotImplemented
    return _CUMPROD([input.to(result_type)], dim)[0] if result_type.is_floating_point else NotImplemented


@rule(_CUMPROD.forward)
def cumprod(call: Call, operands: Any, axis: int) -> list[Tensor]:
    return [rv.cumulative_product(*operands, axis=axis)]


@rule(_CUMPROD.backward)
def cumprod_backward(call: Call, gradients: Any, operands: Any, _saved: Any, axis: int) -> Any:
    x = operands[0].detach().set_requires_grad()
    return rv.gradients(rv.cumulative_product(x, axis=axis), x, gradients)
