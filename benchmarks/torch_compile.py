"""Times torch.compile with Ranvier against eager PyTorch and Inductor, and rewrites the tables of docs/torch.md.

The sides of a model share a process and its threads, and take turns. Ranvier compiles first, so it pays for whatever
PyTorch warms up. It needs `scripts/peers --models`, and most of its time goes to Inductor's compiler:

    scripts/python benchmarks/torch_compile.py
"""

import argparse
import copy
import ctypes
import itertools
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import torch
from model_runtimes import process
from reporting import ROOT, THREADS, Result, Section, table, verdict, write
from torch.utils._pytree import tree_leaves
from torch_models import MODELS

BATCHES = {"inference": 1, "training": 8}
TARGETS = {"inference": 1.8, "training": 1.6}
BF16_TARGET = 0.9
# Relative L2 errors of a whole model's outputs.
F32_ERROR = 1e-4
BF16_ERROR_OVER_EAGERS = 2
BLOCK_SECONDS = 0.1
SECTION = Section("figures", "benchmarks/torch_compile.py")


class Side:
    def __init__(self, module: Any, inputs: Sequence[Any], *, bf16: bool = False, **how: Any) -> None:
        self.module = copy.deepcopy(module)
        self.function = torch.compile(self.module, fullgraph=True, **how) if how else self.module
        self.inputs = inputs
        self.bf16 = bf16
        self.gradients: list[Any] = []
        start = time.perf_counter()
        self.outputs = torch.cat([output.detach().float().flatten() for output in self.step()])
        self.first_seconds = time.perf_counter() - start

    def step(self) -> list[Any]:
        training = self.module.training
        with torch.set_grad_enabled(training), torch.autocast("cpu", enabled=self.bf16):
            outputs: list[Any] = tree_leaves(self.function(*self.inputs))
        if training:
            generator = torch.Generator().manual_seed(0)
            self.gradients = self.gradients or [torch.empty_like(y).normal_(generator=generator) for y in outputs]
            self.module.zero_grad()
            torch.autograd.backward(outputs, self.gradients)
        return outputs

    def seconds(self) -> float:
        times: list[float] = []
        while sum(times) < BLOCK_SECONDS:
            start = time.perf_counter()
            self.step()
            times.append(time.perf_counter() - start)
        return median(times)

    def error(self, reference: "Side") -> float:
        return float((self.outputs - reference.outputs).norm() / reference.outputs.norm())


def every_tenth() -> Callable[[Any], bool]:
    """Of the ops that compute something."""
    count = itertools.count(1)
    return lambda node: not node.target.is_view and next(count) % 10 == 0


def take_turns(sides: dict[str, Side], rounds: int) -> dict[str, float]:
    """Ranvier's seconds, and how many times as long each other side takes."""
    times = [{name: side.seconds() for name, side in sides.items()} for _ in range(rounds)]
    ratios = {name: median(turn[name] / turn["ranvier"] for turn in times) for name in sides}
    return ratios | {"ranvier": median(turn["ranvier"] for turn in times)}


def check(sides: dict[str, Side], module: Any, inputs: Sequence[Any]) -> None:
    eager = sides["eager"]
    if module.training and Side(module, inputs).error(eager) > 0:
        return  # It has dropout. tests/python/test_torch_models.py compares it without.
    for name, side in sides.items():
        if side.bf16 and module.training:
            continue  # Eager's own bf16, the yardstick, takes minutes without hardware for it.
        bound = BF16_ERROR_OVER_EAGERS * Side(module, inputs, bf16=True).error(eager) if side.bf16 else F32_ERROR
        if not side.error(eager) <= bound:
            sys.exit(f"{name}: the outputs differ from eager's by {side.error(eager):.2g}, which is over {bound:.2g}")


def measure(name: str, mode: str, settings: argparse.Namespace) -> Result:
    torch.set_num_threads(settings.threads)
    training = mode == "training"
    module, inputs = MODELS[name].module(training=training), MODELS[name].inputs(BATCHES[mode])
    rounds = settings.rounds * (1 if training else 5)
    options = {"freeze": True}
    sides = {"eager": Side(module, inputs), "ranvier": Side(module, inputs, backend="ranvier", options=options)}
    as_installed = take_turns(sides, rounds)["eager"]

    # From here on the heap is kept, which spares the peers their page faults.
    most_mappings, trim_threshold = -4, -1
    ctypes.CDLL(None).mallopt(most_mappings, 0)
    ctypes.CDLL(None).mallopt(trim_threshold, -1)
    sides["bf16"] = Side(module, inputs, bf16=True, backend="ranvier", options=options)
    if not training:
        sides["live"] = Side(module, inputs, backend="ranvier")
    if name == "ResNet-50":
        sides["tenth"] = Side(module, inputs, backend="ranvier", options=options | {"leave_to_pytorch": every_tenth()})
    if settings.inductor:
        # Dynamo reads the setting too, so it is not enough as an option.
        torch._inductor.config.freezing = not training
        sides["inductor"] = Side(module, inputs, backend="inductor")
    check(sides, module, inputs)
    for side in sides.values():
        side.step()
    compiling = {f"{key}_compile": sides[key].first_seconds for key in ("ranvier", "inductor") if key in sides}
    return {"model": name, "mode": mode, "as_installed": as_installed, **take_turns(sides, rounds), **compiling}


