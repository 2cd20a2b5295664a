"""torch.compile with Ranvier: what a program may count on, whatever its ops."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ranvier as rv

torch = pytest.importorskip("torch", reason="scripts/peers installs PyTorch")
nn = torch.nn
F = nn.functional

pytestmark = pytest.mark.usefixtures("pytorch_on_one_thread", "strict_compiler")


@pytest.fixture
def lenient(monkeypatch):
    monkeypatch.delenv("RANVIER_STRICT")


def compiled(function, **how):
    return torch.compile(function, backend="ranvier", fullgraph=True, **how)


def network():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 4, 3, stride=2),
    )


def assert_same(found, expected, **tolerances):
    torch.testing.assert_close(found, expected, check_stride=True, **tolerances)


def assert_same_step(function, ours, theirs, x, **tolerances):
    inputs = [x.clone().requires_grad_() for _ in range(2)]
    results = function(inputs[0]), theirs(inputs[1])
    gradient = torch.randn_like(results[1])
    for result, module in zip(results, (ours, theirs), strict=True):
        module.zero_grad()
        result.backward(gradient)
    assert_same(*results, **tolerances)
    assert_same(*(x.grad for x in inputs), **tolerances)
    assert_same(*([p.grad for p in module.parameters()] for module in (ours, theirs)), rtol=1e-4, atol=1e-4)
    assert_same(ours.state_dict(), theirs.state_dict())


@pytest.fixture
def traces(monkeypatch):
    """The graphs that Ranvier has traced."""
    graphs, trace = [], rv.trace
    monkeypatch.setattr(rv, "trace", lambda *arguments: graphs.append(trace(*arguments)) or graphs[-1])
    return graphs


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_training_gives_eagers_values_strides_and_statistics(layout):
    ours = network().to(memory_format=layout)
    theirs, function = copy.deepcopy(ours), compiled(ours)
    for _ in range(2):
        assert_same_step(function, ours, theirs, torch.randn(2, 3, 12, 10).contiguous(memory_format=layout))


def test_new_sizes_compile_nothing(traces):
    ours = nn.Sequential(network(), nn.Flatten(2), nn.Softmax(-1))
    theirs, function = copy.deepcopy(ours), compiled(ours, dynamic=True)
    assert_same_step(function, ours, theirs, torch.randn(2, 3, 16, 20))
    traces.clear()
    with torch.compiler.set_stance("fail_on_recompile"):
        # PyTorch's own rule for the shape of a pool asks whether sizes are even.
        for shape in (5, 3, 24, 16), (4, 3, 12, 32):
            assert_same_step(function, ours, theirs, torch.randn(shape))
    assert not traces


def test_sizes_serve_as_numbers_and_cross_a_fallback(lenient):
    def function(x, shift):
        rows, columns = x.shape
        y = torch.digamma((x * columns**-0.5 + shift).exp().view(-1))
        return y.view(columns, rows)[1:, : rows // 2] * (rows - 7), rows * columns

    ours = compiled(function, dynamic=True)
    for shape, shift in ((6, 4), 2), ((9, 5), -3):
        x = torch.rand(shape)
        torch.testing.assert_close(ours(x, shift), function(x, shift), rtol=1e-5, atol=1e-5)


def test_a_size_may_depend_on_the_data(lenient):
    def function(x):
        return (x * 2)[(x > 0).nonzero()[:, 0]].exp() + 1

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        ours = compiled(function)
        for x in torch.randn(20), torch.randn(20), -torch.ones(20), torch.arange(20.0) - 18:
            assert_same(ours(x), function(x))


def test_views_and_writes_mean_what_they_do_in_eager():
    def function(x, cache):
        before = cache.clone()
        cache[1:3] += x[:2].t()[:2, :2].sum()
        y = x * 2
        return x.t()[1:], y, y[::2].t(), y.clone(), y[:1].expand(3, -1), before

    x, caches = torch.randn(4, 6), [torch.arange(5.0) for _ in range(2)]
    results = [f(x, cache) for f, cache in zip((compiled(function), function), caches, strict=True)]
    for result, cache in zip(results, caches, strict=True):
        result[1].add_(1)
        cache.neg_()
    assert_same(*results)
    assert_same(*caches)
    assert results[0][0].data_ptr() == results[1][0].data_ptr()


def test_a_write_between_forward_and_backward_is_noticed():
    layer = nn.Linear(4, 4)
    y = compiled(layer)(torch.randn(3, 4, requires_grad=True))
    with torch.no_grad():
        layer.weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_second_call_leaves_the_first_calls_saved_tensors_alone():
    ours = network()
    theirs = copy.deepcopy(ours)
    batches = torch.randn(2, 2, 3, 8, 8)
    for function in compiled(ours), theirs:
        loss = function(batches[0]).square().sum() + function(batches[1]).square().sum()
        loss.backward()
    assert_same(*([p.grad for p in module.parameters()] for module in (ours, theirs)), rtol=1e-4, atol=1e-4)


def test_checkpointed_activations_give_the_same_gradients():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Sequential(nn.Linear(6, 6), nn.GELU(), nn.Linear(6, 6))

        def forward(self, x):
            return torch.utils.checkpoint.checkpoint(self.inner, x, use_reentrant=False).tanh()

    ours = Net()
    assert_same_step(compiled(ours), ours, copy.deepcopy(ours), torch.randn(5, 6))


@pytest.mark.parametrize("budget", [0.0, 0.3])
def test_a_budget_of_memory_never_has_numbers_drawn_twice(budget):
    x = torch.ones(50, 50, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=budget):
        y = compiled(lambda x: F.dropout(x * torch.rand_like(x) * torch.randn_like(x)))(x)
    y.sum().backward()
    torch.testing.assert_close(x.grad, y)


@pytest.mark.parametrize("autocast", [False, True])
def test_bf16_is_as_close_to_f32_as_eagers(autocast):
    def step(function, module, x, narrow):
        with torch.autocast("cpu", enabled=narrow and autocast):
            y = function(x.to(module[0].weight.dtype))
        y.float().square().sum().backward()
        return [y.detach(), *(p.grad for p in module.parameters())]

    exact, x = network(), torch.randn(8, 3, 16, 16)
    ours, theirs = (copy.deepcopy(exact).to(torch.float32 if autocast else torch.bfloat16) for _ in range(2))
    results = step(compiled(ours), ours, x, True), step(theirs, theirs, x, True), step(exact, exact, x, False)
    for found, eager, expected in zip(*results, strict=True):
        assert found.dtype == eager.dtype
        assert (found - expected).norm() <= 2 * (eager - expected).norm()


@torch.no_grad()
def test_weights_are_never_stale():
    module, x = network().eval(), torch.randn(1, 3, 8, 8)
    function = compiled(module)
    for change in (
        lambda: None,
        lambda: module[0].weight.data.mul_(2),
        lambda: np.negative(module[4].weight.detach().numpy(), out=module[4].weight.detach().numpy()),
        lambda: module[1].running_mean.numpy().fill(0.5),
        lambda: setattr(module[0].weight, "data", torch.randn(8, 3, 3, 3)),
    ):
        change()
        assert_same(function(x), module(x))


@torch.no_grad()
def test_frozen_weights_are_constants_of_their_own_module(traces):
    modules, x = [network().eval() for _ in range(2)], torch.randn(1, 3, 8, 8)
    functions = [compiled(module, options={"freeze": True}) for module in modules]
    expected = [module(x) for module in modules]
    assert_same([function(x) for function in functions], expected)

    traces.clear()
    modules[0][0].weight.data.zero_()
    assert_same([function(x) for function in functions], expected)
    assert not traces

    modules[0].load_state_dict(modules[1].state_dict())
    assert_same(functions[0](x), expected[1])


def test_freezing_follows_training_and_keeps_no_module_alive():
    module, x = network(), torch.randn(2, 3, 8, 8)
    function = compiled(module, options={"freeze": True})
    optimizer = torch.optim.SGD(module.parameters(), 0.01)
    for _ in range(2):
        module.train()
        function(x).square().mean().backward()
        optimizer.step()
        with torch.inference_mode():
            assert_same(function.eval()(x), module(x))

    with torch.no_grad():
        other = network().eval()
        compiled(other, options={"freeze": True})(x)
    weight = weakref.ref(other[0].weight)
    del other
    gc.collect()
    assert weight() is None


@torch.library.custom_op("ranvier_tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    assert x.is_contiguous()
    return x * 2


doubled.register_fake(torch.empty_like)


@torch.no_grad()
def test_an_op_that_we_lack_runs_in_pytorch_without_a_copy(lenient):
    weight, x = torch.randn(8, 8, 3, 3), torch.randn(2, 8, 9, 9)

    def function(x):
        return F.conv2d(doubled(F.conv2d(torch.erfinv(F.conv2d(x, weight).tanh() / 2), weight)), weight)

    assert_same(compiled(function)(x), function(x), rtol=1e-4, atol=1e-3)
    report = rv.torch.explain(function, x)
    assert {(f.op, f.calls) for f in report.fallbacks} == {
        ("aten.erfinv.default", 1),
        ("ranvier_tests.doubled.default", 1),
    }
    assert 0 < sum(f.share for f in report.fallbacks) < 1
    assert "aten.erfinv.default" in str(report)
    assert (report.programs, [step.op[:4] for step in report.steps]) == (3, ["conv"] * 3)


def test_a_strict_backend_refuses_it():
    with pytest.raises(Exception, match=r"aten\.erfinv\.default would run in PyTorch, but RANVIER_STRICT is set"):
        compiled(torch.erfinv)(torch.rand(3))


@pytest.mark.parametrize("dtype", [torch.complex64, torch.float64])
def test_a_type_without_kernels_runs_in_pytorch(lenient, dtype):
    def function(a):
        return (a @ a.t().conj()).sum(0)

    a = torch.randn(3, 4, dtype=dtype)
    assert_same(compiled(function)(a), function(a))
    assert "aten.mm.default" in [fallback.op for fallback in rv.torch.explain(function, a).fallbacks]


@pytest.mark.parametrize("remainder", [0, 1, 2])
def test_any_op_may_be_left_to_pytorch(remainder):
    seen = []
    ours = nn.Sequential(network(), nn.Flatten(), nn.LayerNorm(16), nn.Linear(16, 3))
    function = compiled(ours, options={"leave_to_pytorch": lambda n: seen.append(n) or len(seen) % 3 == remainder})
    assert_same_step(function, ours, copy.deepcopy(ours), torch.randn(2, 3, 12, 10))


def test_explain_covers_the_backward_pass_and_changes_nothing():
    module, x = network(), torch.randn(2, 3, 8, 8)
    before, random_state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    report = rv.torch.explain(compiled(module), x, options={"leave_to_pytorch": ["aten.convolution_backward"]})
    assert [(f.op, f.calls) for f in report.fallbacks] == [("aten.convolution_backward.default", 2)]
    assert_same(module.state_dict(), before)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert all(parameter.grad is None for parameter in module.parameters())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frozen": True}, "there is no option 'frozen'; there are freeze and leave_to_pytorch"),
        ({"freeze": "no"}, "freeze is 'no', but must be True or False"),
        ({"leave_to_pytorch": "aten.relu"}, "must be a list of names or a function"),
        ({"leave_to_pytorch": ["relu"]}, "has 'relu', which is not an op"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(Exception, match=message):
        compiled(torch.relu, options=options)(torch.rand(3))


def test_threads_share_a_compiled_model():
    module = network().eval().requires_grad_(False)
    function, batches = compiled(module), list(torch.randn(40, 1, 3, 32, 32))
    function(batches[0])
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(function, batches)), list(map(module, batches)))
