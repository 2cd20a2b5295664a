"""Writes the first inputs of each harness into FOLDER/NAME, with a dictionary of words for it in FOLDER/NAME.dict."""

import io
import json
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
LARGEST_SEED = 8192

# ONNX's node tests have none of these. An operand is a type and a shape, or `-` if it is absent.
QUANTIZED, OF_RESULT = "u1:2,4,3,3 f4: u1:", "f4: u1:"
RUNTIME_OPS = [
    ("Attention", "f4:2,3,4 f4:4,12 f4:12 i4:2 f4:2,2,2,1,2", {"num_heads": 2, "unidirectional": 1}),
    ("BiasGelu", "f4:2,4 f4:4", {}),
    ("DynamicQuantizeLSTM", "f4:2,1,3 i1:1,3,8 i1:1,2,8 - - - - - f4:1,8 i1:1,8 f4:1 i1:1", {"hidden_size": 2}),
    ("DynamicQuantizeMatMul", "f4:2,4 i1:4,3 f4:3 i1:3 f4:3", {}),
    ("EmbedLayerNormalization", "i4:2,3 i4:2,3 f4:5,4 f4:5,4 f4:2,4 f4:4 f4:4 i4:2,3", {}),
    ("FusedConv", "f4:1,2,4,4 f4:2,2,3,3 f4:2", {"activation": "Clip", "activation_params": [0.0, 6.0]}),
    ("FusedGemm", "f4:2,3 f4:4,3 f4:4", {"transB": 1, "activation": "Relu"}),
    ("FusedMatMul", "f4:2,3,4 f4:2,3,2", {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
    ("GatherBlockQuantized", "u1:3,32 i8:2 f4:3,2 u1:3,2", {"bits": 8, "block_size": 16}),
    ("GroupQueryAttention", "f4:1,1,8 f4:1,1,4 f4:1,1,4 f4:1,1,1,4 f4:1,1,1,4 i4:1 i4: f4:3,2 f4:3,2",
     {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1, "local_window_size": 3}),
    ("MatMulIntegerToFloat", "u1:2,4 i1:4,3 f4: f4:3 u1: i1:3 f4:3", {}),
    ("MatMulNBits", "f4:2,32 u1:3,2,8 f4:6 u1:3 - f4:3", {"K": 32, "N": 3, "bits": 4, "block_size": 16}),
    ("MultiHeadAttention", "f4:2,3,4 f4:2,3,4 f4:2,3,4 f4:12 i4:2", {"num_heads": 2}),
    ("QAttention", "u1:2,3,4 i1:4,12 f4:12 f4: f4: i4:2 u1: i1:", {"num_heads": 2}),
    ("QGemm", f"u1:2,4 {OF_RESULT} i1:4,3 f4:3 i1:3 i4:3 {OF_RESULT}", {"alpha": 0.5}),
    ("QLinearAdd", f"{QUANTIZED} {QUANTIZED} {OF_RESULT}", {}),
    ("QLinearAveragePool", f"{QUANTIZED} {OF_RESULT}", {"kernel_shape": [2, 2], "channels_last": 1}),
    ("QLinearConcat", f"{OF_RESULT} {QUANTIZED} {QUANTIZED}", {"axis": 1}),
    ("QLinearSoftmax", f"{QUANTIZED} {OF_RESULT}", {"axis": 2, "opset": 13}),
    ("RotaryEmbedding", "f4:2,3,8 i8:2,3 f4:4,2 f4:4,2", {"num_heads": 2, "rotary_embedding_dim": 4}),
    ("SkipLayerNormalization", "f4:2,3,4 f4:2,3,4 f4:4 f4:4 f4:4", {}),
]  # fmt: skip
FUNCTION = """<ir_version: 10, opset_import: ["": 18, "local": 1]>
    g (float[N,2,4,4] x, float[2,2,3,3] w, float[2] c) => (float[N,2,2,2] y) { y = local.layer<slope = 0.1>(x, w, c) }
    <domain: "local", opset_import: ["": 18]> layer<slope>(x, w, c) => (y) {
        a = Conv(x, w)  b = BatchNormalization(a, c, c, c, c)  y = LeakyRelu<alpha: float = @slope>(b) }"""


def variants(model, values):
    """The model with open sizes, with constants for all inputs but the first, and for all."""
    for first_constant in (len(values), 1, 0):
        variant = onnx.ModelProto()
        variant.CopyFrom(model)
        graph = variant.graph
        for port, value in list(zip(graph.input, values, strict=False))[first_constant:]:
            graph.initializer.add().CopyFrom(value)
            graph.initializer[-1].name = port.name
        if first_constant == len(values):
            for port in graph.input[:1]:
                for axis in port.type.tensor_type.shape.dim[::2]:
                    axis.dim_param = "n"
        del graph.input[first_constant:]
        for port in graph.output:
            port.ClearField("type")
        yield variant.SerializeToString()


def ones(operand):
    dtype, shape = operand.split(":")
    return numpy_helper.from_array(np.ones([int(size) for size in shape.split(",") if size], dtype))


def onnx_seeds():
    for folder in sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir()):
        model = onnx.load(folder / "model.onnx")
        if all(port.type.HasField("tensor_type") for port in model.graph.input):
            files = [folder / f"test_data_set_0/input_{i}.pb" for i in range(len(model.graph.input))]
            yield from variants(model, [onnx.load_tensor(file) for file in files])
    for op, operands, attributes in RUNTIME_OPS:
        names = ["" if operand == "-" else f"x{i}" for i, operand in enumerate(operands.split())]
        values = {name: ones(operand) for name, operand in zip(names, operands.split(), strict=True) if name}
        inputs = [helper.make_tensor_value_info(name, value.data_type, value.dims) for name, value in values.items()]
        node = helper.make_node(op, names, ["y"], domain="com.microsoft", **attributes)
        graph = helper.make_graph([node], op, inputs, [onnx.ValueInfoProto(name="y")])
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
        yield from variants(helper.make_model(graph, opset_imports=opsets), list(values.values()))
    model = onnx.parser.parse_model(FUNCTION)
    yield from variants(model, [ones("f4:1,2,4,4"), ones("f4:2,2,3,3"), ones("f4:2")])
    sparse = helper.make_sparse_tensor(ones("f4:1"), ones("i8:1"), [2])
    sparse.values.name = "c"
    model.graph.sparse_initializer.append(sparse)
    model.graph.initializer.append(helper.make_tensor("w", onnx.TensorProto.FLOAT, [2, 2, 3, 3], [1] * 36))
    yield model.SerializeToString()


def safetensors_seeds():
    yield (ROOT / "tests/nn/version_1.safetensors").read_bytes()
    for dtype, shape, size in [("F32", [2, 3], 24), ("BOOL", [], 1), ("BF16", [0, 7], 0), ("F64", [1], 8)]:
        entry = {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}
        header = json.dumps({"bias": entry, "__metadata__": {"format": "pt"}}).ljust(160).encode()
        yield len(header).to_bytes(8, "little") + header + bytes(size)


def npy_seeds():
    for array in (np.ones((2, 3), "f4"), np.ones((3, 2), ">i8").T, np.ones((), bool), np.ones((0, 5), "f2")):
        for version in ((1, 0), (3, 0)):
            npy = io.BytesIO()
            np.lib.format.write_array(npy, array, version)
            yield npy.getvalue()
        for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            npz = io.BytesIO()
            zipfile.ZIP64_LIMIT = 1 if array.ndim == 0 else 1 << 30
            with zipfile.ZipFile(npz, "w", method) as archive:
                for name in ("x.npy", "arr_1.npy"):
                    archive.writestr(zipfile.ZipInfo(name), npy.getvalue(), method)
            yield npz.getvalue()


def batch_seeds():
    """Each problem alone, with the first and the last value of the options in force."""
    for file in [ROOT / "tests/tools/every_driver", *sorted((ROOT / "benchmarks/shapes").iterdir())]:
        driver, options = "--matmul" if "matmul" in file.name else "--conv", {}
        for word in re.sub(r"#.*|\\\n", "", file.read_text()).split():
            name, equals, values = word.partition("=")
            if not word.startswith("--"):
                for end in (0, -1):
                    yield " ".join([driver, *(f"{key}={each[end]}" for key, each in options.items()), word]).encode()
            elif equals:
                options[name] = values.split(",")
            elif word == "--reset":
                options = {}
            else:
                driver = word
    yield b'--matmul --batch=b # x\r\n--batch="c"\1--dt=f32,bf16 2x3:\\\n3x4n"a b"\1--reset --mode=L --json 1x1:1x1'
    yield "--op conv,padding=1/f32:1x3x8x8/f32:4x3x3x3,const/then:add/f32:,range=0:2/accumulate".encode("utf-16")


def log_seeds():
    for file in sorted((ROOT / "tests/tools/logs").iterdir()):
        lines = file.read_bytes().splitlines(keepends=True)
        yield from lines
        yield b"".join(lines[:10])
        yield b"".join(lines[:10]).decode().encode("utf-16")
    primitives = re.findall(r'\.primitives = "([a-z_ ]+)"', "".join(sources("tools/drivers")))
    tensors = " ".join(f"{name}:f32::blocked:abcd::f0" for name in ("src", "src", "wei", "dst"))
    for primitive in " ".join(primitives).split():
        for problem in ("2x3x4x5", "2x3x4x5:2x3x4x5", "mb2ic4ih5oh3", "l1t3mb2sic4"):
            yield f"onednn_verbose,exec,cpu,{primitive},ref,undef,{tensors},,axis:1,{problem},0.1".encode()


def ops_seeds():
    """Each op's samples, alone and with edits. libFuzzer is slow to try anything longer than its seeds."""
    numbers = np.random.default_rng(0)
    for op in range(len(re.findall(r"^\[\w+\]\(#", (ROOT / "docs/ops.md").read_text(), re.MULTILINE))):
        for sample, length in enumerate([0] * 6 + [6] * 6 + [12, 12, 12, 48]):
            yield bytes([op % 256, op // 256, sample]) + numbers.bytes(length)
        for _ in range(8):
            sample, operand, axis, power, other_power = *numbers.bytes(3), *numbers.integers(10, 44, 2)
            huge_size, huge_option = [4, operand, 10, axis, 2, 6, power], [0, operand, 6, other_power + 20, 1, axis]
            for edit in (huge_size, huge_option):
                yield bytes([op % 256, op // 256, sample, *edit])


def sources(*patterns):
    files = [file for pattern in patterns for file in (*ROOT.glob(pattern), *ROOT.glob(f"{pattern}/*.cpp"))]
    return [file.read_text() for file in files if file.is_file()]


def dictionary(*patterns):
    """The short strings in these sources, and numbers at which arithmetic goes wrong."""
    words = set(re.findall(r'"([\w:./<|-]{2,32})"', "".join(sources(*patterns)), re.ASCII))
    words |= {str(2**power + step) for power in (16, 30, 31, 32, 47, 62, 63) for step in (-1, 0)} | {"-1", "1e300"}
    return "".join(f'"{word}"\n' for word in sorted(words))


HARNESSES = {
    "onnx": (onnx_seeds, ["src/io/onnx/rules"]),
    "safetensors": (safetensors_seeds, ["src/io/safetensors*.cpp", "src/nn/checkpoint.cpp"]),
    "npy": (npy_seeds, ["src/io/npy.cpp"]),
    "batch": (batch_seeds, ["tools/drivers", "tools/bench", "tools/check/case_text.cpp"]),
    "log": (log_seeds, ["tools/drivers", "tools/replay"]),
    "ops": (ops_seeds, []),
}

if __name__ == "__main__":
    folder, name = Path(sys.argv[1]), sys.argv[2]
    seeds, patterns = HARNESSES[name]
    (folder / name).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(dict.fromkeys(seeds())):
        if len(seed) <= LARGEST_SEED:
            (folder / name / str(number)).write_bytes(seed)
    (folder / f"{name}.dict").write_text(dictionary(*patterns))
