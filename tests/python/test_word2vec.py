"""The Word2Vec example, on small texts whose right answers are known."""

import gzip
import os
import re
import resource
import signal
import subprocess
from collections import Counter
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

PROGRAM = Path(__file__).resolve().parents[2] / "build/release/bin/word2vec"
pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="the examples are not built")

TOPICS, TOPIC_WORDS = 20, 10
SMALL = ("--dimensions=32", "--subsampling=0")


def topical_text():
    """Each passage keeps to the words of one topic, apart from a filler that all topics share."""
    random = np.random.default_rng(0)
    topics = random.integers(TOPICS, size=1000).repeat(30)
    words = [f"t{topic}w{random.integers(TOPIC_WORDS)}" for topic in topics]
    return " ".join("the" if random.random() < 0.2 else word for word in words)


TEXT = topical_text()


def run(folder, text, *options, threads=2, **arguments):
    (folder / "text").write_bytes(text.encode() if isinstance(text, str) else text)
    command = [PROGRAM, "--input=text", "--output=vectors", *options]
    environment = os.environ | {"RANVIER_NUM_THREADS": str(threads), "RANVIER_STRICT": "1"}
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False, **arguments
    )


def train(folder, text, *options, **arguments):
    """The words, their vectors and each epoch's loss."""
    result = run(folder, text, *options, **arguments)
    assert result.returncode == 0, result.stderr
    header, *lines, end = (folder / "vectors").read_bytes().decode().split("\n")
    rows = [line.split(" ") for line in lines]
    vectors = np.array([row[1:] for row in rows], dtype=np.float32)
    assert (header, end) == (f"{len(rows)} {vectors.shape[1]}", "")
    return [row[0] for row in rows], vectors, [float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)]


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("subsampling", [0, 1e-3])
def test_the_nearest_words_are_those_of_the_same_topic(tmp_path, dtype, subsampling):
    words, vectors, losses = train(tmp_path, TEXT, f"--dtype={dtype}", f"--subsampling={subsampling}")
    assert words == [word for word, _ in Counter(TEXT.split()).most_common()]
    assert vectors.shape == (TOPICS * TOPIC_WORDS + 1, 128)
    assert np.array_equal(vectors.astype(ml_dtypes.bfloat16).astype(np.float32), vectors) == (dtype == "bf16")
    assert losses[0] > losses[1] > losses[2]

    topics = np.array([word.partition("w")[0] for word in words[1:]])
    directions = vectors[1:] / np.linalg.norm(vectors[1:], axis=1, keepdims=True)
    nearest = np.argsort(-directions @ directions.T)[:, :TOPIC_WORDS]
    assert (topics[nearest] == topics[:, None]).all()


def test_an_untrained_model_loses_log_2_on_a_context_word_and_on_each_negative(tmp_path):
    _, _, losses = train(tmp_path, TEXT, *SMALL, "--window=3", "--negatives=7", "--epochs=1", "--learning-rate=1e-9")
    assert losses == [pytest.approx(8 * np.log(2), abs=1e-4)]


def test_bf16_keeps_updates_that_are_under_half_an_ulp(tmp_path):
    slowly = ("--dimensions=512", "--subsampling=0", "--learning-rate=2e-4", "--epochs=1")
    start = train(tmp_path, TEXT, *slowly, "--dtype=bf16", "--learning-rate=1e-9")[1]
    narrow = train(tmp_path, TEXT, *slowly, "--dtype=bf16")[1] - start
    wide = train(tmp_path, TEXT, *slowly)[1] - train(tmp_path, TEXT, *slowly, "--learning-rate=1e-9")[1]
    assert np.vdot(narrow, wide) / np.vdot(wide, wide) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("option", ["--negatives=5", "--negatives=25", "--window=20"])
