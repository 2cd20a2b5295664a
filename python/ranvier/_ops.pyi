# Made from the op records by scripts/python-stubs. Do not edit.
from collections.abc import Sequence
from typing import Any, Literal

from ranvier._core import Tensor
from ranvier._types import DTypeLike, TensorLike

def add(
    a: TensorLike,
    b: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """y = a + b, broadcast by NumPy's rule.

    Args:
        a: Any shape.
        b: Of a's type.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: It has the layout of the first input that has its shape, and may be any such input.
    """

def avg_pool(
    input: TensorLike,
    *,
    kernel: int | Sequence[int] = (),
    stride: int | Sequence[int] = (),
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    padding_end: int | Sequence[int] = (),
    ceil_mode: bool = False,
    count_padding: bool = True,
    out: TensorLike | None = None,
) -> Tensor:
    """The mean of each window, where padding is 0. A dilated window that misses the input gives 0.

    Args:
        input: [N,C,...], with 1, 2 or 3 spatial axes.
        kernel: The size of a window.
        stride: The step between windows; by default, the kernel.
        padding: The padding on both sides of each spatial axis, less than a window's span.
        dilation: The step between a window's taps; 1 is dense.
        padding_end: The padding after each axis, where it differs from that before.
        ceil_mode: Whether a last window that overhangs the padded input is kept, if it starts before
            the end padding.
        count_padding: Whether padding counts in the divisor. What overhangs the padding never does.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: [N,C,...], in the input's layout.
    """

def avg_pool_backward(
    grad_output: TensorLike,
    input: TensorLike,
    *,
    kernel: int | Sequence[int] = (),
    stride: int | Sequence[int] = (),
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    padding_end: int | Sequence[int] = (),
    ceil_mode: bool = False,
    count_padding: bool = True,
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of avg_pool: each window's is spread evenly over it.

    Args:
        grad_output: The gradient of avg_pool's output.
        input: The input of avg_pool, for its shape and layout.
        kernel: The size of a window.
        stride: The step between windows; by default, the kernel.
        padding: The padding on both sides of each spatial axis, less than a window's span.
        dilation: The step between a window's taps; 1 is dense.
        padding_end: The padding after each axis, where it differs from that before.
        ceil_mode: Whether a last window that overhangs the padded input is kept, if it starts before
            the end padding.
        count_padding: Whether padding counts in the divisor. What overhangs the padding never does.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout.
    """

def concat(
    inputs: Sequence[TensorLike],
    *,
    axis: int = 0,
    out: TensorLike | None = None,
) -> Tensor:
    """Joins tensors whose shapes differ only along one axis.

    Args:
        inputs: One or more, all of one type. Some may be empty.
        axis: The axis to join along. A negative one counts from the end.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: It follows the layout of the inputs.
    """

def conv(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    padding_end: int | Sequence[int] = (),
    same_padding: bool = False,
    border: Literal["zeros", "reflect", "replicate", "circular"] = "zeros",
    algorithm: Literal["automatic", "direct"] = "automatic",
    out: TensorLike | None = None,
) -> Tensor:
    """Convolution in 1, 2 or 3 dimensions: y[n,o,p] = bias[o] + Σ x[n, c, p·stride + k·dilation − padding]
    · weight[o,c,k], over the taps k and the channels c of o's group.

    Args:
        input: [N,C,...].
        weight: [O,C/groups,...], with the kernel's sizes last.
        bias: [O].
        stride: The step between windows, for all spatial axes or for each.
        padding: What is added before each spatial axis, and by default after it. Negative padding
            crops.
        dilation: The step between a kernel's taps; 1 is dense.
        groups: How many separate convolutions the channels are divided among.
        padding_end: The padding after each axis, where it differs from that before.
        same_padding: Pads so that an output size is ceil(size / stride), with any odd element at the
            end.
        border: What the padding holds.
        algorithm: `automatic` may use Winograd's method, which rounds differently, spreads a NaN or an
            infinity over a few neighbouring outputs and does not keep exact zeros. `direct` sums the
            products as they are written.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: [N,O,...]. Channels-first if the input is, else channels-last, including when the input
            has one channel or one pixel and so is both.
    """

def conv_backward_data(
    grad_output: TensorLike,
    weight: TensorLike,
    input: TensorLike,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    padding_end: int | Sequence[int] = (),
    same_padding: bool = False,
    border: Literal["zeros", "reflect", "replicate", "circular"] = "zeros",
    algorithm: Literal["automatic", "direct"] = "automatic",
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of `conv`, with the same options, with respect to its input.

    Args:
        grad_output: The gradient of the convolution's output.
        weight: [O,C/groups,...], with the kernel's sizes last.
        input: Gives the result's shape and layout, so the result's own tensor will do.
        stride: The step between windows, for all spatial axes or for each.
        padding: What is added before each spatial axis, and by default after it. Negative padding
            crops.
        dilation: The step between a kernel's taps; 1 is dense.
        groups: How many separate convolutions the channels are divided among.
        padding_end: The padding after each axis, where it differs from that before.
        same_padding: Pads so that an output size is ceil(size / stride), with any odd element at the
            end.
        border: What the padding holds.
        algorithm: `automatic` may use Winograd's method, which rounds differently, spreads a NaN or an
            infinity over a few neighbouring outputs and does not keep exact zeros. `direct` sums the
            products as they are written.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: Like `input`.
    """

def conv_backward_weight(
    grad_output: TensorLike,
    input: TensorLike,
    weight: TensorLike,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    padding_end: int | Sequence[int] = (),
    same_padding: bool = False,
    border: Literal["zeros", "reflect", "replicate", "circular"] = "zeros",
    algorithm: Literal["automatic", "direct"] = "automatic",
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of `conv`, with the same options, with respect to its weight. The gradient of its bias
    is the `sum` of `grad_output` over all axes but the channels.

    Args:
        grad_output: The gradient of the convolution's output.
        input: [N,C,...].
        weight: Gives the result's shape and layout, so the result's own tensor will do.
        stride: The step between windows, for all spatial axes or for each.
        padding: What is added before each spatial axis, and by default after it. Negative padding
            crops.
        dilation: The step between a kernel's taps; 1 is dense.
        groups: How many separate convolutions the channels are divided among.
        padding_end: The padding after each axis, where it differs from that before.
        same_padding: Pads so that an output size is ceil(size / stride), with any odd element at the
            end.
        border: What the padding holds.
        algorithm: `automatic` may use Winograd's method, which rounds differently, spreads a NaN or an
            infinity over a few neighbouring outputs and does not keep exact zeros. `direct` sums the
            products as they are written.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_weight: Like `weight`.
    """

def conv_transpose(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    padding_end: int | Sequence[int] = (),
    same_padding: bool = False,
    border: Literal["zeros", "reflect", "replicate", "circular"] = "zeros",
    algorithm: Literal["automatic", "direct"] = "automatic",
    output_padding: int | Sequence[int] = 0,
    out: TensorLike | None = None,
) -> Tensor:
    """The transpose of the `conv` that has the same options, plus a bias. An output size is (size −
    1)·stride + (kernel − 1)·dilation + 1 + output_padding, less the padding at both ends; with
    `same_padding` it is size·stride.

    Args:
        input: [N,C,...].
        weight: [C,O/groups,...], with the kernel's sizes last.
        bias: [O].
        stride: The step between windows, for all spatial axes or for each.
        padding: What is added before each spatial axis, and by default after it. Negative padding
            crops.
        dilation: The step between a kernel's taps; 1 is dense.
        groups: How many separate convolutions the channels are divided among.
        padding_end: The padding after each axis, where it differs from that before.
        same_padding: Pads so that an output size is ceil(size / stride), with any odd element at the
            end.
        border: What the padding holds.
        algorithm: `automatic` may use Winograd's method, which rounds differently, spreads a NaN or an
            infinity over a few neighbouring outputs and does not keep exact zeros. `direct` sums the
            products as they are written.
        output_padding: What is added to the end of each axis of the output.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: [N,O,...]. Channels-first if the input is, else channels-last.
    """

def copy(
    input: TensorLike,
    *,
    layout: Literal["contiguous", "channels_last"] | None = None,
    out: TensorLike | None = None,
) -> Tensor:
    """y = x, bit for bit, between any two layouts.

    Args:
        input: Any type and shape.
        layout: The layout of an output that is allocated; by default, the input's.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's type and shape.
    """

def cross_entropy(
    logits: TensorLike,
    labels: TensorLike,
    *,
    reduction: Literal["mean", "sum", "none"] = "mean",
    ignore_label: int = -100,
    out: TensorLike | None = None,
) -> Tensor:
    """−log softmax(logits)[label]. A sample with the ignored label adds nothing and is not counted, and
    the mean of no samples is NaN. Any other label outside 0 to C − 1 is an error.

    Args:
        logits: [N,C,...].
        labels: [N,...], i32 or i64.
        reduction: Whether the loss is the samples' mean, their sum, or one for each.
        ignore_label: Samples with this label add nothing and are not counted.
        out: Where to write the result. By default it is allocated.

    Returns:
        loss: Of rank 0, or without reduction in the labels' shape.
    """

def cross_entropy_backward(
    grad_output: TensorLike | None,
    logits: TensorLike,
    labels: TensorLike,
    *,
    reduction: Literal["mean", "sum", "none"] = "mean",
    ignore_label: int = -100,
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of cross_entropy with respect to the logits. That of an ignored sample is 0, whatever
    it holds.

    Args:
        grad_output: The gradient of the loss; if absent, 1.
        logits: [N,C,...].
        labels: [N,...], i32 or i64.
        reduction: Whether the loss is the samples' mean, their sum, or one for each.
        ignore_label: Samples with this label add nothing and are not counted.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_logits: In the logits' shape and layout.
    """

def layer_norm(
    input: TensorLike,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    axes: int | Sequence[int] = -1,
    epsilon: float = 1e-05,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """y = (x − mean) · inverse_deviation · weight + bias, where inverse_deviation = 1 / √(variance +
    epsilon), and the mean and the biased variance are taken over `axes`. Over no elements, both are 0.

    Args:
        input: Of any shape.
        weight: Has the sizes of `axes`, in ascending order. For a 16-bit input it may be f32.
        bias: Like the weight.
        axes: The axes to normalise over; negative ones count from the end.
        epsilon: Added to the variance.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: In the input's shape and layout. It may be the input.
        mean: In the input's shape, with size 1 on `axes`; f32 unless the input is f64.
        inverse_deviation: Like the mean.
    """

def layer_norm_backward(
    grad_output: TensorLike,
    input: TensorLike,
    mean: TensorLike,
    inverse_deviation: TensorLike,
    weight: TensorLike | None = None,
    *,
    axes: int | Sequence[int] = -1,
    epsilon: float = 1e-05,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of layer_norm with respect to its input, weight and bias, from the statistics it
    returned.

    Args:
        grad_output: The gradient of layer_norm's output.
        input: The input of layer_norm.
        mean: As layer_norm returned it.
        inverse_deviation: As layer_norm returned it.
        weight: The weight of layer_norm.
        axes: The axes to normalise over; negative ones count from the end.
        epsilon: Added to the variance.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout.
        grad_weight: Has the sizes of `axes`, and the type of the weight or else of the input.
        grad_bias: Like grad_weight.
    """

def matmul(
    a: TensorLike,
    b: TensorLike,
    bias: TensorLike | None = None,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """y = a·b + bias, with the leading axes broadcast. A vector is a row on the left and a column on the
    right, and its axis is dropped from the result. To transpose an operand, pass a transposed view.

    Args:
        a: [...,m,k] or [k].
        b: [...,k,n] or [k].
        bias: Broadcast to the result.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: [...,m,n], contiguous.
    """

def max_pool(
    input: TensorLike,
    *,
    kernel: int | Sequence[int] = (),
    stride: int | Sequence[int] = (),
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    padding_end: int | Sequence[int] = (),
    ceil_mode: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """The largest value in each window. NaN counts as largest, and padding never does: a dilated window
    that misses the input gives minus infinity.

    Args:
        input: [N,C,...], with 1, 2 or 3 spatial axes.
        kernel: The size of a window.
        stride: The step between windows; by default, the kernel.
        padding: The padding on both sides of each spatial axis, less than a window's span.
        dilation: The step between a window's taps; 1 is dense.
        padding_end: The padding after each axis, where it differs from that before.
        ceil_mode: Whether a last window that overhangs the padded input is kept, if it starts before
            the end padding.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: [N,C,...], in the input's layout.
    """

def max_pool_backward(
    grad_output: TensorLike,
    input: TensorLike,
    *,
    kernel: int | Sequence[int] = (),
    stride: int | Sequence[int] = (),
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    padding_end: int | Sequence[int] = (),
    ceil_mode: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of max_pool: each window's is added to the first of its largest inputs, or to its last
    NaN.

    Args:
        grad_output: The gradient of max_pool's output.
        input: The input of max_pool.
        kernel: The size of a window.
        stride: The step between windows; by default, the kernel.
        padding: The padding on both sides of each spatial axis, less than a window's span.
        dilation: The step between a window's taps; 1 is dense.
        padding_end: The padding after each axis, where it differs from that before.
        ceil_mode: Whether a last window that overhangs the padded input is kept, if it starts before
            the end padding.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout.
    """

def multiply(
    a: TensorLike,
    b: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """y = a · b, broadcast by NumPy's rule.

    Args:
        a: Any shape.
        b: Of a's type.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: It has the layout of the first input that has its shape, and may be any such input.
    """

def quantized_matmul(
    a: TensorLike,
    b: TensorLike,
    bias: TensorLike | None = None,
    b_scale: TensorLike | None = None,
    b_zero_point: TensorLike | None = None,
    a_scale: TensorLike | None = None,
    a_zero_point: TensorLike | None = None,
    output_scale: TensorLike | None = None,
    output_zero_point: TensorLike | None = None,
    *,
    output_dtype: DTypeLike = "f32",
    out: TensorLike | None = None,
) -> Tensor:
    """y = a_scale · b_scale · Σ (a − a_zero_point)(b − b_zero_point) + bias, with an exact integer sum. A
    k at which some values would overflow 32 bits is an error; 33,025 is always allowed. An i32 result
    is the sum alone. An i8 or u8 result is round(y / output_scale) + output_zero_point, with ties to
    even, saturated, and a NaN quotient counts as 0. So an output_scale of 0 gives the ends of the
    range, or the zero point where y is 0.

    Args:
        a: [...,m,k], i8 or u8.
        b: [...,k,n], i8 or u8. The leading axes of a and b are broadcast.
        bias: f32, broadcast to the result.
        b_scale: f32, with one element or [n]; by default 1.
        b_zero_point: Of b's type, with one element or [n]; by default 0.
        a_scale: f32, with one element or [m]; by default 1.
        a_zero_point: Of a's type, with one element or [m]; by default 0.
        output_scale: f32, with one element; by default 1.
        output_zero_point: Of the output's type, with one element; by default 0.
        output_dtype: f32, bf16, f16, i32, i8 or u8.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: [...,m,n].
    """

def relu(
    input: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """y = max(x, 0). NaN stays NaN.

    Args:
        input: Any shape.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def relu_backward(
    grad_output: TensorLike,
    output: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """dx = 0 where output ≤ 0, else dy. The two inputs are broadcast by NumPy's rule.

    Args:
        grad_output: The gradient dy.
        output: ReLU's output, or equally its input.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: It may be either input that has its shape.
    """

def scale(
    input: TensorLike,
    factor: TensorLike | None = None,
    *,
    scale: float = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    out: TensorLike | None = None,
) -> Tensor:
    """y = s·x + bias, or s·(x + bias) if not bias_after_scale. s is the tensor factor, or without one the
    option scale.

    Args:
        input: Any shape.
        factor: One element of the input's type, read when the op runs.
        scale: s, if there is no factor.
        bias: What is added.
        bias_after_scale: Whether the bias is added after multiplying.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def sgd(
    learning_rate: TensorLike,
    parameters: Sequence[TensorLike],
    gradients: Sequence[TensorLike],
    velocities: Sequence[TensorLike] | None = None,
    *,
    momentum: float = 0.0,
    weight_decay: float = 0.0,
) -> None:
    """One step of stochastic gradient descent, in place. With g = gradient + weight_decay · parameter:
    velocity = momentum · velocity + g, and then parameter −= learning_rate · velocity. Denormal values
    may become 0.

    Args:
        learning_rate: One f32 element, read when the op runs.
        parameters: Any shapes. Changed in place.
        gradients: Each of its parameter's type and shape.
        velocities: Like the gradients, and zeros before the first step. Without momentum they may be
            absent. Changed in place.
        momentum: The share of the velocity that is kept from step to step.
        weight_decay: The multiple of the parameter that is added to its gradient.
    """

def sum(
    input: TensorLike,
    *,
    axes: int | Sequence[int] = (),
    keep_dims: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """The sum over some axes. The sum of nothing is 0.

    Args:
        input: Any shape.
        axes: The axes to sum over, or all if there are none.
        keep_dims: Whether the axes stay in the result, with size 1.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The axes that are not summed, in the order that they have in the input's memory.
    """
