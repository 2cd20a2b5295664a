"""Sums and the like over axes, and sorting. Here as in PyTorch, an empty list of axes means all of them."""

import math
from typing import Any

import ranvier as rv
from ranvier.torch._rules.rule import F32, I64, Call, Tensor, aten, converted, is_float, require, rule
from ranvier.torch._rules.tensors import in_shape, widened, with_an_axis

Axes = list[int] | int | None


def over(x: Tensor, axes: Axes, keep: bool) -> dict[str, Any]:
    """PyTorch lets a tensor without axes be reduced along axis 0 or -1."""
    return {"axes": () if axes is None or x.ndim == 0 else axes, "keep_dims": keep}


def as_terms(x: Tensor, call: Call) -> Tensor:
    """In the result's type, unless our ops widen it to that as they read."""
    return x if call.dtype == I64 and not is_float(x.dtype) else converted(x, call.dtype)


@rule(aten.sum.default, aten.sum.dim_IntList, aten.mean.default, aten.mean.dim)
def sum_or_mean(call: Call, x: Tensor, axes: Axes = None, keep: bool = False, dtype: Any = None) -> Tensor:
    ours = rv.sum if call.node.target.overloadpacket is aten.sum else rv.mean
    if call.dtype == F32 != x.dtype and widened(x.dtype) == F32:
        return ours(x, output_dtype=F32, **over(x, axes, keep))
    return converted(ours(as_terms(x, call), **over(x, axes, keep)), call.dtype)


@rule(aten.prod.default, aten.prod.dim_int)
def product(call: Call, x: Tensor, axes: Axes = None, keep: bool = False, dtype: Any = None) -> Tensor:
    return converted(rv.product(as_terms(x, call), **over(x, axes, keep)), call.dtype)


@rule(aten.cumsum.default, aten.cumprod.default)
def cumulative(call: Call, x: Tensor, axis: int, dtype: Any = None) -> Tensor:
    ours = rv.cumulative_sum if call.node.target.overloadpacket is aten.cumsum else rv.cumulative_product
    return in_shape(converted(ours(with_an_axis(as_terms(x, call)), axis=axis), call.dtype), call.shape)


@rule(aten.amax.default, aten.max.default)
def largest(call: Call, x: Tensor, axes: Axes = None, keep: bool = False) -> Tensor:
    return rv.max(x, **over(x, axes, keep))


@rule(aten.amin.default, aten.min.default)
def smallest(call: Call, x: Tensor, axes: Axes = None, keep: bool = False) -> Tensor:
    return rv.min(x, **over(x, axes, keep))


@rule(aten.aminmax.default)
def extremes(call: Call, x: Tensor, dim: Axes = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return rv.min_max(x, **over(x, dim, keepdim))


@rule(aten.argmax.default)
def place_of_largest(call: Call, x: Tensor, axis: Axes = None, keep: bool = False) -> Tensor:
    return rv.argmax(x, **over(x, axis, keep))


@rule(aten.argmin.default)
def place_of_smallest(call: Call, x: Tensor, axis: Axes = None, keep: bool = False) -> Tensor:
    return rv.argmin(x, **over(x, axis, keep))


@rule(aten.max.dim)
def largest_and_place(call: Call, x: Tensor, axis: int, keep: bool = False) -> tuple[Tensor, Tensor]:
    return largest(call, x, axis, keep), place_of_largest(call, x, axis, keep)


@rule(aten.min.dim)
def smallest_and_place(call: Call, x: Tensor, axis: int, keep: bool = False) -> tuple[Tensor, Tensor]:
    return smallest(call, x, axis, keep), place_of_smallest(call, x, axis, keep)


@rule(aten.any.default, aten.any.dim, aten.any.dims, aten.all.default, aten.all.dim, aten.all.dims)
def any_or_all(call: Call, x: Tensor, axes: Axes = None, keep: bool = False) -> Tensor:
    """These two alone take an empty list to mean no axis."""
    ours = rv.any if call.node.target.overloadpacket is aten.any else rv.all
    return converted(x != 0 if axes == [] else ours(x, **over(x, axes, keep)), call.dtype)


@rule(aten.var.correction)
def variance(call: Call, x: Tensor, axes: Axes = None, correction: Any = None, keepdim: bool = False) -> Tensor:
    return rv.variance(x, correction=1 if correction is None else correction, **over(x, axes, keepdim))


@rule(aten.std.correction)
def deviation(call: Call, x: Tensor, axes: Axes = None, **options: Any) -> Tensor:
    """A variance would soon overflow f16."""
    return converted(rv.sqrt(variance(call, converted(x, widened(x.dtype)), axes, **options)), call.dtype)


@rule(aten.var_mean.correction, aten.std_mean.correction)
def spread_and_mean(call: Call, x: Tensor, axes: Axes = None, **options: Any) -> tuple[Tensor, Tensor]:
    spread = variance if call.node.target is aten.var_mean.correction else deviation
    return spread(call, x, axes, **options), rv.mean(x, **over(x, axes, options.get("keepdim", False)))


@rule(aten.linalg_vector_norm.default)
def norm(call: Call, x: Tensor, order: float = 2, axes: Axes = None, keep: bool = False, dtype: Any = None) -> Tensor:
    if order == math.inf:
        return rv.abs_max(converted(x, call.dtype), **over(x, axes, keep))
    return rv.vector_norm(converted(x, call.dtype), order=order, **over(x, axes, keep))


@rule(aten.topk.default)
def top_k(call: Call, x: Tensor, k: Any, axis: int = -1, largest: bool = True, _sorted: bool = True) -> list[Tensor]:
    require(is_float(x.dtype) or x.dtype.itemsize < 4, "Ranvier sorts only what an f32 can hold")
    values, places = rv.top_k(
        with_an_axis(x if is_float(x.dtype) else converted(x, F32)), k=k, axis=axis, largest=largest
    )
    return [in_shape(converted(values, x.dtype), call.shape), in_shape(places, call.shape)]


@rule(aten.sort.default, aten.sort.stable)
def sort(call: Call, x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> list[Tensor]:
    x = with_an_axis(x)
    # `top_k` puts -0 below 0, whereas here they tie.
    _, places = top_k(call, x + 0.0 if is_float(x.dtype) else x, x.shape[dim], dim, descending)
    return [in_shape(rv.gather(x, with_an_axis(places), axis=dim), call.shape), places]
