"""Deep-learning primitives, forward and backward.

Every op is a function here, such as `conv` or `layer_norm_backward`; `op_names()` lists them. They take Tensors, NumPy
arrays and DLPack tensors without a copy. `Primitive` binds an op to constant weights and an epilogue, and a `Stream`
runs work in the background. `trace` and `onnx.load` make a `Graph` of a whole model, which compiles to a `Program`.
`nn` has modules, optimisers, a batch loader and checkpoints. `torch` is the backend of `torch.compile`.
"""

import importlib as _importlib
import typing as _typing

import numpy as _np

from ranvier import _core
from ranvier import nn as nn
from ranvier import onnx as onnx
from ranvier import safetensors as safetensors
from ranvier import sparse as sparse
from ranvier._autograd import CustomOp as CustomOp
from ranvier._autograd import check_gradients as check_gradients
from ranvier._autograd import nan_check as nan_check
from ranvier._autograd import no_grad as no_grad
from ranvier._core import Engine as Engine
from ranvier._core import Event as Event
from ranvier._core import Explanation as Explanation
from ranvier._core import Graph as Graph
from ranvier._core import MemoryUsage as MemoryUsage
from ranvier._core import Op as Op
from ranvier._core import Port as Port
from ranvier._core import Primitive as Primitive
from ranvier._core import Program as Program
from ranvier._core import ProgramMemory as ProgramMemory
from ranvier._core import Size as Size
from ranvier._core import StepProfile as StepProfile
from ranvier._core import Stream as Stream
from ranvier._core import Tensor as Tensor
from ranvier._core import TensorSpec as TensorSpec
from ranvier._core import asarray as asarray
from ranvier._core import borrow as borrow
from ranvier._core import empty as empty
from ranvier._core import from_dlpack as from_dlpack
from ranvier._core import full as full
from ranvier._core import gradients as gradients
from ranvier._core import op_names as op_names
from ranvier._core import pass_names as pass_names
from ranvier._core import trace as trace
from ranvier._core import zeros as zeros
from ranvier._errors import CancelledError as CancelledError
from ranvier._errors import UnsupportedError as UnsupportedError
from ranvier._ops import *  # noqa: F403
from ranvier._types import DTypeLike as DTypeLike
from ranvier._types import TensorLike as TensorLike

__version__: str = _core.version

if _typing.TYPE_CHECKING:
    from ranvier import torch as torch
else:

    def __getattr__(name: str) -> object:
        # It imports PyTorch, which takes seconds and need not be installed.
        if name == "torch":
            return _importlib.import_module("ranvier.torch")
        raise AttributeError(f"module 'ranvier' has no attribute {name!r}")


def _restore(array: TensorLike) -> Tensor:
    """Makes the result of `pickle` and `copy`, which owns its memory. Saved pickles call it by this name."""
    return asarray(_np.array(array))
