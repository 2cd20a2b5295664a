"""What Python adds to the library's modules, optimiser and checkpoints."""

import copy
import gc
import weakref

import numpy as np
import pytest

import ranvier as rv
from ranvier import nn

X = np.random.default_rng(0).standard_normal((24, 3), np.float32)
Y = (X[:, 0] > 0).astype(np.int64)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = nn.Buffer(rv.zeros(()))
        self.scale = nn.Parameter(rv.full(2, 1))
        self.body = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm(8), rv.Op("relu"), nn.Dropout(0.2), nn.Linear(8, 2))

    def forward(self, x):
        self.calls += 1
        return rv.cast(self.body(x), dtype="f32") * self.scale


class Run:
    def __init__(self, seed, compiled=False, precision="f32"):
        nn.seed(seed)
        self.net = Net()
        self.net.set_precision(precision)
        self.optimizer = nn.Optimizer(self.net.parameters(), "adam", 0.05, schedule=self.schedule, skip_non_finite=True)
        self.loader = nn.Loader([X, Y], batch_size=10, shuffle=True, seed=seed)
        self.parts = self.net, self.optimizer, self.loader
        if compiled:
            self.step = rv.trace(self.step, [rv.Port(("n", 3)), rv.Port(("n",), "i64")]).compile()

    def schedule(self, t):
        return nn.cosine_schedule(100)(t)

    def step(self, x, y):
        self.optimizer.clear_gradients()
        loss = rv.cross_entropy(self.net(x), y)
        loss.backward()
        self.optimizer.step()
        return loss

    def train(self, steps):
        return [self.step(*self.loader.next()).item() for _ in range(steps)]


def values(owner):
    return {name: tensor.tolist() for name, tensor in owner.state().items()}


def test_attributes_and_their_containers_are_the_parts():
    net = nn.Module()
    net.count = nn.Buffer(rv.zeros(1))
    net.blocks = [nn.Prelu(), ("text", nn.Prelu())]
    net.heads = {"left": nn.Linear(1, 1, bias=False), "gain": nn.Parameter(np.ones(1, np.float32))}
    net.again, net.plain = net.blocks[0], rv.zeros(1)
    net.again.owner = net
    net.blocks.append(net.blocks)
    names = ["heads.gain", "count", "blocks.0.weight", "blocks.1.1.weight", "heads.left.weight", "again.weight"]
    assert list(net.state()) == names
    assert [name for name, _ in net.named_parameters()] == [names[0], *names[2:5]]
    assert net.parameters()[1] is net.again.weight
    assert (len(net.modules()), net.heads["left"].bias) == (4, None)
    assert repr(net).splitlines()[:2] == ["Module", "  blocks.0: Prelu(channels=1, slope=0.25)"]
    net.heads["left.weight"] = net.heads["gain"]
    with pytest.raises(ValueError, match=r"two tensors have the name 'heads\.left\.weight'"):
        net.state()


def test_a_tensor_is_not_replaced_unnoticed():
    net, attention = Net(), nn.MultiheadAttention(4, 2)
    with pytest.raises(TypeError, match=r"write into it with scale\[...\]"):
        net.scale = net.scale * 2
    for layer, name in [(net.body[0], "bias"), (net.body[1], "running_mean"), (attention.out_proj, "weight")]:
        with pytest.raises(AttributeError, match=f"'{name}' can be written into"):
            setattr(layer, name, nn.Parameter(rv.zeros(8)))
        with pytest.raises(AttributeError, match=name):
            delattr(layer, name)
    with rv.no_grad():
        net.body[0].weight *= 0
        net.body[0].bias[...] = 2
    assert net.body[0](X[0]).tolist() == [2] * 8


