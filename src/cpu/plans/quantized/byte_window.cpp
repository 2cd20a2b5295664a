#include "cpu/plans/quantized/byte_window.hpp"

#include <algorithm>
#include <cstring>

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
  bool inside = true;
  Index offset = 0;
  for (int axis = 0; axis < pixel_axes; ++axis) {
    const ConvAxis& along = axes_[axis];
    const Index first = along.position(box[axis].begin, 0);
    inside = inside && first >= 0 && first + positions_spanned(along, box[axis].size()) <= along.input;
    offset += first * image_.strides[axis];
  }
  if (!staged_) return {input + offset, bytes};
  if (bytes == 0) return {buffer, bytes};
  if (!inside) std::memset(buffer, padding, bytes);
  stage(input, box, buffer);
  return {buffer, bytes};
}

void ByteWindow::stage(const std::uint8_t* input, const Box& box, std::uint8_t* buffer) const {
  Index runs = 1;
  for (int axis = 0; axis < pixel_axes; ++axis) runs *= per_tap_[axis] ? axes_[axis].kernel : 1;
  for (Index run = 0; run < runs; ++run) {
    CopyAxes copy;
    copy[pixel_axes] = {channels_, image_.channel_stride, 1};
    Index from = 0;
    Index to = 0;
    Index rest = run;
    for (int axis = 0; axis < pixel_axes; ++axis) {
      const ConvAxis& along = axes_[axis];
      const Index tap = per_tap_[axis] ? std::exchange(rest, rest / along.kernel) % along.kernel : 0;
      const Index first = along.position(box[axis].begin, tap);
      const Index step = per_tap_[axis] ? along.stride : 1;
      const Index length = per_tap_[axis] ? box[axis].size() : positions_spanned(along, box[axis].size());
      const Index begin = std::max<Index>(ceil_div(-first, step), 0);
      const Index end = std::min(ceil_div(along.input - first, step), length);
      copy[axis] = {end - begin, step * image_.strides[axis], strides_[axis]};
      from += (first + begin * step) * image_.strides[axis];
      to += tap * tap_steps_[axis] + begin * strides_[axis];
    }
    if (std::ranges::all_of(copy, [](const CopyAxis& axis) { return axis.size > 0; })) {
      copy_along(isa_, input + from, buffer + to, copy);
    }
  }
}

}  // namespace ranvier::detail::cpu
