"""The rules for products, convolutions, pooling, resampling, norms, attention, losses and embedding bags."""

import math

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402, N812
from torch.nn.attention import SDPBackend, sdpa_kernel  # noqa: E402
from torch_opinfo import OPS, SCALE, SampleInput, check_together, compare, samples_of, takes  # noqa: E402

import ranvier.torch  # noqa: E402

pytestmark = pytest.mark.usefixtures("pytorch_on_one_thread")
aten = torch.ops.aten
BF16 = torch.bfloat16
# With every option a symbol, PyTorch takes seconds to trace a sample.
MODES = ["f32", "bf16 strided"] + ["f32 dynamic"] * (SCALE > 1)
# PyTorch cannot trace all of their samples with symbolic sizes.
STATIC_ONLY = {"max_pool2d_with_indices_backward", "nn.functional.binary_cross_entropy"}


def named(text):
    return text.replace("F.", "nn.functional.").split()


FAMILIES = {
    "products": named("mm bmm mv dot vdot addmm addmm.decomposed baddbmm addbmm addmv matmul F.linear"),
    "pooling": named("""F.max_pool1d F.max_pool2d F.max_pool3d max_pool2d_with_indices_backward F.avg_pool1d
        F.avg_pool2d F.avg_pool3d F.adaptive_avg_pool1d F.adaptive_avg_pool2d F.adaptive_avg_pool3d
        F.adaptive_max_pool1d F.adaptive_max_pool2d F.adaptive_max_pool3d"""),
    "resampling": named("""F.interpolate.nearest F.interpolate.nearest-exact F.interpolate.linear F.interpolate.bilinear
        F.interpolate.trilinear F.interpolate.bicubic F.interpolate.area F.upsample_nearest F.upsample_bilinear"""),
    "norms": named("""F.batch_norm native_batch_norm _native_batch_norm_legit _batch_norm_with_update F.layer_norm
        native_layer_norm F.group_norm"""),
    "losses": named("""F.nll_loss F.mse_loss F.l1_loss F.smooth_l1_loss F.huber_loss F.binary_cross_entropy
        F.binary_cross_entropy_with_logits F.kl_div F.embedding_bag"""),
}
CONVOLUTIONS = named("F.conv1d F.conv2d F.conv3d F.conv_transpose1d F.conv_transpose2d F.conv_transpose3d")
NEGATIVE_EPSILON = {"epsilon must be": lambda sample: any(isinstance(x, float) and x < 0 for x in epsilon_of(sample))}
DECLINED = dict.fromkeys(named("F.layer_norm native_layer_norm F.group_norm"), NEGATIVE_EPSILON)


def epsilon_of(sample):
    return [sample.kwargs.get("eps"), *sample.args[-1:]]


def normal(*shape, dtype=torch.float32, layout=torch.contiguous_format, gradient=True):
    generator = torch.Generator().manual_seed(sum(shape) + len(shape))
    return torch.randn(shape, generator=generator).to(dtype).clone(memory_format=layout).requires_grad_(gradient)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("family", FAMILIES)
def test_pytorchs_samples_agree(family, mode):
    names = [name for name in FAMILIES[family] if takes(name, mode) and not ("dynamic" in mode and name in STATIC_ONLY)]
    assert check_together(names, mode, count=1, declined=DECLINED).samples >= len(names)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_pytorchs_samples_of_convolutions_agree(name, mode):
    def rounding_of_terms(sample):
        """Some outputs are one number whose terms cancel, so eager's own error is no measure."""
        operands = (x if x is None else x.detach().double().abs() for x in (sample.input, *sample.args))
        terms = float(OPS[name].op(*operands, **sample.kwargs).max())
        return {"atol": terms * torch.finfo(torch.float32).eps, "rtol": torch.finfo(sample.input.dtype).eps}

    compare(OPS[name].op, samples_of(name, mode, count=1), dynamic="dynamic" in mode, tolerance=rounding_of_terms)


def rounding_of_scores(sample):
    """A score's rounding is a relative error in its probability, which the gradients carry to the largest operand."""
    query, key, value = (x.detach().double() for x in (sample.input, *sample.args[:2]))
    score = query.norm(dim=-1).max() * key.norm(dim=-1).max() / math.sqrt(query.shape[-1])
    error = float(score) * 2**-24
    return {"atol": error * float(value.abs().max()), "rtol": error + torch.finfo(sample.input.dtype).eps}


