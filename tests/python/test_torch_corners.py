"""What PyTorch's samples do not reach: special values, mixed types, repeated indices, optimisers and random ops."""

import copy
import math

import pytest

import ranvier as rv

torch = pytest.importorskip("torch", reason="scripts/peers installs PyTorch")
F = torch.nn.functional

from torch_opinfo import SampleInput, compare  # noqa: E402

from ranvier.torch import explain  # noqa: E402

pytestmark = pytest.mark.usefixtures("pytorch_on_one_thread")

CORNERS = [0.0, -0.0, 1, -1, 0.5, -0.5, 2.5, 3, -3, 6, 0.1, 1e-20, -1e-20, 25, -25, 100, -100]
SPECIAL = [*CORNERS, 1e30, -1e30, math.inf, -math.inf, math.nan]


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    monkeypatch.setenv("RANVIER_STRICT", "1")
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(function):
    return torch.compile(function, backend="ranvier", fullgraph=True)


def compare_each(functions, *inputs, **how):
    def call(*arguments):
        return arguments[-1](*arguments[:-1])

    return compare(call, [SampleInput(*inputs, function) for function in functions], **how)


ACTIVATIONS = [
    *(F.relu, F.relu6, F.hardtanh, F.hardswish, F.hardsigmoid, F.leaky_relu, F.elu, F.selu, F.softplus, F.logsigmoid),
    *(torch.abs, torch.sigmoid, torch.tanh),
    lambda x: F.celu(x, 2.0),
    lambda x: F.elu(x.clone(), 0.5, inplace=True),
    lambda x: F.softplus(x, 2, 1),
    lambda x: F.threshold(x, 0.5, 7),
    lambda x: x.clamp(-1, 3),
]


def test_activations_have_the_gradients_of_pytorch_at_their_corners():
    compare_each(ACTIVATIONS, torch.tensor(CORNERS, requires_grad=True))


