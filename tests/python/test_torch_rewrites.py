"""The changes that the backend makes to the graphs of convolutional networks, and where it must not make them."""

import copy
import math
import re

import pytest

import ranvier as rv

torch = pytest.importorskip("torch", reason="scripts/peers installs PyTorch")
nn = torch.nn
F = nn.functional

pytestmark = pytest.mark.usefixtures("pytorch_on_one_thread", "strict_compiler")


class Net(nn.Module):
    """Convolutions and batch norms, which `body` puts together."""

    def __init__(self, body, count=1, **norm):
        super().__init__()
        self.body = body
        self.convs = nn.ModuleList(nn.Conv2d(8, 8, 3, padding=1, bias=False) for _ in range(count))
        self.norms = nn.ModuleList(nn.BatchNorm2d(8, **norm) for _ in range(count))
        for name, tensor in self.norms.state_dict().items():
            if name.endswith(("weight", "bias", "mean")):
                tensor.normal_(std=3)

    def layer(self, x, number=0):
        return self.norms[number](self.convs[number](x))

    def forward(self, x):
        return self.body(self, x)


def images(batch=2, height=6, width=7):
    return torch.randn(batch, 8, height, width).contiguous(memory_format=torch.channels_last)


def results(function, module, x):
    """The output, then the gradients in training, then the buffers."""
    x = x.clone().requires_grad_(module.training)
    with torch.set_grad_enabled(module.training):
        y = function(x)
    weights = torch.arange(y.numel()).sin().view(y.shape).to(y.dtype)
    gradients = torch.autograd.grad(y, [x, *module.parameters()], weights) if module.training else ()
    return [y.detach(), *gradients, *module.buffers()]


def observed(function, module, x):
    """Those results, and the steps: ours as in "conv+relu", and PyTorch's by name. `explain` would compile it again."""
    from ranvier.torch._compiled import observer

    steps = []

    def note(step, _seconds, ops):
        steps.extend(re.sub(r"\(.*?\)", "", op.op).replace(", ", "+") for op in ops)
        steps.extend([step.name] if getattr(step, "reason", None) else [])

    token = observer.set(note)
    try:
        return results(function, module, x), steps
    finally:
        observer.reset(token)


def compiled(net, dynamic=False, **options):
    return torch.compile(net, backend="ranvier", fullgraph=True, dynamic=dynamic, options=options or None)


def ops_of(net, *inputs, **how):
    """Checks it against eager PyTorch on each input, and returns the steps of the last."""
    eager, function = copy.deepcopy(net), compiled(net, **how)
    for x in inputs or [images()]:
        (found, steps), expected = observed(function, net, x), results(eager, eager, x)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=2e-4, equal_nan=True)
        assert found[0].stride() == expected[0].stride()
    return steps


def having(word, steps):
    return [step for step in steps if word in step]


ACTIVATIONS = [nn.ReLU(True), nn.ReLU6(True), nn.Hardswish()]


def each_activation(net, x):
    for number, activation in enumerate(ACTIVATIONS):
        x = activation(net.layer(x, number))
    return x


@pytest.mark.parametrize("affine", [True, False])
def test_activations_ride_with_their_norms_in_both_directions(affine):
    net = Net(each_activation, 3, affine=affine)
    steps = ops_of(net)
    assert not any(having(word, steps) for word in ("relu", "clip", "swish"))


def test_a_channel_on_a_bound_of_relu6_gets_no_gradient():
    net = Net(lambda net, x: F.relu6(net.layer(x)) * x)
    with torch.no_grad():
        net.norms[0].weight[:4] = 0
        net.norms[0].bias[:4] = torch.tensor([0, 6, 3, 7])
    assert not having("clip", ops_of(net))


def test_other_readers_and_residuals_keep_an_activations_gradient():
    def body(net, x):
        y = net.layer(x)
        x = F.hardswish(y) + y
        return F.relu(net.layer(x, 1) + x)

    steps = ops_of(Net(body, 2))
    assert having("swish_backward", steps)
    assert having("relu", steps) == ["relu_backward"]


def test_a_nan_spreads_as_it_does_in_pytorch():
    x = images()
    x[0, 0, 0, 0] = math.nan
    net = Net(lambda net, x: F.relu(net.norms[0](x)))
    net.convs = None
    ops_of(net, x)


def test_checkpointed_layers_are_fused_too():
    def block(net, x):
        return F.max_pool2d(F.hardswish(net.layer(x)), 2)

    def body(net, x):
        return torch.utils.checkpoint.checkpoint(block, net, x, use_reentrant=False).sin()

    # Eager PyTorch would update running statistics twice.
    assert not having("hard_swish", ops_of(Net(body, track_running_stats=False)))


