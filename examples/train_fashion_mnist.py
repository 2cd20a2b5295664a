"""Trains the network of train_fashion_mnist.cpp from Python, with the backward pass written out:

conv 1→20 k5, ReLU, pool 2, conv 20→50 k5, ReLU, pool 2, dense 800→500, ReLU, dense 500→10
"""

import argparse
import functools
import gzip
import math
from pathlib import Path
from typing import Any

import numpy as np

import ranvier as rv

Array = np.ndarray[Any, Any]
BATCH_SIZE = 64


@functools.cache
def with_relu(op: str) -> rv.Primitive:
    return rv.Primitive(op, epilogue=["relu"])


def load(folder: Path, part: str) -> tuple[Array, Array]:
    def read(name: str, header_bytes: int) -> Array:
        return np.frombuffer(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8)[
            header_bytes:
        ]

    images = read("images-idx3", 16).reshape(-1, 1, 28, 28)
    return (images / np.float32(255) - 0.2860) / 0.3530, read("labels-idx1", 8).astype(np.int32)


def layer(random: np.random.Generator, shape: tuple[int, ...], outputs: int) -> list[rv.Tensor]:
    """A weight and a bias, with PyTorch's default initial values."""
    bound = 1 / math.sqrt(math.prod(shape) / outputs)
    return [rv.asarray(random.uniform(-bound, bound, size), "f32") for size in (shape, outputs)]


def forward(parameters: list[rv.Tensor], images: rv.Tensor) -> list[rv.Tensor]:
    """Every layer's output. The logits are last."""
    w1, b1, w2, b2, w3, b3, w4, b4 = parameters
    conv1 = with_relu("conv")(images, w1, b1)
    pool1 = rv.max_pool(conv1, kernel=2)
    conv2 = with_relu("conv")(pool1, w2, b2)
    features = rv.max_pool(conv2, kernel=2).permute(0, 2, 3, 1).view(-1, 800)  # Free, since it is channels-last.
    hidden = with_relu("matmul")(features, w3, b3)
    return [conv1, pool1, conv2, features, hidden, rv.matmul(hidden, w4, b4)]


def backward(
    parameters: list[rv.Tensor], images: rv.Tensor, labels: rv.Tensor, values: list[rv.Tensor]
) -> list[rv.Tensor]:
    """Each parameter's gradient."""
    w1, _, w2, _, w3, _, w4, _ = parameters
    conv1, pool1, conv2, features, hidden, logits = values
    d_logits = rv.cross_entropy_backward(None, logits, labels)
    d_hidden = rv.relu_backward(d_logits @ w4.T, hidden)
    d_pool2 = rv.relu_backward(d_hidden @ w3.T, features).view(-1, 4, 4, 50).permute(0, 3, 1, 2)
    d_conv2 = rv.max_pool_backward(d_pool2, conv2, kernel=2)
    d_pool1 = rv.relu_backward(rv.conv_backward_data(d_conv2, w2, pool1), pool1)
    d_conv1 = rv.max_pool_backward(d_pool1, conv1, kernel=2)
    return [
        *(rv.conv_backward_weight(d_conv1, images, w1), rv.sum(d_pool1, axes=(0, 2, 3))),
        *(rv.conv_backward_weight(d_conv2, pool1, w2), rv.sum(d_pool2, axes=(0, 2, 3))),
        *(features.T @ d_hidden, rv.sum(d_hidden, axes=0)),
        *(hidden.T @ d_logits, rv.sum(d_logits, axes=0)),
    ]


def train(training_set: tuple[Array, Array], test_set: tuple[Array, Array], steps: int) -> None:
    (images, labels), (test_images, test_labels) = training_set, test_set
    random = np.random.default_rng(0)
    shapes = [((20, 1, 5, 5), 20), ((50, 20, 5, 5), 50), ((800, 500), 500), ((500, 10), 10)]
    parameters = [tensor for shape, outputs in shapes for tensor in layer(random, shape, outputs)]
    velocities = [rv.zeros(parameter.shape) for parameter in parameters]
    learning_rate = rv.full(1, 0.02)

    for step in range(1, steps + 1):
        chosen = random.integers(len(images), size=BATCH_SIZE)
        x, y = rv.asarray(images[chosen]), rv.asarray(labels[chosen])  # On a GPU, these are copies.
        values = forward(parameters, x)
        gradients = backward(parameters, x, y, values)
        rv.sgd(learning_rate, parameters, gradients, velocities, momentum=0.9, weight_decay=1e-5)
        if step in (1, steps) or step % 100 == 0:
            print(f"step {step}  loss {rv.cross_entropy(values[-1], y).item():.4f}")

    logits = [forward(parameters, rv.asarray(batch))[-1].to("cpu").numpy() for batch in np.array_split(test_images, 50)]
    print(f"test accuracy {np.mean(np.concatenate(logits).argmax(axis=1) == test_labels):.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a small convolutional network on Fashion-MNIST.")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist", help="the four .gz files")
    parser.add_argument("--steps", type=int, default=1000, help=f"batches of {BATCH_SIZE} (default: %(default)s)")
    parser.add_argument("--engine", choices=["cpu", "opencl", "cuda"], default="cpu", help="where to run")
    arguments = parser.parse_args()
    try:
        training_set, test_set = load(arguments.data, "train"), load(arguments.data, "t10k")
    except (OSError, EOFError, ValueError) as error:
        parser.error(f"cannot read the data in {arguments.data}: {error}")
    try:
        engine = rv.Engine.of_kind(arguments.engine)
    except rv.UnsupportedError as error:
        parser.error(str(error))
    with rv.Stream.default_for(engine):  # New tensors and primitives are now this engine's.
        train(training_set, test_set, arguments.steps)


if __name__ == "__main__":
    main()
