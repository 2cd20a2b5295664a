// quantized_conv where each group has one input channel. A task takes a box of outputs through some blocks of channels.
// Where a tensor has no contiguous block of the kernel's type, its part of the box goes through a buffer.
#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "base/element.hpp"
#include "cpu/plans/conv/results.hpp"
#include "cpu/plans/quantized/depthwise_weights.hpp"
#include "cpu/plans/quantized/parameters.hpp"
#include "cpu/plans/quantized/pixel_copy.hpp"
#include "cpu/plans/worker_buffers.hpp"

namespace ranvier::detail::cpu {
namespace {

class ByteDepthwisePlan final : public Plan {
 public:
  ByteDepthwisePlan(const Problem& problem, const ConvGeometry& geometry, const Machine& machine)
      : machine_(machine),
        kernels_(byte_depthwise_kernels(machine.isa)),
        axes_(geometry.axes),
        copies_(geometry.output_channels),
        channels_(geometry.groups * copies_),
        input_(problem.inputs[0]),
        output_(problem.outputs[0]),
        result_bytes_(is_8_bit(output_.dtype) ? 1 : 4),
        parameters_(problem, problem.options<QuantizedConv>()),
        weights_(problem, geometry, scratch_, machine),
        layout_(weights_.layout()),
        columns_(ceil_div(axes_[width_axis].output, layout_.fold)) {
    if (is_floating(output_.dtype)) floats_.emplace(problem, machine, ConvResults::Kernel::only_sums);
    const bool whole_folds = layout_.fold * channels_ == kernels_.block && output_.strides[width_axis] == channels_ &&
                             axes_[width_axis].output % layout_.fold == 0;
    const bool long_rows =
        input_.strides[width_axis] == channels_ && axes_[width_axis].input * channels_ >= kernels_.block;
    stages_input_ = input_.channel_stride != 1 || (channels_ < kernels_.block && !long_rows) || copies_ > 1;
    stages_output_ = output_.channel_stride != 1 || (channels_ < kernels_.block && !whole_folds) ||
                     (floats_ && (floats_->staged() || floats_->has_late_epilogue()));
    cut_tasks();
    lay_out_scratch();
  }

  void run(const Arguments& arguments) const override {
    const std::int32_t* weights = weights_.get(arguments);
    machine_.pool.parallel_for(tasks_, [&](Index task, int worker) {
      const Requantization how = parameters_.read(arguments);
      const Range tiles = even_part(tiles_, tasks_, task);
      for (Index tile = tiles.begin; tile < tiles.end; ++tile)
        run_tile(tile, how, weights, arguments, tasks_ > 1 ? worker : 0);
    });
  }

  std::string kernel() const override { return layout_.taps == 4 ? "depthwise, int8 dot" : "depthwise, pairs"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }
  void prepare() const override { weights_.prepare(); }
  bool reads_before_writing(std::size_t input) const override {
    return floats_ && floats_->reads_before_writing(input);
  }

 private:
  /// Cycles, roughly: to involve another core, and to divide a block's scales.
  static constexpr Index least_task_cycles = 2500;
  static constexpr Index block_cycles = 200;
  /// Longer tasks are cut, so that a core that is held up can be relieved.
  static constexpr Index most_task_cycles = 100'000;

  Index ring_bytes(Index columns) const {
    return axes_[1].kernel * axes_[2].kernel * layout_.row_words(columns) * kernels_.block * 4;
  }
  /// Parts of the channels are made of these, and the last takes any block that is moved back.
  Index whole_blocks() const { return std::max<Index>(channels_ / kernels_.block, 1); }

