"""Normalisations that PyTorch builds from other ops."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

import ranvier as rv
from ranvier.torch._composites.pair import Pair, of_present, substitute
from ranvier.torch._rules.rule import F32, Call, Tensor, optional, rule


def _rms_norm(operands: Any, axes: list[int], epsilon: float) -> list[torch.Tensor]:
    x, weight = operands
    inverse_deviation = torch.rsqrt(x.float().square().mean(axes, keepdim=True) + epsilon)
    return [torch.rms_norm(x, x.shape[axes[0] :], weight, epsilon), inverse_deviation]


def _instance_norm(operands: Any, epsilon: float) -> list[torch.Tensor]:
    x, weight, bias = operands
    variance, mean = torch.var_mean(x.float(), list(range(2, x.ndim)), correction=0)
    return [functional.instance_norm(x, weight=weight, bias=bias, eps=epsilon), mean, torch.rsqrt(variance + epsilon)]


def _local_response_norm(operands: Any, *options: Any) -> list[torch.Tensor]:
    (x,) = operands
    # PyTorch pools some ranks only in f32, and only if it can view them as five axes.
    return [functional.local_response_norm(x.float().contiguous(), *options).to(x.dtype)]


_RMS_NORM = Pair("rms_norm", "int[] axes, float epsilon", _rms_norm)
_INSTANCE_NORM = Pair("instance_norm", "float epsilon", _instance_norm)
_LOCAL_RESPONSE_NORM = Pair(
    "local_response_norm",
    "int size, float alpha, float beta, float k",
    _local_response_norm,
    shapes=lambda operands, *_: operands,
)


@substitute(torch.rms_norm, functional.rms_norm)
def whole_rms_norm(
    dtype: torch.dtype,
    input: torch.Tensor,
    normalized_shape: Sequence[int],
    weight: torch.Tensor | None = None,
    eps: float | None = None,
) -> Any:
    axes = list(range(-len(normalized_shape), 0))
    epsilon = torch.finfo(torch.float32).eps if eps is None else eps
    return _RMS_NORM([input.to(dtype), weight], axes, epsilon)[0] if epsilon >= 0 else NotImplemented


@rule(_RMS_NORM.forward)
def rms_norm(call: Call, operands: Any, axes: list[int], epsilon: float) -> Any:
    x, weight = operands
    return rv.rms_norm(x, optional(weight, F32), axes=axes, epsilon=epsilon)


@rule(_RMS_NORM.backward)
def rms_norm_backward(call: Call, gradients: Any, operands: Any, saved: Any, axes: list[int], _epsilon: float) -> Any:
    x, weight = operands
    return of_present(call, rv.rms_norm_backward(gradients[0], x, saved[0], optional(weight, F32), axes=axes), operands)


@substitute(functional.instance_norm)
def whole_instance_norm(
    dtype: torch.dtype,
    input: torch.Tensor,
    running_mean: torch.Tensor | None = None,
    running_var: torch.Tensor | None = None,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    # With running statistics it is the batch norm that PyTorch makes of it.
    if running_mean is not None or running_var is not None or not use_input_stats or eps < 0:
        return NotImplemented
    return _INSTANCE_NORM([input.to(dtype), weight, bias], eps)[0]


@rule(_INSTANCE_NORM.forward)
def instance_norm(call: Call, operands: Any, epsilon: float) -> Any:
    x, weight, bias = operands
    return rv.instance_norm(x, optional(weight, F32), optional(bias, F32), epsilon=epsilon)


@rule(_INSTANCE_NORM.backward)
def instance_norm_backward(call: Call, gradients: Any, operands: Any, saved: Any, _epsilon: float) -> list[Tensor]:
    x, weight, _bias = operands
    mean, inverse_deviation = saved
    found = rv.instance_norm_backward(gradients[0], x, mean, inverse_deviation, optional(weight, F32))
    return of_present(call, found, operands)


@substitute(functional.local_response_norm)
def whole_local_response_norm(
    dtype: torch.dtype, input: torch.Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Any:
    return _LOCAL_RESPONSE_NORM([input.to(dtype)], size, alpha, beta, k)[0] if k > 0 and alpha >= 0 else NotImplemented


@rule(_LOCAL_RESPONSE_NORM.forward)
def local_response_norm(call: Call, operands: Any, size: int, alpha: float, beta: float, k: float) -> list[Tensor]:
    return [rv.local_response_norm(*operands, size=size, alpha=alpha, beta=beta, k=k)]


@rule(_LOCAL_RESPONSE_NORM.backward)
def local_response_norm_backward(call: Call, gradients: Any, operands: Any, _saved: Any, *options: Any) -> list[Tensor]:
    size, alpha, beta, k = options
    return [rv.local_response_norm_backward(*gradients, *operands, size=size, alpha=alpha, beta=beta, k=k)]
