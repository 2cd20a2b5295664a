#include "cpu/plans/conv/plane_sweep.hpp"

namespace ranvier::detail::cpu {
namespace {

/// A band loads the lines at its ends that its neighbours load too, which at this height is an eighth more for 3×3.
constexpr Index least_band_rows = 16;
/// A table of masks takes about as long as a plane.
constexpr Index least_flat_planes = 8;

}  // namespace

PlaneSweep::PlaneSweep(const Machine& machine, const ConvGeometry& geometry, const Image& source, const Image& target,
                       bool stages_targets, Kind kind, const Filter& filter)
    : geometry_(geometry),
      source_(source),
      target_(target),
      stages_targets_(stages_targets),
      kind_(kind),
      copies_(&transpose_kernels(machine.isa)),
      lanes_(tile_kernels(machine.isa).lanes),
      sources_(sizes_of(geometry, spreads() ? &ConvAxis::output : &ConvAxis::input)),
      targets_(sizes_of(geometry, spreads() ? &ConvAxis::input : &ConvAxis::output)) {
  const auto& [batch, depth, height, width] = geometry_.axes;
  if (geometry.border != Border::zeros && !spreads() && width.padding >= 0 && source.strides[width_axis] == 1) {
    padded_.emplace(geometry, source, *copies_);
    geometry_ = PaddedPlanes::unpadded(geometry);
    sources_ = sizes_of(geometry_, &ConvAxis::input);
  }
  line_stride_ = stages_sources() ? sources_[width_axis] : source.strides[2];
  row_stride_ = stages_targets ? targets_[width_axis] : target.strides[2];
  const bool staged = stages_sources() || stages_targets;
  for (const PlaneSlideKernels::Variant& variant : plane_slide_kernels(machine.isa).variants) {
    const auto suits = [&](const ConvAxis& axis) {
      return axis.kernel == variant.size && axis.stride == variant.stride && (axis.stride == 1 || axis.dilation == 1);
    };
    if (suits(height) && suits(width)) variant_ = &variant;
  }
  const Index floats = height.input * width.input + height.output * width.output;
  if (variant_) choose_walk(filter);
  const Index l2_floats = machine.l2_bytes / Index{sizeof(float)};
  const Index room = machine.l1_bytes / Index{sizeof(float)} * 2 / 3;
  if (walk_ == Walk::flat) {
    // They are passed over once, and only an epilogue needs them in L2. The more planes, the fewer tables of masks.
    bands_ = ceil_div(targets_[2], most_flat_pixels / width.output);
    block_planes_ = std::max<Index>(l2_floats / 2 * bands_ / floats, 1);
    if (staged) block_planes_ = std::min(block_planes_, std::max(room * bands_ / floats, least_flat_planes));
  } else {
    bands_ = std::max<Index>(std::min(ceil_div(floats, room), targets_[2] / (least_band_rows * height.dilation)), 1);
    // Fewer calls are worth more than finding every line in L1, unless the lines are copied there.
    block_planes_ = std::max<Index>((staged ? room : l2_floats / 8) / std::max<Index>(floats, 1), 1);
  }
  // Prefetches only cost time if the tensors are in L2 already, or if one strip reads them in order.
  streams_ = !staged && width.output > lanes_ &&
             batch.input * geometry.groups * floats * Index{sizeof(float)} > machine.l2_bytes * machine.threads();
}

const char* PlaneSweep::obstacle(const ConvGeometry& geometry, bool spreads) {
  const bool depthwise = geometry.input_channels == 1 && geometry.groups > 1;
  return depthwise && (!spreads || geometry.output_channels == 1) ? nullptr : "it is for depthwise convolutions";
}

const char* PlaneSweep::obstacle() const {
  const auto& [batch, depth, height, width] = geometry_.axes;
  if (!variant_ || !depth.pointwise() || depth.input != 1 || geometry_.border != Border::zeros)
    return "there is no kernel for these taps and this border";
  const auto has_rows = [](const Image& image, const PerAxis& sizes) {
    return sizes[width_axis] == 1 || image.strides[width_axis] == 1;
  };
  if (!has_rows(source_, sources_) || !has_rows(target_, targets_)) return "the rows have gaps";
  // The channels-last kernels fill every lane, but each float is transposed on its way in or out.
  constexpr double transposed_float_cycles = 0.7;
  constexpr double transposed_plane_cycles = 25;
  const Index outputs = height.output * width.output;
  const double transposing = transposed_plane_cycles +
                             transposed_float_cycles * static_cast<double>(height.input * width.input + outputs) +
                             0.6 * static_cast<double>(outputs * geometry_.taps()) / static_cast<double>(lanes_);
  return plane_cycles() > transposing ? "narrow planes would leave lanes empty" : nullptr;
}

double PlaneSweep::plane_cycles() const {
  const Index copying =
      padded_ ? sources_[2] * (ceil_div(sources_[width_axis], lanes_) + geometry_.axes[width_axis].span()) : 0;
  return plane_cycles(walk_) + static_cast<double>(copying);
}

Index PlaneSweep::source_buffer_floats() const {
  if (!stages_sources()) return 0;
  const Index rows = ceil_div(targets_[2], bands_);
  const Index lines = spreads() ? rows / 2 + geometry_.axes[2].kernel / 2 + 1 : lines_of({0, rows}).size();
  return std::min(block_planes_, groups()) * lines * sources_[width_axis];
}

Index PlaneSweep::target_buffer_floats() const {
  return stages_targets_ ? std::min(block_planes_, groups()) * multiplier() * ceil_div(targets_[2], bands_) * width()
                         : 0;
}

PlaneSweep::Planes PlaneSweep::read_sources(const void* tensor, Index image, Range groups, Range rows,
                                            float* buffer) const {
  Range lines = lines_of(rows);
  const Index pitch = sources_[width_axis];
  if (padded_) {
    padded_->copy(tensor, image, groups, lines, buffer);
    return {buffer - lines.begin * pitch, lines.size() * pitch};
  }
  lines = {std::max<Index>(lines.begin, 0), std::min(lines.end, sources_[2])};
  const Planes planes = read(source_, tensor, image, groups, lines, pitch, buffer);
  return {planes.data - lines.begin * line_stride_, planes.stride};
}

PlaneSweep::Planes PlaneSweep::read_targets(const void* tensor, Index image, Range groups, Range rows,
                                            float* buffer) const {
  return read(target_, tensor, image, {groups.begin * multiplier(), groups.end * multiplier()}, rows, width(), buffer);
}

void PlaneSweep::run(PlaneBlock block, Planes sources, Planes targets, Index groups, Index member, Range rows) const {
  const auto& [batch, depth, height, width] = geometry_.axes;
  const Index dilation = height.dilation;
  block.planes = groups;
  block.source_plane_stride = sources.stride;
  block.line_stride = dilation * line_stride_;
  block.source_width = sources_[width_axis];
  block.target_plane_stride = multiplier() * targets.stride;
  block.row_stride = dilation * row_stride_;
  block.target_width = targets_[width_axis];
  block.padding = width.padding;
  block.dilation = width.dilation;
  const Finish finish = block.finish;
  // The offset of row 0.
  const Index target = member * targets.stride - rows.begin * row_stride_;
  if (streams_) {
    const auto [source_ahead, target_ahead] = distances_ahead(block, rows);
    block.next_source = sources.data + source_ahead;
    block.next_target = targets.data + target + target_ahead;
  }
  // Under a dilation, it is rows that far apart that share their lines.
  for (Index row = rows.begin; row < std::min(rows.end, rows.begin + dilation); ++row) {
    const Index line = first_line(row);
    block.rows = ceil_div(rows.end - row, dilation);
    block.first_row = height.position(line, 0) - row;
    block.lines.begin = std::max<Index>(ceil_div(-line, dilation), 0);
    block.lines.end = ceil_div(sources_[2] - line, dilation);
    if (!spreads()) block.lines.end = std::min(block.lines.end, (block.rows - 1) * height.stride + height.kernel);
    block.lines.end = std::max(block.lines.end, block.lines.begin);
    block.source = sources.data + line * line_stride_;
    block.target = targets.data + target + row * row_stride_;
    block.finish = finish.shifted(0, block.target - targets.data);
    kernel()(block);
  }
}

double PlaneSweep::plane_cycles(Walk walk) const {
  const auto& [batch, depth, height, width] = geometry_.axes;
  const auto all_taps = static_cast<double>(taps());
  if (walk == Walk::narrow) {
    const Index rows = 2 * narrow_half_rows(width.input, width.output);
    return static_cast<double>(ceil_div(height.output, rows)) * (2 * all_taps + 2);
  }
  const Index steps = walk == Walk::flat ? ceil_div(height.output * width.output, lanes_) + 1
                                         : ceil_div(width.output, lanes_) * (height.output + 1);
  return (kind_ == Kind::weight_gradient ? 1.5 * all_taps : 0) +
         static_cast<double>(steps) * (all_taps / 2 + static_cast<double>(height.stride * height.stride) * 1.5);
}

void PlaneSweep::choose_walk(const Filter& filter) {
  const auto& [batch, depth, height, width] = geometry_.axes;
  // Large planes fill their strips, which suit a weight gradient better, and taps that overflow the registers too.
  const Index band_rows =
      kind_ == Kind::forward && width.kernel < 7 ? std::min(height.output, least_band_rows) : height.output;
  const auto is_run = [&](Index row_stride, const PerAxis& sizes) {
    return row_stride == sizes[width_axis] && sizes[width_axis] > 0 &&
           band_rows * sizes[width_axis] <= most_flat_pixels;
  };
  if (height.dilation > 1 || width.dilation > 1 || std::abs(height.padding) > most_flat_pixels ||
      !is_run(line_stride_, sources_) || !is_run(row_stride_, targets_))
    return;
  if (variant_->flat.forward && width.input == width.output && width.padding == width.kernel / 2) walk_ = Walk::flat;
  if (variant_->narrow && kind_ == Kind::forward && filter.tap_strides[width_axis] == 1 &&
      narrow_half_rows(width.input, width.output) > 0 && plane_cycles(Walk::narrow) < plane_cycles(walk_))
    walk_ = Walk::narrow;
}

PlaneSweep::Planes PlaneSweep::read(const Image& from, const void* tensor, Index image, Range planes, Range rows,
                                    Index width, float* buffer) const {
  const AnyFloats first = from.at(tensor, from.offset({{{image, image + 1}, {0, 1}, rows, {0, width}}}, planes.begin));
  if (!from.narrow()) return {first.as(), from.channel_stride};
  if (rows.empty()) return {buffer, 0};
  StagedBox box;
  box.add_axis(planes.size(), from.channel_stride, rows.size() * width);
  box.add_axis(rows.size(), from.strides[2], width);
  box.add_axis(width, 1, 1);
  box.copy_in(first, buffer, *copies_);
  return {buffer, rows.size() * width};
}

PlaneSlideKernels::Kernel PlaneSweep::kernel() const {
  if (spreads()) return variant_->spread;
  if (walk_ == Walk::narrow) return variant_->narrow;
  const PlaneSlideKernels::Pair& pair = walk_ == Walk::flat ? variant_->flat : variant_->strips;
  return kind_ == Kind::forward ? pair.forward : pair.weight_gradient;
}

std::pair<Index, Index> PlaneSweep::distances_ahead(const PlaneBlock& block, Range rows) const {
  if (rows.end < targets_[2]) return {first_line(rows.end) * line_stride_, rows.end * row_stride_};
  if (kind_ == Kind::weight_gradient && images() > 1) return {source_.strides[0], target_.strides[0]};
  return {block.planes * block.source_plane_stride, block.planes * block.target_plane_stride};
}

Range PlaneSweep::lines_of(Range rows) const {
  const ConvAxis& height = geometry_.axes[2];
  return {first_line(rows.begin), first_line(rows.end - 1) + (spreads() ? height.kernel / 2 + 1 : height.span())};
}

Index PlaneSweep::first_line(Index row) const {
  const ConvAxis& height = geometry_.axes[2];
  return spreads() ? floor_div(row + height.padding, 2) - height.kernel / 2 : height.position(row, 0);
}

}  // namespace ranvier::detail::cpu
