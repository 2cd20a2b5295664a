#include "cpu/plans/quantized/byte_weights.hpp"

#include <algorithm>
#include <cstring>

#include "cpu/plans/quantized/copy_along.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Calls `visit` with the offset of each tap, width fastest.
template <class Visit>
void for_each_tap(const PerAxis& taps, const PerAxis& strides, const Visit& visit) {
  for (Index d = 0; d < taps[1]; ++d) {
    for (Index h = 0; h < taps[2]; ++h) {
      for (Index w = 0; w < taps[3]; ++w) visit(d * strides[1] + h * strides[2] + w * strides[3]);
    }
  }
}

}  // namespace

ByteWeights::ByteWeights(const ProductShape& shape, DType dtype, const PerAxis& tap_steps, const Machine& machine,
                         bool kept)
    : shape_(shape), isa_(machine.isa), kernels_(byte_kernels(isa_)), flip_(dtype == DType::u8 ? 0x80 : 0) {
  PerAxis segments = sizes_of(shape.geometry, &ConvAxis::kernel);
  const bool joined = shape.channels() % step_terms != 0 && tap_steps[width_axis] == shape.channels();
  segment_taps_ = joined ? std::exchange(segments[width_axis], 1) : 1;
  segment_terms_ = round_up(segment_taps_ * shape.channels(), step_terms);
  steps_.resize(static_cast<std::size_t>(volume(segments) * segment_terms_ / step_terms));
  Index* next = steps_.data();
  for_each_tap(segments, tap_steps, [&, terms = segment_terms_](Index offset) {
    for (Index term = 0; term < terms; term += step_terms) *next++ = offset + term;
  });
  if (kept && !machine.dots.int8 && kernels_.has(ByteMethod::pairs))
    extra_room_ = ExtraSteps::room_for(std::ssize(steps_));
  whole_strip_bytes_ = strip_bytes(strip_columns);
}

ExtraSteps ByteWeights::extra_steps(const PackedStrip& strip, Index columns, Index column) const {
  const Index padded = round_up(columns, kernels_.lanes);
  const Index offset = padded * std::ssize(steps_) + column * ExtraSteps::depth(extra_room_, kernels_.lanes);
  return {const_cast<std::int32_t*>(strip.panels()) + offset, extra_room_,
          std::min(kernels_.panel_width(), padded - column)};
}

Index ByteWeights::strip_bytes(Index columns) const {
  const Index depth = std::ssize(steps_) + ExtraSteps::depth(extra_room_, kernels_.lanes);
  const Index panels = round_up(columns, kernels_.lanes) * depth * step_terms;
  return Index{sizeof(PackedStrip)} + round_up(panels, cache_line_bytes);
}

Index ByteWeights::matrix_bytes() const {
  const Index last = (shape_.columns() - 1) / strip_columns;
  return strip_offset(last) + strip_bytes(shape_.columns() - last * strip_columns);
}

void ByteWeights::pack(const std::uint8_t* matrix, Range columns, PackedStrip& strip) const {
  pack(matrix, shape_.weights.image, flip_, columns, strip);
  if (strip.small || extra_room_ == 0) return;
  const Index steps = std::ssize(steps_);
  for (Index column = 0; column < columns.size(); column += kernels_.panel_width()) {
    if (!find_large_pairs(strip.panels() + column * steps, steps, extra_steps(strip, columns.size(), column))) return;
  }
  for (Index column = 0; column < columns.size(); column += kernels_.panel_width()) {
    split_large_pairs(strip.panels() + column * steps, extra_steps(strip, columns.size(), column));
  }
  strip.small = strip.split = true;
}