def report(results: Sequence[Result], mode: str) -> str:
    def cells(figure: Callable[[Callable[[Result], float]], float]) -> list[str]:
        columns: list[Callable[[Result], float]] = [
            lambda r: r["eager"],
            lambda r: r["as_installed"],
            lambda r: r["inductor"],
            lambda r: 1 / r["bf16"],
        ]
        columns += [lambda r: r["eager"] / r["live"]] * (mode == "inference")
        return [f"{figure(column):.2f}" for column in columns]

    lines = [
        [
            r["model"],
            f"{r['ranvier'] * 1e3:,.{1 if mode == 'inference' else 0}f}",
            *cells(lambda column, r=r: column(r)),  # type: ignore[misc]
            f"{r['ranvier_compile']:.0f} / {r['inductor_compile']:.0f}",
        ]
        for r in results
    ]
    lines.append(["Geometric mean", "", *cells(lambda column: geometric_mean(map(column, results))), ""])
    heading = ["Model", "ms", "Over eager", "With glibc's defaults", "Over Inductor", "Autocast over f32"]
    heading += ["Over eager, not frozen"] * (mode == "inference") + ["First call, s: Ranvier / Inductor"]
    tenth = next(r["eager"] / r["tenth"] for r in results if "tenth" in r)
    goals = {
        f"{TARGETS[mode]} times eager": geometric_mean(r["eager"] for r in results) >= TARGETS[mode],
        f"bf16 at {BF16_TARGET} of f32": geometric_mean(1 / r["bf16"] for r in results) >= BF16_TARGET,
        "no model slower than under Inductor": all(r["inductor"] >= 1 for r in results),
        "each compiled sooner": all(r["ranvier_compile"] < r["inductor_compile"] for r in results),
    }
    return (
        f"### {mode.capitalize()}, at batch {BATCHES[mode]}\n\n{table(heading, lines)}\n\n"
        f"Targets: {'; '.join(f'{goal}, {verdict(met)}' for goal, met in goals.items())}.\n"
        f"With every tenth op left to PyTorch, ResNet-50 runs at {tenth:.2f} times eager's speed."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--modes", nargs="+", choices=BATCHES, default=list(BATCHES))
    parser.add_argument("--threads", type=int, default=THREADS)
    parser.add_argument("--rounds", type=int, default=3, help="of training; inference has five times as many")
    parser.add_argument("--inductor", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument(
        "--results", type=Path, metavar="FILE", help="keeps each figure, and replaces those taken again"
    )
    parser.add_argument("--page", type=Path, default=ROOT / "docs/torch.md", help="rewritten once all are measured")
    settings = parser.parse_args()
    if min(settings.threads, settings.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")

    kept = json.loads(settings.results.read_bytes()) if settings.results and settings.results.exists() else []
    results = {(result["model"], result["mode"]): result for result in kept}
    with tempfile.TemporaryDirectory() as cache:
        # Inductor starts with an empty cache, and keeps what one model can pass to the next, such as its headers.
        os.environ |= {"TORCHINDUCTOR_CACHE_DIR": cache, "RANVIER_STRICT": "1"}
        os.environ.pop("RANVIER_NUM_THREADS", None)
        for mode, name in itertools.product(settings.modes, settings.models):
            with process() as fresh:
                results[name, mode] = fresh.submit(measure, name, mode, settings).result()
            print(*(f"{k}={v:.3g}" if isinstance(v, float) else v for k, v in results[name, mode].items()), flush=True)
            if settings.results:
                write(settings.results, json.dumps(list(results.values())))
    if all("inductor" in results.get(key, {}) for key in itertools.product(MODELS, BATCHES)):
        tables = (report([results[name, mode] for name in MODELS], mode) for mode in BATCHES)
        SECTION.rewrite(settings.page, "\n\n".join(tables))


if __name__ == "__main__":
    main()
