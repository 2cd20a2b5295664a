// What the contraction kernel needs for narrow floats: tiles that widen B in registers, and the rounding of results.
#pragma once

#include "cpu/kernels/any_floats.hpp"
#include "cpu/kernels/tile.hpp"

namespace ranvier::detail::cpu {

/// c[c_rows[r] + j] = sums[sum_rows[r] + j] + addend[c_rows[r] + j], then ReLU, then one rounding.
struct Rounding {
  const float* sums;
  const Index* sum_rows;
  void* c;
  /// Of the type of `c`, which it may be; or null.
  const void* addend;
  const Index* c_rows;
  Index columns;
  bool relu;
};

/// For one narrow type.
struct NarrowTileKernels {
  /// Tiles of the best width, whose B is of this type; `b_step` still counts floats. If there is a `pair_rows`, they
  /// read each row in the order that it gives.
  TileKernels::Family widening;
  /// Moves the rows past those that it rounds.
  void (*round)(Rounding& rounding, Index rows);
};

const NarrowTileKernels& narrow_tile_kernels(Isa isa, DType dtype);

}  // namespace ranvier::detail::cpu
