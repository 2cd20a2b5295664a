// Kernels on the rows of a matrix that a list of indices names. They take any strides, and are fast on contiguous rows.
#pragma once

#include <cstdint>

#include "cpu/kernels/transpose.hpp"

namespace ranvier::detail::cpu {

/// Runs of terms, each of which is combined into one row of the target. A term is a weighted row of the source.
/// Whatever the types, terms are combined in f32.
struct RowRuns {
  AnyMatrix source;
  AnyMatrix target;
  Index columns;
  /// For each term, its row, and its weight unless this is null. A term whose row is `skipped` is left out.
  const Index* rows;
  const float* weights = nullptr;
  Index skipped = -1;
  /// Run r has the terms from starts[r] up to starts[r + 1]; if this is null, it has term r alone.
  const Index* starts = nullptr;
  /// The row of the target for each run; if this is null, the run's own number.
  const Index* targets = nullptr;
  Range runs{};
  /// A sum is multiplied by `scale`, or divided by its number of terms if `mean`.
  float scale = 1;
  bool mean = false;
  bool accumulate = false;

  // For the gradient of a maximum. A term's label is 32 bits, which are kept where a float would be.

  /// For each term; if this is null, its own number.
  const Index* labels = nullptr;
  /// Whether `max_rows` gives the label of the first of the largest terms, and not its value.
  bool give_winners = false;
  /// If given, labels with the source's strides. `sum_rows` takes only those elements that have their term's label.
  const float* winners = nullptr;
};

struct LookupKernels {
  /// Blocks of terms are added pairwise, so that a run may be of any length.
  void (*sum_rows)(const RowRuns& job);
  /// NaN counts as largest, and a run without terms gives zeros. There are no weights.
  void (*max_rows)(const RowRuns& job);
  /// The two are of one type.
  float (*dot)(AnyFloats a, Index a_stride, AnyFloats b, Index b_stride, Index count);
  /// Whether these contiguous indices are all from 0 to `last`, which is at least −1.
  bool (*within_32)(const std::int32_t* indices, Index count, std::int32_t last);
  bool (*within_64)(const std::int64_t* indices, Index count, std::int64_t last);
};

const LookupKernels& lookup_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
