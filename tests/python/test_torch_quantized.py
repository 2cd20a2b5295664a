"""Quantised graphs, integer products and fake quantisation through torch.compile."""

import math

import pytest

pytest.importorskip("torch", reason="the backend needs PyTorch, which scripts/peers installs")

import torch
from torch.nn import functional
from torch_opinfo import SampleInput, compare

import ranvier as rv

pytestmark = pytest.mark.usefixtures("pytorch_on_one_thread")
ops = torch.ops.quantized_decomposed
SIGNED = (-128, 127, torch.int8)
UNSIGNED = (0, 255, torch.uint8)


@pytest.fixture(autouse=True)
def afresh():
    torch.manual_seed(0)
    torch._dynamo.reset()


def integers(*shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8)


def ties():
    """Half-way between two levels of 2/255, where a product and a quotient may round differently."""
    return (torch.arange(-300.0, 300) / 255).reshape(4, 3, 50)


@pytest.mark.parametrize("dynamic", [False, True])
def test_quantising_gives_the_integers_of_eager(dynamic):
    def function(x, scales, zero_points):
        scale, zero_point = ops.choose_qparams.tensor(x, 0, 255, 2**-12, torch.uint8)
        dynamically = ops.quantize_per_tensor.tensor(x, scale, zero_point, *UNSIGNED)
        per_channel = ops.quantize_per_channel(x, scales, zero_points, 1, -127, 127, torch.int8)
        per_tensor = ops.quantize_per_tensor(x, 2 / 255, 3, *SIGNED)
        return (
            (per_tensor, per_channel, dynamically, scale, zero_point),
            ops.quantize_per_tensor(x.bfloat16(), 1e-4, -7, -20000, 32767, torch.int16),
            ops.dequantize_per_tensor(per_tensor, 0.1, -128, *SIGNED),
            ops.dequantize_per_tensor(per_tensor.int(), 0.1, 0, -1000, 1000, torch.int32),
            ops.dequantize_per_tensor.tensor(dynamically, scale, zero_point, *UNSIGNED),
            ops.dequantize_per_channel(per_channel, scales.double(), zero_points, -2, *SIGNED),
            ops.dequantize_per_channel(per_channel, scales, None, 1, *SIGNED, out_dtype=torch.bfloat16),
        )

    parameters = torch.tensor([2 / 255, 0.3, 1e-3]), torch.tensor([0, -5, 100])
    inputs = [ties()] if dynamic else [ties(), ties().abs() + 1, ties() * 1e-4]
    found = compare(function, [SampleInput(x, *parameters) for x in inputs], dynamic=dynamic)
    assert found.ops >= {"dequantize", "min_max"}


def test_a_zero_point_outside_the_type_is_declined_or_gives_nan():
    def scalar(x):
        return ops.dequantize_per_tensor(x, 0.5, 300, *SIGNED)

    x = integers(2, 3)
    torch.testing.assert_close(torch.compile(scalar, backend="ranvier")(x), scalar(x))
    per_channel = torch.compile(
        lambda z: ops.dequantize_per_channel(x, torch.ones(2), z, 0, *SIGNED), backend="ranvier"
    )
    y = per_channel(torch.tensor([300, 1]))
    assert y[0].isnan().all()
    assert torch.equal(y[1], x[1].float() - 1)


def test_products_of_integers():
    def function(a, b, x, scales):
        groups = scales[:, None].repeat(1, 2) * torch.tensor([1, 2])
        return (
            torch._int_mm(a, b.t()),
            torch._weight_int8pack_mm(x, b, scales),
            torch._weight_int8pack_mm(x.bfloat16(), b, scales.bfloat16()).float().div(1e4),
            ops.dequantize_per_channel_group(b, groups, b[:, :2].long(), *SIGNED, 16, torch.float32),
        )

    x = torch.randint(-4, 5, (3, 32)).float()
    found = compare(function, [SampleInput(integers(5, 32), integers(8, 32), x, torch.arange(1, 9) / 64)])
    assert found.ops >= {"quantized_matmul", "weight_only_linear", "dequantize_weight"}


def test_fake_quantisation_and_its_gradient():
    def function(x, scales, zero_points):
        return (
            torch.fake_quantize_per_tensor_affine(x, 2 / 255, 100, 0, 200),
            torch.fake_quantize_per_tensor_affine(x, scales[0], zero_points[1], -100, 100),
            torch.fake_quantize_per_channel_affine(x, scales, zero_points, 1, -128, 127),
        )

    x = ties()
    x[0, 0, :2] = torch.tensor([math.nan, -math.inf])
    parameters = torch.tensor([2 / 255, 0.3, 1e-3]), torch.tensor([0, -5, 100], dtype=torch.int32)
    compare(function, [SampleInput(x.requires_grad_(), *parameters)])


class Quantized(torch.nn.Module):
    """What PyTorch 2 Export makes of a small network. Each layer starts from the input, so no error is passed on."""

    def __init__(self):
        super().__init__()
        for name, shape in {"kernel": (4, 4, 3, 3), "dense": (4, 6)}.items():
            self.register_buffer(name, integers(*shape))
        self.register_buffer("scales", torch.rand(4) / 300 + 1e-3)
        self.register_buffer("zero_points", torch.zeros(4, dtype=torch.int64))
        self.register_buffer("bias", torch.randn(4))

    def weight(self, values):
        return ops.dequantize_per_channel(values, self.scales, self.zero_points, 0, *SIGNED)

    def forward(self, values):
        x = ops.dequantize_per_tensor(values, 0.02, 3, *SIGNED)
        results = (
            functional.conv2d(x, self.weight(self.kernel), self.bias, padding=1).relu(),
            functional.linear(x, self.weight(self.dense), self.bias),
            x + ops.dequantize_per_tensor(values.flip(0), 0.013, -2, *SIGNED),
            functional.avg_pool2d(x, 2),
            functional.adaptive_avg_pool2d(x, 4),
        )
        return [ops.quantize_per_tensor(y, 0.0317, -9, *SIGNED) for y in results]


@pytest.mark.parametrize("freeze", [False, True])
def test_an_exported_graph_runs_in_8_bits(freeze):
    model, values, options = Quantized(), integers(2, 4, 6, 6), {"freeze": freeze}
    for ours, eager in zip(
        torch.compile(model, backend="ranvier", options=options)(values), model(values), strict=True
    ):
        differences = (ours.int() - eager.int()).abs()
        assert differences.max() <= 1
        assert differences.sum() <= differences.numel() / 100
    found = rv.torch.explain(model, values, options=options)
    assert not found.fallbacks
    names = {step.op.split("(")[0] for step in found.steps}
    assert names >= {f"quantized_{name}" for name in ("conv", "matmul", "add", "avg_pool", "adaptive_avg_pool")}
    assert "dequantize" not in names


def test_a_dynamically_quantised_layer_multiplies_integers():
    model, x = Quantized(), torch.randn(5, 6)

    def layer(x):
        parameters = ops.choose_qparams.tensor(x, -128, 127, 2**-12, torch.int8)
        values = ops.quantize_per_tensor.tensor(x, *parameters, *SIGNED)
        rounded = ops.dequantize_per_tensor.tensor(values, *parameters, *SIGNED)
        return functional.linear(rounded, model.weight(model.dense), model.bias)

    assert "quantized_matmul" in compare(layer, [SampleInput(x)], visible=True).ops
