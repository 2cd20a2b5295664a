"""Small ONNX models, for the tests of the ways in which one can be run."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx", reason="scripts/peers installs onnx")
helper = onnx.helper
node = helper.make_node

WEIGHT = np.arange(12, dtype=np.float32).reshape(3, 4) - 5


def port(name, shape, dtype=np.float32):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def model(nodes, inputs, outputs, constants=None, **fields):
    tensors = [onnx.numpy_helper.from_array(value, name) for name, value in (constants or {}).items()]
    graph = helper.make_graph(nodes, "small", inputs, outputs, tensors, doc_string="about the graph")
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8, **fields)


def dense(**fields):
    """y = relu(x @ WEIGHT), and picked = y[rows]."""
    nodes = [
        node("MatMul", ["x", "w"], ["product"], name="the product"),
        node("Relu", ["product"], ["y"]),
        node("Gather", ["y", "rows"], ["picked"]),
    ]
    inputs = [port("x", ["batch", 3]), port("rows", [None], np.int64)]
    return model(nodes, inputs, [port("y", ["batch", 4]), port("picked", [None, 4])], {"w": WEIGHT}, **fields)


def dense_outputs(x, rows):
    y = np.maximum(x @ WEIGHT, 0)
    return [y, y[rows]]
