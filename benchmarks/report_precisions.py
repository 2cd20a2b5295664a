#!/usr/bin/env python3
"""Measures bf16, f16, 8-bit, weight-only and sparse work, and rewrites the figures of docs/precisions.md. Each value of
RANVIER_MAX_ISA has sections of its own."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence

from reporting import (
    FLOOR_RUNS,
    ROOT,
    THREADS,
    Result,
    Section,
    argument_parser,
    code,
    describe_sides,
    keep_results,
    mean,
    measure_problems,
    parse_settings,
    problems_in,
    provenance,
    table,
    timed,
    verdict,
)

SCRIPT = "benchmarks/report_precisions.py"
MODELS = ("conv_resnet50", "conv_resnet18", "conv_mobilenet_v2", "conv_ssdlite")
CONVOLUTIONS = (*MODELS, "conv_cliffs", "deconv")
NARROW_TARGET = 0.9
NARROW_FLOOR = 0.75
STREAMING_TARGET = 1.6
BOUND_SHARE = 0.8
INT8_TARGET = 1.3
SPARSE_TARGET = 1.3
MOST_LISTED = 8
DECODE = "x4096:4096x11008"
# Each format of weights, with the share of the read bandwidth that one row must reach.
WEIGHT_FORMATS = {
    "--dt=f32:s8:f32": 0.85,
    "--dt=f32:s4:f32 --wei-group=32": 0.7,
    "--dt=f32:s4:f32 --wei-group=128": 0.7,
    "--dt=f32:u4:f32 --wei-group=128 --wei-zero-points=per_group": 0.7,
}
HEADING = ["Work", "Count", "Geometric mean", "Target", "", "Lowest"]


class Report:
    def __init__(self, settings: argparse.Namespace) -> None:
        self.settings = settings
        self.results: list[Result] = []

    def measure(self, peer: str, problems: Sequence[Result], runs: int = 1) -> list[Result]:
        print(f"{len(problems)} against {peer}, from {problems[0]['options']}", file=sys.stderr)
        results = measure_problems(self.settings, peer, problems, max(runs, self.settings.runs))
        self.results += results
        return results

    def listed(self, sets: Sequence[str], options: str) -> list[Result]:
        """Only the model sets take another batch size."""
        problems = []
        for name in sets:
            words = [word for word in options.split() if name in MODELS or not word.startswith("--mb")]
            problems += problems_in(self.settings, name, ["--" + name.partition("_")[0], *words])
        return problems

    def narrow_contractions(self) -> list[str]:
        work = {
            "convolution, forward": (CONVOLUTIONS, "--dir=FWD_I --mb=1"),
            "convolution, data gradient": (CONVOLUTIONS, "--dir=BWD_D --mb=16"),
            "convolution, weight gradient": (CONVOLUTIONS, "--dir=BWD_W --mb=16"),
            "matmul, constant weights": (("matmul",), "--dir=FWD_I"),
            "matmul, changing weights": (("matmul",), "--dir=FWD_D"),
        }
        lines, low = [], []
        for dtype in ("bf16", "f16"):
            for title, (sets, options) in work.items():
                results = self.measure("f32", self.listed(sets, f"{options} --dt={dtype}"))
                # A low figure may be noise, so it is taken again. The mean keeps the first.
                floors = [result for result in timed(results) if result["speedup"] >= NARROW_FLOOR]
                if suspects := [result for result in results if result.get("speedup", 0) < NARROW_FLOOR]:
                    floors += self.measure("f32", suspects, FLOOR_RUNS)
                lines.append(summary(f"{dtype} {title}", results, NARROW_TARGET, floors))
                low += floors
        return [
            f"Speed as a multiple of our f32's. A problem under the floor of {NARROW_FLOOR} is judged on the median of "
            f"{FLOOR_RUNS} runs.",
            table(HEADING, lines),
            slowest(low, NARROW_FLOOR),
        ]

    def memory_bound(self) -> list[str]:
        problems = [in_bf16(problem) for problem in problems_in(self.settings, "streaming")]
        streaming = self.measure("f32", [problem for problem in problems if problem])
        one_row = self.measure("f32", [matmul(f"--dt=bf16 --wtag={tag}", f"1{DECODE}") for tag in ("ab", "ba")])
        # In f32 the same problem moves twice the bytes.
        bound = [
            result for result in timed(streaming) if 2 * result["ceiling_share"] / result["speedup"] >= BOUND_SHARE
        ]
        lines = [
            summary("All of `benchmarks/shapes/streaming` in bf16", streaming),
            summary(f"Those that in f32 reach {BOUND_SHARE:.0%} of the bandwidth", bound, STREAMING_TARGET),
            summary(f"`1{DECODE}` in bf16, weights in either order", one_row, STREAMING_TARGET),
        ]
        return ["Speed as a multiple of our f32's.", table(HEADING, lines), slowest(bound, STREAMING_TARGET)]

    def weight_only(self) -> list[str]:
        lines = []
        for options, share in WEIGHT_FORMATS.items():
            cold = [matmul(f"{options} --cold-cache=wei", f"{rows}{DECODE}") for rows in (1, 2, 8)]
            one, *more = self.measure("onednn", cold)
            (many,) = self.measure("f32", [matmul(options, f"512{DECODE}")], 3)
            if len(timed([one, *more, many])) < len(cold) + 1:
                lines.append([code(options), "**failed**", "", "", ""])
                continue
            per_row = [result["seconds"] * 1e6 / rows for result, rows in zip([one, *more], (1, 2, 8), strict=True)]
            cells = [
                (f"{one['read_share']:.0%}", one["read_share"] >= share),
                (f"{one['speedup']:.1f}", one["speedup"] >= 2),
                (", ".join(f"{time:.0f}" for time in per_row), max(per_row[1:]) < per_row[0]),
                (f"{many['speedup']:.2f}", many["speedup"] >= NARROW_TARGET),
            ]
            lines.append([code(options), *(f"{text} ({verdict(met)})" for text, met in cells)])
        heading = ["Weights", "Of the read bandwidth", "Over oneDNN", "µs per row at 1, 2, 8", "512 rows, over f32"]
        return [
            "Weights of 4096 by 11008, which rotate so that no cache holds them. One row is to reach 85% of the read\n"
            "bandwidth with 8 bits and 70% with 4, and twice oneDNN's speed. More rows are to be faster per row, and "
            f"512 to reach\n{NARROW_TARGET} of our f32.",
            table(heading, lines),
        ]

    def int8(self) -> list[str]:
        lines = []
        for title, sets, options in (("Model sets", MODELS, "--mb=1"), ("Matmul", ("matmul",), "")):
            full = f"{options} --dir=FWD_I --dt=u8:s8:u8"
            direct = self.measure("f32", self.listed(sets, f"{full} --alg=direct" if sets is MODELS else full))
            lines.append(summary(f"{title}, full range, over our f32 direct path", direct, INT8_TARGET))
            lines.append(summary(f"{title}, full range, over oneDNN", self.measure("onednn", self.listed(sets, full))))
            seven = self.measure("onednn", self.listed(sets, f"{full} --weight-bits=7"))
            lines.append(summary(f"{title}, 7-bit weights, over oneDNN", seven, 1))
        return [
            "`u8:s8:u8`, with scales per channel, at batch 1. Without VNNI, oneDNN is inexact on the full range.",
            table(HEADING, lines),
        ]

    def sparse(self) -> list[str]:
        command = [str(ROOT / "scripts/python"), str(ROOT / "benchmarks/sparse_vs_peers.py"), "--json"]
        environment = {**os.environ, "RANVIER_NUM_THREADS": str(THREADS)}
        if os.environ.get("RANVIER_MAX_ISA") == "avx2":
            environment |= {
                "ONEDNN_MAX_CPU_ISA": "AVX2",
                "MKL_ENABLE_INSTRUCTIONS": "AVX2",
                "ATEN_CPU_CAPABILITY": "avx2",
            }
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, encoding="utf-8")
        if done.returncode != 0:
            sys.exit("benchmarks/sparse_vs_peers.py failed, and its section was left as it was")
        results = [json.loads(line) for line in done.stdout.splitlines()]
        self.results += results
        groups: dict[str, list[Result]] = {}
        for result in results:
            groups.setdefault(result["name"].partition(", ")[2], []).append(result)
        lines = [
            [*summary(title, group, SPARSE_TARGET), f"{mean(group, 'one_off_speedup'):.2f}"]
            for title, group in groups.items()
        ]
        return [
            "CSR times dense, over the faster of oneDNN and PyTorch, by `benchmarks/sparse_vs_peers.py`. The sparse "
            "matrix is a\nconstant, except in the one-off calls, which check every index each time.",
            table([*HEADING, "One-off calls"], lines),
        ]


def matmul(options: str, problem: str) -> Result:
    return {"options": f"--matmul {options}", "problem": problem, "set": "matmul"}


def in_bf16(problem: Result) -> Result | None:
    """None if it has no large f32 input, or already changes type. A learning rate stays f32."""
    if problem["driver"] != "op":
        return None if "--ddt=" in problem["options"] else {**problem, "options": problem["options"] + " --dt=bf16"}
    text = re.sub(r"/f32:(?!1[,/])", "/bf16:", problem["problem"])
    return None if text == problem["problem"] else {**problem, "problem": text}


def summary(title: str, results: Sequence[Result], target: float = 0, floors: Sequence[Result] = ()) -> list[str]:
    speedup = mean(results, "speedup")
    lowest = min((result["speedup"] for result in timed(floors or results)), default=0)
    failed = len(results) - len(timed(results))
    count = f"{len(results)}" + (f" (**{failed} failed**)" if failed else "")
    judged = [f"{target:g}", verdict(speedup >= target and not failed)] if target else ["", ""]
    return [title, count, f"{speedup:.2f}", *judged, f"{lowest:.2f}"]


def slowest(results: Sequence[Result], least: float) -> str:
    low = sorted(
        (result for result in timed(results) if result["speedup"] < least), key=lambda result: result["speedup"]
    )
    if not low:
        return f"No problem is under {least}."
    lines = [[code(f"{r['options']} {r['problem']}"), f"{r['speedup']:.2f}", code(r["kernel"])] for r in low]
    shown = ", of which these are the lowest" if len(low) > MOST_LISTED else ""
    return f"Under {least}: {len(low)} of {len(results)}{shown}.\n\n" + table(
        ["Problem", "Speed", "Kernel"], lines[:MOST_LISTED]
    )


PARTS = {
    "contractions": ("Convolution and matmul in bf16 and f16", Report.narrow_contractions),
    "streaming": ("Work that is bound by memory", Report.memory_bound),
    "weights": ("Weight-only matmul", Report.weight_only),
    "int8": ("8-bit products", Report.int8),
    "sparse": ("Sparse products", Report.sparse),
}


def main() -> None:
    parser = argument_parser(__doc__, milliseconds=20)
    parser.set_defaults(page=ROOT / "docs/precisions.md")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="the sections to rewrite")
    settings = parse_settings(parser)
    limit = os.environ.get("RANVIER_MAX_ISA")
    sections = {name: Section(f"{name} on {limit}" if limit else name, SCRIPT) for name in settings.parts}
    for section in sections.values():
        section.around(settings.page)
    command = f"RANVIER_MAX_ISA={limit} {SCRIPT}" if limit else SCRIPT
    source = provenance(settings, describe_sides(settings), command, "in the types named")
    report = Report(settings)
    for name, section in sections.items():
        title, measure = PARTS[name]
        section.rewrite(settings.page, text := "\n\n".join([f"## {title}", source, *measure(report)]))
        print(text)
    keep_results(settings, report.results)


if __name__ == "__main__":
    main()
