"""Times the ops that oneDNN lacks against PyTorch eager. After scripts/peers and scripts/test:

    scripts/python benchmarks/ops_vs_pytorch.py [FAMILY...] [--only TEXT]

A family is a module of benchmarks/torch_cases. Both sides allocate their results, on the same number of threads. They
take turns in short blocks, and a speed-up is the median ratio of the pairs.
"""

import argparse
import ctypes
import importlib
import json
import os
import pkgutil
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# OpenMP's threads spin through the gaps inside PyTorch's blocks, and are asleep before ours begin.
os.environ.update(KMP_BLOCKTIME="2", GOMP_SPINCOUNT="30000")

import torch
import torch_cases

import ranvier

WARM_UP_SECONDS = 0.003
BLOCK_SECONDS = 0.006
REST_SECONDS = 0.004
TOLERANCE = 1e-4


def keep_freed_memory() -> None:
    """Otherwise glibc returns large blocks to the system, and PyTorch pays for new pages on every call."""
    trim_threshold, mmap_max = -1, -4
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_max, 0)


def calls_for(run: Callable[[], Any], seconds: float) -> list[float]:
    times: list[float] = []
    end = (before := time.perf_counter()) + seconds
    while not times or before < end:
        run()
        times.append((now := time.perf_counter()) - before)
        before = now
    return times


def block(run: Callable[[], Any]) -> float:
    calls_for(run, WARM_UP_SECONDS)
    seconds = statistics.median(calls_for(run, BLOCK_SECONDS))
    time.sleep(REST_SECONDS)
    return seconds


def tensors_of(result: Any) -> list[torch.Tensor]:
    if isinstance(result, tuple | list):
        return [tensor for item in result for tensor in tensors_of(item)]
    return [torch.from_dlpack(result) if isinstance(result, ranvier.Tensor) else result.detach()]


def require_agreement(case: torch_cases.Case) -> None:
    for ours, theirs in zip(tensors_of(case.ours()), tensors_of(case.theirs()), strict=False):
        error = (ours.double().reshape(theirs.shape) - theirs.double()).norm()
        if not error <= TOLERANCE * theirs.double().norm():
            sys.exit(f"{case.name}: the two sides disagree, by {error / theirs.double().norm():.2g} of the result")


def main() -> None:
    families = [module.name for module in pkgutil.iter_modules(torch_cases.__path__)]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"from {', '.join(families)}; by default all")
    parser.add_argument("--only", default="", metavar="TEXT", help="the cases whose names hold this")
    parser.add_argument("--pairs", type=int, default=3, metavar="N", help="how many blocks each side gets")
    parser.add_argument("--results", type=Path, metavar="FILE", help="also keep the figures, as JSON lines")
    settings = parser.parse_args()
    if unknown := set(settings.families) - set(families):
        parser.error(f"there is no family {', '.join(sorted(unknown))}")
    if settings.pairs < 1:
        parser.error("--pairs must be at least 1")
    keep_freed_memory()
    torch.manual_seed(0)
    torch.set_num_threads(ranvier.Engine().threads)

    results = []
    print(f"{'call':64}{'Ranvier, µs':>12}{'PyTorch, µs':>13}{'speed-up':>10}")
    for family in settings.families or families:
        for case in importlib.import_module(f"torch_cases.{family}").cases():
            if settings.only not in case.name:
                continue
            if case.comparable:
                require_agreement(case)
            pairs = [(block(case.ours), block(case.theirs)) for _ in range(settings.pairs)]
            ours, theirs = map(statistics.median, zip(*pairs, strict=True))
            speedup = statistics.median(peer / own for own, peer in pairs)
            figures = {"seconds": ours, "peer_seconds": theirs, "speedup": speedup}
            results.append({"family": family, "name": case.name, **figures})
            print(f"{case.name:64}{ours * 1e6:12.1f}{theirs * 1e6:13.1f}{speedup:10.2f}", flush=True)
    if speedups := [result["speedup"] for result in results]:
        print(f"geometric mean {statistics.geometric_mean(speedups):.2f}, lowest {min(speedups):.2f}")
    if settings.results:
        settings.results.write_text("".join(json.dumps(result) + "\n" for result in results), encoding="utf-8")


if __name__ == "__main__":
    main()
