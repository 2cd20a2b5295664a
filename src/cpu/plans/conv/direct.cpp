// Direct convolution on the contraction kernel.
//
// The rows of the product are a box of output pixels, its columns output channels, and its segments the kernel's taps.
// Taps that follow each other in memory are one segment, so three input channels under seven taps make a sum of 21, and
// a pointwise convolution is a plain matmul. Nothing like im2col is ever made.
#include "cpu/plans/contraction.hpp"
#include "cpu/plans/conv/correlation.hpp"
#include "cpu/plans/conv/results.hpp"
#include "cpu/plans/conv/window.hpp"
#include "cpu/plans/packed_weights.hpp"

namespace ranvier::detail::cpu {
namespace {

class DirectConv final : public Plan {
 public:
  DirectConv(const Problem& problem, const Machine& machine, const Correlation& correlation)
      : machine_(machine),
        results_(problem, machine, ConvResults::Kernel::finishes),
        // An epilogue that runs over the results needs their true indices.
        geometry_(results_.has_late_epilogue() ? correlation.geometry
                                               : join_rows(correlation.geometry, correlation.input, results_.image())),
        filter_(correlation.filter),
        depth_(geometry_.taps() * geometry_.input_channels),
        contraction_(machine, geometry_.output_channels,
                     geometry_.input_channels *
                         (geometry_.axes[width_axis].dilation == 1 ? geometry_.axes[width_axis].kernel : 1)),
        streams_output_(should_stream_output()),
        grid_(choose_tasks()),
        boxes_(boxes_of(grid_.most_rows)),
        window_(geometry_, correlation.input, boxes_.largest(),
                geometry_.axes[width_axis].kernel > 1 ? geometry_.input_channels
                                                      : correlation.input.staged_pitch(geometry_.input_channels),
                Window::needs_staging(geometry_, correlation.input)),
        bias_(problem, machine, scratch_),
        packs_late_(!PackedWeights::constant(problem) && !streams_output_ && boxes_.count() <= 2) {
    if (repeats_channels(problem)) contraction_.expect_equal_terms();
    PerAxis taps = sizes_of(geometry_, &ConvAxis::kernel);
    segment_depth_ = geometry_.input_channels;
    if (window_.tap_steps()[width_axis] == segment_depth_) segment_depth_ *= std::exchange(taps[width_axis], 1);
    segments_.resize(static_cast<std::size_t>(volume(taps)));
    list_pixels(taps, window_.tap_steps(), segments_.data());
    const Index pixels = geometry_.product(&ConvAxis::output);
    streams_input_ = window_.buffer_floats() == 0 && segments_.size() == 1 && pixels > geometry_.output_channels &&
                     pixels * (depth_ + geometry_.output_channels) * Index{sizeof(float)} > machine.l2_bytes;

    const int workers = grid_.shared ? machine.threads() : 1;
    const Index columns = ceil_div(contraction_.panel_count(), grid_.column_parts) * contraction_.panel_width();
    if (packs_late_) {
      panel_buffer_ = scratch_.add(depth_ * contraction_.panel_width(), workers);
    } else {
      weights_ = PackedWeights(problem, scratch_, "direct", segment_depth_,
                               checked_multiply(geometry_.groups * depth_, contraction_.padded_columns()));
    }
    // Boxes differ only along their outermost axis, so the rows of each are the first rows of the largest.
    const PerAxis& largest = boxes_.largest();
    result_pitch_ = results_.image().staged_pitch(std::min(columns, geometry_.output_channels));
    rows_ = std::make_unique_for_overwrite<Index[]>(static_cast<std::size_t>(2 * volume(largest)));
    list_pixels(largest, window_.output_steps(), rows_.get());
    list_pixels(largest, results_.staged() ? dense_strides(largest, result_pitch_) : results_.image().strides,
                rows_.get() + volume(largest));
    window_buffer_ = scratch_.add(window_.buffer_floats(), workers);
    result_buffer_ = scratch_.add(results_.buffer_floats(boxes_.largest(), columns), workers);
  }

