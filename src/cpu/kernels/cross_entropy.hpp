// The softmax of a tile of groups, none of them empty. A group that holds NaN or +∞, or only −∞, gives NaN.
#pragma once

#include "cpu/kernels/groups.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// What soft labels and smoothing give to every class: weights[class] · (labelled · label + even). Weights that are
/// null are 1, and labels that are null are 0.
struct ClassShares {
  GroupRows<const float> labels;
  const float* weights;
  float labelled;
  float even;
};

struct CrossEntropyKernels {
  /// For each group, its largest element, and the sum of exp(x − largest).
  void (*sum_exponentials)(Groups groups, GroupRows<const float> input, float* largest, float* sums);
  void (*take_logarithms)(float* values, Index count);
  /// For each group, Σ share and, unless `input` is null, Σ share · (largest − x).
  void (*sum_shares)(Groups groups, ClassShares shares, GroupRows<const float> input, const float* largest,
                     float* totals, float* distances);
  /// output −= scales[group] · share.
  void (*subtract_shares)(Groups groups, ClassShares shares, const float* scales, GroupRows<float> output);
  /// output = scales[group] · softmax(input).
  void (*scaled_softmax)(Groups groups, GroupRows<const float> input, const float* scales, GroupRows<float> output);
  /// y = 0. On megabytes, memset is slower.
  void (*clear)(float* y, Index count);
  /// y = eˣ, as the others compute it.
  void (*exp)(const float* x, float* y, Index count);
  float (*widen_one)(AnyFloats element);
};

const CrossEntropyKernels& cross_entropy_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
