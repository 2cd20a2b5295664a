"""Measures whole models against other runtimes, and rewrites the figures of docs/models.md.

It needs `scripts/peers --models`, and the files that benchmarks/models.py makes.
"""

import argparse
import importlib.metadata
import json
import platform
import random
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean, median, quantiles
from typing import Any

import model_runtimes as runtimes
import numpy as np
from model_cases import MAIN_CASES, MODEL_FOLDER, OTHER_CASES, Case
from numpy.typing import NDArray
from reporting import ROOT, THREADS, Section, table, verdict, write

OURS, DIRECT, PEER = "Ranvier", "Ranvier, direct", "ONNX Runtime"
OTHER_PEERS = ["OpenVINO", "ncnn"]
MOST_ERROR = 1e-4
# A peer that is further than this from ONNX Runtime has not run the same model.
MOST_PEER_ERROR = 1e-2
LEAST_MEAN, LEAST_SPEEDUP = 1.3, 1.05
MOST_FIRST_RUN = 1.1
BLOCK_SECONDS = 0.15
LOADS = 3
SIZES = 1000
SWEEPS = [
    (Case("MobileNetV2", "mobilenet_v2", (256, 256)), "automatic"),
    (Case("ResNet-18, direct", "resnet18", (160, 160)), "direct"),
    (Case("ResNet-18", "resnet18", (160, 160)), "automatic"),
    (Case("MiniLM", "minilm", (1, 192)), "automatic"),
]

Figures = dict[str, Any]


def relative_error(found: Sequence[NDArray[Any]], expected: Sequence[NDArray[Any]]) -> float:
    """The largest difference within any output, over that output's largest magnitude."""
    if [output.size for output in found] != [output.size for output in expected]:
        return float("inf")
    pairs = zip(found, expected, strict=True)
    return float(np.max([np.abs(a.ravel() - b.ravel()).max() / np.abs(b).max() for a, b in pairs]))


def measure_speed(path: Path, case: Case, peers: Sequence[str], rounds: int) -> Figures:
    """Each runtime's error, and the seconds of each of its blocks. They take turns."""
    errors: dict[str, float] = {}
    with ExitStack() as stack:
        processes = {name: stack.enter_context(runtimes.process()) for name in (PEER, OURS, *peers)}
        expected = processes[PEER].submit(runtimes.load, PEER, path, case).result()
        for name in (OURS, *peers):
            try:
                errors[name] = relative_error(
                    processes[name].submit(runtimes.load, name, path, case).result(), expected
                )
            except Exception as error:
                if name == OURS:
                    raise
                print(f"{name} cannot run {case.title}: {error}", file=sys.stderr)
        timed = [OURS, PEER, *(name for name in peers if errors.get(name, np.inf) <= MOST_PEER_ERROR)]
        seconds: dict[str, list[float]] = {name: [] for name in timed}
        for name in timed * rounds:
            seconds[name].append(processes[name].submit(runtimes.time_block, BLOCK_SECONDS).result())
    return {"errors": errors, "seconds": seconds}


def measure_loading(path: Path, case: Case) -> Figures:
    costs: dict[str, list[tuple[float, int]]] = {PEER: [], DIRECT: []}
    if not case.reads_text:
        costs[OURS] = []
    for name in list(costs) * LOADS:
        with runtimes.process() as process:
            costs[name].append(process.submit(runtimes.cost_of_loading, name, path, case).result())
    return {name: [median(figure) for figure in zip(*runs, strict=True)] for name, runs in costs.items()}


