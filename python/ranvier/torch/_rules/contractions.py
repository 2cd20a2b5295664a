"""Matrix products and convolutions."""

from typing import Any

import ranvier as rv
from ranvier.torch._rules.rule import Call, Tensor, aten, require, rule


@rule(aten.mm.default, aten.bmm.default)
def matmul(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return rv.matmul(a, b)


@rule(aten.addmm.default)
def addmm(call: Call, bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    require(alpha == 1 and beta == 1, "alpha or beta is not 1")
    return rv.matmul(a, b, bias)


@rule(aten.convolution.default)
def convolution(call: Call, x: Tensor, weight: Tensor, bias: Tensor | None, *window: Any) -> Tensor:
    stride, padding, dilation, transposed, output_padding, groups = window
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if transposed:
        return rv.conv_transpose(x, weight, bias, output_padding=output_padding, **options)
    return rv.conv(x, weight, bias, **options)


@rule(aten.convolution_backward.default)
def convolution_backward(call: Call, gradient: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> list[Tensor]:
    _bias_shape, stride, padding, dilation, transposed, _output_padding, groups, _wanted = rest
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    of_bias = rv.sum(gradient, axes=[0, *range(2, gradient.ndim)])
    if transposed:
        return [rv.conv(gradient, weight, **options), rv.conv_backward_weight(x, gradient, weight, **options), of_bias]
    return [
        rv.conv_backward_data(gradient, weight, x, **options),
        rv.conv_backward_weight(gradient, x, weight, **options),
        of_bias,
    ]
