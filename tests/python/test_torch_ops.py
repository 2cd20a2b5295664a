"""The rules for element-wise ops, reductions, movement and indexing, on PyTorch's own sample inputs."""

FAMILIES = {
    "arithmetic": """add sub rsub mul true_divide div.no_rounding_mode div.trunc_rounding div.floor_rounding floor_divide
        reciprocal neg abs sign sgn floor ceil round trunc maximum minimum clamp clamp_min clamp_max addcmul addcdiv
        lerp __rdiv__ square""",
    "functions": "cos sin tan erf exp exp2 expm1 log log1p sqrt rsqrt pow __rpow__ nan_to_num",
    "logic": """eq ne lt le gt ge logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor
        bitwise_not isnan isinf isposinf isneginf isfinite where masked_fill""",
    "activations": """sigmoid tanh softmax softmax.with_dtype log_softmax log_softmax.with_dtype
        _softmax_backward_data torch.ops.aten._safe_softmax.default F.relu F.relu6 F.hardtanh F.threshold F.leaky_relu
        F.prelu F.elu F.celu F.selu F.gelu F.silu F.mish F.hardswish F.hardsigmoid F.softplus F.logsigmoid F.glu
        F.softmin F.softsign F.tanhshrink F.hardshrink F.softshrink""",
    "reductions": """sum mean prod cumsum amax amin aminmax argmax argmin max.reduction_no_dim max.reduction_with_dim
        min.reduction_no_dim min.reduction_with_dim any all var var.unbiased std var_mean std_mean linalg.vector_norm
        F.normalize logsumexp topk sort argsort""",
    "movement": """clone contiguous float bfloat16 long bool byte cat stack flip roll repeat tril triu F.pixel_shuffle
        F.pixel_unshuffle F.channel_shuffle constant_pad_nd F.pad.constant F.pad.reflect F.pad.replicate
        F.pad.replicate_negative F.pad.circular slice_scatter select_scatter""",
    "views": """view reshape flatten squeeze squeeze.multiple unsqueeze expand permute transpose t movedim select slice
        narrow split split_with_sizes chunk unbind""",
    "creation": "zeros zeros_like new_zeros ones ones_like new_ones full full_like new_full scalar_tensor fill arange linspace eye",
    "indexing": """F.embedding gather scatter scatter_add index_select index_add index_copy index_fill index_put
        __getitem__""",
}