  /// Strips of columns are as wide as leaves most of L1 to the input and the results. Rows or channels are then cut,
  /// whichever is quicker.
  void cut_tasks() {
    constexpr Index least_strip = 8;
    const Index pairs = ceil_div(columns_, 2);
    const Index pair_bytes = ring_bytes(4) - ring_bytes(2);
    const Index most_pairs = std::max(1 + (machine_.l1_bytes * 3 / 8 - ring_bytes(2)) / pair_bytes, least_strip / 2);
    strip_ = 2 * ceil_div(pairs, ceil_div(pairs, most_pairs));
    strips_ = ceil_div(columns_, strip_);

    const Index rows = axes_[2].output;
    const Index planes = axes_[0].output * axes_[1].output * strips_;
    const Index row_cycles =
        strip_ * (weights_.terms() * (layout_.taps == 4 ? 2 : 3) + 12 + 4 * layout_.row_shift) + 40;
    const Index cycles = checked_multiply(planes * weights_.blocks(), rows * row_cycles + block_cycles);
    const Index threads = std::clamp<Index>(cycles / least_task_cycles, 1, machine_.threads());
    const Index wanted = round_up(ceil_div(cycles, most_task_cycles), threads);
    // A staged box stays in L2.
    const Index row_bytes = strip_ * kernels_.block * (result_bytes_ + layout_.step * layout_.row_shift);
    const Index least_bands = stages_input_ || stages_output_ ? ceil_div(rows * row_bytes, machine_.l2_bytes / 8) : 1;

    Index best = 0;
    for (Index parts = 1; parts <= std::min(whole_blocks(), wanted); parts *= 2) {
      const Index even = threads / std::gcd(threads, planes * parts);
      const Index bands = std::min(
          round_up(std::max(ceil_div(wanted, planes * parts), least_bands), planes < 4 * threads ? even : 1), rows);
      const Index blocks = std::max(ceil_div(weights_.blocks(), parts),
                                    weights_.blocks() - (parts - 1) * ceil_div(whole_blocks(), parts));
      const Index time = ceil_div(planes * parts * bands, threads) * blocks *
                         (ceil_div(rows, bands) * row_cycles + row_cycles / 4 + block_cycles);
      // Parts that share cache lines must gain more.
      const Index weighed = parts > 1 && channels_ % cache_line_bytes != 0 ? time + time / 4 : time;
      if (best != 0 && weighed >= best) continue;
      best = weighed;
      parts_ = parts;
      bands_ = bands;
    }
    tiles_ = planes * parts_ * bands_;
    tasks_ = std::min(tiles_, wanted);
  }

  void lay_out_scratch() {
    const int slots = tasks_ > 1 ? machine_.threads() : 1;
    const Index rows = ceil_div(axes_[2].output, bands_);
    if (!layout_.windows) {
      ring_ = add_worker_buffers<std::int32_t>(scratch_, ring_bytes(strip_) / 4, slots);
      terms_ = add_worker_buffers<const std::int32_t*>(scratch_, weights_.terms(), slots);
    }
    if (stages_output_) results_ = scratch_.add<std::uint8_t>(rows * result_row(strip_) * result_bytes_, slots);
    if (!stages_input_) return;
    const auto reach = [&](int axis, Index outputs) {
      return most_inputs_reached(axes_[axis], outputs, Border::zeros);
    };
    const Index row = reach(width_axis, strip_ * layout_.fold) * staged_pitch();
    staged_bytes_ = round_up(checked_multiply(reach(1, 1) * reach(2, rows), row) + widest_block, cache_line_bytes);
    staged_ = scratch_.add<std::uint8_t>(staged_bytes_ * (copies_ > 1 ? 2 : 1), slots);
  }

  /// The elements between staged pixels, and between rows of staged results.
  Index staged_pitch() const { return copies_ == 1 ? std::min(channels_, kernels_.block) : kernels_.block; }
  Index result_row(Index columns) const { return (columns - 1) * layout_.fold * staged_pitch() + kernels_.block; }

  void run_tile(Index tile, const Requantization& how, const std::int32_t* weights, const Arguments& arguments,
                int slot) const {
    const auto take = [&](Index count) { return count == 1 ? 0 : std::exchange(tile, tile / count) % count; };
    Range blocks = even_part(whole_blocks(), parts_, take(parts_));
    if (blocks.end == whole_blocks()) blocks.end = weights_.blocks();
    const Range columns = block_of(columns_, strip_, take(strips_));
    const Range rows = even_part(axes_[2].output, bands_, take(bands_));
    const Index depth = take(axes_[1].output);
    const Box box{{{tile, tile + 1},
                   {depth, depth + 1},
                   rows,
                   {columns.begin * layout_.fold, std::min(columns.end * layout_.fold, axes_[width_axis].output)}}};
    Box reach = box;
    for (int axis = 1; axis < pixel_axes; ++axis)
      reach[axis] = stages_input_ ? inputs_reached(axes_[axis], box[axis], Border::zeros) : Range{0, axes_[axis].input};

    const PerAxis results =
        stages_output_ ? PerAxis{0, 0, result_row(columns.size()), staged_pitch()} : output_.strides;
    DepthwiseBlock work{.axes = &axes_,
                        .layout = &layout_,
                        .how = &how,
                        .is_signed = input_.dtype == DType::i8,
                        .inputs = {reach[1], reach[2], reach[3]},
                        .input_strides = {input_.strides[1], input_.strides[2], input_.strides[3]},
                        .depth = depth,
                        .rows = rows,
                        .first_column = box[width_axis].begin,
                        .columns = columns.size(),
                        .output_row_stride = results[2] * result_bytes_,
                        .output_stride = results[width_axis] * layout_.fold * result_bytes_,
                        .ring = ring_.in(arguments, slot),
                        .terms = terms_.in(arguments, slot)};
    const auto convolve = layout_.windows     ? kernels_.of_windows
                          : layout_.taps == 4 ? kernels_.of_quads
                                              : kernels_.of_pairs;
    for (Index block = blocks.begin; block < blocks.end; ++block) {
      work.channels = weights_.channels_of(block);
      work.weights = weights + block * weights_.block_size();
      work.input = arguments.input<std::uint8_t>(0) + input_.offset(reach, stages_input_ ? 0 : work.channels.begin);
      if (stages_input_) stage_input(work, reach, staged_.in(arguments, slot));
      work.output = stages_output_ ? results_.in(arguments, slot) : output_at(arguments, box, work.channels.begin);
      convolve(work);
      if (!stages_output_) continue;
      const Range own{block * kernels_.block, work.channels.end};
      deliver({work.output + (own.begin - work.channels.begin) * result_bytes_, results}, box, own, arguments);
    }
  }

