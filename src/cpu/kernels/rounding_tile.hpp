// Tiles of the contraction kernel that round their sums to bf16 or f16 as they leave the registers. After a short sum,
// a pass of its own over the results would add a fifth to the time.
#pragma once

#include "cpu/kernels/any_floats.hpp"
#include "cpu/kernels/tile.hpp"

namespace ranvier::detail::cpu {

/// Computes tiles whose columns fill their vectors. `c` and `addend`, which has its type or is null, stand for the
/// run's own. There is no ramp.
using RoundingTile = void (*)(TileRun& run, Index tiles, AnyFloats c, AnyFloats addend);

/// By the number of vectors and of rows, each less one. Only the two tallest tiles of a width are there, which do
/// nearly all the work, and on some targets none.
using RoundingTiles = std::array<std::array<RoundingTile, most_tile_rows>, most_tile_vectors>;

const RoundingTiles& rounding_tiles(Isa isa);

}  // namespace ranvier::detail::cpu
