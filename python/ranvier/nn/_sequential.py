from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from ranvier._core import Op
from ranvier.nn._module import Module, UnaryLayer
from ranvier.nn._sequence_layers import Recurrent

Part: TypeAlias = Module | Op | Callable[[Any], Any]


class OpLayer(UnaryLayer):
    def __init__(self, op: Op) -> None:
        super().__init__("Op", {"op": op})


class Function(Module):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def forward(self, input: Any) -> Any:
        return self.function(input)

    def _summary(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


class Sequential(Module):
    """Its parts, one after another, under the names "0", "1" and so on. A part is a Module, an Op that needs one input,
    or a function of one argument. Of a recurrent layer or an Op, it passes on only the first result.

        nn.Sequential(nn.Conv(1, 20, (5, 5)), rv.relu, rv.Op("max_pool", kernel=2), nn.Flatten(), nn.Linear(2880, 10))
    """

    def __init__(self, *parts: Part) -> None:
        self._length = 0
        for part in parts:
            self.append(part)

    def append(self, part: Part) -> None:
        self._place(self._length, part)
        self._length += 1

    def _place(self, index: int, part: Part) -> None:
        if isinstance(part, Op):
            part = OpLayer(part)
        elif isinstance(part, type) or not callable(part):
            raise TypeError(f"Sequential: part {index} must be a Module, an Op or a function, not {part!r}")
        setattr(self, str(index), part if isinstance(part, Module) else Function(part))

    def _position(self, index: int) -> int:
        if not -self._length <= operator.index(index) < self._length:
            raise IndexError(f"Sequential: there is no part {index} among {self._length}")
        return index % self._length

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, str(index)) for index in range(self._length))

    def __getitem__(self, index: int | slice) -> Any:
        """A slice is a Sequential of the same parts, numbered from 0."""
        if isinstance(index, slice):
            return Sequential(*list(self)[index])
        return getattr(self, str(self._position(index)))

    def __setitem__(self, index: int, part: Part) -> None:
        self._place(self._position(index), part)

    def forward(self, input: Any) -> Any:
        for part in self:
            input = part(input)[0] if isinstance(part, Recurrent) else part(input)
        return input
