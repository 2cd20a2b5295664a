"""Finds trees of nodes.

A pattern is a name, which stands for one node wherever it appears; a number; or a tuple of an op and the patterns of
its arguments. Sums and products match in either order.
"""

import math
from collections.abc import Iterator
from typing import Any

from torch.fx import Node

from ranvier.torch._nodes import aten, is_left, shape_of, value_of

Found = dict[str, Node]
_COMMUTATIVE = (aten.add, aten.mul)
# As nearly as f32 holds a constant.
_TOLERANCE = 1e-7


def calls(node: Any, op: Any) -> bool:
    """Whether it is a node that a rewrite may take apart, of any overload of `op`."""
    return isinstance(node, Node) and getattr(node.target, "overloadpacket", None) is op and not is_left(node)


def alike(a: Node, b: Node) -> bool:
    x, y = value_of(a), value_of(b)
    return getattr(x, "dtype", None) is y.dtype and shape_of(x) == shape_of(y)


def match(root: Node, pattern: Any) -> Found | None:
    """The named nodes, if the pattern matches and nothing in it is broadcast or changes its type."""

    def matches(value: Any, part: Any, found: Found) -> Iterator[Found]:
        if isinstance(part, int | float):
            if isinstance(value, int | float) and math.isclose(value, part, rel_tol=_TOLERANCE):
                yield found
        elif isinstance(part, str):
            if isinstance(value, Node) and found.get(part, value) is value and alike(value, root):
                yield found | {part: value}
        elif calls(value, part[0]) and not value.kwargs and len(value.args) == len(part) - 1 and alike(value, root):
            yield from all_match(value.args, part[1:], found)
            if part[0] in _COMMUTATIVE:
                yield from all_match(value.args[::-1], part[1:], found)

    def all_match(values: tuple[Any, ...], parts: tuple[Any, ...], found: Found) -> Iterator[Found]:
        if not parts:
            yield found
            return
        for more in matches(values[0], parts[0], found):
            yield from all_match(values[1:], parts[1:], more)

    return next(matches(root, pattern, {}), None)


def become(node: Node, target: Any, *args: Any, **kwargs: Any) -> None:
    """Computes the same value in another way. The node keeps its place and its marks for checkpointing."""
    node.target, node.args, node.kwargs = target, args, kwargs
