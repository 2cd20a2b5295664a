"""Pooling."""

from typing import Any

import ranvier as rv
from ranvier.torch._rules.rule import Call, Tensor, aten, rule


def window(kernel: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil: bool = False) -> dict[str, Any]:
    return {"kernel": kernel, "stride": stride, "padding": padding, "dilation": dilation, "ceil_mode": ceil}


@rule(aten.max_pool2d_with_indices.default)
def max_pool(call: Call, x: Tensor, *options: Any) -> Any:
    if call.needs(1):
        return rv.max_pool(x, return_indices=True, **window(*options))
    return rv.max_pool(x, **window(*options)), None


@rule(aten.max_pool2d_with_indices_backward.default)
def max_pool_backward(call: Call, gradient: Tensor, x: Tensor, *rest: Any) -> Tensor:
    *options, indices = rest
    return rv.max_pool_backward(gradient, x, indices, return_indices=True, **window(*options))
