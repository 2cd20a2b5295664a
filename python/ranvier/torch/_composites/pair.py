"""A function and its gradient, as two ops that AOTAutograd does not look into."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from ranvier.torch._rules.rule import Call, Tensor, converted

Definition = Callable[..., Sequence[torch.Tensor]]
_Function = TypeVar("_Function", bound=Callable[..., Any])

PAIRS: dict[str, "Pair"] = {}
SUBSTITUTES: dict[Any, Callable[..., Any]] = {}


class Pair:
    """`ranvier::NAME(operands, *options)` and `ranvier::NAME_backward(gradients, operands, saved, *options)`.

    The first gives its `results`, and then what it saves. The second gives a gradient for each operand that is present,
    or for those among the first `differentiable`. `definition` computes the first in PyTorch, and its derivative is the
    second, so either may be left to PyTorch. It also gives the shapes, unless there is a function for `shapes` alone.
    """

    def __init__(
        self,
        name: str,
        options: str,
        definition: Definition,
        *,
        results: int = 1,
        differentiable: int | None = None,
        shapes: Definition | None = None,
    ) -> None:
        self.results = results
        self._differentiable = differentiable
        self._definition = definition
        options = options and f", {options}"
        self.forward = define(name, f"Tensor?[] operands{options}", definition, shapes or definition)
        self.backward = define(
            f"{name}_backward",
            f"Tensor[] gradients, Tensor?[] operands, Tensor[] saved{options}",
            self._derivative,
            lambda _gradients, operands, *_: [x for x in operands[:differentiable] if x is not None],
        )
        PAIRS[name] = self

    def __call__(self, operands: Sequence[torch.Tensor | None], *options: Any) -> Any:
        """The results, as a tuple."""
        return _Apply.apply(self, options, *operands)

    def _derivative(self, gradients: Any, operands: Any, _saved: Any, *options: Any) -> list[torch.Tensor]:
        def results(varied: dict[int, torch.Tensor]) -> list[torch.Tensor]:
            return list(self._definition([varied.get(i, x) for i, x in enumerate(operands)], *options)[: self.results])

        varied = {i: x for i, x in enumerate(operands[: self._differentiable]) if x is not None}
        return list(torch.func.vjp(results, varied)[1](list(gradients))[0].values())


def define(name: str, arguments: str, compute: Definition, shapes: Definition) -> Any:
    """An op that gives new tensors, like those that `shapes` gives."""

    def fake(*args: Any, **kwargs: Any) -> list[torch.Tensor]:
        return [torch.empty_like(x) for x in shapes(*args, **kwargs)]

    torch.library.define(f"ranvier::{name}", f"({arguments}) -> Tensor[]")
    torch.library.impl(f"ranvier::{name}", "cpu", compute)
    torch.library.register_fake(f"ranvier::{name}", fake)
    return getattr(torch.ops.ranvier, name).default


class _Apply(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, pair: Pair, options: tuple[Any, ...], *operands: Any) -> tuple[torch.Tensor, ...]:
        outputs = pair.forward(operands, *options)
        context.call = pair, options, len(operands)
        context.save_for_backward(*operands, *outputs[pair.results :])
        return tuple(outputs[: pair.results])

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        pair, options, count = context.call
        tensors = context.saved_tensors
        operands = tensors[:count]
        found = iter(pair.backward(gradients, operands, tensors[count:], *options))
        return None, None, *(None if x is None else next(found, None) for x in operands)


def substitute(*functions: Any) -> Callable[[_Function], _Function]:
    """Registers what is traced for these functions.

    It takes the result's type, which is all that autocast has to say, and their arguments. It may give NotImplemented.
    """

    def register(function: _Function) -> _Function:
        SUBSTITUTES.update(dict.fromkeys(functions, function))
        return function

    return register


def needs_gradient(*tensors: torch.Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)


def of_present(call: Call, gradients: Sequence[Tensor], operands: Sequence[Tensor | None]) -> list[Tensor]:
    """For the rule of a backward op: the gradients of those operands that are there, in their types."""
    kept = [gradient for gradient, x in zip(gradients, operands, strict=True) if x is not None]
    return [converted(gradient, call.dtype_at(i)) for i, gradient in enumerate(kept)]
