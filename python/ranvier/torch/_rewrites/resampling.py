"""Keeps PyTorch's upsampling ops whole.

PyTorch registers Python functions that turn them into arithmetic on indices while AOTAutograd traces, whatever the
backend's decompositions are. They are set aside for that time, as `torch.export` does for the ops that it preserves.
Only tracing reads them, and Dynamo compiles one graph at a time.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch._C import DispatchKey
from torch._prims_common import suggest_memory_format

from ranvier.torch._nodes import aten

# Ranvier's mode for each.
UPSAMPLINGS = {
    "upsample_nearest1d": "nearest",
    "upsample_nearest2d": "nearest",
    "upsample_nearest3d": "nearest",
    "_upsample_nearest_exact1d": "nearest_exact",
    "_upsample_nearest_exact2d": "nearest_exact",
    "_upsample_nearest_exact3d": "nearest_exact",
    "upsample_linear1d": "linear",
    "upsample_bilinear2d": "linear",
    "upsample_trilinear3d": "linear",
    "upsample_bicubic2d": "cubic",
}
_DECOMPOSING = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)


@contextlib.contextmanager
def whole_upsampling() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name in UPSAMPLINGS:
            op, backward = getattr(aten, name), getattr(aten, f"{name}_backward").default
            others = {key: kernel for key, kernel in op.default.py_kernels.items() if key not in _DECOMPOSING}
            by_size = dict.fromkeys(_DECOMPOSING, functools.partial(_by_size, op.default))
            stack.enter_context(_python_kernels(op.default, others | {DispatchKey.Meta: _empty_output}))
            stack.enter_context(_python_kernels(op.vec, op.vec.py_kernels | by_size))
            stack.enter_context(_python_kernels(backward, {DispatchKey.Meta: _empty_gradient} | backward.py_kernels))
        yield


@contextlib.contextmanager
def _python_kernels(op: Any, kernels: dict[DispatchKey, Any]) -> Iterator[None]:
    saved, op.py_kernels = op.py_kernels, kernels
    op._dispatch_cache.clear()
    try:
        yield
    finally:
        op.py_kernels = saved
        op._dispatch_cache.clear()


# PyTorch's own forms of these do not all take symbolic sizes, or an empty batch.


def _by_size(op: Any, x: torch.Tensor, size: Any, *rest: Any) -> Any:
    *align_corners, scales = rest
    if size is None:
        pairs = zip(x.shape[2:], scales, strict=True)
        size = [n * int(scale) if scale == int(scale) else torch.sym_int(n * scale) for n, scale in pairs]
    return op(x, size, *align_corners, *(scales or ()))


def _empty_output(x: torch.Tensor, size: Any, *_: Any, **_scales: Any) -> torch.Tensor:
    return _empty(x, (*x.shape[:2], *size))


def _empty_gradient(gradient: torch.Tensor, _size: Any, shape: Any, *_: Any, **_scales: Any) -> torch.Tensor:
    return _empty(gradient, shape)


def _empty(model: torch.Tensor, shape: Any) -> torch.Tensor:
    return torch.empty(shape, dtype=model.dtype, device=model.device, memory_format=suggest_memory_format(model))
