// The part of a sweep that moves weights to and from their packed form.
#include <algorithm>
#include <cstring>

#include "cpu/plans/conv/sweep.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Whether each group's weights are one run of memory, which the next group's follows.
bool is_gapless(const Filter& filter, const ConvGeometry& geometry) {
  std::array<std::pair<Index, Index>, pixel_axes + 1> axes{
      {{filter.output_stride, geometry.output_channels}, {filter.input_stride, geometry.input_channels}}};
  for (std::size_t axis = 1; axis < pixel_axes; ++axis)
    axes[axis + 1] = {filter.tap_strides[axis], geometry.axes[axis].kernel};
  std::ranges::sort(axes);
  Index next = 1;
  for (const auto& [stride, size] : axes) {
    if (size > 1 && stride != next) return false;
    next *= size;
  }
  return filter.group_stride == next;
}

/// The lanes of a sliding kernel are a multiple of four, which any CPU moves at once.
void swap_four(float* first, float* second) {
  std::array<float, 4> kept;
  std::memcpy(kept.data(), first, sizeof kept);
  std::memcpy(first, second, sizeof kept);
  std::memcpy(second, kept.data(), sizeof kept);
}

}  // namespace

template <class Copy>
void Sweep::for_each_weight_block(const Filter& filter, Range units, const Copy& copy) const {
  const Range channels = target_channels(units);
  const PerAxis kernel = sizes_of(geometry_, &ConvAxis::kernel);
  const bool taps_inside = patch_groups_ > 0;
  const PerAxis pitches = dense_strides(kernel, taps_inside ? lanes_ : group_sources_ * lanes_);
  const Index vector_floats = geometry_.taps() * group_sources_ * lanes_;
  const Index source_stride = transposed() ? filter.output_stride : filter.input_stride;
  const Index vector_groups = vector_targets_ / group_targets_;
  const Index whole = channels.size() / vector_targets_;
  // The whole vectors, and then the groups that are left.
  for (const auto& [first, vectors, groups] :
       {std::array{Index{0}, whole, vector_groups},
        std::array{whole, Index{1}, channels.size() % vector_targets_ / group_targets_}}) {
    if (vectors == 0 || groups == 0) continue;
    StagedBox box;
    box.add_axis(vectors, vector_groups * filter.group_stride, vector_floats);
    box.add_axis(groups, filter.group_stride, group_targets_);
    box.add_axis(group_targets_, transposed() ? filter.input_stride : filter.output_stride, 1);
    if (taps_inside) box.add_axis(group_sources_, source_stride, pitches[0]);
    for (int axis = 1; axis < pixel_axes; ++axis) box.add_axis(kernel[axis], filter.tap_strides[axis], pitches[axis]);
    if (!taps_inside) box.add_axis(group_sources_, source_stride, lanes_);
    copy(box, (channels.begin + first * vector_targets_) / group_targets_ * filter.group_stride, first * vector_floats);
  }
}

template <class Body>
bool Sweep::for_each_narrow_chunk(const Filter& filter, Range units, const Body& body) const {
  constexpr Index chunk_floats = 4096;
  if (!is_narrow_float(filter.dtype) || unit_floats() > chunk_floats || !is_gapless(filter, geometry_)) return false;
  alignas(cache_line_bytes) float buffer[chunk_floats];
  const Index step = chunk_floats / unit_floats();
  for (Index first = units.begin; first < units.end; first += step) {
    const Range chunk{first, std::min(first + step, units.end)};
    const Range channels = target_channels(chunk);
    body(chunk, channels.begin / group_targets_ * filter.group_stride,
         channels.size() / group_targets_ * filter.group_stride, buffer);
  }
  return true;
}

void Sweep::pack(AnyFloats weights, const Filter& filter, Range units, float* packed) const {
  const TransposeKernels& copies = transpose_kernels(machine_.isa);
  const Index full_units = vector_targets_ == lanes_ ? units.size() - 1 : 0;
  std::fill(packed + full_units * unit_floats(), packed + units.size() * unit_floats(), 0.0F);
  const auto copy = [&](Range some, AnyFloats from) {
    for_each_weight_block(filter, some, [&](const StagedBox& box, Index weight, Index place) {
      box.copy_in(from + weight, packed + (some.begin - units.begin) * unit_floats() + place, copies);
    });
  };
  const auto copy_chunk = [&](Range chunk, Index first, Index count, float* buffer) {
    copies.copy_matrix({weights + first, 0, 1}, {buffer, 0, 1}, 1, count);
    copy(chunk, AnyFloats(buffer) - first);
  };
  if (!for_each_narrow_chunk(filter, units, copy_chunk)) copy(units, weights);
  if (!reverses_taps()) return;
  const Index last = (geometry_.taps() - 1) * lanes_;
  for (float* vector = packed; vector != packed + units.size() * unit_floats(); vector += last + lanes_) {
    for (Index tap = 0; 2 * tap < last; tap += lanes_) {
      for (Index lane = 0; lane < lanes_; lane += 4) swap_four(vector + tap + lane, vector + last - tap + lane);
    }
  }
}

void Sweep::unpack(const float* packed, const Filter& filter, Range units, AnyFloats weights) const {
  const TransposeKernels& copies = transpose_kernels(machine_.isa);
  const auto copy = [&](Range some, AnyFloats to) {
    for_each_weight_block(filter, some, [&](const StagedBox& box, Index weight, Index place) {
      box.copy_out(packed + (some.begin - units.begin) * unit_floats() + place, to + weight, copies);
    });
  };
  const auto copy_chunk = [&](Range chunk, Index first, Index count, float* buffer) {
    copy(chunk, AnyFloats(buffer) - first);
    copies.copy_matrix({buffer, 0, 1}, {weights + first, 0, 1}, 1, count);
  };
  if (!for_each_narrow_chunk(filter, units, copy_chunk)) copy(units, weights);
}

}  // namespace ranvier::detail::cpu
