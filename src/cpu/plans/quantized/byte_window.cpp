#include "cpu/plans/quantized/byte_window.hpp"

#include <algorithm>

#include "cpu/plans/quantized/copy_along.hpp"

namespace ranvier::detail::cpu {
namespace {

Index positions_spanned(const ConvAxis& axis, Index outputs) { return (outputs - 1) * axis.stride + axis.span(); }

}  // namespace

Index ByteWindow::bytes_read(const ProductShape& shape, const PerAxis& box) {
  Index bytes = shape.channels();
  for (int axis = 0; axis < pixel_axes; ++axis) {
    const ConvAxis& along = shape.geometry.axes[axis];
    bytes = checked_multiply(bytes, std::min(positions_spanned(along, box[axis]), box[axis] * along.kernel));
  }
  return bytes;
}

ByteWindow::ByteWindow(const ProductShape& shape, const PerAxis& largest, bool compact, Isa isa)
    : axes_(shape.geometry.axes), channels_(shape.channels()), image_(shape.input.image), isa_(isa) {
  staged_ = image_.channel_stride != 1 || channels_ == 0 || std::ranges::any_of(axes_, &ConvAxis::padded) ||
            std::ranges::min(image_.strides) < 0;
  if (!staged_) {
    set_steps(image_.strides, largest);
    staged_ = compact && most_bytes_ > bytes_read(shape, largest) * 5 / 4;
  }
  if (!staged_) return;
  PerAxis extents;
  for (int axis = 0; axis < pixel_axes; ++axis) {
    const ConvAxis& along = axes_[axis];
    const Index spanned = positions_spanned(along, largest[axis]);
    // Only whole rows of planes transpose as vectors. And neighbouring taps stay neighbours whatever the box, so that
    // the form of the weights does not depend on it.
    const bool whole = axis == width_axis && along.dilation == 1 && (image_.channel_stride != 1 || along.kernel > 1) &&
                       along.stride <= 4 * along.kernel;
    per_tap_[axis] = !whole && largest[axis] * along.kernel < spanned;
    extents[axis] = per_tap_[axis] ? largest[axis] * along.kernel : spanned;
  }
  set_steps(dense_strides(extents, channels_), largest);
}

void ByteWindow::set_steps(const PerAxis& strides, const PerAxis& largest) {
  strides_ = strides;
  for (int axis = 0; axis < pixel_axes; ++axis) {
    output_steps_[axis] = checked_multiply(strides[axis], per_tap_[axis] ? 1 : axes_[axis].stride);
    tap_steps_[axis] = checked_multiply(strides[axis], per_tap_[axis] ? largest[axis] : axes_[axis].dilation);
  }
  most_bytes_ = bytes_spanned(largest);
}

Index ByteWindow::bytes_spanned(const PerAxis& sizes) const {
  Index bytes = channels_;
  for (int axis = 0; axis < pixel_axes; ++axis) {
    bytes += (sizes[axis] - 1) * output_steps_[axis] + (axes_[axis].kernel - 1) * tap_steps_[axis];
  }
  return bytes;
}

std::span<const std::uint8_t> ByteWindow::read(const std::uint8_t* input, const Box& box, std::uint8_t padding,
                                               std::uint8_t* buffer) const {
  const auto bytes = static_cast<std::size_t>(bytes_spanned(sizes_of(box)));
  if (staged_) {
    if (bytes > 0) stage(input, box, padding, buffer);
    return {buffer, bytes};
  }
  for (int axis = 0; axis < pixel_axes; ++axis)
    input += axes_[axis].position(box[axis].begin, 0) * image_.strides[axis];
  return {input, bytes};
}

void ByteWindow::stage(const std::uint8_t* input, const Box& box, std::uint8_t padding, std::uint8_t* buffer) const {
  Index runs = 1;
  for (int axis = 0; axis < pixel_axes; ++axis) runs *= per_tap_[axis] ? axes_[axis].kernel : 1;
  for (Index run = 0; run < runs; ++run) {
    // Along each axis in turn, the padding at both ends is filled, and what is left to do shrinks to the part between.
    CopyAxes left;
    left[pixel_axes] = {channels_, 0, 1};
    PerAxis firsts;
    Index to = 0;
    Index rest = run;
    for (int axis = 0; axis < pixel_axes; ++axis) {
      const ConvAxis& along = axes_[axis];
      const Index tap = per_tap_[axis] ? std::exchange(rest, rest / along.kernel) % along.kernel : 0;
      firsts[axis] = along.position(box[axis].begin, tap);
      left[axis] = {per_tap_[axis] ? box[axis].size() : positions_spanned(along, box[axis].size()), 0, strides_[axis]};
      to += tap * tap_steps_[axis];
    }
    const auto step_along = [&](int axis) { return per_tap_[axis] ? axes_[axis].stride : 1; };
    Index from = 0;
    for (int axis = 0; axis < pixel_axes; ++axis) {
      Index& size = left[axis].size;
      const Index step = step_along(axis);
      const Index begin = std::clamp<Index>(ceil_div(-firsts[axis], step), 0, size);
      const Index end = std::clamp(ceil_div(axes_[axis].input - firsts[axis], step), begin, size);
      for (const Range outside : {Range{0, begin}, Range{end, size}}) {
        size = outside.size();
        if (size > 0) copy_along(isa_, &padding, buffer + to + outside.begin * strides_[axis], left);
      }
      size = end - begin;
      from += (firsts[axis] + begin * step) * image_.strides[axis];
      to += begin * strides_[axis];
    }
    for (int axis = 0; axis < pixel_axes; ++axis) left[axis].from = step_along(axis) * image_.strides[axis];
    left[pixel_axes].from = image_.channel_stride;
    if (std::ranges::min(left, {}, &CopyAxis::size).size > 0) copy_along(isa_, input + from, buffer + to, left);
  }
}

}  // namespace ranvier::detail::cpu
