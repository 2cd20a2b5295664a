#!/usr/bin/env python3
"""Measures convolution and matmul against oneDNN, and rewrites the figures of docs/performance.md and its chart."""

import argparse
import html
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BEGIN = "<!-- BEGIN figures: benchmarks/report.py rewrites this section -->"
END = "<!-- END figures -->"
MODELS = ("conv_resnet50", "conv_resnet18", "conv_mobilenet_v2", "conv_ssdlite")
THREADS = 2
LEAST_SPEEDUP = 0.95
FLOOR_RUNS = 5
# No library can be much faster than a problem that is this near its roofline.
ENOUGH_OF_CEILING = 0.9
LEAST_SCALING = 1.8
MOST_LAGGARDS = 20
COMPUTE_BOUND = (
    ("--conv", "mb16ic128oc128_ih28kh3ph1"),
    ("--conv", "mb16ic512oc256_ih28kh1"),
    ("--conv", "--dir=BWD_W", "mb16ic128oc128_ih28kh3ph1"),
    ("--matmul", "384x1024:1024x1024"),
)

# A line of `ranvier bench --json`, with the shape list that it came from under "set", and under "floor" the speed-up
# by which it is judged alone.
Result = dict[str, Any]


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


def run(settings: argparse.Namespace, arguments: Sequence[str], threads: int = THREADS) -> str:
    environment = {**os.environ, "RANVIER_NUM_THREADS": str(threads)}
    done = subprocess.run([settings.ranvier, *arguments], env=environment, stdout=subprocess.PIPE, encoding="utf-8")
    # With 1, each problem that failed says so in its own line.
    if done.returncode not in (0, 1):
        sys.exit(f"ranvier {arguments[0]} ended with status {done.returncode}, and nothing was written")
    return done.stdout


def bench(settings: argparse.Namespace, arguments: Sequence[str], threads: int = THREADS) -> list[Result]:
    output = run(settings, ["bench", "--json", f"--max-ms-per-prb={settings.max_ms_per_prb:g}", *arguments], threads)
    return [json.loads(line) for line in output.splitlines()]


def median_of(runs: Sequence[Result]) -> Result:
    """One problem's median figures, or its failure if any run failed."""
    for result in runs:
        if "error" in result:
            return result
    return {key: median(r[key] for r in runs) if isinstance(value, float) else value for key, value in runs[0].items()}


def measure_problems(
    settings: argparse.Namespace, row: Row, problems: Sequence[tuple[str, str]], runs: int
) -> list[Result]:
    arguments = ["--vs=onednn", *row.options]
    for name, problem in problems:
        arguments += ["--" + name.partition("_")[0], problem]
    measured = [bench(settings, arguments) for _ in range(runs if problems else 0)]
    return [{**median_of(results), "set": name} for (name, _), *results in zip(problems, *measured, strict=True)]


def lags(result: Result) -> bool:
    return "error" in result or (result["floor"] < LEAST_SPEEDUP and result["ceiling_share"] < ENOUGH_OF_CEILING)


def measure_row(settings: argparse.Namespace, row: Row) -> list[Result]:
    problems = []
    for name in row.sets:
        lines = (ROOT / "benchmarks/shapes" / name).read_text(encoding="utf-8").splitlines()
        problems += [(name, line) for line in lines if line.strip() and not line.startswith("#")][:: settings.every]
    results = measure_problems(settings, row, problems, settings.runs)
    for result in timed(results):
        result["floor"] = result["speedup"]
    # A low figure may be noise, so it is taken again. The means keep the first, since they would otherwise only rise.
    low = [i for i, result in enumerate(results) if lags(result) and settings.runs < FLOOR_RUNS]
    for i, again in zip(low, measure_problems(settings, row, [problems[i] for i in low], FLOOR_RUNS), strict=True):
        results[i] = again if "error" in again else {**results[i], "floor": again["speedup"]}
    return results


def measure(settings: argparse.Namespace) -> Measured:
    measured: Measured = {}
    for row in ROWS:
        print(row.title, file=sys.stderr)
        if row.only:
            measured[row] = [result for result in measured[FORWARD] if row.only(result["problem"])]
        else:
            measured[row] = measure_row(settings, row)
    return measured


def timed(results: Iterable[Result]) -> list[Result]:
    return [result for result in results if "error" not in result]


def mean(results: Iterable[Result], key: str) -> float:
    values = [result[key] for result in timed(results)]
    return geometric_mean(values) if values else 0.0


