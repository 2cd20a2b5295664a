"""What a rule is.

A rule takes a `Call` and the op's own arguments, with traced tensors for tensors, a `Size` for a symbolic integer and
an f64 tensor without axes for a symbolic real. It returns a tensor, or a sequence in which those that are not needed
may be None. Types and shapes are checked against PyTorch's; strides are not a rule's concern. To decline, a rule
raises, or lets one of Ranvier's ops raise, and the op is then left to PyTorch with that message as the reason.
"""

import contextlib
import importlib
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch.fx import Node

import ranvier as rv
from ranvier.torch._memory import DTYPES
from ranvier.torch._nodes import is_item, shape_of, tensors_of, value_of
from ranvier.torch._sizes import OpenSizes

aten = torch.ops.aten
Tensor = rv.Tensor
DType = np.dtype[Any]
F32 = DTYPES[torch.float32]
F64 = DTYPES[torch.float64]
I64 = DTYPES[torch.int64]
BOOL = DTYPES[torch.bool]
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call:
    node: Node
    sizes: OpenSizes
    # For a rule that draws: a state that no other call has.
    random_state: Any

    @property
    def dtype(self) -> DType:
        """That of the first result."""
        return DTYPES[tensors_of(self.node)[0].dtype]

    @property
    def shape(self) -> list[int]:
        """That of the first result."""
        return self.shape_at(0)

    def dtype_at(self, index: int) -> DType:
        return DTYPES[self._result(index).dtype]

    def shape_at(self, index: int) -> list[int]:
        return [self.sizes[size] for size in shape_of(self._result(index))]

    def needs(self, index: int) -> bool:
        """Whether anything reads this one of several results."""
        return any(not is_item(user) or user.args[1] == index for user in self.node.users)

    def _result(self, index: int) -> torch.Tensor:
        value = value_of(self.node)
        return value[index] if isinstance(value, list | tuple) else value


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    float64: bool
    draws: bool


RULES: dict[Any, Rule] = {}


def rule(*ops: Any, float64: bool = False, draws: bool = False) -> Callable[[_Function], _Function]:
    """Registers a rule for these overloads. Few ops have kernels for `float64`; a rule that `draws` is random."""

    def register(function: _Function) -> _Function:
        for op in ops:
            if RULES.setdefault(op, Rule(function, float64, draws)).function is not function:
                raise RuntimeError(f"{op} has two rules")
        return function

    return register


def foreign_ops(module: str, *names: str) -> list[Any]:
    """Those of these overloads that this version of PyTorch has, once it has imported the module that defines them."""
    found = []
    for name in names:
        with contextlib.suppress(ImportError, AttributeError):
            importlib.import_module(module)
            found.append(operator.attrgetter(name)(torch.ops))
    return found


def require(condition: bool, reason: str) -> None:
    if not condition:
        raise rv.UnsupportedError(reason)


def is_float(dtype: DType) -> bool:
    return dtype.kind not in "iub"


def converted(x: Any, dtype: DType) -> Tensor:
    """A tensor, a number or a size, as a tensor of this type."""
    if not isinstance(x, Tensor | rv.Size):
        # As in PyTorch, an integer wraps around and a real overflows.
        with np.errstate(over="ignore"):
            return rv.asarray(np.array(x).astype(dtype))
    tensor = rv.asarray(x)
    if is_float(tensor.dtype) and dtype.kind in "iu" and dtype.itemsize < 4:
        tensor = rv.cast(tensor, dtype=I64)  # A direct cast would saturate.
    return tensor if tensor.dtype == dtype else rv.cast(tensor, dtype=dtype)


def optional(x: Tensor | None, dtype: DType) -> Tensor | None:
    return None if x is None else converted(x, dtype)


def is_one(size: Any) -> bool:
    """PyTorch makes a graph of its own for a size of 1, so an open size never is."""
    return isinstance(size, int) and size == 1


def along(x: Tensor, axis: int, index: Any) -> Tensor:
    """An index or a slice on one axis."""
    return x[(slice(None),) * (axis % x.ndim) + (index,)]
