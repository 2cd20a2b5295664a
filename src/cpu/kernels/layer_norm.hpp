// Layer norm of a tile of groups or, where the mean is null, RMS norm. Statistics have one float per group; weights,
// biases and their gradients have one per element of a group.
#pragma once

#include "cpu/kernels/groups.hpp"
#include "cpu/kernels/pieces.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

struct LayerNormTile {
  Groups groups;
  GroupRows<AnyFloat> input;
  /// May be the input.
  GroupRows<AnyFloat> output;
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
  GroupRows<AnyFloat> grad_output;
  GroupRows<AnyFloat> input;
  GroupRows<AnyFloat> grad_input;
  /// May be null.
  const float* weight;
  const float* mean;
  const float* inverse_deviation;
  /// The tile's shares are added to these.
  float* grad_weight;
  float* grad_bias;
  StoreMode mode;
};

/// All the rows of a tile have one type.
struct LayerTileKernels {
  void (*forward)(const LayerNormTile& tile);
  void (*backward)(const LayerNormBackwardTile& tile);
};

struct LayerNormKernels {
  ByType<LayerTileKernels> along;
  /// For f32.
  LayerTileKernels across;
  /// sums[c] = Σ shares(r, c), over the rows r.
  void (*sum_shares)(GroupRows<const float> shares, Index rows, Range columns, float* sums);
};

const LayerNormKernels& layer_norm_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
