"""Whole models through torch.compile, with nothing left to PyTorch. All ten take minutes: RANVIER_TEST_SCALE=10."""

import copy
import os
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch", reason="scripts/peers installs PyTorch")
sys.path.append(str(Path(__file__).resolve().parents[2] / "benchmarks"))

from torch_models import MODELS  # noqa: E402
from training_step import OP_ERROR, check_gradients  # noqa: E402

NAMES = list(MODELS) if float(os.environ.get("RANVIER_TEST_SCALE", "1")) >= 10 else ["U-Net"]
OUTPUT_ERROR = 1e-4

pytestmark = [pytest.mark.parametrize("name", NAMES), pytest.mark.usefixtures("pytorch_on_one_thread")]


@pytest.fixture(autouse=True)
def strict(monkeypatch):
    monkeypatch.setenv("RANVIER_STRICT", "1")
    torch.compiler.reset()


def small_inputs(name, batch, channels_last):
    size = {"ViT-B/16": None, "SSDLite": None, "U-Net": 32}.get(name, 64)
    return MODELS[name].inputs(batch, channels_last=channels_last, size=size)


def assert_outputs_match(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.stride() == theirs.stride()
        assert (ours - theirs).norm() <= OUTPUT_ERROR * theirs.norm()


def outputs_of(function, inputs):
    return torch.utils._pytree.tree_leaves(function(*inputs))


@torch.no_grad()
@pytest.mark.parametrize(("freeze", "channels_last"), [(True, True), (False, False)])
def test_inference_matches_eager(name, freeze, channels_last):
    module = MODELS[name].module(training=False, channels_last=channels_last)
    inputs = small_inputs(name, 2, channels_last)
    function = torch.compile(module, backend="ranvier", fullgraph=True, options={"freeze": freeze})
    assert_outputs_match(outputs_of(function, inputs), outputs_of(module, inputs))


def without_randomness(module):
    for layer in module.modules():
        for attribute in "p", "dropout_prob":
            if isinstance(getattr(layer, attribute, None), float):
                setattr(layer, attribute, 0.0)
    return module


def test_training_matches_eager(name):
    def step(inputs, **how):
        twin = copy.deepcopy(module)
        outputs = outputs_of(torch.compile(twin, **how) if how else twin, inputs)
        generator = torch.Generator().manual_seed(0)
        torch.autograd.backward(outputs, [torch.randn(output.shape, generator=generator) for output in outputs])
        return (
            outputs,
            {key: parameter.grad.numpy() for key, parameter in twin.named_parameters()},
            dict(twin.named_buffers()),
        )

    module, inputs = without_randomness(MODELS[name].module(training=True)), small_inputs(name, 4, True)
    ours, theirs = step(inputs, backend="ranvier", fullgraph=True), step(inputs)
    disturbed = step([inputs[0] + OP_ERROR * torch.randn_like(inputs[0])]) if MODELS[name].side else theirs
    assert_outputs_match(ours[0], theirs[0])
    print(name, check_gradients(ours[1], theirs[1], disturbed[1]))

    # Deep in a network, eager's own statistics are 1e-5 off, so both sides are judged by a run in f64.
    exact = copy.deepcopy(module).double()
    if MODELS[name].side:
        with torch.no_grad():
            exact(inputs[0].double())
    for key, buffer in exact.named_buffers():
        our_error, their_error = ((side[2][key].double() - buffer.double()).norm() for side in (ours, theirs))
        assert our_error <= 2 * their_error + 1e-6 * buffer.double().norm(), key