def test_words_that_a_step_sees_many_times_do_not_overshoot(tmp_path, option):
    few_words = re.sub(r"w\d", "", TEXT)
    losses = train(tmp_path, few_words + " ha" * 3000, *SMALL, "--epochs=2", option)[2]
    assert losses[0] > losses[1]


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_seed_gives_the_same_bits_on_any_number_of_threads(tmp_path, dtype):
    def vectors(seed, threads):
        # So long a text has several blocks in a step, which is then large enough to be shared among threads.
        options = (f"--dtype={dtype}", f"--seed={seed}", "--subsampling=0", "--epochs=1")
        return train(tmp_path, " ".join([TEXT] * 5), *options, threads=threads)[1].tobytes()

    assert vectors(1, threads=1) == vectors(1, threads=3) != vectors(2, threads=1)


def test_words_of_any_script_stay_whole(tmp_path):
    spellings = {
        '\ufeff"Caf\u00e9,': "caf\u00e9",
        "CAFE\u0301.": "caf\u00e9",
        "ΛΌΓΟΣ": "λόγος",
        "«Язык»": "язык",
        "हिन्दी।": "हिन्दी",
        "東京。": "東京",
        "ภาษาที่": "ภาษาที่",
        "עִברִית": "עִברִית",
        "\u0645\u06cc\u200c\u0631\u0648\u0645": "\u0645\u06cc\u200c\u0631\u0648\u0645",
        "\U00010400\U00010401": "\U00010428\U00010429",
        "'Don\u2019t'": "don't",
        "_New_York_": "new_york",
        "hy\u00adphen\u00a0": "hyphen",
        "Col·legi": "col·legi",
        "(1913)": "1913",
    }
    train(tmp_path, "\r\n".join(spellings), *SMALL, "--min-count=1", "--save-words=words")
    assert (tmp_path / "words").read_bytes().decode().split() == list(spellings.values())


def test_a_large_gzipped_text_loses_only_its_rare_and_damaged_words(tmp_path):
    half = "größere Wörter\n".encode() * 70_000
    result = run(tmp_path, gzip.compress(half + b"rare caf\xe9s\n" + half), "--save-words=words", "--epochs=1")
    assert (result.returncode, "line 70001" in result.stderr) == (0, True)
    assert Counter((tmp_path / "words").read_bytes().decode().split()) == {"größere": 140_000, "wörter": 140_000}


def limit_file_size():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


FAILURES = {
    "text has no words": (" ... \n", []),
    "fewer than two words that reach the minimum count of 5": ("a a a a a b", []),
    "text has zero bytes": (TEXT.encode("utf-16"), []),
    "not UTF-8 text: it has stray bytes in 1 of its words, the first on line 2": (b"un\ncaf\xe9", []),
    "text is truncated or corrupt": (gzip.compress(TEXT.encode())[:-100], []),
    "absent cannot be opened": (TEXT, ["--input=absent"]),
    ". cannot be read": (TEXT, ["--input=."]),
    "absent/vectors cannot be written": (TEXT, ["--output=absent/vectors"]),
    "./vectors is the input": (TEXT, ["--input=vectors", "--output=./vectors"]),
    "vectors cannot be written: File too large": (TEXT, ["--epochs=1"]),
    "subsampling left no words": (TEXT, ["--subsampling=1e-30"]),
    "training diverged": (TEXT, ["--learning-rate=1", "--negatives=100", *SMALL]),
    "--dtype takes f32 or bf16, not 'f16'": (TEXT, ["--dtype", "f16"]),
    "--window takes a whole number from 1 to 100, not '0'": (TEXT, ["--window=0"]),
    "--subsampling takes a number from 0 to 1, not 'nan'": (TEXT, ["--subsampling=nan"]),
    "--epochs needs a value": (TEXT, ["--epochs"]),
    "unknown option '--size=5'": (TEXT, ["--size=5"]),
}


@pytest.mark.parametrize("message", FAILURES)
def test_a_failure_names_its_cause_and_leaves_the_old_vectors(tmp_path, message):
    text, options = FAILURES[message]
    (tmp_path / "vectors").write_text("old")
    result = run(tmp_path, text, *options, preexec_fn=limit_file_size)
    assert result.returncode == 1
    assert message in result.stderr
    assert (tmp_path / "vectors").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["text", "vectors"]
