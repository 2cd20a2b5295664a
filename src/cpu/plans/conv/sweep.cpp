#include "cpu/plans/conv/sweep.hpp"

#include <algorithm>
#include <numeric>

namespace ranvier::detail::cpu {
namespace {

constexpr Index tile = channelwise_tile;

/// The share of L1 that the rows under a strip may take.
Index l1_floats(const Machine& machine) { return machine.l1_bytes / Index{sizeof(float)} * 3 / 4; }

}  // namespace

const char* Sweep::obstacle(const Machine& machine, const ConvGeometry& geometry, Kind kind) {
  const Index lanes = tile_kernels(machine.isa).lanes;
  const bool transposed = kind == Kind::data_gradient;
  const Index targets = transposed ? geometry.input_channels : geometry.output_channels;
  const Index sources = transposed ? geometry.output_channels : geometry.input_channels;
  if (geometry.groups == 1) return "there is one group";
  if (groups_per_patch(machine, geometry, kind) > 0) return nullptr;
  if (sources == 0 || sources > (targets == 1 ? line_floats : targets) || (targets > 1 && lanes % (2 * targets) != 0))
    return "whole groups do not share a vector";
  return nullptr;
}

Sweep::Sweep(const Machine& machine, const ConvGeometry& geometry, Kind kind, const Image& source, const Image& target)
    : machine_(machine),
      geometry_(geometry),
      kind_(kind),
      source_(source),
      target_(target),
      narrow_(source.narrow() || target.narrow()),
      lanes_(tile_kernels(machine.isa).lanes),
      unit_lanes_(narrow_ ? 2 * line_floats : line_floats),
      group_sources_(transposed() ? geometry.output_channels : geometry.input_channels),
      group_targets_(transposed() ? geometry.input_channels : geometry.output_channels),
      channels_(geometry.groups * group_targets_),
      patch_groups_(groups_per_patch(machine, geometry, kind)),
      vector_targets_(patch_groups_ > 0 ? patch_groups_ * group_targets_ : lanes_),
      unit_targets_(unit_lanes_ / lanes_ * vector_targets_) {
  if (permutes() || patch_groups_ > 0) {
    permutations_.resize(static_cast<std::size_t>(group_sources_ * lanes_));
    for (Index c = 0; c < group_sources_; ++c) {
      for (Index lane = 0, from = c; lane < vector_targets_; lane += group_targets_, from += group_sources_)
        std::fill_n(permutations_.begin() + c * lanes_ + lane, group_targets_, static_cast<std::int32_t>(from));
    }
  }
  if (group_sources_ * group_targets_ == 1) slide_ = slide_variant();
  if (slide_) cascade_ = cascade_variant();
}

Box Sweep::sources_of(const Box& targets) const {
  Box box;
  for (int axis = 0; axis < pixel_axes; ++axis) {
    box[axis] =
        (transposed() ? outputs_reaching : inputs_reached)(geometry_.axes[axis], targets[axis], geometry_.border);
  }
  return box;
}

PerAxis Sweep::most_sources(const PerAxis& targets) const {
  PerAxis sizes;
  for (int axis = 0; axis < pixel_axes; ++axis) {
    sizes[axis] = (transposed() ? most_outputs_reaching : most_inputs_reached)(geometry_.axes[axis], targets[axis],
                                                                               geometry_.border);
  }
  return sizes;
}

Sweep::AnyPixels Sweep::read(const Image& image, const void* tensor, const Box& box, Range channels,
                             float* buffer) const {
  if (!stages(image)) return {image.at(tensor, image.offset(box, channels.begin)), image.strides};
  const Pixels copy = image.read(tensor, box, channels, buffer, transpose_kernels(machine_.isa));
  return {copy.data, copy.strides};
}

Sweep::AnyPixels Sweep::read_sources(const void* tensor, const Box& targets, Range channels, float* buffer) const {
  const Box box = sources_of(targets);
  const Range sources{channels.begin / group_targets_ * group_sources_, channels.end / group_targets_ * group_sources_};
  if (std::ranges::any_of(box, &Range::empty)) return {source_.at(tensor), {}};
  if (!sorts_sources()) return read(source_, tensor, box, sources, buffer);
  const TransposeKernels& copies = transpose_kernels(machine_.isa);
  const Index pitch = plane_pitch(channels.size());
  const AnyPixels sorted{buffer, dense_strides(sizes_of(box), group_sources_ * pitch)};
  Image plane = source_;
  plane.channel_stride *= group_sources_;
  for (Index c = 0; c < group_sources_; ++c) {
    plane.staged(sizes_of(box), channels.size(), sorted.strides)
        .copy_in(source_.at(tensor, source_.offset(box, sources.begin + c)), buffer + c * pitch, copies);
  }
  return sorted;
}

Index Sweep::source_buffer_floats(const PerAxis& targets, Index units) const {
  if (!stages_sources()) return 0;
  const Index channels = units * unit_targets_;
  if (!sorts_sources()) return source_.buffer_floats(most_sources(targets), channels / group_targets_ * group_sources_);
  return checked_multiply(volume(most_sources(targets)), group_sources_ * plane_pitch(channels));
}

Index Sweep::most_units() const {
  // Whole pixels stream from memory fastest, but a large kernel is better off with its sources and weights in L1.
  constexpr Index small_kernel = 25;
  if (patch_groups_ > 0 || geometry_.taps() * group_sources_ <= small_kernel) return units();
  const Index pixels = volume(most_sources({1, 1, 1, tile})) + tile;
  return std::max<Index>(l1_floats(machine_) / (pixels * unit_lanes_ + unit_floats()), narrow_ ? 2 : 4);
}

double Sweep::cycles_per_unit() const {
  const double sources = static_cast<double>(geometry_.product(transposed() ? &ConvAxis::output : &ConvAxis::input)) /
                         static_cast<double>(std::max<Index>(volume(target_sizes()), 1));
  // The products, and the lines of targets and sources, from L2 or from beyond it.
  return static_cast<double>(unit_floats()) * std::min(sources, 1.0) * 0.6 / static_cast<double>(lanes_) +
         (streams() ? 10 : 3) * (1 + sources);
}

const ChannelwiseKernels::Variant& Sweep::variant_for(Index taps, Index stride) const {
  const ChannelwiseKernels::Variant* best = nullptr;
  Index fewest = INT64_MAX;
  for (const ChannelwiseKernels::Variant& variant : channelwise_kernels(machine_.isa).variants) {
    if (variant.permutes != permutes()) continue;
    const Index chunks = variant.stride == stride && taps >= variant.width ? taps / variant.width : 0;
    const Index loads = chunks * ((tile - 1) * stride + variant.width) + (taps - chunks * variant.width) * tile;
    if (loads < fewest) {
      best = &variant;
      fewest = loads;
    }
  }
  return *best;  // NOLINT(clang-analyzer-core.uninitialized.UndefReturn): every target has variants of both kinds.
}

Index Sweep::table_bytes() const {
  if (patch_groups_ > 0) return most_strip * Index{sizeof(PatchRun)};
  // At worst each target is a run of its own.
  if (cascade_)
    return std::max(std::min(most_strip, target_sizes()[width_axis]) * slide_->size, cascade_run) *
           Index{sizeof(CascadeStep)};
  if (slide_) return most_strip * (slide_->size + 1) * Index{sizeof(Index)};
  // At worst each target is a pass and a tile of its own, and each tap a single.
  const Index targets = std::min(most_strip, target_sizes()[width_axis]);
  const Index taps = geometry_.axes[width_axis].kernel;
  return geometry_.taps() / taps * group_sources_ * Index{sizeof(ChannelwiseLine)} +
         targets * Index{sizeof(Pass) + sizeof(ChannelwiseTile)} +
         checked_multiply(targets * tile * Index{sizeof(Index)}, taps);
}

void Sweep::add_passes(Range strip, Index first_target, Index first_source, const AnyPixels& sources,
                       const BoxTarget& targets, Tables& tables) const {
  const ConvAxis& along = geometry_.axes[width_axis];
  const Index common = std::gcd(along.stride, along.dilation);
  // Targets a period apart use the same taps. Their sources advance by `advance`, and by `reach` from tap to tap.
  const Index period = transposed() ? along.stride : 1;
  const Index advance = transposed() ? 1 : along.stride / common;
  const Index reach = along.dilation / common;
  const Index tap_step = transposed() ? -along.stride / common : 1;
  const Index source_step = transposed() ? reach : along.dilation;
  const Index source_count = transposed() ? along.output : along.input;
  const Border border = transposed() ? Border::zeros : geometry_.border;
  // Under a dilation, it is targets `reach` periods apart that share their sources.
  const bool shares = advance <= 2 && (reach == 1 || 3 * reach * period <= strip.size());
  const Index spacing = period * (shares ? reach : 1);
  const Index target_advance = transposed() ? spacing / period : spacing * along.stride;

  for (Index start = strip.begin; start < std::min(strip.end, strip.begin + spacing); ++start) {
    Index first_tap = transposed() ? along.kernel - 1 : 0;
    while (transposed() && first_tap >= 0 && (start - along.position(0, first_tap)) % along.stride != 0) --first_tap;
    const Index taps = !transposed() ? along.kernel : first_tap < 0 ? 0 : first_tap / -tap_step + 1;
    const Index origin =
        transposed() ? (start - along.position(0, first_tap)) / along.stride : along.position(start, 0);
    const ChannelwiseKernels::Variant& variant = variant_for(taps, shares ? advance : 0);
    const Index chunks = shares && variant.stride == advance ? taps / variant.width : 0;
    const Index count = ceil_div(strip.end - start, spacing);
    const Index tiles = ceil_div(count, tile);
    *tables.passes++ = {kind_ == Kind::weight_gradient ? variant.weight_gradient : variant.forward,
                        {tables.tiles, tiles, tables.columns, chunks, taps - chunks * variant.width,
                         first_tap * group_sources_ * lanes_, tap_step * group_sources_ * lanes_,
                         spacing * targets.strides[width_axis]}};

    const auto add_columns = [&](Index position, Index step, Index used, Index room) {
      for (Index j = 0; j < room; ++j, position += step) {
        const Index source = j < used ? border_source(position, source_count, border) : -1;
        *tables.columns++ = source < 0 ? no_offset : (source - first_source) * sources.strides[width_axis];
      }
    };
    for (Index i = 0; i < tiles; ++i) {
      const Range part = even_part(count, tiles, i);
      *tables.tiles++ = {(start + part.begin * spacing - first_target) * targets.strides[width_axis], part.size()};
      const Index position = origin + part.begin * target_advance;
      Index tap = 0;
      for (; tap < chunks * variant.width; tap += variant.width) {
        add_columns(position + tap * source_step, source_step, (part.size() - 1) * advance + variant.width,
                    (tile - 1) * advance + variant.width);
      }
      for (; tap < taps; ++tap) add_columns(position + tap * source_step, target_advance, part.size(), tile);
    }
  }
}

void Sweep::run(const AnyPixels& sources, const BoxTarget& targets, float* weights, const Box& box, Range channels,
                std::byte* tables) const {
  const Job job{sources, sources_of(box), targets, box, weights, channels, tables};
  if (cascade_) return cascade(job);
  fold(job, folds(geometry_, kind_) ? 1 : pixel_axes);
}

void Sweep::fold(const Job& job, int axis) const {
  if (axis == pixel_axes) return slide_ ? slide(job) : patch_groups_ > 0 ? sweep_patches(job) : sweep_tiles(job);
  fold(job, axis + 1);
  const ConvAxis& along = geometry_.axes[axis];
  const Index end = along.position(along.output - 1, along.kernel - 1) + 1;
  for (const Range padding : {Range{-along.padding, std::min<Index>(end, 0)}, Range{along.input, end}}) {
    for (Index position = padding.begin; position < padding.end; ++position) {
      const Index target = border_source(position, along.input, geometry_.border) - job.box[axis].begin;
      if (target < 0 || target >= job.box[axis].size()) continue;
      Job rim = job;
      rim.box[axis] = {position, position + 1};
      rim.targets.data += target * job.targets.strides[axis];
      rim.adds = true;
      fold(rim, axis + 1);
    }
  }
}

void Sweep::sweep_tiles(const Job& job) const {
  const auto& [batch, depth, height, width] = geometry_.axes;
  const auto& [sources, reach, targets, box, weights, channels, tables, adds] = job;
  const Index room = std::min(most_strip, target_sizes()[width_axis]);
  auto* const lines = reinterpret_cast<ChannelwiseLine*>(tables);
  auto* const passes = reinterpret_cast<Pass*>(lines + depth.kernel * height.kernel * group_sources_);
  auto* const tiles = reinterpret_cast<ChannelwiseTile*>(passes + room);
  const Index tap_floats = group_sources_ * lanes_;
  const Index plane_step = sorts_sources() ? plane_pitch(channels.size()) : 0;
  ChannelwiseRow row{.input = sources.data.as(),
                     .weights = weights,
                     .output = nullptr,
                     .lines = lines,
                     .line_count = 0,
                     .channels = channels.size(),
                     .weight_stride = geometry_.taps() * tap_floats,
                     .vector_inputs = sorts_sources() ? lanes_ : lanes_ / group_targets_ * group_sources_,
                     .last_inputs = ((channels.size() - 1) % lanes_ + 1) / group_targets_ * group_sources_,
                     .finish = {}};

  // Strips are narrow enough for the rows of sources that one row of targets read to be in L1 for the next.
  const Index column_floats = (depth.kernel * height.kernel * (transposed() ? 1 : width.stride) + 1) * channels.size();
  const Index most_width = box[2].size() == 1
                               ? most_strip
                               : std::clamp(l1_floats(machine_) / column_floats / tile * tile, 2 * tile, most_strip);
  const Index strips = ceil_div(box[width_axis].size(), most_width);
  for (Index i = 0; i < strips; ++i) {
    const Range strip = even_part(box[width_axis].size(), strips, i);
    Tables left{passes, tiles, reinterpret_cast<Index*>(tiles + room)};
    add_passes({box[width_axis].begin + strip.begin, box[width_axis].begin + strip.end}, box[width_axis].begin,
               reach[width_axis].begin, sources, targets, left);
    for (Index n = 0; n < box[0].size(); ++n) {
      for (Index d = 0; d < box[1].size(); ++d) {
        for (Index h = 0; h < box[2].size(); ++h) {
          row.line_count = 0;
          for (Index kd = 0; kd < depth.kernel; ++kd) {
            const Index plane = source_of(1, box[1].begin + d, kd);
            for (Index kh = 0; kh < height.kernel && plane >= 0; ++kh) {
              const Index line = source_of(2, box[2].begin + h, kh);
              const Index offset = n * sources.strides[0] + (plane - reach[1].begin) * sources.strides[1] +
                                   (line - reach[2].begin) * sources.strides[2];
              for (Index c = 0; c < group_sources_ && line >= 0; ++c) {
                lines[row.line_count++] = {offset + c * plane_step,
                                           (kd * height.kernel + kh) * width.kernel * tap_floats + c * lanes_,
                                           permutes() ? permutations_.data() + c * lanes_ : nullptr};
              }
            }
          }
          const Index offset = n * targets.strides[0] + d * targets.strides[1] + h * targets.strides[2];
          row.output = targets.data.as() + offset;
          row.finish = job.finish_at(offset);
          for (const Pass* pass = passes; pass != left.passes; ++pass) pass->kernel(row, pass->tiles);
        }
      }
    }
  }
}

}  // namespace ranvier::detail::cpu
