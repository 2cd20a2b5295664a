// What the contraction kernel needs for narrow floats: tiles that widen B in registers, and the rounding of results.
#pragma once

#include "cpu/kernels/any_floats.hpp"
#include "cpu/kernels/tile.hpp"
#include "cpu/kernels/transpose.hpp"

namespace ranvier::detail::cpu {

/// c[c_rows[r] + j] = sums[sum_rows[r] + j] + addend[c_rows[r] + j], then ReLU, then one rounding. The sums are
/// results of arithmetic, so any NaN among them is quiet.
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
  /// That of TileKernels for such panels, wherever there are such tiles.
  void (*row_by_panels)(const TileRun& run, Index panel_floats);
  /// Rows into scratch memory, where each has room for whole vectors. What follows its last column is arbitrary.
  void (*widen)(const void* from, Index from_stride, float* to, Index pitch, Index rows, Index columns);
  /// The same for rows that start wherever a table says.
  void (*widen_listed)(const void* from, const Index* from_rows, float* to, Index pitch, Index rows, Index columns);
  void (*round)(const Rounding& rounding, Index rows);
};

const NarrowTileKernels& narrow_tile_kernels(Isa isa, DType dtype);

/// Copies any matrix into rows of f32 that have room for whole vectors. Small narrow ones take a shorter way than
/// `copy_matrix`, whose preparations would take as long as they do.
inline void stage_rows(Isa isa, const AnyMatrix& from, float* to, Index pitch, Index rows, Index columns) {
  if (from.data.narrow() && from.column_stride == 1) {
    narrow_tile_kernels(isa, from.data.dtype()).widen(from.data.as<void>(), from.row_stride, to, pitch, rows, columns);
  } else {
    transpose_kernels(isa).copy_matrix(from, {to, pitch, 1}, rows, columns);
  }
}

}  // namespace ranvier::detail::cpu
