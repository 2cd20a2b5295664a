#!/usr/bin/env python3
"""Measures convolution and matmul against oneDNN, and rewrites the figures of docs/performance.md and its chart."""

import argparse
import html
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

from reporting import (
    ENOUGH_OF_CEILING,
    FLOOR_RUNS,
    THREADS,
    Result,
    Section,
    argument_parser,
    bench,
    code,
    describe_sides,
    keep_results,
    laggards_table,
    lags,
    mean,
    measure_against_onednn,
    median_of,
    parse_settings,
    problems_in,
    provenance,
    run,
    table,
    timed,
    verdict,
    write,
)

FIGURES = Section("figures", "benchmarks/report.py")
MODELS = ("conv_resnet50", "conv_resnet18", "conv_mobilenet_v2", "conv_ssdlite")
LEAST_SPEEDUP = 0.95
LEAST_SCALING = 1.8
COMPUTE_BOUND = (
    ("--conv", "mb16ic128oc128_ih28kh3ph1"),
    ("--conv", "mb16ic512oc256_ih28kh1"),
    ("--conv", "--dir=BWD_W", "mb16ic128oc128_ih28kh3ph1"),
    ("--matmul", "384x1024:1024x1024"),
)


@dataclass(frozen=True)
class Row:
    title: str
    target: float
    sets: tuple[str, ...]
    options: tuple[str, ...] = ()
    # Picks some problems out of another row's measurements.
    only: Callable[[str], bool] | None = None


def is_dense_3x3(problem: str) -> bool:
    keys = {key: int(value) for key, value in re.findall(r"([a-z]+)(\d+)", problem.partition("n")[0])}
    defaults = {"g": 1, "sh": 1, "sw": 1, "dh": 0, "dw": 0}
    return keys.get("kh") == keys.get("kw", 3) == 3 and all(keys.get(key, at) == at for key, at in defaults.items())


FORWARD = Row("Model sets, forward, batch 1", 1.35, MODELS, ("--dir=FWD_I", "--mb=1"))
ROWS = (
    FORWARD,
    replace(FORWARD, title="Their dense 3x3 stride-1 layers", target=2.0, only=is_dense_3x3),
    Row("Model sets, data gradient, batch 16", 1.25, MODELS, ("--dir=BWD_D", "--mb=16")),
    Row("Model sets, weight gradient, batch 16", 1.4, MODELS, ("--dir=BWD_W", "--mb=16")),
    Row("conv_cliffs and deconv, forward", 1.5, ("conv_cliffs", "deconv"), ("--dir=FWD_I",)),
    Row("conv_cliffs and deconv, data gradient", 1.5, ("conv_cliffs", "deconv"), ("--dir=BWD_D",)),
    Row("conv_cliffs and deconv, weight gradient", 1.5, ("conv_cliffs", "deconv"), ("--dir=BWD_W",)),
    Row("Matmul", 1.15, ("matmul",)),
    Row("Model sets, forward, channels-first", 1.8, MODELS, (*FORWARD.options, "--stag=abx", "--dtag=abx")),
)
Measured = dict[Row, list[Result]]


def measure_row(settings: argparse.Namespace, row: Row) -> list[Result]:
    problems = []
    for name in row.sets:
        problems += problems_in(settings, name, ["--" + name.partition("_")[0], *row.options])
    return measure_against_onednn(settings, problems, LEAST_SPEEDUP)


def measure(settings: argparse.Namespace) -> Measured:
    measured: Measured = {}
    for row in ROWS:
        print(row.title, file=sys.stderr)
        if row.only:
            measured[row] = [result for result in measured[FORWARD] if row.only(result["problem"])]
        else:
            measured[row] = measure_row(settings, row)
    return measured


def is_met(row: Row, results: list[Result]) -> bool:
    return len(timed(results)) == len(results) and mean(results, "speedup") >= row.target


def distinct(measured: Measured) -> list[Result]:
    return [result for row, results in measured.items() if not row.only for result in results]


def targets_table(measured: Measured) -> str:
    lines = []
    for row, results in measured.items():
        figures = ["", "", "", "not measured"]
        if timed(results):
            figures = [
                f"{mean(results, 'speedup'):.2f}",
                f"{min(result['floor'] for result in timed(results)):.2f}",
                f"{mean(results, 'ceiling_share'):.0%}",
                verdict(is_met(row, results)),
            ]
        lines.append([row.title, str(len(results)), f"{row.target:.2f}", *figures])
    results = distinct(measured)
    lowest = min(result.get("floor", 0) for result in results)
    met = verdict(not any(lags(result, LEAST_SPEEDUP) for result in results))
    lines.append(["Any single problem", str(len(results)), f"{LEAST_SPEEDUP:.2f}", "", f"{lowest:.2f}", "", met])
    return table(["Problems", "Count", "Target", "Speed-up", "Lowest", "Share of the ceiling", "Result"], lines)


