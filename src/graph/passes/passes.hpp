// The passes over a graph. compile.cpp has their order.
#pragma once

#include "graph/ir.hpp"

namespace ranvier::detail {

void avoid_copies(Ir& ir);
/// The first leaves quantised weights as they are, for `fuse_quantization`.
void fold_constants_but_dequantize(Ir& ir);
void fold_constants(Ir& ir);
void merge_duplicates(Ir& ir);
void fuse_quantization(Ir& ir);
/// The part of it that leaves all arithmetic in floats.
void fuse_quantized_weights(Ir& ir);
void recognize_activations(Ir& ir);
void recognize_norms(Ir& ir);
void recognize_attention(Ir& ir);
void hoist_over_permutes(Ir& ir);
void fold_batch_norms(Ir& ir);
/// Folding widens a bf16 or f16 weight, which would take its layer off a GPU's tensor cores.
void fold_wide_batch_norms(Ir& ir);
void fuse_batch_norms(Ir& ir);
void keep_pool_indices(Ir& ir);
void fuse_epilogues(Ir& ir);
void fuse_elementwise(Ir& ir);
void prefer_channels_last(Ir& ir);

}  // namespace ranvier::detail
