"""`x[indices]`, read and written. The axes that have indices become one, along which whole rows are taken."""

import functools
from typing import Any

import ranvier as rv
from ranvier.torch._rules.indexing import from_the_start, with_rows_replaced
from ranvier.torch._rules.rule import BOOL, I64, Call, Tensor, aten, converted, require, rule
from ranvier.torch._rules.tensors import choice, count_of, in_shape

Indices = list[Tensor | None]


class Subscript:
    """`rows` is the tensor with those axes as one, `axis`. `places` count along it, and were of `index_shape`."""

    def __init__(self, x: Tensor, indices: Indices) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        others = [axis for axis in range(x.ndim) if axis not in given]
        # As in NumPy, they move to the front unless they are neighbours.
        self.axis = min(given) if max(given) - min(given) + 1 == len(given) else 0
        self._order = [*others[: self.axis], *given, *others[self.axis :]]
        self._shape = [x.shape[axis] for axis in self._order]
        self._before, self._after = self._shape[: self.axis], self._shape[self.axis + len(given) :]

        lengths = [x.shape[axis] for axis in given]
        places = flat_places(list(map(from_the_start, given.values(), lengths)), lengths)
        self.index_shape = list(places.shape)
        self.places = in_shape(places, [count_of(places.shape)])
        self.rows = in_shape(x.permute(self._order), self.around([count_of(lengths)]))

    def around(self, sizes: list[Any]) -> list[Any]:
        return [*self._before, *sizes, *self._after]

    def restored(self, rows: Tensor) -> Tensor:
        return in_shape(rows, self._shape).permute([self._order.index(axis) for axis in range(len(self._order))])


def flat_places(indices: list[Tensor], lengths: list[Any]) -> Tensor:
    """An index that is out of range on its own axis gives -1, so that it is still an error."""
    if len(indices) == 1:
        return indices[0]
    places = indices[0]
    for index, length in zip(indices[1:], lengths[1:], strict=True):
        places = places * length + index
    in_range = ((index >= 0) & (index < length) for index, length in zip(indices, lengths, strict=True))
    return choice(functools.reduce(rv.logical_and, in_range), places, -1, I64)


@rule(aten.index.Tensor, aten._unsafe_index.Tensor, float64=True)
def read(call: Call, x: Tensor, indices: Indices) -> Tensor:
    subscript = Subscript(x, indices)
    return in_shape(rv.index_select(subscript.rows, subscript.places, axis=subscript.axis), call.shape)


@rule(aten.index_put.default, aten._unsafe_index_put.default)
def write(call: Call, x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False) -> Tensor:
    values = converted(values, x.dtype)
    *skipped, last = indices
    if last is not None and last.dtype == BOOL and all(index is None for index in skipped):
        require(values.ndim == 0, "how many elements a mask selects is not known")
        mask = in_shape(last, [*last.shape] + [1] * (x.ndim - len(skipped) - last.ndim))
        return rv.where(mask, x + values if accumulate else values, x)
    subscript = Subscript(x, indices)
    whole = subscript.around(subscript.index_shape)
    values = in_shape(values, values.shape[max(values.ndim - len(whole), 0) :]).broadcast_to(whole)
    source = in_shape(values, subscript.around(list(subscript.places.shape)))
    if accumulate:
        return subscript.restored(rv.index_add(subscript.rows, subscript.places, source, axis=subscript.axis))
    return subscript.restored(with_rows_replaced(subscript.rows, subscript.axis, subscript.places, source))
