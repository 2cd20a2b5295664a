// Depthwise convolution between channels-first tensors, in all three directions, with nothing transposed. Narrow
// floats are staged in f32, a block at a time.
#include "cpu/kernels/plane_slide.hpp"
#include "cpu/plans/conv/correlation.hpp"
#include "cpu/plans/conv/padded_planes.hpp"
#include "cpu/plans/conv/plane_results.hpp"
#include "cpu/plans/conv/sliced_sums.hpp"
#include "cpu/plans/conv/weight_results.hpp"
#include "cpu/plans/packed_weights.hpp"

namespace ranvier::detail::cpu {
namespace {

/// A band loads the lines at its ends that its neighbours load too, which at this height is an eighth more for 3×3.
constexpr Index least_band_rows = 16;
/// A table of masks takes about as long as a plane.
constexpr Index least_flat_planes = 8;

/// Cuts planes into blocks that stay in cache while strip after strip slides over them: some planes, or a band of them.
class PlaneSweep {
 public:
  /// To spread is to take a gradient with a stride: its targets are the convolution's inputs, and its sources the
  /// outputs.
  enum class Kind { forward, spread, weight_gradient };

  PlaneSweep(const Machine& machine, const ConvGeometry& geometry, const Image& source, const Image& target,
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

  /// Why the kernels do not suit, or null: what can be told before a sweep is made, and the rest.
  static const char* obstacle(const ConvGeometry& geometry, bool spreads) {
    const bool depthwise = geometry.input_channels == 1 && geometry.groups > 1;
    return depthwise && (!spreads || geometry.output_channels == 1) ? nullptr : "it is for depthwise convolutions";
  }
  const char* obstacle() const {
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

  Index images() const { return targets_[0]; }
  Index groups() const { return geometry_.groups; }
  Index multiplier() const { return geometry_.output_channels; }
  Index taps() const { return geometry_.taps(); }
  Index lanes() const { return lanes_; }
  Index block_planes() const { return block_planes_; }
  Index bands() const { return bands_; }
  Range rows_of(Index band) const { return bands_ == 1 ? Range{0, targets_[2]} : even_part(targets_[2], bands_, band); }
  Index width() const { return targets_[width_axis]; }

  double plane_cycles() const {
    const Index copying =
        padded_ ? sources_[2] * (ceil_div(sources_[width_axis], lanes_) + geometry_.axes[width_axis].span()) : 0;
    return plane_cycles(walk_) + static_cast<double>(copying);
  }
  /// A call takes about as long to set up as so many of its planes.
  Index setup_planes() const { return walk_ == Walk::flat ? 1 : 0; }
  /// The room that a block's sources need, if they are staged, and its targets.
  Index source_buffer_floats() const {
    if (!stages_sources()) return 0;
    const Index rows = ceil_div(targets_[2], bands_);
    const Index lines = spreads() ? rows / 2 + geometry_.axes[2].kernel / 2 + 1 : lines_of({0, rows}).size();
    return std::min(block_planes_, groups()) * lines * sources_[width_axis];
  }
  Index target_buffer_floats() const {
    return stages_targets_ ? std::min(block_planes_, groups()) * multiplier() * ceil_div(targets_[2], bands_) * width()
                           : 0;
  }

  struct Planes {
    float* data;
    Index stride;
  };
  /// What some rows of some groups read, as f32 with any border but zeros. Its data is at line 0, which it may lack.
  Planes read_sources(const void* tensor, Index image, Range groups, Range rows, float* buffer) const {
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
  /// The same for the output's gradient, whose data is at the first of the rows.
  Planes read_targets(const void* tensor, Index image, Range groups, Range rows, float* buffer) const {
    return read(target_, tensor, image, {groups.begin * multiplier(), groups.end * multiplier()}, rows, width(),
                buffer);
  }

  /// Runs the kernel over some rows of output `member` of so many groups. `block` comes with the weights and the bias
  /// of the first of those planes, and with an addend that is laid out like `targets`.
  void run(PlaneBlock block, Planes sources, Planes targets, Index groups, Index member, Range rows) const {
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

 private:
  /// How vectors cover a plane, after the kernels' names.
  enum class Walk { strips, flat, narrow };

  /// Two multiply-adds a cycle and a little for each line, with one more step to set the taps up. A narrow plane has a
  /// shuffle for each tap instead, and a weight gradient adds a vector per tap to memory.
  double plane_cycles(Walk walk) const {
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

  void choose_walk(const Filter& filter) {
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

  /// Some rows of some planes: in place if they are f32, else without gaps in `buffer`.
  Planes read(const Image& from, const void* tensor, Index image, Range planes, Range rows, Index width,
              float* buffer) const {
    const AnyFloats first =
        from.at(tensor, from.offset({{{image, image + 1}, {0, 1}, rows, {0, width}}}, planes.begin));
    if (!from.narrow()) return {first.as(), from.channel_stride};
    if (rows.empty()) return {buffer, 0};
    StagedBox box;
    box.add_axis(planes.size(), from.channel_stride, rows.size() * width);
    box.add_axis(rows.size(), from.strides[2], width);
    box.add_axis(width, 1, 1);
    box.copy_in(first, buffer, *copies_);
    return {buffer, rows.size() * width};
  }

  bool stages_sources() const { return padded_ || source_.narrow(); }
  bool spreads() const { return kind_ == Kind::spread; }
  PlaneSlideKernels::Kernel kernel() const {
    if (spreads()) return variant_->spread;
    if (walk_ == Walk::narrow) return variant_->narrow;
    const PlaneSlideKernels::Pair& pair = walk_ == Walk::flat ? variant_->flat : variant_->strips;
    return kind_ == Kind::forward ? pair.forward : pair.weight_gradient;
  }
  /// From a block's first planes to the sources and the targets that it is to prefetch.
  std::pair<Index, Index> distances_ahead(const PlaneBlock& block, Range rows) const {
    if (rows.end < targets_[2]) return {first_line(rows.end) * line_stride_, rows.end * row_stride_};
    if (kind_ == Kind::weight_gradient && images() > 1) return {source_.strides[0], target_.strides[0]};
    return {block.planes * block.source_plane_stride, block.planes * block.target_plane_stride};
  }
  Range lines_of(Range rows) const {
    const ConvAxis& height = geometry_.axes[2];
    return {first_line(rows.begin), first_line(rows.end - 1) + (spreads() ? height.kernel / 2 + 1 : height.span())};
  }
  Index first_line(Index row) const {
    const ConvAxis& height = geometry_.axes[2];
    return spreads() ? floor_div(row + height.padding, 2) - height.kernel / 2 : height.position(row, 0);
  }

  ConvGeometry geometry_;
  Image source_;
  Image target_;
  bool stages_targets_;
  Kind kind_;
  const TransposeKernels* copies_;
  Index lanes_;
  PerAxis sources_;
  PerAxis targets_;
  /// Of the sources and the targets, where the kernels find them.
  Index line_stride_;
  Index row_stride_;
  const PlaneSlideKernels::Variant* variant_ = nullptr;
  Index block_planes_;
  Index bands_;
  Walk walk_ = Walk::strips;
  /// If the border is not zeros. The geometry and the sources are then those of the padded planes.
  std::optional<PaddedPlanes> padded_;
  bool streams_;
};

bool has_even_taps(const Filter& filter, const ConvGeometry& geometry) {
  return filter.tap_strides[2] == geometry.axes[width_axis].kernel * filter.tap_strides[width_axis];
}

/// The weights that the kernels read: the given ones if they are f32, else a plain copy.
Filter as_read(Filter filter, const ConvGeometry& geometry) {
  if (filter.dtype == DType::f32) return filter;
  filter.first = 0;
  filter.tap_strides = dense_strides(sizes_of(geometry, &ConvAxis::kernel), 1);
  filter.output_stride = geometry.taps();
  filter.group_stride = geometry.output_channels * geometry.taps();
  return filter;
}

class DepthwisePlanes final : public Plan {
 public:
  DepthwisePlanes(const Problem& problem, const Machine& machine, const PlaneSweep& sweep, const Filter& given,
                  const Filter& filter, PlaneResults results)
      : machine_(machine),
        sweep_(sweep),
        given_(given),
        filter_(filter),
        results_(std::move(results)),
        bias_(problem, machine, scratch_) {
    if (given.dtype != DType::f32)
      weights_.emplace(problem, scratch_, "plane taps", Dims{}, sweep.groups() * filter.group_stride);
    const auto cut_rows = [&](Index most) {
      const Index parts = ceil_div(sweep.groups(), most);
      return RowCut{parts, ceil_div(sweep.groups(), parts)};
    };
    const double band_cycles =
        sweep.plane_cycles() * static_cast<double>(sweep.multiplier()) / static_cast<double>(sweep.bands());
    const auto task_cycles = [&](Index groups, Index bands) {
      return static_cast<double>((groups + sweep.setup_planes()) * bands) * band_cycles;
    };
    grid_ = choose_grid(
        {sweep.images(), sweep.groups(), sweep.groups(), sweep.bands(), sweep.bands(), cut_rows, task_cycles},
        machine.threads());
    group_parts_ = cut_rows(grid_.most_rows).blocks;
    const int workers = grid_.shared ? machine.threads() : 1;
    source_buffer_ = scratch_.add(sweep.source_buffer_floats(), workers);
    result_buffer_ = scratch_.add(sweep.target_buffer_floats(), workers);
  }

  void run(const Arguments& arguments) const override {
    // The kernels that read the weights share their arguments with those that add to them.
    float* const weights =
        weights_ ? const_cast<float*>(weights_->get(arguments, [&](AnyFloats from, float* to) { pack(from, to); }))
                 : arguments.input(1);
    const float* bias = bias_.get(arguments);
    run_tasks(machine_, grid_.tasks, grid_.shared, [&](Index task, int worker) {
      const Range bands = even_part(sweep_.bands(), grid_.column_parts, task % grid_.column_parts);
      task /= grid_.column_parts;
      const Range groups = even_part(sweep_.groups(), group_parts_, task % group_parts_);
      for (Index group = groups.begin; group < groups.end; group += sweep_.block_planes()) {
        for (Index band = bands.begin; band < bands.end; ++band) {
          run_block(arguments, weights, bias, task / group_parts_,
                    {group, std::min(group + sweep_.block_planes(), groups.end)}, sweep_.rows_of(band), worker);
        }
      }
    });
  }
  void prepare() const override {
    if (weights_) weights_->prepare([&](AnyFloats from, float* to) { pack(from, to); });
  }
  std::string kernel() const override { return "depthwise on planes"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }
  bool reads_before_writing(std::size_t input) const override { return results_.reads_before_writing(input); }

 private:
  void pack(AnyFloats weights, float* packed) const {
    StagedBox box;
    box.add_axis(sweep_.groups(), given_.group_stride, filter_.group_stride);
    box.add_axis(sweep_.multiplier(), given_.output_stride, filter_.output_stride);
    box.add_axis(sweep_.taps(), given_.tap_strides[width_axis], 1);
    box.copy_in(weights + given_.first, packed, transpose_kernels(machine_.isa));
  }

  void run_block(const Arguments& arguments, float* weights, const float* bias, Index image, Range groups, Range rows,
                 int worker) const {
    const Index multiplier = sweep_.multiplier();
    const Range channels{groups.begin * multiplier, groups.end * multiplier};
    const Range pixels{rows.begin * sweep_.width(), rows.end * sweep_.width()};
    const PlaneSweep::Planes sources =
        sweep_.read_sources(arguments.inputs[0], image, groups, rows, source_buffer_.in(arguments, worker));
    const PlaneTarget target =
        results_.target(arguments, image, channels, pixels, result_buffer_.in(arguments, worker));
    PlaneBlock block{};
    block.weight_stride = filter_.group_stride;
    block.tap_step = filter_.tap_strides[width_axis];
    block.bias_stride = multiplier;
    for (Index member = 0; member < multiplier; ++member) {
      block.weights = weights + filter_.offset(groups.begin, member, 0);
      block.finish = {bias ? bias + channels.begin + member : nullptr, target.addend.as(), target.relu};
      sweep_.run(block, sources, {target.data.as(), target.plane_stride}, groups.size(), member, rows);
    }
    results_.complete(arguments, target, image, channels, pixels);
  }

  const Machine& machine_;
  PlaneSweep sweep_;
  Filter given_;
  Filter filter_;
  PlaneResults results_;
  ScratchLayout scratch_;
  ContiguousBias bias_;
  std::optional<PackedWeights> weights_;
  Grid grid_;
  Index group_parts_;
  ScratchLayout::Piece<float> source_buffer_;
  ScratchLayout::Piece<float> result_buffer_;
};

/// Each tap's sum is a whole vector until the end: [group][member][tap][lane].
class DepthwisePlanesWeightGradient final : public Plan {
 public:
  DepthwisePlanesWeightGradient(const Machine& machine, const PlaneSweep& sweep, const Filter& filter)
      : machine_(machine), sweep_(sweep), filter_(filter), plane_floats_(sweep.taps() * sweep.lanes()) {
    // The sums take a third of L1 at most, beside a block's planes.
    const Index group_floats = sweep.multiplier() * plane_floats_;
    const Index room = machine.l1_bytes / Index{sizeof(float)} / 3;
    blocks_ = ceil_div(sweep.groups(), std::clamp<Index>(room / group_floats, 1, sweep.block_planes()));
    const Index groups = ceil_div(sweep.groups(), blocks_);
    sums_ = SlicedSums(machine, scratch_,
                       {blocks_, groups * group_floats, sweep.images() * sweep.bands(),
                        static_cast<double>(sweep.images() * groups * sweep.multiplier()) * sweep.plane_cycles()});
    input_buffer_ = scratch_.add(sweep.source_buffer_floats(), sums_.workers());
    grad_output_buffer_ = scratch_.add(sweep.target_buffer_floats(), sums_.workers());
  }

  void run(const Arguments& arguments) const override {
    const auto add = [&](Index index, Range boxes, float* sums, int worker) {
      const Range groups = even_part(sweep_.groups(), blocks_, index);
      PlaneBlock block{};
      block.weight_stride = sweep_.multiplier() * plane_floats_;
      for (Index box = boxes.begin; box < boxes.end; ++box) {
        const Index image = box / sweep_.bands();
        const Range rows = sweep_.rows_of(box % sweep_.bands());
        const PlaneSweep::Planes inputs =
            sweep_.read_sources(arguments.inputs[1], image, groups, rows, input_buffer_.in(arguments, worker));
        const PlaneSweep::Planes gradients =
            sweep_.read_targets(arguments.inputs[0], image, groups, rows, grad_output_buffer_.in(arguments, worker));
        for (Index member = 0; member < sweep_.multiplier(); ++member) {
          block.weights = sums + member * plane_floats_;
          sweep_.run(block, inputs, gradients, groups.size(), member, rows);
        }
      }
    };
    const auto sum_lanes = plane_slide_kernels(machine_.isa).sum_lanes;
    sums_.run(arguments, add, [&](Index index, const float* sums, int /*worker*/) {
      const Range groups = even_part(sweep_.groups(), blocks_, index);
      for (Index group = groups.begin; group < groups.end; ++group) {
        for (Index member = 0; member < sweep_.multiplier(); ++member, sums += plane_floats_) {
          sum_lanes(sums, sweep_.taps(),
                    AnyFloats(arguments.outputs[0], filter_.dtype) + filter_.offset(group, member, 0),
                    filter_.tap_strides[width_axis]);
        }
      }
    });
  }
  std::string kernel() const override { return "depthwise on planes"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  const Machine& machine_;
  PlaneSweep sweep_;
  Filter filter_;
  Index plane_floats_;
  Index blocks_;
  ScratchLayout scratch_;
  SlicedSums sums_;
  ScratchLayout::Piece<float> input_buffer_;
  ScratchLayout::Piece<float> grad_output_buffer_;
};

Planned plan_sums(const Problem& problem, const Machine& machine) {
  if (!is_channels_first(problem.inputs[1])) return "the input is not channels-first";
  const ConvGeometry geometry = geometry_of(problem);
  const Filter filter(problem.outputs[0], geometry);
  if (const char* why = PlaneSweep::obstacle(geometry, false)) return why;
  const Image grad_output(problem.inputs[0]);
  const PlaneSweep sweep(machine, geometry, Image(problem.inputs[1]), grad_output, grad_output.narrow(),
                         PlaneSweep::Kind::weight_gradient, filter);
  if (const char* why = sweep.obstacle()) return why;
  if (!has_even_taps(filter, geometry)) return "the taps have gaps";
  return std::make_unique<DepthwisePlanesWeightGradient>(machine, sweep, filter);
}

}  // namespace

Planned plan_conv_depthwise_planes(const Problem& problem, const Machine& machine) {
  if (const char* why = PlaneResults::obstacle(problem)) return why;
  const std::optional<Correlation> correlation = Correlation::of(problem);
  const ConvGeometry geometry = correlation ? correlation->geometry : geometry_of(problem);
  const Filter filter = correlation ? correlation->filter : Filter(problem.inputs[1], geometry);
  if (const char* why = PlaneSweep::obstacle(geometry, !correlation)) return why;
  PlaneResults results(problem, machine, false);
  const PlaneSweep sweep(machine, geometry, Image(problem.inputs[0]), results.image(), results.staged(),
                         correlation ? PlaneSweep::Kind::forward : PlaneSweep::Kind::spread, as_read(filter, geometry));
  if (const char* why = sweep.obstacle()) return why;
  if (!has_even_taps(filter, geometry)) return "the taps have gaps";
  return std::make_unique<DepthwisePlanes>(problem, machine, sweep, filter, as_read(filter, geometry),
                                           std::move(results));
}

Planned plan_conv_weight_depthwise_planes(const Problem& problem, const Machine& machine) {
  return plan_weight_gradient(problem, machine, plan_sums);
}

}  // namespace ranvier::detail::cpu
