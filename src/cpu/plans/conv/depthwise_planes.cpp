// Depthwise convolution between channels-first tensors, in all three directions, with nothing transposed or packed.
#include "cpu/kernels/plane_slide.hpp"
#include "cpu/plans/conv/correlation.hpp"
#include "cpu/plans/conv/padded_planes.hpp"
#include "cpu/plans/conv/plane_results.hpp"
#include "cpu/plans/conv/sliced_sums.hpp"

namespace ranvier::detail::cpu {
namespace {

/// A band loads the lines at its ends that its neighbours load too, which at this height is an eighth more for 3×3.
constexpr Index least_band_rows = 16;

/// Cuts planes into blocks that stay in cache while strip after strip slides over them: some planes, or a band of them.
class PlaneSweep {
 public:
  /// To spread is to take a gradient with a stride: its targets are the convolution's inputs, and its sources the
  /// outputs.
  enum class Kind { forward, spread, weight_gradient };

  PlaneSweep(const Machine& machine, const ConvGeometry& geometry, const Image& source, const Image& target, Kind kind,
             const Filter& filter)
      : geometry_(geometry),
        source_(source),
        target_(target),
        kind_(kind),
        lanes_(tile_kernels(machine.isa).lanes),
        sources_(sizes_of(geometry, spreads() ? &ConvAxis::output : &ConvAxis::input)),
        targets_(sizes_of(geometry, spreads() ? &ConvAxis::input : &ConvAxis::output)) {
    const auto& [batch, depth, height, width] = geometry_.axes;
    if (geometry.border != Border::zeros && !spreads() && width.padding >= 0 && source.strides[width_axis] == 1) {
      padded_.emplace(geometry, source, transpose_kernels(machine.isa));
      geometry_ = PaddedPlanes::unpadded(geometry);
      sources_ = sizes_of(geometry_, &ConvAxis::input);
      source_.strides[2] = width.input;
    }
    for (const PlaneSlideKernels::Variant& variant : plane_slide_kernels(machine.isa).variants) {
      const auto suits = [&](const ConvAxis& axis) {
        return axis.kernel == variant.size && axis.stride == variant.stride && (axis.stride == 1 || axis.dilation == 1);
      };
      if (suits(height) && suits(width)) variant_ = &variant;
    }
    const Index floats = height.input * width.input + height.output * width.output;
    if (variant_) choose_walk(filter);
    const Index l2_floats = machine.l2_bytes / Index{sizeof(float)};
    if (walk_ == Walk::flat) {
      // They are passed over once, and only an epilogue needs them in L2. The more planes, the fewer tables of masks.
      bands_ = ceil_div(targets_[2], most_flat_pixels / width.output);
      block_planes_ = std::max<Index>(l2_floats / 2 * bands_ / floats, 1);
    } else {
      const Index room = machine.l1_bytes / Index{sizeof(float)} * 2 / 3;
      bands_ = std::max<Index>(std::min(ceil_div(floats, room), targets_[2] / (least_band_rows * height.dilation)), 1);
      // Fewer calls are worth more than finding every line in L1, unless the lines are copied there.
      block_planes_ = std::max<Index>((padded_ ? room : l2_floats / 8) / std::max<Index>(floats, 1), 1);
    }
    // Prefetches only cost time if the tensors are in L2 already, or if one strip reads them in order.
    streams_ = !padded_ && width.output > lanes_ &&
               batch.input * geometry.groups * floats * Index{sizeof(float)} > machine.l2_bytes * machine.threads();
  }