@pytest.mark.parametrize("mode", MODES)
def test_pytorchs_samples_of_attention_agree(mode):
    name = "nn.functional.scaled_dot_product_attention"
    samples = samples_of(name, mode, count=2, only=lambda sample: not sample.kwargs.get("dropout_p"))
    compare(F.scaled_dot_product_attention, samples, dynamic="dynamic" in mode, tolerance=rounding_of_scores)


def layers(x, weight, scale, shift, mean, variance):
    """Each layer on the same input, so that no rounding changes which element is a maximum."""
    return [
        F.conv2d(x, weight, shift, padding=1),
        F.conv_transpose2d(x, weight, shift, stride=2),
        F.batch_norm(x, mean, variance, scale, shift, training=True),
        F.batch_norm(x, None, None, scale, shift, training=True),
        F.group_norm(x, 2, scale, shift),
        F.layer_norm(x.movedim(1, -1), scale.shape, scale, shift),
        F.max_pool2d(x, 3, 2),
        F.avg_pool2d(x, 2, ceil_mode=True, divisor_override=3),
        F.adaptive_max_pool2d(x, 3),
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, (4, 9), mode="bilinear"),
    ]


def layer_sample(dtype=torch.float32, layout=torch.contiguous_format):
    statistics = normal(8, gradient=False), torch.rand(8, generator=torch.Generator().manual_seed(0)) + 0.5
    parameters = normal(8, 8, 3, 3, layout=layout), normal(8), normal(9)[1:].detach().requires_grad_()
    return SampleInput(normal(3, 8, 7, 6, dtype=dtype, layout=layout), *parameters, *statistics)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_layers_run_in_either_layout_and_under_autocast(layout):
    ops = compare(layers, [layer_sample(layout=layout)]).ops
    assert {"resample", "resample_backward", "group_norm_backward", "adaptive_max_pool_backward"} <= ops
    compare(torch.autocast("cpu", BF16)(layers), [layer_sample(BF16, layout)])


def test_layers_run_with_open_sizes():
    compare(layers, [layer_sample(layout=torch.channels_last)], dynamic=True)


def norms(x, _weight, scale, shift, mean, variance):
    return [
        F.batch_norm(x, mean.clone(), variance.clone(), scale, shift),
        F.batch_norm(x, mean, variance, scale, shift, training=True),
        F.group_norm(x, 2, scale, shift),
        F.layer_norm(x.movedim(1, -1), scale.shape, scale, shift),
    ]


def attention(query, key, value, mask):
    return F.scaled_dot_product_attention(query, key, value, mask, scale=0.4, enable_gqa=True)


def attention_sample(dtype=torch.float32):
    """The mask is in f32. One query sees no key."""
    mask = normal(5, 7, gradient=False) * 3
    mask[1], mask[2, :3] = -math.inf, -math.inf
    operands = [normal(2, 4, 5, 8, dtype=dtype), normal(2, 2, 7, 8, dtype=dtype), normal(2, 2, 7, 8, dtype=dtype)]
    return SampleInput(*operands[:2], operands[2].detach().flip(2).requires_grad_(), mask)


def saving(x, labels, weight):
    """Ops that save more than their operands."""
    return [
        F.max_pool2d(x, 3, 2, ceil_mode=True),
        F.adaptive_max_pool2d(x, 3),
        F.nll_loss(x[:, :, 0, 0], labels, weight, ignore_index=1),
        F.nll_loss(x, labels.view(-1, 1, 1).expand(-1, *x.shape[2:]), ignore_index=2),
    ]


def bags(weight, factors, indices, offsets):
    return [
        F.embedding_bag(indices, weight, offsets, mode="max"),
        F.embedding_bag(indices, weight, offsets, mode="mean", padding_idx=2, include_last_offset=True),
        F.embedding_bag(indices, weight, offsets, mode="sum", per_sample_weights=factors),
    ]


def is_gradient(node):
    return "backward" in str(node.target)


def is_layer(node):
    words = ("norm", "pool", "attention", "loss", "embedding_bag")
    return any(word in str(node.target) for word in words) and not is_gradient(node)


PAIRS = {
    "norms of bf16 with f32 parameters": lambda: (norms, layer_sample(BF16)),
    "attention": lambda: (attention, attention_sample()),
    "attention of bf16 with an f32 mask": lambda: (attention, attention_sample(BF16)),
    "pools and labels": lambda: (
        saving,
        SampleInput(normal(4, 3, 6, 7), torch.tensor([0, 1, 2, 0]), torch.arange(3.0) + 1),
    ),
    "bags": lambda: (bags, SampleInput(normal(5, 4), normal(9), torch.arange(9) * 2 % 5, torch.arange(4) ** 2)),
}


