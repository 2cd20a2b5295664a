// Depthwise convolution of 8-bit tensors, a block of channels at a time.
//
// An instruction that sums products into a lane wants neighbouring taps of one channel side by side. So each input row
// is first zipped into *words*: four taps as bytes for a dot product, or else two as 16 bits, for a multiply-add of
// pairs. The rows under the kernel stay in a ring in L1, where each is zipped once, padding included. At stride 1 a
// word is made at every other column, and serves two outputs, or *phases*, whose weights differ by a shift.
//
// With pairs, a 3×3 kernel may instead take whole *windows*: their words are made in registers, and pair the upper two
// rows, so that an output costs five multiply-adds and not six.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/kernels/byte_blocks.hpp"
#include "cpu/kernels/requantize.hpp"
#include "cpu/runtime/isa.hpp"
#include "ops/conv_geometry.hpp"

namespace ranvier::detail::cpu {

/// How a convolution's taps are dealt into words. It does not depend on the input's size.
struct WordLayout {
  /// Taps in a word.
  int taps;
  int phases;
  /// Words for one row of the kernel.
  Index words;
  /// With few channels, a block is this many whole pixels of a row without gaps, and so is each output.
  Index fold;
  /// Input columns from one word of a row to the next.
  Index step;
  /// If neighbouring outputs share words, how far apart those of one output are; else 0.
  Index spacing;
  /// Output rows that are `row_period` apart read the same lattice of input rows, `row_shift` of them further on.
  Index row_period;
  Index row_shift;
  /// Whether the weights are `window_words`, for the kernel of whole windows.
  bool windows;

  /// The words that a row needs for so many outputs, which are taken two at a time.
  Index row_words(Index outputs) const {
    const Index steps = (outputs + 1) / 2 * (phases == 2 ? 1 : 2);
    return spacing > 0 ? steps + (words - 1) * spacing : steps * words;
  }
};

/// The two taps of each word of a 3×3 window, counted along its rows, or -1 for a weight of 0.
constexpr std::array<std::array<int, 2>, 7> window_words{{{0, 3}, {1, 4}, {2, 5}, {-1, 6}, {6, 7}, {7, 8}, {8, -1}}};

/// One block of channels over some outputs at one depth.
struct DepthwiseBlock {
  const std::array<ConvAxis, pixel_axes>* axes;
  const WordLayout* layout;
  const Requantization* how;
  /// Lanes past these are repeats of them, or are computed for nothing. A whole block is read and written either way.
  Range channels;
  /// The sum of each lane's weights, then the words of weights by depth, row, word and phase. All are in zipped order.
  const std::int32_t* weights;

  /// The first of the pixels in `inputs`. Any other is padding. With fewer channels than a block, all that lies
  /// within a row can be read, and so can a block from its start.
  const std::uint8_t* input;
  bool is_signed;
  std::array<Range, 3> inputs;
  std::array<Index, 3> input_strides;

  /// The first result: bytes, or else f32 or i32 whatever the type of float. Strides count bytes.
  std::uint8_t* output;
  Index depth;
  Range rows;
  Index first_column;
  /// It counts blocks, as `output_stride` does.
  Index columns;
  Index output_row_stride;
  Index output_stride;

  /// Room for the words of each row of the kernel, and for a pointer to each of an output's.
  std::int32_t* ring;
  const std::int32_t** terms;
};

struct ByteDepthwiseKernels {
  using Kernel = void (*)(const DepthwiseBlock& block);
  Index block;
  Kernel of_pairs;
  /// It needs `Machine::dots`, and weights that fit in an i8.
  Kernel of_quads;
  /// Or null. It needs a whole block of channels, and along the width no dilation and a stride of 1 or 2.
  Kernel of_windows;
  /// Byte i of each block of `to` is byte (`first` + i) / `copies` of that of `from`, after whose last a block may be
  /// read. The two may not overlap.
  void (*repeat_channels)(const std::uint8_t* from, std::uint8_t* to, Index pixels, Index first, Index copies);

  /// Where a block's lane is in zipped order.
  Index zipped(Index lane) const { return block <= 16 ? lane : lane % 16 / 4 * (block / 4) + lane / 16 * 4 + lane % 4; }
};

const ByteDepthwiseKernels& byte_depthwise_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