def measure_sizes(path: Path, case: Case, conv_algorithm: str) -> Figures:
    most = case.size[1]
    if case.reads_text:
        sizes = [(texts, tokens) for texts in range(1, most) for tokens in range(1, (most - 1) // texts + 1)]
    else:
        sizes = [(height, width) for height in range(64, most) for width in range(64, most)]
    with runtimes.process() as process:
        sample = random.Random(0).sample(sizes, SIZES)
        return process.submit(runtimes.sweep_sizes, path, case, sample, conv_algorithm).result()


def speedup(figures: Figures, peer: str) -> float:
    seconds = figures["seconds"]
    return float(median(theirs / ours for theirs, ours in zip(seconds[peer], seconds[OURS], strict=True)))


def speed_table(results: dict[str, Figures], cases: Sequence[Case], peers: Sequence[str]) -> str:
    def cell(figures: Figures, name: str) -> str:
        if name not in figures["seconds"]:
            return "differs" if name in figures["errors"] else "cannot run it"
        text = f"{1e3 * median(figures['seconds'][name]):.3g}"
        return text if name == OURS else f"{text} ({speedup(figures, name):.2f})"

    lines = []
    for case in cases:
        figures = results[f"speed: {case.title}"]
        lines.append([case.title, *(cell(figures, name) for name in (OURS, *peers)), f"{figures['errors'][OURS]:.1e}"])
    return table(["Model", OURS, *peers, "Error"], lines)


def loading_table(results: dict[str, Figures]) -> str:
    lines = []
    for case in MAIN_CASES:
        figures = results[f"loading: {case.title}"]
        costs = [figures.get(name) for name in (PEER, DIRECT, OURS)]
        lines.append(
            [case.title]
            + [f"{cost[1] / 1e6:.0f}" if cost else "" for cost in costs]
            + [f"{cost[0] * 1e3:.0f}" if cost else "" for cost in costs]
        )
    columns = [f"{name}, {unit}" for unit in ("MB", "ms") for name in (PEER, "`direct`", "Default")]
    return table(["Model", *columns], lines)


def first_run_ratios(figures: Figures) -> list[float]:
    return [first / repeat for first, repeat in figures["times"]]


def sizes_table(results: dict[str, Figures]) -> str:
    lines = []
    for case, _ in SWEEPS:
        figures = results[f"sizes: {case.title}"]
        ratios = first_run_ratios(figures)
        deciles = quantiles(ratios, n=10)
        first, repeat = (sum(times) for times in zip(*figures["times"], strict=True))
        memory = [
            f"{figures['at_largest'][part] / 1e6:.1f} → {figures['at_end'][part] / 1e6:.1f}"
            for part in ("weights", "arena", "resident")
        ]
        spread = f"{deciles[0]:.2f} to {deciles[-1]:.2f}"
        lines.append([case.title, f"{median(ratios):.3f}", spread, f"{first / repeat:.3f}", *memory])
    heading = [
        "Model",
        "First run over repeat: median",
        "Middle 80%",
        "In total",
        "Weights, MB",
        "Arena, MB",
        "Resident, MB",
    ]
    return table(heading, lines)


def goals_table(results: dict[str, Figures]) -> str:
    speeds = [results[f"speed: {case.title}"] for case in MAIN_CASES]
    speedups = [speedup(figures, PEER) for figures in speeds]
    loads = [results[f"loading: {case.title}"] for case in MAIN_CASES]
    sweeps = {case.title: results[f"sizes: {case.title}"] for case, _ in SWEEPS}
    growth = {name: sweep["at_end"]["resident"] / sweep["at_largest"]["resident"] for name, sweep in sweeps.items()}

    def at_most(goal: str, figures: Sequence[float], most: float, style: str = ".2f") -> list[str]:
        worst = float(np.max(figures))
        return [goal, f"at most {most:{style}}", f"{worst:{style}}", verdict(worst <= most)]

    def at_least(goal: str, figure: float, least: float) -> list[str]:
        return [goal, f"at least {least:.2f}", f"{figure:.2f}", verdict(figure >= least)]

    lines = [
        at_most("Relative error, worst", [figures["errors"][OURS] for figures in speeds], MOST_ERROR, ".0e"),
        at_least("Speed-up over ONNX Runtime, geometric mean", geometric_mean(speedups), LEAST_MEAN),
        at_least("Speed-up over ONNX Runtime, lowest", min(speedups), LEAST_SPEEDUP),
        at_most("Peak memory with `direct`, over ONNX Runtime's, worst", [f[DIRECT][1] / f[PEER][1] for f in loads], 1),
        at_most("Load time with `direct`, over ONNX Runtime's, worst", [f[DIRECT][0] / f[PEER][0] for f in loads], 1),
        at_most(
            "First run at a size over a repeat, worst median",
            [median(first_run_ratios(f)) for f in sweeps.values()],
            MOST_FIRST_RUN,
        ),
        *(
            at_most(f"Memory after all sizes over the largest alone: {name}", [ratio], 1.1)
            for name, ratio in growth.items()
        ),
    ]
    return table(["Goal", "Target", "Measured", ""], lines)


def describe_setting() -> str:
    lines = Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines()
    cpu = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    import ranvier

    versions = ", ".join(
        f"{name} {importlib.metadata.version(name.lower().replace(' ', ''))}" for name in (PEER, *OTHER_PEERS)
    )
    return f"{cpu} ({ranvier.Engine().isa}), {THREADS} threads, batch 1; {versions}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--models", type=Path, default=MODEL_FOLDER, metavar="FOLDER", help="where they were made")
    parser.add_argument("--rounds", type=int, default=15, metavar="N", help="the turns that each runtime takes")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/models.md", help="written once all is measured")
    parser.add_argument("--results", type=Path, metavar="FILE", help="keeps figures as JSON, and skips those it has")
    parser.add_argument("--only", default="", metavar="TEXT", help="measure only what has this in its name")
    settings = parser.parse_args()
    if settings.rounds < 1:
        parser.error("--rounds must be above 0")
    for path in (settings.page, settings.results):
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")

    work: list[tuple[str, Callable[..., Figures], Case, tuple[Any, ...]]] = [
        *(("speed", measure_speed, case, (OTHER_PEERS, settings.rounds)) for case in MAIN_CASES),
        *(("speed", measure_speed, case, ([], settings.rounds)) for case in OTHER_CASES),
        *(("loading", measure_loading, case, ()) for case in MAIN_CASES),
        *(("sizes", measure_sizes, case, (algorithm,)) for case, algorithm in SWEEPS),
    ]
    kept = settings.results and settings.results.exists()
    results: dict[str, Figures] = json.loads(settings.results.read_text(encoding="utf-8")) if kept else {}
    for kind, measure, case, arguments in work:
        name, path = f"{kind}: {case.title}", settings.models / f"{case.model}.onnx"
        if name in results or settings.only not in f"{name}.":
            continue
        if not path.is_file():
            sys.exit(f"there is no {path}; run benchmarks/models.py")
        results[name] = measure(path, case, *arguments)
        print(name, flush=True)
        if settings.results:
            write(settings.results, json.dumps(results))
    if missing := len(work) - len(results):
        print(f"{missing} measurements are missing, so {settings.page} is left as it is")
        return

    sections = {
        "goals": f"{describe_setting()}\n\n{goals_table(results)}",
        "speed": speed_table(results, MAIN_CASES, [PEER, *OTHER_PEERS]),
        "other models": speed_table(results, OTHER_CASES, [PEER]),
        "loading": loading_table(results),
        "sizes": sizes_table(results),
    }
    for name, text in sections.items():
        Section(name, "benchmarks/report_models.py").rewrite(settings.page, text)


if __name__ == "__main__":
    main()