@pytest.mark.parametrize("left", [(), is_layer, is_gradient], ids=["neither", "forward", "backward"])
@pytest.mark.parametrize("pair", PAIRS)
def test_either_half_may_be_left_to_pytorch(pair, left):
    function, sample = PAIRS[pair]()
    goes_too = left is is_gradient and function is bags
    compare(function, [sample], left=left, declined={"its gradient is left": lambda _: goes_too})


def test_the_log_sum_exp_of_attention_is_pytorchs():
    def both_results(query, key, value, mask):
        return aten._scaled_dot_product_flash_attention_for_cpu(query, key, value, attn_mask=mask)

    compare(both_results, [attention_sample()])


def test_a_row_masked_with_the_least_float_has_the_gradient_of_the_formula():
    """PyTorch's fused gradient is too large there by the number of keys, so the judge is its unfused one."""
    sample = attention_sample()
    operands = [sample.input, *sample.args]
    operands[3][1] = torch.finfo(torch.float32).min
    torch._dynamo.reset()
    ours = torch.compile(attention, backend=ranvier.torch.backend)(*operands)
    with sdpa_kernel(SDPBackend.MATH):
        eager = attention(*operands)
    torch.testing.assert_close(ours, eager)
    torch.testing.assert_close(*(torch.autograd.grad(y, operands[:3], eager) for y in (ours, eager)))


@pytest.mark.parametrize("dynamic", [False, True])
def test_nearest_takes_the_inputs_that_pytorch_does_where_f32_rounds_a_place(dynamic):
    cases = [(2, {"size": 82}), (26, {"size": 22}), (2, {"size": 41, "mode": "nearest-exact"})]
    samples = [SampleInput(normal(2, 3, 5, size), **options) for size, options in cases]
    samples.append(SampleInput(normal(2, 3, 2), scale_factor=41.0))
    assert "resample" not in compare(F.interpolate, samples, dynamic=dynamic).ops


def test_a_scale_that_pytorch_may_ignore_is_declined():
    samples = [SampleInput(normal(1, 2, 4, 4), scale_factor=1.2, mode=mode) for mode in ("nearest", "bilinear")]
    compare(F.interpolate, samples, declined={"may round to 1": lambda _: True})


def test_resampling_compiles_once_for_all_sizes():
    def function(x, skip):
        return F.interpolate(x, scale_factor=2), F.interpolate(x, skip.shape[2:], mode="bilinear") + skip

    torch._dynamo.reset()
    compiled = torch.compile(function, backend=ranvier.torch.backend, dynamic=True)
    for number, (height, width) in enumerate([(5, 6), (13, 4)]):
        x, skip = normal(2, 3, height, width), normal(2, 3, 9 + number, 11 + number)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            ours, eager = compiled(x, skip), function(x, skip)
        torch.testing.assert_close(ours, eager)
        torch.testing.assert_close(*(torch.autograd.grad(y, x, eager) for y in (ours, eager)))


def test_other_backends_still_see_pytorchs_own_form_of_upsampling():
    kernels = dict(aten.upsample_nearest2d.vec.py_kernels)
    compare(F.interpolate, [SampleInput(normal(1, 2, 3, 3), scale_factor=2.0)])
    assert aten.upsample_nearest2d.vec.py_kernels == kernels


def test_layers_take_an_empty_batch():
    def function(x, weight):
        return F.conv2d(x, weight), F.max_pool2d(x, 2), F.interpolate(x, scale_factor=2.0), F.group_norm(x, 1)

    compare(function, [SampleInput(normal(0, 2, 4, 4), normal(2, 2, 3, 3))])


def test_a_beta_of_zero_hides_a_nan_in_the_bias():
    compare(torch.addmm, [SampleInput(torch.full((3,), math.nan), normal(2, 4), normal(4, 3), beta=0, alpha=2)])


def test_output_padding_may_exceed_the_stride():
    compare(F.conv_transpose2d, [SampleInput(normal(2, 3, 4, 5), normal(3, 2, 3, 2), output_padding=2, dilation=3)])


def test_losses_take_operands_of_two_types():
    def losses(x, target):
        return F.mse_loss(x, target), F.smooth_l1_loss(x, target, beta=0.3), F.huber_loss(target, x.float())

    compare(losses, [SampleInput(normal(4, 5, dtype=BF16, gradient=False), normal(5, 4, gradient=False).T)])
