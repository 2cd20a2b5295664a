"""Whole models, the command and the examples on a GPU engine, against the CPU's."""

import gzip
import json
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gpu_engine import KIND, dear, shared_engine
from onnx_text import floats, ints, parse

import ranvier as rv

ROOT = Path(__file__).resolve().parents[2]
BIN = ROOT / "build/release/bin"
MODELS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ranvier/models"
FASHION = Path("/usr/share/datasets/fashion-mnist")


@pytest.fixture(autouse=True)
def gpu():
    return shared_engine()


def distances(model, *feeds):
    """Of each output from the CPU's, relative and in the L2 norm."""
    source = model if isinstance(model, Path) else model.SerializeToString()
    ours, cpus = (rv.onnx.InferenceSession(source, engine=engine) for engine in (shared_engine(), None))
    found = []
    for values in feeds:
        feed = {port.name: value for port, value in zip(ours.get_inputs(), values, strict=True)}
        for got, wanted in zip(ours.run(None, feed), cpus.run(None, feed), strict=True):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
            found.append(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))
    print(found)
    return found


def test_a_residual_block_matches_the_cpu():
    text = """block (float[n,8,h,w] x) => (float[n,8,1,1] y) {
        a = Conv<pads = [1,1,1,1]>(x, kernel)
        b = BatchNormalization(a, factor, term, term, factor)
        c = Add(b, x)
        d = Relu(c)
        y = GlobalAveragePool(d)
    }"""
    model = parse(text, kernel=floats(8, 8, 3, 3), factor=abs(floats(8)) + 1, term=floats(8))
    assert max(distances(model, [floats(2, 8, 9, 9)], [floats(1, 8, 5, 12)])) < 1e-5


def test_an_attention_block_matches_the_cpu():
    text = """block (int64[n,t] tokens) => (float[n,t,16] y) {
        x = Gather(table, tokens)
        keys = Transpose<perm = [0,2,1]>(x)
        scores = MatMul(x, keys)
        weights = Softmax(scores)
        mixed = MatMul(weights, x)
        y = LayerNormalization(mixed, factor)
    }"""
    model = parse(text, table=floats(20, 16), factor=floats(16))
    assert max(distances(model, [ints([[1, 19, 4]])], [ints([[0, 1, 2, 3, 4], [9, 8, 7, 6, 5]])])) < 1e-5


def test_host_nodes_read_shapes_and_conditions():
    text = """m (float[n] x, int64[2] shape, bool more) => (float[a,b] y) {
        z = Reshape(x, shape)
        y = If(more) <then_branch = t () => (float[a,b] r) { r = Relu(z) },
                      else_branch = e () => (float[a,b] s) { s = Identity(z) }>
    }"""
    assert distances(parse(text), [floats(6), ints([2, 3]), np.True_], [floats(8), ints([4, 2]), np.False_]) == [0, 0]


@dear
def test_host_nodes_make_their_tables_and_sequences_on_the_device():
    text = """m (float[1,1,h,w] x, int64[4] sizes, int64[k,2] places, int64 count) => (float[?,?,?,?] y, float[?] z) {
        large = Resize<mode = "cubic", cubic_coeff_a = -0.5>(x, "", "", sizes)
        ones = ConstantOfShape<value = float[1] {1}>(sizes)
        list = SequenceConstruct(large, ones)
        all = Loop(count, "", list) <body = b (int64 i, bool go, seq(float) old) => (bool on, seq(float) new) {
            on = Identity(go)
            new = SequenceInsert(old, large)
        }>
        y = ConcatFromSequence<axis = 0>(all)
        plane = Squeeze(x, axes)
        z = GatherND(plane, places)
    }"""
    model = parse(text, axes=ints([0, 1]))
    feeds = [floats(1, 1, 3, 4), ints([1, 1, 5, 7]), ints([[2, -1], [0, 1]]), ints(2)]
    assert max(distances(model, feeds)) < 1e-6
    with pytest.raises(ValueError, match="index_select"):
        distances(model, [*feeds[:2], ints([[0, 4]]), feeds[3]])


def test_a_node_that_would_compute_on_the_cpu_is_an_error():
    model = parse("m (float[n] x) => (int64[1,k] y) { y = NonZero(x) }")
    with pytest.raises(rv.UnsupportedError, match=f"NonZero.*the {KIND} engine has no kernel"):
        distances(model, [floats(5)])


def pretrained(name):
    if not (MODELS / name).exists():
        pytest.skip("benchmarks/models.py makes it")
    return MODELS / name


