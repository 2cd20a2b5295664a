"""Functions that AOTAutograd would take apart run as one op of ours, forward and backward, and agree with eager."""

import math

import pytest

pytest.importorskip("torch", reason="the backend needs PyTorch, which scripts/peers installs")

import torch
from torch import nn
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map_only
from torch_opinfo import OPS, SampleInput, check, compare, samples_of

import ranvier as rv

pytestmark = pytest.mark.usefixtures("pytorch_on_one_thread")


@pytest.fixture(autouse=True)
def afresh():
    torch.manual_seed(0)
    torch._dynamo.reset()
    with torch._dynamo.config.patch(allow_rnn=True):
        yield


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).requires_grad_()


def with_backward(*names):
    return {*names, *(f"{name}_backward" for name in names)}


LOSSES = ["cross_entropy", "kl_div", "l1_loss", "binary_cross_entropy_with_logits"]


def is_whole(name, sample, mode):
    if name == "cross_entropy" and "dynamic" in mode:
        # Dynamo itself fails on these.
        return not (sample.args[0].is_floating_point() and "weight" in sample.kwargs)
    return sample.kwargs.get("running_mean") is None


@pytest.mark.parametrize("mode", ["f32", "bf16 strided", "f32 dynamic"])
@pytest.mark.parametrize("name", [*LOSSES, "rms_norm", "instance_norm", "local_response_norm", "prelu"])
def test_opinfo_samples(name, mode):
    if (name, mode) == ("local_response_norm", "bf16 strided"):
        mode = "f32 strided"  # Eager cannot pool it in bf16.
    full_name = f"nn.functional.{name}"
    samples = samples_of(full_name, mode, count=1, only=lambda sample: is_whole(name, sample, mode))
    for sample in samples if name in LOSSES else ():
        sample.args, sample.kwargs = tree_map_only(torch.Tensor, torch.detach, (sample.args, sample.kwargs))
    assert compare(OPS[full_name].op, samples, dynamic="dynamic" in mode, visible=True).samples


@pytest.mark.parametrize("name", LOSSES)
def test_opinfo_samples_whose_targets_need_gradients(name):
    assert check(f"nn.functional.{name}", "f32 visible", count=1).samples


@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.float32, True), (torch.bfloat16, False)])
def test_the_gradient_of_cumprod_is_a_few_ops_and_is_right_at_zeros(dtype, dynamic):
    def function(x):
        return x.cumprod(1), torch.cumprod(x, dim=-2, dtype=dtype)

    x = (torch.rand(3, 40) + 0.5).to(dtype)
    x[0, 5] = x[1, 7] = x[1, 20] = 0
    ops = compare(function, [SampleInput(x.requires_grad_())], dynamic=dynamic, visible=True).ops
    # In pieces, it is made of products.
    assert "cumulative_sum" in ops and "product" not in ops


def test_running_statistics_are_updated():
    def function(x, mean, variance):
        return functional.instance_norm(x, mean, variance)

    compare(function, [SampleInput(leaf(2, 3, 4), torch.randn(3), torch.rand(3))], visible=True)


def losses_and_norms(x, labels, weight, bias):
    target = x.detach().softmax(0)
    return (
        functional.cross_entropy(x, labels, bias.detach().abs(), ignore_index=1, label_smoothing=0.1),
        functional.cross_entropy(x, target, reduction="none"),
        functional.kl_div(x, target, reduction="batchmean"),
        functional.l1_loss(x, target),
        functional.binary_cross_entropy_with_logits(x, target, target[0], pos_weight=weight.detach().abs()),
        functional.prelu(x, bias.to(x.dtype)),
        functional.rms_norm(x, x.shape[2:], weight),
        functional.instance_norm(x, bias=bias),
        functional.local_response_norm(x, 2, alpha=0.5),
    )


def sample():
    return SampleInput(leaf(3, 4, 5), torch.randint(4, (3, 5)), leaf(5), leaf(4))


WHOLE = with_backward("cross_entropy", "kl_divergence", "l1_loss", "rms_norm", "instance_norm", "local_response_norm")
WHOLE |= with_backward("binary_cross_entropy_with_logits", "prelu")


@pytest.mark.parametrize("dynamic", [False, True])
def test_each_is_one_op(dynamic):
    assert compare(losses_and_norms, [sample()], dynamic=dynamic, visible=True).ops >= WHOLE


def test_autocast_chooses_the_types():
    network = nn.GRU(4, 3)

    def function(x, labels, slope):
        with torch.autocast("cpu", torch.bfloat16):
            return functional.cross_entropy(x.bfloat16(), labels), functional.prelu(x, slope), network(x)

    inputs = leaf(3, 4), torch.arange(3), leaf(4)
    compiled = torch.compile(function, backend="ranvier", fullgraph=True)
    both = (results_and_gradients(f, network, *inputs) for f in (compiled, function))
    # A few roundings to bf16, of values near 1.
    torch.testing.assert_close(*both, rtol=2**-6, atol=2**-6)


