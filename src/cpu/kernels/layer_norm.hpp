// Layer norm of a tile of groups or, where the mean is null, RMS norm. Statistics have one float per group; weights,
// biases and their gradients have one per element of a group.
#pragma once

#include "cpu/kernels/groups.hpp"
#include "cpu/kernels/pieces.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

struct LayerNormTile {
  Groups groups;
  GroupRows<const float> input;
  /// May be the input.
  GroupRows<float> output;
  /// Either may be null.
  const float* weight;
  const float* bias;
  float* mean;
  float* inverse_deviation;
  float epsilon;
  StoreMode mode;
};

struct LayerNormBackwardTile {
  Groups groups;
  GroupRows<const float> grad_output;
  GroupRows<const float> input;
  GroupRows<float> grad_input;
  /// May be null.
  const float* weight;
  const float* mean;
  const float* inverse_deviation;
  /// The tile's shares are added to these.
  float* grad_weight;
  float* grad_bias;
  StoreMode mode;
};

struct LayerNormKernels {
  void (*forward)(const LayerNormTile& tile);
  void (*backward)(const LayerNormBackwardTile& tile);
  /// sums[c] = Σ shares(r, c), over the rows r.
  void (*sum_shares)(GroupRows<const float> shares, Index rows, Range columns, float* sums);
};

const LayerNormKernels& layer_norm_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
