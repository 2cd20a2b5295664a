"""Times CSR times dense against oneDNN and PyTorch. After scripts/peers and scripts/test:

    scripts/python benchmarks/sparse_vs_peers.py

All sides have 32-bit indices, and write a result that is already allocated. Ours is timed twice: as a Primitive whose
sparse matrix is a constant, checked and packed outside the clock, and as a one-off call, which checks every index each
time. The peers neither check nor pack. The sides take turns in short blocks, and a speed-up is the median ratio of the
turns, against the faster peer.
"""

import argparse
import ctypes
import itertools
import json
import statistics
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ops_vs_pytorch import TOLERANCE, block, keep_freed_memory

# isort: split
# After ops_vs_pytorch, which sets how long the peer's threads spin.
import torch

import ranvier

# Rows and columns of the sparse matrix, and columns of the dense one: pruned layers of transformers and of a
# convolutional network, and graphs with their features.
SHAPES = [(768, 3072, 128), (3072, 768, 512), (4096, 4096, 32), (256, 1024, 196), (8192, 8192, 64)]
ZEROS = [0.9, 0.99]
ROW_LENGTHS = ["uniform", "power law"]

Array = NDArray[Any]


def random_pattern(rows: int, columns: int, zeros: float, lengths: str, numbers: np.random.Generator) -> list[Array]:
    """Offsets and sorted columns. Under the power law, the n-th longest row has a share of 1/n, if that fits."""
    entries = (1 - zeros) * rows * columns
    shares = np.ones(rows) if lengths == "uniform" else 1 / numbers.permutation(np.arange(1, rows + 1))
    for _ in range(30):
        shares = np.minimum(shares * entries / columns / shares.sum(), 1)
    counts = numbers.binomial(columns, shares)
    chosen = [np.sort(numbers.choice(columns, count, replace=False)) for count in counts]
    return [np.concatenate([[0], np.cumsum(counts)]).astype(np.int32), np.concatenate(chosen).astype(np.int32)]


def onednn_product(values: Array, offsets: Array, columns: Array, dense: Array, result: Array) -> Callable[[], None]:
    """oneDNN's sparse matmul through its C interface, which shares PyTorch's OpenMP threads."""
    library = ctypes.CDLL(str(Path(sys.prefix) / "lib" / "libdnnl.so"))
    pointer = ctypes.c_void_p
    cpu, in_order, f32, s32, row_major = 1, 1, 3, 4, 3
    source, destination, weights = 1, 17, 33

    def check(name: str, *arguments: Any) -> None:
        if status := getattr(library, f"dnnl_{name}")(*arguments):
            sys.exit(f"dnnl_{name} failed with status {status}")

    def make(name: str, *arguments: Any) -> ctypes.c_void_p:
        check(name, ctypes.byref(made := pointer()), *arguments)
        return made

    class Argument(ctypes.Structure):
        _fields_ = (("number", ctypes.c_int), ("memory", pointer))

    def memory(description: ctypes.c_void_p, *arrays: Array) -> ctypes.c_void_p:
        handles = (pointer * len(arrays))(*(array.ctypes.data for array in arrays))
        return make("memory_create_v2", description, engine, len(arrays), handles)

    sizes = ctypes.c_int64 * 12
    engine = make("engine_create", cpu, ctypes.c_size_t(0))
    stream = make("stream_create", engine, in_order)
    entries = ctypes.c_int64(len(values))
    a = make("memory_desc_create_with_csr_encoding", 2, sizes(len(result), len(dense)), f32, entries, s32, s32)
    b, c = (make("memory_desc_create_with_tag", 2, sizes(*array.shape), f32, row_major) for array in (dense, result))
    primitive = make("primitive_create", make("matmul_primitive_desc_create", engine, a, b, None, c, None))
    arguments = (Argument * 3)(
        Argument(source, memory(a, values, columns, offsets)),
        Argument(weights, memory(b, dense)),
        Argument(destination, memory(c, result)),
    )
    return lambda: check("primitive_execute", primitive, stream, 3, arguments)


def measure(shape: tuple[int, int, int], zeros: float, lengths: str, turns: int) -> dict[str, Any]:
    m, k, n = shape
    numbers = np.random.default_rng(0)
    offsets, columns = random_pattern(m, k, zeros, lengths, numbers)
    values = numbers.standard_normal(len(columns), np.float32)
    dense = torch.randn(k, n)
    results = [torch.empty(m, n) for _ in range(4)]
    operands = [ranvier.asarray(array) for array in (dense, values, offsets, columns, results[0], results[3])]
    kept = ranvier.Primitive(ranvier.Op("sparse_matmul", shape=(m, k)), constants=operands[1:4])
    theirs = torch.sparse_csr_tensor(*map(torch.from_numpy, (offsets, columns, values)), size=(m, k))
    sides: list[Callable[[], Any]] = [
        lambda: kept(operands[0], out=operands[4]),
        onednn_product(values, offsets, columns, dense.numpy(), results[1].numpy()),
        lambda: torch.addmm(results[2], theirs, dense, beta=0, out=results[2]),
        lambda: ranvier.sparse_matmul(*operands[:4], shape=(m, k), out=operands[5]),
    ]
    times = [[block(side) for side in sides] for _ in range(turns)]
    name = f"{m}x{k} by {n} columns, {zeros:.0%} zeros, {lengths}"
    if not all((result - results[0]).norm() <= TOLERANCE * results[0].norm() for result in results):
        sys.exit(f"{name}: the results disagree")
    ours, onednn, pytorch, _ = map(statistics.median, zip(*times, strict=True))
    faster = 1 if onednn < pytorch else 2
    speedup, one_off = (statistics.median(turn[faster] / turn[side] for turn in times) for side in (0, 3))
    seconds = {"seconds": ours, "onednn_seconds": onednn, "pytorch_seconds": pytorch}
    return {"name": name, **seconds, "speedup": speedup, "one_off_speedup": one_off}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--turns", type=int, default=5, metavar="N", help="how many blocks each side gets")
    parser.add_argument("--json", action="store_true", help="a line of JSON for each problem, in place of the table")
    settings = parser.parse_args()
    if settings.turns < 1:
        parser.error("--turns must be at least 1")
    warnings.filterwarnings("ignore", "Sparse ")
    keep_freed_memory()
    torch.set_num_threads(ranvier.Engine().threads)

    if not settings.json:
        print(f"{'problem':52}{'Ranvier, µs':>12}{'oneDNN, µs':>12}{'PyTorch, µs':>13}{'speed-up':>10}{'one-off':>9}")
    for shape, zeros, lengths in itertools.product(SHAPES, ZEROS, ROW_LENGTHS):
        row = measure(shape, zeros, lengths, settings.turns)
        ours, onednn, pytorch = (row[key] * 1e6 for key in ("seconds", "onednn_seconds", "pytorch_seconds"))
        line = f"{row['name']:52}{ours:12.1f}{onednn:12.1f}{pytorch:13.1f}"
        line += f"{row['speedup']:10.2f}{row['one_off_speedup']:9.2f}"
        print(json.dumps(row) if settings.json else line, flush=True)


if __name__ == "__main__":
    main()
