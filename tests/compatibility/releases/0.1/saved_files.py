"""Opens the files that release 0.1 saved, which `write` made. Run it in its folder. It is never edited."""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import ranvier as rv
from ranvier import nn

X = np.float32([[1, 2, 3], [4, 5, 6]])
WEIGHT = np.float32([[1, 1, 1], [1, 0, -1]])
TYPES = ["f32", "f64", "f16", "bf16", "i8", "u8", "i16", "i32", "i64", "boolean"]
# One group of 8 in each row, whose 4-bit levels are exact.
LEVELS = np.float32([[-7, -3, -1, 0, 1, 2, 5, 7], [14, -14, 2, 4, 6, 8, -2, 0]])
RULES = {
    "adamw": {"amsgrad": True},
    "adagrad": {},
    "rmsprop": {"momentum": 0.5},
}


def of_every_type():
    return {name: rv.cast(X - 1, dtype=name) for name in TYPES} | {"scalar": rv.full((), 7), "empty": rv.zeros((0, 2))}


def expect_same(found, expected):
    assert found.keys() == expected.keys()
    for name, tensor in found.items():
        assert (tensor.dtype, tensor.shape) == (expected[name].dtype, expected[name].shape), name
        assert tensor.tolist() == expected[name].tolist(), name


def command(*arguments):
    subprocess.run([sys.executable, "-m", "ranvier", *arguments], check=True, stdout=subprocess.DEVNULL)


class Run:
    """A dense layer with momentum, on one example a step."""

    def __init__(self):
        self.net = nn.Module()
        self.net.dense = nn.Linear(3, 2, bias=False)
        rule = rv.Op("sgd", momentum=0.5)
        self.optimizer = nn.Optimizer(self.net.parameters(), rule, 0.5, schedule=nn.step_schedule(1, 0.5))
        self.loader = nn.Loader([X], batch_size=1)
        self.parts = self.net, self.optimizer, self.loader

    def step(self):
        self.optimizer.clear_gradients()
        rv.sum(self.net.dense(*self.loader.next())).backward()
        self.optimizer.step()


class EveryRule:
    """A parameter for each other rule, and one of bf16, which has a master copy; a shuffling loader."""

    def __init__(self):
        self.model = {name: nn.Parameter(X.copy()) for name in RULES} | {"bf16": nn.Parameter(rv.cast(X, dtype="bf16"))}
        rules = [rv.Op(name, **options) for name, options in RULES.items()] + [rv.Op("adam")]
        groups = [nn.ParameterGroup([tensor], rule, 0.125) for tensor, rule in zip(self.model.values(), rules)]
        self.optimizer = nn.Optimizer(groups)
        self.loader = nn.Loader([np.arange(1, 12, dtype=np.float32)], shuffle=True, seed=5)
        self.extra = {"best": rv.zeros(())}
        self.parts = self.model, self.optimizer, self.loader

    def steps(self, count):
        for _ in range(count):
            (example,) = self.loader.next()
            for tensor in self.model.values():
                tensor.grad = rv.cast(example * WEIGHT, dtype=tensor.dtype)
            self.optimizer.step()


def write():
    rv.safetensors.save("tensors.safetensors", of_every_type(), {"naïve": 'a "text"\n'})
    values, scale, *_ = rv.quantize_weight(LEVELS, bits=4, group_size=8)
    rv.safetensors.save("quantized.safetensors", {"values": values, "scale": scale})
    members = {"parameter": nn.Parameter(X), "frozen": nn.Parameter(X, False), "buffer": nn.Buffer(X)}
    Path("tensors.pickle").write_bytes(pickle.dumps((of_every_type(), members, rv.relu), protocol=4))

    run = Run()
    nn.load_weights({"dense.weight": WEIGHT}, run.net)
    nn.save_weights("weights.safetensors", run.net)
    run.step()
    nn.seed(42)
    nn.save_checkpoint("checkpoint.safetensors", *run.parts, metadata={"note": "one step"})
    rules = EveryRule()
    rules.steps(3)
    rules.extra["best"][...] = 0.75
    nn.save_checkpoint("every_rule.safetensors", *rules.parts, extra=rules.extra)
    rules.steps(3)
    rv.safetensors.save("every_rule_later.safetensors", {name: tensor.detach() for name, tensor in rules.model.items()})

    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/x.npy", X)
        for suffix in ("npy", "npz"):
            command("run", "dense.onnx", f"{folder}/x.npy", f"--output=output.{suffix}", "--runs=1")


def open_tensors():
    tensors, metadata = rv.safetensors.load("tensors.safetensors")
    expect_same(tensors, of_every_type())
    assert metadata == {"naïve": 'a "text"\n'}
    quantized, _ = rv.safetensors.load("quantized.safetensors")
    levels = rv.dequantize_weight(quantized["values"], quantized["scale"], bits=4, group_size=8)
    assert levels.tolist() == LEVELS.tolist()

    tensors, members, function = pickle.loads(Path("tensors.pickle").read_bytes())
    expect_same(tensors, of_every_type())
    assert [(type(tensor), tensor.requires_grad, tensor.tolist()) for tensor in members.values()] == [
        (nn.Parameter, True, X.tolist()),
        (nn.Parameter, False, X.tolist()),
        (nn.Buffer, False, X.tolist()),
    ]
    assert function is rv.relu


def open_outputs():
    """They are the inputs of a model that doubles `y`."""
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("npy", "npz"):
            command("run", "double.onnx", f"output.{suffix}", f"--output={folder}/{suffix}.npy", "--runs=1")
            assert np.load(f"{folder}/{suffix}.npy").tolist() == [[12, 0], [30, 0]]


def resume():
    run = Run()
    nn.load_weights("weights.safetensors", run.net)
    assert run.net.dense.weight.tolist() == WEIGHT.tolist()
    nn.seed(0)
    assert nn.load_checkpoint("checkpoint.safetensors", *run.parts) == {"note": "one step"}
    assert (run.optimizer.steps.item(), nn.generator().tolist()) == (1, [42, 0])
    run.step()
    expected = [[-0.625, -1.5, -2.375], [-0.625, -2.5, -4.375]]
    np.testing.assert_allclose(run.net.dense.weight.tolist(), expected, rtol=1e-5)

    rules = EveryRule()
    nn.load_checkpoint("every_rule.safetensors", *rules.parts, extra=rules.extra)
    assert rules.extra["best"].item() == 0.75
    rules.steps(3)
    later, _ = rv.safetensors.load("every_rule_later.safetensors")
    for name, tensor in rules.model.items():
        np.testing.assert_allclose(
            tensor.tolist(), later[name].tolist(), rtol=2**-7 if name == "bf16" else 1e-5, atol=1e-6
        )


if sys.argv[1:] == ["--write"]:
    write()
else:
    open_tensors()
    open_outputs()
    resume()
