"""Programs on modules do what the eager calls do, whatever happens to the modules between runs."""

import numpy as np
import pytest

import ranvier as rv
from ranvier import nn

X = np.random.default_rng(0).standard_normal((6, 3), np.float32)
BATCH = [rv.Port(("n", 3))]


class Net(nn.Module):
    def __init__(self, seed=0):
        nn.seed(seed)
        self.body = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm(8), rv.relu, nn.Linear(8, 2))
        self.body[0].weight.set_requires_grad(False)
        self.gain = nn.Parameter(rv.full(2, 1 + seed), requires_grad=False)
        self.shift = nn.Buffer(rv.full(4, seed))
        self.optimizer = nn.Optimizer(self.parameters(), rv.Op("sgd", momentum=0.5), 0.1)

    def forward(self, x):
        return self.body(x) * self.gain.detach() + self.shift[:2]

    def accumulate(self, x):
        rv.mean(rv.square(self(x))).backward()

    def update(self):
        self.optimizer.step()
        self.optimizer.clear_gradients()

    def step(self, x):
        self.accumulate(x)
        self.update()


def assert_same_state(found, expected):
    for name, tensor in expected.state().items():
        np.testing.assert_allclose(found.state()[name], tensor, atol=1e-5, err_msg=name)


def test_an_evaluation_follows_training_and_loading_unless_it_is_frozen():
    net = Net()
    net.set_training(False)
    before = net(X).numpy()
    live, frozen = (rv.trace(net, BATCH, freeze=freeze).compile() for freeze in (False, True))
    assert "batch_norm" not in str(frozen)
    for change in (lambda: net.step(X), lambda: nn.load_weights(Net(1), net)):
        net.set_training(True)
        change()
        net.set_training(False)
        assert not np.allclose(net(X), before, atol=1e-2)
        np.testing.assert_allclose(live(X), net(X), atol=1e-5)
        np.testing.assert_allclose(frozen(X), before, atol=1e-5)


def test_a_step_follows_frozen_weights_that_are_loaded_later():
    net, eager = Net(), Net(1)
    step = rv.trace(net.step, BATCH).compile()
    nn.load_weights(eager, net)
    step(X)
    eager.step(X)
    assert_same_state(net, eager)


def test_freezing_spares_variables_and_what_is_written():
    net, eager = Net(), Net()
    step = rv.trace(net.step, BATCH, variables=[net.shift], freeze=True).compile()
    for each in (net, eager):
        each.shift[...] = 3
        each.optimizer.set_rate(0.2)
    for _ in range(2):
        step(X)
        eager.step(X)
    assert_same_state(net, eager)


def test_a_leaf_and_its_gradient_are_read_afresh():
    leaf = rv.full(2, 1).set_requires_grad()
    rv.sum(leaf).backward()
    program = rv.trace(lambda: leaf + leaf.grad, []).compile()
    rv.sum(leaf).backward()
    with rv.no_grad():
        leaf *= 10
    assert program().tolist() == [12, 12]


def test_gradients_left_from_before_a_trace_count_once():
    net, eager = Net(), Net()
    net.accumulate(X)
    eager.accumulate(X)
    step = rv.trace(net.step, BATCH).compile()
    for _ in range(3):
        step(X)
        eager.step(X)
    assert_same_state(net, eager)


@pytest.mark.parametrize("update_first", [False, True])
def test_one_program_accumulates_and_another_updates(update_first):
    net, eager = Net(), Net()
    for parameter in net.parameters():
        if parameter.requires_grad:
            parameter.grad = rv.zeros(parameter.shape)
    functions = [(net.accumulate, BATCH), (net.update, [])]
    order = -1 if update_first else 1
    accumulate, update = [rv.trace(*each).compile() for each in functions[::order]][::order]
    for _ in range(3):
        for batch in (X[:2], X[2:]):
            accumulate(batch)
            eager.accumulate(batch)
        update()
        eager.update()
    assert_same_state(net, eager)


def test_a_step_that_can_have_no_gradients_is_refused():
    net = Net()
    net.update()
    with pytest.raises(ValueError, match="no parameter has a gradient"):
        rv.trace(net.update, [])
    rv.trace(net.accumulate, BATCH).compile()(X)
    with pytest.raises(ValueError, match="keeps its gradients inside the program"):
        net.update()


def test_a_program_does_not_cut_off_a_gradient_in_silence():
    layer = nn.Linear(3, 3)
    program = rv.trace(rv.relu, BATCH).compile()
    with pytest.raises(ValueError, match="none flows through a program"):
        program(layer(X))
    np.testing.assert_array_equal(program(layer(X).detach()), rv.relu(layer(X)))


def test_state_cannot_be_made_in_a_trace():
    net = Net()
    shift = net.shift

    def replace(x):
        net.shift = nn.Buffer(net.shift + x[0, 0])

    for function in (replace, lambda x: nn.Linear(3, 3)(x)):
        with pytest.raises(ValueError, match="would not last from run to run"):
            rv.trace(function, BATCH)
    assert net.shift is shift


def test_tying_leaves_a_frozen_weight_frozen():
    table, head = nn.Embedding(5, 3), nn.Linear(3, 5)
    table.weight.set_requires_grad(False)
    head.weight = table.weight
    rv.sum(head(X)).backward()
    assert table.weight.grad is None
