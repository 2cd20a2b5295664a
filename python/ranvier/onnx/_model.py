import os
from typing import TypeAlias

from ranvier import _core
from ranvier._types import FilePath, readable_path

Model: TypeAlias = FilePath | bytes | bytearray | memoryview


def locate(model: Model, folder: FilePath | None = None) -> tuple[bytes, bytes | None]:
    """A file and None, or the folder of external data and the model itself."""
    if isinstance(model, bytes | bytearray | memoryview):
        return os.fsencode(folder or ""), bytes(model)
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"the model must be a path or bytes, such as SerializeToString(), not {type(model).__name__}")
    if folder is not None:
        raise ValueError("folder is for a model in memory; a file's external data lies in the file's folder")
    return readable_path(model), None


def load(model: Model, *, folder: FilePath | None = None, engine: _core.Engine | None = None) -> _core.Graph:
    """Reads a model and its weights into an engine's memory; the files are not needed afterwards.

    Args:
        model: The path of a file, or its bytes.
        folder: For bytes, where the external data lies.
        engine: By default, the current one. A GPU gets the weights when the graph is compiled for it.

    Raises:
        UnsupportedError: It needs ops or types that Ranvier lacks. All such ops are named.
        ValueError: It is damaged.
    """
    return _core.load_onnx(*locate(model, folder), engine or _core.Engine.current())


def supported_ops() -> list[str]:
    """The ops that can be imported. One of another domain has that before its name."""
    return _core.onnx_ops()
