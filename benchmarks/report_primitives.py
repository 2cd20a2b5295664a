#!/usr/bin/env python3
"""Measures all ops but convolution and matmul against oneDNN, PyTorch and a copy, and rewrites their figures in
docs/performance.md."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from reporting import (
    ENOUGH_OF_CEILING,
    FLOOR_RUNS,
    ROOT,
    THREADS,
    Result,
    Section,
    argument_parser,
    code,
    describe_sides,
    keep_results,
    laggards_table,
    lags,
    mean,
    measure_against_onednn,
    measure_problems,
    parse_settings,
    problems_in,
    provenance,
    table,
    timed,
    verdict,
)

FIGURES = Section("primitives", "benchmarks/report_primitives.py")
MODELS = {
    "primitives_resnet50": "ResNet-50",
    "primitives_mobilenet_v3": "MobileNetV3",
    "primitives_bert_base": "BERT-base",
    "primitives_lstm": "Two-layer LSTM",
}
ONEDNN_TARGET = 1.2
PYTORCH_TARGET = 1.5
ATTENTION_TARGET = 1.2
LEAST_SPEEDUP = 0.9
LEAST_OF_COPY = 0.8
# The streaming ops are many, so their table has several side by side.
STREAMING_COLUMNS = 3


def measure_pytorch(results: Path | None) -> list[Result]:
    if results is None:
        with tempfile.TemporaryDirectory() as folder:
            results = Path(folder) / "results"
            command: list[Path | str] = [
                ROOT / "scripts/python",
                ROOT / "benchmarks/ops_vs_pytorch.py",
                f"--results={results}",
            ]
            environment = {**os.environ, "RANVIER_NUM_THREADS": str(THREADS)}
            if subprocess.run(command, env=environment, stdout=sys.stderr).returncode != 0:
                sys.exit("benchmarks/ops_vs_pytorch.py failed, and nothing was written")
            return measure_pytorch(results)
    lines = [json.loads(line) for line in results.read_text(encoding="utf-8").splitlines()]
    # These have no roofline to excuse them.
    return [{**line, "floor": line["speedup"], "ceiling_share": 0} for line in lines]


def speedups_table(heading: str, results: Sequence[Result], group_of: Callable[[Result], str], target: float) -> str:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(group_of(result), []).append(result)
    lines = []
    for title, group in [*groups.items(), ("**All**", list(results))]:
        speedup, lowest = mean(group, "speedup"), min((result["floor"] for result in timed(group)), default=0)
        floor_met = not any(lags(result, LEAST_SPEEDUP) for result in group)
        mean_met = speedup >= target and len(timed(group)) == len(group)
        lines.append([title, str(len(group)), f"{speedup:.2f}", verdict(mean_met), f"{lowest:.2f}", verdict(floor_met)])
    return table([heading, "Count", "Speed-up", f"Target {target}", "Lowest", f"Floor {LEAST_SPEEDUP}"], lines)


def calls_table(results: Sequence[Result], target: float) -> str:
    lines = [
        [
            code(result["name"]),
            *(f"{result[key] * 1e3:.3f}" for key in ("seconds", "peer_seconds")),
            f"{result['speedup']:.2f}",
            verdict(result["speedup"] >= target),
        ]
        for result in results
    ]
    return (
        table(["Call", "Ranvier, ms", "PyTorch, ms", "Speed-up", f"At least {target}"], lines)
        if lines
        else "There are none."
    )


def is_attention(result: Result) -> bool:
    return bool(result["name"].startswith(("attention", "decoding")))


def streaming_label(result: Result) -> str:
    if result["driver"] == "op":
        return code(re.split("[,/]", result["problem"])[0])
    options = dict(option.removeprefix("--").partition("=")[::2] for option in result["options"].split())
    words = [result["driver"], result.get("name"), options.get("alg"), options.get("flags")]
    return code(" ".join(filter(None, words))) + (" backward" if result["direction"].startswith("BWD") else "")


def streaming_part(results: Sequence[Result]) -> list[str]:
    cells = []
    for result in sorted(results, key=lambda result: result.get("speedup", 0)):
        figures = ["", "**failed**"]
        if "error" not in result:
            share = f"{result['speedup']:.0%}"
            figures = [
                f"{result['bytes'] / result['seconds'] / 1e9:.1f}",
                share if result["speedup"] >= LEAST_OF_COPY else f"**{share}**",
            ]
        cells.append([streaming_label(result), *figures])
    rows = -(-len(cells) // STREAMING_COLUMNS)
    cells += [["", "", ""]] * (rows * STREAMING_COLUMNS - len(cells))
    enough = sum(result["speedup"] >= LEAST_OF_COPY for result in timed(results))
    return [
        f"{enough} of the {len(results)} problems of `benchmarks/shapes/streaming` reach the target of "
        f"{LEAST_OF_COPY:.0%} of a copy ({verdict(enough == len(results))}), and the\n"
        f"geometric mean is {mean(results, 'speedup'):.0%}. The copy moves as many bytes, in turns with the op. "
        "An op that mostly reads can pass 100%.",
        table(
            ["Op", "GB/s", "Of a copy"] * STREAMING_COLUMNS,
            ([text for cell in cells[row::rows] for text in cell] for row in range(rows)),
        ),
    ]


def section(opening: str, onednn: Sequence[Result], pytorch: Sequence[Result], streaming: Sequence[Result]) -> str:
    others = [result for result in pytorch if not is_attention(result)]
    return "\n\n".join(
        [
            opening,
            "### Against oneDNN",
            "Geometric means over `benchmarks/shapes/primitives_*`, at batch 1 and 16, forward and backward. "
            f"The floor is judged on\nthe median of {FLOOR_RUNS} runs, and a problem at "
            f"{ENOUGH_OF_CEILING:.0%} of its roofline meets it.",
            speedups_table("Model", onednn, lambda result: MODELS[result["set"]], ONEDNN_TARGET),
            speedups_table("Driver", onednn, lambda result: code("--" + result["driver"]), ONEDNN_TARGET),
            f"#### Problems under {LEAST_SPEEDUP}",
            laggards_table(onednn, LEAST_SPEEDUP),
            "### Against PyTorch",
            "The ops that oneDNN lacks, against PyTorch eager, by `benchmarks/ops_vs_pytorch.py`.",
            speedups_table("Family", others, lambda result: code(result["family"]), PYTORCH_TARGET),
            f"#### Calls under {LEAST_SPEEDUP}",
            calls_table([result for result in others if lags(result, LEAST_SPEEDUP)], LEAST_SPEEDUP),
            "#### Attention",
            calls_table([result for result in pytorch if is_attention(result)], ATTENTION_TARGET),
            "### Against a copy",
            *streaming_part(streaming),
        ]
    )


def main() -> None:
    parser = argument_parser(__doc__, milliseconds=20)
    parser.add_argument(
        "--pytorch", type=Path, metavar="FILE", help="what ops_vs_pytorch.py --results kept; else it is run"
    )
    settings = parse_settings(parser)
    if settings.pytorch and not settings.pytorch.is_file():
        parser.error(f"there is no file {settings.pytorch}")
    # What can be refused is tried before the long part.
    FIGURES.around(settings.page)
    opening = provenance(settings, describe_sides(settings), FIGURES.script)
    pytorch = measure_pytorch(settings.pytorch)
    onednn = []
    for name, title in MODELS.items():
        print(title, file=sys.stderr)
        onednn += measure_against_onednn(settings, problems_in(settings, name), LEAST_SPEEDUP)
    print("Streaming", file=sys.stderr)
    streaming = measure_problems(settings, "copy", problems_in(settings, "streaming"), settings.runs)
    figures = section(opening, onednn, pytorch, streaming)
    FIGURES.rewrite(settings.page, figures)
    keep_results(settings, [*onednn, *pytorch, *streaming])
    print(figures)


if __name__ == "__main__":
    main()
