#include "cpu/plans/conv/window.hpp"

#include <algorithm>
#include <cstring>

namespace ranvier::detail::cpu {
namespace {

Index spanned(const ConvAxis& axis, Index outputs) { return (outputs - 1) * axis.stride + axis.span(); }
Index extent(const ConvAxis& axis, Index outputs) { return std::min(spanned(axis, outputs), outputs * axis.kernel); }

void clear(float* to, Index floats) {
  if (floats > 0) std::memset(to, 0, static_cast<std::size_t>(floats) * sizeof(float));
}

}  // namespace

bool Window::needs_staging(const ConvGeometry& geometry, const Image& image) {
  return image.needs_staging() || std::ranges::any_of(geometry.axes, &ConvAxis::padded);
}

Index Window::pixels(const ConvGeometry& geometry, const PerAxis& box) {
  Index count = 1;
  for (int axis = 0; axis < pixel_axes; ++axis) count = checked_multiply(count, extent(geometry.axes[axis], box[axis]));
  return count;
}

Window::Window(const ConvGeometry& geometry, const Image& image, const PerAxis& largest, Index pixel_pitch, bool staged)
    : geometry_(geometry), image_(image), staged_(staged), strides_(image.strides) {
  if (staged) {
    PerAxis extents;
    for (int axis = 0; axis < pixel_axes; ++axis) {
      const ConvAxis& along = geometry.axes[axis];
      // A short stride along a row of planes is better left to the kernel, since only whole rows transpose as vectors.
      const bool whole_rows =
          axis == width_axis && image.channel_stride != 1 && along.stride <= 4 && along.dilation == 1;
      extents[axis] = (whole_rows ? spanned : extent)(along, largest[axis]);
      per_tap_[axis] = extents[axis] < spanned(along, largest[axis]);
      plain_ = plain_ && !along.padded() && (!per_tap_[axis] || along.kernel == 1);
    }
    strides_ = dense_strides(extents, pixel_pitch);
    buffer_floats_ = checked_multiply(extents[0], strides_[0]);
  }
  for (int axis = 0; axis < pixel_axes; ++axis) {
    output_steps_[axis] = strides_[axis] * (per_tap_[axis] ? 1 : geometry.axes[axis].stride);
    tap_steps_[axis] = strides_[axis] * (per_tap_[axis] ? largest[axis] : geometry.axes[axis].dilation);
  }
}

Window::Runs Window::runs_of(int axis, Index outputs) const {
  const ConvAxis& along = geometry_.axes[axis];
  return per_tap_[axis] ? Runs{along.kernel, outputs, along.stride} : Runs{1, spanned(along, outputs), 1};
}

const float* Window::read(const void* tensor, const Box& box, Range channels, float* buffer,
                          const TransposeKernels& copies) const {
  AnyFloats input = image_.at(tensor, channels.begin * image_.channel_stride);
  if (staged_ && !plain_) {
    stage(0, input, box, channels.size(), buffer, copies);
    return buffer;
  }
  for (int axis = 0; axis < pixel_axes; ++axis)
    input += geometry_.axes[axis].position(box[axis].begin, 0) * image_.strides[axis];
  if (!staged_) return input.as();
  StagedBox whole;
  for (int axis = 0; axis < pixel_axes; ++axis) {
    const Runs runs = runs_of(axis, box[axis].size());
    whole.add_axis(runs.length, runs.step * image_.strides[axis], strides_[axis]);
  }
  whole.add_axis(channels.size(), image_.channel_stride, 1);
  whole.copy_in(input, buffer, copies);
  return buffer;
}

Upcoming Window::next_rows(const void* tensor, const Box& box, Index cache_floats) const {
  const ConvAxis& height = geometry_.axes[width_axis - 1];
  const ConvAxis& width = geometry_.axes[width_axis];
  const Index row = width.input * geometry_.input_channels;
  if (!staged_ || image_.channel_stride != 1 || image_.strides[width_axis - 1] != row ||
      box[width_axis].size() != width.output || box[width_axis - 1].end == height.output ||
      geometry_.product(&ConvAxis::input) * geometry_.input_channels < cache_floats / 2) {
    return {};
  }
  return upcoming_floats(
      image_.at(tensor, box[0].begin * image_.strides[0] + box[1].begin * image_.strides[1] +
                            (height.position(box[width_axis - 1].end - 1, height.kernel - 1) + 1) * row),
      box[width_axis - 1].size() * height.stride * row);
}

void Window::stage(int axis, AnyFloats from, const Box& box, Index channels, float* to,
                   const TransposeKernels& copies) const {
  const ConvAxis& along = geometry_.axes[axis];
  const Runs runs = runs_of(axis, box[axis].size());
  const Index from_stride = image_.strides[axis];
  const Index to_stride = strides_[axis];
  for (Index run = 0; run < runs.count; ++run, to += tap_steps_[axis]) {
    const Index first = along.position(box[axis].begin, run);
    const auto copy = [&](Index place, Index source, Index count) {
      if (axis == width_axis) {
        return copies.copy_matrix({from + source * from_stride, runs.step * from_stride, image_.channel_stride},
                                  {to + place * to_stride, to_stride, 1}, count, channels);
      }
      for (Index i = 0; i < count; ++i) {
        stage(axis + 1, from + (source + i * runs.step) * from_stride, box, channels, to + (place + i) * to_stride,
              copies);
      }
    };
    const auto steps_to = [&](Index position) {
      return runs.step == 1 ? position - first : ceil_div(position - first, runs.step);
    };
    const Index begin = std::clamp<Index>(steps_to(0), 0, runs.length);
    const Index end = std::clamp<Index>(steps_to(along.input), begin, runs.length);
    if (end > begin) copy(begin, first + begin * runs.step, end - begin);
    for (const Range outside : {Range{0, begin}, Range{end, runs.length}}) {
      if (geometry_.border == Border::zeros) {
        clear(to + outside.begin * to_stride, outside.size() * to_stride);
        continue;
      }
      for (Index place = outside.begin; place < outside.end; ++place) {
        copy(place, border_source(first + place * runs.step, along.input, geometry_.border), 1);
      }
    }
  }
}

}  // namespace ranvier::detail::cpu
