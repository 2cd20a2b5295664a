#include "cpu/plans/conv/padded_planes.hpp"

#include <algorithm>

namespace ranvier::detail::cpu {
namespace {

/// It takes in the whole input, since a circular border may repeat what a stride leaves unread.
Index padded_size(const ConvAxis& axis) {
  return std::max((axis.output - 1) * axis.stride + axis.span(), axis.padding + axis.input);
}

}  // namespace

ConvGeometry PaddedPlanes::unpadded(ConvGeometry geometry) {
  for (const int index : {2, 3}) {
    ConvAxis& axis = geometry.axes[index];
    axis.input = padded_size(axis);
    axis.padding = 0;
  }
  geometry.border = Border::zeros;
  return geometry;
}

void PaddedPlanes::copy(const void* tensor, Index image, Range planes, Range lines, float* buffer) const {
  const AnyFloats data = image_.at(tensor, image * image_.strides[0] + planes.begin * image_.channel_stride);
  const Index pitch = padded_size(width_);
  const Index plane_floats = lines.size() * pitch;
  const Index begin = std::clamp(height_.padding, lines.begin, lines.end);
  const Index end = std::clamp(height_.padding + height_.input, begin, lines.end);
  const auto place_of = [&](Index line) { return buffer + (line - lines.begin) * pitch + width_.padding; };

  for (Index plane = 0; plane < planes.size() && begin < end; ++plane) {
    const AnyFloats from = data + plane * image_.channel_stride + (begin - height_.padding) * image_.strides[2];
    copies_->copy_matrix({from, image_.strides[2], 1}, {place_of(begin) + plane * plane_floats, pitch, 1}, end - begin,
                         width_.input);
  }
  for (const Range outside : {Range{lines.begin, begin}, Range{end, lines.end}}) {
    for (Index line = outside.begin; line < outside.end; ++line) {
      const AnyFloats from = data + border_source(line - height_.padding, height_.input, border_) * image_.strides[2];
      copies_->copy_matrix({from, image_.channel_stride, 1}, {place_of(line), plane_floats, 1}, planes.size(),
                           width_.input);
    }
  }
  for (const Range outside : {Range{-width_.padding, 0}, Range{width_.input, pitch - width_.padding}}) {
    for (Index column = outside.begin; column < outside.end; ++column) {
      const Index source = border_source(column, width_.input, border_);
      float* row = place_of(lines.begin);
      for (Index count = planes.size() * lines.size(); count > 0; --count, row += pitch) row[column] = row[source];
    }
  }
}

}  // namespace ranvier::detail::cpu
