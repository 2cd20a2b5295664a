// The input that a box of a convolution's outputs reads.
//
// Kernels want contiguous channels of f32 and know nothing of borders. An input that suits them is read in place. Any
// other is staged box by box in a buffer that stays in cache, which deals with padding, borders, layouts and types.
#pragma once

#include "cpu/plans/contraction.hpp"
#include "cpu/plans/conv/image.hpp"

namespace ranvier::detail::cpu {

class Window {
 public:
  /// For boxes of outputs up to `largest`. If staged, each pixel takes `pixel_pitch` floats.
  Window(const ConvGeometry& geometry, const Image& image, const PerAxis& largest, Index pixel_pitch, bool staged);
  static bool needs_staging(const ConvGeometry& geometry, const Image& image);
  /// How many input pixels such a box reads.
  static Index pixels(const ConvGeometry& geometry, const PerAxis& box);

  Index buffer_floats() const { return buffer_floats_; }
  /// The distance between neighbouring outputs' windows, and between neighbouring taps, along each axis.
  const PerAxis& output_steps() const { return output_steps_; }
  const PerAxis& tap_steps() const { return tap_steps_; }

  /// The first of `channels` at the first tap of the box's first output.
  const float* read(const void* tensor, const Box& box, Range channels, float* buffer,
                    const TransposeKernels& copies) const;
  /// The input that the box below this one will stage, if it is one run of memory and more than a cache of this size
  /// holds.
  Upcoming next_rows(const void* tensor, const Box& box, Index cache_floats) const;

 private:
  /// Along one axis the buffer holds every position that the windows span or, where stride or dilation leave most of
  /// those unread, a run of positions for each tap.
  struct Runs {
    Index count;
    Index length;
    Index step;
  };
  Runs runs_of(int axis, Index outputs) const;
  void stage(int axis, AnyFloats from, const Box& box, Index channels, float* to, const TransposeKernels& copies) const;

  ConvGeometry geometry_;
  Image image_;
  bool staged_;
  bool plain_ = true;  // There is no padding, and one run along each axis.
  std::array<bool, pixel_axes> per_tap_{};
  PerAxis strides_{};
  PerAxis output_steps_;
  PerAxis tap_steps_;
  Index buffer_floats_ = 0;
};

}  // namespace ranvier::detail::cpu
