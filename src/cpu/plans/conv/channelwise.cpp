// Depthwise convolutions and others with narrow groups, in all three directions.
#include "cpu/plans/conv/results.hpp"
#include "cpu/plans/conv/sliced_sums.hpp"
#include "cpu/plans/conv/sweep.hpp"
#include "cpu/plans/conv/weight_results.hpp"
#include "cpu/plans/packed_weights.hpp"
#include "cpu/plans/worker_buffers.hpp"

namespace ranvier::detail::cpu {
namespace {

/// The most targets in a box. It matters only to what is staged, or has an epilogue run over it, which must stay in L2.
Index most_box_pixels(const Machine& machine, const Sweep& sweep, Index units, bool buffered) {
  constexpr Index unbuffered_pixels = 4096;
  if (!buffered) return unbuffered_pixels;
  return most_pixels_that_fit(sweep.target_sizes(), unbuffered_pixels, [&](const PerAxis& box) {
    return volume(box) <= 64 || (volume(sweep.most_sources(box)) + volume(box)) *
                                        (units * sweep.unit_lanes() + line_floats) * Index{sizeof(float)} <=
                                    machine.l2_bytes / 3;
  });
}

/// A tensor is transposed fastest a few lines of channels at a time.
Index most_units(const Sweep& sweep, bool transposes) {
  return std::min(sweep.units(), transposes ? 1 : sweep.most_units());
}

ConvResults::Kernel results_kernel(const Problem& problem, const Sweep& sweep, const ConvGeometry& geometry,
                                   Sweep::Kind kind) {
  const bool may_add = problem.accumulate || problem.inputs.size() > problem.own_inputs().size();
  if (sweep.converts() || (sweep.narrows() && !may_add)) return ConvResults::Kernel::narrows;
  return Sweep::folds(geometry, kind) ? ConvResults::Kernel::only_sums : ConvResults::Kernel::finishes;
}

class ChannelwiseConv final : public Plan {
 public:
  ChannelwiseConv(const Problem& problem, const Machine& machine, const ConvGeometry& geometry, Sweep::Kind kind)
      : machine_(machine),
        sweep_(machine, geometry, kind, Image(problem.inputs[0]), Image(problem.outputs[0])),
        filter_(problem.inputs[1], geometry),
        results_(problem, machine, results_kernel(problem, sweep_, geometry, kind), sweep_.slides()),
        bias_(problem, machine, scratch_),
        weights_(sweep_.weights(problem, scratch_)) {
    const PerAxis targets = sweep_.target_sizes();
    const bool transposes = sweep_.transposes_sources() || results_.image().channel_stride != 1;
    const bool staged = sweep_.stages_sources() || results_.staged();
    const Index units = most_units(sweep_, transposes);
    const double cycles = sweep_.cycles_per_unit();
    const auto cut_rows = [&](Index most) { return BoxGrid(targets, most).cut(); };
    // A row of halo, and lines that a neighbouring task's prefetches take away or that are read out of order.
    const double scattered = sweep_.streams() ? 1 : 0;
    const auto task_cycles = [&](Index pixels, Index part) {
      const double shared_lines = part < sweep_.units() && !transposes ? 2 + scattered * static_cast<double>(part) : 0;
      return static_cast<double>(pixels) *
                 (static_cast<double>(part) * cycles * sweep_.band_excess(pixels) + shared_lines * 6) +
             static_cast<double>(std::min(pixels, targets[width_axis]) * part) * 12 + 400;
    };
    grid_ = choose_grid(
        {1, volume(targets), most_box_pixels(machine, sweep_, units, staged || results_.has_late_epilogue()),
         sweep_.units(), units, cut_rows, task_cycles},
        machine.threads());
    boxes_ = BoxGrid(targets, grid_.most_rows);
    const int workers = grid_.shared ? machine.threads() : 1;
    const Index part = ceil_div(sweep_.units(), grid_.column_parts);
    source_buffer_ = add_worker_buffers(scratch_, sweep_.source_buffer_floats(boxes_.largest(), part), workers);
    result_buffer_ =
        add_worker_buffers(scratch_, results_.buffer_floats(boxes_.largest(), part * sweep_.unit_lanes()), workers);
    tables_ = add_worker_buffers<std::byte>(scratch_, sweep_.table_bytes(), workers);
  }

  void run(const Arguments& arguments) const override {
    // The kernels that read the weights share their arguments with those that add to them.
    auto* packed =
        const_cast<float*>(weights_.get(arguments, [&](AnyFloats weights, float* to) { pack(weights, to); }));
    const float* bias = bias_.get(arguments);
    run_tasks(machine_, grid_.tasks, grid_.shared, [&](Index task, int worker) {
      const Range units = even_part(sweep_.units(), grid_.column_parts, task % grid_.column_parts);
      const Range channels = sweep_.target_channels(units);
      const Box box = boxes_.box(task / grid_.column_parts);
      const Sweep::AnyPixels sources =
          sweep_.read_sources(arguments.inputs[0], box, channels, source_buffer_.in(arguments, worker));
      const BoxTarget targets = results_.target(arguments, bias, box, channels, result_buffer_.in(arguments, worker));
      sweep_.run(sources, targets, packed + units.begin * sweep_.unit_floats(), box, channels,
                 tables_.in(arguments, worker));
      results_.complete(arguments, targets, box, channels);
    });
  }
  void prepare() const override {
    weights_.prepare([&](AnyFloats weights, float* to) { pack(weights, to); });
  }
  std::string kernel() const override { return sweep_.name(); }
  Index scratch_bytes() const override { return scratch_.bytes(); }
  bool reads_before_writing(std::size_t input) const override { return results_.reads_before_writing(input); }

