"""ONNX's own node tests, from the installed package. Each must pass if we import its ops and have its types."""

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
TYPES = {
    getattr(onnx.TensorProto, name)
    for name in ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "INT8", "UINT8", "INT16", "INT32", "INT64", "BOOL")
}
# These expect the very numbers that NumPy's generator draws.
RANDOM = re.compile(r"test_(bernoulli.*|training_dropout(_default)?(_mask)?)")


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def types_of(model):
    """A sequence or an optional among the inputs and outputs has type 0."""
    types = {port.type.tensor_type.elem_type for port in [*model.graph.input, *model.graph.output]}
    for node in nodes_of(model.graph):
        types |= {a.t.data_type if a.name == "value" else a.i for a in node.attribute if a.name == "to" or a.HasField("t")}
    return types


def ops_of(model):
    return {f"{node.domain}.{node.op_type}".lstrip(".") for node in nodes_of(model.graph)}


MODELS = {folder.name: onnx.load(folder / "model.onnx") for folder in sorted(SUITE.glob("test_*"))}
WITH_OPS = [name for name, model in MODELS.items() if ops_of(model) <= OPS]
WITH_TYPES = [name for name in WITH_OPS if types_of(MODELS[name]) <= TYPES]
REQUIRED = [name for name in WITH_TYPES if not RANDOM.fullmatch(name)]


def arrays(folder, kind, count):
    return [onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"{kind}_{i}.pb")) for i in range(count)]


@pytest.mark.parametrize("name", REQUIRED)
def test_node(name):
    model = MODELS[name]
    # Most ops have only their reference for f64.
    engine = ranvier.Engine.current() if onnx.TensorProto.DOUBLE in types_of(model) else STRICT
    prepared = ranvier.onnx.backend.prepare(model, engine=engine)
    data = SUITE / name / "test_data_set_0"
    results = prepared.run(arrays(data, "input", len(model.graph.input)))
    for got, wanted in zip(results, arrays(data, "output", len(model.graph.output)), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        # The tolerances of ONNX's own runner.
        rtol = 2**-6 if wanted.dtype.name == "bfloat16" else 1e-3
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
        else:
            np.testing.assert_allclose(got.astype(np.float64), wanted.astype(np.float64), rtol=rtol, atol=1e-7)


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
    sizes = [len(REQUIRED), len(WITH_TYPES), len(WITH_OPS), len(MODELS)]
    assert counts == [sizes[0], *np.diff(sizes), sizes[-1]]
