// The part of a sweep that cuts a box into bands of rows for the sliding and the cascading kernels.
#include <algorithm>

#include "cpu/plans/conv/sweep.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Each row of a band is one chain of multiply-adds, so a lower band takes about as long as one of this height.
constexpr Index latent_rows = 5;

/// Loading and storing the taps costs about as much as two steps. So short rows are joined across images, to make up
/// this many steps, and long ones are taken in runs of `cached_run`, which stay in L1 for the next vector.
constexpr Index short_row = 5;
constexpr Index joined_steps = 48;
constexpr Index cached_run = 12;
/// Fewer rows leave a band more addresses to work out than products.
constexpr Index least_rows = 4;
/// Half of a usual last-level cache. It decides the order of a sum, so it cannot follow the threads.
constexpr Index most_swept_in_cache = Index{4} << 20;

/// Fills a table with its first `count` steps for one image after another, all as one run. At the end of a run the
/// kernels hold no sum that has been added to, so another can follow it.
void join_images(std::span<CascadeStep> steps, Index count, Index source_stride, Index target_stride) {
  const auto before = static_cast<std::size_t>(count);
  for (std::size_t i = before; i < steps.size(); ++i) {
    steps[i - before].ends_run = false;
    steps[i] = steps[i - before];
    for (Index& offset : steps[i].inputs) offset += offset == no_offset ? 0 : source_stride;
    for (Index& offset : steps[i].outputs) offset += offset == no_offset ? 0 : target_stride;
  }
}

}  // namespace

const SlideKernels::Variant* Sweep::slide_variant() const {
  const auto& [batch, depth, height, width] = geometry_.axes;
  if (depth.kernel > 1 || height.kernel != width.kernel) return nullptr;
  // The largest kernel needs tall bands, which a staged box does not have.
  const bool tall = !narrow_ && source_.channel_stride == 1 && target_.channel_stride == 1 && height.dilation == 1 &&
                    geometry_.border == Border::zeros && target_sizes()[height_axis] >= latent_rows;
  if (height.kernel > most_ragged_slide_size && (!tall || channels_ % lanes_ != 0)) return nullptr;
  const Index stride = advance_of(height);
  for (const SlideKernels::Variant& variant : slide_kernels(machine_.isa).variants) {
    if (variant.size == height.kernel && variant.stride == (transposed() ? 1 : stride) &&
        variant.gap == (transposed() ? stride : 1))
      return &variant;
  }
  return nullptr;
}

Index Sweep::tensor_elements() const {
  return geometry_.groups * (geometry_.product(&ConvAxis::input) * geometry_.input_channels +
                             geometry_.product(&ConvAxis::output) * geometry_.output_channels);
}

bool Sweep::streams() const {
  return !cached_ && (slide_ || patch_groups_ > 0) && tensor_elements() * (narrow_ ? 2 : 4) > 3 * machine_.l2_bytes;
}

Index Sweep::place_band(Index first_row, Index rows, Index most, Index first_source, Index source_stride,
                        BandLines& lines) const {
  const ConvAxis& height = geometry_.axes[height_axis];
  const int middle = slide_->size / 2;
  const Index line_step = transposed() ? height.dilation * slide_->gap / height.stride : height.dilation;
  const Index first_inner =
      transposed() ? source_of(height_axis, first_row, middle) : height.position(first_row, middle);
  const Index sources = transposed() ? height.output : height.input;
  const Index inner_lines = first_inner < 0 ? 0 : ceil_div(sources - first_inner, line_step);

  // The rows whose inner lines are inside the image, in bands of even height.
  rows = std::min(rows, slide_->gap == 2 ? 2 * inner_lines : ceil_div(inner_lines, slide_->stride));
  // Narrow results are rounded two rows at a time.
  const bool pairs = cascade_ && target_.narrow() && kind_ != Kind::weight_gradient && (rows | most) % 2 == 0;
  if (rows > most) rows = round_up(ceil_div(rows, ceil_div(rows, most)), pairs ? 2 : slide_->gap);
  rows = std::max<Index>(slide_->gap == 2 ? rows / 2 * 2 : rows, 1);

  const Index last_row = first_row + (rows - 1) * spacing_along(height_axis);
  for (int k = 0; k < slide_->size; ++k) {
    const Index line = source_of(height_axis, k <= middle ? first_row : last_row, transposed() ? 2 * middle - k : k);
    lines.offsets[static_cast<std::size_t>(k)] = line < 0 ? no_offset : (line - first_source) * source_stride;
  }
  lines.stride = line_step * source_stride;
  return rows;
}

