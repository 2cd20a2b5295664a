// The contraction kernel on the dot products of bf16.
//
// Each float of a TileRun's A and B is then two bf16 that follow each other along the sum, and a step takes both.
#pragma once

#include "cpu/kernels/tile.hpp"

namespace ranvier::detail::cpu {

/// Only where `Machine::dots` has bf16. There are no paired tiles, and the `pair_rows` of a plain one makes two rows of
/// bf16 into one step.
const TileKernels& dot_tile_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
