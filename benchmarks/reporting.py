"""What the reports share: running `ranvier bench`, judging its results, and rewriting part of a page."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
THREADS = 2
FLOOR_RUNS = 5
# No library can be much faster than a problem that is this near its roofline.
ENOUGH_OF_CEILING = 0.9
MOST_LAGGARDS = 20

# A line of `ranvier bench --json`, with the shape list that it came from under "set", and under "floor" the speed-up
# by which it is judged alone.
Result = dict[str, Any]


def argument_parser(description: str | None, milliseconds: float = 250) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument(
        "--max-ms-per-prb", type=float, default=milliseconds, metavar="MS", help="the time for each problem"
    )
    parser.add_argument("--runs", type=int, default=1, metavar="N", help="each problem gets the median of N runs")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take one problem in N from each list")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/performance.md", help="any chart goes beside it")
    parser.add_argument("--results", type=Path, metavar="FILE", help="also keep each problem's figures, as JSON lines")
    parser.add_argument("--ranvier", type=Path, default=ROOT / "build/release/bin/ranvier", help="the command")
    return parser


def parse_settings(parser: argparse.ArgumentParser) -> argparse.Namespace:
    settings = parser.parse_args()
    if min(settings.max_ms_per_prb, settings.runs, settings.every) <= 0:
        parser.error("--max-ms-per-prb, --runs and --every must be above 0")
    if not settings.ranvier.is_file():
        parser.error(f"there is no {settings.ranvier}; run scripts/peers and scripts/build")
    settings.ranvier = settings.ranvier.resolve()
    for path in (settings.page, settings.results):
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    return settings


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


def describe_sides(settings: argparse.Namespace) -> str:
    return run(settings, ["bench", "--vs=onednn", "--max-ms-per-prb=1", "--matmul", "8x8:8x8"]).partition("\n")[0]


def problems_in(settings: argparse.Namespace, name: str, options: Sequence[str] = ()) -> list[Result]:
    """Those of a list in benchmarks/shapes, as results that have no figures yet."""
    listed = bench(settings, ["--mode=L", *options, f"--batch={ROOT / 'benchmarks/shapes' / name}"])
    return [{**problem, "set": name} for problem in listed[:: settings.every]]


def measure_problems(settings: argparse.Namespace, peer: str, problems: Sequence[Result], runs: int) -> list[Result]:
    arguments = [f"--vs={peer}"]
    for problem in problems:
        arguments += ["--reset", *problem["options"].split(), problem["problem"]]
    measured = [bench(settings, arguments) for _ in range(runs if problems else 0)]
    return [
        {**median_of(results), "set": problem["set"]} for problem, *results in zip(problems, *measured, strict=True)
    ]


def lags(result: Result, least: float) -> bool:
    return "error" in result or (result["floor"] < least and result["ceiling_share"] < ENOUGH_OF_CEILING)


def measure_against_onednn(settings: argparse.Namespace, problems: Sequence[Result], least: float) -> list[Result]:
    results = measure_problems(settings, "onednn", problems, settings.runs)
    for result in timed(results):
        result["floor"] = result["speedup"]
    # A low figure may be noise, so it is taken again. The means keep the first, since they would otherwise only rise.
    low = [i for i, result in enumerate(results) if lags(result, least) and settings.runs < FLOOR_RUNS]
    for i, again in zip(low, measure_problems(settings, "onednn", [problems[i] for i in low], FLOOR_RUNS), strict=True):
        results[i] = again if "error" in again else {**results[i], "floor": again["speedup"]}
    return results


def timed(results: Iterable[Result]) -> list[Result]:
    return [result for result in results if "error" not in result]


def mean(results: Iterable[Result], key: str) -> float:
    values = [result[key] for result in timed(results)]
    return geometric_mean(values) if values else 0.0


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def code(text: str) -> str:
    return "`" + text.replace("`", "'").replace("|", "\\|") + "`"


def table(heading: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [heading, ["---"] * len(heading), *lines])


def laggards_table(results: Iterable[Result], least: float) -> str:
    lines = []
    for result in sorted(results, key=lambda result: result.get("floor", 0)):
        problem = code(f"{result['options']} {result['problem']}")
        if "error" in result:
            lines.append([problem, "failed", code(result["error"]), ""])
        elif lags(result, least):
            lines.append([problem, f"{result['floor']:.2f}", code(result["kernel"]), code(result["peer_kernel"])])
    if not lines:
        return "There are none."
    count = f"There are {len(lines)}" if len(lines) > 1 else "There is one"
    if len(lines) > MOST_LAGGARDS:
        count += ", of which these are the lowest; `--results=FILE` keeps them all"
    return f"{count}.\n\n" + table(["Problem", "Speed-up", "Kernel", "oneDNN's"], lines[:MOST_LAGGARDS])


def provenance(settings: argparse.Namespace, sides: str, script: str, types: str = "in f32") -> str:
    command = f"{script} --max-ms-per-prb={settings.max_ms_per_prb:g} --runs={settings.runs}"
    sampling = ""
    if settings.every > 1:
        command += f" --every={settings.every}"
        sampling = f" **This is a sample:** one problem in {settings.every} of each list."
    return f"{sides}, {types}. `{command}` made these figures.{sampling}"


def write(path: Path, text: str) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def keep_results(settings: argparse.Namespace, results: Iterable[Result]) -> None:
    if settings.results:
        write(settings.results, "".join(json.dumps(result) + "\n" for result in results))


@dataclass(frozen=True)
class Section:
    """The part of a page between two marks, which a script rewrites."""

    name: str
    script: str

    def around(self, page: Path) -> tuple[str, str]:
        """The page up to the end of the first mark, and from the second on. They go at its end if it has none yet."""
        begin, end = f"<!-- BEGIN {self.name}: {self.script} rewrites this section -->", f"<!-- END {self.name} -->"
        text = page.read_text(encoding="utf-8") if page.exists() else "# Performance\n"
        if begin not in text and end not in text:
            return f"{text}\n{begin}", f"{end}\n"
        before, _, rest = text.partition(begin)
        if end not in rest:
            sys.exit(f"{page} needs the line {begin} and, after it, {end}")
        return before + begin, end + rest.partition(end)[2]

    def rewrite(self, page: Path, text: str) -> None:
        before, after = self.around(page)
        write(page, f"{before}\n{text}\n{after}")
