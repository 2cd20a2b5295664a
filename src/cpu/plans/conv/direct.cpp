// Direct convolution on the contraction kernel.
//
// The rows of the product are a box of output pixels, its columns output channels, and its segments the kernel's taps.
// Taps that follow each other in memory are one segment, so three input channels under seven taps make a sum of 21, and
// a pointwise convolution is a plain matmul. Nothing like im2col is ever made.
#include "cpu/plans/contraction.hpp"
#include "cpu/plans/conv/correlation.hpp"
#include "cpu/plans/conv/narrow_bands.hpp"
#include "cpu/plans/conv/panels.hpp"
#include "cpu/plans/conv/results.hpp"
#include "cpu/plans/conv/window.hpp"
#include "cpu/plans/worker_buffers.hpp"

namespace ranvier::detail::cpu {
namespace {

class DirectConv final : public Plan {
 public:
  DirectConv(const Problem& problem, const Machine& machine, const Correlation& correlation)
      : machine_(machine),
        input_(correlation.input),
        results_(problem, machine, ConvResults::Kernel::narrows, true),
        // An epilogue that runs over the results needs their true indices.
        geometry_(results_.has_late_epilogue() ? correlation.geometry
                                               : join_rows(correlation.geometry, input_, results_.image())),
        filter_(correlation.filter),
        depth_(geometry_.taps() * geometry_.input_channels),
        contraction_(contraction_for(problem)),
        widens_rows_(input_.narrow() && input_.channel_stride == 1 && geometry_.taps() == 1 &&
                     std::ranges::none_of(geometry_.axes, &ConvAxis::padded)),
        streams_output_(should_stream_output()),
        grid_(choose_tasks()),
        boxes_(boxes_of(grid_.most_rows)),
        window_(geometry_, input_, boxes_.largest(),
                geometry_.axes[width_axis].kernel > 1 ? geometry_.input_channels
                                                      : input_.staged_pitch(geometry_.input_channels),
                !widens_rows_ && Window::needs_staging(geometry_, input_)),
        bias_(problem, machine, scratch_),
        packs_late_(!PackedWeights::constant(problem) && !streams_output_ && boxes_.count() <= 2) {
    PerAxis taps = sizes_of(geometry_, &ConvAxis::kernel);
    segment_depth_ = geometry_.input_channels;
    if (window_.tap_steps()[width_axis] == segment_depth_) segment_depth_ *= std::exchange(taps[width_axis], 1);
    segments_.resize(static_cast<std::size_t>(volume(taps)));
    list_pixels(taps, window_.tap_steps(), segments_.data());
    const Index pixels = geometry_.product(&ConvAxis::output);
    streams_input_ = window_.buffer_floats() == 0 && segments_.size() == 1 && pixels > geometry_.output_channels &&
                     pixels * (depth_ + geometry_.output_channels) * Index{sizeof(float)} > machine.l2_bytes &&
                     !widens_rows_;

    const int workers = grid_.shared ? machine.threads() : 1;
    const Index columns =
        std::min(ceil_div(contraction_.panel_count(), grid_.column_parts) * contraction_.panel_width(),
                 geometry_.output_channels);
    if (packs_late_) {
      panel_buffer_ = add_worker_buffers(scratch_, packed_floats(contraction_.panel_width()), workers);
    } else {
      weights_ = panels().weights(problem, scratch_);
    }
    list_rows(columns);
    const PerAxis& largest = boxes_.largest();
    if (widens_rows_ || rounds()) {
      const bool dense_output =
          !results_.staged() && columns == geometry_.output_channels && is_dense(results_.image().strides, columns);
      bands_.emplace(machine, contraction_,
                     NarrowBands::Shape{.input = widens_rows_ ? input_.dtype : DType::f32,
                                        .output = rounds() ? results_.image().dtype : DType::f32,
                                        .depth = depth_,
                                        .rows = volume(largest),
                                        .columns = columns,
                                        .packed = !packs_late_,
                                        .dense_input = is_dense(window_.output_steps(), depth_),
                                        .dense_output = dense_output,
                                        .streams_output = dense_output && streams_output_});
      band_buffer_ = add_worker_buffers(scratch_, bands_->buffer_floats(), workers);
    }
    window_buffer_ = add_worker_buffers(scratch_, window_.buffer_floats(), workers);
    result_buffer_ = add_worker_buffers(scratch_, buffers_results() ? volume(largest) * result_pitch_ : 0, workers);
    widened_panel_ = add_worker_buffers(scratch_, contraction_.widened_floats(depth_), workers);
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
  bool needs_only_packed(std::size_t input) const override { return weights_.stands_for(input); }
  bool reads_before_writing(std::size_t input) const override { return results_.reads_before_writing(input); }

 private:
  Contraction contraction_for(const Problem& problem) const {
    const ConvAxis& width = geometry_.axes[width_axis];
    Contraction contraction(machine_, geometry_.output_channels,
                            geometry_.input_channels * (width.dilation == 1 ? width.kernel : 1));
    if (repeats_channels(problem)) contraction.expect_equal_terms();
    // More pixels than these hide the fetching of f32 panels, and would only lose by widening narrow ones.
    constexpr Index most_waiting_pixels = 16;
    const Index pixels = geometry_.product(&ConvAxis::output);
    if (is_narrow_float(filter_.dtype) && PackedWeights::constant(problem) && pixels <= most_waiting_pixels &&
        contraction.better_narrow(machine_, depth_, pixels))
      contraction.keep_narrow(filter_.dtype);
    return contraction;
  }
  Index packed_floats(Index columns) const { return contraction_.packed_floats(depth_, columns); }

  /// Whether the products round their results into the output themselves.
  bool rounds() const { return results_.image().narrow() && !results_.staged(); }
  /// Those that do need a buffer only between the blocks of a long sum.
  bool buffers_results() const { return results_.staged() || (rounds() && contraction_.block_depth(depth_) < depth_); }

  /// Boxes differ only along their outermost axis, so the rows of each are the first rows of the largest.
  void list_rows(Index columns) {
    const PerAxis& largest = boxes_.largest();
    const Index rows = volume(largest);
    result_pitch_ = results_.image().staged_pitch(columns);
    rows_ = std::make_unique_for_overwrite<Index[]>(static_cast<std::size_t>(3 * rows));
    list_pixels(largest, window_.output_steps(), rows_.get());
    output_rows_ = sum_rows_ = rows_.get() + rows;
    if (!results_.staged()) list_pixels(largest, results_.image().strides, output_rows_);
    if (buffers_results()) list_pixels(largest, dense_strides(largest, result_pitch_), sum_rows_ += rows);
  }

  /// Whether a box's pixels, with these strides, follow each other `pitch` apart.
  bool is_dense(const PerAxis& strides, Index pitch) const {
    const PerAxis dense = dense_strides(boxes_.largest(), pitch);
    return std::ranges::all_of(std::array{0, 1, 2, 3},
                               [&](int axis) { return boxes_.largest()[axis] == 1 || strides[axis] == dense[axis]; });
  }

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
    const Index most_panels = buffers_results() || results_.has_late_epilogue()
                                  ? std::max<Index>(l2_floats / 4 / most_rows / width, 1)
                                  : contraction_.panel_count();
    const PerAxis largest = BoxGrid(outputs, most_rows).largest();
    // Half as much is fetched of a narrow input, but no arithmetic hides its widening.
    const double row_cycles = (input_.narrow() ? 2 : 1) * fetch_cycles *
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

  ConvPanels panels() const { return {machine_, geometry_, filter_, contraction_, segment_depth_}; }
  void pack(AnyFloats weights, float* packed) const { panels().pack(weights, packed, weights_); }

  void run_task(const Arguments& arguments, const float* packed, const float* bias, Index task, int worker) const {
    const Range panels = even_part(contraction_.panel_count(), grid_.column_parts, task % grid_.column_parts);
    task /= grid_.column_parts;
    const Index group = task % geometry_.groups;
    const Box box = boxes_.box(task / geometry_.groups);
    const Range columns = contraction_.columns_of(panels);
    const Range inputs{group * geometry_.input_channels, (group + 1) * geometry_.input_channels};
    const Range outputs{group * geometry_.output_channels + columns.begin,
                        group * geometry_.output_channels + columns.end};
    float* const sums = result_buffer_.in(arguments, worker);
    const BoxTarget target = results_.target(arguments, bias, box, outputs, sums, result_pitch_);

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
        .c_rows = sum_rows_,
        .finish = target.finish(),
        .widened = widened_panel_.in(arguments, worker),
    };
    if (rounds()) {
      product.narrow = {target.data, output_rows_, target.addend};
      product.c = buffers_results() ? sums : nullptr;
      product.finish.addend = nullptr;
    }
    if (!packs_late_) {
      packed += group * packed_floats(contraction_.padded_columns());
      product.b = packed + packed_floats(columns.begin);
      product.b_next = packed + (panels.end < contraction_.panel_count() ? packed_floats(columns.end) : 0);
    }
    const auto multiply = [&](const Product& part) {
      if (!packs_late_) return contraction_.multiply(part);
      const ConvPanels layout = this->panels();
      contraction_.multiply_packing(part, panel_buffer_.in(arguments, worker), [&](Index panel, float* to) {
        layout.pack_panel({arguments.inputs[1], filter_.dtype}, group, panel, to);
      });
    };
    if (bands_) {
      bands_->run(product, band_buffer_.in(arguments, worker), multiply);
    } else if (streams_output_) {
      contraction_.multiply_in_bands(product);
    } else {
      multiply(product);
    }
    results_.complete(arguments, target, box, outputs);
  }

  const Machine& machine_;
  Image input_;
  ConvResults results_;
  ConvGeometry geometry_;
  Filter filter_;
  Index depth_;
  Contraction contraction_;
  /// Each row of A is one narrow pixel, so it needs no window.
  bool widens_rows_;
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
  /// The offsets of a box's windows, then of its pixels in the output, and where their f32 sums go.
  std::unique_ptr<Index[]> rows_;
  Index* output_rows_;
  Index* sum_rows_;
  std::optional<NarrowBands> bands_;
  bool streams_input_;
  ScratchLayout::Piece<float> panel_buffer_;
  ScratchLayout::Piece<float> widened_panel_;
  ScratchLayout::Piece<float> band_buffer_;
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
