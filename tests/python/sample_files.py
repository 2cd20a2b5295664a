"""Tiny stand-ins for the files that the samples name. They are encoded here, so that the samples run without peers."""

import shutil
import struct
import zlib

import numpy as np
from pages import ROOT

FLOAT, INT64 = 1, 7


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def field(number, *parts):
    """Of a protobuf message: one integer, or strings and fields."""
    if isinstance(parts[0], int):
        return varint(number * 8) + varint(parts[0])
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return varint(number * 8 + 2) + varint(len(body)) + body


def model(op, inputs, element_type, shape):
    """One ONNX node on inputs of one type and shape. The numbers are those of onnx.proto."""
    sizes = [field(1, field(1 if isinstance(size, int) else 2, size)) for size in shape]
    kind = field(2, field(1, field(1, element_type), field(2, *sizes)))
    node = field(1, *(field(1, name) for name in inputs), field(2, "result"), field(4, op))
    graph = field(7, node, *(field(11, field(1, name), kind) for name in inputs), field(12, field(1, "result")))
    return field(1, 8) + field(8, field(2, 17)) + graph


def black_pixel():
    """A PNG. Pictures are told apart by their bytes, not by their names."""
    chunks = [b"IHDR" + struct.pack(">2I5B", 1, 1, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(bytes(4)), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def write(folder):
    for name in ["model", "mobilenet", "resnet", "resnet18", "ssdlite"]:
        (folder / f"{name}.onnx").write_bytes(model("GlobalAveragePool", ["image"], FLOAT, ["batch", 3, "h", "w"]))
    tokens = ["input_ids", "attention_mask", "token_type_ids"]
    (folder / "minilm.onnx").write_bytes(model("Max", tokens, INT64, ["batch_size", "sequence_length"]))
    for name in ["ids", "mask", "types"]:
        np.save(folder / name, np.ones((1, 4), np.int64))
    for name in ["cat", "picture"]:
        (folder / f"{name}.jpg").write_bytes(black_pixel())
    shutil.copy(ROOT / "tests/tools/logs/onednn_2.6.log", folder / "onednn.log")
    (folder / "app.c").symlink_to(ROOT / "examples/convolution.c")
    (folder / "app.cpp").write_text(
        "#include <ranvier/dtype.hpp>\nint main() { return ranvier::to_string(ranvier::DType::f32).empty(); }\n"
    )
    (folder / "benchmarks").symlink_to(ROOT / "benchmarks")
    (folder / "ranvier").symlink_to(ROOT)