def test_a_bf16_model_finds_its_activations_corners_again():
    """With a mean far from 0, statistics in bf16 would move them by half a deviation."""
    net = Net(lambda net, x: F.relu(net.norms[0](x))).bfloat16()
    net.convs = None
    wide, x = copy.deepcopy(net).float(), (images(8) + 100.25).bfloat16()
    (found, steps), expected = observed(compiled(net), net, x), results(wide, wide, x.float())
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).float().norm() <= 0.02 * theirs.float().norm()
    assert not having("relu", steps)


def pooled(net, x):
    x = F.max_pool2d(net.convs[0](x), 3, 2, 1)
    return F.max_pool2d(x, (2, 3), (1, 2), (0, 1), ceil_mode=True)


def without_norms(body):
    net = Net(body)
    net.norms = nn.ModuleList()
    return net


def test_pools_keep_a_byte_for_each_window():
    net, saved = without_norms(pooled), []
    ops_of(net, images(2, 10, 12), images(3, 14, 16), dynamic=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.dtype) or x, lambda x: x):
        compiled(net, dynamic=True)(images(2, 10, 12).requires_grad_())
    assert saved.count(torch.uint8) == 2
    assert torch.int64 not in saved


def test_indices_that_the_model_reads_stay_places():
    def body(net, x):
        y, indices = F.max_pool2d(net.convs[0](x), 2, return_indices=True)
        return y * indices

    ops_of(without_norms(body))


def test_the_fused_ops_are_defined_in_pytorch_too():
    from ranvier.torch._rewrites import batch_norms, pool_indices

    x, window = images().requires_grad_(), ([2, 3], [1, 2], [0, 1], [1, 1], True)
    y, taps = pool_indices.max_pool_with_taps(x, window)
    found = pool_indices.max_pool_backward_from_taps(y.detach(), taps, 6, 7, window)
    torch.testing.assert_close(found, torch.autograd.grad(y, x, y.detach())[0])

    weight, bias = torch.randn(8, requires_grad=True), torch.randn(8, requires_grad=True)
    running = torch.zeros(8), torch.ones(8)
    y, *statistics, _, _ = batch_norms.batch_norm_with_f32_statistics(x, weight, bias, *running, True, 0.1, 1e-5)
    expected = torch.autograd.grad(F.relu(F.batch_norm(x, None, None, weight, bias, True)), [x, weight, bias], y)
    found = batch_norms.activated_batch_norm_backward(y, x, weight, bias, *statistics, 1e-5, [True] * 3, "relu", ())
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def excited(net, x):
    x = F.relu(net.norms[0](x))
    return F.adaptive_avg_pool2d(x * F.adaptive_avg_pool2d(x, 1).sigmoid(), 1).flatten(1)


def test_the_gradient_of_a_mean_over_pixels_is_only_broadcast():
    net = Net(excited)
    net.convs = None
    ops_of(net, images(), images(3, 5, 4), dynamic=True)
    x = images().requires_grad_()
    large = [step.op for step in rv.torch.explain(net, x).steps if step.outputs and step.outputs[0].shape == x.shape]
    assert [op for op in large if not op.startswith("batch_norm")] == ["multiply", "multiply", "multiply, add"]


def test_a_pooled_vector_may_be_changed_in_place():
    """As EfficientNet's dropout does."""
    ops_of(without_norms(lambda net, x: F.adaptive_avg_pool2d(net.convs[0](x), 1).flatten(1).mul_(2).sin()))


def test_ops_that_are_left_to_pytorch_stay():
    left = ["aten.hardtanh_backward", "aten.max_pool2d_with_indices", "aten.div"]
    net = Net(lambda net, x: F.adaptive_avg_pool2d(F.max_pool2d(F.relu6(net.layer(x)), 2), 1).flatten().tanh())
    steps = ops_of(net, leave_to_pytorch=left)
    assert all(having(name, steps) for name in left)


@pytest.mark.parametrize("side", [3, 12])
def test_an_evaluated_norm_rides_with_its_convolution_without_freezing(side):
    net = Net(each_activation, 3).eval()
    assert not having("batch_norm", ops_of(net, images(1, side, side)))
    net.norms[0].running_var.data *= 2
    ops_of(net, images(1, side, side))


@pytest.mark.parametrize("autocast", [False, True])
def test_separable_layers_round_only_their_weights_and_what_leaves_them(autocast):
    def body(net, x):
        y = F.relu6(net.layer(F.relu6(net.layer(x)), 1))
        return net.layer(y, 2) + x.bfloat16()

    net = Net(body, 3).eval()
    net.convs[1] = nn.Conv2d(8, 8, 3, padding=1, groups=8)
    net, x = net.bfloat16(), images().bfloat16()
    wide = copy.deepcopy(net).float()
    with torch.no_grad():
        expected = wide(x.float()).bfloat16()
        with torch.autocast("cpu", enabled=autocast):
            found = compiled(wide, freeze=True)(x.float()) if autocast else compiled(net)(x)
    torch.testing.assert_close(found, expected, rtol=2**-7, atol=1e-4, check_stride=True)