def totals_table(measured: Measured) -> str:
    def total(results: list[Result], name: str) -> str:
        own = [result for result in results if result["set"] == name]
        if len(timed(own)) < len(own):
            return "failed"
        ours, theirs = (1e3 * sum(result[key] for result in own) for key in ("seconds", "peer_seconds"))
        return f"{ours:.2f} against {theirs:.2f} ({theirs / ours:.2f})"

    rows = [row for row in ROWS if row.sets == MODELS and not row.only]
    heading = ["Set", *(row.title.removeprefix("Model sets, ").capitalize() for row in rows)]
    return table(heading, ([code(name), *(total(measured[row], name) for row in rows)] for name in MODELS))


def scaling_table(settings: argparse.Namespace) -> str:
    lines = []
    for problem in COMPUTE_BOUND:
        # The two take turns, so that both meet the same machine.
        turns = [[bench(settings, problem, threads)[0] for threads in (1, THREADS)] for _ in range(3 * settings.runs)]
        one, two = (median_of(side).get("seconds") for side in zip(*turns, strict=True))
        figures = ["", "", "", "**failed**"]
        if one and two:
            figures = [f"{one * 1e3:.2f}", f"{two * 1e3:.2f}", f"{one / two:.2f}", verdict(one / two >= LEAST_SCALING)]
        lines.append([code(" ".join(problem)), *figures])
    return table(["Problem", "One thread, ms", "Two threads, ms", "Ratio", f"Target {LEAST_SCALING}"], lines)


def planning_table(measured: Measured) -> str:
    lines = []
    for row, results in measured.items():
        if timed(results) and not row.only:
            ours, theirs = (1e6 * mean(results, key) for key in ("create_seconds", "peer_create_seconds"))
            lines.append([row.title, f"{ours:.1f}", f"{theirs:.0f}", f"{theirs / ours:.0f}"])
    return table(["Problems", "Ranvier, µs", "oneDNN, µs", "Ratio"], lines)


def chart(measured: Measured) -> str:
    left, width, pitch, top = 270, 420, 28, 40
    scale = width / max(max(row.target, mean(results, "speedup")) for row, results in measured.items())
    bottom = top + pitch * len(measured)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {left + width + 60} {bottom + 28}" '
        f'width="{left + width + 60}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="22" font-weight="bold">Speed-up over oneDNN, by geometric mean. '
        "A black mark is the target; orange bars miss it.</text>",
    ]
    for i, (row, results) in enumerate(measured.items()):
        y, speedup = top + pitch * i, mean(results, "speedup")
        colour = "#3b7dbf" if is_met(row, results) else "#e39a3b"
        parts += [
            f'<text x="{left - 8}" y="{y + 15}" text-anchor="end">{html.escape(row.title)}</text>',
            f'<rect x="{left}" y="{y}" width="{speedup * scale:.1f}" height="20" fill="{colour}"/>',
            f'<path d="M{left + row.target * scale:.1f} {y - 2}v24" stroke="black" stroke-width="2"/>',
            f'<text x="{left + max(speedup, row.target) * scale + 6:.1f}" y="{y + 15}">'
            f"{f'{speedup:.2f}' if speedup else 'none'}</text>",
        ]
    parts += [
        f'<path d="M{left + scale:.1f} {top - 6}V{bottom}" stroke="#555" stroke-dasharray="3 3"/>',
        f'<text x="{left + scale:.1f}" y="{bottom + 16}" text-anchor="middle">oneDNN</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)


def section(settings: argparse.Namespace, measured: Measured, sides: str) -> str:
    return "\n\n".join(
        [
            provenance(settings, sides, "benchmarks/report.py"),
            f"![Speed-up over oneDNN]({settings.page.stem}.svg)",
            targets_table(measured),
            "Speed-ups and shares are geometric means over the lists in `benchmarks/shapes`. A share is the roofline's "
            "time over\nours, and can pass 100% where Winograd's method saves arithmetic.",
            "### Total times",
            "Milliseconds for each distinct layer of a set once: Ranvier against oneDNN, and the speed-up.",
            totals_table(measured),
            f"### Problems under {LEAST_SPEEDUP}",
            f"By the median of {FLOOR_RUNS} runs, leaving out any at {ENOUGH_OF_CEILING:.0%} of their ceiling.",
            laggards_table(distinct(measured), LEAST_SPEEDUP),
            "### One thread against two",
            scaling_table(settings),
            "### Planning a new shape",
            "Geometric means, against the creation of oneDNN's primitive with its cache off.",
            planning_table(measured),
            "### The machine",
            f"```text\n{run(settings, ['info'])}```",
        ]
    )


def main() -> None:
    settings = parse_settings(argument_parser(__doc__))
    # What can be refused is tried before the long part.
    FIGURES.around(settings.page)
    sides = describe_sides(settings)
    measured = measure(settings)
    FIGURES.rewrite(settings.page, section(settings, measured, sides))
    write(settings.page.with_suffix(".svg"), chart(measured))
    keep_results(settings, distinct(measured))
    print(targets_table(measured))


if __name__ == "__main__":
    main()
