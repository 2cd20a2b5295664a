"""Where the time of a compiled model goes."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import ranvier as rv
from ranvier.torch._backend import backend
from ranvier.torch._compiled import Step, observer
from ranvier.torch._steps import ProgramStep


@dataclass(frozen=True)
class Fallback:
    """An op that PyTorch ran, with all its calls for this reason. `share` is of the time in compiled graphs."""

    op: str
    reason: str
    calls: int
    seconds: float
    share: float


@dataclass(frozen=True)
class Explanation:
    """One call of a model. `seconds` is the time in its compiled graphs, and `steps` are the ops that Ranvier ran."""

    fallbacks: list[Fallback]
    seconds: float
    programs: int
    steps: list[rv.StepProfile]

    def __str__(self) -> str:
        programs = f"{self.programs} program{'' if self.programs == 1 else 's'}"
        head = f"{self.seconds * 1e3:.3g} ms, with {len(self.steps)} ops in {programs}."
        if not self.fallbacks:
            return f"{head} Nothing is left to PyTorch."
        width = max(len(fallback.op) for fallback in self.fallbacks)
        lines = [f"{head} {sum(fallback.share for fallback in self.fallbacks):.1%} of the time is in PyTorch:"]
        lines += [f"{f.share:7.1%}  {f.op:{width}}  {f.calls:4} x  {f.reason}" for f in self.fallbacks]
        return "\n".join(lines)


def explain(
    model: Callable[..., Any], /, *args: Any, options: Mapping[str, Any] | None = None, **kwargs: Any
) -> Explanation:
    """Compiles a module or a function, calls it twice, and times the second call, slowest fallback first.

    If its results require a gradient, their backward pass is included, and no `grad` changes. A module's buffers and
    the random state are put back. `options` are those of `torch.compile`.
    """
    model = getattr(model, "_orig_mod" if isinstance(model, torch.nn.Module) else "_torchdynamo_orig_callable", model)
    compiled = torch.compile(model, backend=backend, options=dict(options or {}) or None)
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()] if isinstance(model, torch.nn.Module) else []
    seen: list[tuple[Step, float, list[rv.StepProfile]]] = []
    token = observer.set(lambda *step: seen.append(step))
    try:
        with torch.random.fork_rng(devices=[]):
            for _ in range(2):
                seen.clear()
                _backward(compiled(*args, **kwargs))
    finally:
        observer.reset(token)
        for buffer, saved in buffers:
            buffer.data.copy_(saved)

    total = sum(seconds for _, seconds, _ in seen)
    times = defaultdict(list)
    for step, seconds, _ in seen:
        if not isinstance(step, ProgramStep) and step.reason is not None:
            times[step.name, step.reason].append(seconds)
    fallbacks = [Fallback(op, reason, len(each), sum(each), sum(each) / total) for (op, reason), each in times.items()]
    return Explanation(
        sorted(fallbacks, key=lambda fallback: -fallback.seconds),
        total,
        sum(isinstance(step, ProgramStep) for step, _, _ in seen),
        [op for _, _, ops in seen for op in ops],
    )


def _backward(results: Any) -> None:
    outputs = [leaf for leaf in tree_leaves(results) if isinstance(leaf, torch.Tensor) and leaf.grad_fn]
    functions = [output.grad_fn for output in outputs]
    known = set(functions)
    for function in functions:
        for earlier, _ in function.next_functions:
            if earlier is not None and earlier not in known:
                known.add(earlier)
                functions.append(earlier)
    leaves = [function.variable for function in functions if hasattr(function, "variable")]
    if leaves:
        torch.autograd.grad(outputs, leaves, [torch.ones_like(output) for output in outputs], allow_unused=True)
