"""Matrix products and convolutions."""

from typing import Any

import ranvier as rv
from ranvier.torch._rules.rule import F32, Call, Tensor, aten, converted, is_one, rule


@rule(aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default, aten.vdot.default)
def matmul(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return _product(call, a, b)


@rule(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def add_product(call: Call, bias: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """beta · bias + alpha · a·b, rounded once. With a beta of 0, a NaN in the bias does not count."""
    term = None if _is(beta, 0) else bias if _is(beta, 1) else converted(bias, F32) * converted(beta, F32)
    if term is not None and isinstance(beta, Tensor | rv.Size):
        term = rv.where(converted(beta, F32) == 0, rv.zeros((), F32), term)
    if _is(alpha, 1):
        return _product(call, a, b, term)
    product = rv.matmul(a, b, output_dtype=F32) * converted(alpha, F32)
    return converted(product if term is None else product + converted(term, F32), call.dtype)


@rule(aten.addbmm.default)
def add_products(call: Call, bias: Tensor, a: Tensor, b: Tensor, **factors: Any) -> Tensor:
    """A sum over the batch is one product with a longer inner axis."""
    batch, m, k = a.shape
    rows, columns = a.transpose(0, 1).reshape(m, batch * k), b.reshape(batch * k, b.shape[2])
    return add_product(call, bias, rows, columns, **factors)


def _product(call: Call, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """PyTorch writes a dense layer as a product with a transpose."""
    if call.node.args[-1].target is aten.t.default and b.ndim == 2 and (bias is None or _is_row(bias, b.shape[1])):
        return rv.linear(a, b.T, bias)
    return rv.matmul(a, b, bias)


def _is_row(bias: Tensor, columns: Any) -> bool:
    return bias.ndim == 1 and is_one(bias.shape[0]) == is_one(columns)


def _is(factor: Any, value: int) -> bool:
    return isinstance(factor, int | float) and factor == value


@rule(aten.convolution.default)
def convolution(call: Call, x: Tensor, weight: Tensor, bias: Tensor | None, *window: Any) -> Tensor:
    stride, padding, dilation, transposed, output_padding, groups = window
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if transposed:
        return rv.conv_transpose(x, weight, bias, output_padding=output_padding, **options)
    if all(map(is_one, (x.shape[0], *x.shape[2:], *weight.shape[2:], groups))) and all(_is(n, 0) for n in padding):
        # As in squeeze-and-excitation. A dense layer reads its weights where they lie, and a convolution packs them.
        return rv.linear(x.reshape(x.shape[:2]), weight.reshape(weight.shape[:2]), bias).reshape(call.shape)
    return rv.conv(x, weight, bias, **options)


@rule(aten.convolution_backward.default)
def convolution_backward(call: Call, gradient: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> list[Tensor]:
    _bias_shape, stride, padding, dilation, transposed, output_padding, groups, _wanted = rest
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    of_bias = rv.sum(gradient, axes=[0, *range(2, gradient.ndim)])
    if not transposed:
        of_input = rv.conv_backward_data(gradient, weight, x, **options)
        return [of_input, rv.conv_backward_weight(gradient, x, weight, **options), of_bias]
    axes = x.ndim - 2
    strides, before, extra = (values * (axes // len(values)) for values in (stride, padding, output_padding))
    # With a dilation, the output padding may be a whole stride or more, which would make room for another window.
    pairs = zip(extra, strides, strict=True)
    if not all(isinstance(size, int) and isinstance(step, int) and size < step for size, step in pairs):
        options["padding_end"] = [pad - size for pad, size in zip(before, extra, strict=True)]
    return [rv.conv(gradient, weight, **options), rv.conv_backward_weight(x, gradient, weight, **options), of_bias]
