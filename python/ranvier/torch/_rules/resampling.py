"""Nearest, linear and cubic resampling.

PyTorch finds an output's place in f32, and Ranvier exactly. That changes an interpolation by a rounding, but can make
another input the nearest. Where it may, the inputs are picked by indices that are computed in PyTorch's way.
An input whose weight is 0 is not read, so a NaN spreads less far than in PyTorch.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import ranvier as rv
from ranvier.torch._rewrites.resampling import UPSAMPLINGS
from ranvier.torch._rules.rule import F32, Call, Tensor, aten, converted, is_float, require, rule
from ranvier.torch._rules.tensors import counting, spread

_FORWARD = {getattr(aten, name).default: mode for name, mode in UPSAMPLINGS.items()}
_BACKWARD = {getattr(aten, f"{name}_backward").default: mode for name, mode in UPSAMPLINGS.items()}
# From an output's start to the point whose input it takes.
_OFFSETS = {"nearest": 0.0, "nearest_exact": 0.5}


@dataclass(frozen=True)
class _Axis:
    before: Any
    after: Any
    # If it is given, it places the outputs, and not the ratio of the sizes.
    scale: float | None

    @property
    def is_known(self) -> bool:
        return isinstance(self.before, int) and isinstance(self.after, int)

    def may_be_rounded_to(self, whole: int) -> bool:
        """Whether the sizes may have this ratio though the scale is another. An open size is at least 2."""
        if self.scale is None or self.scale == whole:
            return False
        return 1 < self.before == self.after / whole if self.is_known else whole < self.scale < whole + 0.5

    @property
    def grows(self) -> bool:
        return self.after >= self.before if self.is_known else (self.scale or 0) >= 1

    def picks_as_pytorch(self, offset: float) -> bool:
        if not self.is_known:
            return self.scale is not None and math.frexp(self.scale)[0] == 0.5  # A power of two is exact in f32.
        places = np.arange(self.after) + offset
        exact = places / self.scale if self.scale else places * self.before / self.after
        step = np.float32(1 / self.scale) if self.scale else np.float32(self.before) / np.float32(self.after)
        return np.array_equal(np.floor(exact), np.floor(places.astype(np.float32) * step))

    def nearest_inputs(self, offset: float) -> Tensor:
        step = 1 / self.scale if self.scale else converted(self.before, F32) / converted(self.after, F32)
        outputs = counting(self.after)
        places = rv.floor((converted(outputs, F32) + offset) * step)
        return rv.minimum(rv.cast(places, dtype="i64"), converted(self.before - 1, outputs.dtype))


def _geometry(mode: str, before: Any, after: Any, rest: tuple[Any, ...]) -> tuple[list[_Axis], dict[str, Any] | None]:
    """The axes, and the options with which `resample` is PyTorch's op, if there are any."""
    align_corners, *scales = (False, *rest) if mode in _OFFSETS else rest
    scales = [scale if scale and scale > 0 and not align_corners else None for scale in scales]
    scales += [None] * (len(after) - len(scales))
    axes = [_Axis(*parts) for parts in zip(before, after, scales, strict=True)]
    require(all(scales) or not any(scales), "it has a scale for only some axes")
    for whole in {"nearest": (1, 2), "nearest_exact": ()}.get(mode, (1,)):
        require(
            not any(axis.may_be_rounded_to(whole) for axis in axes),
            f"its scale may round to {whole}, and PyTorch's kernels then differ on whether to use it",
        )
    if mode in _OFFSETS and not all(axis.picks_as_pytorch(_OFFSETS[mode]) for axis in axes):
        return axes, None
    return axes, {"mode": mode, "align_corners": align_corners, **({"scale": scales} if scales[0] else {"size": after})}


@rule(*_FORWARD)
def resample(call: Call, x: Tensor, size: list[Any], *rest: Any) -> Tensor:
    mode = _FORWARD[call.node.target]
    axes, options = _geometry(mode, x.shape[2:], size, rest)
    if options and (is_float(x.dtype) or mode not in _OFFSETS):
        return rv.resample(x, **options)
    for number, axis in enumerate(axes, 2):
        x = rv.index_select(x, axis.nearest_inputs(_OFFSETS[mode]), axis=number)
    return x


@rule(*_BACKWARD)
def resample_backward(call: Call, gradient: Tensor, size: list[Any], shape: list[Any], *rest: Any) -> Tensor:
    mode = _BACKWARD[call.node.target]
    axes, options = _geometry(mode, shape[2:], size, rest)
    if options:
        # The input gives only the result's shape and layout. A corner of the gradient has the layout that is best.
        corner: Any = (..., *(slice(axis.before) for axis in axes))
        like = gradient[corner] if all(axis.grows for axis in axes) else spread(0, call.dtype, shape)
        return rv.resample_backward(gradient, like, **options)
    sums = converted(gradient, F32)
    for number, axis in enumerate(axes, 2):
        zeros = spread(0, F32, (*shape[: number + 1], *size[number - 1 :]))
        sums = rv.index_add(zeros, axis.nearest_inputs(_OFFSETS[mode]), sums, axis=number)
    return converted(sums, call.dtype)
