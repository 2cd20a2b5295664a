"""A Python program written against release 0.1. Run it in its folder. It is never edited."""

import numpy as np

import ranvier as rv
from ranvier import nn, onnx, safetensors, sparse
from ranvier.nn import init
from ranvier.onnx import backend

X = np.float32([[1, 2, 3], [4, 5, 6]])
WEIGHT = np.float32([[1, 1, 1], [1, 0, -1]])


def expect(found, expected):
    """The bits of floats may change between releases."""
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(np.asarray(found), expected, rtol=0, atol=1e-4)


def call_ops():
    image = rv.asarray(X).view(1, 1, 2, 3)
    expect(rv.conv(image, rv.full((1, 1, 2, 2), 1), stride=2, padding=1)[0, 0], [[1, 5], [4, 11]])
    expect(rv.relu(rv.asarray(X) @ WEIGHT.T - 1), [[5, 0], [14, 0]])
    expect(rv.sum(input=X, axes=1, keep_dims=True, out=np.empty((2, 1), np.float32)), [[6], [15]])
    _, mean, _ = rv.layer_norm(X)
    expect(mean.reshape(-1), [2, 5])
    largest, places = rv.max_pool(image, kernel=2, return_indices=True)
    assert (largest.item(), places.item()) == (5, 4)
    _, right = rv.split(X, axis=1, sizes=[2, 1])
    expect(np.from_dlpack(right), [[3], [6]])
    rows = np.int64([1, 0])
    expect(sparse.matmul(sparse.Matrix(np.float32([2, 3]), rows, rows, (2, 2), "coo"), X), [[3, 6, 9], [8, 10, 12]])
    for error, operands in ((ValueError, (X, X)), (TypeError, (X, "a string"))):
        try:
            rv.matmul(*operands)
        except error:
            continue
        raise AssertionError(f"no {error}")


def run_primitives_and_programs():
    engine = rv.Engine(threads=2, strict=True)
    layer = rv.Primitive(rv.Op("linear"), engine=engine, constants=[WEIGHT], epilogue=["relu"])
    assert layer.explain([rv.TensorSpec((5, 3))]).outputs[0].shape == (5, 2)
    with rv.Stream(engine) as stream:
        y = layer(X)
    stream.record().wait()
    expect(y, [[6, 0], [15, 0]])
    graph = rv.trace(lambda x: x.reshape(x.shape[0] * 3) + 1, [rv.Port(("batch", 3), name="x")])
    expect(graph.compile(engine)(X), [2, 3, 4, 5, 6, 7])


def run_a_model():
    session = onnx.InferenceSession("dense.onnx")
    assert [(port.name, port.shape) for port in session.get_inputs()] == [("x", ["batch", 3])]
    expect(session.run(None, {"x": X})[0], [[6, 0], [15, 0]])
    expect(session.program(X), [[6, 0], [15, 0]])
    expect(onnx.load("dense.onnx").compile()(X), [[6, 0], [15, 0]])
    expect(backend.prepare("dense.onnx").run([X])[0], [[6, 0], [15, 0]])


class Network(nn.Module):
    def __init__(self):
        self.dense = nn.Linear(3, 2, bias=False)

    def forward(self, x):
        return self.dense(x)


def train():
    nn.seed(1)
    net = Network()
    init.xavier_uniform(net.dense.weight)
    tensors, _ = safetensors.load("weights.safetensors")
    nn.load_weights(tensors, net)
    optimizer = nn.Optimizer(net.parameters(), rv.Op("sgd", momentum=0.5), 0.5, schedule=nn.step_schedule(1, 0.5))
    for (batch,) in nn.Loader([X], batch_size=1):
        optimizer.clear_gradients()
        rv.sum(net(batch)).backward()
        optimizer.step()
    expect(net.dense.weight.detach(), [[-0.625, -1.5, -2.375], [-0.625, -2.5, -4.375]])

    with rv.no_grad():
        steps, (hidden, cell) = nn.Lstm(3, 4)(X[:, None])
        layers = nn.Sequential(nn.MultiheadAttention(4, 2), nn.LayerNorm(4), rv.relu, nn.Flatten())
        assert (layers(steps).shape, hidden.shape, cell.shape) == ((2, 4), (1, 1, 4), (1, 1, 4))


call_ops()
run_primitives_and_programs()
run_a_model()
train()
