"""The optimiser and the schedules of its rate."""

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from ranvier import _core
from ranvier._core import Op, Tensor

# From t, an i64 tensor that counts the steps taken so far, to the f32 factor on the rate of the next one. It is written
# with ops, so that a Program works out each step's rate for itself.
Schedule: TypeAlias = Callable[[Tensor], Tensor]


def schedule_of(kind: str, **keywords: object) -> Schedule:
    _core.evaluate_schedule(kind, keywords, None)
    return lambda t: _core.evaluate_schedule(kind, keywords, t)


def step_schedule(period: int, factor: float = 0.1) -> Schedule:
    """factor^⌊t / period⌋, as PyTorch's `StepLR`."""
    return schedule_of("step_schedule", period=period, factor=factor)


def cosine_schedule(steps: int, last: float = 0) -> Schedule:
    """Half a cosine from 1 to `last`, as `CosineAnnealingLR`. Like that, it rises again after `steps`."""
    return schedule_of("cosine_schedule", steps=steps, last=last)


def warmup_schedule(steps: int, first: float = 0) -> Schedule:
    """A line from `first` to 1, where it stays, as `LinearLR`."""
    return schedule_of("warmup_schedule", steps=steps, first=first)


def sequential_schedule(before: Schedule, steps: int, after: Schedule) -> Schedule:
    """`before` for so many steps, and then `after` from its own start, as `SequentialLR`."""
    return schedule_of("sequential_schedule", before=before, steps=steps, after=after)


def product_schedule(a: Schedule, b: Schedule) -> Schedule:
    """a(t) · b(t), as `ChainedScheduler`."""
    return schedule_of("product_schedule", a=a, b=b)


@dataclass(frozen=True, eq=False)
class ParameterGroup:
    """Parameters with a rule or a rate of their own. What is None is the optimiser's."""

    parameters: Iterable[Tensor]
    rule: Op | str | None = None
    rate: float | None = None


def listed(parameters: Iterable[Any]) -> list[Any]:
    if isinstance(parameters, Tensor):  # Its rows would be taken for the parameters.
        raise TypeError("Optimizer: parameters must be a list of tensors, not one tensor")
    items = list(parameters)
    for item in items:
        if not isinstance(item, Tensor | ParameterGroup):  # An array would never have a gradient.
            raise TypeError(f"Optimizer: a parameter must be a Tensor, not {type(item).__name__}")
    return items


class Optimizer:
    """Its steps are PyTorch's. They can be traced, and a Program then reads and writes this optimiser's own tensors.

    Args:
        parameters: Tensors, or ParameterGroups.
        rule: "sgd", "adam", "adamw", "rmsprop" or "adagrad", or such an op with options: Op("sgd", momentum=0.9).
        rate: The learning rate.
        schedule: Multiplies the rate of every group.
        max_norm: Limits the norm of all the gradients together, in place, before each step.
        norm_order: Which norm that is: 1, 2 or infinity.
        skip_non_finite: Whether a step is skipped if the norm is infinite or NaN.
        stochastic_rounding: Whether bf16 and f16 parameters are rounded so. Otherwise each has a master copy in f32.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor] | Iterable[ParameterGroup],
        rule: Op | str | None = None,
        rate: float | None = None,
        *,
        schedule: Schedule | None = None,
        max_norm: float | None = None,
        norm_order: float = 2,
        skip_non_finite: bool = False,
        stochastic_rounding: bool = False,
    ) -> None:
        items = listed(parameters)
        grouped = items and all(isinstance(item, ParameterGroup) for item in items)
        groups = [
            {
                "parameters": listed(group.parameters),
                "rule": rule if group.rule is None else group.rule,
                "rate": rate if group.rate is None else group.rate,
            }
            for group in (items if grouped else [ParameterGroup(items)])
        ]
        # The library gets a weak reference, so that the schedule may refer to this optimiser.
        self._schedule = (lambda t: schedule(t)) if callable(schedule) else None
        options = {
            "schedule": weakref.proxy(self._schedule) if self._schedule else schedule,
            "max_norm": max_norm,
            "norm_order": norm_order,
            "skip_non_finite": skip_non_finite,
            "stochastic_rounding": stochastic_rounding,
        }
        self._optimizer = _core.Optimizer(groups, options)

    def step(self) -> Tensor | None:
        """Updates the parameters that have a `grad`. If it clips or may skip, it returns their norm before clipping."""
        return self._optimizer.step()

    def clear_gradients(self) -> None:
        """Makes each `grad` None."""
        self._optimizer.clear_gradients()

    @property
    def group_count(self) -> int:
        return self._optimizer.group_count()

    def _checked(self, group: int) -> int:
        if group not in range(self.group_count):
            raise ValueError(f"Optimizer: there is no group {group!r} among {self.group_count}")
        return group

    def rate(self, group: int = 0) -> float:
        """Before the schedule."""
        return self._optimizer.rate(self._checked(group))

    def set_rate(self, rate: float, group: int = 0) -> None:
        """Programs see it from their next run."""
        self._optimizer.set_rate(rate, self._checked(group))

    def scheduled_rate(self, group: int = 0) -> Tensor:
        """What the next step will use."""
        return self._optimizer.scheduled_rate(self._checked(group))

    @property
    def steps(self) -> Tensor:
        """Its own count of the steps that were taken."""
        return self._optimizer.steps()

    @property
    def skipped_steps(self) -> Tensor:
        return self._optimizer.skipped_steps()

    def state(self) -> dict[str, Tensor]:
        """Those two, the rates, and what it keeps for each parameter: the tensors themselves."""
        return self._optimizer.state()
