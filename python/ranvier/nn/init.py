"""Initial values. Each function fills a float tensor in place, parameter or not, from `nn.generator()`.

A weight is [outputs,inputs,kernel...], and its fans are inputs and outputs, each times the kernel's size.
"""

from typing import Literal

from ranvier import _core
from ranvier._types import TensorLike

__all__ = ["kaiming_normal", "kaiming_uniform", "normal", "orthogonal", "uniform", "xavier_normal", "xavier_uniform"]


def uniform(tensor: TensorLike, low: float = 0, high: float = 1) -> None:
    _core.initialise("uniform", locals())


def normal(tensor: TensorLike, mean: float = 0, deviation: float = 1) -> None:
    _core.initialise("normal", locals())


def xavier_uniform(tensor: TensorLike, gain: float = 1) -> None:
    """Mean 0 and variance gain² · 2 / (fan in + fan out)."""
    _core.initialise("xavier_uniform", locals())


def xavier_normal(tensor: TensorLike, gain: float = 1) -> None:
    """Mean 0 and variance gain² · 2 / (fan in + fan out)."""
    _core.initialise("xavier_normal", locals())


def kaiming_uniform(tensor: TensorLike, *, slope: float = 0, fan: Literal["in", "out"] = "in") -> None:
    """Mean 0 and variance 2 / ((1 + slope²) · fan), where `slope` is that below 0 of the activation that follows."""
    _core.initialise("kaiming_uniform", locals())


def kaiming_normal(tensor: TensorLike, *, slope: float = 0, fan: Literal["in", "out"] = "in") -> None:
    """Mean 0 and variance 2 / ((1 + slope²) · fan), where `slope` is that below 0 of the activation that follows."""
    _core.initialise("kaiming_normal", locals())


def orthogonal(tensor: TensorLike, gain: float = 1) -> None:
    """As a matrix [outputs,the rest], its rows or columns, whichever are fewer, are orthogonal and of length `gain`."""
    _core.initialise("orthogonal", locals())
