"""Scopes, ops with gradients of your own, and the gradient checker."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ranvier import _core
from ranvier._core import Tensor
from ranvier._types import TensorLike

Results = TensorLike | Sequence[TensorLike | None]


@contextmanager
def no_grad() -> Iterator[None]:
    """Inside it, this thread's calls are not remembered, and may write to leaves. It is also a decorator."""
    outer = _core.set_remembering(False)
    try:
        yield
    finally:
        _core.set_remembering(outer)


@contextmanager
def nan_check() -> Iterator[None]:
    """Inside it, the first op that writes a NaN, forward or backward, raises a ValueError that names it."""
    outer = _core.set_checking_nans(True)
    try:
        yield
    finally:
        _core.set_checking_nans(outer)


@dataclass(frozen=True)
class CustomOp:
    """A function with a gradient of your own. `forward(*inputs)` gives one output or several.
    `backward(grad_outputs, inputs, outputs)` takes three tuples, and gives a gradient or None for each input."""

    name: str
    forward: Callable[..., Results]
    backward: Callable[[tuple[Tensor, ...], tuple[Tensor, ...], tuple[Tensor, ...]], Results]

    def __call__(self, *inputs: TensorLike | None) -> Tensor | tuple[Tensor, ...]:
        outputs = _core.call_custom_op(self.name, lambda given: self.forward(*given), self.backward, inputs)
        return outputs[0] if len(outputs) == 1 else outputs


def check_gradients(
    function: Callable[..., Results],
    inputs: Sequence[TensorLike],
    *,
    step: float | None = None,
    tolerance: float | None = None,
    max_elements: int = 256,
) -> None:
    """Compares the gradients of `function(*inputs)` with central differences, for each f32 or f64 input, and raises a
    ValueError that names the input and the element if they disagree."""
    _core.check_gradients(lambda given: function(*given), inputs, step or 0, tolerance or 0, max_elements)
