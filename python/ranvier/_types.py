"""The types of arguments."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np


class TensorLike(Protocol):
    """A Tensor, a NumPy array, or any other tensor on the CPU that speaks DLPack."""

    def __dlpack__(self) -> Any: ...


DTypeLike: TypeAlias = str | type[Any] | np.dtype[Any]
Dims: TypeAlias = int | Sequence[int]
Layout: TypeAlias = Literal["contiguous", "channels_last"]
