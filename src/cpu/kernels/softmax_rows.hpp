// The softmax of long rows, for the ops that are named after it and for cross-entropy.
#pragma once

#include "cpu/kernels/groups.hpp"
#include "cpu/kernels/stores.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// A shorter row does not cover the latency of the reductions between one row and the next.
constexpr Index least_long_softmax_row = 512;

/// A row that holds NaN or +∞, or only −∞, gives NaN.
struct SoftmaxRows {
  Index count;
  Index length;
  GroupRows<AnyFloat> input;
  /// Of the same type. It may be the input.
  GroupRows<AnyFloat> output;
  StoreMode mode;
  /// For `scaled`: a factor for each row, or null.
  const float* scales;
  /// For `scaled`: null, or for each row the element whose softmax has 1 taken from it, unless that is negative.
  const Index* labels;
  /// For `scaled`: `softmax_spare_floats` of scratch.
  float* spare;
  /// For `sum`: each row's largest element, and its sum of exp(x − largest).
  float* largest;
  float* sums;
};

/// Exponentials wait where their results go, unless that is narrow, or is to stay out of the caches.
constexpr Index softmax_spare_floats(Index length, bool narrow, StoreMode mode) {
  return narrow || mode == StoreMode::streamed ? 2 * round_up(length, line_floats) : 0;
}

struct SoftmaxRowKernels {
  void (*sum)(const SoftmaxRows& rows);
  void (*scaled)(const SoftmaxRows& rows);
  void (*logarithmic)(const SoftmaxRows& rows);
};

const ByType<SoftmaxRowKernels>& softmax_row_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
