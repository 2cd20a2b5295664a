"""`ranvier run`, on files that NumPy and Pillow write and read."""

import json
import os
import re
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from small_onnx import dense, dense_outputs, model, node, onnx, port

import ranvier as rv
from ranvier import _core

Image = pytest.importorskip("PIL.Image", reason="scripts/peers installs Pillow")

X, ROWS = np.float32([[1, 2, 3], [-4, 5, 6]]), np.int64([1, 1, 0])
PIXELS = np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8)


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Runs a command line in a folder that has dense.onnx and its inputs, and returns all that it printed."""
    monkeypatch.chdir(tmp_path)
    onnx.save(dense(), "dense.onnx")
    np.save("x.npy", X)
    np.save("rows.npy", ROWS)

    def command(line, status=0):
        found = _core.run_command([os.fsencode(word) for word in ["run", "--runs=2", *line.split()]])
        text = "".join(capfd.readouterr())
        assert found == status, text
        return text

    return command


def save_echo(*inputs):
    """A model whose outputs are its inputs."""
    nodes = [node("Identity", [name], [f"{name}_again"]) for name, *_ in inputs]
    outputs = [port(f"{name}_again", *rest) for name, *rest in inputs]
    onnx.save(model(nodes, [port(*given) for given in inputs], outputs), "echo.onnx")


def arrays_in(file):
    with np.load(file) as archive:
        return dict(archive)


@pytest.mark.parametrize(
    "inputs",
    ["x.npy rows.npy", "rows=rows.npy x.npy", "a.npz", "small.npz", "plain.npz", "wide.npz", "a.safetensors"],
)
def test_inputs_come_from_files_and_outputs_go_to_one(run, inputs, monkeypatch):
    np.savez("a.npz", rows=ROWS, x=X)
    np.savez_compressed("small.npz", x=np.asfortranarray(X), rows=ROWS.astype(">i8"))
    np.savez("plain.npz", X, ROWS)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 0)
    np.savez_compressed("wide.npz", x=X, rows=ROWS)
    rv.safetensors.save("a.safetensors", {"x": X, "rows": ROWS})
    text = run(f"dense.onnx {inputs}")
    assert re.search(r"latency +[\d.]+ .?s, the median of 2", text)
    assert "random" not in text
    y, picked = dense_outputs(X, ROWS)
    np.testing.assert_equal(arrays_in("dense.outputs.npz"), {"y": y, "picked": picked})


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u1", "i2", "i4", "i8", "?"])
@pytest.mark.parametrize(("shape", "version"), [((), (1, 0)), ((0,), (2, 0)), ((2, 3, 20_000), (3, 0))])
def test_npy_files_keep_every_type(run, dtype, shape, version):
    save_echo(("a", shape, dtype))
    array = np.random.default_rng(0).integers(0, 100, shape).astype(dtype)
    with Path("a.npy").open("wb") as file:
        np.lib.format.write_array(file, array, version)
    np.savez_compressed("a.npz", a=array)
    for source in ("a.npy", "a.npz"):
        run(f"echo.onnx {source} --output b.npy")
        np.testing.assert_array_equal(np.load("b.npy"), array, strict=True)


def test_other_inputs_are_random_and_seeded(run):
    save_echo(("ids", ["batch", "tokens"], "i8"), ("mask", ["batch", "tokens"], "?"), ("image", [None] * 4, "f4"))

    def outputs(options):
        run(f"echo.onnx {options}")
        return list(arrays_in("echo.outputs.npz").values())

    np.save("ids.npy", np.zeros((3, 5), np.int64))
    for options, shapes in {
        "": [(1, 16), (1, 16), (1, 3, 224, 224)],
        "--size=tokens=7 --shape image=2x1x4x5": [(1, 7), (1, 7), (2, 1, 4, 5)],
        "ids.npy": [(3, 5), (3, 5), (1, 3, 224, 224)],
    }.items():
        assert [array.shape for array in outputs(options)] == shapes
    first, again, other = outputs(""), outputs(""), outputs("--seed=1")
    np.testing.assert_equal(first, again)
    assert set(first[0].flat) == {0, 1}
    assert not np.array_equal(first[2], other[2])


PLANES = PIXELS.transpose(2, 0, 1)[None] / 255


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "expected"),
    [
        ([None, 3, None, None], "f4", "", PLANES),
        ([2, 3, 8, 12], "f4", "--mean=0,0.5,1 --std=2", (PLANES.repeat(2, 0) - [[[0]], [[0.5]], [[1]]]) / 2),
        ([1, 3, 2, 3], "f4", "", PLANES.reshape(1, 3, 2, 4, 3, 4).mean((3, 5))),
        ([1, 3, 8, None], "f4", "--shape=a=1x3x8x6", PLANES.reshape(1, 3, 8, 6, 2).mean(4)),
        ([None, None, 3], "u1", "", PIXELS),
    ],
)
def test_an_image_is_fitted_to_its_input(run, shape, dtype, options, expected):
    save_echo(("a", shape, dtype))
    Image.fromarray(PIXELS).save("picture.png")
    run(f"echo.onnx picture.png --output=b.npy {options}")
    np.testing.assert_allclose(np.load("b.npy"), expected.astype(dtype), atol=1e-6, strict=True)


@pytest.mark.parametrize("extension", ["jpg", "png"])
def test_each_image_format_is_read_unless_cut_short(run, extension):
    save_echo(("a", [1, 1, None, None], "u1"))
    Image.fromarray(PIXELS[..., 0]).save(f"grey.{extension}")
    run(f"echo.onnx grey.{extension} --output=b.npy")
    expected = np.asarray(Image.open(f"grey.{extension}").convert("L"), int)
    np.testing.assert_allclose(np.load("b.npy")[0, 0], expected, atol=extension == "jpg")
    Path("short").write_bytes(Path(f"grey.{extension}").read_bytes()[:-30])
    assert "nor a sound PNG or JPEG" in run("echo.onnx short", status=2)


def test_bf16_is_widened_only_for_numpy(run):
    cast = node("Cast", ["x"], ["y"], to=onnx.TensorProto.BFLOAT16)
    onnx.save(model([cast], [port("x", [2, 3])], [port("y", [2, 3], ml_dtypes.bfloat16)]), "narrow.onnx")
    assert "saved in f32" in run("narrow.onnx x.npy --output=y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), X, strict=True)
    run("narrow.onnx x.npy --output=y.safetensors")
    assert rv.safetensors.load("y.safetensors").tensors["y"].dtype == ml_dtypes.bfloat16


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "no model"),
        ("absent.onnx", "absent.onnx"),
        ("dense.onnx --fast", "--fast: there is no such option"),
        ("dense.onnx --runs=-1", "negative"),
        ("dense.onnx --disable=juggling", "juggling"),
        ("dense.onnx absent.npy", "absent.npy: .*No such file"),
        ("dense.onnx z=x.npy", "names no input.*'rows', 'x'"),
        ("dense.onnx rows.npy", r"x: f32\[batch,3\], but rows.npy is i64\[3\]"),
        ("dense.onnx x=x.npy x=x.npy", "twice"),
        ("dense.onnx x.npy rows.npy x.npy", "too many"),
        ("dense.onnx typo.npz", "'row'"),
        ("dense.onnx short.npy", "short.npy: .*cut short"),
        ("dense.onnx short.npz", "short.npz: .*cut short"),
        ("dense.onnx flipped.npz", "checksum"),
        ("dense.onnx objects.npy", r"'\|O'"),
        ("dense.onnx dense.onnx", "not a .npy or .npz file"),
        ("dense.onnx --size=bach=2", "no open size 'bach'; it names 'batch'"),
        ("dense.onnx x.npy --size=batch=9", "--size"),
        ("dense.onnx --shape=x=2x4", "--shape"),
        ("dense.onnx --mean=1", "for an image"),
        ("dense.onnx --output=y.txt", "must end in"),
        ("dense.onnx --output=y.npy", "2 outputs"),
        ("dense.onnx --output=absent/y.npz", "folder does not exist"),
        ("dense.onnx a.npz --output=./a.npz", "overwritten"),
        ("dense.onnx --trace=dense.onnx", "overwritten"),
    ],
)
def test_what_is_refused_is_named_and_nothing_is_written(run, line, message):
    np.savez("a.npz", x=X)
    np.savez("typo.npz", x=X, row=ROWS)
    np.save("objects.npy", np.array([{}]))
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    Path("short.npz").write_bytes(Path("a.npz").read_bytes()[:-30])
    Path("flipped.npz").write_bytes(Path("a.npz").read_bytes().replace(X.tobytes(), (-X).tobytes()))
    before = {file: file.read_bytes() for file in Path().iterdir()}
    assert re.search(message, run(line, status=2))
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_a_run_that_fails_leaves_the_last_outputs(run):
    run("dense.onnx x.npy rows.npy")
    before = Path("dense.outputs.npz").read_bytes()
    np.save("rows.npy", np.int64([9]))
    assert "9" in run("dense.onnx x.npy rows.npy", status=1).splitlines()[-1]
    assert Path("dense.outputs.npz").read_bytes() == before


def test_a_profile_and_a_trace_show_each_op(run):
    text = run("dense.onnx --trace=trace.json --disable=all --alg=direct --no-output --size=batch=64")
    events = json.loads(Path("trace.json").read_bytes())["traceEvents"]
    assert not Path("dense.outputs.npz").exists()
    assert "relu" in [event["name"] for event in events]
    assert (events[0]["args"]["label"], events[0]["args"]["flops"]) == ("the product", 2 * 64 * 3 * 4)
    assert events[0]["ts"] + events[0]["dur"] <= events[1]["ts"]
    assert re.search(rf"s +[\d.]+% +[\d.]+ +\d+%  {re.escape(events[0]['args']['kernel'])} .*\[the product\]", text)
    assert len(run("dense.onnx --print=text --disable=all").splitlines()) > len(
        run("dense.onnx --print=text").splitlines()
    )
    assert run("dense.onnx --print=graphviz").startswith("digraph")


def test_a_models_names_stay_plain_text(run):
    odd = 'q"\\\n\x1b[2J{}\u202e'
    names = ["../up", "/top", "a/b", "a_b", odd, "__metadata__"]
    nodes = [node("Neg", [odd + "in"], [name], name=odd) for name in names]
    onnx.save(model(nodes, [port(odd + "in", [odd])], [port(name, [odd]) for name in names]), "odd.onnx")
    options = ["--trace=trace.json", "--output=odd.safetensors", "--print=text", "--print=graphviz"]
    text = "".join(run(f"odd.onnx {option}") for option in options) + run("odd.onnx rows.npy", status=2)
    label = json.loads(Path("trace.json").read_bytes())["traceEvents"][0]["args"]["label"]
    assert r"\x1b[2J{}" in label
    assert (text + label).replace("\n", "").isprintable()
    assert len(rv.safetensors.load("odd.safetensors").tensors) == len(names)
    with zipfile.ZipFile("odd.outputs.npz") as archive:
        assert archive.namelist()[:4] == ["___up.npy", "_top.npy", "a_b_2.npy", "a_b.npy"]
        assert all(re.fullmatch(r"\w+\.npy", name) for name in archive.namelist())
    assert "a/b: f32[1], saved as a_b_2" in text
