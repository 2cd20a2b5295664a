"""Models written in ONNX's text format, and their results beside ONNX Runtime's."""

import numpy as np
import pytest

import ranvier
import ranvier.onnx

REASON = "it needs ONNX and ONNX Runtime, which scripts/peers installs"
onnx = pytest.importorskip("onnx", reason=REASON)
onnxruntime = pytest.importorskip("onnxruntime", reason=REASON)

STRICT = ranvier.Engine(strict=True)


def parse(text, opset=18, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in initializers.items())
    return model


def session(model):
    return ranvier.onnx.InferenceSession(model.SerializeToString(), engine=STRICT)


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def ints(values):
    return np.array(values, np.int64)


def agree(model, *feeds):
    """Runs one session on each list of inputs in turn, and returns the text of the imported graph."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    theirs = onnxruntime.InferenceSession(model.SerializeToString(), options)
    ours = session(model)
    for values in feeds:
        feed = {port.name: np.asarray(value) for port, value in zip(ours.get_inputs(), values, strict=True)}
        for got, wanted in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            np.testing.assert_allclose(
                got, wanted, rtol=1e-5 if wanted.dtype.kind == "f" else 0, atol=1e-5, strict=True
            )
    return str(ranvier.onnx.load(model.SerializeToString()))
