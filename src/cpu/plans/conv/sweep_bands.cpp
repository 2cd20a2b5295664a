// The part of a sweep that cuts a box into bands of rows for the sliding kernels.
#include <algorithm>

#include "cpu/plans/conv/sweep.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Loading and storing the taps costs about as much as two steps. So short rows are joined across images, to make up
/// this many steps, and long ones are taken in runs of `cached_run`, which stay in L1 for the next vector.
constexpr Index short_row = 5;
constexpr Index joined_steps = 48;
constexpr Index cached_run = 12;
/// Fewer rows leave a band more addresses to work out than products.
constexpr Index least_rows = 4;

}  // namespace

const SlideKernels::Variant* Sweep::slide_variant() const {
  const auto& [batch, depth, height, width] = geometry_.axes;
  if (depth.kernel > 1 || height.kernel != width.kernel) return nullptr;
  const Index stride = advance_of(height);
  for (const SlideKernels::Variant& variant : slide_kernels(machine_.isa).variants) {
    if (variant.size == height.kernel && variant.stride == (transposed() ? 1 : stride) &&
        variant.gap == (transposed() ? stride : 1))
      return &variant;
  }
  return nullptr;
}

bool Sweep::streams() const {
  const Index floats = geometry_.groups * (geometry_.product(&ConvAxis::input) * geometry_.input_channels +
                                           geometry_.product(&ConvAxis::output) * geometry_.output_channels);
  return (slide_ || patch_groups_ > 0) && floats * Index{sizeof(float)} > 3 * machine_.l2_bytes;
}

Index Sweep::place_band(Index first_row, Index rows, Index most, Index first_source, Index source_stride,
                        SlideBand& band) const {
  const ConvAxis& height = geometry_.axes[height_axis];
  const int middle = slide_->size / 2;
  const Index line_step = transposed() ? height.dilation * slide_->gap / height.stride : height.dilation;
  const Index first_inner =
      transposed() ? source_of(height_axis, first_row, middle) : height.position(first_row, middle);
  const Index sources = transposed() ? height.output : height.input;
  const Index inner_lines = first_inner < 0 ? 0 : ceil_div(sources - first_inner, line_step);

  // The rows whose inner lines are inside the image, in bands of even height.
  rows = std::min(rows, slide_->gap == 2 ? 2 * inner_lines : ceil_div(inner_lines, slide_->stride));
  if (rows > most) rows = round_up(ceil_div(rows, ceil_div(rows, most)), slide_->gap);
  rows = std::max<Index>(slide_->gap == 2 ? rows / 2 * 2 : rows, 1);

  const Index last_row = first_row + (rows - 1) * spacing_along(height_axis);
  for (int k = 0; k < slide_->size; ++k) {
    const Index line = source_of(height_axis, k <= middle ? first_row : last_row, transposed() ? 2 * middle - k : k);
    band.lines[static_cast<std::size_t>(k)] = line < 0 ? no_offset : (line - first_source) * source_stride;
  }
  band.line_stride = line_step * source_stride;
  return rows;
}

Sweep::Banding Sweep::banding_of(const Job& job) const {
  using enum Banding::Memory;
  const Index width = job.box[width_axis].size();
  const Index channels = job.channels.size();
  Banding banding{ceil_div(width, most_strip), slide_->most_rows, 1, cached};
  if (!streams() || job.sources.strides[width_axis] != channels || job.targets.strides[width_axis] != channels) {
    if (width <= short_row) banding.images = std::min(joined_steps / width, job.box[0].size());
    return banding;
  }
  // Bands are prefetched if they follow each other, and two of them fit in L2.
  const Index row_floats = width * channels;
  const Index half_of_l2 = machine_.l2_bytes / 2 / Index{sizeof(float)};
  const Index rows = std::min(std::max(half_of_l2 / (5 * row_floats), least_rows), banding.rows);
  const bool in_order = job.targets.strides[height_axis] == row_floats && banding.strips == 1 &&
                        geometry_.axes[height_axis].dilation == 1;
  banding.memory = in_turns;
  if (slide_prefetches(slide_->size, slide_->stride, kind_ == Kind::weight_gradient) && in_order &&
      2 * rows * row_floats <= half_of_l2) {
    banding.rows = rows - rows % slide_->gap;
    banding.memory = prefetched;
  }
  return banding;
}