template <class Body>
void Sweep::for_each_band(const Job& job, Index image, Index most_rows, BandLines& lines, const Body& body) const {
  const auto& [sources, reach, targets, box, weights, channels, tables, adds] = job;
  const Index spacing = spacing_along(height_axis);
  for (Index d = 0; d < box[1].size(); ++d) {
    const Index plane = source_of(1, box[1].begin + d, 0);
    const Index source = image * sources.strides[0] + (plane - reach[1].begin) * sources.strides[1];
    for (Index phase = 0; phase < std::min(spacing, box[2].size()); ++phase) {
      for (Index h = phase, left = ceil_div(box[2].size() - phase, spacing); left > 0;) {
        Index rows = 1;
        lines.offsets.fill(no_offset);
        if (plane >= 0) rows = place_band(box[2].begin + h, left, most_rows, reach[2].begin, sources.strides[2], lines);
        body(source, image * targets.strides[0] + d * targets.strides[1] + h * targets.strides[2], rows);
        h += rows * spacing;
        left -= rows;
      }
    }
  }
}

Sweep::Banding Sweep::banding_of(const Job& job) const {
  using enum Banding::Memory;
  const Index width = job.box[width_axis].size();
  const Index channels = job.channels.size();
  Banding banding{ceil_div(width, most_strip), slide_->most_rows, 1, cached};
  if (!streams() || narrow_ || job.sources.strides[width_axis] != channels ||
      job.targets.strides[width_axis] != channels) {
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
  const auto& [sources, reach, targets, box, weights, channels, tables, adds] = job;
  const ConvAxis& width = geometry_.axes[width_axis];
  auto* const steps = reinterpret_cast<Index*>(tables);
  const Index size = slide_->size;
  const Index spacing = spacing_along(height_axis);
  const auto& kernels = kind_ == Kind::weight_gradient ? slide_->weight_gradient : slide_->forward;
  const Banding banding = banding_of(job);
  const bool prefetches = banding.memory == Banding::Memory::prefetched;
  // With AVX2 a longer turn saves only loading the taps, and pixel after pixel comes from memory nearly twice as fast.
  const bool single_steps = lanes_ == 8 && tensor_elements() > most_swept_in_cache;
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
      for_each_band(job, n, banding.rows, band.lines, [&](Index source, Index target, Index rows) {
        band.input = sources.data.as() + source;
        band.output = targets.data.as() + target;
        band.finish = job.finish_at(target);
        const Index middle = band.lines.offsets[static_cast<std::size_t>(size / 2)];
        band.later_input.first = nullptr;
        if (prefetches && middle != no_offset) {
          band.later_input = {band.input + middle + lines_ahead * band.lines.stride,
                              ceil_div(rows * band.lines.stride, slide_->gap * band_steps)};
          band.later_output = {band.output + banding.rows * band.row_stride,
                               ceil_div(rows * band.row_stride, band_steps)};
        }
        if (banding.memory == Banding::Memory::in_turns) band.run = single_steps ? 1 : slide_steps(rows);
        kernels[static_cast<std::size_t>(rows - 1)](band);
      });
    }
  }
}

