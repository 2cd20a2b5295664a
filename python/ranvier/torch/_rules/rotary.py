"""The rotary embedding that PyTorch has for export to ONNX."""

import ranvier as rv
from ranvier.torch._rules.rule import Call, Tensor, foreign_ops, require, rule


@rule(*foreign_ops("torch.onnx.ops", "onnx.RotaryEmbedding.opset23"))
def rotary_embedding(
    call: Call,
    x: Tensor,
    cosines: Tensor,
    sines: Tensor,
    positions: Tensor | None = None,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = x
    if x.ndim == 3:
        require(num_heads > 0, "it lacks the number of heads")
        heads = x.reshape(x.shape[0], x.shape[1], num_heads, x.shape[2] // num_heads).transpose(1, 2)
    turned, pairs = rotary_embedding_dim or heads.shape[-1], cosines.shape[-1]
    known = isinstance(turned, int) and isinstance(pairs, int)
    require(not known or turned == 2 * pairs, "its tables are not as wide as half the features that it turns")
    if positions is not None:
        positions = rv.where(positions < 0, positions + cosines.shape[0], positions)
    y = rv.rotary_embedding(heads, cosines, sines, positions, interleaved=interleaved)
    return y.transpose(1, 2).reshape(call.shape) if x.ndim == 3 else y
