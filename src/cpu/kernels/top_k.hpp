// The best few of a row of floats, in order.
//
// The row is dealt into about 2k groups. At least k elements reach the k-th best of the groups' best, and few more are
// likely to, whatever the row's order. Only those are sorted, by counting for each how many beat it.
#pragma once

#include <cstdint>

#include "base/math.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// Room for a row, and `line_floats` more, in each.
struct TopKBuffers {
  std::int32_t* keys;
  std::int32_t* places;
  std::uint64_t* pairs;
};

struct TopKKernels {
  /// Returns the places of the `k` best of `count` adjacent floats, in one of the buffers. 0 < k ≤ count ≤ 2³⁰.
  const std::int32_t* (*select)(const float* row, Index count, Index k, bool largest, const TopKBuffers& buffers);
};

const TopKKernels& top_k_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
