#pragma once

#include <bit>

#include "cpu/kernels/boxes.hpp"
#include "cpu/plans/conv/image.hpp"

namespace ranvier::detail::cpu {

/// Pixels of one image, of any type. Strides count elements, and that of the batch is unused.
struct AnyPixels {
  void* data;
  PerAxis strides;
  Index channel_stride = 1;
};

/// Copies some channels of a box of pixels, whose elements have `width` bytes.
inline void copy_pixels(const AnyPixels& from, const AnyPixels& to, const PerAxis& sizes, Index channels, Index width,
                        const BoxKernels& kernels) {
  CopyBox box{{{channels, from.channel_stride, to.channel_stride}}};
  std::size_t last = 0;
  for (int axis = width_axis; axis > 0; --axis) {
    if (sizes[axis] <= 0) return;
    CopyAxis& inner = box[last];
    if (from.strides[axis] == inner.size * inner.from && to.strides[axis] == inner.size * inner.to) {
      inner.size *= sizes[axis];
    } else if (sizes[axis] > 1) {
      box[++last] = {sizes[axis], from.strides[axis], to.strides[axis]};
    }
  }
  kernels.copy[static_cast<std::size_t>(std::countr_zero(static_cast<unsigned>(width)))](from.data, to.data, box);
}

}  // namespace ranvier::detail::cpu