def is_met(row: Row, results: list[Result]) -> bool:
    return len(timed(results)) == len(results) and mean(results, "speedup") >= row.target


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def code(text: str) -> str:
    return "`" + text.replace("`", "'").replace("|", "\\|") + "`"


def table(heading: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [heading, ["---"] * len(heading), *lines])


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
    met = verdict(not any(map(lags, results)))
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


def laggards_table(measured: Measured) -> str:
    lines = []
    for result in sorted(distinct(measured), key=lambda result: result.get("floor", 0)):
        problem = code(f"{result['options']} {result['problem']}")
        if "error" in result:
            lines.append([problem, "failed", code(result["error"]), ""])
        elif lags(result):
            lines.append([problem, f"{result['floor']:.2f}", code(result["kernel"]), code(result["peer_kernel"])])
    if not lines:
        return "There are none."
    count = f"There are {len(lines)}"
    if len(lines) > MOST_LAGGARDS:
        count += ", of which these are the lowest; `--results=FILE` keeps them all"
    return f"{count}.\n\n" + table(["Problem", "Speed-up", "Kernel", "oneDNN's"], lines[:MOST_LAGGARDS])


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
    command = f"benchmarks/report.py --max-ms-per-prb={settings.max_ms_per_prb:g} --runs={settings.runs}"
    sampling = ""
    if settings.every > 1:
        command += f" --every={settings.every}"
        sampling = f" **This is a sample:** one problem in {settings.every} of each list."
    return "\n\n".join(
        [
            f"{sides}, in f32. `{command}` made these figures.{sampling}",
            f"![Speed-up over oneDNN]({settings.page.stem}.svg)",
            targets_table(measured),
            "Speed-ups and shares are geometric means over the lists in `benchmarks/shapes`. A share is the roofline's "
            "time over\nours, and can pass 100% where Winograd's method saves arithmetic.",
            "### Total times",
            "Milliseconds for each distinct layer of a set once: Ranvier against oneDNN, and the speed-up.",
            totals_table(measured),
            f"### Problems under {LEAST_SPEEDUP}",
            f"By the median of {FLOOR_RUNS} runs, leaving out any at {ENOUGH_OF_CEILING:.0%} of their ceiling.",
            laggards_table(measured),
            "### One thread against two",
            scaling_table(settings),
            "### Planning a new shape",
            "Geometric means, against the creation of oneDNN's primitive with its cache off.",
            planning_table(measured),
            "### The machine",
            f"```text\n{run(settings, ['info'])}```",
        ]
    )


def around_section(page: Path) -> tuple[str, str]:
    """What the page has before and after the figures, which go at its end if it has none yet."""
    text = page.read_text(encoding="utf-8") if page.exists() else "# Performance\n"
    if BEGIN not in text and END not in text:
        return text + "\n", "\n"
    before, _, rest = text.partition(BEGIN)
    if END not in rest:
        sys.exit(f"{page} needs the line {BEGIN} and, after it, {END}")
    return before, rest.partition(END)[2]


def write(path: Path, text: str) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--max-ms-per-prb", type=float, default=250, metavar="MS", help="the time for each problem")
    parser.add_argument("--runs", type=int, default=1, metavar="N", help="each problem gets the median of N runs")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take one problem in N from each list")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/performance.md", help="the chart goes beside it")
    parser.add_argument("--results", type=Path, metavar="FILE", help="also keep each problem's figures, as JSON lines")
    parser.add_argument("--ranvier", type=Path, default=ROOT / "build/release/bin/ranvier", help="the command")
    settings = parser.parse_args()
    if min(settings.max_ms_per_prb, settings.runs, settings.every) <= 0:
        parser.error("--max-ms-per-prb, --runs and --every must be above 0")
    if not settings.ranvier.is_file():
        parser.error(f"there is no {settings.ranvier}; run scripts/peers and scripts/build")
    settings.ranvier = settings.ranvier.resolve()
    for path in (settings.page, settings.results):
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")

    # What can be refused is tried before the long part.
    around_section(settings.page)
    sides = run(settings, ["bench", "--vs=onednn", "--max-ms-per-prb=1", "--matmul", "8x8:8x8"]).partition("\n")[0]
    measured = measure(settings)
    figures = section(settings, measured, sides)
    before, after = around_section(settings.page)
    write(settings.page, f"{before}{BEGIN}\n{figures}\n{END}{after}")
    write(settings.page.with_suffix(".svg"), chart(measured))
    if settings.results:
        write(settings.results, "".join(json.dumps(result) + "\n" for result in distinct(measured)))
    print(targets_table(measured))


if __name__ == "__main__":
    main()