def test_a_tied_weight_is_one_parameter_with_two_names():
    net = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5, bias=False))
    net[1].weight = net[0].weight
    assert (list(net.state()), len(net.parameters())) == (["0.weight", "1.weight"], 1)
    rv.sum(net(np.arange(5))).backward()
    np.testing.assert_allclose(net[0].weight.grad, np.tile(2 * net[0].weight.numpy().sum(0), (5, 1)), rtol=1e-5)
    with pytest.raises(ValueError, match="weight"):
        net[1].weight = nn.Parameter(rv.zeros((3, 5)))
    assert net[1].weight is net[0].weight


def test_sequential_takes_modules_ops_and_functions():
    net = nn.Sequential(nn.Gru(3, 4), lambda y: y[-1], rv.Op("clip", min=0), rv.sqrt)
    net.append(nn.Linear(4, 2))
    x = X.reshape(6, 4, 3)
    hidden = np.sqrt(net[0](x)[1][0].numpy().clip(0))
    np.testing.assert_allclose(net[:-1](x), hidden, rtol=1e-6)
    np.testing.assert_allclose(net(x), net[-1](hidden), atol=1e-6)
    net[0] = rv.relu
    assert (len(net), list(net.state())) == (5, ["4.weight", "4.bias"])


def test_a_frozen_parameter_is_saved_but_not_changed():
    run = Run(0)
    run.net.body[0].weight.set_requires_grad(False)
    before = values(run.net)
    run.train(1)
    after = values(run.net)
    assert after["body.0.weight"] == before["body.0.weight"]
    assert after["body.4.weight"] != before["body.4.weight"]


def test_modes_reach_every_part():
    net = Net()
    net.set_training(False)
    assert not any(module.training for module in net.modules())
    np.testing.assert_array_equal(net(X), net(X))
    net.set_precision("bf16")
    assert net.precision == net.body[-1].precision == net.body(X).dtype == "bfloat16"


@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_a_compiled_step_trains_as_the_eager_one(precision):
    eager = Run(0, False, precision).train(30)
    run = Run(0, True, precision)
    np.testing.assert_allclose(run.train(30), eager, atol=1e-3 if precision == "f32" else 0.05)
    assert run.net.calls.item() == run.optimizer.steps.item() == 30
    assert {parameter.dtype.name for parameter in run.net.parameters()} == {"float32"}
    run.net.set_training(False)
    assert np.mean(run.net(X).numpy().argmax(1) == Y) > 0.85


@pytest.mark.parametrize("compiled", [False, True])
def test_a_step_that_is_not_finite_or_has_no_rate_changes_no_parameter(compiled):
    run = Run(0, compiled)
    before = [parameter.tolist() for parameter in run.net.parameters()]
    run.optimizer.set_rate(0)
    run.train(1)
    run.optimizer.set_rate(0.5)
    run.step(X * np.float32("nan"), Y)
    assert [parameter.tolist() for parameter in run.net.parameters()] == before
    assert (run.optimizer.rate(), run.optimizer.steps.item(), run.optimizer.skipped_steps.item()) == (0.5, 1, 1)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_resumed_run_ends_with_the_same_bits(compiled, tmp_path):
    run, best = Run(0, compiled), np.float32([0.5])
    run.train(4)
    nn.save_checkpoint(tmp_path / "run", *run.parts, extra={"best": best}, metadata={"note": "café"})
    expected = run.train(5)

    resumed, best = Run(1, compiled), np.float32([0])
    resumed.train(1)
    assert nn.load_checkpoint(tmp_path / "run", *resumed.parts, extra={"best": best}) == {"note": "café"}
    assert (resumed.train(5), best) == (expected, 0.5)
    assert list(map(values, resumed.parts)) == list(map(values, run.parts))


def test_a_mismatch_names_the_tensor_and_changes_nothing(tmp_path):
    net, other = Net(), Net()
    other.body[4] = nn.Linear(8, 3)
    nn.save_checkpoint(tmp_path / "other", other)
    before = values(net)
    for load, source in [(nn.load_checkpoint, tmp_path / "other"), (nn.load_weights, other)]:
        with pytest.raises(ValueError, match=r"body\.4\.(weight|bias)"):
            load(source, net)
    with pytest.raises(FileNotFoundError):
        nn.load_checkpoint(tmp_path / "absent", net)
    assert values(net) == before
    nn.load_weights({"scale": np.float64([3, 4]), "spare": X}, net, allow_missing=True, allow_unused=True)
    assert values(net) == before | {"scale": [3, 4]}


