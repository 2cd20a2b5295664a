"""Runs PyTorch's own sample inputs through torch.compile(backend="ranvier") and eagerly, and compares the two.

    check("nn.functional.gelu")                    # f32, with gradients
    check("div.floor_rounding", "i64").ops         # a variant; the names of the ops that Ranvier ran
    check("cat", "bf16 strided")
    compare(lambda x: x[1:] * 2, [SampleInput(x)]) # samples of one's own

Outputs, their strides, the inputs afterwards and the gradients must agree, with RANVIER_STRICT set. Many samples share
one compiled function, since most of the cost of a small one is fixed.
"""

import contextlib
import functools
import os
import random
import re
from dataclasses import dataclass, field
from unittest import mock

import torch
from torch.testing._internal.common_device_type import toleranceOverride
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import SampleInput as SampleInput
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from ranvier.torch import _compiled, _threads, backend

DTYPES = {
    "f32": torch.float32,
    "f64": torch.float64,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "i64": torch.int64,
    "i32": torch.int32,
    "u8": torch.uint8,
    "bool": torch.bool,
}
SCALE = float(os.environ.get("RANVIER_TEST_SCALE", 1))
SEED = int(os.environ.get("RANVIER_TEST_SEED", 0))
# A result beyond PyTorch's tolerance may be this many times as far from the one in f64 as eager's own is.
ERROR_MULTIPLE = 3
BATCH = 24
OPS = {op.full_name: op for op in op_db}


@dataclass
class Outcome:
    samples: int = 0
    declined: int = 0
    # The names of Ranvier's ops, with those that were fused into others.
    ops: set = field(default_factory=set)


def takes(name, mode):
    return OPS[name].supports_dtype(DTYPES[mode.split()[0]], "cpu")


def samples_of(name, mode="f32", *, count=3, only=None):
    """A seeded `count` of the samples for which `only` holds; all with None, or with a RANVIER_TEST_SCALE above 1."""
    op, (type_name, *words) = OPS[name], mode.split()
    assert set(words) <= {"strided", "dynamic", "visible", "forward"}, mode
    dtype = DTYPES[type_name]
    gradients = "forward" not in words and op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    torch.manual_seed(SEED)
    samples = list(filter(only, op.sample_inputs_func(op, "cpu", dtype, gradients and dtype.is_floating_point)))
    if count is not None and SCALE <= 1 and count < len(samples):
        samples = random.Random(f"{name} {mode} {SEED}").sample(samples, count)
    return [sample.noncontiguous() for sample in samples] if "strided" in words else samples


def check(name, mode="f32", *, count=3, only=None, declined=None):
    """`mode` is a type, and then any of "strided", "dynamic", "visible" and "forward".

    With "visible", as with "dynamic", each call is a node of Dynamo's graph. "forward" leaves out the gradients.

    `declined` maps a part of a reason that `explain` gives to a function that tells the samples that have that reason.
    Those are compared too, and may leave ops to PyTorch for the listed reasons alone.
    """
    return check_together([name], mode, count=count, only=only, declined={name: declined})


def check_together(names, mode="f32", *, count=3, only=None, declined=None):
    """As `check`, but cheaper for each op. `declined` has an entry for each op that needs one."""
    cases = [
        _Case(name, OPS[name].op, sample, _reasons(sample, (declined or {}).get(name)), _tolerance(OPS[name], mode))
        for name in names
        for sample in samples_of(name, mode, count=count, only=only)
    ]
    return _check_cases(cases, _caller("dynamic" in mode, "visible" in mode))


def compare(function, samples, *, dynamic=False, visible=False, declined=None, left=(), tolerance=lambda sample: {}):
    """As `check`, for any function. Inputs that require a gradient have it compared. `left` is leave_to_pytorch."""
    name = getattr(function, "__name__", "")
    cases = [_Case(name, function, sample, _reasons(sample, declined), tolerance(sample)) for sample in samples]
    for case in cases:
        case.options = {"leave_to_pytorch": left}
        case.reasons += ("leave_to_pytorch",) * bool(left)
    return _check_cases(cases, _caller(dynamic, visible))