  /// Why the kernels do not suit, or null.
  const char* obstacle() const {
    const auto& [batch, depth, height, width] = geometry_.axes;
    if (geometry_.input_channels != 1 || geometry_.groups == 1 || (spreads() && multiplier() != 1))
      return "it is for depthwise convolutions";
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
  /// The room that `run` needs for a block's planes with their border.
  Index buffer_floats() const {
    if (!padded_) return 0;
    return std::min(block_planes_, groups()) * lines_of({0, ceil_div(targets_[2], bands_)}).size() *
           sources_[width_axis];
  }

  /// Runs the kernel over some rows of output `member` of some groups. `block` comes with the whole tensors as its
  /// source, target and addend, and with the weights and the bias of the first of those planes. Members take their
  /// turns in order, with one `buffer`.
  void run(PlaneBlock block, Index image, Range groups, Index member, Range rows, float* buffer) const {
    const auto& [batch, depth, height, width] = geometry_.axes;
    const Index dilation = height.dilation;
    block.planes = groups.size();
    block.source_plane_stride = source_.channel_stride;
    block.line_stride = dilation * source_.strides[2];
    block.source_width = sources_[width_axis];
    block.target_plane_stride = multiplier() * target_.channel_stride;
    block.row_stride = dilation * target_.strides[2];
    block.target_width = targets_[width_axis];
    block.padding = width.padding;
    block.dilation = width.dilation;
    const float* source = block.source + image * source_.strides[0] + groups.begin * source_.channel_stride;
    if (padded_) {
      const Range lines = lines_of(rows);
      if (member == 0) padded_->copy(block.source, image, groups, lines, buffer);
      source = buffer - lines.begin * block.source_width;
      block.source_plane_stride = lines.size() * block.source_width;
    }
    float* const output = block.target;
    const Finish finish = block.finish;
    const Index target = image * target_.strides[0] + (groups.begin * multiplier() + member) * target_.channel_stride;
    if (streams_) {
      const auto [source_ahead, target_ahead] = distances_ahead(block, rows);
      block.next_source = source + source_ahead;
      block.next_target = output + target + target_ahead;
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
      block.source = source + line * source_.strides[2];
      block.target = output + target + row * target_.strides[2];
      block.finish = finish.shifted(0, block.target - output);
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
    const auto is_run = [&](const Image& image, const PerAxis& sizes) {
      return image.strides[2] == sizes[width_axis] && sizes[width_axis] > 0 &&
             band_rows * sizes[width_axis] <= most_flat_pixels;
    };
    if (height.dilation > 1 || width.dilation > 1 || std::abs(height.padding) > most_flat_pixels ||
        !is_run(source_, sources_) || !is_run(target_, targets_))
      return;
    if (variant_->flat.forward && width.input == width.output && width.padding == width.kernel / 2) walk_ = Walk::flat;
    if (variant_->narrow && kind_ == Kind::forward && filter.tap_strides[width_axis] == 1 &&
        narrow_half_rows(width.input, width.output) > 0 && plane_cycles(Walk::narrow) < plane_cycles(walk_))
      walk_ = Walk::narrow;
  }

  bool spreads() const { return kind_ == Kind::spread; }
  PlaneSlideKernels::Kernel kernel() const {
    if (spreads()) return variant_->spread;
    if (walk_ == Walk::narrow) return variant_->narrow;
    const PlaneSlideKernels::Pair& pair = walk_ == Walk::flat ? variant_->flat : variant_->strips;
    return kind_ == Kind::forward ? pair.forward : pair.weight_gradient;
  }
  /// From a block's first planes to the sources and the targets that it is to prefetch.
  std::pair<Index, Index> distances_ahead(const PlaneBlock& block, Range rows) const {
    if (rows.end < targets_[2]) return {first_line(rows.end) * source_.strides[2], rows.end * target_.strides[2]};
    if (kind_ == Kind::weight_gradient && images() > 1) return {source_.strides[0], target_.strides[0]};
    return {block.planes * block.source_plane_stride, block.planes * block.target_plane_stride};
  }
  Range lines_of(Range rows) const {
    return {first_line(rows.begin), first_line(rows.end - 1) + geometry_.axes[2].span()};
  }
  Index first_line(Index row) const {
    const ConvAxis& height = geometry_.axes[2];
    return spreads() ? floor_div(row + height.padding, 2) - height.kernel / 2 : height.position(row, 0);
  }

  ConvGeometry geometry_;
  Image source_;
  Image target_;
  Kind kind_;
  Index lanes_;
  PerAxis sources_;
  PerAxis targets_;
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

class DepthwisePlanes final : public Plan {
 public:
  DepthwisePlanes(const Problem& problem, const Machine& machine, const PlaneSweep& sweep, const Filter& filter)
      : machine_(machine),
        sweep_(sweep),
        filter_(filter),
        results_(problem, machine, false),
        bias_(problem, machine, scratch_) {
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
    buffer_ = scratch_.add(sweep.buffer_floats(), grid_.shared ? machine.threads() : 1);
  }

  void run(const Arguments& arguments) const override {
    const float* bias = bias_.get(arguments);
    run_tasks(machine_, grid_.tasks, grid_.shared, [&](Index task, int worker) {
      const Range bands = even_part(sweep_.bands(), grid_.column_parts, task % grid_.column_parts);
      task /= grid_.column_parts;
      const Range groups = even_part(sweep_.groups(), group_parts_, task % group_parts_);
      for (Index group = groups.begin; group < groups.end; group += sweep_.block_planes()) {
        for (Index band = bands.begin; band < bands.end; ++band) {
          run_block(arguments, bias, task / group_parts_, {group, std::min(group + sweep_.block_planes(), groups.end)},
                    sweep_.rows_of(band), buffer_.in(arguments, worker));
        }
      }
    });
  }
  std::string kernel() const override { return "depthwise on planes"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }
  bool reads_before_writing(std::size_t input) const override { return results_.reads_before_writing(input); }

 private:
  void run_block(const Arguments& arguments, const float* bias, Index image, Range groups, Range rows,
                 float* buffer) const {
    const Index multiplier = sweep_.multiplier();
    PlaneBlock block{};
    block.source = arguments.input(0);
    block.target = arguments.output();
    const PlaneTarget whole = results_.target(arguments, 0, {}, {}, nullptr);
    block.weight_stride = filter_.group_stride;
    block.tap_step = filter_.tap_strides[width_axis];
    block.bias_stride = multiplier;
    for (Index member = 0; member < multiplier; ++member) {
      block.weights = arguments.input(1) + filter_.offset(groups.begin, member, 0);
      block.finish = {bias ? bias + groups.begin * multiplier + member : nullptr, whole.addend.as(), whole.relu};
      sweep_.run(block, image, groups, member, rows, buffer);
    }
    const Range channels{groups.begin * multiplier, groups.end * multiplier};
    const Range pixels{rows.begin * sweep_.width(), rows.end * sweep_.width()};
    results_.complete(arguments, results_.target(arguments, image, channels, pixels, nullptr), image, channels, pixels);
  }

  const Machine& machine_;
  PlaneSweep sweep_;
  Filter filter_;
  PlaneResults results_;
  ScratchLayout scratch_;
  ContiguousBias bias_;
  Grid grid_;
  Index group_parts_;
  ScratchLayout::Piece<float> buffer_;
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
    buffer_ = scratch_.add(sweep.buffer_floats(), sums_.workers());
  }

  void run(const Arguments& arguments) const override {
    const auto add = [&](Index index, Range boxes, float* sums, int worker) {
      const Range groups = even_part(sweep_.groups(), blocks_, index);
      PlaneBlock block{};
      block.source = arguments.input(1);
      block.target = arguments.input(0);
      block.weight_stride = sweep_.multiplier() * plane_floats_;
      for (Index box = boxes.begin; box < boxes.end; ++box) {
        for (Index member = 0; member < sweep_.multiplier(); ++member) {
          block.weights = sums + member * plane_floats_;
          sweep_.run(block, box / sweep_.bands(), groups, member, sweep_.rows_of(box % sweep_.bands()),
                     buffer_.in(arguments, worker));
        }
      }
    };
    const auto sum_lanes = plane_slide_kernels(machine_.isa).sum_lanes;
    sums_.run(arguments, add, [&](Index index, const float* sums, int /*worker*/) {
      const Range groups = even_part(sweep_.groups(), blocks_, index);
      for (Index group = groups.begin; group < groups.end; ++group) {
        for (Index member = 0; member < sweep_.multiplier(); ++member, sums += plane_floats_) {
          sum_lanes(sums, sweep_.taps(), arguments.output() + filter_.offset(group, member, 0),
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
  ScratchLayout::Piece<float> buffer_;
};

}  // namespace

Planned plan_conv_depthwise_planes(const Problem& problem, const Machine& machine) {
  if (const char* why = PlaneResults::obstacle(problem)) return why;
  if (!all_f32(problem) || (problem.accumulate && !problem.epilogue.empty())) return "it writes f32 in place";
  const std::optional<Correlation> correlation = Correlation::of(problem);
  const ConvGeometry geometry = correlation ? correlation->geometry : geometry_of(problem);
  const Filter filter = correlation ? correlation->filter : Filter(problem.inputs[1], geometry);
  const PlaneSweep sweep(machine, geometry, Image(problem.inputs[0]), Image(problem.outputs[0]),
                         correlation ? PlaneSweep::Kind::forward : PlaneSweep::Kind::spread, filter);
  if (const char* why = sweep.obstacle()) return why;
  if (!has_even_taps(filter, geometry)) return "the taps have gaps";
  return std::make_unique<DepthwisePlanes>(problem, machine, sweep, filter);
}

Planned plan_conv_weight_depthwise_planes(const Problem& problem, const Machine& machine) {
  if (!is_channels_first(problem.inputs[1])) return "the input is not channels-first";
  if (const char* why = SlicedSums::obstacle(problem)) return why;
  const ConvGeometry geometry = geometry_of(problem);
  const Filter filter(problem.outputs[0], geometry);
  const PlaneSweep sweep(machine, geometry, Image(problem.inputs[1]), Image(problem.inputs[0]),
                         PlaneSweep::Kind::weight_gradient, filter);
  if (const char* why = sweep.obstacle()) return why;
  if (!has_even_taps(filter, geometry)) return "the taps have gaps";
  return std::make_unique<DepthwisePlanesWeightGradient>(machine, sweep, filter);
}

}  // namespace ranvier::detail::cpu