def test_infinities_and_nan_come_out_as_in_eager():
    def function(x, target, labels):
        return (
            functional.cross_entropy(x, labels, reduction="none"),
            functional.cross_entropy(x, labels, reduction="none", label_smoothing=0.5),
            functional.cross_entropy(x, torch.full_like(labels, -100)),
            functional.cross_entropy(x, target, reduction="none"),
            functional.kl_div(x, target, reduction="none"),
            functional.kl_div(x, target.log(), reduction="none", log_target=True),
            functional.l1_loss(x, target, reduction="none"),
            functional.rms_norm(x, [3]),
        )

    x = torch.tensor([[-math.inf, 0, 1], [0, -math.inf, 1], [math.nan, 0, 1], [math.inf, 0, 1], [1e-4, 0, 0]])
    target = torch.tensor([0, 0.5, 0.5]).repeat(5, 1)
    compare(function, [SampleInput(x, target, torch.ones(5, dtype=torch.int64))], visible=True)


def test_an_operand_may_be_overwritten_afterwards():
    def function(x, labels):
        logits = x * 2
        loss = functional.cross_entropy(logits, labels)
        return loss, logits.mul_(3)

    assert "cross_entropy_backward" in compare(function, [SampleInput(leaf(2, 3), torch.arange(2))], visible=True).ops


def test_other_arguments_and_transforms_get_the_pieces():
    def function(x, target):
        return functional.l1_loss(x, target), torch.func.grad(functional.l1_loss)(x.detach(), target.detach())

    assert "l1_loss" not in compare(function, [SampleInput(leaf(2, 3), leaf(2, 3))], visible=True).ops


NETWORKS = {
    "lstm": lambda: nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True),
    "lstm projected": lambda: nn.LSTM(3, 4, bias=False, proj_size=2),
    "gru": lambda: nn.GRU(3, 4, 2, bidirectional=True),
    "rnn tanh": lambda: nn.RNN(3, 4, bias=False),
    "rnn relu": lambda: nn.RNN(3, 4, 2, nonlinearity="relu", batch_first=True),
}


def results_and_gradients(function, module, *inputs):
    results = tree_leaves(function(*inputs))
    leaves = [x for x in (*inputs, *module.parameters()) if x.requires_grad]
    return results, torch.autograd.grad(sum(y.sin().sum() for y in results), leaves)


@pytest.mark.parametrize("name", NETWORKS)
def test_recurrent_networks(name):
    network, x = NETWORKS[name](), leaf(3, 2, 3)
    initial = [state.detach().requires_grad_() for state in tree_leaves(network(x)[1])]

    def function(x, *initial):
        return network(x, initial if len(initial) > 1 else initial[0])

    compiled = torch.compile(function, backend="ranvier", fullgraph=True)
    torch.testing.assert_close(*(results_and_gradients(f, network, x, *initial) for f in (compiled, function)))
    found = rv.torch.explain(compiled, x, *initial)
    assert not found.fallbacks
    assert {step.op.split("(")[0] for step in found.steps} >= with_backward(name.split()[0])


def test_dropout_comes_between_layers_and_only_in_training():
    network, x = nn.GRU(3, 4, 2, dropout=1.0), torch.randn(2, 2, 3)
    compiled = torch.compile(network, backend="ranvier", fullgraph=True)
    with torch.no_grad():
        for training in (True, False):
            network.train(training)
            torch.testing.assert_close(compiled(x), network(x))


@pytest.mark.parametrize("backward", [False, True])
def test_either_op_of_a_pair_may_be_left_to_pytorch(backward):
    """So what PyTorch saves for the gradient is what Ranvier would have."""
    networks = nn.ModuleList([nn.LSTM(5, 3, bidirectional=True, proj_size=2), nn.GRU(5, 2), nn.RNN(5, 2)])
    left = set()

    def function(x, *rest):
        return losses_and_norms(x, *rest), [network(x) for network in networks]

    def is_left(node):
        chosen = node.target.namespace == "ranvier" and ("_backward" in str(node.target)) == backward
        left.update([node.target] * chosen)
        return chosen

    given = sample()
    compiled = torch.compile(function, backend="ranvier", fullgraph=True, options={"leave_to_pytorch": is_left})
    both = (results_and_gradients(f, networks, given.input, *given.args) for f in (compiled, function))
    torch.testing.assert_close(*both, rtol=1e-5, atol=2e-5)
    assert len(left) == 11


def test_the_name_of_an_aten_op_leaves_its_pair():
    options = {"leave_to_pytorch": ["aten.cross_entropy_loss"]}
    found = rv.torch.explain(nn.CrossEntropyLoss(), leaf(2, 3), torch.arange(2), options=options)
    assert sorted(fallback.op for fallback in found.fallbacks) == [
        "ranvier.cross_entropy_loss.default",
        "ranvier.cross_entropy_loss_backward.default",
    ]


def test_rotary_embedding():
    op = torch.ops.onnx.RotaryEmbedding.opset23

    # The op's strides are not those that it promises to a compiler.
    def function(x, table, positions):
        return (
            op(x, table.cos(), table.sin(), positions).contiguous(),
            op(x, table[positions].cos(), table[positions].sin(), interleaved=True).contiguous(),
            op(x.flatten(2), table[:, :2], table[:, 2:], positions, num_heads=2, rotary_embedding_dim=4),
        )

    given = SampleInput(torch.randn(2, 3, 3, 8), torch.randn(5, 4), torch.tensor([[0, 4, -1], [2, 2, 1]]))
    for dynamic in (False, True):
        assert "rotary_embedding" in compare(function, [given], dynamic=dynamic).ops