def test_functions_take_infinities_and_nan_as_pytorch_does():
    functions = [
        *(torch.sign, torch.trunc, torch.round, torch.log1p, torch.expm1, torch.reciprocal, torch.nan_to_num),
        *(torch.isnan, torch.isinf, torch.isfinite, torch.logical_not, torch.argmax, torch.min),
        lambda x: [x.sort(stable=True), x.sort(stable=True, descending=True)],
        lambda x: [x**exponent for exponent in (0, 0.5, -0.5, 2, 3, -1, 1.5)],
        lambda x: [x.clamp(math.nan, 1), x.clamp(2, 1), x.clamp_max(x[:, None]), x // 0.1, x // x[:, None]],
        lambda x: [x.expand(2, -1).logsumexp(0), torch.lerp(x, x[:, None], 0.75)],
    ]
    compare_each([*functions, *(f for f in ACTIVATIONS if f is not F.hardswish)], torch.tensor(SPECIAL))


def test_log1p_and_expm1_are_accurate_near_zero():
    x = torch.logspace(-30, 1, 500)
    x = torch.cat([x, -x[x < 1]])
    ours = compiled(lambda x: (x.log1p(), x.expm1()))(x)
    for actual, exact in zip(ours, (x.double().log1p(), x.double().expm1()), strict=True):
        torch.testing.assert_close(actual.double(), exact, rtol=4 * 2.0**-23, atol=0)


def test_safe_softmax_gives_zeros_for_a_hidden_row_alone():
    x = torch.tensor([[-math.inf, -math.inf], [-math.inf, 1], [math.nan, -math.inf], [math.inf, 0]])
    compare_each([lambda x: torch.ops.aten._safe_softmax(x, 1)], x)


def test_types_are_promoted_as_in_pytorch():
    def mixed(u8, i64, f16, flags, f32):
        numbers = [u8 + -1, u8 * 3, 5 - u8, u8 == 300, u8 + 0.5, i64 + 2**60 + 1, i64 > 0.5, i64 / 2, i64**3, ~u8]
        rounded = [i64 // 3, i64 // -3, i64 % 3, i64 % -3, i64.fmod(3), torch.div(i64, -3, rounding_mode="trunc")]
        tensors = [u8 + i64, u8 + i64[0], f16 * f32, f16 / f32, f16 + i64, f16.double() * 0.1 - 1, f16.to(torch.uint8)]
        return [*numbers, *rounded, *tensors, flags + flags, flags * True, flags + 1, flags & (i64 > 0), flags.sum()]

    u8, i64 = torch.tensor([0, 44, 255], dtype=torch.uint8), torch.tensor([-7, 0, 8])
    f16, flags = torch.tensor([0.001, 0.25, 0.5], dtype=torch.float16), torch.tensor([True, False, True])
    compare(mixed, [SampleInput(u8, i64, f16, flags, torch.tensor(65536.0))])


def test_symbolic_numbers_are_operands():
    def with_numbers(x, indices, real):
        n = x.shape[0]
        masks = [indices < n, x > real, x.new_ones(n, n).tril(n - 5), torch.arange(1, n, 2), x.roll(n - 1, 0)]
        return [x * n, x / n**0.5, n - x, x * real, x.clamp(max=n), indices // n, indices % n, x[indices - n], *masks]

    samples = [SampleInput(torch.randn(7, dtype=t), torch.tensor([0, 6, 3]), 0.3) for t in (torch.float32, torch.half)]
    compare(with_numbers, samples, dynamic=True)


def test_subscripts_are_read_and_written_as_in_pytorch():
    rows, columns = torch.tensor([[2], [-1], [0]]), torch.tensor([-2, 0, 1], dtype=torch.int32)
    reads = [
        lambda x, i, j: x[i],
        lambda x, i, j: x[:, i, j],
        lambda x, i, j: x[i, :, j],
        lambda x, i, j: x[..., j[:0]],
    ]

    def assigned(x, i, j):
        y = x.clone()
        y[i, :, j] = x[0, :, 0]
        y[:, j] += 1
        y[x > 1] = 0
        return y

    x = torch.randn(4, 5, 3, requires_grad=True)
    compare_each([*reads, assigned], x, rows, columns)
    compare_each([reads[2]], x, rows, columns, dynamic=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_last_of_repeated_indices_is_written(dynamic):
    def written(x, indices, values):
        return x.scatter(0, indices, values), x.index_put((indices,), values), x.index_copy(0, indices, values)

    compare(
        written, [SampleInput(torch.randn(6), torch.tensor([4, 1, 4, 0, 1, 4, 2]), torch.randn(7))], dynamic=dynamic
    )


def test_many_indices_are_left_to_pytorch_unless_they_cannot_repeat():
    x = torch.randperm(5000).float().requires_grad_()
    compare_each([lambda x: x.sort().values, lambda x: x.topk(4500).values], x)
    declined = {"PyTorch is faster": lambda sample: True}
    compare(torch.scatter, [SampleInput(x, 0, torch.randperm(5000), -x.detach())], declined=declined)


def test_a_flipped_tensor_can_be_saved_for_the_gradient_and_multiplied():
    compare_each([lambda x: (x @ x).flip(0, 1) @ x.flip(1)], torch.randn(5, 5, requires_grad=True))


@pytest.mark.parametrize("index", [3, -4])
def test_an_index_that_is_out_of_range_on_its_own_axis_is_an_error(index):
    with pytest.raises(ValueError, match="index_select"):
        compiled(lambda x, i, j: x[i, j])(torch.ones(3, 3), torch.tensor([1]), torch.tensor([index]))


def test_a_chain_of_element_wise_ops_is_one_pass():
    def chain(x, row):
        return (1 - torch.addcmul(row, x * 2, row).clamp(min=-1) / 3).sigmoid() ** 2

    assert len(explain(chain, torch.randn(8, 8), torch.randn(8)).steps) == 1


@pytest.mark.parametrize("optimizer", [torch.optim.AdamW, lambda *a, **k: torch.optim.SGD(*a, momentum=0.9, **k)])
def test_a_compiled_optimizer_over_lists_follows_the_eager_one(optimizer):
    ours = torch.nn.Linear(3, 2)
    eager = copy.deepcopy(ours)
    steps = [optimizer(model.parameters(), lr=0.1, foreach=True).step for model in (ours, eager)]
    steps[0] = torch.compile(steps[0], backend="ranvier")
    for _ in range(3):
        for a, b in zip(ours.parameters(), eager.parameters(), strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for step in steps:
            step()
    torch.testing.assert_close(ours.state_dict(), eager.state_dict())


COUNT = 40_000
# Each with its mean and its standard deviation. x is 0.25 throughout.
DRAWS = [
    (lambda x: torch.rand(COUNT), 0.5, 12**-0.5),
    (lambda x: torch.rand_like(x), 0.5, 12**-0.5),
    (lambda x: torch.empty_like(x).uniform_(-1, 3), 1, 4 * 12**-0.5),
    (lambda x: torch.randn(COUNT, dtype=torch.bfloat16), 0, 1),
    (lambda x: torch.randn_like(x), 0, 1),
    (lambda x: torch.empty_like(x).normal_(2, 3), 2, 3),
    (lambda x: torch.normal(x, 2), 0.25, 2),
    (lambda x: torch.normal(-x, x), -0.25, 0.25),
    (lambda x: torch.bernoulli(x), 0.25, 0.1875**0.5),
    (lambda x: torch.empty_like(x).bernoulli_(0.75), 0.75, 0.1875**0.5),
    (lambda x: F.dropout(x, 0.2), 0.25, 0.125),
    (lambda x: F.dropout(x, 0.2), 0.25, 0.125),
]


def test_random_ops_have_their_distributions_are_independent_and_follow_the_seed():
    draw = compiled(lambda x: torch.stack([function(x) for function, _, _ in DRAWS]))
    x = torch.full([COUNT], 0.25)
    first, second = draw(x), draw(x)
    torch.manual_seed(0)
    assert torch.equal(draw(x), first)

    means, deviations = torch.tensor([moments for _, *moments in DRAWS] * 2).T
    scores = (torch.cat([first, second]) - means[:, None]) / deviations[:, None]
    # For these distributions, the standard error of each such moment is at most 1.5 / sqrt(COUNT).
    tolerance = {"rtol": 0, "atol": 5 * 1.5 / COUNT**0.5}
    torch.testing.assert_close(scores.mean(1), torch.zeros(len(scores)), **tolerance)
    torch.testing.assert_close(scores @ scores.T / COUNT, torch.eye(len(scores)), **tolerance)


def test_the_gradient_of_dropout_has_the_same_mask():
    x = torch.ones(1000, requires_grad=True)
    y = compiled(lambda x: F.dropout(x, 0.5) + 2 * F.dropout(x, 0.5))(x)
    y.sum().backward()
    assert torch.equal(x.grad, y)
    assert y.unique().tolist() == [0, 2, 4, 6]


def test_the_comparison_notices_a_wrong_rule(monkeypatch):
    monkeypatch.setattr(rv, "floor", rv.ceil)
    with pytest.raises(AssertionError, match="output 0 of floor"):
        compare(torch.floor, [SampleInput(torch.tensor([0.5]))])
