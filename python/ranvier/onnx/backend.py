"""ONNX's backend interface, as in `onnx.backend.test.BackendTest(ranvier.onnx.backend, __name__)`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ranvier._errors import UnsupportedError
from ranvier.onnx._session import InferenceSession

__all__ = ["PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel:
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._names = [argument.name for argument in session.get_inputs()]

    def run(self, inputs: Any, **kwargs: Any) -> tuple[np.ndarray[Any, Any], ...]:
        """Takes the inputs in order or by name, or the only one by itself."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(self._names):
                raise ValueError(f"the model's inputs are {self._names}, but {len(values)} were given")
            inputs = dict(zip(self._names, values, strict=True))
        return tuple(self._session.run(None, inputs))


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def is_compatible(model: Any, device: str = "CPU", **kwargs: Any) -> bool:
    """Of the device alone: `prepare` says what a model lacks."""
    return supports_device(device)


def prepare(model: Any, device: str = "CPU", **kwargs: Any) -> PreparedModel:
    """Takes a ModelProto, a path or bytes, and the keywords of `InferenceSession`."""
    if not supports_device(device):
        raise UnsupportedError(f"the device is {device!r}, but must be 'CPU'")
    source = model.SerializeToString() if hasattr(model, "SerializeToString") else model
    return PreparedModel(InferenceSession(source, **kwargs))


def run_model(model: Any, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[np.ndarray[Any, Any], ...]:
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: Any,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: object = None,
    opset_version: int | None = None,
    **kwargs: Any,
) -> tuple[np.ndarray[Any, Any], ...]:
    """Runs a NodeProto on an array for each input that it names. The types and shapes of the outputs are inferred."""
    from onnx import defs, helper

    names = [name for name in node.input if name]
    if len(inputs) != len(names):
        raise ValueError(f"the node's inputs are {names}, but {len(inputs)} were given")
    feeds = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True)}
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in feeds.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = helper.make_opsetid(node.domain, opset_version or (1 if node.domain else defs.onnx_opset_version()))
    model = helper.make_model(helper.make_graph([node], "node", ports, results), opset_imports=[opset])
    return run_model(model, feeds, device, **kwargs)
