// Sums of f32 values. Short runs are added in f32 and the runs in f64, so that the error does not grow with the length
// of a sum and yet it runs at the speed of memory. The order depends only on the sizes and the stride.
#pragma once

#include "base/math.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// In both, element (r, c) is `x[r * row_stride + c]`.
struct SumKernels {
  /// totals[c] += Σ x(r, c) over the rows.
  void (*add_columns)(const float* x, Index row_stride, Index rows, Index columns, double* totals);
  /// totals[r] += Σ x(r, c) over the columns.
  void (*add_rows)(const float* x, Index row_stride, Index rows, Index columns, double* totals);
};

const SumKernels& sum_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
