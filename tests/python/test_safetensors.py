"""The safetensors format, against its description."""

import json
import resource
import signal
import struct

import ml_dtypes
import numpy as np
import pytest

import ranvier as rv

CODES = {"F64": "f8", "F32": "f4", "F16": "f2", "BF16": ml_dtypes.bfloat16, "BOOL": "?"}
CODES |= {"I64": "i8", "I32": "i4", "I16": "i2", "I8": "i1", "U8": "u1"}


def file_of(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(shape=(2,), offsets=(0, 8), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def test_what_is_saved_follows_the_format_and_loads_again(tmp_path):
    arrays = {code: np.arange(15).reshape(3, 5).astype(dtype).T for code, dtype in CODES.items()}
    arrays |= {'naïve "\n\0': np.array(2, np.float32), "": np.zeros((0, 3), np.int8)}
    rv.safetensors.save(path := tmp_path / "a.safetensors", arrays, {"step": "7"})

    raw = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", raw)[0]
    header = json.loads(raw[8:start])
    tensors, metadata = rv.safetensors.load(path)
    assert header.pop("__metadata__") == metadata == {"step": "7"}
    assert header.keys() == tensors.keys() == arrays.keys()
    for name, array in arrays.items():
        begin, end = (start + offset for offset in header[name]["data_offsets"])
        assert (CODES[header[name]["dtype"]], header[name]["shape"]) == (array.dtype, list(array.shape))
        assert (raw[begin:end], begin % array.itemsize) == (array.tobytes(), 0)
        np.testing.assert_array_equal(tensors[name].numpy(), array, strict=True)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "not in the safetensors format"),
        (b"<html>Not found</html>", "not in the safetensors format"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (file_of({"w": entry()})[:20], "cut short"),
        (file_of({"w": entry()}, bytes(7)), "cut short"),
        (file_of({"w": entry()}, bytes(9)), "take 8 bytes, but it has 9"),
        (file_of(b"{"), "JSON"),
        (file_of(b"[" * 100_000 + b"]" * 100_000), "JSON"),
        (file_of({"w": 1}), "'w'.*dtype"),
        (file_of({"w": entry(dtype="U16")}, bytes(8)), "'w'.*U16"),
        (file_of({"w": entry(shape=[3])}, bytes(8)), "'w'.*12 bytes"),
        (file_of({"w": entry(shape=[-2])}, bytes(8)), "'w'.*shape"),
        (file_of({"w": entry(shape=[2**62 + 2])}, bytes(8)), "'w'.*too large"),
        (file_of({"w": entry(offsets=[8, 0])}, bytes(8)), "'w'.*data_offsets"),
        (file_of({"v": entry(), "w": entry(offsets=[4, 12])}, bytes(12)), "'w' begins at byte 4"),
        (file_of({"__metadata__": {"step": 7}}), "metadata"),
        (file_of({"\x1b[2J": 1}), r"'\\x1b\[2J'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_explained(tmp_path, contents, message):
    (path := tmp_path / "bad.safetensors").write_bytes(contents)
    with pytest.raises(ValueError, match=f"bad.safetensors: .*{message}"):
        rv.safetensors.load(path)


def test_a_save_that_fails_leaves_the_old_file(tmp_path):
    rv.safetensors.save(path := tmp_path / "a.safetensors", {"w": np.float32([1])})
    old = path.read_bytes()
    with pytest.raises(ValueError, match="__metadata__"):
        rv.safetensors.save(path, {"__metadata__": np.float32([1])})

    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(RuntimeError, match="left as it was"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 12, limits[1]))
            rv.safetensors.save(path, {"w": np.zeros(1 << 16, np.float32)})
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], old)


def test_a_save_keeps_links_and_permissions(tmp_path):
    (real := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to(real)
    rv.safetensors.save(link, {"w": np.float32([1])})
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)
    assert rv.safetensors.load(real).tensors["w"].item() == 1
    with pytest.raises(ValueError, match="not a plain file"):
        rv.safetensors.save(tmp_path, {})
