"""Pooling. PyTorch turns that over one axis into that over two."""

import math
from collections.abc import Callable
from typing import Any

import ranvier as rv
from ranvier.torch._rules.rule import F32, Call, Tensor, aten, converted, rule

_OVER_THREE_AXES = {
    aten.max_pool3d_with_indices,
    aten.max_pool3d_with_indices_backward,
    aten.avg_pool3d,
    aten.avg_pool3d_backward,
    aten._adaptive_avg_pool3d,
    aten._adaptive_avg_pool3d_backward,
    aten.adaptive_max_pool3d,
    aten.adaptive_max_pool3d_backward,
}


def _axes(call: Call) -> int:
    return 3 if call.node.target.overloadpacket in _OVER_THREE_AXES else 2


def _pool(call: Call, op: Callable[..., Any], *tensors: Tensor, **options: Any) -> Any:
    """Calls the op on tensors that may have no batch axis."""
    if tensors[0].ndim == 2 + _axes(call):
        return op(*tensors, **options)
    results = op(*(tensor.unsqueeze(0) for tensor in tensors), **options)
    return results[0] if isinstance(results, Tensor) else [result[0] for result in results]


def _maximum(call: Call, op: Callable[..., Any], x: Tensor, **options: Any) -> Any:
    if call.needs(1):
        return _pool(call, op, x, return_indices=True, **options)
    return _pool(call, op, x, **options), None


def window(kernel: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil: bool = False) -> dict[str, Any]:
    return {"kernel": kernel, "stride": stride, "padding": padding, "dilation": dilation, "ceil_mode": ceil}


@rule(aten.max_pool2d_with_indices.default, aten.max_pool3d_with_indices.default)
def max_pool(call: Call, x: Tensor, *options: Any) -> Any:
    return _maximum(call, rv.max_pool, x, **window(*options))


@rule(aten.max_pool2d_with_indices_backward.default, aten.max_pool3d_with_indices_backward.default)
def max_pool_backward(call: Call, gradient: Tensor, x: Tensor, *rest: Any) -> Any:
    *options, indices = rest
    return _pool(call, rv.max_pool_backward, gradient, x, indices, return_indices=True, **window(*options))


@rule(aten.avg_pool2d.default, aten.avg_pool3d.default)
def avg_pool(call: Call, x: Tensor, *options: Any) -> Any:
    return _average(call, rv.avg_pool, [x], *options)


@rule(aten.avg_pool2d_backward.default, aten.avg_pool3d_backward.default)
def avg_pool_backward(call: Call, gradient: Tensor, x: Tensor, *options: Any) -> Any:
    return _average(call, rv.avg_pool_backward, [gradient, x], *options)


def _average(
    call: Call,
    op: Callable[..., Any],
    tensors: list[Tensor],
    kernel: list[int],
    stride: Any = (),
    padding: Any = (0,),
    ceil: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> Any:
    if divisor is None:
        return _pool(call, op, *tensors, count_padding=count_padding, **window(kernel, stride, padding, 1, ceil))
    kernel, stride, padding = (values * (_axes(call) // len(values)) for values in (kernel, stride or kernel, padding))
    # Padding in place of the overhang makes every window's mean its sum over the kernel's size.
    ends = [min(p + s, k) - 1 if ceil else p for k, s, p in zip(kernel, stride, padding, strict=True)]
    means = _pool(call, op, *(converted(t, F32) for t in tensors), padding_end=ends, **window(kernel, stride, padding))
    return converted(means * (converted(math.prod(kernel), F32) / converted(divisor, F32)), call.dtype)


@rule(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)
def adaptive_avg_pool(call: Call, x: Tensor, size: list[int]) -> Any:
    return _pool(call, rv.adaptive_avg_pool, x, output_size=size)


@rule(aten._adaptive_avg_pool2d_backward.default, aten._adaptive_avg_pool3d_backward.default)
def adaptive_avg_pool_backward(call: Call, gradient: Tensor, x: Tensor) -> Any:
    return _pool(call, rv.adaptive_avg_pool_backward, gradient, x, output_size=gradient.shape[-_axes(call) :])


@rule(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def adaptive_max_pool(call: Call, x: Tensor, size: list[int]) -> Any:
    return _maximum(call, rv.adaptive_max_pool, x, output_size=size)


@rule(aten.adaptive_max_pool2d_backward.default, aten.adaptive_max_pool3d_backward.default)
def adaptive_max_pool_backward(call: Call, gradient: Tensor, x: Tensor, indices: Tensor) -> Any:
    size = gradient.shape[-_axes(call) :]
    return _pool(call, rv.adaptive_max_pool_backward, gradient, x, indices, output_size=size, return_indices=True)