 private:
  void pack(AnyFloats weights, float* packed) const { sweep_.pack(weights, filter_, {0, sweep_.units()}, packed); }

  const Machine& machine_;
  Sweep sweep_;
  Filter filter_;
  ConvResults results_;
  ScratchLayout scratch_;
  ContiguousBias bias_;
  PackedWeights weights_;
  Grid grid_;
  BoxGrid boxes_;
  ScratchLayout::Piece<float> source_buffer_;
  ScratchLayout::Piece<float> result_buffer_;
  ScratchLayout::Piece<std::byte> tables_;
};

class ChannelwiseWeightGradient final : public Plan {
 public:
  ChannelwiseWeightGradient(const Problem& problem, const Machine& machine, const ConvGeometry& geometry)
      : sweep_(machine, geometry, Sweep::Kind::weight_gradient, Image(problem.inputs[1]), Image(problem.inputs[0])),
        grad_output_(problem.inputs[0]),
        filter_(problem.outputs[0], geometry) {
    const bool staged = sweep_.stages_targets() || sweep_.stages_sources();
    blocks_ =
        ceil_div(sweep_.units(), most_units(sweep_, grad_output_.channel_stride != 1 || sweep_.transposes_sources()));
    // What is in cache is shared by channels first, since blocks have no sums to add up afterwards.
    constexpr Index cached_units = 8;
    if (!sweep_.streams() && sweep_.units() > 1)
      blocks_ = std::max(blocks_, round_up(ceil_div(sweep_.units(), cached_units), 2));
    const Index units = ceil_div(sweep_.units(), blocks_);
    const Index pixels = volume(sweep_.target_sizes());
    boxes_ = BoxGrid(sweep_.target_sizes(),
                     std::min(most_box_pixels(machine, sweep_, units, staged),
                              std::max({pixels / 16, 8 * sweep_.target_sizes()[width_axis], Index{128}})));
    sums_ = SlicedSums(machine, scratch_,
                       {blocks_, units * sweep_.unit_floats(), boxes_.count(),
                        static_cast<double>(pixels * units) * sweep_.cycles_per_unit()});
    input_buffer_ = add_worker_buffers(scratch_, sweep_.source_buffer_floats(boxes_.largest(), units), sums_.workers());
    if (sweep_.stages_targets())
      grad_output_buffer_ = add_worker_buffers(
          scratch_, grad_output_.buffer_floats(boxes_.largest(), units * sweep_.unit_lanes()), sums_.workers());
    tables_ = add_worker_buffers<std::byte>(scratch_, sweep_.table_bytes(), sums_.workers());
  }

  void run(const Arguments& arguments) const override {
    const auto add = [&](Index block, Range boxes, float* sums, int worker) {
      const Range channels = sweep_.target_channels(even_part(sweep_.units(), blocks_, block));
      for (Index index = boxes.begin; index < boxes.end; ++index) {
        const Box box = boxes_.box(index);
        const Sweep::AnyPixels gradients =
            sweep_.read_targets(arguments.inputs[0], box, channels, grad_output_buffer_.in(arguments, worker));
        sweep_.run(sweep_.read_sources(arguments.inputs[1], box, channels, input_buffer_.in(arguments, worker)),
                   {gradients.data, gradients.strides}, sums, box, channels, tables_.in(arguments, worker));
      }
    };
    sums_.run(arguments, add, [&](Index block, const float* sums, int /*worker*/) {
      sweep_.unpack(sums, filter_, even_part(sweep_.units(), blocks_, block), {arguments.outputs[0], filter_.dtype});
    });
  }
  std::string kernel() const override { return sweep_.name(); }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  Sweep sweep_;
  Image grad_output_;
  Filter filter_;
  Index blocks_;
  BoxGrid boxes_;
  ScratchLayout scratch_;
  SlicedSums sums_;
  ScratchLayout::Piece<float> input_buffer_;
  ScratchLayout::Piece<float> grad_output_buffer_;
  ScratchLayout::Piece<std::byte> tables_;
};

Planned plan_channelwise_sums(const Problem& problem, const Machine& machine) {
  const ConvGeometry geometry = geometry_of(problem);
  if (const char* why = Sweep::obstacle(machine, geometry, Sweep::Kind::weight_gradient)) return why;
  return std::make_unique<ChannelwiseWeightGradient>(problem, machine, geometry);
}

}  // namespace

Planned plan_conv_channelwise(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  if (is<Conv>(problem.op) && problem.options<Conv>().groups == 1) return "there is one group";
  const ConvGeometry geometry = geometry_of(problem);
  const Sweep::Kind kind = is<Conv>(problem.op) ? Sweep::Kind::forward : Sweep::Kind::data_gradient;
  if (const char* why = Sweep::obstacle(machine, geometry, kind)) return why;
  return std::make_unique<ChannelwiseConv>(problem, machine, geometry, kind);
}

Planned plan_conv_weight_channelwise(const Problem& problem, const Machine& machine) {
  return plan_weight_gradient(problem, machine, plan_channelwise_sums);
}

}  // namespace ranvier::detail::cpu
