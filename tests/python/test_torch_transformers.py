"""The rewrites that serve transformers: what they make of a training graph, and what they leave alone."""

import math

import pytest

import ranvier as rv

torch = pytest.importorskip("torch", reason="scripts/peers installs PyTorch")
F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("pytorch_on_one_thread")


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    monkeypatch.setenv("RANVIER_STRICT", "1")
    torch.compiler.reset()
    torch.manual_seed(0)


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def check(function, *inputs, **settings):
    """Compares the result and the gradients with eager PyTorch's."""
    leaves = [x for x in inputs if x.requires_grad]
    found, expected = torch.compile(function, backend="ranvier", **settings)(*inputs), function(*inputs)
    gradient = torch.randn_like(expected)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        torch.autograd.grad(found, leaves, gradient), torch.autograd.grad(expected, leaves, gradient)
    )


def ops_of(function, *inputs, **options):
    steps = rv.torch.explain(function, *inputs, options=options).steps
    return [op.split("(")[0] for step in steps for op in step.op.split(", ")]


def spelt_out_gelu(x, cubic=0.044715):
    return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + cubic * torch.pow(x, 3.0))))


def test_the_tanh_form_of_gelu_and_its_gradient_are_one_op_each():
    check(spelt_out_gelu, leaf(5, 7), dynamic=True)
    assert ops_of(lambda x: spelt_out_gelu(x), leaf(5, 7)) == ["gelu", "gelu_backward"]


def test_what_only_resembles_gelu_is_computed_as_it_is_written():
    check(lambda x: spelt_out_gelu(x, 0.045) + spelt_out_gelu(x) * x, leaf(5, 7))


def test_an_op_that_is_left_to_pytorch_is_not_taken_into_gelu():
    explanation = rv.torch.explain(spelt_out_gelu, leaf(5), options={"leave_to_pytorch": ["aten.tanh"]})
    assert [fallback.op for fallback in explanation.fallbacks] == ["aten.tanh.default"]


def two_dropouts(x, y):
    return F.dropout(x.exp(), 0.25), F.dropout(y.exp().t(), 0.25).t()


@pytest.mark.parametrize("how", ["plain", "checkpointed", "under a budget"])
def test_the_gradient_of_dropout_drops_what_its_own_call_dropped(how, monkeypatch):
    if how == "under a budget":
        monkeypatch.setattr(torch._functorch.config, "activation_memory_budget", 0.5)

    def function(x, y):
        if how == "checkpointed":
            return torch.utils.checkpoint.checkpoint(two_dropouts, x, y, use_reentrant=False)
        return two_dropouts(x, y)

    compiled = torch.compile(function, backend="ranvier")
    inputs = leaf(40, 40), leaf(40, 40)
    calls = [compiled(*inputs) for _ in range(2)]
    for results in calls:
        gradients = torch.autograd.grad(results, inputs, [torch.ones(40, 40)] * 2)
        for x, result, gradient in zip(inputs, results, gradients, strict=True):
            torch.testing.assert_close(gradient, result)
            torch.testing.assert_close(result, torch.where(result == 0, 0, x.exp() / 0.75))
            assert 0.2 < (result == 0).float().mean() < 0.3
    masks = [result == 0 for results in calls for result in (results[0], results[1].t())]
    assert len({mask.numpy().tobytes() for mask in masks}) == 4


def test_dropout_saves_only_its_state():
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.shape) or x, lambda x: x):
        torch.compile(lambda x: F.dropout(x, 0.1), backend="ranvier")(leaf(30, 30))
    assert saved == [(2,)]


def test_a_mask_that_is_returned_is_that_of_the_result():
    x = leaf(200)
    y, mask = torch.compile(lambda x: torch.native_dropout(x, 0.5, True), backend="ranvier")(x)
    torch.testing.assert_close(y, 2 * x * mask)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 2.0 * mask)


def test_the_gradients_of_query_key_and_value_are_joined_without_zeros():
    def function(x):
        return x[:, 0] * x[:, -1] + x[:, 1].sin()

    check(function, leaf(4, 3, 5))
    assert not {"pad", "slice_scatter", "add"} & set(ops_of(lambda x: x[0] * x[2] * x[1], leaf(3, 5)))


def test_selections_that_repeat_or_leave_a_gap_are_summed():
    check(lambda x, y, z: x[0] * x[-2] + y[0] * y[2] + z[0, :, None] * z[:, 1], leaf(2, 2), leaf(3, 2), leaf(2, 2))


def test_a_tied_embedding_adds_its_rows_to_the_dense_gradient():
    def function(table, tokens):
        return F.linear(F.embedding(tokens, table, padding_idx=2), table)

    inputs = leaf(9, 4), torch.tensor([[1, 2, 1], [8, 0, 2]])
    check(function, *inputs, dynamic=True)
    assert "index_add" in ops_of(function, *inputs)


def test_a_large_output_is_an_ordinary_tensor_with_the_strides_of_eager():
    x = torch.randn(1, 64, 64, 65).to(memory_format=torch.channels_last).requires_grad_()
    y = torch.compile(lambda x: 2 * x, backend="ranvier")(x)
    assert y.stride() == x.stride()
    assert y._base is None
    y.add_(1).backward(torch.ones_like(y))
    torch.testing.assert_close(y, 2 * x + 1)
    torch.testing.assert_close(x.grad, torch.full_like(x, 2))


@pytest.mark.parametrize("freeze", [False, True])
def test_tensors_that_are_mapped_at_an_odd_address_are_read_and_written(freeze):
    def misaligned(values):
        memory = torch.frombuffer(bytearray(4 * values.numel() + 1), dtype=torch.float32, offset=1)
        return memory.view(values.shape).copy_(values)

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(misaligned(torch.randn(4, 4)))
            self.register_buffer("total", misaligned(torch.zeros(4)))

        def forward(self, x):
            self.total.add_(x)
            return x @ self.weight

    layer, x = Layer(), torch.randn(4)
    compiled = torch.compile(layer, backend="ranvier", options={"freeze": freeze})
    with torch.no_grad():
        for _ in range(2):
            torch.testing.assert_close(compiled(x), x @ layer.weight)
            layer.weight.mul_(2)
    torch.testing.assert_close(layer.total, 2 * x)
