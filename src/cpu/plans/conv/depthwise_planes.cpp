// Depthwise convolution between channels-first tensors, in all three directions, with nothing transposed. Narrow
// floats are staged in f32, a block at a time.
#include "cpu/plans/conv/plane_results.hpp"
#include "cpu/plans/conv/plane_sweep.hpp"
#include "cpu/plans/conv/sliced_sums.hpp"
#include "cpu/plans/conv/weight_results.hpp"
#include "cpu/plans/packed_weights.hpp"
#include "cpu/plans/worker_buffers.hpp"

namespace ranvier::detail::cpu {
namespace {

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
    source_buffer_ = add_worker_buffers(scratch_, sweep.source_buffer_floats(), workers);
    result_buffer_ = add_worker_buffers(scratch_, sweep.target_buffer_floats(), workers);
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
    input_buffer_ = add_worker_buffers(scratch_, sweep.source_buffer_floats(), sums_.workers());
    grad_output_buffer_ = add_worker_buffers(scratch_, sweep.target_buffer_floats(), sums_.workers());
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

Planned plan_plane_sums(const Problem& problem, const Machine& machine) {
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
  return plan_weight_gradient(problem, machine, plan_plane_sums);
}

}  // namespace ranvier::detail::cpu
