// Convolutions whose groups are narrower than a vector, of which depthwise ones are the commonest.
//
// A vector holds neighbouring output channels. A tile is a few outputs of one row, and each input that it loads serves
// all the taps of a chunk that reach it. Inputs are found through a table of columns, which is how any border, stride
// and dilation is read in place. If a group has several channels, each line of the sum first permutes its input's
// lanes.
#pragma once

#include <cstdint>

#include "cpu/kernels/tile.hpp"

namespace ranvier::detail::cpu {

constexpr int channelwise_tile = 8;

/// One row of the kernel, for one of a group's input channels.
struct ChannelwiseLine {
  Index input;
  Index weight;
  /// For each lane, the lane of the input that it reads.
  const std::int32_t* permutation;
};

struct ChannelwiseTile {
  Index output;
  Index count;
};

/// Tiles of one row that use the same taps: `chunks` of the kernel's width, then `singles`.
struct ChannelwisePass {
  const ChannelwiseTile* tiles;
  Index tile_count;
  /// For each tile, the offsets of the (tile − 1)·stride + width inputs of each chunk, then of those of each single.
  const Index* columns;
  Index chunks;
  Index singles;
  Index first_weight;
  Index weight_step;
  Index output_step;
};

/// The weights are whole vectors, `weight_stride` apart for each next vector of channels.
struct ChannelwiseRow {
  const float* input;
  float* weights;
  float* output;
  const ChannelwiseLine* lines;
  Index line_count;
  Index channels;
  Index weight_stride;
  /// The input channels of each vector of outputs, and of the last.
  Index vector_inputs;
  Index last_inputs;
  Finish finish;
};

struct ChannelwiseKernels {
  using Kernel = void (*)(const ChannelwiseRow& row, const ChannelwisePass& pass);

  struct Variant {
    /// The taps in a chunk, and how many columns lie between neighbouring outputs.
    int width;
    int stride;
    bool permutes;
    /// output = Σ input · weights.
    Kernel forward;
    /// weights += Σ input · output.
    Kernel weight_gradient;
  };
  std::array<Variant, 10> variants;
};

const ChannelwiseKernels& channelwise_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
