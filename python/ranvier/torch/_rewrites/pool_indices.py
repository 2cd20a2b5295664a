"""A max pool hands its gradient a byte for each window, in the place of eight and of its input."""

import math
from typing import Any

import torch
from torch.fx import Graph, Node

import ranvier as rv
from ranvier.torch._nodes import aten, is_item, is_left, value_of
from ranvier.torch._rules.rule import Call, Tensor, rule

_MOST_TAPS = 256
# The kernel, stride, padding and dilation of each axis, and `ceil_mode`.
Window = tuple[list[int], list[int], list[int], list[int], bool]


def max_pool_with_taps(x: Any, window: Window) -> Any:
    """The second result counts through the window's own taps."""
    y, indices = aten.max_pool2d_with_indices.default(x, *window)
    top, left = _corners(y, window)
    row, column = indices // x.shape[3] - top, indices % x.shape[3] - left
    return y, (row * window[0][1] + column).to(torch.uint8)


def max_pool_backward_from_taps(gradient: Any, taps: Any, height: int, width: int, window: Window) -> Any:
    top, left = _corners(taps, window)
    row, column = top + taps.long() // window[0][1], left + taps.long() % window[0][1]
    like = gradient.new_empty((*gradient.shape[:2], height, width))
    return aten.max_pool2d_with_indices_backward.default(gradient, like, *window, row * width + column)


def _corners(pooled: Any, window: Window) -> tuple[Any, Any]:
    _, stride, padding, _, _ = window
    top, left = (torch.arange(pooled.shape[2 + i], device=pooled.device) * stride[i] - padding[i] for i in range(2))
    return top[:, None], left


def _options(window: Window) -> dict[str, Any]:
    names = ("kernel", "stride", "padding", "dilation", "ceil_mode")
    return dict(zip(names, window, strict=True), return_indices=True, compact_indices=True)


@rule(max_pool_with_taps)
def _lower_forward(call: Call, x: Tensor, window: Window) -> Any:
    return rv.max_pool(x, **_options(window))


@rule(max_pool_backward_from_taps)
def _lower_backward(call: Call, gradient: Tensor, taps: Tensor, _height: Any, _width: Any, window: Window) -> Tensor:
    return rv.max_pool_backward(gradient, rv.zeros((), call.dtype).broadcast_to(call.shape), taps, **_options(window))


def compact_pool_indices(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=aten.max_pool2d_with_indices_backward.default):
        gradient, x, *options, indices = node.args
        pool = indices.args[0] if is_item(indices) else None
        if pool is None or pool.target is not aten.max_pool2d_with_indices.default or pool.args[0] is not x:
            continue
        window, example = _window(*options), value_of(x)
        only_reader = len(indices.users) == 1 and all(user is indices or user.args[1] == 0 for user in pool.users)
        if window is None or pool.kwargs or window != _window(*pool.args[1:]) or not only_reader:
            continue
        if is_left(node) or is_left(pool) or example.ndim != 4 or not _has_kernel(example):
            continue
        with graph.inserting_before(pool):
            compact = graph.call_function(max_pool_with_taps, (x, window))
            sides = [_size(graph, x, axis) for axis in (2, 3)]
        pool.replace_all_uses_with(compact, propagate_meta=True)
        with example.fake_mode:
            indices.meta["val"] = value_of(indices).to(torch.uint8)
        indices.meta.pop("tensor_meta", None)
        compact.meta["val"] = (value_of(pool)[0], value_of(indices))
        with graph.inserting_before(node):
            backward = graph.call_function(max_pool_backward_from_taps, (gradient, indices, *sides, window))
        node.replace_all_uses_with(backward, propagate_meta=True)


def _has_kernel(example: torch.Tensor) -> bool:
    return example.device.type == "cpu" and example.dtype in (torch.float32, torch.bfloat16, torch.float16)


def _window(kernel: Any, stride: Any = (), padding: Any = (0,), dilation: Any = (1,), ceil: bool = False) -> Any:
    """None if its taps do not fit in a byte, or if it is dilated and so may miss the input."""
    lists = [[item] if isinstance(item, int) else list(item) for item in (kernel, stride or kernel, padding, dilation)]
    if not all(isinstance(number, int) for numbers in lists for number in numbers):
        return None
    kernel, stride, padding, dilation = ([numbers[0], numbers[-1]] for numbers in lists)
    return (kernel, stride, padding, dilation, ceil) if math.prod(kernel) <= _MOST_TAPS and dilation == [1, 1] else None


def _size(graph: Graph, x: Node, axis: int) -> Any:
    size = value_of(x).shape[axis]
    if isinstance(size, int):
        return size
    node = graph.call_function(aten.sym_size.int, (x, axis))
    node.meta["val"] = size
    return node
