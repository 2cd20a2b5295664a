"""The rules for element-wise ops, reductions, movement and indexing, on PyTorch's own sample inputs.

By default each op has one sample in f32, and each other mode takes a seeded few of the ops. With a RANVIER_TEST_SCALE
above 1, every op has all its samples in every mode.
"""

import functools
import random

import pytest

import ranvier as rv

torch = pytest.importorskip("torch", reason="scripts/peers installs PyTorch")

from torch.utils._pytree import tree_leaves  # noqa: E402
from torch_opinfo import SCALE, SEED, check, check_together, takes  # noqa: E402

pytestmark = pytest.mark.usefixtures("pytorch_on_one_thread")

# The names of OpInfo entries, where F stands for nn.functional.
FAMILIES = {
    "arithmetic": """add sub rsub mul true_divide div.no_rounding_mode div.trunc_rounding div.floor_rounding
        floor_divide reciprocal neg abs sign sgn floor ceil round trunc maximum minimum clamp clamp_min clamp_max
        addcmul addcdiv lerp __rdiv__ square""",
    "functions": "cos sin tan erf exp exp2 expm1 log log1p sqrt rsqrt pow __rpow__ nan_to_num",
    "logic": """eq ne lt le gt ge logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor
        bitwise_not isnan isinf isposinf isneginf isfinite where masked_fill""",
    "activations": """sigmoid tanh softmax log_softmax _softmax_backward_data torch.ops.aten._safe_softmax.default
        F.relu F.relu6 F.hardtanh F.threshold F.leaky_relu F.prelu F.elu F.celu F.selu F.gelu F.silu F.mish F.hardswish
        F.hardsigmoid F.softplus F.logsigmoid F.glu F.softmin F.softsign F.tanhshrink F.hardshrink F.softshrink""",
    "reductions": """sum mean prod cumsum cumprod amax amin aminmax argmax argmin max.reduction_no_dim
        max.reduction_with_dim min.reduction_no_dim min.reduction_with_dim any all var var.unbiased std var_mean
        std_mean linalg.vector_norm F.normalize logsumexp""",
    "movement": """clone contiguous float bfloat16 long bool byte cat stack flip roll repeat tril triu F.pixel_shuffle
        F.pixel_unshuffle F.channel_shuffle constant_pad_nd F.pad.constant F.pad.reflect F.pad.replicate
        F.pad.replicate_negative F.pad.circular slice_scatter select_scatter""",
    "views": """view reshape flatten squeeze squeeze.multiple unsqueeze expand permute transpose t movedim select slice
        narrow split split_with_sizes chunk unbind""",
    "creation": """zeros zeros_like new_zeros ones ones_like new_ones full full_like new_full scalar_tensor fill arange
        linspace eye""",
    "indexing": """F.embedding gather scatter scatter_add index_select index_add index_copy index_fill index_put
        __getitem__""",
}


def names_in(words):
    return words.replace("F.", "nn.functional.").split()


def is_integral(sample):
    return not sample.input.is_floating_point()


def has_long_integers(sample):
    return sample.input.dtype in (torch.int32, torch.int64)


def has_short_integers(sample):
    return sample.input.dtype in (torch.bool, torch.uint8)


def has_mask(sample):
    return any(getattr(x, "dtype", None) is torch.bool for x in tree_leaves(sample.args[0]))


def adds_short_integers(sample):
    return has_short_integers(sample) and sample.args[1].numel() > 0


def accumulates_short_integers(sample):
    return has_short_integers(sample) and sample.kwargs["accumulate"] and not has_mask(sample)


DIVISOR = {"an integer divisor may be 0": is_integral}
POWER = {"no such power of integers": is_integral}
BITS = {"no bitwise ops on integers": lambda sample: sample.input.dtype is not torch.bool}
SORT = {"sorts only what an f32 can hold": has_long_integers}
NO_OP = "Ranvier has no such op"
DECLINED = {
    "div.trunc_rounding": DIVISOR,
    "div.floor_rounding": DIVISOR,
    "floor_divide": DIVISOR,
    "pow": POWER,
    "__rpow__": POWER,
    "bitwise_and": BITS,
    "bitwise_or": BITS,
    "bitwise_xor": BITS,
    "linspace": {"rounded to integers": lambda sample: not sample.kwargs.get("dtype", torch.float).is_floating_point},
    "scatter": {NO_OP: lambda sample: "reduce" in sample.kwargs},
    "scatter_add": {"but must be f32": adds_short_integers},
    "index_add": {"index_add: ": has_short_integers},
    "__getitem__": {"mask": has_mask},
    "index_put": {"mask": has_mask, "index_add: ": accumulates_short_integers},
}
# Dynamo makes a symbol of each integer, but these are options of our ops.
DECLINED_IF_DYNAMIC = {
    "nn.functional.softplus": {"cannot be an open size": lambda sample: is_symbol(sample.kwargs.get("beta"))},
    "index_add": {"cannot be an open size": lambda sample: is_symbol(sample.kwargs.get("alpha"))},
}
# Their gradients are sums of large terms that cancel. A fused chain rounds those to bf16 at other places than eager
# PyTorch does, so the two may differ by an ulp of the largest term.
CANCELLING = ["true_divide", "div.no_rounding_mode", "nn.functional.normalize"]


def is_symbol(number):
    return isinstance(number, int) and number not in (0, 1)


@pytest.mark.parametrize("family", FAMILIES)
def test_samples_match_eager_with_their_gradients(family):
    names = [name for name in names_in(FAMILIES[family]) if takes(name, "f32")]
    assert check_together(names, "f32", count=1, declined=DECLINED).samples >= len(names)


@pytest.mark.parametrize(
    ("mode", "count"), [("bf16 strided", 24), ("f16", 8), ("i64", 24), ("u8", 12), ("bool", 12), ("f32 dynamic", 6)]
)
def test_samples_match_eager_in_other_types_and_layouts(mode, count):
    names = [name for words in FAMILIES.values() for name in names_in(words) if takes(name, mode)]
    names = names if SCALE > 1 else random.Random(f"{mode} {SEED}").sample(names, count)
    names = [name for name in names if not (mode.startswith("bf16") and name in CANCELLING)]
    declined = DECLINED | DECLINED_IF_DYNAMIC if "dynamic" in mode else DECLINED
    assert check_together(names, mode, count=1, declined=declined).samples > 0


def test_gradients_that_cancel_match_eager_in_bf16_when_rounded_alike(monkeypatch):
    assert check_together(CANCELLING, "bf16 strided forward", count=1).samples > 0
    unfused = functools.partialmethod(rv.Graph.compile, disabled_passes=["fuse_elementwise"])
    monkeypatch.setattr(rv.Graph, "compile", unfused)
    assert check_together(CANCELLING, "bf16 strided", count=1).samples > 0


def has_one_order(sample):
    """PyTorch does not say in which order equal values come, unless a sort is stable."""
    return sample.kwargs.get("stable") or sample.input.unique().numel() == sample.input.numel()


@pytest.mark.parametrize("mode", ["f32", "bf16 strided", "i64", "bool"])
def test_sorting_matches_eager(mode):
    names = [name for name in ("topk", "sort", "argsort") if takes(name, mode)]
    assert check_together(names, mode, count=2, only=has_one_order, declined=dict.fromkeys(names, SORT)).samples > 0


@pytest.mark.parametrize("name", ["softmax.with_dtype", "log_softmax.with_dtype"])
def test_softmax_in_f64_is_left_to_pytorch(name):
    assert check(name, count=1, declined={"no kernel for it in float64": lambda sample: True}).declined > 0