void ByteWeights::unpack(const PackedStrip& strip, Range columns, std::uint8_t* matrix) const {
  const ConvGeometry& geometry = shape_.geometry;
  const Image& image = shape_.weights.image;
  const Index steps = std::ssize(steps_);
  std::vector<std::int32_t> panel;
  for (Index first = 0; first < columns.size(); first += kernels_.panel_width()) {
    const Index count = std::min(kernels_.panel_width(), columns.size() - first);
    const Index width = round_up(count, kernels_.lanes);
    panel.assign(strip.panels() + first * steps, strip.panels() + (first + width) * steps);
    if (strip.split) join_large_pairs(panel.data(), extra_steps(strip, columns.size(), first));
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(panel.data());
    Index tap = 0;
    for_each_tap(sizes_of(geometry, &ConvAxis::kernel), image.strides, [&](Index offset) {
      for (Index column = 0; column < count; ++column) {
        const Index group = geometry.groups > 1 ? column / geometry.output_channels : 0;
        Index term = first_term_of(tap) + group * geometry.input_channels;
        std::uint8_t* const to = matrix + offset + (columns.begin + first + column) * image.strides[0];
        for (Index channel = 0; channel < geometry.input_channels; ++channel, ++term)
          to[channel * image.channel_stride] =
              bytes[(term / step_terms * width + column) * step_terms + term % step_terms] ^ flip_;
      }
      ++tap;
    });
  }
}

void ByteWeights::pack_ones(PackedStrip& strip) const {
  const std::uint8_t one = 1;
  Image repeated = shape_.weights.image;
  repeated.strides = {};
  repeated.channel_stride = 0;
  pack(&one, repeated, 0, {0, std::min<Index>(shape_.columns(), kernels_.lanes)}, strip);
}

void ByteWeights::pack(const std::uint8_t* matrix, const Image& image, std::uint8_t flip, Range columns,
                       PackedStrip& strip) const {
  const ConvGeometry& geometry = shape_.geometry;
  const Index steps = std::ssize(steps_);
  const Index panel_width = kernels_.panel_width();
  strip.small = true;
  strip.split = false;
  for (Index first = 0; first < columns.size(); first += panel_width) {
    const Index count = std::min(panel_width, columns.size() - first);
    const Index width = round_up(count, kernels_.lanes);
    std::int32_t* const panel = strip.panels() + first * steps;
    if (count < width || geometry.groups > 1 || segment_terms_ != segment_taps_ * shape_.channels()) {
      std::memset(panel, flip, static_cast<std::size_t>(steps * width * step_terms));
    }
    // Joined groups are all in the first panel.
    const Index group_columns = geometry.groups > 1 ? geometry.output_channels : count;
    Index tap = 0;
    for_each_tap(sizes_of(geometry, &ConvAxis::kernel), image.strides, [&](Index offset) {
      Index term = first_term_of(tap);
      for (Index column = 0; column < count && steps > 0; column += group_columns, term += geometry.input_channels) {
        copy_terms(matrix + offset + (columns.begin + first + column) * image.strides[0], image,
                   {term, term + geometry.input_channels}, group_columns, panel + column, width);
      }
      ++tap;
    });
    strip.small &= kernels_.seal(panel, steps, width, flip, strip.column_sums.data() + first);
  }
}

void ByteWeights::copy_terms(const std::uint8_t* from, const Image& image, Range terms, Index columns, std::int32_t* to,
                             Index width) const {
  const Index stride = image.channel_stride;
  const Index step_bytes = width * step_terms;
  for (Index term = terms.begin; term < terms.end;) {
    const Index place = term % step_terms;
    const Index together = std::min(step_terms - place, terms.end - term);
    const Index steps = together == step_terms ? (terms.end - term) / step_terms : 1;
    copy_along(
        isa_, from + (term - terms.begin) * stride,
        reinterpret_cast<std::uint8_t*>(to) + term / step_terms * step_bytes + place,
        {{{together, stride, 1}, {columns, image.strides[0], step_terms}, {steps, step_terms * stride, step_bytes}}});
    term += together * steps;
  }
}

}  // namespace ranvier::detail::cpu
