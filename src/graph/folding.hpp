// Whether an op on constants may be computed before the graph runs.
#pragma once

#include "core/record.hpp"

namespace ranvier::detail {

/// Whether its work is in proportion to the `stored` elements of its inputs. By broadcasting, a few bytes of a model
/// could otherwise keep loading or compiling busy for days.
inline bool is_quick_to_fold(const Op& op, Specs inputs, Specs outputs, double stored) {
  constexpr double small = 1 << 24;
  // Enough for a product of two matrices of 8192 by 8192.
  constexpr double flops_per_element = 8192;
  return record_of(op).cost(op, inputs, outputs).flops <= std::max(small, flops_per_element * stored);
}

}  // namespace ranvier::detail