  void run(const Arguments& arguments) const override {
    const float* packed =
        packs_late_ ? nullptr : weights_.get(arguments, [&](AnyFloats weights, float* to) { pack(weights, to); });
    const float* bias = bias_.get(arguments);
    run_tasks(machine_, grid_.tasks, grid_.shared,
              [&](Index task, int worker) { run_task(arguments, packed, bias, task, worker); });
  }
  void prepare() const override {
    weights_.prepare([&](AnyFloats weights, float* to) { pack(weights, to); });
  }
  std::string kernel() const override { return geometry_.taps() == 1 ? "pointwise" : "direct"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }
  bool reads_before_writing(std::size_t input) const override { return results_.reads_before_writing(input); }

 private:
  /// The window of a box one pixel wide is laid out differently, and the segments with it. So the thread count, which
  /// decides `most_pixels` but must not decide the order of a sum, can never make a box that narrow.
  BoxGrid boxes_of(Index most_pixels) const {
    return {sizes_of(geometry_, &ConvAxis::output), std::max<Index>(most_pixels, 4)};
  }

  /// Whether the weights stay in L2 while the output goes to memory, as it does beyond a few cores' shares of L3.
  bool should_stream_output() const {
    const Index l2_floats = machine_.l2_bytes / Index{sizeof(float)};
    const Index channels = geometry_.output_channels;
    return !results_.staged() && results_.image().strides[width_axis] == channels &&
           depth_ * channels <= l2_floats / 3 && geometry_.product(&ConvAxis::output) * channels > 6 * l2_floats;
  }

  Grid choose_tasks() const {
    const PerAxis outputs = sizes_of(geometry_, &ConvAxis::output);
    const Index l2_floats = machine_.l2_bytes / Index{sizeof(float)};
    const Index width = contraction_.panel_width();
    // The window stays in L2 while the panels pass by, but a box is never so small that they cannot be fetched in time.
    const Index most_rows = most_pixels_that_fit(outputs, most_task_rows, [&](const PerAxis& box) {
      return volume(box) <= 64 ||
             Window::pixels(geometry_, box) * geometry_.input_channels + volume(box) * width <= l2_floats * 2 / 5;
    });
    const Index most_panels = results_.staged() || results_.has_late_epilogue()
                                  ? std::max<Index>(l2_floats / 4 / most_rows / width, 1)
                                  : contraction_.panel_count();
    const PerAxis largest = BoxGrid(outputs, most_rows).largest();
    const double row_cycles = fetch_cycles *
                              static_cast<double>(Window::pixels(geometry_, largest) * geometry_.input_channels) /
                              static_cast<double>(volume(largest));
    const auto cut_rows = [&](Index most) { return boxes_of(most).cut(); };
    const Index together = streams_output_ ? contraction_.panel_count() : 1;
    const auto task_cycles = [&](Index rows, Index panels) {
      return static_cast<double>((depth_ + 4) * panels * together * width) *
                 (contraction_.cycles_per_element(rows) + fetch_cycles / 2) +
             static_cast<double>(rows) * row_cycles;
    };
    return choose_grid({geometry_.groups, volume(outputs), most_rows, contraction_.panel_count() / together,
                        most_panels, cut_rows, task_cycles},
                       machine_.threads());
  }

  /// Each group's panels, with the taps outside the input channels.
  void pack(AnyFloats weights, float* packed) const {
    const Index panels = contraction_.panel_count();
    const double cycles = fetch_cycles * static_cast<double>(geometry_.groups * depth_ * contraction_.padded_columns());
    run_tasks(machine_, geometry_.groups * panels, worth_sharing(cycles), [&](Index task, int /*worker*/) {
      const Index group = task / panels;
      const Index panel = task % panels;
      pack_panel(weights, group, panel,
                 packed + (group * contraction_.padded_columns() + panel * contraction_.panel_width()) * depth_);
    });
  }

  void pack_panel(AnyFloats weights, Index group, Index panel, float* to) const {
    const Range columns = contraction_.columns_of({panel, panel + 1});
    const Index width = contraction_.width_of(panel);
    contraction_.clear_padding(depth_, panel, to);
    const StagedBox box = filter_.staged(sizes_of(geometry_, &ConvAxis::kernel), geometry_.input_channels,
                                         columns.size(), geometry_.input_channels * width, width);
    box.copy_in(weights + filter_.offset(group, columns.begin, 0), to, transpose_kernels(machine_.isa));
    contraction_.seal(std::ssize(segments_), segment_depth_, to);
  }