const CascadeKernels::Variant* Sweep::cascade_variant() const {
  // With wide vectors they are faster for f32 too, where the sliding kernels load each input for five columns of taps.
  const bool faster =
      slide_->size > 3 && lanes_ >= 16 && kind_ == Kind::forward && geometry_.axes[width_axis].output > short_row;
  if (slide_->size > most_ragged_slide_size || (!narrow_ && !faster)) return nullptr;
  // An image one pixel wide takes several steps, which for a batch of them cost more than staging does.
  if (geometry_.axes[width_axis].output == 1 && geometry_.axes[0].output > 2) return nullptr;
  const CascadeKernels& kernels = cascade_kernels(machine_.isa);
  if (folds(geometry_, kind_) || channels_ % kernels.channel_step != 0 ||
      advance_of(geometry_.axes[width_axis]) != advance_of(geometry_.axes[height_axis]))
    return nullptr;
  return &kernels.variants[static_cast<std::size_t>(slide_ - slide_kernels(machine_.isa).variants.data())];
}

double Sweep::band_excess(Index pixels) const {
  if (!cascade_ && (!slide_ || slide_->size <= most_ragged_slide_size)) return 1;
  const PerAxis sizes = target_sizes();
  const Index rows =
      std::clamp<Index>(pixels / std::max<Index>(sizes[width_axis], 1), 1, std::max<Index>(sizes[height_axis], 1));
  if (!cascade_) return static_cast<double>(std::max(rows, latent_rows)) / static_cast<double>(rows);
  // A band reads and widens the lines around it whatever its height, which is worth about this many rows.
  const double rim_rows = 0.75 * (slide_->size - 1);
  const double height = static_cast<double>(rows) / static_cast<double>(ceil_div(rows, cascade_->most_rows));
  return (1 + rim_rows / height) / (1 + rim_rows / cascade_->most_rows);
}

CascadeStep* Sweep::list_run(const Job& job, Index first, Index count, CascadeStep* steps) const {
  const ConvAxis& width = geometry_.axes[width_axis];
  const int size = slide_->size;
  const int gap = slide_->gap;
  const int shift = slide_->stride - 1;
  const int carried = ((size + shift) >> shift) - gap;
  const Index spacing = spacing_along(width_axis);
  const Index column = job.box[width_axis].begin + first;
  const auto in_run = [&](Index t) { return t >= 0 && t < count; };

  CascadeStep* step = steps;
  // The output whose first tap a step reads. With a gap, every other one has no source there.
  Index newest = gap == 2 && (column - width.position(0, size - 1)) % width.stride != 0 ? 1 : 0;
  for (bool done = false; !done; newest += gap) {
    done = newest - carried >= count - 1;
    *step = {{no_offset, no_offset}, {no_offset, no_offset}, 0, false};
    for (int k = 0; k < size; ++k) {
      const Index t = newest - (k >> shift);
      if (!in_run(t)) continue;
      Index& input = step->inputs[static_cast<std::size_t>(k & shift)];
      if (input == no_offset) {
        const Index source = source_of(width_axis, column + t * spacing, transposed() ? size - 1 - k : k);
        if (source < 0) continue;
        input = (source - job.reach[width_axis].begin) * job.sources.strides[width_axis];
      }
      step->taps |= 1U << k;
    }
    for (int i = 0; i < gap; ++i) {
      const Index t = kind_ == Kind::weight_gradient ? newest : newest - carried - i;
      if (in_run(t))
        step->outputs[static_cast<std::size_t>(i)] = (first + t * spacing) * job.targets.strides[width_axis];
    }
    if (step->taps != 0 || step->outputs[0] != no_offset || step != steps || newest >= carried) ++step;
  }
  // The weight gradient has nothing to store, and so ends with its last product.
  while (kind_ == Kind::weight_gradient && step - steps > 1 && step[-1].taps == 0) --step;
  step[-1].ends_run = true;
  return step;
}

