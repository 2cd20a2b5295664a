"""Each op of Ranvier either runs in one of these PyTorch programs, or is listed with the reason that it cannot.

An op whose record names its counterpart needs neither, since that formula is its program.
"""

import re

import numpy as np
import pytest

import ranvier as rv

pytest.importorskip("torch", reason="the backend needs PyTorch, which scripts/peers installs")

import torch
from oracle_draws import Draw
from oracle_formulas import FORMULAS, drawn
from torch.nn import functional as F  # noqa: N812
from torch_opinfo import SampleInput, compare

pytestmark = pytest.mark.usefixtures("pytorch_on_one_thread")

UNREACHED = {
    "Dynamo lets no sparse tensor into a graph": (
        "sparse_matmul sparse_matmul_backward_values sparse_sgd sparse_adagrad"
    ),
    "Dynamo breaks the graph at it, since a shape depends on the lengths": "ctc_loss ctc_loss_backward",
    "In a graph, PyTorch writes it as several other ops": (
        "clip_by_global_norm rmsprop quantize_dynamic quantize_weight weighted_sum"
    ),
    "PyTorch's op for this gradient takes a mask, not a random state": "dropout_backward",
    "PyTorch has no gradient for it": "rotary_embedding_backward",
    "PyTorch's fused attention has no gradient for a mask": "attention_backward_scores",
    "These are views in PyTorch, so nothing is copied": "slice split",
}
LISTED = set(" ".join(UNREACHED.values()).split())
REACHED_BY_FORMULA = sorted(FORMULAS.keys() - LISTED)
SIGNED = (-128, 127, torch.int8)
quantized = torch.ops.quantized_decomposed


def elementwise(x, y):
    positive, a, b = x.abs() + 1, x > 0, y > 0
    return (
        [x + y, x - y, x * y, x / positive, -x, x * 3, x.square(), positive**1.7, x.maximum(y), x.minimum(y)],
        [positive.sqrt(), positive.rsqrt(), positive.log(), x.exp(), x.sin(), x.cos(), x.erf()],
        [x.ceil(), x.floor(), x.round(), x.sign(), x.where(a, y), x.bfloat16(), x.t().contiguous()],
        [x == y, x != y, x < y, x <= y, x >= y, a & b, a | b, a ^ b, ~a],
        [x.relu(), x.sigmoid(), x.tanh(), F.gelu(x), F.silu(x), F.mish(x), F.elu(x), F.leaky_relu(x), F.softplus(x)],
        [F.hardtanh(x), F.hardswish(x), F.hardsigmoid(x), x.softmax(1), x.log_softmax(1)],
    )


def reductions(x):
    fixed = x.detach()
    return (
        [x.sum(0), x.mean(0), fixed.prod(0), fixed.var(0), fixed.norm(dim=0), fixed.norm(torch.inf, dim=0)],
        [fixed.amax(0), fixed.amin(0), fixed.aminmax(dim=1), x.argmax(0), x.argmin(0), (x > 0).all(), (x > 0).any()],
        [fixed.cumsum(0), fixed.topk(2)],
    )


def movement(image, x, indices):
    return (
        [F.channel_shuffle(image, 2), F.pixel_shuffle(image, 2), F.pad(image, (1, 1, 1, 1), "reflect")],
        [torch.cat([x, x]), x.slice_scatter(x[:2] * 2, 0, 0, 3, 2), torch.full_like(x, 2)],
        [x.gather(1, indices[:, None]), x.index_select(0, indices), F.embedding(indices, x)],
        F.embedding_bag(indices[None], x, mode="sum", per_sample_weights=x[:1]),
    )


def layers(image, x, kernel):
    mean, variance = torch.zeros(4), torch.ones(4)
    return (
        [x @ x, F.linear(x, x, x[0]), F.conv2d(image, kernel), F.conv_transpose2d(image, kernel, stride=2)],
        [F.max_pool2d(image, 2), F.avg_pool2d(image, 2), F.interpolate(image, 5, mode="bilinear")],
        [F.adaptive_max_pool2d(image, 3), F.adaptive_avg_pool2d(image, 3)],
        [F.batch_norm(image, mean, variance), F.batch_norm(image, None, None, training=True)],
        [F.layer_norm(x, [4]), F.group_norm(image, 2), F.scaled_dot_product_attention(image, image, image)],
    )


def losses(x, y, indices):
    return F.mse_loss(x, y), F.huber_loss(x, y), F.nll_loss(x, indices), F.binary_cross_entropy(x.sigmoid(), y)


