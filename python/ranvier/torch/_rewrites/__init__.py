"""Changes to an FX graph before it is lowered.

Whatever a Program's own passes can do is left to them. What is here must happen before a training graph is parted into
forward and backward, since it changes what is saved between the two, or needs what only PyTorch's graph says.
"""

from typing import Any

from torch.fx import GraphModule

from ranvier.torch._rewrites.aliases import remove_aliases
from ranvier.torch._rewrites.bags import forget_bags
from ranvier.torch._rewrites.batch_norms import fuse_batch_norm_gradients
from ranvier.torch._rewrites.dropout import drop_without_masks
from ranvier.torch._rewrites.formulas import formulas
from ranvier.torch._rewrites.gelu import recognize_gelu
from ranvier.torch._rewrites.gradient_sums import sum_without_zeros
from ranvier.torch._rewrites.means import divide_before_expanding, reshape_without_scatter
from ranvier.torch._rewrites.pool_indices import compact_pool_indices
from ranvier.torch._rewrites.quantized import dequantize_after_views
from ranvier.torch._rewrites.scatters import add_at_sorted_indices, sum_without_unique
from ranvier.torch._rewrites.separable import widen_separable_layers
from ranvier.torch._rewrites.statistics import widen_statistics

_REWRITES = (
    remove_aliases,
    widen_statistics,
    forget_bags,
    dequantize_after_views,
    add_at_sorted_indices,
    sum_without_unique,
    reshape_without_scatter,
    divide_before_expanding,
    fuse_batch_norm_gradients,
    compact_pool_indices,
    widen_separable_layers,
    recognize_gelu,
    drop_without_masks,
    sum_without_zeros,
)


def decompositions() -> dict[Any, Any]:
    """Ops that AOTAutograd is to trace as other ops."""
    return formulas()


def rewrite(module: GraphModule) -> None:
    for change in _REWRITES:
        change(module.graph)
        module.graph.eliminate_dead_code()
