// The data gradient or the transpose of any convolution, as the exact transpose of the direct algorithm.
//
// Each pixel of the output's gradient is multiplied by a row of taps, and the result, those taps' channels side by
// side, is added where the forward pass read them. So a stride inserts no zeros, and three channels under seven taps
// fill 21 lanes. A task owns a box of the result, sums into a buffer whose rows have room for what overhangs, and takes
// only the rows of taps that land in its box.
#include <cstring>

#include "cpu/plans/contraction.hpp"
#include "cpu/plans/conv/correlation.hpp"
#include "cpu/plans/conv/results.hpp"
#include "cpu/plans/packed_weights.hpp"
#include "cpu/plans/worker_buffers.hpp"

namespace ranvier::detail::cpu {
namespace {

class ScatterConv final : public Plan {
 public:
  ScatterConv(const Problem& problem, const Machine& machine, const ConvGeometry& geometry)
      : machine_(machine),
        geometry_(geometry),
        source_(problem.inputs[0]),
        filter_(problem.inputs[1], geometry),
        blocks_(ceil_div(geometry.input_channels, most_block_channels)),
        block_channels_(blocks_ == 1 ? geometry.input_channels
                                     : round_up(ceil_div(geometry.input_channels, blocks_), line_floats)),
        joined_taps_(width().dilation == 1 ? width().kernel : 1),
        contraction_(machine, joined_taps_ * block_channels_),
        results_(problem, machine, ConvResults::Kernel::only_sums),
        slice_floats_(geometry.output_channels * contraction_.padded_columns()),
        slices_(geometry.taps() / joined_taps_),
        bias_(problem, machine, scratch_),
        weights_(problem, scratch_, "scatter", {},
                 checked_multiply(geometry.groups * blocks_ * slices_, slice_floats_)) {
    if (repeats_channels(problem)) contraction_.expect_equal_terms();
    const PerAxis inputs = sizes_of(geometry, &ConvAxis::input);
    const Index l2_floats = machine.l2_bytes / Index{sizeof(float)};
    // Overhanging columns are folded back by the task that has the whole row.
    const Index least = geometry.border != Border::zeros && width().padded() ? inputs[width_axis] : 1;
    const Index most_rows =
        std::max(least, most_pixels_that_fit(inputs, 16 * most_task_rows, [&](const PerAxis& box) {
                   const Index sources = volume(source_sizes(box));
                   return sources <= 64 ||
                          volume(box) * block_channels_ + sources * geometry.output_channels <= l2_floats * 2 / 5;
                 }));
    const double density =
        static_cast<double>(geometry.product(&ConvAxis::output)) / static_cast<double>(volume(inputs));
    const auto cut_rows = [&](Index most) { return BoxGrid(inputs, std::max(most, least)).cut(); };
    const auto task_cycles = [&](Index pixels, Index /*blocks*/) {
      const auto rows = static_cast<Index>(static_cast<double>(pixels) * density) + 1;
      return static_cast<double>(slices_ * slice_floats_) * (contraction_.cycles_per_element(rows) + fetch_cycles / 2) +
             fetch_cycles * static_cast<double>(rows * geometry.output_channels + pixels * block_channels_);
    };
    grid_ =
        choose_grid({geometry.groups, volume(inputs), most_rows, blocks_, 1, cut_rows, task_cycles}, machine.threads());
    boxes_ = BoxGrid(inputs, std::max(grid_.most_rows, least));

    PerAxis extents = boxes_.largest();
    const Index overhang =
        std::max(width().position(width().output - 1, width().kernel - 1) + 1 - width().input, width().padding);
    margin_ = std::max<Index>(extents[width_axis] < inputs[width_axis] ? width().span() - 1 : overhang, 0);
    extents[width_axis] += 2 * margin_;
    sum_strides_ = dense_strides(extents, block_channels_);
    const PerAxis sources = source_sizes(boxes_.largest());
    const int workers = grid_.shared ? machine.threads() : 1;
    sums_ = add_worker_buffers(scratch_, checked_multiply(extents[0], sum_strides_[0]), workers);
    staged_source_ = add_worker_buffers(scratch_, source_.buffer_floats(sources, geometry.output_channels), workers);
    most_rows_ = volume(sources);
    most_lines_ = sources[0] * sources[1] * sources[2];
    tables_ = add_worker_buffers<Index>(scratch_, 2 * (most_rows_ + most_lines_), workers);
  }

