"""Optimiser steps and sparse tensors through torch.compile."""

import pytest

pytest.importorskip("torch", reason="the backend needs PyTorch, which scripts/peers installs")

import torch
from torch_opinfo import SampleInput, compare

import ranvier as rv

pytestmark = pytest.mark.usefixtures("pytorch_on_one_thread")

SGD = {"weight_decay": 0.1, "momentum": 0.9, "dampening": 0.2, "nesterov": False, "maximize": False}
ADAM = {"beta1": 0.8, "beta2": 0.9, "weight_decay": 0.1, "eps": 1e-3, "amsgrad": False, "maximize": False}
ADAGRAD = {"lr_decay": 0.2, "weight_decay": 0.1, "eps": 1e-3, "maximize": True}


@pytest.fixture(autouse=True)
def afresh():
    torch.manual_seed(0)
    torch._dynamo.reset()


def lists(count, dtype=torch.float32):
    return [[torch.rand(3, 5).to(dtype), torch.rand(7).to(dtype)] for _ in range(count)]


def counts():
    return [torch.tensor(1.0), torch.tensor(4.0)]


def fused_steps():
    """Each of PyTorch's ops, with its lists and its options."""
    plain = SGD | {"momentum": 0.0, "is_first_step": False, "maximize": True}
    nesterov = SGD | {"dampening": 0.0, "nesterov": True, "is_first_step": False}
    return [
        (torch._fused_sgd_, lists(3), SGD | {"lr": 0.1, "is_first_step": False}),
        (torch._fused_sgd_, lists(3), SGD | {"lr": 0.1, "is_first_step": True}),
        (torch._fused_sgd_, lists(3), nesterov | {"lr": torch.tensor(0.1)}),
        (torch._fused_sgd_, [*lists(2), []], plain | {"lr": 0.1}),
        (torch._fused_adam_, [*lists(4), [], counts()], ADAM | {"lr": 0.1}),
        (torch._fused_adam_, [*lists(5), counts()], ADAM | {"lr": 0.1, "amsgrad": True, "maximize": True}),
        (torch._fused_adamw_, [*lists(4), [], counts()], ADAM | {"lr": torch.tensor(0.1)}),
        (torch.ops.aten._fused_adagrad_, [*lists(3), counts()], ADAGRAD | {"lr": 0.1}),
    ]


def take(steps):
    for op, tensors, options in steps:
        op(*tensors, **options)


def test_fused_steps_agree_with_eager():
    assert compare(take, [SampleInput(fused_steps())], visible=True).ops >= {"sgd", "adam", "adamw", "adagrad"}


def test_a_fused_step_copies_nothing():
    step = fused_steps()[0]
    assert [op.op.split("(")[0] for op in rv.torch.explain(take, [step]).steps] == ["sgd"]


def test_a_fused_step_whose_tensors_are_read_before_and_after():
    def function(parameters, *rest):
        before = parameters[0] * 2
        torch._fused_adam_(parameters, *rest, lr=0.1, **ADAM)
        torch._fused_adam_(parameters, *rest, lr=0.2, **ADAM)
        return before, parameters[1] + 1

    assert "adam" in compare(function, [SampleInput(*lists(4), [], counts())], visible=True).ops


def test_a_fused_step_may_be_left_to_pytorch():
    steps = fused_steps()
    torch.compile(take, backend="ranvier", fullgraph=True, options={"leave_to_pytorch": lambda _: True})(steps)
    torch.manual_seed(0)
    expected = fused_steps()
    take(expected)
    torch.testing.assert_close([step[1] for step in steps], [step[1] for step in expected])


def graphs_of(function, *arguments):
    """How many graphs Dynamo hands to a backend."""
    graphs = []
    torch.compile(function, backend=lambda graph, _: graphs.append(graph) or graph)(*arguments)
    return len(graphs)


def test_dynamo_keeps_the_fused_optimisers_out_of_its_graphs():
    parameter = torch.ones(3, requires_grad=True)
    parameter.grad = torch.ones(3)
    assert graphs_of(torch.optim.SGD([parameter], 0.5, fused=True).step) == 0
    assert graphs_of(torch.optim.SGD([parameter], 0.5).step) == 1
    assert parameter.tolist() == [0] * 3


@pytest.mark.parametrize("optimizer", [torch.optim.AdamW, torch.optim.RMSprop])
def test_a_compiled_step_of_torch_optim_runs_in_ranvier(optimizer, monkeypatch):
    monkeypatch.setenv("RANVIER_STRICT", "1")
    gradients = torch.randn(3, 8)

    def train(compiled):
        parameter = torch.linspace(-1, 1, 8).requires_grad_()
        step = optimizer([parameter], lr=0.1).step
        step = torch.compile(step, backend="ranvier") if compiled else step
        parameter.grad = torch.zeros(8)
        for gradient in gradients:
            parameter.grad.copy_(gradient)
            step()
        return parameter, step

    (ours, step), (eager, _) = train(True), train(False)
    torch.testing.assert_close(ours, eager)
    assert rv.torch.explain(step).steps


def test_dynamo_keeps_sparse_tensors_out_of_its_graphs():
    matrix = torch.eye(3).to_sparse()
    assert graphs_of(lambda a, b: a @ b, matrix.to_dense(), torch.ones(3, 2)) == 1
    assert graphs_of(lambda a, b: a @ b, matrix, torch.ones(3, 2)) == 0
    assert graphs_of(lambda x, gradient: x.add_(gradient, alpha=-0.1), torch.ones(3, 3), matrix) == 0


def test_a_sparse_gradient_is_wrapped_by_pytorch():
    embedding, indices = torch.nn.Embedding(5, 3, sparse=True), torch.tensor([1, 3, 1])

    def loss(indices):
        return embedding(indices).square().sum()

    both = (
        torch.autograd.grad(f(indices), embedding.weight)[0] for f in (torch.compile(loss, backend="ranvier"), loss)
    )
    ours, eager = both
    assert ours.is_sparse
    torch.testing.assert_close(ours.to_dense(), eager.to_dense())
