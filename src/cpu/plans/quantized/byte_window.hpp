// The bytes that a box of outputs reads: in place if their channels are contiguous and there is no padding, else staged
// in a buffer that stays in cache.
#pragma once

#include "cpu/plans/quantized/product_shape.hpp"

namespace ranvier::detail::cpu {

class ByteWindow {
 public:
  /// For boxes up to `largest`. A `compact` window has few bytes that it does not read, so it can be converted whole.
  ByteWindow(const ProductShape& shape, const PerAxis& largest, bool compact, Isa isa);
  /// About how many bytes such a box reads.
  static Index bytes_read(const ProductShape& shape, const PerAxis& box);

  Index buffer_bytes() const { return staged_ ? most_bytes_ : 0; }
  /// The longest that `read` returns.
  Index most_bytes() const { return most_bytes_; }
  /// The distance between neighbouring outputs' windows, and between neighbouring taps, along each axis.
  const PerAxis& output_steps() const { return output_steps_; }
  const PerAxis& tap_steps() const { return tap_steps_; }

  /// From the first byte of the box's first window to the last byte of its last.
  std::span<const std::uint8_t> read(const std::uint8_t* input, const Box& box, std::uint8_t padding,
                                     std::uint8_t* buffer) const;

 private:
  void set_steps(const PerAxis& strides, const PerAxis& largest);
  Index bytes_spanned(const PerAxis& sizes) const;
  void stage(const std::uint8_t* input, const Box& box, std::uint8_t padding, std::uint8_t* buffer) const;

  std::array<ConvAxis, pixel_axes> axes_;
  Index channels_;
  Image image_;
  Isa isa_;
  bool staged_;
  /// Along such an axis, the buffer has a run of positions for each tap instead of every position that they span.
  std::array<bool, pixel_axes> per_tap_{};
  PerAxis strides_{};
  PerAxis output_steps_{};
  PerAxis tap_steps_{};
  Index most_bytes_ = 0;
};

}  // namespace ranvier::detail::cpu
