"""Small pieces that many rules are made of."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import ranvier as rv
from ranvier.torch._rules.rule import F32, Call, DType, Tensor, converted, is_float


def widened(dtype: DType) -> DType:
    """The type in which PyTorch computes with this one."""
    return F32 if is_float(dtype) and dtype.itemsize < 4 else dtype


def rounded_once(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a formula of several ops. Its tensors come in the result's widened type, and it takes no `Call`."""

    @functools.wraps(function)
    def lower(call: Call, *arguments: Any, **options: Any) -> Tensor:
        def wide(x: Any) -> Any:
            return converted(x, widened(call.dtype)) if isinstance(x, Tensor | rv.Size) else x

        return converted(function(*map(wide, arguments), **{key: wide(x) for key, x in options.items()}), call.dtype)

    return lower


def spread(value: Any, dtype: DType, shape: Sequence[Any]) -> Tensor:
    """One value, seen in this shape."""
    return converted(value, dtype).broadcast_to(shape)


def filled(call: Call, value: Any) -> Tensor:
    return rv.copy(spread(value, call.dtype, call.shape))


def choice(condition: Tensor, a: Any, b: Any, dtype: DType) -> Tensor:
    return rv.where(condition, converted(a, dtype), converted(b, dtype))


def counting(length: Any) -> Tensor:
    """0, 1, 2 and so on, as i64."""
    return rv.cumulative_sum(rv.asarray(1, "i64").broadcast_to([length]), exclusive=True)


def with_an_axis(x: Tensor) -> Tensor:
    """PyTorch lets a tensor without axes be taken along axis 0 or -1."""
    return x if x.ndim else x.unsqueeze(0)


def in_shape(x: Tensor, shape: Sequence[Any]) -> Tensor:
    """Takes away the axis of `with_an_axis`, or makes another such change of rank."""
    return x if x.ndim == len(shape) else x.reshape(shape)


def is_empty(shape: Sequence[Any]) -> bool:
    """PyTorch makes a graph of its own for a size of 0, so an open size never is."""
    return any(isinstance(size, int) and size == 0 for size in shape)


def count_of(shape: Sequence[Any]) -> Any:
    return functools.reduce(lambda a, b: a * b, shape) if shape else 1
