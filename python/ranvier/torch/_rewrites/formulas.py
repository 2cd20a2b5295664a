"""Ops that are traced as the simpler ops of their formulas."""

from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import get_decompositions

from ranvier.torch._nodes import aten

# PyTorch's own formulas for these are accurate, and use only ops that have rules.
_AS_IN_PYTORCH = ("glu", "glu_backward", "hardshrink", "logsumexp", "nan_to_num", "softshrink")

_SAME_NAME = (
    "abs add ceil clamp_max clamp_min cos div erf exp expm1 floor lerp log log1p mul neg pow reciprocal round rsqrt "
    "sigmoid sign sin sqrt sub tanh trunc"
)
# What `_foreach_NAME` does to each tensor of its lists. Optimisers are made of these.
_FOR_EACH: dict[str, Callable[..., Any]] = {name: getattr(torch, name) for name in _SAME_NAME.split()} | {
    "addcdiv": lambda x, a, b, value=1: torch.addcdiv(x, a, b, value=value),
    "addcmul": lambda x, a, b, value=1: torch.addcmul(x, a, b, value=value),
    "copy": aten.copy.default,
    "max": torch.max,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, order=2, dtype=None: torch.linalg.vector_norm(x, order, dtype=dtype),
    "zero": torch.zeros_like,
}


def _for_each(function: Callable[..., Any]) -> Callable[..., Any]:
    def decomposed(*arguments: Any, **options: Any) -> list[torch.Tensor]:
        count = next(len(x) for x in arguments if isinstance(x, list | tuple))
        lists = [x if isinstance(x, list | tuple) else [x] * count for x in arguments]
        return [function(*each, **options) for each in zip(*lists, strict=True)]

    return decomposed


def formulas() -> dict[Any, Any]:
    table = dict(get_decompositions([getattr(aten, name).default for name in _AS_IN_PYTORCH]))
    # The gradient of `sgn`: a tensor that has no memory, which a program could not read.
    table[aten._efficientzerotensor.default] = torch.zeros
    for name, function in _FOR_EACH.items():
        packet = getattr(aten, f"_foreach_{name}", None)
        for overload in packet.overloads() if packet else ():
            # In those two, the tensor is a list of numbers.
            if not overload.endswith("out") and (name, overload) not in (("addcdiv", "Tensor"), ("addcmul", "Tensor")):
                table[getattr(packet, overload)] = _for_each(function)
    return table