CascadeStep* Sweep::list_runs(const Job& job, Range strip, CascadeStep* steps) const {
  const Index spacing = spacing_along(width_axis);
  for (Index phase = 0; phase < std::min(spacing, strip.size()); ++phase) {
    const Index count = spacing == 1 ? strip.size() : ceil_div(strip.size() - phase, spacing);
    const Index runs = ceil_div(count * slide_->stride, cascade_run) / slide_->gap;
    if (runs <= 1) steps = list_run(job, strip.begin + phase, count, steps);
    for (Index run = 0; runs > 1 && run < runs; ++run) {
      const Range part = even_part(count, runs, run);
      steps = list_run(job, strip.begin + phase + part.begin * spacing, part.size(), steps);
    }
  }
  return steps;
}

void Sweep::cascade(Job job) const {
  const AnyFloats sources = job.sources.data;
  const BoxTarget& targets = job.targets;
  for (Index& stride : job.sources.strides) stride *= sources.element_bytes();
  for (Index& stride : job.targets.strides) stride *= targets.data.element_bytes();
  const Index size = slide_->size;
  const Index columns = job.box[width_axis].size();
  const Index channels = job.channels.size();
  const Index strips = ceil_div(columns, most_strip);
  const auto& kernels = kind_ == Kind::weight_gradient ? cascade_->weight_gradient : cascade_->forward;
  auto* const steps = reinterpret_cast<CascadeStep*>(job.tables);
  const Index line_bytes = job.sources.strides[height_axis];
  const Index row_bytes = job.targets.strides[height_axis];
  CascadeBand band{.steps = steps,
                   .weights = job.weights,
                   .row_stride = spacing_along(height_axis) * row_bytes,
                   .channels = channels,
                   .bias = targets.bias,
                   .relu = targets.relu};
  // A band is prefetched if it is all of a piece, and fits in L2 beside the one before.
  const bool prefetches = streams() && strips == 1 && geometry_.axes[height_axis].dilation == 1 && line_bytes > 0 &&
                          job.sources.strides[width_axis] == channels * sources.element_bytes() &&
                          row_bytes == columns * channels * targets.data.element_bytes() &&
                          3 * cascade_->most_rows * (slide_->stride * line_bytes + row_bytes) <= 2 * machine_.l2_bytes;

  for (Index i = 0; i < strips; ++i) {
    const Index count = list_runs(job, strips == 1 ? Range{0, columns} : even_part(columns, strips, i), steps) - steps;
    const Index images =
        prefetches || job.box[0].size() == 1 ? 1 : std::clamp<Index>(cascade_run / count, 1, job.box[0].size());
    join_images({steps, static_cast<std::size_t>(images * count)}, count, job.sources.strides[0],
                job.targets.strides[0]);
    const Index band_steps = count * ceil_div(channels, lanes_);
    for (Index n = 0; n < job.box[0].size(); n += images) {
      CascadeStep* const end = steps + std::min(images, job.box[0].size() - n) * count;
      end[-1].ends_run = true;
      band.steps_end = end;
      for_each_band(job, n, cascade_->most_rows, band.lines, [&](Index source, Index target, Index rows) {
        const std::byte* const input = sources.as<std::byte>() + source;
        const std::byte* const output = targets.data.as<std::byte>() + target;
        band.input = {input, sources.dtype()};
        band.output = {output, targets.data.dtype()};
        if (targets.addend) band.addend = targets.addend.as<std::byte>() + target;
        const Index middle = band.lines.offsets[static_cast<std::size_t>(size / 2)];
        band.later = {};
        if (prefetches && middle != no_offset) {
          const Index lines = ceil_div(rows * slide_->stride, slide_->gap);
          const Index first_new = lines + size / 2 / slide_->gap - (slide_->stride - 1);
          band.later = {{{input + middle + first_new * line_bytes, ceil_div(lines * line_bytes, band_steps)},
                         {output + rows * row_bytes, ceil_div(rows * row_bytes, band_steps)}}};
        }
        kernels[static_cast<std::size_t>(rows - 1)](band);
      });
    }
  }
}

}  // namespace ranvier::detail::cpu
