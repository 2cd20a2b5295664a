"""Tensors by name in a file, with a table of text."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from ranvier import _core
from ranvier._types import FilePath, TensorLike, readable_path

__all__ = ["Contents", "load", "save"]


class Contents(NamedTuple):
    tensors: dict[str, _core.Tensor]
    metadata: dict[str, str]


def load(path: FilePath, *, engine: _core.Engine | None = None) -> Contents:
    """Copies the tensors into an engine's memory, by default the current one's."""
    return Contents(*_core.load_safetensors(readable_path(path), engine or _core.Engine.current()))


def save(path: FilePath, tensors: Mapping[str, TensorLike], metadata: Mapping[str, str] | None = None) -> None:
    """Replaces the file whole, or if that fails, leaves it as it was."""
    _core.save_safetensors(os.fsencode(path), dict(tensors), dict(metadata or {}))
