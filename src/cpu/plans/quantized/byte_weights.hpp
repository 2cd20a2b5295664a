// 8-bit weights as the tiles read them: signed, in strips of panels, each [step][column][4 terms].
//
// Taps that follow each other in the window make one *segment* of the sum, which is filled with zeros to whole steps.
#pragma once

#include "cpu/kernels/byte_tile.hpp"
#include "cpu/plans/quantized/product_shape.hpp"
#include "cpu/plans/quantized/split_pairs.hpp"

namespace ranvier::detail::cpu {

/// The start of a packed strip. Its panels follow, and then the room for their extra steps.
struct alignas(cache_line_bytes) PackedStrip {
  std::array<std::int32_t, strip_columns> column_sums;
  /// Whether `ByteMethod::pairs` is exact for it, and whether that takes extra steps.
  bool small;
  bool split;

  std::int32_t* panels() { return reinterpret_cast<std::int32_t*>(this + 1); }
  const std::int32_t* panels() const { return reinterpret_cast<const std::int32_t*>(this + 1); }
};

class ByteWeights {
 public:
  /// `shape` outlives this. Only weights that are `kept` are worth splitting.
  ByteWeights(const ProductShape& shape, DType dtype, const PerAxis& tap_steps, const Machine& machine, bool kept);

  /// What tells this form from others of the same weights.
  Dims parameters() const { return {segment_terms_, shape_.geometry.groups}; }
  /// Where each step starts in a window.
  std::span<const Index> steps() const { return steps_; }
  /// What packing adds to each value.
  int shift() const { return flip_ != 0 ? -128 : 0; }

  Index extra_room() const { return extra_room_; }
  /// Those of the panel that starts at `column`, in a strip of so many.
  ExtraSteps extra_steps(const PackedStrip& strip, Index columns, Index column) const;

  Index strip_bytes(Index columns) const;
  Index matrix_bytes() const;
  /// Where a strip is in its packed matrix.
  Index strip_offset(Index strip) const { return strip * whole_strip_bytes_; }

  void pack(const std::uint8_t* matrix, Range columns, PackedStrip& strip) const;
  /// The inverse.
  void unpack(const PackedStrip& strip, Range columns, std::uint8_t* matrix) const;
  /// Up to a vector of columns with ones in place of the weights, whose products are the sums of the windows.
  void pack_ones(PackedStrip& strip) const;

 private:
  Index first_term_of(Index tap) const {
    return tap / segment_taps_ * segment_terms_ + tap % segment_taps_ * shape_.channels();
  }
  void pack(const std::uint8_t* matrix, const Image& image, std::uint8_t flip, Range columns, PackedStrip& strip) const;
  /// `from` is at the first of these terms and columns, and `to` at the first of these columns in its panel.
  void copy_terms(const std::uint8_t* from, const Image& image, Range terms, Index columns, std::int32_t* to,
                  Index width) const;

  const ProductShape& shape_;
  Isa isa_;
  const ByteKernels& kernels_;
  std::uint8_t flip_;
  Index segment_taps_;
  Index segment_terms_;
  std::vector<Index> steps_;
  Index extra_room_ = 0;
  Index whole_strip_bytes_;
};

}  // namespace ranvier::detail::cpu
