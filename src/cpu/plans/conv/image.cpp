#include "cpu/plans/conv/image.hpp"

#include <algorithm>

namespace ranvier::detail::cpu {

Image::Image(const TensorSpec& spec) : channel_stride(spec.shape[1] > 1 ? spec.strides[1] : 1), rank(spec.rank()) {
  for (int axis = 0; axis < rank; ++axis) {
    if (axis != 1 && spec.shape[axis] > 1) strides[pixel_axis_of(axis, rank)] = spec.strides[axis];
  }
}

StagedBox Image::staged(const PerAxis& sizes, Index channels, const PerAxis& buffer_strides) const {
  StagedBox box;
  for (int axis = 0; axis < pixel_axes; ++axis) box.add_axis(sizes[axis], strides[axis], buffer_strides[axis]);
  box.add_axis(channels, channel_stride, 1);
  return box;
}

BoxGrid::BoxGrid(const PerAxis& sizes, Index most_pixels) : sizes_(sizes) {
  Index room = most_pixels;
  for (int axis = width_axis; axis >= 0; --axis) {
    if (sizes[axis] <= room) {
      counts_[axis] = 1;
      largest_[axis] = sizes[axis];
      if (sizes[axis] > 1) room /= sizes[axis];
    } else {
      counts_[axis] = ceil_div(sizes[axis], room);
      largest_[axis] = ceil_div(sizes[axis], counts_[axis]);
      room = 1;
    }
  }
}

Box BoxGrid::box(Index index) const {
  Box box;
  for (int axis = width_axis; axis >= 0; --axis) {
    if (counts_[axis] == 1) {
      box[axis] = {0, sizes_[axis]};
    } else {
      box[axis] = even_part(sizes_[axis], counts_[axis], index % counts_[axis]);
      index /= counts_[axis];
    }
  }
  return box;
}

Index most_pixels_that_fit(const PerAxis& sizes, Index most, FunctionRef<bool(const PerAxis& box)> fits) {
  while (true) {
    const BoxGrid grid(sizes, most);
    most = volume(grid.largest());
    if (most <= 1 || fits(grid.largest())) return std::max<Index>(most, 1);
    most = most * 3 / 4;
  }
}

}  // namespace ranvier::detail::cpu