void Sweep::list_steps(const Job& job, Range strip, Index images, Index* step) const {
  const Index size = slide_->size;
  for (Index n = 0; n < images; ++n) {
    for (Index w = strip.begin; w < strip.end; ++w) {
      *step++ = n * job.targets.strides[0] + w * job.targets.strides[width_axis];
      for (Index k = 0; k < size; ++k) {
        const Index column = source_of(width_axis, job.box[width_axis].begin + w, transposed() ? size - 1 - k : k);
        *step++ = column < 0 ? no_offset
                             : n * job.sources.strides[0] +
                                   (column - job.reach[width_axis].begin) * job.sources.strides[width_axis];
      }
    }
  }
}

void Sweep::slide(const Job& job) const {
  const auto& [sources, reach, targets, box, weights, finish, channels, tables, adds] = job;
  const ConvAxis& width = geometry_.axes[width_axis];
  auto* const steps = reinterpret_cast<Index*>(tables);
  const Index size = slide_->size;
  const Index spacing = spacing_along(height_axis);
  const auto& kernels = kind_ == Kind::weight_gradient ? slide_->weight_gradient : slide_->forward;
  const Banding banding = banding_of(job);
  const bool prefetches = banding.memory == Banding::Memory::prefetched;
  // Going back, the same window slides with its taps reversed.
  SlideBand band{.steps = steps,
                 .overlapping = banding.images == 1 && width.dilation == 1 && width.stride == slide_->stride,
                 .run = box[width_axis].size() > 2 * cached_run && !prefetches ? cached_run : most_strip,
                 .weights = weights + (transposed() ? (size * size - 1) * lanes_ : 0),
                 .tap_stride = transposed() ? -lanes_ : lanes_,
                 .row_stride = spacing * targets.strides[height_axis],
                 .channels = channels.size()};
  const Index band_steps = box[width_axis].size() * ceil_div(channels.size(), lanes_);
  // From a band's first inner line to the first line that only the next band reads.
  const Index lines_ahead = banding.rows / slide_->gap + size / 2 / slide_->gap;

  for (Index i = 0; i < banding.strips; ++i) {
    const Range strip = even_part(box[width_axis].size(), banding.strips, i);
    list_steps(job, strip, banding.images, steps);
    for (Index n = 0; n < box[0].size(); n += banding.images) {
      band.step_count = std::min(banding.images, box[0].size() - n) * strip.size();
      for (Index d = 0; d < box[1].size(); ++d) {
        const Index plane = source_of(1, box[1].begin + d, 0);
        band.input = sources.data + n * sources.strides[0] + (plane - reach[1].begin) * sources.strides[1];
        for (Index phase = 0; phase < std::min(spacing, box[2].size()); ++phase) {
          for (Index h = phase, left = ceil_div(box[2].size() - phase, spacing); left > 0;) {
            Index rows = 1;
            band.lines.fill(no_offset);
            if (plane >= 0)
              rows = place_band(box[2].begin + h, left, banding.rows, reach[2].begin, sources.strides[2], band);
            const Index offset = n * targets.strides[0] + d * targets.strides[1] + h * targets.strides[2];
            band.output = targets.data + offset;
            band.finish = job.finish_at(offset);
            const Index middle = band.lines[static_cast<std::size_t>(size / 2)];
            band.later_input.first = nullptr;
            if (prefetches && middle != no_offset) {
              band.later_input = {band.input + middle + lines_ahead * band.line_stride,
                                  ceil_div(rows * band.line_stride, slide_->gap * band_steps)};
              band.later_output = {band.output + banding.rows * band.row_stride,
                                   ceil_div(rows * band.row_stride, band_steps)};
            }
            if (banding.memory == Banding::Memory::in_turns) band.run = slide_steps(rows);
            kernels[static_cast<std::size_t>(rows - 1)](band);
            h += rows * spacing;
            left -= rows;
          }
        }
      }
    }
  }
}

}  // namespace ranvier::detail::cpu
