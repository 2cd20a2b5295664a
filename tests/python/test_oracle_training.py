"""Optimisers, schedules and whole training runs against PyTorch's, eagerly and compiled."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import ranvier as rv
from ranvier import nn

torch = pytest.importorskip("torch", reason="the oracle needs PyTorch, which scripts/peers installs")
S = torch.optim.lr_scheduler

TWINS = runpy.run_path(Path(__file__).resolve().parents[2] / "benchmarks/training_twins.py")

pytestmark = [
    pytest.mark.usefixtures("pytorch_on_one_thread"),
    pytest.mark.filterwarnings("ignore:The epoch parameter"),
    pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"]),
]

RULES = [
    ("sgd", {}, "SGD", {}),
    ("sgd", {"momentum": 0.9, "dampening": 0.3}, "SGD", {"momentum": 0.9, "dampening": 0.3}),
    ("sgd", {"momentum": 0.8, "nesterov": True}, "SGD", {"momentum": 0.8, "nesterov": True}),
    ("adam", {}, "Adam", {}),
    ("adam", {"beta2": 0.5, "amsgrad": True}, "Adam", {"betas": (0.9, 0.5), "amsgrad": True}),
    ("adamw", {}, "AdamW", {}),
    ("rmsprop", {}, "RMSprop", {}),
    ("rmsprop", {"momentum": 0.5, "centered": True}, "RMSprop", {"momentum": 0.5, "centered": True}),
    ("adagrad", {"learning_rate_decay": 0.1}, "Adagrad", {"lr_decay": 0.1}),
]
SCHEDULES = {
    "step": (nn.step_schedule(3, 0.5), lambda o: S.StepLR(o, 3, 0.5)),
    "cosine": (nn.cosine_schedule(8), lambda o: S.CosineAnnealingLR(o, 8)),
    "warm-up": (nn.warmup_schedule(4, 0.2), lambda o: S.LinearLR(o, 0.2, total_iters=4)),
    "sequential": (
        nn.sequential_schedule(nn.warmup_schedule(3, 0.1), 3, nn.cosine_schedule(9)),
        lambda o: S.SequentialLR(o, [S.LinearLR(o, 0.1, total_iters=3), S.CosineAnnealingLR(o, 9)], [3]),
    ),
    "product": (
        nn.product_schedule(nn.warmup_schedule(4, 0.2), nn.step_schedule(2, 0.7)),
        lambda o: S.ChainedScheduler([S.LinearLR(o, 0.2, total_iters=4), S.StepLR(o, 2, 0.7)]),
    ),
    "function": (lambda t: 1 / (1 + rv.cast(t, dtype="f32")), lambda o: S.LambdaLR(o, lambda t: 1 / (1 + t))),
}


def assert_same_steps(compiled, rule, schedule, max_norm=None):
    """Two groups, of which the second has its own rate and decay, and a parameter that never gets a gradient."""
    name, options, their_name, their_options = rule
    torch.manual_seed(0)
    theirs = [torch.randn(shape, requires_grad=True) for shape in [(3, 4), (5,), (2, 3, 2), (3,)]]
    ours = [nn.Parameter(tensor.detach().numpy().copy()) for tensor in theirs]
    groups = [nn.ParameterGroup(ours[:2]), nn.ParameterGroup(ours[2:], rv.Op(name, **options, weight_decay=0.2), 0.03)]
    optimizer = nn.Optimizer(groups, rv.Op(name, **options), 0.1, schedule=schedule[0], max_norm=max_norm)
    their_groups = [{"params": theirs[:2]}, {"params": theirs[2:], "lr": 0.03, "weight_decay": 0.2}]
    peer = getattr(torch.optim, their_name)(their_groups, 0.1, **their_options)
    scheduler = schedule[1](peer)

    def step(*targets):
        optimizer.clear_gradients()
        sum(rv.sum(rv.square(p - target)) for p, target in zip(ours, targets, strict=False)).backward()
        return optimizer.step()

    if compiled:
        step = rv.trace(step, ours[:3]).compile()
    for _ in range(12):
        rates = [optimizer.scheduled_rate(group).item() for group in range(optimizer.group_count)]
        assert rates == pytest.approx(scheduler.get_last_lr(), abs=1e-7)
        targets = [torch.randn(p.shape) for p in theirs[:3]]
        norm = step(*targets)
        peer.zero_grad()
        sum((p - target).square().sum() for p, target in zip(theirs, targets, strict=False)).backward()
        if max_norm is not None:
            assert norm.item() == pytest.approx(torch.nn.utils.clip_grad_norm_(theirs, max_norm).item(), rel=1e-5)
        peer.step()
        scheduler.step()
        for found, expected in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(found.numpy(), expected.detach(), rtol=1e-5, atol=1e-5)
    assert optimizer.steps.item() == 12


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: f"{rule[0]}{list(rule[1])}")
def test_a_rule_steps_as_pytorchs(compiled, rule):
    assert_same_steps(compiled, rule, SCHEDULES["step"])


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_schedule_gives_pytorchs_rates(compiled, schedule):
    assert_same_steps(compiled, RULES[0], SCHEDULES[schedule])


def test_clipping_is_over_all_the_groups(compiled):
    assert_same_steps(compiled, RULES[1], SCHEDULES["cosine"], max_norm=2)


def learnable_batch(network, random):
    """Noisy pictures of ten patterns, or texts that count."""
    size = random.integers(6, 9)
    if network == "cnn":
        labels = random.integers(10, size=4 * size)
        patterns = np.random.default_rng(0).standard_normal((10, 1, 28, 28), np.float32)
        return 3 * patterns[labels] + random.standard_normal((len(labels), 1, 28, 28), np.float32), labels
    text = (random.integers(40, size=(size, 1)) + np.arange(TWINS["CONTEXT"] + 1)) % 40
    return text[:, :-1].copy(), text[:, 1:].flatten()


@pytest.mark.parametrize("network", TWINS["RECIPES"])
def test_the_loss_follows_pytorchs_for_ten_steps(compiled, network):
    recipe = TWINS["RECIPES"][network]
    theirs = TWINS["TheirRun"](recipe, steps=30)
    ours = TWINS["OurRun"](recipe, 30, theirs)
    random = np.random.default_rng(1)
    batches = [learnable_batch(network, random) for _ in range(10)]
    if compiled:
        ours.compile(*batches[0])
    found, expected = ([run.step(*batch) for batch in batches] for run in (ours, theirs))
    assert expected[-1] < expected[0] - 0.2, "the batches teach too little to show a fault"
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)


def test_a_torchvision_state_dict_loads_into_its_likeness_and_back(compiled):
    torchvision = pytest.importorskip("torchvision", reason="scripts/peers installs it")

    class Residual(nn.Module):
        def __init__(self):
            self.conv1, self.bn1 = nn.Conv(4, 8, (3, 3), stride=2, padding=1, bias=False), nn.BatchNorm(8)
            self.conv2, self.bn2 = nn.Conv(8, 8, (3, 3), padding=1, bias=False), nn.BatchNorm(8)
            self.downsample = nn.Sequential(nn.Conv(4, 8, (1, 1), stride=2, bias=False), nn.BatchNorm(8))

        def forward(self, x):
            return rv.relu(self.bn2(self.conv2(rv.relu(self.bn1(self.conv1(x))))) + self.downsample(x))

    def make_theirs():
        shortcut = torch.nn.Sequential(torch.nn.Conv2d(4, 8, 1, 2, bias=False), torch.nn.BatchNorm2d(8))
        return torchvision.models.resnet.BasicBlock(4, 8, 2, shortcut)

    torch.manual_seed(0)
    ours, theirs, again = Residual(), make_theirs(), make_theirs()
    nn.load_weights(theirs.state_dict(), ours)
    x = torch.randn(3, 4, 8, 8)
    forward = rv.trace(ours, [x]).compile() if compiled else ours
    for _ in range(2):
        np.testing.assert_allclose(forward(x), theirs(x).detach(), atol=1e-5)
    again.load_state_dict({name: torch.from_dlpack(tensor) for name, tensor in ours.state().items()}, strict=True)
    torch.testing.assert_close(again.state_dict(), theirs.state_dict())
