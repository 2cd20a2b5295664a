"""The layers that take one tensor. Activations and pooling have no state, and are the ops themselves."""

from typing import Literal, TypeAlias

from ranvier._core import Buffer
from ranvier._types import Dims
from ranvier.nn._module import UnaryLayer, WeightedLayer

Border: TypeAlias = Literal["zeros", "reflect", "replicate", "circular"]


class Linear(WeightedLayer):
    """`linear`, with a weight [outputs,inputs]."""

    def __init__(self, inputs: int, outputs: int, *, bias: bool = True) -> None:
        super().__init__("Linear", locals())


class Conv(WeightedLayer):
    """`conv`, with a weight [outputs,inputs/groups,kernel...]. `kernel` has a size for each spatial axis, so (3, 3)
    makes a layer for images, and 3 one for sequences."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: Dims,
        *,
        stride: Dims = 1,
        padding: Dims = 0,
        dilation: Dims = 1,
        groups: int = 1,
        bias: bool = True,
        same_padding: bool = False,
        border: Border = "zeros",
    ) -> None:
        super().__init__("Conv", locals())


class ConvTranspose(WeightedLayer):
    """`conv_transpose`, with a weight [inputs,outputs/groups,kernel...]. `kernel` has a size for each spatial axis."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: Dims,
        *,
        stride: Dims = 1,
        padding: Dims = 0,
        dilation: Dims = 1,
        groups: int = 1,
        bias: bool = True,
        same_padding: bool = False,
        border: Border = "zeros",
        output_padding: Dims = 0,
    ) -> None:
        super().__init__("ConvTranspose", locals())


class Flatten(UnaryLayer):
    """Makes one axis of those from `first_axis` to `last_axis`."""

    def __init__(self, first_axis: int = 1, last_axis: int = -1) -> None:
        super().__init__("Flatten", locals())


class Prelu(WeightedLayer):
    """`prelu`, with a slope for each channel, or one for all."""

    def __init__(self, channels: int = 1, slope: float = 0.25) -> None:
        super().__init__("Prelu", locals())


class Dropout(UnaryLayer):
    """`dropout` from `generator()` in training, and otherwise nothing."""

    def __init__(self, probability: float = 0.5) -> None:
        super().__init__("Dropout", locals())


class Embedding(WeightedLayer):
    """`embedding`, with a weight [rows,features]. The row `padding_index` starts as zeros and gets no gradient."""

    def __init__(self, rows: int, features: int, *, padding_index: int | None = None) -> None:
        super().__init__("Embedding", locals())


class BatchNorm(WeightedLayer):
    """For [N,channels,...] of any rank. Without `running_statistics` it has no buffers, and uses the batch's."""

    running_mean: Buffer
    running_var: Buffer
    num_batches_tracked: Buffer

    def __init__(
        self,
        channels: int,
        *,
        epsilon: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        running_statistics: bool = True,
    ) -> None:
        super().__init__("BatchNorm", locals())


class LayerNorm(WeightedLayer):
    """Over the last axes, whose sizes are `shape`."""

    def __init__(self, shape: Dims, *, epsilon: float = 1e-5, affine: bool = True, bias: bool = True) -> None:
        super().__init__("LayerNorm", locals())


class RmsNorm(WeightedLayer):
    """Over the last axes, whose sizes are `shape`. By default, `epsilon` is the machine epsilon of f32."""

    def __init__(self, shape: Dims, *, epsilon: float | None = None, affine: bool = True) -> None:
        super().__init__("RmsNorm", locals())


class GroupNorm(WeightedLayer):
    """For [N,channels,...]."""

    def __init__(self, groups: int, channels: int, *, epsilon: float = 1e-5, affine: bool = True) -> None:
        super().__init__("GroupNorm", locals())


class InstanceNorm(WeightedLayer):
    """For [N,channels,...]. It keeps no running statistics."""

    def __init__(self, channels: int, *, epsilon: float = 1e-5, affine: bool = False) -> None:
        super().__init__("InstanceNorm", locals())