@dear
def test_resnet_18_matches_the_cpu():
    assert max(distances(pretrained("resnet18.onnx"), [floats(1, 3, 224, 224)])) < 1e-5


@dear
def test_minilm_matches_the_cpu():
    tokens = np.random.default_rng(0).integers(1000, 30000, (2, 24))
    mask = (np.arange(24) < [[24], [17]]).astype(np.int64)
    assert max(distances(pretrained("minilm.onnx"), [tokens, mask, np.zeros_like(tokens)])) < 1e-5


def output_of(program, *arguments, engine=KIND):
    command = [sys.executable, "-m", "ranvier"] if program == "ranvier" else [BIN / program]
    if program.endswith(".py"):
        command = [sys.executable, ROOT / "examples" / program]
    if not Path(command[0]).exists():
        pytest.skip("the examples are not built")
    result = subprocess.run([*command, *map(str, arguments), f"--engine={engine}"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def test_the_command_checks_times_and_runs(tmp_path):
    problem = ["--max-ms-per-prb=1", "--eltwise", "--alg=relu", "16x64"]
    assert "1 passed" in output_of("ranvier", "bench", "--mode=C", *problem)
    line = json.loads(output_of("ranvier", "bench", "--json", "--vs=copy", *problem))
    assert line["peer_kernel"] == "device copy"
    assert line["seconds"] > 0
    assert "ceiling_share" not in line

    (tmp_path / "m.onnx").write_bytes(parse("m (float[n] x) => (float[n] y) { y = Relu(x) }").SerializeToString())
    np.save(tmp_path / "x.npy", floats(9))
    files = [tmp_path / "m.onnx", tmp_path / "x.npy", f"--output={tmp_path / 'y.npy'}"]
    assert f"{KIND} on " in output_of("ranvier", "run", *files, "--runs=1", "--profile")
    assert np.array_equal(np.load(tmp_path / "y.npy"), np.maximum(floats(9), 0))


def fashion_subset(folder, training, test):
    if not FASHION.exists():
        pytest.skip("scripts/setup data installs Fashion-MNIST")
    for part, count in ("train", training), ("t10k", test):
        for name, header in ("images-idx3", (0x803, count, 28, 28)), ("labels-idx1", (0x801, count)):
            with gzip.open(FASHION / f"{part}-{name}-ubyte.gz") as file:
                values = file.read(4 * len(header) + int(np.prod(header[1:])))[4 * len(header) :]
            contents = struct.pack(f">{len(header)}I", *header) + values
            (folder / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(contents, 1))
    return folder


def losses_on_both(program, *arguments):
    texts = [output_of(program, *arguments, engine=engine) for engine in (KIND, "cpu")]
    print(*texts)
    return [[float(loss) for loss in re.findall(r"loss (\S+)", text)] for text in texts]


def test_the_main_job_follows_the_cpus_loss_for_ten_steps(tmp_path):
    # An epoch of so few images is one step.
    ours, cpus = losses_on_both("train_fashion_mnist", "--data", fashion_subset(tmp_path, 16, 16), "--epochs=10")
    assert len(ours) == 10
    np.testing.assert_allclose(ours, cpus, atol=1.5e-4)
    assert ours[-1] < 0.9 * ours[0]


@dear
def test_the_main_job_goes_on_learning(tmp_path):
    text = output_of("train_fashion_mnist", "--data", fashion_subset(tmp_path, 3200, 500), "--epochs=2")
    print(text)
    assert float(text.split()[-1]) > 0.65


@dear
@pytest.mark.parametrize(
    ("program", "option"), [("train_with_modules", "--epochs=5"), ("train_fashion_mnist.py", "--steps=5")]
)
def test_the_other_trainers_follow_the_cpus_loss(tmp_path, program, option):
    ours, cpus = losses_on_both(program, "--data", fashion_subset(tmp_path, 32, 50), option)
    assert len(ours) >= 2
    np.testing.assert_allclose(ours, cpus, atol=1.5e-4)


@dear
@pytest.mark.parametrize("program", ["character_lstm", "word2vec"])
def test_the_text_examples_follow_the_cpus_loss(tmp_path, program):
    text = tmp_path / "text"
    text.write_text("the nodes of ranvier are gaps in the myelin sheath " * 20)
    arguments = {
        "character_lstm": [text, "--steps=3", "--hidden=16", "--length=5"],
        "word2vec": [f"--input={text}", f"--output={tmp_path / 'vectors'}", "--subsampling=0", "--dimensions=16"],
    }
    ours, cpus = losses_on_both(program, *arguments[program])
    assert ours
    np.testing.assert_allclose(ours, cpus, atol=1e-3)
