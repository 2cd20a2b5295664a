#pragma once

#include "cpu/plans/conv/image.hpp"
#include "cpu/plans/quantized/copy_along.hpp"

namespace ranvier::detail::cpu {

/// Pixels of one image, of any type. Strides count elements, and that of the batch is unused.
struct StridedPixels {
  void* data;
  PerAxis strides;
  Index channel_stride = 1;
};

inline void copy_pixels(Isa isa, const StridedPixels& from, const StridedPixels& to, const PerAxis& sizes,
                        Index channels, Index element_bytes = 1) {
  CopyAxes axes{{{channels, from.channel_stride, to.channel_stride}}};
  for (std::size_t axis = 1; axis < pixel_axes; ++axis)
    axes[axis] = {sizes[axis], from.strides[axis], to.strides[axis]};
  copy_along(isa, from.data, to.data, axes, element_bytes);
}

}  // namespace ranvier::detail::cpu
