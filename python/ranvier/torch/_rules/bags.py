"""Embedding bags."""

from typing import Any

import ranvier as rv
from ranvier.torch._rewrites.bags import MODES, bag_factor_gradient, bag_weight_gradient
from ranvier.torch._rules.rule import Call, Tensor, aten, require, rule
from ranvier.torch._rules.tensors import spread


def _options(mode: int, has_last_offset: bool, padding_index: int) -> dict[str, Any]:
    padding = None if isinstance(padding_index, int) and padding_index < 0 else padding_index
    return {"mode": MODES[mode], "include_last_offset": has_last_offset, "padding_index": padding}


@rule(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def embedding_bag(
    call: Call,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _by_frequency: bool = False,
    mode: int = 0,
    _sparse: bool = False,
    factors: Tensor | None = None,
    has_last_offset: bool = False,
    padding_index: int = -1,
) -> list[Tensor | None]:
    require(not any(map(call.needs, (1, 2, 3))), "its gradient is left to PyTorch, and needs its account of the bags")
    output = rv.embedding_bag(indices, weight, offsets, factors, **_options(mode, has_last_offset, padding_index))
    return [output, None, None, None]


@rule(bag_weight_gradient)
def weight_gradient(call: Call, gradient: Tensor, weight: Any, indices: Tensor, offsets: Tensor, *rest: Any) -> Any:
    factors, _rows, *options = rest
    if weight is None:
        weight = spread(0, call.dtype, call.shape)
    results = rv.embedding_bag_backward(gradient, indices, weight, offsets, factors, **_options(*options))
    return results if factors is None else results[0]


@rule(bag_factor_gradient)
def factor_gradient(call: Call, gradient: Tensor, weight: Tensor, indices: Tensor, offsets: Tensor, *rest: Any) -> Any:
    """The sparse form does not fill a tensor as large as the weight."""
    ones = spread(1, call.dtype, indices.shape)
    return rv.embedding_bag_backward_sparse(gradient, indices, weight, offsets, ones, **_options(0, *rest))[2]
