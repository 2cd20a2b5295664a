#!/usr/bin/env python3
"""Trains the Word2Vec example and gensim on the same words and threads, and judges their vectors by WordSim-353.

It installs gensim into a cached environment of its own. gensim gets its fastest way in, `corpus_file`, and the words as
the example read them, so that it has none to split or to leave out. The example runs before and after it.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = ROOT / "build/release/bin/word2vec"
DTYPES = ("f32", "bf16")
DIMENSIONS, WINDOW, NEGATIVES, MIN_COUNT, SUBSAMPLING, EPOCHS, LEARNING_RATE = 128, 5, 5, 5, 1e-4, 3, 0.05
LEAST_CORRELATION = 0.45


@dataclass(frozen=True)
class Run:
    trainer: str
    seed: int
    training_seconds: float
    # With reading the text and writing the vectors.
    whole_seconds: float
    vectors: Path


def enter_gensim_environment() -> None:
    command = [str(ROOT / "scripts/python-env"), "gensim", "gensim==4.4.*"]
    environment = Path(subprocess.check_output(command, text=True).strip())
    if Path(sys.prefix).resolve() != environment.resolve():
        python = str(environment / "bin/python")
        os.execv(python, [python, *sys.argv])


def run_example(dtype: str, seed: int, options: argparse.Namespace, words: Path) -> Run:
    vectors = words.with_name(f"{dtype}-{seed}.txt")
    command = [str(EXAMPLE), f"--dtype={dtype}", f"--seed={seed}", f"--output={vectors}"]
    command += [f"--dimensions={DIMENSIONS}", f"--window={WINDOW}", f"--negatives={NEGATIVES}", f"--epochs={EPOCHS}"]
    command += [f"--min-count={MIN_COUNT}", f"--subsampling={SUBSAMPLING}", f"--learning-rate={LEARNING_RATE}"]
    command += [f"--input={options.input}"] if options.input else []
    command += [] if words.exists() else [f"--save-words={words}"]
    environment = os.environ | {"RANVIER_NUM_THREADS": str(options.threads)}
    start = time.perf_counter()
    result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=False)
    whole_seconds = time.perf_counter() - start
    if result.returncode != 0:
        sys.exit(result.returncode)
    seconds = sum(map(float, re.findall(r"^epoch .* (\S+) s$", result.stdout, re.MULTILINE)))
    return Run(dtype, seed, seconds, whole_seconds, vectors)


def run_gensim(options: argparse.Namespace, words: Path) -> Run:
    from gensim.models import Word2Vec

    start = time.perf_counter()
    model = Word2Vec(
        sg=1,
        vector_size=DIMENSIONS,
        window=WINDOW,
        negative=NEGATIVES,
        min_count=MIN_COUNT,
        sample=SUBSAMPLING,
        alpha=LEARNING_RATE,
        workers=options.threads,
        seed=0,
    )
    model.build_vocab(corpus_file=str(words))
    training_start = time.perf_counter()
    model.train(corpus_file=str(words), total_words=model.corpus_total_words, epochs=EPOCHS)
    seconds = time.perf_counter() - training_start
    vectors = words.with_name("gensim.txt")
    model.wv.save_word2vec_format(str(vectors))
    return Run("gensim", 0, seconds, time.perf_counter() - start, vectors)


def correlation(vectors: Path) -> float:
    """Spearman's, over the pairs of WordSim-353 whose words are both in the vocabulary."""
    from gensim.models import KeyedVectors
    from gensim.test.utils import datapath

    _, spearman, _ = KeyedVectors.load_word2vec_format(str(vectors)).evaluate_word_pairs(datapath("wordsim353.tsv"))
    return float(spearman.statistic)


def report(runs: list[Run], word_count: int) -> bool:
    """Prints the runs, and returns whether the example met its targets."""
    print(f"{word_count} words, {EPOCHS} epochs\ntrainer  seed  training s    words/s  whole s  WordSim-353")
    met = True
    for run in runs:
        score = correlation(run.vectors)
        met &= run.trainer == "gensim" or score >= LEAST_CORRELATION
        speed = word_count * EPOCHS / run.training_seconds
        times = f"{run.training_seconds:10.2f} {speed:10.0f} {run.whole_seconds:8.2f}"
        print(f"{run.trainer:8} {run.seed:4}  {times} {score:12.3f}", flush=True)

    def seconds(trainer: str) -> float:
        return statistics.median(run.training_seconds for run in runs if run.trainer == trainer)

    for dtype in DTYPES:
        speedup = seconds("gensim") / seconds(dtype)
        met &= speedup >= 1
        print(f"{dtype} trains {speedup:.2f} times as fast as gensim")
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", type=Path, help="English text; by default the example's own")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=2, help="runs of the example in each type")
    options = parser.parse_args()
    if options.threads < 1 or options.seeds < 1:
        parser.error("--threads and --seeds must be at least 1")
    if not EXAMPLE.exists():
        sys.exit(f"{EXAMPLE} is missing: run scripts/build")
    enter_gensim_environment()

    with tempfile.TemporaryDirectory() as folder:
        words = Path(folder) / "words.txt"
        runs = [run_example(dtype, 0, options, words) for dtype in DTYPES]
        runs.append(run_gensim(options, words))
        runs += [run_example(dtype, seed, options, words) for seed in range(1, options.seeds) for dtype in DTYPES]
        with words.open("rb") as lines:
            word_count = sum(len(line.split()) for line in lines)
        if not report(runs, word_count):
            sys.exit(f"Missed: the targets are a correlation of {LEAST_CORRELATION} and gensim's speed")


if __name__ == "__main__":
    main()
