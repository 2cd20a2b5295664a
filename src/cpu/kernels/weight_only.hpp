// Products with 8-bit and 4-bit weights, which are read where they lie: a row of bytes for each column of the result.
//
// A *block* is one vector of a row's bytes. Each lane's 32-bit *word* holds four or eight neighbouring weights, so the
// weights come out of a block as vectors of every fourth or eighth one, without moving between lanes. It is the few
// rows of activations that are put into that order. A word lies within one group, so each lane has one scale, which is
// applied once per block. Zero points are subtracted from the integers, exactly.
#pragma once

#include <cstdint>

#include "cpu/kernels/any_floats.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// Some rows of a quantised weight. Each row's values, scales and zero points are contiguous.
struct PackedRows {
  Index bits;
  bool is_signed;
  Index count;
  /// The weights in a row, and in a group.
  Index depth;
  Index span;
  Index groups;

  const std::uint8_t* values;
  Index value_stride;
  AnyFloats scales;
  Index scale_stride;
  /// Packed like the values. If null, all are the first value that is packed in `common_zero_point`.
  const std::uint8_t* zero_points;
  Index zero_point_stride;
  std::uint8_t common_zero_point;
};

constexpr Index weights_per_word(Index bits) { return 32 / bits; }
/// The rows of weights that are read side by side. Several streams from memory are faster than one.
constexpr int weight_streams = 8;

/// out[r·out_stride + j] = Σ over k of x(r, k) · weight(j, k), for a tile of up to `most_rows` rows of x.
struct WeightDots {
  PackedRows weights;
  /// The group of each word of a row, to the end of the last block. Words beyond the row have the last group.
  const std::int32_t* word_groups;
  /// For each block, for each of `rows`, what `arrange` wrote; and the factor that it returned for each row.
  const float* arranged;
  const float* factors;
  Index rows;
  float* out;
  Index out_stride;
  /// Room for 2 · `weight_streams` rows of `padded_groups` elements.
  float* scratch;
};
constexpr Index padded_groups(Index groups) { return round_up(groups, line_floats) + line_floats; }

/// One row of activations, with zeros to the end of its last block.
struct ArrangedRow {
  const float* values;
  Index blocks;
  Index bits;
  /// For the integer kernels, whose values are whole numbers: their scales, and `WeightDots::word_groups`.
  const float* scales;
  const std::int32_t* word_groups;
  float* to;
  Index block_stride;
};

struct WeightOnlyKernels {
  struct Dots {
    /// Returns what the row's sums must be multiplied by.
    float (*arrange)(const ArrangedRow& row);
    void (*multiply)(const WeightDots& dots);
  };

  int lanes;
  int most_rows;
  /// A block takes `weights_per_word` vectors of a row.
  Dots floats;
  /// For activations of 8 bits, without and with the instruction for dot products. A block takes `integer_vectors`.
  Dots integers;
  Dots integer_dots;

  /// to[(k − ks.begin)·width + j] = weight(j, k), where `ks` starts at a multiple of 8 and `width` is a whole number of
  /// vectors. Further columns repeat the last. The same bytes of the next `weights.count` rows are prefetched.
  void (*expand)(const PackedRows& weights, Range ks, float* to, Index width);
};
/// The bytes that meet each half of a block's nibbles or all its bytes, then each word's sum, and its scale.
constexpr Index integer_vectors(Index bits) { return 8 / bits + 2; }

const WeightOnlyKernels& weight_only_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
