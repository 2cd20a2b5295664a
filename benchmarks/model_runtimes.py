"""The runtimes that run a model, each in a process of its own, so that none meets another's threads or memory."""

import importlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from model_cases import Case, Feeds
from numpy.typing import NDArray
from reporting import THREADS

Run = Callable[[Feeds], list[NDArray[Any]]]


def ranvier_session(path: Path, conv_algorithm: Any = "automatic") -> Any:
    import ranvier.onnx

    os.environ["RANVIER_STRICT"] = "1"
    return ranvier.onnx.InferenceSession(path, engine=ranvier.Engine(threads=THREADS), conv_algorithm=conv_algorithm)


def onnxruntime_session(path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def through(session: Any) -> Run:
    return lambda feeds: list(session.run(None, feeds))


def load_openvino(path: Path, feeds: Feeds) -> Run:
    """For the one size, which is its best case."""
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(feed.shape) for name, feed in feeds.items()})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": THREADS, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda given: list(request.infer(given, share_inputs=True, share_outputs=True).values())


def convert_for_ncnn(path: Path, feeds: Feeds) -> Path:
    """The stem of the files that pnnx makes for the one size, beside the model."""
    shapes = [",".join(map(str, feed.shape)) for feed in feeds.values()]
    stem = path.resolve().with_name(f"{path.stem}_{shapes[0].replace(',', 'x')}")
    if not stem.with_suffix(".param").exists():
        inputs = ",".join(
            f"[{s}]{'i64' if f.dtype == np.int64 else 'f32'}" for s, f in zip(shapes, feeds.values(), strict=True)
        )
        converter = next(Path(sys.prefix).glob("lib/*/site-packages/pnnx/pnnx"))
        with tempfile.TemporaryDirectory(dir=path.parent) as name:
            folder = Path(name)
            (folder / "model.onnx").symlink_to(path.resolve())
            command = [str(converter), "model.onnx", f"inputshape={inputs}", "fp16=0"]
            subprocess.run(command, cwd=folder, capture_output=True, check=True)
            for suffix in (".bin", ".param"):
                (folder / f"model.ncnn{suffix}").replace(stem.with_suffix(suffix))
    return stem


def load_ncnn(path: Path, feeds: Feeds) -> Run:
    import ncnn

    stem = convert_for_ncnn(path, feeds)
    net = ncnn.Net()
    net.opt.num_threads = THREADS
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
    if net.load_param(str(stem.with_suffix(".param"))) or net.load_model(str(stem.with_suffix(".bin"))):
        raise RuntimeError("ncnn cannot load what pnnx made")

    def run(given: Feeds) -> list[NDArray[Any]]:
        arrays = [feed[0].astype(np.int32) if feed.dtype == np.int64 else feed[0] for feed in given.values()]
        with net.create_extractor() as extractor:
            for name, array in zip(net.input_names(), arrays, strict=True):
                extractor.input(name, ncnn.Mat(array))
            return [np.array(extractor.extract(name)[1]) for name in sorted(net.output_names())]

    return run


# The module to import, and how it loads a model for feeds like these.
RUNTIMES: dict[str, tuple[str, Callable[[Path, Feeds], Run]]] = {
    "Ranvier": ("ranvier.onnx", lambda path, _: through(ranvier_session(path))),
    "Ranvier, direct": ("ranvier.onnx", lambda path, _: through(ranvier_session(path, "direct"))),
    "ONNX Runtime": ("onnxruntime", lambda path, _: through(onnxruntime_session(path))),
    "OpenVINO": ("openvino", load_openvino),
    "ncnn": ("ncnn", load_ncnn),
}


def process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def resident_bytes(field: str = "VmRSS") -> int:
    lines = Path("/proc/self/status").read_text(encoding="utf-8").splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def seconds_of(run: Run, feeds: Feeds) -> float:
    start = time.perf_counter()
    run(feeds)
    return time.perf_counter() - start


# What follows runs in a runtime's process.
loaded: list[tuple[Run, Feeds]] = []


def load(runtime: str, path: Path, case: Case) -> list[NDArray[Any]]:
    feeds = case.feeds()
    loaded.append((RUNTIMES[runtime][1](path, feeds), feeds))
    outputs = loaded[0][0](feeds)
    wait_until_idle()
    return case.comparable(outputs)


def wait_until_idle() -> None:
    """Threads spin after their work, ncnn's for 0.2 s, and would slow the next runtime. It gives up after 2 s."""
    pause = 0.02
    for _ in range(100):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 10:
            return


def time_block(seconds: float) -> float:
    """The median of the runs in about this long, after one that warms the caches and wakes the threads."""
    end = time.perf_counter() + seconds
    seconds_of(*loaded[0])
    times = [seconds_of(*loaded[0])]
    while time.perf_counter() < end:
        times.append(seconds_of(*loaded[0]))
    wait_until_idle()
    return median(times)


def cost_of_loading(runtime: str, path: Path, case: Case) -> tuple[float, int]:
    """The seconds from the file to the first result, and how far three runs take the process beyond its imports."""
    module, loader = RUNTIMES[runtime]
    importlib.import_module(module)
    feeds = case.feeds()
    before = resident_bytes()
    start = time.perf_counter()
    run = loader(path, feeds)
    run(feeds)
    seconds = time.perf_counter() - start
    run(feeds)
    run(feeds)
    return seconds, resident_bytes("VmHWM") - before


def sweep_sizes(path: Path, case: Case, sizes: list[tuple[int, int]], conv_algorithm: str) -> dict[str, Any]:
    """Runs the case's own size, which is the largest, and then each of these twice."""
    importlib.import_module("ranvier.onnx")
    largest = case.feeds()

    def feeds_at(size: tuple[int, int]) -> Feeds:
        shapes = {name: (*feed.shape[:-2], *size) for name, feed in largest.items()}
        return {name: largest[name].ravel()[: np.prod(shape)].reshape(shape) for name, shape in shapes.items()}

    # Made beforehand, so that they are not counted as the model's memory, and no thread falls asleep between sizes.
    others = [feeds_at(size) for size in sizes]
    times = np.ones((len(sizes), 2))
    before = resident_bytes()
    session = ranvier_session(path, conv_algorithm)
    run = through(session)

    def memory() -> dict[str, int]:
        usage = session.program.memory_usage()
        return {"weights": usage.constants, "arena": usage.arenas, "resident": resident_bytes() - before}

    run(largest)
    at_largest = memory()
    for i, feeds in enumerate(others):
        times[i] = seconds_of(run, feeds), seconds_of(run, feeds)
    return {"at_largest": at_largest, "at_end": memory(), "times": times.tolist()}
