"""Weights and whole runs in safetensors files.

A save replaces the file whole or not at all. A load writes into the tensors that are there, so Programs that use them
stay valid, and it writes nothing until all has been checked.
"""

import os
from collections.abc import Mapping
from typing import Protocol, TypeAlias

from ranvier import _core
from ranvier._types import FilePath, TensorLike, readable_path


class HasState(Protocol):
    def state(self) -> Mapping[str, TensorLike]: ...


State: TypeAlias = HasState | Mapping[str, TensorLike]


def tensors_of(part: State, name: str) -> dict[str, TensorLike]:
    if isinstance(part, Mapping):
        return dict(part)
    if not callable(getattr(type(part), "state", None)):
        raise TypeError(f"{name} must have a method state(), or be a dictionary of tensors, not {type(part).__name__}")
    return dict(type(part).state(part))  # A network may have an attribute of that name.


def checkpoint(generator: bool, **parts: State | None) -> dict[str, object]:
    tensors = {name: {} if part is None else tensors_of(part, name) for name, part in parts.items()}
    return {**tensors, "generator": _core.generator() if generator else None}


def save_checkpoint(
    path: FilePath,
    model: State | None = None,
    optimizer: State | None = None,
    loader: State | None = None,
    *,
    extra: State | None = None,
    generator: bool = True,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """`extra` is anything else, such as the best score so far or a second optimiser."""
    parts = checkpoint(generator, model=model, optimizer=optimizer, loader=loader, extra=extra)
    _core.save_checkpoint(os.fsencode(path), parts, dict(metadata or {}))


def load_checkpoint(
    path: FilePath,
    model: State | None = None,
    optimizer: State | None = None,
    loader: State | None = None,
    *,
    extra: State | None = None,
    generator: bool = True,
) -> dict[str, str]:
    """Each part that is given must have the names, shapes and types that it has in the file. Returns its metadata."""
    parts = checkpoint(generator, model=model, optimizer=optimizer, loader=loader, extra=extra)
    return _core.load_checkpoint(readable_path(path), parts)


def save_weights(path: FilePath, model: State) -> None:
    """What PyTorch's `load_state_dict` takes. A tied weight is written under each of its names."""
    _core.save_weights(os.fsencode(path), tensors_of(model, "model"))


def load_weights(
    source: FilePath | State, model: State, *, allow_missing: bool = False, allow_unused: bool = False
) -> None:
    """From a file of weights, a checkpoint, another module, or a dictionary such as PyTorch's `state_dict()`. Floats of
    another type are converted, and a tied weight needs only one of its names."""
    _core.load_weights(
        {
            "source": readable_path(source) if isinstance(source, str | os.PathLike) else tensors_of(source, "source"),
            "model": tensors_of(model, "model"),
            "allow_missing": allow_missing,
            "allow_unused": allow_unused,
        }
    )
