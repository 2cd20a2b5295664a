// Bands of channels-first planes, copied as f32 with their padding, for kernels that know no border but zeros.
#pragma once

#include "cpu/plans/conv/image.hpp"

namespace ranvier::detail::cpu {

class PaddedPlanes {
 public:
  /// For a two-dimensional geometry whose padding at the start of a row is not negative.
  PaddedPlanes(const ConvGeometry& geometry, const Image& image, const TransposeKernels& copies)
      : height_(geometry.axes[2]),
        width_(geometry.axes[width_axis]),
        border_(geometry.border),
        image_(image),
        copies_(&copies) {}

  /// The same convolution over whole padded planes, which needs no padding.
  static ConvGeometry unpadded(ConvGeometry geometry);

  /// Copies some lines, counted as in that geometry, of some planes. In `buffer` they follow each other without gaps.
  void copy(const void* tensor, Index image, Range planes, Range lines, float* buffer) const;

 private:
  ConvAxis height_;
  ConvAxis width_;
  Border border_;
  Image image_;
  const TransposeKernels* copies_;
};

}  // namespace ranvier::detail::cpu
