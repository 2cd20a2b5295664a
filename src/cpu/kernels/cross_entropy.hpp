// The softmax of a tile of groups, none of them empty. A group that holds NaN or +∞, or only −∞, gives NaN.
#pragma once

#include "cpu/kernels/groups.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

struct CrossEntropyKernels {
  /// For each group, its largest element, and the sum of exp(x − largest), which is at least 1.
  void (*normaliser)(Groups groups, GroupRows<const float> input, float* largest, float* sums);
  /// output = scales[group] · softmax(input).
  void (*scaled_softmax)(Groups groups, GroupRows<const float> input, const float* scales, GroupRows<float> output);
  /// y = eˣ, as the others compute it.
  void (*exp)(const float* x, float* y, Index count);
};

const CrossEntropyKernels& cross_entropy_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