  void run_task(const Arguments& arguments, const float* packed, const float* bias, Index task, int worker) const {
    const Range panels = even_part(contraction_.panel_count(), grid_.column_parts, task % grid_.column_parts);
    task /= grid_.column_parts;
    const Index group = task % geometry_.groups;
    const Box box = boxes_.box(task / geometry_.groups);
    const Range columns = contraction_.columns_of(panels);
    const Range inputs{group * geometry_.input_channels, (group + 1) * geometry_.input_channels};
    const Range outputs{group * geometry_.output_channels + columns.begin,
                        group * geometry_.output_channels + columns.end};
    const BoxTarget target =
        results_.target(arguments, bias, box, outputs, result_buffer_.in(arguments, worker), result_pitch_);

    const Index rows = volume(sizes_of(box));
    const Index l2_floats = machine_.l2_bytes / Index{sizeof(float)};
    const float* a = window_.read(arguments.input(0), box, inputs, window_buffer_.in(arguments, worker),
                                  transpose_kernels(machine_.isa));
    Product product{
        .a = a,
        .a_rows = rows_.get(),
        .rows = rows,
        .segments = segments_,
        .depth = segment_depth_,
        .b = nullptr,
        .panels = panels,
        .upcoming = streams_input_ ? rows_ahead(a, rows, window_.output_steps()[width_axis], segment_depth_)
                                   : window_.next_rows(arguments.input(0), box, l2_floats),
        .c = target.data.as(),
        .c_rows = rows_.get() + volume(boxes_.largest()),
        .finish = target.finish(),
    };
    if (packs_late_) {
      contraction_.multiply_packing(product, panel_buffer_.in(arguments, worker), [&](Index panel, float* to) {
        pack_panel({arguments.inputs[1], filter_.dtype}, group, panel, to);
      });
    } else {
      packed += group * contraction_.padded_columns() * depth_;
      product.b = packed + columns.begin * depth_;
      product.b_next = packed + (panels.end < contraction_.panel_count() ? columns.end * depth_ : 0);
      if (streams_output_) {
        contraction_.multiply_in_bands(product);
      } else {
        contraction_.multiply(product);
      }
    }
    results_.complete(arguments, target, box, outputs);
  }

  const Machine& machine_;
  ConvResults results_;
  ConvGeometry geometry_;
  Filter filter_;
  Index depth_;
  Contraction contraction_;
  bool streams_output_;
  Grid grid_;
  BoxGrid boxes_;
  Window window_;
  ScratchLayout scratch_;
  ContiguousBias bias_;
  /// Changing weights that few tasks share are packed by each just before use, and never make a trip through memory.
  bool packs_late_;
  PackedWeights weights_;
  std::vector<Index> segments_;
  Index segment_depth_;
  Index result_pitch_;
  /// The offsets of a box's windows, then of its results.
  std::unique_ptr<Index[]> rows_;
  bool streams_input_;
  ScratchLayout::Piece<float> panel_buffer_;
  ScratchLayout::Piece<float> window_buffer_;
  ScratchLayout::Piece<float> result_buffer_;
};

/// The share of the lanes that so many columns fill.
double lane_use(const Machine& machine, Index columns) {
  return static_cast<double>(columns) / static_cast<double>(round_up(columns, tile_kernels(machine.isa).lanes));
}

}  // namespace

Planned plan_conv_direct(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const std::optional<Correlation> correlation = Correlation::of(problem);
  if (!correlation) return "a gradient needs stride 1 and a border of zeros";
  const ConvGeometry& geometry = correlation->geometry;
  if (!is<Conv>(problem.op) && geometry.input_channels > 0) {
    // Scattering wastes no work on padding and fills its vectors with a whole row of taps, but it loads and stores its
    // sums once per row of taps, which costs about as much as 24 steps of the sum.
    const ConvAxis& width = geometry.axes[width_axis];
    const double scatter = (1 + 24 / static_cast<double>(geometry.input_channels)) /
                           lane_use(machine, geometry.output_channels * (width.dilation == 1 ? width.kernel : 1));
    if (scatter < correlation->excess / lane_use(machine, geometry.output_channels)) return "scattering wastes less";
  }
  return std::make_unique<DirectConv>(problem, machine, *correlation);
}

}  // namespace ranvier::detail::cpu
