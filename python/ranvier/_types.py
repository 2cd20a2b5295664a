"""The types of arguments."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np


class TensorLike(Protocol):
    """A Tensor, a NumPy array, or any other tensor on the CPU that speaks DLPack."""

    def __dlpack__(self) -> Any: ...


DTypeLike: TypeAlias = str | type[Any] | np.dtype[Any]
Dims: TypeAlias = int | Sequence[int]
Layout: TypeAlias = Literal["contiguous", "channels_last"]
FilePath: TypeAlias = str | os.PathLike[str]


def readable_path(path: FilePath) -> bytes:
    """As the extension takes it. A file that cannot be opened gets Python's usual error."""
    Path(path).open("rb").close()
    return os.fsencode(path)