  void run(const Arguments& arguments) const override {
    const float* packed = weights_.get(arguments, [&](AnyFloats weights, float* to) { pack(weights, to); });
    const float* bias = bias_.get(arguments);
    run_tasks(machine_, grid_.tasks, grid_.shared,
              [&](Index task, int worker) { run_task(arguments, packed, bias, task, worker); });
  }
  void prepare() const override {
    weights_.prepare([&](AnyFloats weights, float* to) { pack(weights, to); });
  }
  std::string kernel() const override { return "scatter"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  /// Tasks take this many channels, so that a small image with many channels still makes many tasks.
  static constexpr Index most_block_channels = 128;

  const ConvAxis& width() const { return geometry_.axes[width_axis]; }

  PerAxis source_sizes(const PerAxis& box) const {
    PerAxis sizes;
    for (int axis = 0; axis < pixel_axes; ++axis)
      sizes[axis] = most_outputs_reaching(geometry_.axes[axis], box[axis], geometry_.border);
    return sizes;
  }

  /// The first tap of a slice, which is a row of taps if those are joined.
  PerAxis tap_of(Index slice) const {
    const Index tap = slice * joined_taps_;
    const Index row = tap / width().kernel;
    return {0, row / geometry_.axes[2].kernel, row % geometry_.axes[2].kernel, tap % width().kernel};
  }

  /// For each group, block and slice, the panels of [output channel][tap, input channel].
  void pack(AnyFloats weights, float* packed) const {
    const Index tasks = geometry_.groups * blocks_ * slices_;
    const Index depth = geometry_.output_channels;
    run_tasks(
        machine_, tasks, worth_sharing(fetch_cycles * static_cast<double>(tasks * slice_floats_)),
        [&](Index task, int /*worker*/) {
          const Range channels = block_of(geometry_.input_channels, block_channels_, task / slices_ % blocks_);
          const PerAxis tap = tap_of(task % slices_);
          AnyFloats from =
              weights + task / slices_ / blocks_ * filter_.group_stride + channels.begin * filter_.input_stride;
          for (int axis = 1; axis < pixel_axes; ++axis) from += tap[axis] * filter_.tap_strides[axis];
          float* slice = packed + task * slice_floats_;
          if (joined_taps_ * channels.size() != contraction_.padded_columns()) std::fill_n(slice, slice_floats_, 0.0F);
          // Each piece lies within one tap and one panel.
          for (Index column = 0; column < contraction_.columns();) {
            const Index panel = column / contraction_.panel_width();
            const Range columns = contraction_.columns_of({panel, panel + 1});
            const Index channel = column % block_channels_;
            const Index count = std::min(columns.end - column, block_channels_ - channel);
            transpose_kernels(machine_.isa)
                .copy_matrix(
                    {from + column / block_channels_ * filter_.tap_strides[width_axis] + channel * filter_.input_stride,
                     filter_.output_stride, filter_.input_stride},
                    {slice + columns.begin * depth + column - columns.begin, contraction_.width_of(panel), 1}, depth,
                    std::min(count, channels.size() - channel));
            column += count;
          }
        });
  }

  void run_task(const Arguments& arguments, const float* packed, const float* bias, Index task, int worker) const {
    // Small weights are shared by all; large ones are better divided among the cores than read by each.
    const Index parts = geometry_.groups * blocks_;
    const bool weights_outermost =
        parts * slices_ * slice_floats_ > geometry_.product(&ConvAxis::output) * geometry_.output_channels;
    const Index part = weights_outermost ? task / boxes_.count() : task % parts;
    const Box box = boxes_.box(weights_outermost ? task % boxes_.count() : task / parts);
    const Index group = part / blocks_;
    const Range block = block_of(geometry_.input_channels, block_channels_, part % blocks_);

    float* const buffer = sums_.in(arguments, worker);
    std::memset(buffer, 0, static_cast<std::size_t>(box[0].size() * sum_strides_[0]) * sizeof(float));
    const Pixels sums{buffer + margin_ * block_channels_, sum_strides_};
    const Index first = group * geometry_.input_channels;
    for (Index row = 0; bias && row < box[0].size() * sums.strides[0]; row += sums.strides[2]) {
      transpose_kernels(machine_.isa)
          .copy_matrix({bias + first + block.begin, 0, 1}, {sums.data + row, block_channels_, 1},
                       box[width_axis].size(), block.size());
    }
    Box reach;
    for (int axis = 0; axis < pixel_axes; ++axis)
      reach[axis] = outputs_reaching(geometry_.axes[axis], box[axis], geometry_.border);
    if (std::ranges::none_of(reach, &Range::empty) && geometry_.output_channels > 0) {
      const Pixels source =
          source_.read(arguments.input(0), reach,
                       block_of(geometry_.groups * geometry_.output_channels, geometry_.output_channels, group),
                       staged_source_.in(arguments, worker), transpose_kernels(machine_.isa));
      for (Index slice = 0; slice < slices_; ++slice) {
        add_slice(source, reach, tap_of(slice), packed + (part * slices_ + slice) * slice_floats_, sums, box,
                  tables_.in(arguments, worker));
      }
      if (geometry_.border != Border::zeros && width().padded()) fold_margins(sums, box);
    }
    results_.complete(arguments, {sums.data, sums.strides}, box, {first + block.begin, first + block.end});
  }

  void add_slice(const Pixels& source, const Box& reach, const PerAxis& tap, const float* weights, const Pixels& sums,
                 const Box& box, Index* tables) const {
    // The lines of the source that this slice takes into the box, and where they land.
    const auto landing = [&](int axis, Index out) {
      const ConvAxis& along = geometry_.axes[axis];
      const Index at = border_source(along.position(out, tap[axis]), along.input, geometry_.border);
      return at >= box[axis].begin && at < box[axis].end ? at - box[axis].begin : -1;
    };
    Index* const a_lines = tables;
    Index* const c_lines = a_lines + most_lines_;
    Index lines = 0;
    for (Index n = 0; n < reach[0].size(); ++n) {
      for (Index d = 0; d < reach[1].size(); ++d) {
        const Index depth = landing(1, reach[1].begin + d);
        for (Index h = 0; h < reach[2].size() && depth >= 0; ++h) {
          const Index height = landing(2, reach[2].begin + h);
          if (height < 0) continue;
          a_lines[lines] = n * source.strides[0] + d * source.strides[1] + h * source.strides[2];
          c_lines[lines++] = n * sums.strides[0] + depth * sums.strides[1] + height * sums.strides[2];
        }
      }
    }
    if (lines == 0) return;

    // Neighbours in a line overlap, and a load that straddles a recent store stalls. So the lines take turns.
    Index* const a_rows = c_lines + most_lines_;
    Index* const c_rows = a_rows + most_rows_;
    Index rows = 0;
    for (Index w = 0; w < reach[width_axis].size(); ++w) {
      const Index a_offset = w * source.strides[width_axis];
      const Index c_offset =
          (width().position(reach[width_axis].begin + w, tap[width_axis]) - box[width_axis].begin) * block_channels_;
      for (Index line = 0; line < lines; ++line, ++rows) {
        a_rows[rows] = a_lines[line] + a_offset;
        c_rows[rows] = c_lines[line] + c_offset;
      }
    }
    contraction_.multiply({.a = source.data,
                           .a_rows = a_rows,
                           .rows = rows,
                           .depth = geometry_.output_channels,
                           .b = weights,
                           .panels = {0, contraction_.panel_count()},
                           .b_next = weights + slice_floats_,
                           .c = sums.data,
                           .c_rows = c_rows,
                           .finish = {.addend = sums.data}});
  }

  /// Adds what fell on the padding of each row to the pixel that the border copied there.
  void fold_margins(const Pixels& sums, const Box& box) const {
    const Range reached{-width().padding, width().position(width().output - 1, width().kernel - 1) + 1};
    for (Index row = 0; row < box[0].size() * sums.strides[0]; row += sums.strides[2]) {
      for (const Range outside : {Range{reached.begin, 0}, Range{width().input, reached.end}}) {
        for (Index w = outside.begin; w < outside.end; ++w) {
          const float* from = sums.data + row + w * block_channels_;
          float* to = sums.data + row + border_source(w, width().input, geometry_.border) * block_channels_;
          for (Index channel = 0; channel < block_channels_; ++channel) to[channel] += from[channel];
        }
      }
    }
  }

  const Machine& machine_;
  ConvGeometry geometry_;
  Image source_;
  Filter filter_;
  Index blocks_;
  Index block_channels_;
  Index joined_taps_;
  Contraction contraction_;
  ConvResults results_;
  Index slice_floats_;
  Index slices_;
  ScratchLayout scratch_;
  ContiguousBias bias_;
  PackedWeights weights_;
  Grid grid_;
  BoxGrid boxes_;
  Index margin_;
  PerAxis sum_strides_;
  Index most_rows_;
  Index most_lines_;
  ScratchLayout::Piece<float> sums_;
  ScratchLayout::Piece<float> staged_source_;
  ScratchLayout::Piece<Index> tables_;
};

}  // namespace

Planned plan_conv_scatter(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  return std::make_unique<ScatterConv>(problem, machine, geometry_of(problem));
}

}  // namespace ranvier::detail::cpu
