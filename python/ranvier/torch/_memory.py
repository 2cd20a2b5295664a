"""Tensors between PyTorch and Ranvier, copied only if their elements are not aligned."""

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch

import ranvier as rv

DTYPES: dict[torch.dtype, np.dtype[Any]] = {
    torch.float32: np.dtype(np.float32),
    torch.float64: np.dtype(np.float64),
    torch.float16: np.dtype(np.float16),
    torch.bfloat16: np.dtype(ml_dtypes.bfloat16),
    torch.int8: np.dtype(np.int8),
    torch.uint8: np.dtype(np.uint8),
    torch.int16: np.dtype(np.int16),
    torch.int32: np.dtype(np.int32),
    torch.int64: np.dtype(np.int64),
    torch.bool: np.dtype(np.bool_),
}
_MOST_AXES = 8
_LEAST_LENT_BYTES = 1 << 20


def why_not_shared(tensor: torch.Tensor) -> str | None:
    if tensor.device.type != "cpu":
        return f"a tensor is on {tensor.device}"
    if tensor.layout is not torch.strided or tensor.is_nested:
        return f"a tensor has the layout {tensor.layout}"
    if tensor.dtype not in DTYPES:
        return f"Ranvier has no {tensor.dtype}"
    if tensor.is_neg() or tensor._is_zerotensor():
        return "a tensor's memory does not hold its values"
    if tensor.ndim > _MOST_AXES:
        return f"a tensor has more than {_MOST_AXES} axes"
    return None


def is_misaligned(tensor: torch.Tensor) -> bool:
    """As are weights that are mapped from a safetensors file whose header has an odd length."""
    return bool(tensor.data_ptr() % tensor.element_size())


def borrow(tensor: torch.Tensor) -> rv.Tensor:
    """It does not keep the tensor alive. Unlike DLPack, it takes a microsecond, and tensors that require a gradient."""
    owner = None
    if is_misaligned(tensor):
        tensor = owner = tensor.detach().clone()
    return rv.borrow(tensor.data_ptr(), rv.TensorSpec(tensor.shape, DTYPES[tensor.dtype], tensor.stride()), owner=owner)


def lend(tensor: rv.Tensor) -> torch.Tensor:
    """The memory returns to the engine, which keeps it for the next call, when PyTorch has done with it."""
    return torch.from_dlpack(tensor.__dlpack__())


def allocate(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, engine: rv.Engine) -> torch.Tensor:
    """The engine keeps large blocks, where the C library would unmap them, and each page of the next would fault."""
    if math.prod(shape) * dtype.itemsize < _LEAST_LENT_BYTES:
        return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    extent = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return lend(rv.empty(extent, DTYPES[dtype], engine=engine)).as_strided_(shape, strides)


class Borrower:
    """Borrows the same arguments call after call. Most are weights that have not moved, whose views it reuses."""

    def __init__(self, count: int) -> None:
        self._last: list[tuple[Any, Any]] = [(None, None)] * count

    def __call__(self, tensors: Sequence[torch.Tensor]) -> list[rv.Tensor]:
        views = []
        for slot, tensor in enumerate(tensors):
            place = (tensor.data_ptr(), tensor.stride(), tensor.shape)
            last_place, view = self._last[slot]
            if place != last_place:
                view = borrow(tensor)
                if not is_misaligned(tensor):
                    self._last[slot] = (place, view)
            views.append(view)
        return views


def with_strides(tensor: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    """The tensor itself if it has them, and otherwise a copy, unless only axes of size 1 differ."""
    own = tensor.stride()
    if own == strides:
        return tensor
    if all(a == b or size <= 1 for a, b, size in zip(own, strides, tensor.shape, strict=True)):
        return tensor.as_strided(tensor.shape, strides).detach()
    return torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=tensor.device).copy_(tensor)