def test_parameters_are_copied_as_parameters():
    net = nn.Module()
    net.weight, net.count = nn.Parameter(X), nn.Buffer(Y)
    twin = copy.deepcopy(net)
    assert (values(twin), len(twin.parameters()), twin.weight.requires_grad) == (values(net), 1, True)
    assert not np.shares_memory(twin.weight.numpy(), X)


def test_a_run_that_refers_to_itself_is_collected_with_its_memory():
    Run(0).train(1)
    gc.collect()
    in_use = rv.Engine.current().memory_usage().in_use
    run = Run(0, compiled=True)
    run.train(2)
    reference = weakref.ref(run)
    del run
    gc.collect()
    assert reference() is None
    assert rv.Engine.current().memory_usage().in_use == in_use


def stepped(schedule):
    weight = nn.Parameter(rv.zeros(1))
    weight.grad = rv.zeros(1)
    nn.Optimizer([weight], "sgd", 1, schedule=schedule).step()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.Linear(2.0, 3), TypeError, "Linear: inputs must be an integer, not float"),
        (lambda: nn.Linear(2, -3), ValueError, "Linear: outputs"),
        (lambda: nn.Linear(2, 3, bias="no"), TypeError, "Linear: bias must be True or False"),
        (lambda: nn.Linear(2, 3)(None), TypeError, "Linear: input must be a tensor"),
        (lambda: nn.Conv(1, 1, 3, border="wrap"), ValueError, "border is 'wrap', but must be one of zeros, reflect"),
        (lambda: nn.Dropout("0.5"), TypeError, "Dropout: probability must be a number"),
        (lambda: nn.Flatten(2**32), ValueError, "first_axis does not fit"),
        (lambda: nn.Lstm(3, 2)(X[None], X[:2]), TypeError, "state must be a pair"),
        (lambda: nn.Parameter(Y), TypeError, "i64"),
        (lambda: nn.Module()(X), NotImplementedError, "Module has no forward"),
        (lambda: nn.Module().set_precision("f16"), ValueError, "must be f32 or bf16"),
        (lambda: nn.Sequential(nn.Flatten), TypeError, "part 0 must be a Module"),
        (lambda: nn.Sequential(rv.Op("conv")), ValueError, "also needs 'weight'"),
        (lambda: nn.Sequential(rv.relu)[1], IndexError, "no part 1"),
        (lambda: copy.deepcopy(Net()), TypeError, "use load_weights"),
        (lambda: nn.init.kaiming_normal(rv.zeros((2, 2)), fan="both"), ValueError, "one of in, out"),
        (lambda: nn.Optimizer(Net().scale, "sgd", 1), TypeError, "a list of tensors"),
        (lambda: nn.Optimizer(Net().parameters(), "sgd"), TypeError, "rate must be a number"),
        (lambda: nn.Optimizer(Net().parameters(), "relu", 1), ValueError, "relu"),
        (lambda: nn.Optimizer(Net().parameters(), "sgd", 1).rate(-1), ValueError, "no group -1"),
        (lambda: nn.Optimizer([X], "sgd", 1), TypeError, "must be a Tensor, not ndarray"),
        (lambda: nn.cosine_schedule(0), ValueError, "steps"),
        (lambda: nn.product_schedule(nn.cosine_schedule(1), 2), TypeError, "b must be callable"),
        (lambda: stepped(0.5), TypeError, "schedule must be callable"),
        (lambda: stepped(lambda t: 0.5), TypeError, "schedule: its result must be a Tensor"),
        (lambda: stepped(lambda t: 1 / 0), ZeroDivisionError, "division"),
        (lambda: nn.load_weights({}, [Net()]), TypeError, "model must have a method state"),
    ],
)
def test_a_mistake_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