  std::uint8_t* output_at(const Arguments& arguments, const Box& box, Index channel) const {
    return arguments.output<std::uint8_t>() + output_.offset(box, channel) * result_bytes_;
  }

  /// Points `work`, whose input is channel 0 of `reach`, at a copy of its block.
  void stage_input(DepthwiseBlock& work, const Box& reach, std::uint8_t* buffer) const {
    if (std::ranges::any_of(reach, &Range::empty)) return;
    const Range channels{work.channels.begin / copies_, ceil_div(work.channels.end, copies_)};
    const StridedPixels from{const_cast<std::uint8_t*>(work.input) + channels.begin * input_.channel_stride,
                             input_.strides, input_.channel_stride};
    const PerAxis sizes = sizes_of(reach);
    const StridedPixels to{buffer, dense_strides(sizes, staged_pitch())};
    copy_pixels(machine_.isa, from, to, sizes, channels.size());
    work.input = buffer;
    work.input_strides = {to.strides[1], to.strides[2], to.strides[3]};
    if (copies_ == 1) return;
    kernels_.repeat_channels(buffer, buffer + staged_bytes_, volume(sizes), work.channels.begin % copies_, copies_);
    work.input += staged_bytes_;
  }

  void deliver(const StridedPixels& results, const Box& box, Range channels, const Arguments& arguments) const {
    if (floats_)
      return floats_->complete(arguments, {static_cast<float*>(results.data), results.strides}, box, channels);
    copy_pixels(machine_.isa, results,
                {output_at(arguments, box, channels.begin), output_.strides, output_.channel_stride}, sizes_of(box),
                channels.size(), result_bytes_);
  }

  const Machine& machine_;
  const ByteDepthwiseKernels& kernels_;
  std::array<ConvAxis, pixel_axes> axes_;
  /// The output channels of each input channel, and of all.
  Index copies_;
  Index channels_;
  Image input_;
  Image output_;
  /// Of what the kernel writes, which for any type of float is f32.
  Index result_bytes_;
  QuantizedParameters parameters_;
  ScratchLayout scratch_;
  DepthwiseWeights weights_;
  const WordLayout& layout_;
  std::optional<ConvResults> floats_;
  bool stages_input_;
  bool stages_output_;

  /// Folded pixels count as one column.
  Index columns_;
  Index strip_ = 0;
  Index strips_ = 0;
  Index bands_ = 1;
  Index parts_ = 1;
  Index tiles_ = 0;
  Index tasks_ = 0;

  Index staged_bytes_ = 0;
  ScratchLayout::Piece<std::uint8_t> staged_;
  ScratchLayout::Piece<std::uint8_t> results_;
  ScratchLayout::Piece<std::int32_t> ring_;
  ScratchLayout::Piece<const std::int32_t*> terms_;
};

}  // namespace

Planned plan_quantized_depthwise(const Problem& problem, const Machine& machine) {
  const ConvGeometry geometry = conv_geometry(conv_of(problem.options<QuantizedConv>()), problem.inputs[0].shape,
                                              problem.inputs[QuantizedInput::weights].shape);
  if (geometry.input_channels != 1) return "a group has more than one input channel";
  if (!is_floating(problem.outputs[0].dtype) && (problem.accumulate || !problem.epilogue.empty())) {
    return "an epilogue is fused only into floats";
  }
  return std::make_unique<ByteDepthwisePlan>(problem, geometry, machine);
}

}  // namespace ranvier::detail::cpu
