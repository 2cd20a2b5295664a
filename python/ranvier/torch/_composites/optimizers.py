"""PyTorch's fused optimiser steps, most of which AOTAutograd cannot trace at all.

Each becomes an op that gives the new parameters and states, and a `copy_` of each. Its rule then works in place.
"""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

import ranvier as rv
from ranvier.torch._composites.pair import define, substitute
from ranvier.torch._nodes import is_item, is_left
from ranvier.torch._rules.rule import Call, Tensor, aten, rule


@dataclass(frozen=True)
class _Step:
    """PyTorch's op `name` takes lists: the parameters, the gradients, `states` more, and perhaps the step counts."""

    name: str
    states: int
    options: str
    update: Any

    def written(self, lists: Any) -> list[Any]:
        return [x for group in (lists[0], *lists[2 : 2 + self.states]) for x in group]

    def with_written(self, lists: Any, written: list[Any]) -> list[list[Any]]:
        given = iter(written)
        replaced = (0, *range(2, 2 + self.states))
        return [[next(given) for _ in group] if i in replaced else group for i, group in enumerate(lists)]


def _in_pytorch(step: _Step, rate: torch.Tensor, *lists: Any, **options: Any) -> list[torch.Tensor]:
    written = [x.clone() for x in step.written(lists)]
    getattr(aten, step.name)(*step.with_written(lists, written), lr=rate.item(), **options)
    return written


def _whole(step: _Step, op: Any, _dtype: Any, *lists: Any, lr: Any, **options: Any) -> Any:
    scaler = options.pop("grad_scale", None), options.pop("found_inf", None)
    if any(tensor is not None for tensor in scaler):
        return NotImplemented
    rate = lr.float() if isinstance(lr, torch.Tensor) else torch.scalar_tensor(lr, dtype=torch.float32, device="cpu")
    with torch.no_grad():
        for old, new in zip(step.written(lists), op(rate, *lists, **options), strict=True):
            old.copy_(new)
    return None


def _is_replaced(node: Node, source: Node, index: int) -> bool:
    """Whether this input of the graph is overwritten by this result, and nothing else reads its old value."""
    others = [user for user in source.users if user is not node]
    if source.op != "placeholder" or len(others) != 1 or sum(group.count(source) for group in node.args[1:]) != 1:
        return False
    if others[0].target is not aten.copy_.default or is_left(others[0]):
        return False
    new = others[0].args[1]
    return is_item(new) and new.args == (node, index)


def _lower(step: _Step, call: Call, rate: Tensor, *lists: Any, **options: Any) -> list[Tensor]:
    pairs = zip(step.written(lists), step.written(call.node.args[1:]), strict=True)
    written = [x if _is_replaced(call.node, source, i) else rv.copy(x) for i, (x, source) in enumerate(pairs)]
    options = {{"eps": "epsilon", "lr_decay": "learning_rate_decay"}.get(k, k): value for k, value in options.items()}
    step.update(rate, *step.with_written(lists, written), **options)
    return written


def _sgd(rate: Tensor, parameters: Any, gradients: Any, velocities: Any, is_first_step: bool, **options: Any) -> None:
    if is_first_step:
        # The velocities are not yet initialised, and take the gradient whole.
        options["dampening"] = 0
        for velocity in velocities:
            velocity[...] = 0
    rv.sgd(rate, parameters, gradients, velocities or None, **options)


def _with_counts(update: Any, rate: Tensor, *lists: Any, **options: Any) -> None:
    counts = rv.concat([count.reshape(1) for count in lists[-1]], axis=0)
    update(rate, counts, *(group or None for group in lists[:-1]), **options)


def _register(step: _Step, lists: str) -> None:
    op = define(
        step.name.strip("_"),
        f"Tensor rate, {', '.join(f'Tensor[] {name}' for name in lists.split())}, *, {step.options}",
        functools.partial(_in_pytorch, step),
        lambda _rate, *given, **_: step.written(given),
    )
    rule(op)(functools.partial(_lower, step))
    substitute(getattr(torch, step.name), getattr(aten, step.name))(functools.partial(_whole, step, op))


_SGD = "float weight_decay, float momentum, float dampening, bool nesterov, bool maximize, bool is_first_step"
_ADAM = "float beta1, float beta2, float weight_decay, float eps, bool amsgrad, bool maximize"
_ADAGRAD = "float lr_decay, float weight_decay, float eps, bool maximize"
_ADAM_LISTS = "parameters gradients averages squares largest counts"
_register(_Step("_fused_sgd_", 1, _SGD, _sgd), "parameters gradients velocities")
_register(_Step("_fused_adam_", 3, _ADAM, functools.partial(_with_counts, rv.adam)), _ADAM_LISTS)
_register(_Step("_fused_adamw_", 3, _ADAM, functools.partial(_with_counts, rv.adamw)), _ADAM_LISTS)
_register(
    _Step("_fused_adagrad_", 1, _ADAGRAD, functools.partial(_with_counts, rv.adagrad)),
    "parameters gradients squares counts",
)
