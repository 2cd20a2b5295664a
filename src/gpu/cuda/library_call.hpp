// What calls of cuDNN and cuBLASLt have in common.
//
// Their fast kernels need aligned tensors, and are chosen before any address is known. So every choice assumes that
// alignment, and a tensor that turns out to lack it is copied for the call. The bits then do not depend on addresses.
#pragma once

#include "gpu/cuda/primary_context.hpp"
#include "gpu/plans/recipe.hpp"

namespace ranvier::detail::gpu::cuda {

/// In bytes.
constexpr Index library_alignment = 16;

/// It runs in the context, with an address for each tensor, null for an absent one.
using AlignedCall = std::function<void(CUstream stream, std::span<void* const> tensors, void* workspace)>;

/// No tensor may have a negative stride, and those that are written have no gaps. The context must outlive the recipe,
/// and may be null if that is never run.
void add_library_call(Recipe& recipe, const PrimaryContext* context, std::vector<Argument> tensors,
                      Index workspace_bytes, AlignedCall function);

/// Where a library is to write `output`: the operand itself if it has this layout and type, else a temporary.
Operand result_for(Recipe& recipe, const Operand& output, Layout layout, DType dtype);
/// output = result + bias, rounded once. The bias may be absent, and the result may be the output.
Declined deliver(Recipe& recipe, const Operand& result, const Operand& bias, const Operand& output);
/// The op that adds a bias in a chain.
const Op& bias_addition();

}  // namespace ranvier::detail::gpu::cuda
