# Made from the op records by scripts/generate. Do not edit.
from collections.abc import Sequence
from typing import Any, Literal

from ranvier._core import Tensor
from ranvier._types import DTypeLike, TensorLike

def abs(
    input: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """y = |x|. The least integer stays as it is.

    Args:
        input: Floats or integers, of any shape.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def abs_max(
    input: TensorLike,
    *,
    axes: int | Sequence[int] = (),
    keep_dims: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """The largest |x| over some axes, which is 0 for nothing, or NaN if there is one.

    Args:
        input: Any shape.
        axes: The axes to reduce, or all if there are none.
        keep_dims: Whether the axes stay in the result, with size 1.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The axes that are not reduced, in the order that they have in the input's memory.
    """

def adagrad(
    learning_rate: TensorLike,
    step: TensorLike | None,
    parameters: Sequence[TensorLike],
    gradients: Sequence[TensorLike],
    squares: Sequence[TensorLike],
    random_state: TensorLike | None = None,
    skip: TensorLike | None = None,
    *,
    learning_rate_decay: float = 0.0,
    epsilon: float = 1e-10,
    weight_decay: float = 0.0,
    maximize: bool = False,
    output_dtype: DTypeLike = "none",
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> Any:
    """One step of Adagrad, in place. With g = gradient + weight_decay · parameter: square += g², and then
    parameter −= learning_rate · g / (√square + epsilon). Denormal values may become 0.

    Args:
        learning_rate: One f32 element, read when the op runs.
        step: The number of this step, from 1, as i32, i64 or f32: one element, or a vector with one for
            each parameter. Only learning_rate_decay needs it.
        parameters: Any shapes. Without a random_state, one of bf16 or f16 loses each update that is
            below half an ulp. Changed in place.
        gradients: Each of its parameter's shape. It is f32, bf16 or f16, or f64 if that is.
        squares: Like the parameters or f32, and zeros before the first step. Changed in place.
        random_state: i64 [2], new for each step. With it, parameters and states of bf16 and f16 are
            rounded stochastically, without bias, to the same bits in any layout.
        skip: One boolean, read when the op runs. If it is true, the parameters and the states stay as
            they are.
        learning_rate_decay: The learning rate is divided by 1 + (step − 1) times this.
        epsilon: What is added to the root, so that it is never 0.
        weight_decay: How strongly the parameter is drawn towards 0.
        maximize: Whether to go up the gradient instead of down.
        output_dtype: bf16 or f16, to train with master weights; or none.
        out: Where to write the result. By default it is allocated.

    Returns:
        rounded_parameters: With an output_dtype: the new parameters, which must be f32, rounded to
            nearest in the same pass.
    """

def adam(
    learning_rate: TensorLike,
    step: TensorLike,
    parameters: Sequence[TensorLike],
    gradients: Sequence[TensorLike],
    averages: Sequence[TensorLike],
    squares: Sequence[TensorLike],
    largest_squares: Sequence[TensorLike] | None = None,
    random_state: TensorLike | None = None,
    skip: TensorLike | None = None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    amsgrad: bool = False,
    epsilon: float = 1e-08,
    weight_decay: float = 0.0,
    maximize: bool = False,
    output_dtype: DTypeLike = "none",
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> Any:
    """One step of Adam, in place. With g = gradient + weight_decay · parameter: average = beta1 · average
    + (1 − beta1) · g, square = beta2 · square + (1 − beta2) · g², and then parameter −= learning_rate ·
    average / (1 − beta1^step) / (√(square / (1 − beta2^step)) + epsilon). Denormal values may become 0.

    Args:
        learning_rate: One f32 element, read when the op runs.
        step: The number of this step, from 1, as i32, i64 or f32: one element, or a vector with one for
            each parameter.
        parameters: Any shapes. Without a random_state, one of bf16 or f16 loses each update that is
            below half an ulp. Changed in place.
        gradients: Each of its parameter's shape. It is f32, bf16 or f16, or f64 if that is.
        averages: Like the parameters or f32, and zeros before the first step. Changed in place.
        squares: Like the parameters or f32, and zeros before the first step. Changed in place.
        largest_squares: Like the squares; for amsgrad alone. Changed in place.
        random_state: i64 [2], new for each step. With it, parameters and states of bf16 and f16 are
            rounded stochastically, without bias, to the same bits in any layout.
        skip: One boolean, read when the op runs. If it is true, the parameters and the states stay as
            they are.
        beta1: The share of the average that is kept from step to step.
        beta2: The share of the square that is kept from step to step.
        amsgrad: Whether the largest square so far takes the square's place in the step.
        epsilon: What is added to the root, so that it is never 0.
        weight_decay: How strongly the parameter is drawn towards 0.
        maximize: Whether to go up the gradient instead of down.
        output_dtype: bf16 or f16, to train with master weights; or none.
        out: Where to write the result. By default it is allocated.

    Returns:
        rounded_parameters: With an output_dtype: the new parameters, which must be f32, rounded to
            nearest in the same pass.
    """

def adamw(
    learning_rate: TensorLike,
    step: TensorLike,
    parameters: Sequence[TensorLike],
    gradients: Sequence[TensorLike],
    averages: Sequence[TensorLike],
    squares: Sequence[TensorLike],
    largest_squares: Sequence[TensorLike] | None = None,
    random_state: TensorLike | None = None,
    skip: TensorLike | None = None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    amsgrad: bool = False,
    epsilon: float = 1e-08,
    weight_decay: float = 0.01,
    maximize: bool = False,
    output_dtype: DTypeLike = "none",
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> Any:
    """One step of adam, but with the weight decay kept out of g: the parameter is first multiplied by 1 −
    learning_rate · weight_decay.

    Args:
        learning_rate: One f32 element, read when the op runs.
        step: The number of this step, from 1, as i32, i64 or f32: one element, or a vector with one for
            each parameter.
        parameters: Any shapes. Without a random_state, one of bf16 or f16 loses each update that is
            below half an ulp. Changed in place.
        gradients: Each of its parameter's shape. It is f32, bf16 or f16, or f64 if that is.
        averages: Like the parameters or f32, and zeros before the first step. Changed in place.
        squares: Like the parameters or f32, and zeros before the first step. Changed in place.
        largest_squares: Like the squares; for amsgrad alone. Changed in place.
        random_state: i64 [2], new for each step. With it, parameters and states of bf16 and f16 are
            rounded stochastically, without bias, to the same bits in any layout.
        skip: One boolean, read when the op runs. If it is true, the parameters and the states stay as
            they are.
        beta1: The share of the average that is kept from step to step.
        beta2: The share of the square that is kept from step to step.
        amsgrad: Whether the largest square so far takes the square's place in the step.
        epsilon: What is added to the root, so that it is never 0.
        weight_decay: How strongly the parameter is drawn towards 0.
        maximize: Whether to go up the gradient instead of down.
        output_dtype: bf16 or f16, to train with master weights; or none.
        out: Where to write the result. By default it is allocated.

    Returns:
        rounded_parameters: With an output_dtype: the new parameters, which must be f32, rounded to
            nearest in the same pass.
    """

def adaptive_avg_pool(
    input: TensorLike,
    *,
    output_size: int | Sequence[int] = 1,
    out: TensorLike | None = None,
) -> Tensor:
    """The mean of each of a given number of windows, by default one.

    Args:
        input: [N,C,...], with 1, 2 or 3 spatial axes.
        output_size: The number of windows. Of m over n inputs, window i is from ⌊i·n/m⌋ up to ⌈(i +
            1)·n/m⌉.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: [N,C,...], in the input's layout.
    """

def adaptive_avg_pool_backward(
    grad_output: TensorLike,
    input: TensorLike,
    *,
    output_size: int | Sequence[int] = 1,
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of adaptive_avg_pool: each window's is spread evenly over it.

    Args:
        grad_output: The gradient of the forward op's output.
        input: The forward op's input, for its shape and layout.
        output_size: The number of windows. Of m over n inputs, window i is from ⌊i·n/m⌋ up to ⌈(i +
            1)·n/m⌉.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout.
    """

def adaptive_max_pool(
    input: TensorLike,
    *,
    output_size: int | Sequence[int] = 1,
    return_indices: bool = False,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> Any:
    """The largest value in each of a given number of windows, by default one. NaN counts as largest. It
    takes i8 and u8 too, without indices.

    Args:
        input: [N,C,...], with 1, 2 or 3 spatial axes.
        output_size: The number of windows. Of m over n inputs, window i is from ⌊i·n/m⌋ up to ⌈(i +
            1)·n/m⌉.
        return_indices: Whether the forward op also gives the indices.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: [N,C,...], in the input's layout.
        indices: Where each window's first largest value, or its last NaN, is: an i64 index into the
            flattened spatial axes, or -1 if the window misses the input.
    """

def adaptive_max_pool_backward(
    grad_output: TensorLike,
    input: TensorLike,
    indices: TensorLike | None = None,
    *,
    output_size: int | Sequence[int] = 1,
    return_indices: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of adaptive_max_pool, as in max_pool_backward.

    Args:
        grad_output: The gradient of the forward op's output.
        input: The forward op's input. With indices, only its shape and layout count.
        indices: The forward op's, or any i32 or i64 places in the flattened spatial axes. A place of
            -1, or a compact index into the padding, takes nothing.
        output_size: The number of windows. Of m over n inputs, window i is from ⌊i·n/m⌋ up to ⌈(i +
            1)·n/m⌉.
        return_indices: Whether the forward op also gives the indices.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout.
    """

def add(
    a: TensorLike,
    b: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """y = a + b. Integers wrap around.

    Args:
        a: Floats or integers, of any shape.
        b: Of a's type. The two are broadcast by NumPy's rule.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: It has the layout of the first input that has its shape, and may be any such input.
    """

def advance_random_state(
    state: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """Returns a copy of a random state, and then adds 1 to the counter of the state itself. Call it once
    for each use of random numbers, and give the copy to that op and to its backward op.

    Args:
        state: i64 [2], a seed and a counter. Changed in place.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The state as it was.
    """

def all(
    input: TensorLike,
    *,
    axes: int | Sequence[int] = (),
    keep_dims: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """Whether no element over some axes is 0. True for nothing.

    Args:
        input: Any type and shape.
        axes: The axes to reduce, or all if there are none.
        keep_dims: Whether the axes stay in the result, with size 1.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The axes that are not reduced, in the order that they have in the input's memory.
    """

def any(
    input: TensorLike,
    *,
    axes: int | Sequence[int] = (),
    keep_dims: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """Whether any element over some axes is not 0. False for nothing.

    Args:
        input: Any type and shape.
        axes: The axes to reduce, or all if there are none.
        keep_dims: Whether the axes stay in the result, with size 1.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The axes that are not reduced, in the order that they have in the input's memory.
    """

def argmax(
    input: TensorLike,
    *,
    axes: int | Sequence[int] = (),
    keep_dims: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """Where the first largest value or the first NaN is, as i64. Several axes count as one.

    Args:
        input: Any type and shape.
        axes: The axes to reduce, or all if there are none.
        keep_dims: Whether the axes stay in the result, with size 1.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The axes that are not reduced, in the order that they have in the input's memory.
    """

def argmin(
    input: TensorLike,
    *,
    axes: int | Sequence[int] = (),
    keep_dims: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """Where the first smallest value or the first NaN is, as i64. Several axes count as one.

    Args:
        input: Any type and shape.
        axes: The axes to reduce, or all if there are none.
        keep_dims: Whether the axes stay in the result, with size 1.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The axes that are not reduced, in the order that they have in the input's memory.
    """

def attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    mask: TensorLike | None = None,
    query_lengths: TensorLike | None = None,
    key_lengths: TensorLike | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    window: int | None = None,
    align_ends: bool = False,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> tuple[Tensor, Tensor]:
    """softmax(scale · query·keyᵀ + mask) · value, over the keys that each query sees, in memory linear in
    the sequence. A query that sees no key gives zeros. To decode against a cache, pass its whole
    buffers, its filled length as key_lengths, causal and align_ends.

    Args:
        query: [N,H,L,E].
        key: [N,G,S,E], where G divides H. Head h reads group h / (H / G).
        value: [N,G,S,V].
        mask: Broadcast to [N,H,L,S]: true where the key is seen, or a term of the query's type.
        query_lengths: i32 or i64, [N] or one for all. Later queries are not read, and give zeros.
        key_lengths: Like query_lengths. Later keys and values are not read.
        scale: Multiplies query·keyᵀ. By default 1 / √E.
        causal: A query sees no key after its own position.
        window: A query sees only keys less than this far from its own position.
        align_ends: Whether a sample's last query has the position of its last key, as when decoding
            against a cache. Otherwise the first has that of the first.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: [N,H,L,V], in the query's type and layout.
        log_sum_exp: [N,H,L]: the log of the softmax's denominator; f32 unless the query is f64.
    """

def attention_backward(
    grad_output: TensorLike,
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    output: TensorLike,
    log_sum_exp: TensorLike,
    mask: TensorLike | None = None,
    query_lengths: TensorLike | None = None,
    key_lengths: TensorLike | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    window: int | None = None,
    align_ends: bool = False,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of attention with respect to its query, key and value, in memory linear in the
    sequence.

    Args:
        grad_output: [N,H,L,V].
        query: [N,H,L,E].
        key: [N,G,S,E], where G divides H. Head h reads group h / (H / G).
        value: [N,G,S,V].
        output: As attention returned it.
        log_sum_exp: As attention returned it.
        mask: Broadcast to [N,H,L,S]: true where the key is seen, or a term of the query's type.
        query_lengths: i32 or i64, [N] or one for all. Later queries are not read, and give zeros.
        key_lengths: Like query_lengths. Later keys and values are not read.
        scale: Multiplies query·keyᵀ. By default 1 / √E.
        causal: A query sees no key after its own position.
        window: A query sees only keys less than this far from its own position.
        align_ends: Whether a sample's last query has the position of its last key, as when decoding
            against a cache. Otherwise the first has that of the first.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_query: In the query's shape and layout.
        grad_key: In the key's shape and layout.
        grad_value: In the value's shape and layout.
    """

def attention_backward_scores(
    grad_output: TensorLike,
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    output: TensorLike,
    log_sum_exp: TensorLike,
    mask: TensorLike | None = None,
    query_lengths: TensorLike | None = None,
    key_lengths: TensorLike | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    window: int | None = None,
    align_ends: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of attention with respect to what its softmax is taken of. Summed over the axes along
    which an additive mask was broadcast, it is that mask's gradient.

    Args:
        grad_output: [N,H,L,V].
        query: [N,H,L,E].
        key: [N,G,S,E], where G divides H. Head h reads group h / (H / G).
        value: [N,G,S,V].
        output: As attention returned it.
        log_sum_exp: As attention returned it.
        mask: Broadcast to [N,H,L,S]: true where the key is seen, or a term of the query's type.
        query_lengths: i32 or i64, [N] or one for all. Later queries are not read, and give zeros.
        key_lengths: Like query_lengths. Later keys and values are not read.
        scale: Multiplies query·keyᵀ. By default 1 / √E.
        causal: A query sees no key after its own position.
        window: A query sees only keys less than this far from its own position.
        align_ends: Whether a sample's last query has the position of its last key, as when decoding
            against a cache. Otherwise the first has that of the first.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_scores: [N,H,L,S], contiguous; 0 where a key is hidden.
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
        grad_output: The gradient of the forward op's output.
        input: The forward op's input, for its shape and layout.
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

def batch_norm_inference(
    input: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    residual: TensorLike | None = None,
    *,
    epsilon: float = 1e-05,
    relu: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """y = (x − mean) / √(variance + epsilon) · weight + bias + residual, and then ReLU if `relu`.

    Args:
        input: [N,C,...].
        mean: [C]. For a 16-bit input it may be f32.
        variance: Like the mean.
        weight: [C]. For a 16-bit input it may be f32.
        bias: Like the weight.
        residual: Of the input's type and shape.
        epsilon: Added to the variance.
        relu: Whether ReLU is applied last.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: In the input's shape and layout. It may be the input or the residual.
    """

def batch_norm_inference_backward(
    grad_output: TensorLike,
    input: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    weight: TensorLike | None = None,
    output: TensorLike | None = None,
    residual: TensorLike | None = None,
    *,
    epsilon: float = 1e-05,
    relu: bool = False,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> Any:
    """The gradients of batch_norm_inference with respect to its input, weight, bias and residual.

    Args:
        grad_output: The gradient of the norm's output.
        input: The input of the norm.
        mean: As the norm was given it.
        variance: As the norm was given it.
        weight: The weight of the norm.
        output: The output of the norm, which is needed only with `relu`.
        residual: The residual, if its gradient is wanted.
        epsilon: Added to the variance.
        relu: Whether ReLU is applied last.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout. It may be grad_output.
        grad_weight: [C], in the type of the weight or else of the input.
        grad_bias: Like grad_weight.
        grad_residual: In the residual's shape and layout, if that is given.
    """

def batch_norm_training(
    input: TensorLike,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    running_mean: TensorLike | None = None,
    running_variance: TensorLike | None = None,
    residual: TensorLike | None = None,
    *,
    epsilon: float = 1e-05,
    momentum: float = 0.1,
    relu: bool = False,
    min: float | None = None,
    max: float | None = None,
    hard_swish: bool = False,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """y = (x − mean) · inverse_deviation · weight + bias + residual, and then any activation, where
    inverse_deviation = 1 / √(variance + epsilon), and the mean and the biased variance are taken over
    all axes but the channels. Each running statistic becomes (1 − momentum) · itself + momentum · the
    batch's, whose variance is unbiased. An empty batch leaves them untouched.

    Args:
        input: [N,C,...].
        weight: [C]. For a 16-bit input it may be f32.
        bias: Like the weight.
        running_mean: Like the weight. Changed in place.
        running_variance: Given if running_mean is. Changed in place.
        residual: Of the input's type and shape.
        epsilon: Added to the variance.
        momentum: The share that this batch gets in the running statistics.
        relu: Whether ReLU is applied last.
        min: The lower bound of a `clip` that is applied last, if any.
        max: Its upper bound. Either excludes `relu` and a residual.
        hard_swish: Whether that is applied last, with neither those nor a residual.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: In the input's shape and layout. It may be the input or the residual.
        mean: [C]; f32 unless the input is f64.
        inverse_deviation: Like the mean.
    """

def batch_norm_training_backward(
    grad_output: TensorLike,
    input: TensorLike,
    mean: TensorLike,
    inverse_deviation: TensorLike,
    weight: TensorLike | None = None,
    output: TensorLike | None = None,
    residual: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    epsilon: float = 1e-05,
    momentum: float = 0.1,
    relu: bool = False,
    min: float | None = None,
    max: float | None = None,
    hard_swish: bool = False,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> Any:
    """The gradients of batch_norm_training with respect to its input, weight, bias and residual.

    Args:
        grad_output: The gradient of the norm's output.
        input: The input of the norm.
        mean: As the norm returned it.
        inverse_deviation: As the norm returned it.
        weight: The weight of the norm.
        output: The output of the norm, which is needed only with `relu`.
        residual: The residual, if its gradient is wanted.
        bias: The bias of the norm. If that had no residual, this can stand in for the output, which is
            faster: ReLU's input is then computed again, and may differ by a rounding. With any other
            activation it is needed.
        epsilon: Added to the variance.
        momentum: The share that this batch gets in the running statistics.
        relu: Whether ReLU is applied last.
        min: The lower bound of a `clip` that is applied last, if any.
        max: Its upper bound. Either excludes `relu` and a residual.
        hard_swish: Whether that is applied last, with neither those nor a residual.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout. It may be grad_output.
        grad_weight: [C], in the type of the weight or else of the input.
        grad_bias: Like grad_weight.
        grad_residual: In the residual's shape and layout, if that is given.
    """

def binary_cross_entropy(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    reduction: Literal["mean", "sum", "none", "batch_mean"] = "mean",
    out: TensorLike | None = None,
) -> Tensor:
    """−weight · (target · log input + (1 − target) · log(1 − input)), where each logarithm is at least
    −100. An input or target outside 0 to 1 is an error.

    Args:
        input: The predictions, of any shape.
        target: In the input's type and shape.
        weight: A factor for each element, broadcast to the input. Beside bf16 or f16 it may be f32.
        reduction: Whether the loss is the samples' mean, their sum, one for each, or their sum over the
            batch size.
        out: Where to write the result. By default it is allocated.

    Returns:
        loss: Of rank 0, or without reduction in the input's shape and layout.
    """

def binary_cross_entropy_backward(
    grad_output: TensorLike | None,
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    reduction: Literal["mean", "sum", "none", "batch_mean"] = "mean",
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of binary_cross_entropy with respect to the input. The slope is weight · (input −
    target) / max(input · (1 − input), 1e-12).

    Args:
        grad_output: The gradient of the loss; if absent, 1.
        input: The predictions, of any shape.
        target: In the input's type and shape.
        weight: A factor for each element, broadcast to the input. Beside bf16 or f16 it may be f32.
        reduction: Whether the loss is the samples' mean, their sum, one for each, or their sum over the
            batch size.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout.
    """

def binary_cross_entropy_with_logits(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    positive_weight: TensorLike | None = None,
    *,
    reduction: Literal["mean", "sum", "none", "batch_mean"] = "mean",
    out: TensorLike | None = None,
) -> Tensor:
    """−weight · (positive_weight · target · log σ(input) + (1 − target) · log σ(−input)), which is
    accurate for any input.

    Args:
        input: The predictions, of any shape.
        target: In the input's type and shape.
        weight: A factor for each element, broadcast to the input. Beside bf16 or f16 it may be f32.
        positive_weight: A factor for the term of the positive class, broadcast to the input.
        reduction: Whether the loss is the samples' mean, their sum, one for each, or their sum over the
            batch size.
        out: Where to write the result. By default it is allocated.

    Returns:
        loss: Of rank 0, or without reduction in the input's shape and layout.
    """

def binary_cross_entropy_with_logits_backward(
    grad_output: TensorLike | None,
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    positive_weight: TensorLike | None = None,
    *,
    reduction: Literal["mean", "sum", "none", "batch_mean"] = "mean",
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of binary_cross_entropy_with_logits with respect to the input.

    Args:
        grad_output: The gradient of the loss; if absent, 1.
        input: The predictions, of any shape.
        target: In the input's type and shape.
        weight: A factor for each element, broadcast to the input. Beside bf16 or f16 it may be f32.
        positive_weight: A factor for the term of the positive class, broadcast to the input.
        reduction: Whether the loss is the samples' mean, their sum, one for each, or their sum over the
            batch size.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout.
    """

def cast(
    input: TensorLike,
    *,
    dtype: DTypeLike = "f32",
    out: TensorLike | None = None,
) -> Tensor:
    """x as another type. A float is the nearest value, at a tie the even one, and infinity if x is too
    large. An integer from a float is rounded toward 0 and limited to its range, with 0 for NaN; from an
    integer it is the low bits. A boolean is whether x differs from 0.

    Args:
        input: Any type and shape.
        dtype: The output's type.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout.
    """

def ceil(
    input: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """The least integer that is not below x.

    Args:
        input: Any shape.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def channel_shuffle(
    input: TensorLike,
    *,
    groups: int = 1,
    axis: int = 1,
    out: TensorLike | None = None,
) -> Tensor:
    """Interleaves equal groups of the C channels: channel k of group g goes to k·groups + g. Its inverse
    and its gradient are the shuffle of C / groups groups.

    Args:
        input: Any type, with up to 7 axes.
        groups: How many groups the input's channels form.
        axis: The axis of the channels. A negative one counts from the end.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: Like the input.
    """

def clip(
    input: TensorLike,
    *,
    min: float | None = None,
    max: float | None = None,
    out: TensorLike | None = None,
) -> Tensor:
    """y = x raised to min and then lowered to max. NaN stays NaN.

    Args:
        input: Any shape.
        min: The lower bound, if any.
        max: The upper bound, if any.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def clip_backward(
    grad_output: TensorLike,
    input: TensorLike,
    *,
    min: float | None = None,
    max: float | None = None,
    out: TensorLike | None = None,
) -> Tensor:
    """dx = dy where min ≤ x ≤ max, else 0.

    Args:
        grad_output: The gradient dy.
        input: The forward op's input x.
        min: The lower bound, if any.
        max: The upper bound, if any.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: It has the layout of the first input that has its shape, and may be any such input.
    """

def clip_by_global_norm(
    gradients: Sequence[TensorLike],
    *,
    max_norm: float = 1.0,
    order: float = 2.0,
    out: TensorLike | None = None,
) -> Tensor:
    """Returns the norm of all the gradients together, and multiplies each in place by min(max_norm / (norm
    + 1e-6), 1). The norm is summed in double precision. A NaN makes it and all the gradients NaN.

    Args:
        gradients: Any shapes. Changed in place.
        max_norm: The norm that the gradients are limited to.
        order: Which norm: 1, 2 or infinity.
        out: Where to write the result. By default it is allocated.

    Returns:
        norm: Before clipping. Of rank 0, and f32, or f64 if a gradient is.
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
    output_dtype: DTypeLike = "none",
    out: TensorLike | None = None,
) -> Tensor:
    """Convolution in 1, 2 or 3 dimensions: y[n,o,p] = bias[o] + Σ x[n, c, p·stride + k·dilation − padding]
    · weight[o,c,k], over the taps k and the channels c of o's group. Each operand is f32, bf16 or f16,
    whatever the others are, or all are f64.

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
        output_dtype: The type of the forward op's output; by default, that of its input.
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
    output_dtype: DTypeLike = "none",
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of `conv`, with the same options, with respect to its input.

    Args:
        grad_output: The gradient of the convolution's output.
        weight: [O,C/groups,...], with the kernel's sizes last.
        input: Gives the result's type, shape and layout, so the result's own tensor will do.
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
        output_dtype: The type of the forward op's output; by default, that of its input.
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
    output_dtype: DTypeLike = "none",
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of `conv`, with the same options, with respect to its weight. The gradient of its bias
    is the `sum` of `grad_output` over all axes but the channels.

    Args:
        grad_output: The gradient of the convolution's output.
        input: [N,C,...].
        weight: Gives the result's type, shape and layout, so the result's own tensor will do.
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
        output_dtype: The type of the forward op's output; by default, that of its input.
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
    output_dtype: DTypeLike = "none",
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
        output_dtype: The type of the forward op's output; by default, that of its input.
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

def cos(
    input: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """y = cos x, for x in radians, however large.

    Args:
        input: Any shape.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def cross_entropy(
    logits: TensorLike,
    labels: TensorLike,
    weight: TensorLike | None = None,
    *,
    reduction: Literal["mean", "sum", "none", "batch_mean"] = "mean",
    ignore_label: int = -100,
    label_smoothing: float = 0.0,
    out: TensorLike | None = None,
) -> Tensor:
    """−Σ weight · p · log softmax(logits) over the classes, where p is 1 at an integer label, or is a soft
    label itself. A sample with the ignored label adds nothing, and any other label outside 0 to C − 1
    is an error. The mean divides by the sum of the integer labels' weights, or by the number of soft
    ones; that of nothing is NaN.

    Args:
        logits: [N,C,...].
        labels: [N,...], i32 or i64; or soft, in the logits' type and shape.
        weight: [C], a factor for each class.
        reduction: Whether the loss is the samples' mean, their sum, one for each, or their sum over the
            batch size.
        ignore_label: Samples with this label add nothing and are not counted.
        label_smoothing: The share of p that is spread evenly over the classes.
        out: Where to write the result. By default it is allocated.

    Returns:
        loss: Of rank 0, or without reduction [N,...].
    """

def cross_entropy_backward(
    grad_output: TensorLike | None,
    logits: TensorLike,
    labels: TensorLike,
    weight: TensorLike | None = None,
    *,
    reduction: Literal["mean", "sum", "none", "batch_mean"] = "mean",
    ignore_label: int = -100,
    label_smoothing: float = 0.0,
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of cross_entropy with respect to the logits. That of an ignored sample is 0, whatever
    it holds.

    Args:
        grad_output: The gradient of the loss; if absent, 1.
        logits: [N,C,...].
        labels: [N,...], i32 or i64; or soft, in the logits' type and shape.
        weight: [C], a factor for each class.
        reduction: Whether the loss is the samples' mean, their sum, one for each, or their sum over the
            batch size.
        ignore_label: Samples with this label add nothing and are not counted.
        label_smoothing: The share of p that is spread evenly over the classes.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_logits: In the prediction's shape and layout.
    """

def ctc_loss(
    input: TensorLike,
    targets: TensorLike,
    input_lengths: TensorLike,
    target_lengths: TensorLike,
    *,
    reduction: Literal["mean", "sum", "none", "batch_mean"] = "mean",
    blank: int = 0,
    zero_infinity: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """Connectionist temporal classification: −log of the summed probability of all alignments of a
    sample's frames with its labels, which is infinite if there is none. The mean first divides each
    sample's loss by its target length, or by 1 if that is 0. A length out of range is an error, as is a
    label that is out of range or the blank.

    Args:
        input: Log-probabilities [T,N,C].
        targets: Labels [N,S], i32 or i64, padded with anything.
        input_lengths: [N], i32 or i64: each sample's frames, from 0 to T.
        target_lengths: [N], i32 or i64: each sample's labels, from 0 to S.
        reduction: Whether the loss is the samples' mean, their sum, one for each, or their sum over the
            batch size.
        blank: The class that stands for no label.
        zero_infinity: Whether an infinite loss and its gradient become 0.
        out: Where to write the result. By default it is allocated.

    Returns:
        loss: Of rank 0, or without reduction [N].
    """

def ctc_loss_backward(
    grad_output: TensorLike | None,
    input: TensorLike,
    targets: TensorLike,
    input_lengths: TensorLike,
    target_lengths: TensorLike,
    *,
    reduction: Literal["mean", "sum", "none", "batch_mean"] = "mean",
    blank: int = 0,
    zero_infinity: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of ctc_loss with respect to the input. The slope is minus the probability that an
    alignment has the class at the frame; it is 0 past a sample's end, and NaN if its loss is not
    finite. PyTorch adds exp(input), which the gradient of log_softmax then takes away again, so the
    logits get the same.

    Args:
        grad_output: The gradient of the loss; if absent, 1.
        input: Log-probabilities [T,N,C].
        targets: Labels [N,S], i32 or i64, padded with anything.
        input_lengths: [N], i32 or i64: each sample's frames, from 0 to T.
        target_lengths: [N], i32 or i64: each sample's labels, from 0 to S.
        reduction: Whether the loss is the samples' mean, their sum, one for each, or their sum over the
            batch size.
        blank: The class that stands for no label.
        zero_infinity: Whether an infinite loss and its gradient become 0.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout.
    """

def cumulative_product(
    input: TensorLike,
    *,
    axis: int = -1,
    exclusive: bool = False,
    reverse: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """y[i] = Π x[j] over j ≤ i along an axis, as PyTorch's `torch.cumprod(input, axis)`. Floats are
    multiplied with the range of f64; once a product has left that, the later ones depend on the engine.

    Args:
        input: Any type, and any shape with an axis.
        axis: The axis to multiply along.
        exclusive: Whether x[i] itself is left out.
        reverse: Whether the product is over j ≥ i instead.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: In the input's shape and layout. Integers and booleans give i64, which wraps around.
    """

def cumulative_sum(
    input: TensorLike,
    *,
    axis: int = -1,
    exclusive: bool = False,
    reverse: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """y[i] = Σ x[j] over j ≤ i along an axis. Floats are summed in f64.

    Args:
        input: Any type, and any shape with an axis.
        axis: The axis to sum along.
        exclusive: Whether x[i] itself is left out.
        reverse: Whether the sum is over j ≥ i instead.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: In the input's shape and layout. Integers and booleans give i64, which wraps around.
    """

def depth_to_space(
    input: TensorLike,
    *,
    block_size: int = 2,
    order: Literal["depth_column_row", "column_row_depth"] = "depth_column_row",
    out: TensorLike | None = None,
) -> Tensor:
    """Deals channels into blocks of pixels: [N,C·b²,H,W] becomes [N,C,H·b,W·b]. Its inverse and its
    gradient are space_to_depth.

    Args:
        input: [N,C,...] of any type, with 1, 2 or 3 spatial axes.
        block_size: The side b of a block of pixels.
        order: How channel c at place (i, j) of a block is numbered: as (i·b + j)·C + c, which is ONNX's
            DCR, or as (c·b + i)·b + j, which is its CRD and PyTorch's pixel shuffle.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: In the input's layout.
    """

def dequantize(
    input: TensorLike,
    scale: TensorLike | None = None,
    zero_point: TensorLike | None = None,
    *,
    output_dtype: DTypeLike = "f32",
    axis: int = 1,
    out: TensorLike | None = None,
) -> Tensor:
    """(x − zero_point) · scale, computed in f32, as ONNX's DequantizeLinear.

    Args:
        input: i8 or u8, or i32 without a zero point.
        scale: f32, with one element or one per index along `axis`; by default 1.
        zero_point: Of its tensor's type, and shaped as a scale may be; by default 0.
        output_dtype: f32, bf16 or f16.
        axis: The axis along which a scale or a zero point with several elements runs.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout.
    """

def dequantize_weight(
    weight: TensorLike,
    scale: TensorLike,
    zero_point: TensorLike | None = None,
    *,
    bits: int = 8,
    group_size: int = 0,
    in_features: int | None = None,
    output_dtype: DTypeLike = "none",
    out: TensorLike | None = None,
) -> Tensor:
    """The floats that a quantised weight stands for: scale · (weight − zero_point).

    Args:
        weight: As for weight_only_linear.
        scale: As for weight_only_linear.
        zero_point: As for weight_only_linear.
        bits: 8 or 4. 4-bit values lie two to a byte, the first in the low half.
        group_size: The values of a row that share a scale; the last group may be short. 0 is all.
        in_features: By default as many as the bytes of a row hold.
        output_dtype: f32, bf16 or f16; by default the scale's.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: [out,in], contiguous.
    """

def divide(
    a: TensorLike,
    b: TensorLike,
    *,
    rounding_mode: Literal["trunc", "floor"] | None = None,
    out: TensorLike | None = None,
) -> Tensor:
    """y = a / b. An integer divided by 0 is 0, and the least integer divided by −1 is itself.

    Args:
        a: Floats or integers, of any shape.
        b: Of a's type. The two are broadcast by NumPy's rule.
        rounding_mode: Toward 0, or down. Only integers have one, and must.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: It has the layout of the first input that has its shape, and may be any such input.
    """

def dropout(
    input: TensorLike,
    state: TensorLike,
    *,
    probability: float = 0.5,
    out: TensorLike | None = None,
) -> Tensor:
    """y = x · 0 where uniform would give less than the probability, and x / (1 − probability) elsewhere.

    Args:
        input: Of any shape.
        state: i64 [2], a seed and a counter. It gives the same numbers in any layout.
        probability: The chance that an element is dropped.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: In the input's shape and layout. It may be the input.
    """

def dropout_backward(
    grad_output: TensorLike,
    state: TensorLike,
    *,
    probability: float = 0.5,
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of dropout. Its mask is made again from the state.

    Args:
        grad_output: The gradient of dropout's output.
        state: As dropout was given it.
        probability: The chance that an element is dropped.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the shape and layout of grad_output, which it may be.
    """

def elu(
    input: TensorLike,
    *,
    alpha: float = 1.0,
    out: TensorLike | None = None,
) -> Tensor:
    """y = x where x > 0, else alpha·(exp(x) − 1).

    Args:
        input: Any shape.
        alpha: How far below 0 it levels off.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def elu_backward(
    grad_output: TensorLike,
    input: TensorLike,
    *,
    alpha: float = 1.0,
    out: TensorLike | None = None,
) -> Tensor:
    """dx = dy where x > 0, else alpha·exp(x)·dy.

    Args:
        grad_output: The gradient dy.
        input: The forward op's input x.
        alpha: How far below 0 it levels off.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: It has the layout of the first input that has its shape, and may be any such input.
    """

def embedding(
    indices: TensorLike,
    weight: TensorLike,
    *,
    padding_index: int | None = None,
    out: TensorLike | None = None,
) -> Tensor:
    """The rows of the weight that the indices name. An index out of range is an error.

    Args:
        indices: i32 or i64, of any shape.
        weight: [V,D], of any type.
        padding_index: A row that is looked up like any other, but gets no gradient. A negative one
            counts from the end.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The shape of the indices, and then D.
    """

def embedding_backward(
    grad_output: TensorLike,
    indices: TensorLike,
    weight: TensorLike,
    *,
    padding_index: int | None = None,
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of embedding with respect to the whole weight.

    Args:
        grad_output: In the shape of the forward op's output.
        indices: i32 or i64, of any shape.
        weight: [V,D]. Its elements are not read.
        padding_index: A row that is looked up like any other, but gets no gradient. A negative one
            counts from the end.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_weight: Like the weight.
    """

def embedding_backward_sparse(
    grad_output: TensorLike,
    indices: TensorLike,
    weight: TensorLike,
    *,
    padding_index: int | None = None,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> tuple[Tensor, Tensor]:
    """The gradient of embedding as a row for each lookup, which the sparse optimiser steps or index_add
    apply.

    Args:
        grad_output: In the shape of the forward op's output.
        indices: i32 or i64, of any shape.
        weight: [V,D]. Its elements are not read.
        padding_index: A row that is looked up like any other, but gets no gradient. A negative one
            counts from the end.
        out: Where to write the result. By default it is allocated.

    Returns:
        row_indices: [n], i64: the indices in order, which may repeat.
        rows: [n,D]: what is to be added at each. Those of padding, or in no bag, are zeros.
    """

def embedding_bag(
    indices: TensorLike,
    weight: TensorLike,
    offsets: TensorLike | None = None,
    per_sample_weights: TensorLike | None = None,
    *,
    mode: Literal["sum", "mean", "max"] = "mean",
    padding_index: int | None = None,
    include_last_offset: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """The sum, mean or maximum of each bag of rows of the weight. An empty bag gives zeros, and NaN counts
    as largest. An index or an offset out of range is an error.

    Args:
        indices: i32 or i64: [B,L] for B bags of L, or with offsets a vector.
        weight: [V,D].
        offsets: i32 or i64, not descending: where each bag starts. It runs to the next offset or the
            end.
        per_sample_weights: In the shape of the indices: the factors of the terms of a sum. Beside bf16
            or f16 they may be f32.
        mode: How the rows of a bag are combined.
        padding_index: A row that is left out of every bag, and not counted in a mean. A negative one
            counts from the end.
        include_last_offset: Whether there are B + 1 offsets, of which the last ends the last bag.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: [B,D].
    """

def embedding_bag_backward(
    grad_output: TensorLike,
    indices: TensorLike,
    weight: TensorLike,
    offsets: TensorLike | None = None,
    per_sample_weights: TensorLike | None = None,
    *,
    mode: Literal["sum", "mean", "max"] = "mean",
    padding_index: int | None = None,
    include_last_offset: bool = False,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> Any:
    """The gradients of embedding_bag. That of a maximum goes to the first of the largest elements, or the
    first NaN.

    Args:
        grad_output: In the shape of the forward op's output.
        indices: i32 or i64: [B,L] for B bags of L, or with offsets a vector.
        weight: [V,D].
        offsets: i32 or i64, not descending: where each bag starts. It runs to the next offset or the
            end.
        per_sample_weights: In the shape of the indices: the factors of the terms of a sum. Beside bf16
            or f16 they may be f32.
        mode: How the rows of a bag are combined.
        padding_index: A row that is left out of every bag, and not counted in a mean. A negative one
            counts from the end.
        include_last_offset: Whether there are B + 1 offsets, of which the last ends the last bag.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_weight: Like the weight.
        grad_per_sample_weights: Only if there are per-sample weights.
    """

def embedding_bag_backward_sparse(
    grad_output: TensorLike,
    indices: TensorLike,
    weight: TensorLike,
    offsets: TensorLike | None = None,
    per_sample_weights: TensorLike | None = None,
    *,
    mode: Literal["sum", "mean", "max"] = "mean",
    padding_index: int | None = None,
    include_last_offset: bool = False,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> Any:
    """The gradients of embedding_bag, with the weight's as a row for each lookup, which the sparse
    optimiser steps or index_add apply.

    Args:
        grad_output: In the shape of the forward op's output.
        indices: i32 or i64: [B,L] for B bags of L, or with offsets a vector.
        weight: [V,D].
        offsets: i32 or i64, not descending: where each bag starts. It runs to the next offset or the
            end.
        per_sample_weights: In the shape of the indices: the factors of the terms of a sum. Beside bf16
            or f16 they may be f32.
        mode: How the rows of a bag are combined.
        padding_index: A row that is left out of every bag, and not counted in a mean. A negative one
            counts from the end.
        include_last_offset: Whether there are B + 1 offsets, of which the last ends the last bag.
        out: Where to write the result. By default it is allocated.

    Returns:
        row_indices: [n], i64: the indices in order, which may repeat.
        rows: [n,D]: what is to be added at each. Those of padding, or in no bag, are zeros.
        grad_per_sample_weights: Only if there are per-sample weights.
    """

def equal(
    a: TensorLike,
    b: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """a = b, which NaN never is.

    Args:
        a: Any type and shape.
        b: Of a's type. The two are broadcast by NumPy's rule.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: Booleans, laid out like the first input that has their shape.
    """

def erf(
    input: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """The error function.

    Args:
        input: Any shape.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def exp(
    input: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """y = exp(x).

    Args:
        input: Any shape.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def floor(
    input: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """The greatest integer that is not above x.

    Args:
        input: Any shape.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def full_like(
    input: TensorLike,
    *,
    value: float = 0.0,
    out: TensorLike | None = None,
) -> Tensor:
    """One value throughout. With the input as its output, it fills a tensor in place.

    Args:
        input: It gives only the type, the shape and the layout.
        value: It is rounded to the nearest that the type holds.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: Like the input.
    """

def gather(
    input: TensorLike,
    indices: TensorLike,
    *,
    axis: int = 0,
    out: TensorLike | None = None,
) -> Tensor:
    """For axis 1: y[i][j][k] = x[i][indices[i][j][k]][k]. An index out of range is an error. Its gradient
    is scatter_add into zeros.

    Args:
        input: Any type and shape.
        indices: i32 or i64, of the input's rank, and no longer than it on the other axes.
        axis: The axis that the indices count along. A negative one counts from the end.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: In the shape of the indices and the layout of the input.
    """

def gelu(
    input: TensorLike,
    *,
    approximate: Literal["none", "tanh"] = "none",
    out: TensorLike | None = None,
) -> Tensor:
    """y = x·(1 + erf(x / √2)) / 2.

    Args:
        input: Any shape.
        approximate: With tanh, tanh(√(2/π)·(x + 0.044715·x³)) stands for the erf.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def gelu_backward(
    grad_output: TensorLike,
    input: TensorLike,
    *,
    approximate: Literal["none", "tanh"] = "none",
    out: TensorLike | None = None,
) -> Tensor:
    """dx = gelu′(x)·dy.

    Args:
        grad_output: The gradient dy.
        input: The forward op's input x.
        approximate: With tanh, tanh(√(2/π)·(x + 0.044715·x³)) stands for the erf.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: It has the layout of the first input that has its shape, and may be any such input.
    """

def greater(
    a: TensorLike,
    b: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """a > b, which is false with NaN.

    Args:
        a: Any type and shape.
        b: Of a's type. The two are broadcast by NumPy's rule.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: Booleans, laid out like the first input that has their shape.
    """

def greater_equal(
    a: TensorLike,
    b: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """a ≥ b, which is false with NaN.

    Args:
        a: Any type and shape.
        b: Of a's type. The two are broadcast by NumPy's rule.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: Booleans, laid out like the first input that has their shape.
    """

def group_norm(
    input: TensorLike,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    groups: int = 1,
    epsilon: float = 1e-05,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """y = (x − mean) · inverse_deviation · weight + bias, where inverse_deviation = 1 / √(variance +
    epsilon), and the mean and the biased variance are taken over each of `groups` runs of channels in
    each sample.

    Args:
        input: [N,C,...].
        weight: [C]. For a 16-bit input it may be f32.
        bias: Like the weight.
        groups: How many runs of channels are normalised, each on its own.
        epsilon: Added to the variance.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: In the input's shape and layout. It may be the input.
        mean: [N,groups]; f32 unless the input is f64.
        inverse_deviation: Like the mean.
    """

def group_norm_backward(
    grad_output: TensorLike,
    input: TensorLike,
    mean: TensorLike,
    inverse_deviation: TensorLike,
    weight: TensorLike | None = None,
    *,
    groups: int = 1,
    epsilon: float = 1e-05,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of group_norm with respect to its input, weight and bias, from the statistics it
    returned.

    Args:
        grad_output: The gradient of the norm's output.
        input: The input of the norm.
        mean: As the norm returned it.
        inverse_deviation: As the norm returned it.
        weight: The weight of the norm.
        groups: How many runs of channels are normalised, each on its own.
        epsilon: Added to the variance.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout. It may be grad_output.
        grad_weight: [C], in the type of the weight or else of the input.
        grad_bias: Like grad_weight.
    """

def gru(
    input: TensorLike,
    initial_hidden: TensorLike | None = None,
    lengths: TensorLike | None = None,
    attention: TensorLike | None = None,
    parameters: Sequence[TensorLike] | None = None,
    *,
    layers: int = 1,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    bias: bool = True,
    training: bool = False,
    linear_before_reset: bool = True,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> Any:
    """Gated recurrent units. With the three parts of Wᵢx + bᵢ as x₀ to x₂, and those of Wₕ and bₕ as W₀ to
    W₂ and b₀ to b₂: r = σ(x₀ + W₀h + b₀), z = σ(x₁ + W₁h + b₁), u = (1 − attention)·z and h′ = (1 −
    u)·n + u·h. With `linear_before_reset`, q = W₂h + b₂ and n = tanh(x₂ + r·q); without it, q = r·h and
    n = tanh(x₂ + W₂q + b₂). A step saves r, z, n, q and h′.

    Args:
        input: [T,N,I], for T steps of N samples. Batch-first data is a transposed view.
        initial_hidden: [L·D,N,H]; zeros if absent.
        lengths: i32 or i64 [N], each from 0 to T, and by default T. A sample's later steps are never
            read, and the reverse direction starts at its own last step.
        attention: [T,N], for every layer and direction; zeros if absent.
        parameters: PyTorch's flat list. For each layer and direction, with G gates of H units and
            hidden states of P values: weight_input [G·H,I], or [G·H,D·P] after the first layer;
            weight_hidden [G·H,P]; with `bias`, bias_input and bias_hidden [G·H], which alone may be
            absent; and for an LSTM that has them, weight_projection [P,H] and weight_peepholes [3·H].
        layers: L. Each later layer reads the output of the one before.
        direction: D is 2 if it is bidirectional, else 1.
        bias: Whether the parameters include biases.
        training: Whether the forward op also returns what the backward op needs.
        linear_before_reset: Whether the reset gate follows the product with W₂, as in PyTorch and
            cuDNN.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The last layer's hidden states, [T,N,D·P], in the input's layout. Zeros beyond a
            sample's length.
        final_hidden: Like initial_hidden: the state after each sample's last step.
        saved: With `training`: [L·D,T,N,K], the values that each step saves, one after another. Zeros
            beyond a sample's length.
    """

def gru_backward(
    grad_output: TensorLike | None,
    grad_final_hidden: TensorLike | None,
    saved: TensorLike,
    input: TensorLike,
    initial_hidden: TensorLike | None = None,
    lengths: TensorLike | None = None,
    attention: TensorLike | None = None,
    parameters: Sequence[TensorLike] | None = None,
    *,
    layers: int = 1,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    bias: bool = True,
    training: bool = False,
    linear_before_reset: bool = True,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
    """The gradients of gru with respect to its input, initial state, attention and parameters.

    Args:
        grad_output: The gradient of the output; zeros if absent.
        grad_final_hidden: The gradient of final_hidden; zeros if absent.
        saved: As the forward op returned it. The inputs that follow are that op's.
        input: [T,N,I], for T steps of N samples. Batch-first data is a transposed view.
        initial_hidden: [L·D,N,H]; zeros if absent.
        lengths: i32 or i64 [N], each from 0 to T, and by default T. A sample's later steps are never
            read, and the reverse direction starts at its own last step.
        attention: [T,N], for every layer and direction; zeros if absent.
        parameters: PyTorch's flat list. For each layer and direction, with G gates of H units and
            hidden states of P values: weight_input [G·H,I], or [G·H,D·P] after the first layer;
            weight_hidden [G·H,P]; with `bias`, bias_input and bias_hidden [G·H], which alone may be
            absent; and for an LSTM that has them, weight_projection [P,H] and weight_peepholes [3·H].
        layers: L. Each later layer reads the output of the one before.
        direction: D is 2 if it is bidirectional, else 1.
        bias: Whether the parameters include biases.
        training: Whether the forward op also returns what the backward op needs.
        linear_before_reset: Whether the reset gate follows the product with W₂, as in PyTorch and
            cuDNN.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout. Zeros beyond a sample's length.
        grad_initial_hidden: It is there even if that input is absent.
        grad_attention: Like the attention. Without one, it has no elements.
        grad_parameters: One for each place in the list.
    """

def hard_sigmoid(
    input: TensorLike,
    *,
    alpha: float = 0.16666666666666666,
    beta: float = 0.5,
    out: TensorLike | None = None,
) -> Tensor:
    """y = alpha·x + beta, limited to between 0 and 1.

    Args:
        input: Any shape.
        alpha: The slope of the ramp.
        beta: Its height at 0.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def hard_sigmoid_backward(
    grad_output: TensorLike,
    input: TensorLike,
    *,
    alpha: float = 0.16666666666666666,
    beta: float = 0.5,
    out: TensorLike | None = None,
) -> Tensor:
    """dx = alpha·dy where 0 < alpha·x + beta < 1, else 0.

    Args:
        grad_output: The gradient dy.
        input: The forward op's input x.
        alpha: The slope of the ramp.
        beta: Its height at 0.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: It has the layout of the first input that has its shape, and may be any such input.
    """

def hard_swish(
    input: TensorLike,
    *,
    alpha: float = 0.16666666666666666,
    beta: float = 0.5,
    out: TensorLike | None = None,
) -> Tensor:
    """y = x·hard_sigmoid(x).

    Args:
        input: Any shape.
        alpha: The slope of the ramp.
        beta: Its height at 0.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def hard_swish_backward(
    grad_output: TensorLike,
    input: TensorLike,
    *,
    alpha: float = 0.16666666666666666,
    beta: float = 0.5,
    out: TensorLike | None = None,
) -> Tensor:
    """dx = (2·alpha·x + beta)·dy where 0 < alpha·x + beta < 1. It is 0 below that, and dy above.

    Args:
        grad_output: The gradient dy.
        input: The forward op's input x.
        alpha: The slope of the ramp.
        beta: Its height at 0.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: It has the layout of the first input that has its shape, and may be any such input.
    """

def huber_loss(
    input: TensorLike,
    target: TensorLike,
    *,
    reduction: Literal["mean", "sum", "none", "batch_mean"] = "mean",
    delta: float = 1.0,
    out: TensorLike | None = None,
) -> Tensor:
    """For each element, with d = |input − target|: d² / 2 up to delta, and delta · (d − delta / 2) beyond.

    Args:
        input: The predictions, of any shape.
        target: In the input's type and shape.
        reduction: Whether the loss is the samples' mean, their sum, one for each, or their sum over the
            batch size.
        delta: The distance beyond which the loss is linear.
        out: Where to write the result. By default it is allocated.

    Returns:
        loss: Of rank 0, or without reduction in the input's shape and layout.
    """

def huber_loss_backward(
    grad_output: TensorLike | None,
    input: TensorLike,
    target: TensorLike,
    *,
    reduction: Literal["mean", "sum", "none", "batch_mean"] = "mean",
    delta: float = 1.0,
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of huber_loss with respect to the input. The target's is its negative.

    Args:
        grad_output: The gradient of the loss; if absent, 1.
        input: The predictions, of any shape.
        target: In the input's type and shape.
        reduction: Whether the loss is the samples' mean, their sum, one for each, or their sum over the
            batch size.
        delta: The distance beyond which the loss is linear.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout.
    """

def index_add(
    input: TensorLike,
    indices: TensorLike,
    source: TensorLike,
    *,
    axis: int = 0,
    alpha: float = 1.0,
    out: TensorLike | None = None,
) -> Tensor:
    """y = x, and then for axis 1: y[i][indices[j]][k] += alpha · source[i][j][k]. An index out of range is
    an error, which in place leaves the input as it was.

    Args:
        input: Of a floating-point type, or i32 or i64, which wrap around.
        indices: A vector of i32 or i64. They may repeat.
        source: Like the input, but as long on the axis as the indices.
        axis: The axis that the indices count along. A negative one counts from the end.
        alpha: The factor of the source, which for integers is an integer.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: Like the input, which it may be.
    """

def index_select(
    input: TensorLike,
    indices: TensorLike,
    *,
    axis: int = 0,
    out: TensorLike | None = None,
) -> Tensor:
    """For axis 1: y[i][j][k] = x[i][indices[j]][k]. An index out of range is an error. Its gradient is
    index_add into zeros.

    Args:
        input: Any type and shape.
        indices: A vector of i32 or i64.
        axis: The axis that the indices count along. A negative one counts from the end.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: Like the input, but as long on the axis as the indices.
    """

def instance_norm(
    input: TensorLike,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    epsilon: float = 1e-05,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """group_norm with a group for each channel: each channel of each sample is normalised over its pixels.

    Args:
        input: [N,C,...].
        weight: [C]. For a 16-bit input it may be f32.
        bias: Like the weight.
        epsilon: Added to the variance.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: In the input's shape and layout. It may be the input.
        mean: [N,C]; f32 unless the input is f64.
        inverse_deviation: Like the mean.
    """

def instance_norm_backward(
    grad_output: TensorLike,
    input: TensorLike,
    mean: TensorLike,
    inverse_deviation: TensorLike,
    weight: TensorLike | None = None,
    *,
    epsilon: float = 1e-05,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of instance_norm with respect to its input, weight and bias, from the statistics it
    returned.

    Args:
        grad_output: The gradient of the norm's output.
        input: The input of the norm.
        mean: As the norm returned it.
        inverse_deviation: As the norm returned it.
        weight: The weight of the norm.
        epsilon: Added to the variance.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout. It may be grad_output.
        grad_weight: [C], in the type of the weight or else of the input.
        grad_bias: Like grad_weight.
    """

def kl_divergence(
    input: TensorLike,
    target: TensorLike,
    *,
    reduction: Literal["mean", "sum", "none", "batch_mean"] = "mean",
    log_target: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """target · (log target − input), where the input is log-probabilities. A target of 0 adds nothing. The
    reduction batch_mean gives the mean divergence of a batch of distributions.

    Args:
        input: The predictions, of any shape.
        target: In the input's type and shape.
        reduction: Whether the loss is the samples' mean, their sum, one for each, or their sum over the
            batch size.
        log_target: Whether the target is given as log-probabilities too.
        out: Where to write the result. By default it is allocated.

    Returns:
        loss: Of rank 0, or without reduction in the input's shape and layout.
    """

def kl_divergence_backward(
    grad_output: TensorLike | None,
    input: TensorLike,
    target: TensorLike,
    *,
    reduction: Literal["mean", "sum", "none", "batch_mean"] = "mean",
    log_target: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of kl_divergence with respect to the input.

    Args:
        grad_output: The gradient of the loss; if absent, 1.
        input: The predictions, of any shape.
        target: In the input's type and shape.
        reduction: Whether the loss is the samples' mean, their sum, one for each, or their sum over the
            batch size.
        log_target: Whether the target is given as log-probabilities too.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout.
    """

def l1_loss(
    input: TensorLike,
    target: TensorLike,
    *,
    reduction: Literal["mean", "sum", "none", "batch_mean"] = "mean",
    out: TensorLike | None = None,
) -> Tensor:
    """|input − target|, for each element.

    Args:
        input: The predictions, of any shape.
        target: In the input's type and shape.
        reduction: Whether the loss is the samples' mean, their sum, one for each, or their sum over the
            batch size.
        out: Where to write the result. By default it is allocated.

    Returns:
        loss: Of rank 0, or without reduction in the input's shape and layout.
    """

def l1_loss_backward(
    grad_output: TensorLike | None,
    input: TensorLike,
    target: TensorLike,
    *,
    reduction: Literal["mean", "sum", "none", "batch_mean"] = "mean",
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of l1_loss with respect to the input, which is 0 at the target. The target's is its
    negative.

    Args:
        grad_output: The gradient of the loss; if absent, 1.
        input: The predictions, of any shape.
        target: In the input's type and shape.
        reduction: Whether the loss is the samples' mean, their sum, one for each, or their sum over the
            batch size.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout.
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

def leaky_relu(
    input: TensorLike,
    *,
    negative_slope: float = 0.01,
    out: TensorLike | None = None,
) -> Tensor:
    """y = x where x > 0, else negative_slope·x.

    Args:
        input: Any shape.
        negative_slope: The slope below 0.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def leaky_relu_backward(
    grad_output: TensorLike,
    input: TensorLike,
    *,
    negative_slope: float = 0.01,
    out: TensorLike | None = None,
) -> Tensor:
    """dx = dy where x > 0, else negative_slope·dy.

    Args:
        grad_output: The gradient dy.
        input: The forward op's input x.
        negative_slope: The slope below 0.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: It has the layout of the first input that has its shape, and may be any such input.
    """

def less(
    a: TensorLike,
    b: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """a < b, which is false with NaN.

    Args:
        a: Any type and shape.
        b: Of a's type. The two are broadcast by NumPy's rule.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: Booleans, laid out like the first input that has their shape.
    """

def less_equal(
    a: TensorLike,
    b: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """a ≤ b, which is false with NaN.

    Args:
        a: Any type and shape.
        b: Of a's type. The two are broadcast by NumPy's rule.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: Booleans, laid out like the first input that has their shape.
    """

def linear(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    *,
    output_dtype: DTypeLike = "none",
    out: TensorLike | None = None,
) -> Tensor:
    """A dense layer: y = x·weightᵀ + bias. Each operand is f32, bf16 or f16, whatever the others are, or
    all are f64.

    Args:
        input: [...,in].
        weight: [out,in].
        bias: [out].
        output_dtype: The result's type; by default that of the input.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: [...,out], contiguous.
    """

def local_response_norm(
    input: TensorLike,
    *,
    size: int = 5,
    alpha: float = 0.0001,
    beta: float = 0.75,
    k: float = 1.0,
    within_channel: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """y = x / (k + alpha · mean of x² over a window)^beta. The window spans `size` channels or, if
    `within_channel`, `size` pixels along each spatial axis. It starts size / 2 before the element, and
    what lies beyond an edge counts as zeros. Denormal values may become 0.

    Args:
        input: [N,C,...].
        size: The window's length along each of its axes.
        alpha: The weight of the mean square.
        beta: The exponent.
        k: Added to the weighted mean square. It must be positive.
        within_channel: Whether the window spans the spatial axes instead of the channels.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: In the input's shape and layout.
    """

def local_response_norm_backward(
    grad_output: TensorLike,
    input: TensorLike,
    *,
    size: int = 5,
    alpha: float = 0.0001,
    beta: float = 0.75,
    k: float = 1.0,
    within_channel: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of local_response_norm with respect to its input.

    Args:
        grad_output: The gradient of the norm's output.
        input: The input of the norm.
        size: The window's length along each of its axes.
        alpha: The weight of the mean square.
        beta: The exponent.
        k: Added to the weighted mean square. It must be positive.
        within_channel: Whether the window spans the spatial axes instead of the channels.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout.
    """

def log(
    input: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """The natural logarithm: −∞ at 0, and NaN below.

    Args:
        input: Any shape.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def log_softmax(
    input: TensorLike,
    *,
    axis: int = -1,
    out: TensorLike | None = None,
) -> Tensor:
    """y = x − log Σ exp(x) along `axis`, which is NaN where softmax is.

    Args:
        input: Of any shape that has the axis.
        axis: The axis to normalise along; a negative one counts from the end.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: In the input's shape and layout. It may be the input.
    """

def log_softmax_backward(
    grad_output: TensorLike,
    output: TensorLike,
    *,
    axis: int = -1,
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of log_softmax: dx = dy − exp(y) · Σ dy.

    Args:
        grad_output: The gradient of the forward op's output.
        output: That output, y.
        axis: The axis to normalise along; a negative one counts from the end.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the output's shape and layout. It may be either input.
    """

def logical_and(
    a: TensorLike,
    b: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """Both a and b.

    Args:
        a: Booleans, of any shape.
        b: Of a's type. The two are broadcast by NumPy's rule.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: It has the layout of the first input that has its shape, and may be any such input.
    """

def logical_not(
    input: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """The opposite of x.

    Args:
        input: Booleans, of any shape.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def logical_or(
    a: TensorLike,
    b: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """a, b or both.

    Args:
        a: Booleans, of any shape.
        b: Of a's type. The two are broadcast by NumPy's rule.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: It has the layout of the first input that has its shape, and may be any such input.
    """

def logical_xor(
    a: TensorLike,
    b: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """a or b, but not both.

    Args:
        a: Booleans, of any shape.
        b: Of a's type. The two are broadcast by NumPy's rule.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: It has the layout of the first input that has its shape, and may be any such input.
    """

def lstm(
    input: TensorLike,
    initial_hidden: TensorLike | None = None,
    initial_cell: TensorLike | None = None,
    lengths: TensorLike | None = None,
    parameters: Sequence[TensorLike] | None = None,
    *,
    layers: int = 1,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    bias: bool = True,
    training: bool = False,
    projection: bool = False,
    peepholes: bool = False,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> Any:
    """Long short-term memory. With the four parts of Wᵢx + bᵢ + Wₕh + bₕ as a₀ to a₃, and the three of the
    peepholes, or zeros, as p₀ to p₂: i = σ(a₀ + p₀·c), f = σ(a₁ + p₁·c), g = tanh a₂, c′ = f·c + i·g, o
    = σ(a₃ + p₂·c′), m = o·tanh c′, and h′ = weight_projection·m, or m itself. A step saves i, f, g, o,
    c′, then m if there is a projection, then h′.

    Args:
        input: [T,N,I], for T steps of N samples. Batch-first data is a transposed view.
        initial_hidden: [L·D,N,P], where P is H without a projection; zeros if absent.
        initial_cell: [L·D,N,H]; zeros if absent.
        lengths: i32 or i64 [N], each from 0 to T, and by default T. A sample's later steps are never
            read, and the reverse direction starts at its own last step.
        parameters: PyTorch's flat list. For each layer and direction, with G gates of H units and
            hidden states of P values: weight_input [G·H,I], or [G·H,D·P] after the first layer;
            weight_hidden [G·H,P]; with `bias`, bias_input and bias_hidden [G·H], which alone may be
            absent; and for an LSTM that has them, weight_projection [P,H] and weight_peepholes [3·H].
        layers: L. Each later layer reads the output of the one before.
        direction: D is 2 if it is bidirectional, else 1.
        bias: Whether the parameters include biases.
        training: Whether the forward op also returns what the backward op needs.
        projection: Whether the parameters include weight_projection.
        peepholes: Whether the parameters include weight_peepholes.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The last layer's hidden states, [T,N,D·P], in the input's layout. Zeros beyond a
            sample's length.
        final_hidden: Like initial_hidden: the state after each sample's last step.
        final_cell: Like initial_cell.
        saved: With `training`: [L·D,T,N,K], the values that each step saves, one after another. Zeros
            beyond a sample's length.
    """

def lstm_backward(
    grad_output: TensorLike | None,
    grad_final_hidden: TensorLike | None,
    grad_final_cell: TensorLike | None,
    saved: TensorLike,
    input: TensorLike,
    initial_hidden: TensorLike | None = None,
    initial_cell: TensorLike | None = None,
    lengths: TensorLike | None = None,
    parameters: Sequence[TensorLike] | None = None,
    *,
    layers: int = 1,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    bias: bool = True,
    training: bool = False,
    projection: bool = False,
    peepholes: bool = False,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
    """The gradients of lstm with respect to its input, initial states and parameters.

    Args:
        grad_output: The gradient of the output; zeros if absent.
        grad_final_hidden: The gradient of final_hidden; zeros if absent.
        grad_final_cell: The gradient of final_cell; zeros if absent.
        saved: As the forward op returned it. The inputs that follow are that op's.
        input: [T,N,I], for T steps of N samples. Batch-first data is a transposed view.
        initial_hidden: [L·D,N,P], where P is H without a projection; zeros if absent.
        initial_cell: [L·D,N,H]; zeros if absent.
        lengths: i32 or i64 [N], each from 0 to T, and by default T. A sample's later steps are never
            read, and the reverse direction starts at its own last step.
        parameters: PyTorch's flat list. For each layer and direction, with G gates of H units and
            hidden states of P values: weight_input [G·H,I], or [G·H,D·P] after the first layer;
            weight_hidden [G·H,P]; with `bias`, bias_input and bias_hidden [G·H], which alone may be
            absent; and for an LSTM that has them, weight_projection [P,H] and weight_peepholes [3·H].
        layers: L. Each later layer reads the output of the one before.
        direction: D is 2 if it is bidirectional, else 1.
        bias: Whether the parameters include biases.
        training: Whether the forward op also returns what the backward op needs.
        projection: Whether the parameters include weight_projection.
        peepholes: Whether the parameters include weight_peepholes.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout. Zeros beyond a sample's length.
        grad_initial_hidden: It is there even if that input is absent.
        grad_initial_cell: Likewise.
        grad_parameters: One for each place in the list.
    """

def matmul(
    a: TensorLike,
    b: TensorLike,
    bias: TensorLike | None = None,
    *,
    output_dtype: DTypeLike = "none",
    out: TensorLike | None = None,
) -> Tensor:
    """y = a·b + bias, with the leading axes broadcast. A vector is a row on the left and a column on the
    right, and its axis is dropped from the result. To transpose an operand, pass a transposed view.
    Each operand is f32, bf16 or f16, whatever the others are, or all are f64.

    Args:
        a: [...,m,k] or [k].
        b: [...,k,n] or [k].
        bias: Broadcast to the result.
        output_dtype: The result's type; by default that of a.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: [...,m,n], contiguous.
    """

def max(
    input: TensorLike,
    *,
    axes: int | Sequence[int] = (),
    keep_dims: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """The largest value over some axes, or NaN if there is one. Equal values share the gradient.

    Args:
        input: Any type and shape.
        axes: The axes to reduce, or all if there are none.
        keep_dims: Whether the axes stay in the result, with size 1.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The axes that are not reduced, in the order that they have in the input's memory.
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
    return_indices: bool = False,
    compact_indices: bool = False,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> Any:
    """The largest value in each window. NaN counts as largest, and padding never does: a dilated window
    that misses the input gives minus infinity, or the least i8 or u8. Those types are taken without
    indices.

    Args:
        input: [N,C,...], with 1, 2 or 3 spatial axes.
        kernel: The size of a window.
        stride: The step between windows; by default, the kernel.
        padding: The padding on both sides of each spatial axis, less than a window's span.
        dilation: The step between a window's taps; 1 is dense.
        padding_end: The padding after each axis, where it differs from that before.
        ceil_mode: Whether a last window that overhangs the padded input is kept, if it starts before
            the end padding.
        return_indices: Whether the forward op also gives the indices.
        compact_indices: Whether indices are u8 and count through a window's own taps, which trains
            fastest.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: [N,C,...], in the input's layout.
        indices: Where each window's first largest value, or its last NaN, is: an i64 index into the
            flattened spatial axes, or -1 if the window misses the input.
    """

def max_pool_backward(
    grad_output: TensorLike,
    input: TensorLike,
    indices: TensorLike | None = None,
    *,
    kernel: int | Sequence[int] = (),
    stride: int | Sequence[int] = (),
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    padding_end: int | Sequence[int] = (),
    ceil_mode: bool = False,
    return_indices: bool = False,
    compact_indices: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of max_pool: each window's is added where its index says, or without indices to the
    first of its largest inputs, or to its last NaN.

    Args:
        grad_output: The gradient of the forward op's output.
        input: The forward op's input. With indices, only its shape and layout count.
        indices: The forward op's, or any i32 or i64 places in the flattened spatial axes. A place of
            -1, or a compact index into the padding, takes nothing.
        kernel: The size of a window.
        stride: The step between windows; by default, the kernel.
        padding: The padding on both sides of each spatial axis, less than a window's span.
        dilation: The step between a window's taps; 1 is dense.
        padding_end: The padding after each axis, where it differs from that before.
        ceil_mode: Whether a last window that overhangs the padded input is kept, if it starts before
            the end padding.
        return_indices: Whether the forward op also gives the indices.
        compact_indices: Whether indices are u8 and count through a window's own taps, which trains
            fastest.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout.
    """

def maximum(
    a: TensorLike,
    b: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """The greater of a and b, or NaN if either is.

    Args:
        a: Floats or integers, of any shape.
        b: Of a's type. The two are broadcast by NumPy's rule.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: It has the layout of the first input that has its shape, and may be any such input.
    """

def mean(
    input: TensorLike,
    *,
    axes: int | Sequence[int] = (),
    keep_dims: bool = False,
    output_dtype: DTypeLike = "none",
    out: TensorLike | None = None,
) -> Tensor:
    """The mean over some axes, which is NaN for nothing.

    Args:
        input: Any shape.
        axes: The axes to reduce, or all if there are none.
        keep_dims: Whether the axes stay in the result, with size 1.
        output_dtype: For an input of f32, bf16 or f16, any of those. By default it is the input's.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The axes that are not reduced, in the order that they have in the input's memory.
    """

def mean_squared_error(
    input: TensorLike,
    target: TensorLike,
    *,
    reduction: Literal["mean", "sum", "none", "batch_mean"] = "mean",
    out: TensorLike | None = None,
) -> Tensor:
    """(input − target)², for each element.

    Args:
        input: The predictions, of any shape.
        target: In the input's type and shape.
        reduction: Whether the loss is the samples' mean, their sum, one for each, or their sum over the
            batch size.
        out: Where to write the result. By default it is allocated.

    Returns:
        loss: Of rank 0, or without reduction in the input's shape and layout.
    """

def mean_squared_error_backward(
    grad_output: TensorLike | None,
    input: TensorLike,
    target: TensorLike,
    *,
    reduction: Literal["mean", "sum", "none", "batch_mean"] = "mean",
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of mean_squared_error with respect to the input. The target's is its negative.

    Args:
        grad_output: The gradient of the loss; if absent, 1.
        input: The predictions, of any shape.
        target: In the input's type and shape.
        reduction: Whether the loss is the samples' mean, their sum, one for each, or their sum over the
            batch size.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout.
    """

def min(
    input: TensorLike,
    *,
    axes: int | Sequence[int] = (),
    keep_dims: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """The smallest value over some axes, or NaN if there is one. Equal values share the gradient.

    Args:
        input: Any type and shape.
        axes: The axes to reduce, or all if there are none.
        keep_dims: Whether the axes stay in the result, with size 1.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The axes that are not reduced, in the order that they have in the input's memory.
    """

def min_max(
    input: TensorLike,
    *,
    axes: int | Sequence[int] = (),
    keep_dims: bool = False,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> tuple[Tensor, Tensor]:
    """min and max in one pass.

    Args:
        input: Any type and shape.
        axes: The axes to reduce, or all if there are none.
        keep_dims: Whether the axes stay in the result, with size 1.
        out: Where to write the result. By default it is allocated.

    Returns:
        min: As from min.
        max: As from max.
    """

def minimum(
    a: TensorLike,
    b: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """The lesser of a and b, or NaN if either is.

    Args:
        a: Floats or integers, of any shape.
        b: Of a's type. The two are broadcast by NumPy's rule.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: It has the layout of the first input that has its shape, and may be any such input.
    """

def mish(
    input: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """y = x·tanh(softplus(x)).

    Args:
        input: Any shape.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def mish_backward(
    grad_output: TensorLike,
    input: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """dx = mish′(x)·dy.

    Args:
        grad_output: The gradient dy.
        input: The forward op's input x.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: It has the layout of the first input that has its shape, and may be any such input.
    """

def multiply(
    a: TensorLike,
    b: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """y = a · b. Integers wrap around.

    Args:
        a: Floats or integers, of any shape.
        b: Of a's type. The two are broadcast by NumPy's rule.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: It has the layout of the first input that has its shape, and may be any such input.
    """

def negate(
    input: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """y = −x. Integers wrap around.

    Args:
        input: Floats or integers, of any shape.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def negative_log_likelihood(
    input: TensorLike,
    labels: TensorLike,
    weight: TensorLike | None = None,
    *,
    reduction: Literal["mean", "sum", "none", "batch_mean"] = "mean",
    ignore_label: int = -100,
    out: TensorLike | None = None,
) -> Tensor:
    """−weight[label] · input[label]. A sample with the ignored label adds nothing, and any other label
    outside 0 to C − 1 is an error. The mean divides by the sum of the labels' weights, and that of
    nothing is NaN.

    Args:
        input: Log-probabilities [N,C,...].
        labels: [N,...], i32 or i64.
        weight: [C], a factor for each class.
        reduction: Whether the loss is the samples' mean, their sum, one for each, or their sum over the
            batch size.
        ignore_label: Samples with this label add nothing and are not counted.
        out: Where to write the result. By default it is allocated.

    Returns:
        loss: Of rank 0, or without reduction [N,...].
    """

def negative_log_likelihood_backward(
    grad_output: TensorLike | None,
    input: TensorLike,
    labels: TensorLike,
    weight: TensorLike | None = None,
    *,
    reduction: Literal["mean", "sum", "none", "batch_mean"] = "mean",
    ignore_label: int = -100,
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of negative_log_likelihood with respect to the input, whose values are not read.

    Args:
        grad_output: The gradient of the loss; if absent, 1.
        input: Log-probabilities [N,C,...].
        labels: [N,...], i32 or i64.
        weight: [C], a factor for each class.
        reduction: Whether the loss is the samples' mean, their sum, one for each, or their sum over the
            batch size.
        ignore_label: Samples with this label add nothing and are not counted.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the prediction's shape and layout.
    """

def normal(
    state: TensorLike,
    *,
    shape: int | Sequence[int] = (),
    mean: float = 0.0,
    deviation: float = 1.0,
    dtype: DTypeLike = "f32",
    out: TensorLike | None = None,
) -> Tensor:
    """Normal random numbers: mean + deviation · z, where z is the quantile of 32 bits from Philox4x32-10,
    so that |z| < 6.4. The last bits may differ between CPUs.

    Args:
        state: i64 [2], a seed and a counter. It gives the same numbers in any layout.
        shape: The result's shape.
        mean: The distribution's mean.
        deviation: Its standard deviation.
        dtype: The result's type.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: Contiguous.
    """

def not_equal(
    a: TensorLike,
    b: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """a ≠ b, which NaN always is.

    Args:
        a: Any type and shape.
        b: Of a's type. The two are broadcast by NumPy's rule.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: Booleans, laid out like the first input that has their shape.
    """

def pad(
    input: TensorLike,
    *,
    padding: int | Sequence[int] = 0,
    padding_end: int | Sequence[int] = (),
    axes: int | Sequence[int] = (),
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    value: float = 0.0,
    out: TensorLike | None = None,
) -> Tensor:
    """Lengthens axes at both ends, or crops them where the padding is negative. A reflection is shorter
    than its axis. Circular padding repeats what cropping leaves, at most once.

    Args:
        input: Any type and shape.
        padding: What is added before each of the axes; one value serves for all.
        padding_end: The padding after each axis, where it differs from that before.
        axes: The axes to pad; by default the last ones, in order, as many as the padding has values.
        mode: What is put around a b c d: the value; c b | a b c d | c b; a a | a b c d | d d; or c d |
            a b c d | a b.
        value: The constant, which is rounded to the nearest that the type holds.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: In the input's layout.
    """

def pad_backward(
    grad_output: TensorLike,
    input: TensorLike,
    *,
    padding: int | Sequence[int] = 0,
    padding_end: int | Sequence[int] = (),
    axes: int | Sequence[int] = (),
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    value: float = 0.0,
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of pad: the sum of the gradients of each element's copies.

    Args:
        grad_output: In the shape of the padded tensor.
        input: It gives only the result's shape and layout.
        padding: What is added before each of the axes; one value serves for all.
        padding_end: The padding after each axis, where it differs from that before.
        axes: The axes to pad; by default the last ones, in order, as many as the padding has values.
        mode: What is put around a b c d: the value; c b | a b c d | c b; a a | a b c d | d d; or c d |
            a b c d | a b.
        value: The constant, which is rounded to the nearest that the type holds.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: Like the input.
    """

def pow(
    input: TensorLike,
    exponents: TensorLike | None = None,
    *,
    exponent: float = 1.0,
    scale: float = 1.0,
    out: TensorLike | None = None,
) -> Tensor:
    """y = scale·x^e. e is the tensor exponents, or without one the option exponent. As in C, x^0 and 1^e
    are always 1, and a negative x to a fraction is NaN.

    Args:
        input: Any shape.
        exponents: Of the input's type, and broadcast with it.
        exponent: e, if there are no exponents.
        scale: What the power is multiplied by.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: It has the layout of the first input that has its shape, and may be any such input.
    """

def prelu(
    input: TensorLike,
    weight: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """y = x where x > 0, else weight·x.

    Args:
        input: Any shape.
        weight: With one axis, a slope for each channel (axis 1) or one for all. Otherwise it is
            broadcast to the input. Beside bf16 or f16 it may be f32.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def prelu_backward(
    grad_output: TensorLike,
    input: TensorLike,
    weight: TensorLike,
    *,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> tuple[Tensor, Tensor]:
    """dx = dy where x > 0, else weight·dy. A slope's gradient is the sum of dy·x over its elements with x
    ≤ 0.

    Args:
        grad_output: The gradient dy, of the input's shape.
        input: The forward op's input x.
        weight: With one axis, a slope for each channel (axis 1) or one for all. Otherwise it is
            broadcast to the input. Beside bf16 or f16 it may be f32.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: It has the input's layout, and may be grad_output or the input.
        grad_weight: The weight's shape.
    """

def product(
    input: TensorLike,
    *,
    axes: int | Sequence[int] = (),
    keep_dims: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """The product over some axes, which is 1 for nothing. Integers and booleans give i64, which wraps
    around.

    Args:
        input: Any type and shape.
        axes: The axes to reduce, or all if there are none.
        keep_dims: Whether the axes stay in the result, with size 1.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The axes that are not reduced, in the order that they have in the input's memory.
    """

def quantize(
    input: TensorLike,
    scale: TensorLike | None = None,
    zero_point: TensorLike | None = None,
    *,
    output_dtype: DTypeLike = "none",
    axis: int = 1,
    out: TensorLike | None = None,
) -> Tensor:
    """round(x / scale) + zero_point, with one f32 division, ties to even and saturation, as ONNX's
    QuantizeLinear. A NaN quotient gives the zero point. So a scale of 0 gives the ends of the range, or
    the zero point where x is 0.

    Args:
        input: f32, bf16 or f16.
        scale: f32, with one element or one per index along `axis`; by default 1.
        zero_point: Of its tensor's type, and shaped as a scale may be; by default 0.
        output_dtype: i8 or u8. By default that of the zero point, or else u8.
        axis: The axis along which a scale or a zero point with several elements runs.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout.
    """

def quantize_dynamic(
    input: TensorLike,
    *,
    output_dtype: DTypeLike = "u8",
    per_row: bool = False,
    symmetric: bool = False,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`quantize`, with the scale and the zero point that just fit the input and 0. With low = min(x, 0)
    and high = max(x, 0), scale = (high − low) / 255 and zero_point = the type's least value +
    round(−low / scale). By default it is ONNX's DynamicQuantizeLinear. A scale that would be 0 is 1. A
    NaN or an infinity in the input gives a scale that is not finite.

    Args:
        input: f32, bf16 or f16.
        output_dtype: i8 or u8.
        per_row: Whether each row, along the last axis, has its own scale.
        symmetric: Whether scale = the largest magnitude / 127, and the zero point is 0 for i8 and 128
            for u8.
        out: Where to write the result. By default it is allocated.

    Returns:
        values: The input's shape and layout.
        scale: f32, with no axes, or with all of the input's but the last.
        zero_point: Of the values' type and the scale's shape.
    """

def quantize_weight(
    weight: TensorLike,
    *,
    bits: int = 8,
    group_size: int = 0,
    symmetric: bool = True,
    scale_dtype: DTypeLike = "none",
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Rounds a weight to the nearest of 2^bits levels per group, with ties to even, for
    weight_only_linear. A group that holds an infinity or a NaN gets the scale NaN and the values 0.

    Args:
        weight: [out,in].
        bits: 8 or 4. 4-bit values lie two to a byte, the first in the low half.
        group_size: The values of a row that share a scale; the last group may be short. 0 is all.
        symmetric: Whether the scale is max|w| / (2^(bits−1) − 1). If not, the levels span the group's
            range, widened to include 0.
        scale_dtype: f32, bf16 or f16; by default the weight's.
        out: Where to write the result. By default it is allocated.

    Returns:
        values: [out,in], or [out,⌈in/2⌉] for 4 bits; i8 if symmetric, else u8.
        scale: [out,groups].
        zero_point: [out,groups], packed like the values; if symmetric, one 0.
    """

def quantized_adaptive_avg_pool(
    input: TensorLike,
    input_scale: TensorLike | None = None,
    input_zero_point: TensorLike | None = None,
    output_scale: TensorLike | None = None,
    output_zero_point: TensorLike | None = None,
    *,
    output_size: int | Sequence[int] = 1,
    out: TensorLike | None = None,
) -> Tensor:
    """`quantized_avg_pool` over a given number of windows, by default one.

    Args:
        input: [N,C,...], i8 or u8, with 1, 2 or 3 spatial axes.
        input_scale: f32, with one element or [C]; by default 1.
        input_zero_point: Of the input's type, with one element or [C]; by default 0.
        output_scale: f32, with one element or [C]; by default 1.
        output_zero_point: Of the input's type, with one element or [C]; by default 0.
        output_size: The number of windows. Of m over n inputs, window i is from ⌊i·n/m⌋ up to ⌈(i +
            1)·n/m⌉.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: [N,C,...], in the input's type and layout.
    """

def quantized_add(
    a: TensorLike,
    b: TensorLike,
    a_scale: TensorLike | None = None,
    a_zero_point: TensorLike | None = None,
    b_scale: TensorLike | None = None,
    b_zero_point: TensorLike | None = None,
    output_scale: TensorLike | None = None,
    output_zero_point: TensorLike | None = None,
    *,
    output_dtype: DTypeLike = "none",
    axis: int = 1,
    min: float | None = None,
    max: float | None = None,
    out: TensorLike | None = None,
) -> Tensor:
    """round((a − a_zero_point) · (a_scale / output_scale) + (b − b_zero_point) · (b_scale / output_scale))
    + output_zero_point, where each operation is rounded to f32, with ties to even and saturation. A
    quotient of scales is limited to ±2⁹⁶, and is 0 in place of NaN.

    Args:
        a: i8 or u8.
        b: i8 or u8. The two are broadcast by NumPy's rule.
        a_scale: f32, with one element or one per index along `axis`; by default 1.
        a_zero_point: Of its tensor's type, and shaped as a scale may be; by default 0.
        b_scale: f32, with one element or one per index along `axis`; by default 1.
        b_zero_point: Of its tensor's type, and shaped as a scale may be; by default 0.
        output_scale: f32, with one element or one per index along `axis`; by default 1.
        output_zero_point: Of its tensor's type, and shaped as a scale may be; by default 0.
        output_dtype: i8 or u8. By default that of the output's zero point, or else of a.
        axis: The result's axis along which scales and zero points may run.
        min: The least that the real sum may be; 0 for ReLU.
        max: The most that it may be.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: It has the layout of the first input that has its shape. It may be a or b.
    """

def quantized_avg_pool(
    input: TensorLike,
    input_scale: TensorLike | None = None,
    input_zero_point: TensorLike | None = None,
    output_scale: TensorLike | None = None,
    output_zero_point: TensorLike | None = None,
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
    """`avg_pool` on 8 bits: round(Σ (x − input_zero_point) · ((input_scale / output_scale) · (1 /
    divisor))) + output_zero_point, with ties to even and saturation. The sum is exact, each other
    operation is rounded to f32, and the padding stands for 0.

    Args:
        input: [N,C,...], i8 or u8, with 1, 2 or 3 spatial axes.
        input_scale: f32, with one element or [C]; by default 1.
        input_zero_point: Of the input's type, with one element or [C]; by default 0.
        output_scale: f32, with one element or [C]; by default 1.
        output_zero_point: Of the input's type, with one element or [C]; by default 0.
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
        output: [N,C,...], in the input's type and layout.
    """

def quantized_conv(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    weight_scale: TensorLike | None = None,
    weight_zero_point: TensorLike | None = None,
    input_scale: TensorLike | None = None,
    input_zero_point: TensorLike | None = None,
    output_scale: TensorLike | None = None,
    output_zero_point: TensorLike | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    padding_end: int | Sequence[int] = (),
    same_padding: bool = False,
    output_dtype: DTypeLike = "f32",
    min: float | None = None,
    max: float | None = None,
    out: TensorLike | None = None,
) -> Tensor:
    """`conv` on 8 bits: y = input_scale · weight_scale · Σ (input − input_zero_point)(weight −
    weight_zero_point) + bias. The padding holds the input's zero point, which stands for 0. The sum is
    exact, and becomes a result as in `quantized_matmul`.

    Args:
        input: [N,C,...], i8 or u8.
        weight: [O,C/groups,...], i8 or u8.
        bias: [O], f32 or i32.
        weight_scale: f32, with one element or [O]; by default 1.
        weight_zero_point: Of the weight's type, with one element or [O]; by default 0.
        input_scale: f32, with one element; by default 1.
        input_zero_point: Of the input's type, with one element; by default 0.
        output_scale: f32, with one element; by default 1.
        output_zero_point: Of the output's type, with one element; by default 0.
        stride: The step between windows, for all spatial axes or for each.
        padding: What is added before each spatial axis, and by default after.
        dilation: The step between a kernel's taps; 1 is dense.
        groups: How many separate convolutions the channels are divided among.
        padding_end: The padding after each axis, where it differs.
        same_padding: Pads so that an output size is ceil(size / stride).
        output_dtype: f32, bf16, f16, i32, i8 or u8.
        min: The least that y may be, before it is quantised; 0 for ReLU.
        max: The most that y may be.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: [N,O,...]. Channels-first if the input is, else channels-last.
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
    min: float | None = None,
    max: float | None = None,
    out: TensorLike | None = None,
) -> Tensor:
    """y = a_scale · b_scale · Σ (a − a_zero_point)(b − b_zero_point) + bias, with an exact integer sum,
    which an i32 bias joins before it is scaled. A k at which some values would overflow 32 bits is an
    error; 33,025 is always allowed. An i32 result is the sum alone. An i8 or u8 result is round(y /
    output_scale) + output_zero_point, with ties to even, saturated. It has the same bits on every CPU,
    because y / output_scale is f32(sum) · ((a_scale · b_scale) / output_scale) + bias / output_scale,
    with each operation rounded to f32, and each quotient limited to ±2⁹⁶ and 0 in place of NaN.

    Args:
        a: [...,m,k], i8 or u8.
        b: [...,k,n], i8 or u8. The leading axes of a and b are broadcast.
        bias: f32 or i32, broadcast to the result.
        b_scale: f32, with one element or [n]; by default 1.
        b_zero_point: Of b's type, with one element or [n]; by default 0.
        a_scale: f32, with one element or [m]; by default 1.
        a_zero_point: Of a's type, with one element or [m]; by default 0.
        output_scale: f32, with one element; by default 1.
        output_zero_point: Of the output's type, with one element; by default 0.
        output_dtype: f32, bf16, f16, i32, i8 or u8.
        min: The least that y may be, before it is quantised; 0 for ReLU.
        max: The most that y may be.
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
    """dx = 0 where output ≤ 0, else dy. ReLU's input serves as well as its output.

    Args:
        grad_output: The gradient dy.
        output: The forward op's output y.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: It has the layout of the first input that has its shape, and may be any such input.
    """

def resample(
    input: TensorLike,
    *,
    size: int | Sequence[int] = (),
    scale: float | Sequence[float] = (),
    mode: Literal["nearest", "nearest_exact", "linear", "cubic"] = "nearest",
    align_corners: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """Nearest, linear or cubic resampling, as PyTorch's interpolate without antialiasing, except that
    places are never rounded to f32. Beyond its edges the input repeats them.

    Args:
        input: [N,C,...], with 1, 2 or 3 spatial axes.
        size: The output's spatial sizes, as one for all axes or one for each.
        scale: In place of a size: the output's is then ⌊the input's · scale⌋.
        mode: With r the input's size over the output's, or 1 / scale, output i is input ⌊i·r⌋ for
            nearest and ⌊(i + ½)·r⌋ for nearest_exact, which is oneDNN's rule. linear and cubic
            interpolate at (i + ½)·r − ½.
        align_corners: For linear and cubic: whether the first and last outputs fall on the first and
            last inputs.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: [N,C,...], in the input's layout.
    """

def resample_backward(
    grad_output: TensorLike,
    input: TensorLike,
    *,
    size: int | Sequence[int] = (),
    scale: float | Sequence[float] = (),
    mode: Literal["nearest", "nearest_exact", "linear", "cubic"] = "nearest",
    align_corners: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of resample: each output's is added to its inputs, by their weights.

    Args:
        grad_output: The gradient of resample's output.
        input: The input of resample, for its shape and layout.
        size: The output's spatial sizes, as one for all axes or one for each.
        scale: In place of a size: the output's is then ⌊the input's · scale⌋.
        mode: With r the input's size over the output's, or 1 / scale, output i is input ⌊i·r⌋ for
            nearest and ⌊(i + ½)·r⌋ for nearest_exact, which is oneDNN's rule. linear and cubic
            interpolate at (i + ½)·r − ½.
        align_corners: For linear and cubic: whether the first and last outputs fall on the first and
            last inputs.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout.
    """

def rms_norm(
    input: TensorLike,
    weight: TensorLike | None = None,
    *,
    axes: int | Sequence[int] = -1,
    epsilon: float | None = None,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> tuple[Tensor, Tensor]:
    """y = x · inverse_deviation · weight, where inverse_deviation = 1 / √(mean of x² over `axes` +
    epsilon).

    Args:
        input: Of any shape.
        weight: Has the sizes of `axes`, in ascending order. For a 16-bit input it may be f32.
        axes: The axes to normalise over; negative ones count from the end.
        epsilon: Added to the mean square. By default the machine epsilon of its type.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: In the input's shape and layout. It may be the input.
        inverse_deviation: In the input's shape, with size 1 on `axes`; f32 unless the input is f64.
    """

def rms_norm_backward(
    grad_output: TensorLike,
    input: TensorLike,
    inverse_deviation: TensorLike,
    weight: TensorLike | None = None,
    *,
    axes: int | Sequence[int] = -1,
    epsilon: float | None = None,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> tuple[Tensor, Tensor]:
    """The gradients of rms_norm with respect to its input and weight.

    Args:
        grad_output: The gradient of rms_norm's output.
        input: The input of rms_norm.
        inverse_deviation: As rms_norm returned it.
        weight: The weight of rms_norm.
        axes: The axes to normalise over; negative ones count from the end.
        epsilon: Added to the mean square. By default the machine epsilon of its type.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout.
        grad_weight: Has the sizes of `axes`, and the type of the weight or else of the input.
    """

def rmsprop(
    learning_rate: TensorLike,
    parameters: Sequence[TensorLike],
    gradients: Sequence[TensorLike],
    squares: Sequence[TensorLike],
    velocities: Sequence[TensorLike] | None = None,
    averages: Sequence[TensorLike] | None = None,
    random_state: TensorLike | None = None,
    skip: TensorLike | None = None,
    *,
    alpha: float = 0.99,
    momentum: float = 0.0,
    centered: bool = False,
    epsilon: float = 1e-08,
    weight_decay: float = 0.0,
    maximize: bool = False,
    output_dtype: DTypeLike = "none",
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> Any:
    """One step of RMSProp, in place. With g = gradient + weight_decay · parameter: square = alpha · square
    + (1 − alpha) · g², velocity = momentum · velocity + g / (√square + epsilon), and then parameter −=
    learning_rate · velocity. Denormal values may become 0.

    Args:
        learning_rate: One f32 element, read when the op runs.
        parameters: Any shapes. Without a random_state, one of bf16 or f16 loses each update that is
            below half an ulp. Changed in place.
        gradients: Each of its parameter's shape. It is f32, bf16 or f16, or f64 if that is.
        squares: Like the parameters or f32, and zeros before the first step. Changed in place.
        velocities: Like the parameters or f32, and zeros before the first step. Without momentum they
            may be absent. Changed in place.
        averages: Like the squares; for centered alone. Changed in place.
        random_state: i64 [2], new for each step. With it, parameters and states of bf16 and f16 are
            rounded stochastically, without bias, to the same bits in any layout.
        skip: One boolean, read when the op runs. If it is true, the parameters and the states stay as
            they are.
        alpha: The share of the square and of the average that is kept from step to step.
        momentum: The share of the velocity that is kept from step to step.
        centered: Whether g is averaged too, and the root is of max(square − average², 0).
        epsilon: What is added to the root, so that it is never 0.
        weight_decay: How strongly the parameter is drawn towards 0.
        maximize: Whether to go up the gradient instead of down.
        output_dtype: bf16 or f16, to train with master weights; or none.
        out: Where to write the result. By default it is allocated.

    Returns:
        rounded_parameters: With an output_dtype: the new parameters, which must be f32, rounded to
            nearest in the same pass.
    """

def rnn(
    input: TensorLike,
    initial_hidden: TensorLike | None = None,
    lengths: TensorLike | None = None,
    parameters: Sequence[TensorLike] | None = None,
    *,
    layers: int = 1,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    bias: bool = True,
    training: bool = False,
    nonlinearity: Literal["tanh", "relu", "sigmoid"] = "tanh",
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> Any:
    """A recurrent network of one gate: h′ = nonlinearity(Wᵢx + bᵢ + Wₕh + bₕ). A step saves h′.

    Args:
        input: [T,N,I], for T steps of N samples. Batch-first data is a transposed view.
        initial_hidden: [L·D,N,H]; zeros if absent.
        lengths: i32 or i64 [N], each from 0 to T, and by default T. A sample's later steps are never
            read, and the reverse direction starts at its own last step.
        parameters: PyTorch's flat list. For each layer and direction, with G gates of H units and
            hidden states of P values: weight_input [G·H,I], or [G·H,D·P] after the first layer;
            weight_hidden [G·H,P]; with `bias`, bias_input and bias_hidden [G·H], which alone may be
            absent; and for an LSTM that has them, weight_projection [P,H] and weight_peepholes [3·H].
        layers: L. Each later layer reads the output of the one before.
        direction: D is 2 if it is bidirectional, else 1.
        bias: Whether the parameters include biases.
        training: Whether the forward op also returns what the backward op needs.
        nonlinearity: What each step applies.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The last layer's hidden states, [T,N,D·P], in the input's layout. Zeros beyond a
            sample's length.
        final_hidden: Like initial_hidden: the state after each sample's last step.
        saved: With `training`: [L·D,T,N,K], the values that each step saves, one after another. Zeros
            beyond a sample's length.
    """

def rnn_backward(
    grad_output: TensorLike | None,
    grad_final_hidden: TensorLike | None,
    saved: TensorLike,
    input: TensorLike,
    initial_hidden: TensorLike | None = None,
    lengths: TensorLike | None = None,
    parameters: Sequence[TensorLike] | None = None,
    *,
    layers: int = 1,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    bias: bool = True,
    training: bool = False,
    nonlinearity: Literal["tanh", "relu", "sigmoid"] = "tanh",
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The gradients of rnn with respect to its input, initial state and parameters.

    Args:
        grad_output: The gradient of the output; zeros if absent.
        grad_final_hidden: The gradient of final_hidden; zeros if absent.
        saved: As the forward op returned it. The inputs that follow are that op's.
        input: [T,N,I], for T steps of N samples. Batch-first data is a transposed view.
        initial_hidden: [L·D,N,H]; zeros if absent.
        lengths: i32 or i64 [N], each from 0 to T, and by default T. A sample's later steps are never
            read, and the reverse direction starts at its own last step.
        parameters: PyTorch's flat list. For each layer and direction, with G gates of H units and
            hidden states of P values: weight_input [G·H,I], or [G·H,D·P] after the first layer;
            weight_hidden [G·H,P]; with `bias`, bias_input and bias_hidden [G·H], which alone may be
            absent; and for an LSTM that has them, weight_projection [P,H] and weight_peepholes [3·H].
        layers: L. Each later layer reads the output of the one before.
        direction: D is 2 if it is bidirectional, else 1.
        bias: Whether the parameters include biases.
        training: Whether the forward op also returns what the backward op needs.
        nonlinearity: What each step applies.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the input's shape and layout. Zeros beyond a sample's length.
        grad_initial_hidden: It is there even if that input is absent.
        grad_parameters: One for each place in the list.
    """

def rotary_embedding(
    input: TensorLike,
    cosines: TensorLike,
    sines: TensorLike,
    positions: TensorLike | None = None,
    *,
    interleaved: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """Turns P pairs of each token's features, (a, b) to (a·cos − b·sin, a·sin + b·cos), and copies the
    rest.

    Args:
        input: [N,H,L,E].
        cosines: A table [positions,P], or without positions [N,L,P] or [L,P]. 2P is at most E. Beside
            bf16 or f16 it may be f32.
        sines: Like the cosines.
        positions: i32 or i64, [N,L] or [L]: each token's row of the tables.
        interleaved: Whether pair j is features 2j and 2j + 1. Otherwise it is j and P + j.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: In the input's shape and layout. It may be the input.
    """

def rotary_embedding_backward(
    grad_output: TensorLike,
    cosines: TensorLike,
    sines: TensorLike,
    positions: TensorLike | None = None,
    *,
    interleaved: bool = False,
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of rotary_embedding with respect to its input, which is the opposite turn.

    Args:
        grad_output: [N,H,L,E].
        cosines: A table [positions,P], or without positions [N,L,P] or [L,P]. 2P is at most E. Beside
            bf16 or f16 it may be f32.
        sines: Like the cosines.
        positions: i32 or i64, [N,L] or [L]: each token's row of the tables.
        interleaved: Whether pair j is features 2j and 2j + 1. Otherwise it is j and P + j.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the shape and layout of grad_output, which it may be.
    """

def round(
    input: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """The nearest integer, or at a tie the even one.

    Args:
        input: Any shape.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def rsqrt(
    input: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """y = 1 / √x.

    Args:
        input: Any shape.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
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

def scatter_add(
    input: TensorLike,
    indices: TensorLike,
    source: TensorLike,
    *,
    axis: int = 0,
    out: TensorLike | None = None,
) -> Tensor:
    """y = x, and then for axis 1: y[i][indices[i][j][k]][k] += source[i][j][k]. An index out of range is
    an error, which in place leaves the input as it was.

    Args:
        input: Of a floating-point type, or i32 or i64, which wrap around.
        indices: i32 or i64, of the input's rank, and no longer than it on the other axes. They may
            repeat.
        source: Of the input's type, and at least as long as the indices on each axis.
        axis: The axis that the indices count along. A negative one counts from the end.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: Like the input, which it may be.
    """

def sgd(
    learning_rate: TensorLike,
    parameters: Sequence[TensorLike],
    gradients: Sequence[TensorLike],
    velocities: Sequence[TensorLike] | None = None,
    random_state: TensorLike | None = None,
    skip: TensorLike | None = None,
    *,
    momentum: float = 0.0,
    dampening: float = 0.0,
    nesterov: bool = False,
    weight_decay: float = 0.0,
    maximize: bool = False,
    output_dtype: DTypeLike = "none",
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> Any:
    """One step of stochastic gradient descent, in place. With g = gradient + weight_decay · parameter:
    velocity = momentum · velocity + (1 − dampening) · g, and then parameter −= learning_rate ·
    velocity. PyTorch does not dampen its first step; to do the same, take that one with dampening 0.
    Denormal values may become 0.

    Args:
        learning_rate: One f32 element, read when the op runs.
        parameters: Any shapes. Without a random_state, one of bf16 or f16 loses each update that is
            below half an ulp. Changed in place.
        gradients: Each of its parameter's shape. It is f32, bf16 or f16, or f64 if that is.
        velocities: Like the parameters or f32, and zeros before the first step. Without momentum they
            may be absent. Changed in place.
        random_state: i64 [2], new for each step. With it, parameters and states of bf16 and f16 are
            rounded stochastically, without bias, to the same bits in any layout.
        skip: One boolean, read when the op runs. If it is true, the parameters and the states stay as
            they are.
        momentum: The share of the velocity that is kept from step to step.
        dampening: The share of g that is left out of the velocity, if there is momentum.
        nesterov: Whether the step is along g + momentum · velocity instead.
        weight_decay: How strongly the parameter is drawn towards 0.
        maximize: Whether to go up the gradient instead of down.
        output_dtype: bf16 or f16, to train with master weights; or none.
        out: Where to write the result. By default it is allocated.

    Returns:
        rounded_parameters: With an output_dtype: the new parameters, which must be f32, rounded to
            nearest in the same pass.
    """

def sigmoid(
    input: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """y = 1 / (1 + exp(−x)).

    Args:
        input: Any shape.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def sigmoid_backward(
    grad_output: TensorLike,
    output: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """dx = y·(1 − y)·dy.

    Args:
        grad_output: The gradient dy.
        output: The forward op's output y.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: It has the layout of the first input that has its shape, and may be any such input.
    """

def sign(
    input: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """y = −1, 0 or 1 as x is below, at or above 0. NaN stays NaN.

    Args:
        input: Floats or integers, of any shape.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def sin(
    input: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """y = sin x, for x in radians, however large.

    Args:
        input: Any shape.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def slice(
    input: TensorLike,
    offsets: TensorLike | None = None,
    *,
    axes: int | Sequence[int] = (),
    starts: int | Sequence[int] = (),
    stops: int | Sequence[int] = (),
    steps: int | Sequence[int] = (),
    out: TensorLike | None = None,
) -> Tensor:
    """A copy of the window that Python's start:stop:step selects along some axes.

    Args:
        input: Any type and shape.
        offsets: i32 or i64, read when the op runs. They move the window along the sliced axes: one
            value per axis, or [N,axes] to move each sample of axis 0 by its own. A window that leaves
            the tensor is an error.
        axes: The axes to slice; by default the first ones, as many as the other lists have values.
        starts: The first index on each axis. A negative one counts from the end.
        stops: The index before which each axis stops. Both ends are clamped, as in Python.
        steps: The step along each axis, which may be negative; by default 1.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The window, in the input's layout.
    """

def slice_assign(
    destination: TensorLike,
    source: TensorLike,
    offsets: TensorLike | None = None,
    *,
    axes: int | Sequence[int] = (),
    starts: int | Sequence[int] = (),
    stops: int | Sequence[int] = (),
    steps: int | Sequence[int] = (),
) -> None:
    """Writes a tensor into a window of another, in place. The window is that of slice, except that without
    stops it is as long as the source. With a cache's length as the offset, it appends to the cache.

    Args:
        destination: Any type and shape. Changed in place.
        source: Of the destination's type and the window's shape.
        offsets: i32 or i64, read when the op runs. They move the window along the sliced axes: one
            value per axis, or [N,axes] to move each sample of axis 0 by its own. A window that leaves
            the tensor is an error.
        axes: The axes to slice; by default the first ones, as many as the other lists have values.
        starts: The first index on each axis. A negative one counts from the end.
        stops: The index before which each axis stops. Both ends are clamped, as in Python.
        steps: The step along each axis, which may be negative; by default 1.
    """

def slice_scatter(
    input: TensorLike,
    source: TensorLike,
    offsets: TensorLike | None = None,
    *,
    axes: int | Sequence[int] = (),
    starts: int | Sequence[int] = (),
    stops: int | Sequence[int] = (),
    steps: int | Sequence[int] = (),
    out: TensorLike | None = None,
) -> Tensor:
    """slice_assign into a copy of the input. Into zeros, it is the gradient of slice.

    Args:
        input: Any type and shape.
        source: Of the input's type and the window's shape.
        offsets: i32 or i64, read when the op runs. They move the window along the sliced axes: one
            value per axis, or [N,axes] to move each sample of axis 0 by its own. A window that leaves
            the tensor is an error.
        axes: The axes to slice; by default the first ones, as many as the other lists have values.
        starts: The first index on each axis. A negative one counts from the end.
        stops: The index before which each axis stops. Both ends are clamped, as in Python.
        steps: The step along each axis, which may be negative; by default 1.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: Like the input, which it may be.
    """

def softmax(
    input: TensorLike,
    *,
    axis: int = -1,
    out: TensorLike | None = None,
) -> Tensor:
    """y = exp(x) / Σ exp(x) along `axis`, without overflow. An input of −∞ gives 0, and so may any result
    below 2⁻¹²⁶. A row that holds a NaN or +∞, or nothing but −∞, gives NaN throughout.

    Args:
        input: Of any shape that has the axis.
        axis: The axis to normalise along; a negative one counts from the end.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: In the input's shape and layout. It may be the input.
    """

def softmax_backward(
    grad_output: TensorLike,
    output: TensorLike,
    *,
    axis: int = -1,
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of softmax: dx = y · (dy − Σ dy · y).

    Args:
        grad_output: The gradient of the forward op's output.
        output: That output, y.
        axis: The axis to normalise along; a negative one counts from the end.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: In the output's shape and layout. It may be either input.
    """

def softplus(
    input: TensorLike,
    *,
    beta: float = 1.0,
    out: TensorLike | None = None,
) -> Tensor:
    """y = log(1 + exp(beta·x)) / beta, which never overflows.

    Args:
        input: Any shape.
        beta: Not 0. With −1, this is the logarithm of the sigmoid.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def softplus_backward(
    grad_output: TensorLike,
    input: TensorLike,
    *,
    beta: float = 1.0,
    out: TensorLike | None = None,
) -> Tensor:
    """dx = sigmoid(beta·x)·dy.

    Args:
        grad_output: The gradient dy.
        input: The forward op's input x.
        beta: Not 0. With −1, this is the logarithm of the sigmoid.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: It has the layout of the first input that has its shape, and may be any such input.
    """

def space_to_depth(
    input: TensorLike,
    *,
    block_size: int = 2,
    order: Literal["depth_column_row", "column_row_depth"] = "depth_column_row",
    out: TensorLike | None = None,
) -> Tensor:
    """Stacks blocks of pixels as channels: [N,C,H·b,W·b] becomes [N,C·b²,H,W]. Its inverse and its
    gradient are depth_to_space.

    Args:
        input: [N,C,...] of any type, with 1, 2 or 3 spatial axes.
        block_size: The side b of a block of pixels.
        order: How channel c at place (i, j) of a block is numbered: as (i·b + j)·C + c, which is ONNX's
            DCR, or as (c·b + i)·b + j, which is its CRD and PyTorch's pixel shuffle.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: In the input's layout.
    """

def sparse_adagrad(
    learning_rate: TensorLike,
    step: TensorLike | None,
    parameter: TensorLike,
    indices: TensorLike,
    rows: TensorLike,
    square: TensorLike,
    rounded_parameter: TensorLike | None = None,
    random_state: TensorLike | None = None,
    *,
    learning_rate_decay: float = 0.0,
    epsilon: float = 1e-10,
    maximize: bool = False,
) -> None:
    """One step of adagrad with a row-sparse gradient. Only the rows that are named are touched, each by
    the sum of what is given for it. An index out of range is an error, and then nothing changes.

    Args:
        learning_rate: One f32 element, read when the op runs.
        step: The number of this step, from 1, as i32, i64 or f32: one element, or a vector with one for
            each parameter. Only learning_rate_decay needs it.
        parameter: [V,D]. Changed in place.
        indices: [K], i32 or i64, from 0 to V − 1. They may repeat.
        rows: [K,D]: what each index adds to that row of the gradient.
        square: Like the parameter or f32, and zeros before the first step. Changed in place.
        rounded_parameter: bf16 or f16 [V,D], beside an f32 parameter. Each row that changes is also
            written here, rounded to nearest. Changed in place.
        random_state: i64 [2], new for each step. With it, parameters and states of bf16 and f16 are
            rounded stochastically, without bias, to the same bits in any layout.
        learning_rate_decay: The learning rate is divided by 1 + (step − 1) times this.
        epsilon: What is added to the root, so that it is never 0.
        maximize: Whether to go up the gradient instead of down.
    """

def sparse_matmul(
    dense: TensorLike,
    values: TensorLike,
    rows: TensorLike,
    columns: TensorLike,
    *,
    shape: int | Sequence[int] = (),
    format: Literal["csr", "csc", "coo"] = "csr",
    side: Literal["left", "right"] = "left",
    out: TensorLike | None = None,
) -> Tensor:
    """The product of a sparse matrix and a dense one, in either order. As in SciPy, entries may come in
    any order, and those at one place add up. Entries before the first offset or after the last are
    ignored. An index or offset out of range is an error, and leaves the output untouched. The gradient
    of dense is the same product of the transposed sparse matrix with the output's gradient.

    Args:
        dense: A matrix or a vector.
        values: [entries], of any type of float, but f64 only with f64.
        rows: i32 or i64. Each entry's row or, in csr, the offset at which each row starts and one more.
        columns: i32 or i64. Each entry's column or, in csc, the offset at which each column starts and
            one more.
        shape: The sparse matrix's rows and columns.
        format: Which of rows and columns holds offsets.
        side: Where the sparse matrix is in the product.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: Of the type and rank of dense.
    """

def sparse_matmul_backward_values(
    grad_output: TensorLike,
    dense: TensorLike,
    values: TensorLike,
    rows: TensorLike,
    columns: TensorLike,
    *,
    shape: int | Sequence[int] = (),
    format: Literal["csr", "csc", "coo"] = "csr",
    side: Literal["left", "right"] = "left",
    out: TensorLike | None = None,
) -> Tensor:
    """The gradient of sparse_matmul with respect to its values: the dense gradient of the sparse matrix,
    at its entries alone.

    Args:
        grad_output: The gradient of the product.
        dense: A matrix or a vector.
        values: Gives only the result's type.
        rows: i32 or i64. Each entry's row or, in csr, the offset at which each row starts and one more.
        columns: i32 or i64. Each entry's column or, in csc, the offset at which each column starts and
            one more.
        shape: The sparse matrix's rows and columns.
        format: Which of rows and columns holds offsets.
        side: Where the sparse matrix is in the product.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_values: [entries].
    """

def sparse_sgd(
    learning_rate: TensorLike,
    parameter: TensorLike,
    indices: TensorLike,
    rows: TensorLike,
    rounded_parameter: TensorLike | None = None,
    random_state: TensorLike | None = None,
    *,
    maximize: bool = False,
) -> None:
    """One step of plain sgd with a row-sparse gradient. Only the rows that are named are touched, each by
    the sum of what is given for it. An index out of range is an error, and then nothing changes.

    Args:
        learning_rate: One f32 element, read when the op runs.
        parameter: [V,D]. Changed in place.
        indices: [K], i32 or i64, from 0 to V − 1. They may repeat.
        rows: [K,D]: what each index adds to that row of the gradient.
        rounded_parameter: bf16 or f16 [V,D], beside an f32 parameter. Each row that changes is also
            written here, rounded to nearest. Changed in place.
        random_state: i64 [2], new for each step. With it, parameters and states of bf16 and f16 are
            rounded stochastically, without bias, to the same bits in any layout.
        maximize: Whether to go up the gradient instead of down.
    """

def split(
    input: TensorLike,
    *,
    axis: int = 0,
    sizes: int | Sequence[int] = (),
    parts: int = 0,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> list[Tensor]:
    """Cuts a tensor along one axis into copies of its parts. It takes either sizes or parts.

    Args:
        input: Any type and shape.
        axis: The axis to cut. A negative one counts from the end.
        sizes: The length of each part. They add up to that of the axis.
        parts: How many parts there are, each as long as the axis divided by this and rounded up, or as
            what is left.
        out: Where to write the result. By default it is allocated.

    Returns:
        outputs: One for each part, in the input's layout.
    """

def sqrt(
    input: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """y = √x, which is NaN below 0.

    Args:
        input: Any shape.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def square(
    input: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """y = x². Integers wrap around.

    Args:
        input: Floats or integers, of any shape.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def subtract(
    a: TensorLike,
    b: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """y = a − b. Integers wrap around.

    Args:
        a: Floats or integers, of any shape.
        b: Of a's type. The two are broadcast by NumPy's rule.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: It has the layout of the first input that has its shape, and may be any such input.
    """

def sum(
    input: TensorLike,
    *,
    axes: int | Sequence[int] = (),
    keep_dims: bool = False,
    output_dtype: DTypeLike = "none",
    out: TensorLike | None = None,
) -> Tensor:
    """The sum over some axes, which is 0 for nothing. Integers and booleans give i64, which wraps around.

    Args:
        input: Any type and shape.
        axes: The axes to reduce, or all if there are none.
        keep_dims: Whether the axes stay in the result, with size 1.
        output_dtype: For an input of f32, bf16 or f16, any of those. By default it is the input's.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The axes that are not reduced, in the order that they have in the input's memory.
    """

def swish(
    input: TensorLike,
    *,
    alpha: float = 1.0,
    out: TensorLike | None = None,
) -> Tensor:
    """y = x·sigmoid(alpha·x), which by default is SiLU.

    Args:
        input: Any shape.
        alpha: The steepness of the sigmoid.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def swish_backward(
    grad_output: TensorLike,
    input: TensorLike,
    *,
    alpha: float = 1.0,
    out: TensorLike | None = None,
) -> Tensor:
    """dx = swish′(x)·dy.

    Args:
        grad_output: The gradient dy.
        input: The forward op's input x.
        alpha: The steepness of the sigmoid.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: It has the layout of the first input that has its shape, and may be any such input.
    """

def tanh(
    input: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """y = tanh x.

    Args:
        input: Any shape.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The input's shape and layout. It may be the input.
    """

def tanh_backward(
    grad_output: TensorLike,
    output: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """dx = (1 − y²)·dy.

    Args:
        grad_output: The gradient dy.
        output: The forward op's output y.
        out: Where to write the result. By default it is allocated.

    Returns:
        grad_input: It has the layout of the first input that has its shape, and may be any such input.
    """

def top_k(
    input: TensorLike,
    *,
    k: int = 1,
    axis: int = -1,
    largest: bool = True,
    out: TensorLike | Sequence[TensorLike | None] | None = None,
) -> tuple[Tensor, Tensor]:
    """The k largest values along an axis, from the largest down, or the smallest from the smallest up. NaN
    counts as largest, and equal values keep their order.

    Args:
        input: Any shape with an axis.
        k: How many, up to the axis's size.
        axis: The axis to choose along.
        largest: Whether the largest are wanted, or the smallest.
        out: Where to write the result. By default it is allocated.

    Returns:
        values: With size k along the axis.
        indices: Their places along the axis, as i64.
    """

def uniform(
    state: TensorLike,
    *,
    shape: int | Sequence[int] = (),
    low: float = 0.0,
    high: float = 1.0,
    dtype: DTypeLike = "f32",
    out: TensorLike | None = None,
) -> Tensor:
    """Uniform random numbers: low + (high − low) · u, where u is a fraction of 24 bits from Philox4x32-10.
    They are the same on every CPU.

    Args:
        state: i64 [2], a seed and a counter. It gives the same numbers in any layout.
        shape: The result's shape.
        low: The least value.
        high: What the values stay below.
        dtype: The result's type.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: Contiguous.
    """

def variance(
    input: TensorLike,
    *,
    axes: int | Sequence[int] = (),
    keep_dims: bool = False,
    correction: float = 1.0,
    out: TensorLike | None = None,
) -> Tensor:
    """Σ (x − mean)² / max(n − correction, 0) over some axes.

    Args:
        input: Any shape.
        axes: The axes to reduce, or all if there are none.
        keep_dims: Whether the axes stay in the result, with size 1.
        correction: 1 for a sample's variance, 0 for a population's.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The axes that are not reduced, in the order that they have in the input's memory.
    """

def vector_norm(
    input: TensorLike,
    *,
    axes: int | Sequence[int] = (),
    keep_dims: bool = False,
    order: float = 2.0,
    epsilon: float = 0.0,
    min_sum: float = 0.0,
    root: bool = True,
    out: TensorLike | None = None,
) -> Tensor:
    """s^(1/p) over some axes, where p is the order and s = max(Σ |x|^p + epsilon, min_sum). At order 0 the
    sum counts the elements that are not 0, at ±infinity it is the largest or smallest |x|, and no root
    is taken.

    Args:
        input: Any shape.
        axes: The axes to reduce, or all if there are none.
        keep_dims: Whether the axes stay in the result, with size 1.
        order: Any number, or an infinity.
        epsilon: What is added to the sum.
        min_sum: What the sum is then raised to, if it is smaller.
        root: Whether the root of the sum is taken.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: The axes that are not reduced, in the order that they have in the input's memory.
    """

def weight_only_linear(
    input: TensorLike,
    weight: TensorLike,
    scale: TensorLike,
    zero_point: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    bits: int = 8,
    group_size: int = 0,
    quantize_input: bool = False,
    output_dtype: DTypeLike = "none",
    out: TensorLike | None = None,
) -> Tensor:
    """A dense layer with 8-bit or 4-bit weights: y = x·(scale · (weight − zero_point))ᵀ + bias, summed in
    f32. Each row of the weight is cut into groups, each with a scale and a zero point. The input, the
    scale and the bias may each be f32, bf16 or f16.

    Args:
        input: [...,in].
        weight: [out,in], or [out,⌈in/2⌉] for 4 bits; i8 for signed values and u8 for unsigned ones.
        scale: [out,groups], or [out] if there is one group, or [] for all.
        zero_point: Of the weight's type, shaped like a scale and packed like the weight; by default 0.
        bias: [out].
        bits: 8 or 4. Of two 4-bit values, the first is a byte's low half.
        group_size: The last group may be short. 0 is the whole row.
        quantize_input: Rounds each group of each row of the input to 8 bits, as a symmetric
            quantize_weight with f32 scales would, so that a few rows can be multiplied as integers. It
            needs a group_size that is a multiple of 8, and has no gradient.
        output_dtype: f32, bf16 or f16; by default the input's.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: [...,out], contiguous.
    """

def weighted_sum(
    inputs: Sequence[TensorLike],
    *,
    weights: float | Sequence[float] = (),
    out: TensorLike | None = None,
) -> Tensor:
    """y = Σ weights[i]·inputs[i], broadcast by NumPy's rule.

    Args:
        inputs: One or more tensors of one floating-point type.
        weights: One for each input, or none for a plain sum.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: It has the layout of the first input that has its shape. It may be input 0.
    """

def where(
    condition: TensorLike,
    a: TensorLike,
    b: TensorLike,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """a where the condition holds, else b. The three are broadcast by NumPy's rule.

    Args:
        condition: Booleans.
        a: Any type.
        b: Of a's type.
        out: Where to write the result. By default it is allocated.

    Returns:
        output: It has the layout of the first input that has its shape. It may be a or b.
    """