def composites(image, x, y, indices, weights):
    state = x[None, :1]
    return (
        [F.cross_entropy(x, indices), F.kl_div(x, y, reduction="sum"), F.l1_loss(x, y), F.prelu(x, x[0])],
        [F.binary_cross_entropy_with_logits(x, y), F.rms_norm(x, [4])],
        [F.instance_norm(image), F.local_response_norm(image, 2)],
        torch.lstm(state, (state, state), [weights] * 2, False, 1, 0.0, True, False, False)[0],
        torch.gru(state, state, [weights[:12]] * 2, False, 1, 0.0, True, False, False)[0],
        torch.rnn_tanh(state, state, [weights[:4]] * 2, False, 1, 0.0, True, False, False)[0],
    )


def without_gradients(image, x, values, tensors):
    def as_floats(values):
        return quantized.dequantize_per_tensor(values, 0.02, 1, *SIGNED)

    floats, matrix, count = as_floats(values), values[0, 0], [torch.ones(())]
    results = [F.conv2d(floats, floats), floats + floats, F.avg_pool2d(floats, 2), F.adaptive_avg_pool2d(floats, 3)]
    common = {"lr": 0.1, "weight_decay": 0.0, "maximize": False}
    adam = common | {"beta1": 0.9, "beta2": 0.9, "eps": 1e-8, "amsgrad": False}
    sgd = common | {"momentum": 0.9, "dampening": 0.0, "nesterov": False, "is_first_step": True}
    parameters, averages, squares = ([tensor] for tensor in tensors)
    torch._fused_sgd_(parameters, [x], averages, **sgd)
    torch._fused_adam_(parameters, [x], averages, squares, [], count, **adam)
    torch._fused_adamw_(parameters, [x], averages, squares, [], count, **adam)
    torch.ops.aten._fused_adagrad_(parameters, [x], squares, count, lr_decay=0.0, eps=1e-8, **common)
    return (
        [quantized.quantize_per_tensor(y, 0.0317, 0, *SIGNED) for y in (*results, floats.tanh())],
        [torch._int_mm(matrix, matrix), torch._weight_int8pack_mm(x, matrix, x[0])],
        quantized.dequantize_per_channel_group(matrix, x[:, :2], None, *SIGNED, 2, torch.float32),
        torch.ops.onnx.RotaryEmbedding.opset23(image[:1], x[None, :, :2], x[None, :, 2:]),
        [F.dropout(x), torch.rand_like(x), torch.randn_like(x)],
    )


def test_every_op_is_reached_or_has_a_reason(monkeypatch):
    torch.manual_seed(0)
    image, x, kernel, weights = (torch.randn(s).requires_grad_() for s in ((2, 4, 4, 4), (4, 4), (4, 4, 3, 3), (16, 4)))
    y, indices = torch.rand(4, 4), torch.tensor([1, 3, 0, 1])
    values = torch.randint(-9, 9, (2, 4, 4, 4), dtype=torch.int8)

    ran = compare(composites, [SampleInput(image, x, y, indices, weights)], visible=True).ops
    for program, *inputs in (
        (elementwise, x, y),
        (reductions, x),
        (movement, image, x, indices),
        (F.embedding, indices, x),
        (layers, image, x, kernel),
        (losses, x, y, indices),
    ):
        ran |= compare(program, [SampleInput(*inputs)]).ops
    # Other tests compare these with eager, which rounds and draws in its own way.
    monkeypatch.setenv("RANVIER_STRICT", "1")
    steps = rv.torch.explain(
        without_gradients, image.detach(), x.detach(), values, list(map(torch.clone, [y] * 3))
    ).steps
    ran.update(name for step in steps for name in re.findall(r"\w+", re.sub(r"\(.*?\)", "", step.op)))

    assert set(rv.op_names()) - ran - set(REACHED_BY_FORMULA) == LISTED


@pytest.mark.parametrize("name", REACHED_BY_FORMULA)
def test_a_formula_reaches_its_op_unless_it_is_left_to_pytorch(name):
    op, operands = FORMULAS[name].samples[0]
    draw = Draw(name, np.float32)
    inputs = [operand and torch.from_numpy(drawn(draw, *operand).copy()) for operand in operands]
    program = FORMULAS[name].in_pytorch(op)
    if fallbacks := rv.torch.explain(program, *inputs).fallbacks:
        pytest.skip(f"{fallbacks[0].op} is left to PyTorch: {fallbacks[0].reason}")
    assert name in compare(program, [SampleInput(*inputs)]).ops


def test_dynamo_refuses_ctc_loss():
    loss = torch.compile(lambda x, labels: F.ctc_loss(x, labels, [4], [2]), backend="eager", fullgraph=True)
    with pytest.raises(torch._dynamo.exc.Unsupported, match="ctc_loss"):
        loss(torch.zeros(4, 1, 3), torch.ones(1, 2).long())
