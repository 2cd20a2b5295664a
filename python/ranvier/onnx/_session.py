"""ONNX Runtime's interface, over a Program."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ranvier import _core
from ranvier.onnx._model import Model, locate

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider", "opencl": "OpenCLExecutionProvider"}
# The other types have NumPy's names.
TYPE_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. `type` is such as "tensor(float)", and an open size is its name or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def describe(port: _core.Port) -> NodeArg:
    name = "undefined" if port.dtype is None else port.dtype.name
    return NodeArg(port.name, f"tensor({TYPE_NAMES.get(name, name)})", list(port.shape or ()))


def warn_of_ignored(sess_options: Any, providers: Sequence[str | tuple[str, Any]] | None, kind: str) -> None:
    """Of what promises a file or a device. The other options only tune ONNX Runtime's own machinery."""
    for option in ("enable_profiling", "optimized_model_filepath"):
        if getattr(sess_options, option, None):
            warnings.warn(f"Ranvier ignores the session option {option}", stacklevel=3)
    for provider in [providers] if isinstance(providers, str) else providers or ():
        name = provider if isinstance(provider, str) else provider[0]
        if name not in (PROVIDERS["cpu"], PROVIDERS[kind]):
            warnings.warn(f"Ranvier ignores {name}, and runs the model on the {kind} engine", stacklevel=3)


def to_feed(value: Any, name: str, dtype: np.dtype[Any] | None) -> Any:
    """Only what the library cannot read in place is copied."""
    if isinstance(value, np.ndarray):
        if value.flags.aligned and value.dtype.isnative:
            return value
        return value.astype(value.dtype.newbyteorder("="))
    if isinstance(value, np.generic):
        return np.asarray(value)
    if not isinstance(value, list | tuple | int | float):
        return value
    try:
        numbers = np.array(value)
        if numbers.dtype.kind not in "biuf":
            raise ValueError("it must hold numbers")
        converted = numbers.astype(dtype)
        if converted.dtype.kind in "biu" and not np.array_equal(converted, numbers):
            raise ValueError(f"it has a number that is not a value of {dtype}")
    except ValueError as error:
        raise ValueError(f"input {name!r}: {error}") from None
    return converted


class InferenceSession:
    """Runs a model as `onnxruntime.InferenceSession` does. Threads may share it.

    Args:
        path_or_bytes: The model's file, or its bytes.
        sess_options: An `onnxruntime.SessionOptions`, or any object with some of its attributes. Those that count are
            `intra_op_num_threads`, `enable_cpu_mem_arena`, and a `graph_optimization_level` of `ORT_DISABLE_ALL`.
        providers: They do not choose the device, which `engine` does. Another device's gets a warning.
        provider_options: Ignored, as are ONNX Runtime's further keywords.
        engine: In place of one with the options' threads, or without them, the current one.
        conv_algorithm: As for `Graph.compile`.

    Attributes:
        program: What it runs, for a profile or its memory.
    """

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, Any]] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        *,
        engine: _core.Engine | None = None,
        conv_algorithm: Literal["automatic", "direct"] = "automatic",
        **kwargs: Any,
    ) -> None:
        if engine is None:
            threads = getattr(sess_options, "intra_op_num_threads", 0)
            engine = _core.Engine.current()
            if threads > 0 and engine.kind == "cpu":
                engine = _core.Engine(threads=threads)
        warn_of_ignored(sess_options, providers, engine.kind)
        self._gpu = None if engine.kind == "cpu" else engine
        disabled_passes = [] if int(getattr(sess_options, "graph_optimization_level", 1)) else ["all"]
        self._keeps_arenas = getattr(sess_options, "enable_cpu_mem_arena", True)
        path, contents = locate(path_or_bytes)
        self.program, self._metadata = _core.compile_onnx(path, contents, engine, disabled_passes, conv_algorithm)
        self._input_types = {port.name: port.dtype for port in self.program.inputs}
        self._output_places = {port.name: place for place, port in enumerate(self.program.outputs)}

    def get_inputs(self) -> list[NodeArg]:
        return [describe(port) for port in self.program.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [describe(port) for port in self.program.outputs]

    def get_providers(self) -> list[str]:
        return [PROVIDERS[self.program.engine.kind]]

    def get_modelmeta(self) -> ModelMetadata:
        texts = ("producer_name", "graph_name", "graph_description", "domain", "description")
        return ModelMetadata(
            **{key: self._metadata.get(key, "") for key in texts},
            version=int(self._metadata.get("model_version") or 0),
            custom_metadata_map={
                key.removeprefix("custom."): value for key, value in self._metadata.items() if key.startswith("custom.")
            },
        )

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[np.ndarray[Any, Any]]:
        """Returns new arrays for the outputs named, or for all. On a GPU, the feeds are copied there and those back.

        Args:
            output_names: None or an empty list for all.
            input_feed: An array, a DLPack tensor or nested lists for each input, by name.
            run_options: An `onnxruntime.RunOptions`. Setting its `terminate` makes the run raise `CancelledError`.
        """
        self._check_names(output_names, input_feed)
        feeds = [to_feed(input_feed[name], name, dtype) for name, dtype in self._input_types.items()]
        if self._gpu is not None:
            feeds = [_core.asarray(feed, engine=self._gpu) for feed in feeds]
        try:
            results = self.program(*feeds, cancelled=None if run_options is None else lambda: run_options.terminate)
        finally:
            if not self._keeps_arenas:
                self.program.release_memory()
        if not isinstance(results, tuple):
            results = () if results is None else (results,)
        if output_names:
            results = [results[self._output_places[name]] for name in output_names]
        if self._gpu is not None:
            results = [result.to("cpu") for result in results]
        return [result.numpy() for result in results]

    def _check_names(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> None:
        if not isinstance(input_feed, Mapping):
            raise TypeError(f"input_feed must be a dictionary of the inputs by name, not {type(input_feed).__name__}")
        if input_feed.keys() != self._input_types.keys():
            faults = [f"the model has no input {name!r}" for name in input_feed if name not in self._input_types]
            faults += [f"input {name!r} is missing" for name in self._input_types if name not in input_feed]
            raise ValueError(f"{', and '.join(faults)}; the inputs are {list(self._input_types)}")
        if isinstance(output_names, str):
            raise TypeError(f"output_names must be None or a list of names, such as [{output_names!r}]")
        for name in output_names or ():
            if name not in self._output_places:
                raise ValueError(f"the model has no output {name!r}; the outputs are {list(self._output_places)}")
