#include "cpu/plans/conv/image.hpp"

#include <algorithm>

#include "cpu/plans/contraction.hpp"

namespace ranvier::detail::cpu {
namespace {

/// How far in from an end of the axis the padding at that end can read, and no less than the padding is wide.
Index rim_of(const ConvAxis& axis, Border border) {
  if (border == Border::zeros || !axis.padded()) return 0;
  if (border == Border::circular) return axis.input;
  return std::max(axis.padding, axis.position(axis.output - 1, axis.kernel - 1) + 1 - axis.input) + 1;
}

}  // namespace

Image::Image(const TensorSpec& spec)
    : channel_stride(spec.shape[1] > 1 ? spec.strides[1] : 1), rank(spec.rank()), dtype(spec.dtype) {
  for (int axis = 0; axis < rank; ++axis) {
    if (axis != 1 && spec.shape[axis] > 1) strides[pixel_axis_of(axis, rank)] = spec.strides[axis];
  }
}

Index Image::staged_pitch(Index channels) const {
  // Short pixels without gaps are converted as one run of whole vectors.
  return narrow() && channel_stride == 1 && channels < 16 * line_floats ? channels : spread_pitch(channels);
}

StagedBox Image::staged(const PerAxis& sizes, Index channels, const PerAxis& buffer_strides) const {
  StagedBox box;
  for (int axis = 0; axis < pixel_axes; ++axis) box.add_axis(sizes[axis], strides[axis], buffer_strides[axis]);
  box.add_axis(channels, channel_stride, 1);
  return box;
}

Pixels Image::read(const void* data, const Box& box, Range channels, float* buffer,
                   const TransposeKernels& copies) const {
  const PerAxis sizes = sizes_of(box);
  if (std::ranges::any_of(box, &Range::empty)) return {needs_staging() ? buffer : at(data).as(), {}};
  const AnyFloats first = at(data, offset(box, channels.begin));
  if (!needs_staging()) return {first.as(), strides};
  const Pixels copy{buffer, dense_strides(sizes, staged_pitch(channels.size()))};
  staged(sizes, channels.size(), copy.strides).copy_in(first, buffer, copies);
  return copy;
}

Index Image::buffer_floats(const PerAxis& sizes, Index channels) const {
  return needs_staging() ? checked_multiply(volume(sizes), spread_pitch(channels)) : 0;
}

ConvGeometry join_rows(ConvGeometry geometry, const Image& input, const Image& output) {
  ConvAxis& width = geometry.axes[width_axis];
  for (int axis = width_axis - 1; axis >= 0 && width.pointwise() && width.input > 1; --axis) {
    ConvAxis& outer = geometry.axes[axis];
    const auto continues = [&](const Image& image) {
      return image.strides[axis] == width.input * image.strides[width_axis];
    };
    if (!outer.pointwise() || (outer.input != 1 && !(continues(input) && continues(output)))) break;
    width.input = width.output = width.input * outer.input;
    outer.input = outer.output = 1;
  }
  return geometry;
}

Range inputs_reached(const ConvAxis& axis, Range outputs, Border border) {
  Range reached{axis.position(outputs.begin, 0), axis.position(outputs.end - 1, axis.kernel - 1) + 1};
  const Index rim = rim_of(axis, border);
  if (reached.begin < 0) reached.end = std::max(reached.end, rim);
  if (reached.end > axis.input) reached.begin = std::min(reached.begin, axis.input - rim);
  return {std::max<Index>(reached.begin, 0), std::min(reached.end, axis.input)};
}

Index most_inputs_reached(const ConvAxis& axis, Index outputs, Border border) {
  return std::min((outputs - 1) * axis.stride + axis.span() + rim_of(axis, border), axis.input);
}

Range outputs_reaching(const ConvAxis& axis, Range inputs, Border border) {
  const Index rim = rim_of(axis, border);
  const Index first = ceil_div(inputs.begin + axis.padding - axis.span() + 1, axis.stride);
  const Index end = floor_div(inputs.end - 1 + axis.padding, axis.stride) + 1;
  return {inputs.begin < rim ? 0 : std::max<Index>(first, 0),
          inputs.end > axis.input - rim ? axis.output : std::min(end, axis.output)};
}

Index most_outputs_reaching(const ConvAxis& axis, Index inputs, Border border) {
  // At each end, a box may gain the rim and the padding beyond it.
  return std::min((inputs + 4 * rim_of(axis, border) + axis.span() - 2) / axis.stride + 1, axis.output);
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
