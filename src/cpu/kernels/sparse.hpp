// Sums of the rows of a dense matrix that the entries of a sparse one pick.
#pragma once

#include <cstdint>

#include "cpu/kernels/any_floats.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// Row r has the entries from starts[r] up to starts[r + 1]. Their columns have been checked.
struct CompressedRows {
  const Index* starts;
  const std::int32_t* columns;
  const float* values;
  /// If given, the row of the result that each goes to.
  const std::uint8_t* targets = nullptr;
};

/// result[r][j] = Σ values[e] · dense[columns[e]][j], over the entries e of each of `rows`, which is counted from the
/// first of those. Rows of `dense` and of `result` are contiguous.
struct SparseRun {
  CompressedRows sparse;
  Range rows;
  AnyFloats dense;
  Index dense_pitch;
  float* result;
  Index result_pitch;
  Index width;
  /// Whether the sums are added to `result`.
  bool adds = false;
};

struct SparseKernels {
  int lanes;
  /// A row's sums stay in registers, for up to this many columns at a time.
  int most_width;
  void (*multiply)(const SparseRun& run);
  /// result[e] = Σ a[a_rows[e]][j] · b[b_rows[e]][j], for matrices of one type whose rows are contiguous.
  void (*sampled_dots)(const AnyMatrix& a, const std::int32_t* a_rows, const AnyMatrix& b, const std::int32_t* b_rows,
                       Index width, float* result, Index count);
};

const SparseKernels& sparse_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