def _caller(dynamic, visible):
    return functools.partial(_call_visibly, dynamic=dynamic) if dynamic or visible else _call_static


def _reasons(sample, declined):
    return tuple(reason for reason, applies in (declined or {}).items() if applies(sample))


def _tolerance(op, mode):
    """The one that the op's entry gives for all its tests on the CPU, or for those of PyTorch's own compiler."""
    dtype = DTYPES[mode.split()[0]]
    for entry in op.decorators:
        applies = getattr(entry, "cls_name", None) in (None, "TestInductorOpInfo")
        if applies and getattr(entry, "device_type", None) in (None, "cpu") and getattr(entry, "active_if", True):
            for decorator in getattr(entry, "decorators", [entry]):
                if isinstance(decorator, toleranceOverride) and dtype in decorator.d:
                    return decorator.d[dtype]._asdict()
    return {}


class _Case:
    def __init__(self, name, function, sample, reasons, tolerance):
        self.name, self.function, self.reasons, self.tolerance = name, function, reasons, tolerance
        self.sample, self.options = sample, None
        self.leaves, self.structure = tree_flatten(((sample.input, *sample.args), sample.kwargs))

    def __str__(self):
        def show(x):
            return f"{x.dtype}{list(x.shape)}/{list(x.stride())}" if isinstance(x, torch.Tensor) else x

        return f"{self.name}{tree_unflatten(list(map(show, self.leaves)), self.structure)}".replace("'", "")

    def tensors(self, wide=False):
        return [_duplicate(leaf, wide) for leaf in self.leaves if isinstance(leaf, torch.Tensor)]

    def arguments(self, tensors, wide=False):
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in self.leaves]
        if wide:
            leaves = [torch.float64 if isinstance(x, torch.dtype) and x.is_floating_point else x for x in leaves]
        return tree_unflatten(leaves, self.structure)

    def call(self, tensors, wide=False):
        args, kwargs = self.arguments(tensors, wide)
        return _tensors_in(self.function(*args, **kwargs))


def _tensors_in(result):
    return [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]


def _duplicate(tensor, wide):
    """With the same strides and offset, in memory of its own."""
    memory = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage().clone())
    memory = memory.double() if wide and tensor.is_floating_point() else memory
    place = (tensor.storage_offset(), tensor.shape, tensor.stride())
    return memory.new_empty(0).set_(memory.untyped_storage(), *place).requires_grad_(tensor.requires_grad)


def _check_cases(cases, caller):
    outcome = Outcome(len(cases), sum(bool(case.reasons) for case in cases))
    for reasons in dict.fromkeys(case.reasons for case in cases):
        alike = [case for case in cases if case.reasons == reasons]
        for start in range(0, len(alike), BATCH):
            _check_batch(alike[start : start + BATCH], caller, outcome)
    return outcome


