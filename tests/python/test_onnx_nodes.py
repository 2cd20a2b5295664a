"""ONNX's own node tests, from the installed package. Each must pass if we import its ops and have its types."""

import copy
import re
from pathlib import Path

import numpy as np
import pytest
from onnx_text import STRICT, onnx

import ranvier
import ranvier.onnx

SUITE = Path(onnx.__file__).parent / "backend/test/data/node"
PAGE = (Path(__file__).parents[2] / "docs/onnx.md").read_text(encoding="utf-8")
OPS = set(ranvier.onnx.supported_ops())
NEWEST_OPSET = int(re.search(r"\| Opsets \| 7 to (\d+)", PAGE)[1])
TYPES = {
    getattr(onnx.TensorProto, name)
    for name in ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "INT8", "UINT8", "INT16", "INT32", "INT64", "BOOL")
}
# These expect the very numbers that NumPy's generator draws.
RANDOM = re.compile(r"test_(bernoulli.*|training_dropout(_default)?(_mask)?)")
# These expect what the specification does not, and are held to the right result instead.
MISTAKEN = re.compile(r"test_dft_inverse(_opset19)?|test_qlinearmatmul_.D_int8_float(16|32)")
# Where docs/onnx.md says that an open size of 0 differs from a known one.
REFUSED_VARIANT = re.compile(
    r"test_reshape_zero.* with_computed_sizes|test_reduce_(max|min|log_sum_exp)_empty_set with_constants"
)


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def types_of(model):
    """A sequence or an optional among the inputs and outputs has type 0."""
    types = {port.type.tensor_type.elem_type for port in [*model.graph.input, *model.graph.output]}
    for node in nodes_of(model.graph):
        types |= {
            a.t.data_type if a.name == "value" else a.i for a in node.attribute if a.name == "to" or a.HasField("t")
        }
    return types


def ops_of(model):
    return {f"{node.domain}.{node.op_type}".lstrip(".") for node in nodes_of(model.graph)}


def opset_of(model):
    return max(opset.version for opset in model.opset_import)


MODELS = {folder.name: onnx.load(folder / "model.onnx") for folder in sorted(SUITE.glob("test_*"))}
WITH_OPS = [name for name, model in MODELS.items() if ops_of(model) <= OPS and opset_of(model) <= NEWEST_OPSET]
WITH_TYPES = [name for name in WITH_OPS if types_of(MODELS[name]) <= TYPES]
REQUIRED = [name for name in WITH_TYPES if not RANDOM.fullmatch(name)]
PASSED = [name for name in REQUIRED if not MISTAKEN.fullmatch(name)]


def arrays(folder, kind, count):
    return [onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"{kind}_{i}.pb")) for i in range(count)]


def corrected(name, inputs):
    if name.startswith("test_dft"):
        # The suite has 2e-7 of f32 rounding where the result is 0, and allows 1e-7.
        result = np.fft.ifft(inputs[0].astype(float) @ [1, 1j], axis=1)
        return [np.stack([result.real, result.imag], -1).astype(np.float32)]
    # The suite lets -236 wrap around to 20, where it should saturate.
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = (value.astype(float) for value in inputs)
    product = (a - a_zero) @ (b - b_zero) * (a_scale * b_scale / scale)
    return [np.clip(np.rint(product) + zero, -128, 127).astype(np.int8)]


def as_it_is(graph, feeds):
    pass


def with_open_sizes(graph, feeds):
    for port in graph.input:
        for axis in port.type.tensor_type.shape.dim:
            axis.Clear()


def with_constants(graph, feeds):
    """As in a real model, only the first input is not known."""
    with_open_sizes(graph, feeds)
    for port in graph.input[1:]:
        graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(port.name), port.name))


def with_computed_sizes(graph, feeds):
    """Each short list of i64 is worked out from the open sizes of other inputs."""
    for port in list(graph.input):
        name, values = port.name, feeds[port.name]
        if values.dtype != np.int64 or values.ndim > 1 or not 0 < values.size < 8 or np.abs(values).max() > 100:
            continue
        shift = min(values.min(), 0)
        port.CopyFrom(
            onnx.helper.make_tensor_value_info(f"{name}.of", onnx.TensorProto.BOOL, [0] + [None] * values.size)
        )
        feeds[port.name] = np.zeros((0, *(feeds.pop(name).ravel() - shift)), bool)
        constants = {"places": 1 + np.arange(values.size).reshape(values.shape), "shift": np.array(shift)}
        graph.initializer.extend(onnx.numpy_helper.from_array(v, f"{name}.{k}") for k, v in constants.items())
        graph.node.add(op_type="Shape", input=[port.name], output=[f"{name}.shape"])
        graph.node.add(op_type="Gather", input=[f"{name}.shape", f"{name}.places"], output=[f"{name}.sizes"])
        graph.node.add(op_type="Add", input=[f"{name}.sizes", f"{name}.shift"], output=[name])


def with_open_ranks(graph, feeds):
    for port in graph.input:
        port.type.tensor_type.ClearField("shape")


@pytest.mark.parametrize("name", REQUIRED)
def test_node(name):
    """Each variant takes a rule down another path: traced on numbers or on tokens, or run as a host node."""
    original = MODELS[name]
    # Most ops have only their reference for f64.
    engine = ranvier.Engine.current() if onnx.TensorProto.DOUBLE in types_of(original) else STRICT
    data = SUITE / name / "test_data_set_0"
    inputs = arrays(data, "input", len(original.graph.input))
    outputs = arrays(data, "output", len(original.graph.output))
    if MISTAKEN.fullmatch(name):
        outputs = corrected(name, inputs)
    for vary in (as_it_is, with_open_sizes, with_constants, with_computed_sizes, with_open_ranks):
        model = copy.deepcopy(original)
        feeds = {port.name: value for port, value in zip(model.graph.input, inputs, strict=True)}
        vary(model.graph, feeds)
        if REFUSED_VARIANT.fullmatch(f"{name} {vary.__name__}"):
            with pytest.raises(ValueError, match=r"is empty|do not make the shape"):
                ranvier.onnx.backend.run_model(model, feeds, engine=engine)
            continue
        for got, wanted in zip(ranvier.onnx.backend.run_model(model, feeds, engine=engine), outputs, strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), vary.__name__
            if wanted.dtype.kind in "biu":
                np.testing.assert_array_equal(got, wanted, vary.__name__)
                continue
            # The tolerances of ONNX's own runner.
            rtol = 2**-6 if wanted.dtype.name == "bfloat16" else 1e-3
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol, 1e-7, err_msg=vary.__name__)


def test_all_other_nodes_are_refused_as_unsupported():
    for name in MODELS.keys() - set(WITH_TYPES):
        with pytest.raises(ranvier.UnsupportedError):
            ranvier.onnx.backend.prepare(MODELS[name])


def test_the_page_lists_the_ops():
    listed = PAGE.partition("\n## Ops\n")[2].partition("\n### ")[0]
    assert set(re.findall(r"`([\w.]+)`", listed)) == OPS


def test_the_page_counts_the_passes():
    version = re.search(r"node tests of ONNX ([\d.]+\d)", PAGE)[1]
    if onnx.__version__ != version:
        pytest.skip(f"docs/onnx.md counts the tests of ONNX {version}")
    table = PAGE.partition("\n## Conformance\n")[2]
    counts = [int(count.replace(",", "")) for count in re.findall(r"\| ([\d,]+) \|", table)]
    sizes = [len(PASSED), len(REQUIRED), len(WITH_TYPES), len(WITH_OPS), len(MODELS)]
    assert counts == [sizes[0], *np.diff(sizes), sizes[-1]]
