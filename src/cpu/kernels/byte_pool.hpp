// Pooling of i8 and u8, a block of channels at a time.
#pragma once

#include <array>

#include "cpu/kernels/byte_blocks.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// Windows side by side that have the same taps inside the input. Channels are contiguous.
///
/// With fewer channels than a block, the whole block is read and written all the same, and windows are written in
/// order. Otherwise the last block is moved back to fit.
struct ByteWindows {
  /// The first tap that is inside, of the first window.
  const std::uint8_t* input;
  std::uint8_t* output;
  Index input_stride;
  Index output_stride;
  Index count;
  Index channels;
  /// Along depth, height and width.
  std::array<Index, 3> taps;
  std::array<Index, 3> tap_strides;
  DType dtype;
};

/// One of each for every channel if they vary, and in any case for a block. Zero points count from the least value.
struct AverageParameters {
  const float* multipliers;
  const std::int32_t* input_zero_points;
  const std::int32_t* output_zero_points;
  bool varies;
};

struct BytePoolKernels {
  Index block;
  void (*largest)(const ByteWindows& windows);
  /// `share` is one over the divisor.
  void (*average)(const ByteWindows& windows, const AverageParameters& parameters, float share);
};

const BytePoolKernels& byte_pool_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
