// Sums of rows that meet at an index: the gradient of every lookup, and a sparse product.
//
// Terms with equal keys are neighbours, and are cut into chunks of one length, so the work is even however the keys
// repeat. What spans chunks is left to the same kernel at the next level, which has a small fraction of the terms. So
// each sum is a tree of a fixed shape: it repeats its bits, stays accurate, and reaches the target in one addition.
#pragma once

#include "gpu/plans/sort.hpp"

namespace ranvier::detail::gpu {

/// target[key] += factor · Σ weights[position] · source[rows[position]], where the first axis counts the rows.
struct RowSums {
  /// A negative key adds nothing.
  SortedKeys terms;
  Operand source;
  Operand target;
  /// Contiguous i64, of which a negative one adds nothing. If absent, the row is the position.
  Operand rows{};
  Operand weights{};
  double factor = 1;
  /// Otherwise the rows that have terms are replaced.
  bool adds = true;
};

// After an error in the data, these two leave the target as it is.

/// Copies `start`, unless it turns out to be the target itself. If it is absent, the target becomes 0.
void start_row_sums(Recipe& recipe, const Operand& start, const Operand& target);
void add_row_sums(Recipe& recipe, const RowSums& sums);

/// products[i] = a[a_rows[i]] · b[b_rows[i]], for matrices a and b, or 0 if either row is negative.
void add_row_products(Recipe& recipe, const Operand& a, const Operand& a_rows, const Operand& b, const Operand& b_rows,
                      const Operand& products);

}  // namespace ranvier::detail::gpu
