// The part of a sweep that cuts a box into patches, for narrow groups with 3×3 taps.
#include <algorithm>

#include "cpu/plans/conv/sweep.hpp"

namespace ranvier::detail::cpu {

Index Sweep::groups_per_patch(const Machine& machine, const ConvGeometry& geometry, Kind kind) {
  const auto& [batch, depth, height, width] = geometry.axes;
  const bool transposed = kind == Kind::data_gradient;
  const Index targets = transposed ? geometry.input_channels : geometry.output_channels;
  const Index sources = transposed ? geometry.output_channels : geometry.input_channels;
  const Index lanes = tile_kernels(machine.isa).lanes;
  if (patch_kernels(machine.isa).most_rows == 0 || sources * targets <= 1 || sources > lanes || targets >= lanes)
    return 0;
  if (depth.kernel > 1 || height.kernel != patch_taps || width.kernel != patch_taps) return 0;
  if (transposed ? height.stride * width.stride > 1 : advance_of(height) != advance_of(width) || advance_of(width) > 2)
    return 0;
  // As many as two copies of the sources serve, if that fills the vector well enough.
  const Index groups = std::min(lanes / targets, (lanes - ceil_div(sources, 2)) / sources + 1);
  return 2 * groups * targets >= lanes + (groups == 1 ? 1 : 0) ? groups : 0;
}

bool Sweep::narrows() const {
  if (patch_groups_ == 0 || folds(geometry_, kind_)) return converts();
  return patch_kernels(machine_.isa).narrows_any_outputs || (vector_targets_ == lanes_ && channels_ % lanes_ == 0);
}

template <class Body>
void Sweep::for_each_patch_run(const Job& job, int axis, Range targets, Index most, const Body& body) const {
  const Index spacing = spacing_along(axis);
  const Index advance = advance_of(geometry_.axes[axis]);
  // Going back, it is in descending order that targets read their sources in the order of the taps.
  const Index step = transposed() ? -spacing : spacing;
  for (Index start = targets.begin; start < std::min(targets.end, targets.begin + spacing); ++start) {
    const Index count = ceil_div(targets.end - start, spacing);
    const Index runs = ceil_div(count, most);
    for (Index i = 0; i < runs; ++i) {
      const Range part = even_part(count, runs, i);
      const Index first = start + (transposed() ? part.end - 1 : part.begin) * spacing;
      PatchRun run{(first - job.box[axis].begin) * job.targets.strides[axis], part.size(), {}};
      for (Index j = 0; j < (run.count - 1) * advance + patch_taps; ++j) {
        const Index target = std::min(advance == 1 ? j : j / 2, run.count - 1);
        const Index source = source_of(axis, first + target * step, j - target * advance);
        run.sources[static_cast<std::size_t>(j)] =
            source < 0 ? no_offset : (source - job.reach[axis].begin) * job.sources.strides[axis];
      }
      body(run);
    }
  }
}

void Sweep::run_patches(const Job& job, Index offset, std::span<const PatchRun> runs, Index rows, Patch& patch) const {
  const PatchKernels& kernels = patch_kernels(machine_.isa);
  const auto& by_rows = (kind_ == Kind::weight_gradient
                             ? kernels.weight_gradient
                             : kernels.forward)[static_cast<std::size_t>(advance_of(geometry_.axes[width_axis]) - 1)];
  const auto& by_columns = by_rows[static_cast<std::size_t>(rows - 1)];
  const Finish finish = job.finish_at(0);
  patch.output = job.targets.data;
  patch.addend = finish.addend;
  patch.relu = finish.relu;
  patch.weights = job.weights;
  patch.inputs = patch_groups_ * group_sources_;
  for (Index channel = 0; channel < job.channels.size(); channel += vector_targets_) {
    patch.outputs = std::min(vector_targets_, job.channels.size() - channel);
    if (patch.outputs < vector_targets_) patch.inputs = patch.outputs / group_targets_ * group_sources_;
    patch.bias = finish.shifted(channel, 0).bias;
    for (const PatchRun& run : runs) {
      patch.columns = &run.sources;
      patch.offset = offset + run.target + channel;
      by_columns[static_cast<std::size_t>(run.count - 1)](patch);
    }
    patch.input += patch.inputs;
    patch.weights += group_sources_ * patch_taps * patch_taps * lanes_;
  }
}

void Sweep::sweep_patches(const Job& job) const {
  const auto& [sources, reach, targets, box, weights, channels, tables, adds] = job;
  const ConvAxis& height = geometry_.axes[height_axis];
  const Index direction = transposed() ? -1 : 1;
  Patch patch{.rounds = group_sources_,
              .rounds_per_copy = lanes_ - (patch_groups_ - 1) * group_sources_,
              .permutations = permutations_.data(),
              .row_stride = direction * spacing_along(height_axis) * targets.strides[height_axis],
              .column_stride = direction * spacing_along(width_axis) * targets.strides[width_axis]};
  const Index most_rows = patch_kernels(machine_.isa).most_rows;
  const Index width = box[width_axis].size();
  const Index strips = ceil_div(width, most_strip);
  const Index source_row = height.stride * sources.strides[height_axis];
  const Index target_row = targets.strides[height_axis];
  // The next band is prefetched if it is all of a piece, and fits in L2 beside this one.
  const bool prefetches = streams() && !narrow_ && height.dilation == 1 && strips == 1 &&
                          target_row == width * channels.size() && source_row > 0 &&
                          3 * most_rows * (source_row + target_row) * Index{sizeof(float)} <= 2 * machine_.l2_bytes;

  auto* const runs = reinterpret_cast<PatchRun*>(tables);
  for (Index i = 0; i < strips; ++i) {
    const Range strip = even_part(width, strips, i);
    PatchRun* end = runs;
    for_each_patch_run(job, width_axis, {box[width_axis].begin + strip.begin, box[width_axis].begin + strip.end},
                       most_patch_size, [&](const PatchRun& run) { *end++ = run; });
    const Index rounds = (end - runs) * ceil_div(channels.size(), vector_targets_) * group_sources_;
    for (Index n = 0; n < box[0].size(); ++n) {
      for (Index d = 0; d < box[1].size(); ++d) {
        const Index plane = source_of(1, box[1].begin + d, 0);
        for_each_patch_run(job, height_axis, box[height_axis], most_rows, [&](const PatchRun& band) {
          const Index offset = n * targets.strides[0] + d * targets.strides[1] + band.target;
          patch.input = sources.data.as() + n * sources.strides[0] + (plane - reach[1].begin) * sources.strides[1];
          patch.lines = band.sources;
          if (plane < 0) patch.lines.fill(no_offset);
          patch.later = {};
          if (prefetches && patch.lines[1] != no_offset) {
            // Going back, the band's first row is its lowest.
            const Index ahead = transposed() ? 1 : band.count;
            patch.later = {{{patch.input + patch.lines[1] + ahead * source_row + (height.stride == 1 ? source_row : 0),
                             ceil_div(band.count * source_row, rounds * line_floats)},
                            {targets.data.as() + offset + ahead * target_row,
                             ceil_div(band.count * target_row, rounds * line_floats)}}};
          }
          run_patches(job, offset, {runs, end}, band.count, patch);
        });
      }
    }
  }
}

}  // namespace ranvier::detail::cpu