def _check_batch(cases, caller, outcome):
    try:
        results = _run_compiled(cases, caller, outcome)
    except Exception as error:
        if len(cases) == 1:
            error.add_note(f"The sample is {cases[0]}")
            raise
        for half in (cases[: len(cases) // 2], cases[len(cases) // 2 :]):
            _check_batch(half, caller, outcome)
        error.add_note(f"These fail only together: {', '.join(map(str, cases))}")
        raise
    for case, ours in zip(cases, results, strict=True):
        _compare_case(case, ours)


def _run_compiled(cases, caller, outcome):
    inputs = [case.tensors() for case in cases]
    reasons = cases[0].reasons
    with _watched(strict=not reasons) as steps:
        torch._dynamo.reset()
        outputs = caller(cases, inputs)
        results = _with_gradients(inputs, outputs)
    for step, _, ops in steps:
        outcome.ops.update(name for op in ops for name in re.findall(r"\w+", re.sub(r"\(.*?\)", "", op.op)))
        if reason := getattr(step, "reason", None):
            assert any(listed in reason for listed in reasons), f"{step.name} is left to PyTorch: {reason}"
    for listed in reasons:
        assert any(listed in (getattr(step, "reason", None) or "") for step, _, _ in steps), f"not declined: {listed}"
    return results


def _call_static(cases, inputs):
    # Dynamo need not read this, since AOTAutograd traces it.
    @torch.compiler.allow_in_graph
    def call_all(inputs):
        return [case.call(tensors) for case, tensors in zip(cases, inputs, strict=True)]

    return _compile(lambda inputs: call_all(inputs), cases, dynamic=False)(inputs)


def _call_visibly(cases, inputs, dynamic):
    """Here Dynamo sees each call, and if it is dynamic, numbers among the arguments become symbols too."""

    def call_all(calls):
        return [function(*args, **kwargs) for function, args, kwargs in calls]

    calls = [(case.function, *case.arguments(tensors)) for case, tensors in zip(cases, inputs, strict=True)]
    return list(map(_tensors_in, _compile(call_all, cases, dynamic)(calls)))


def _compile(function, cases, dynamic):
    return torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic, options=cases[0].options)


@contextlib.contextmanager
def _watched(strict):
    """The engine is strict even where ops may be left to PyTorch."""
    steps = []
    token = _compiled.observer.set(lambda *step: steps.append(step))
    try:
        with mock.patch.dict(os.environ, RANVIER_STRICT="1"):
            _threads._engine.cache_clear()
            _threads.current_engine()
            os.environ["RANVIER_STRICT"] = str(int(strict))
            yield steps
    finally:
        _threads._engine.cache_clear()
        _compiled.observer.reset(token)


def _with_gradients(inputs, outputs):
    """For each case, its results by name. The outputs' gradients are exact in every type of float."""
    roots, seeds = [], []
    for tensors in outputs:
        generator = torch.Generator().manual_seed(SEED)
        for output in (tensor for tensor in tensors if tensor.requires_grad):
            roots.append(output)
            seeds.append((torch.randint(-64, 65, output.shape, generator=generator) / 32).to(output.dtype))
    leaves = [tensor for tensors in inputs for tensor in tensors if tensor.requires_grad]
    found = torch.autograd.grad(roots, leaves, seeds, allow_unused=True) if roots and leaves else [None] * len(leaves)
    gradients = iter(torch.zeros_like(x) if dx is None else dx for x, dx in zip(leaves, found, strict=True))
    return [
        {f"output {i}": y for i, y in enumerate(ys)}
        | {f"input {i}": x for i, x in enumerate(xs)}
        | {f"gradient {i}": next(gradients) for i, x in enumerate(xs) if x.requires_grad}
        for xs, ys in zip(inputs, outputs, strict=True)
    ]


def _run_eagerly(case, wide=False):
    tensors = case.tensors(wide)
    return _with_gradients([tensors], [case.call(tensors, wide)])[0]


def _compare_case(case, ours):
    eager = _run_eagerly(case)
    exact = functools.cache(lambda: _run_eagerly(case, wide=True))
    assert ours.keys() == eager.keys(), str(case)
    for key, expected in eager.items():
        actual, where = ours[key], f"{key} of {case}"
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), where
        if key.startswith("output"):
            assert _strides(actual) == _strides(expected), f"{where}: {actual.stride()}, not {expected.stride()}"
        if torch.equal(actual, expected):
            continue
        try:
            torch.testing.assert_close(actual, expected, equal_nan=True, **case.tolerance)
        except AssertionError as error:
            if not actual.is_floating_point() or not _is_as_accurate(actual, expected, exact()[key]):
                raise AssertionError(f"{where}: {error}") from None


def _strides(tensor):
    return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1 and tensor.numel()]


def _is_as_accurate(actual, eager, exact):
    """Each element equals eager's, or is within a multiple of eager's largest error or of its own rounding."""
    rounding = torch.finfo(actual.dtype).eps / 2
    actual, eager, exact = (tensor.detach().double() for tensor in (actual, eager, exact))
    largest = (eager - exact).abs().nan_to_num(0, 0, 0).max()
    bound = ERROR_MULTIPLE * torch.maximum(largest, exact.abs().nan_to_num(0, 0, 0) * rounding)
    return bool(((actual == eager) | (actual.isnan() & eager.isnan()) | ((actual - exact).abs() <= bound)).all())
