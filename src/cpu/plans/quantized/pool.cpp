// Max and average pooling of i8 and u8. A tile is a box of windows over some channels. Where a tensor has no contiguous
// block of channels, its part of the tile goes through a buffer.
#include "ops/pool.hpp"

#include <algorithm>

#include "cpu/kernels/byte_pool.hpp"
#include "cpu/plans/quantized/pixel_copy.hpp"
#include "cpu/plans/quantized/quantization_operand.hpp"

namespace ranvier::detail::cpu {
namespace {

class BytePoolPlan final : public Plan {
 public:
  BytePoolPlan(const Problem& problem, const Machine& machine)
      : machine_(machine),
        kernels_(byte_pool_kernels(machine.isa)),
        pooling_(pooling_of_op(problem.op, problem.inputs[0].shape)),
        input_(problem.inputs[0]),
        output_(problem.outputs[0]),
        channels_(problem.inputs[0].shape[1]),
        stages_input_(input_.channel_stride != 1 || channels_ < kernels_.block),
        stages_output_(output_.channel_stride != 1 || channels_ < kernels_.block) {
    cut_tiles(problem.inputs[0].shape[0]);
    const Index widest = std::min(channels_, (ceil_div(whole_blocks(), parts_) + 1) * widest_block);
    const auto buffer = [&](bool staged, PerAxis sizes) {
      sizes[0] = 1;
      return scratch_.add<std::uint8_t>(staged ? volume(sizes) * widest + widest_block : 0, tasks_.slots());
    };
    PerAxis reach = grid_.largest();
    for (int axis = 1; axis < pixel_axes; ++axis) {
      reach[axis] = std::min((reach[axis] - 1) * along(axis).stride + along(axis).span(), along(axis).input);
    }
    input_buffer_ = buffer(stages_input_, reach);
    output_buffer_ = buffer(stages_output_, grid_.largest());
    if (pooling_.takes_max) return;
    quantizations_.push_back({problem, 1, input_.dtype});
    quantizations_.push_back({problem, 3, input_.dtype});
    varies_ = quantizations_[0].varies() || quantizations_[1].varies();
    multipliers_ = scratch_.add(table_size());
    zero_points_ = scratch_.add<std::int32_t>(2 * table_size());
  }

  void run(const Arguments& arguments) const override {
    if (!pooling_.takes_max) machine_.pool.parallel_for(1, [&](Index, int) { fill_table(arguments); });
    machine_.pool.parallel_for(tasks_.count(), [&](Index task, int worker) {
      const Range tiles = tasks_.tiles_of(task);
      for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
        const Range blocks = even_part(whole_blocks(), parts_, tile % parts_);
        const Range channels{blocks.begin * widest_block,
                             blocks.end == whole_blocks() ? channels_ : blocks.end * widest_block};
        Box box = grid_.box(tile / parts_);
        for (const Range images = box[0]; box[0].begin < images.end; ++box[0].begin) {
          pool_image(box, channels, arguments, tasks_.slot_of(task, worker));
        }
      }
    });
  }

  std::string kernel() const override { return "byte blocks"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  const PoolAxis& along(int pixel_axis) const { return pooling_.axes[static_cast<std::size_t>(pixel_axis - 1)]; }
  /// Channels are cut at these, and the last takes any that are left over.
  Index whole_blocks() const { return std::max<Index>(channels_ / widest_block, 1); }
  Index table_size() const { return std::max(varies_ ? channels_ : 0, widest_block); }

  void cut_tiles(Index images) {
    const PerAxis windows{images, along(1).output, along(2).output, along(3).output};
    // Bytes are counted as the floats that take as long.
    const Index block_floats = pooling_.window_taps() * line_floats / 2 + (pooling_.takes_max ? 0 : 2 * line_floats);
    const Index blocks = ceil_div(channels_, widest_block);
    const Index tile_floats = floats_per_tile(checked_multiply(volume(windows) * blocks, block_floats));
    parts_ = stages_input_ ? whole_blocks() : std::min(ceil_div(blocks * block_floats, tile_floats), whole_blocks());
    const Index window_floats = ceil_div(blocks, parts_) * block_floats;
    grid_ = BoxGrid(windows, std::max<Index>(tile_floats / window_floats, 1));
    tasks_ = TileTasks(grid_.count() * parts_, volume(grid_.largest()) * window_floats, machine_);
  }

  void fill_table(const Arguments& arguments) const {
    const QuantizationOperand& input = quantizations_[0];
    const QuantizationOperand& output = quantizations_[1];
    float* multipliers = multipliers_.in(arguments);
    std::int32_t* zero_points = zero_points_.in(arguments);
    for (Index c = 0; c < table_size(); ++c) {
      const Index line = c < channels_ ? c : 0;
      multipliers[c] =
          c > 0 && !varies_ ? multipliers[0] : in_steps(input.scale(arguments, line), output.scale(arguments, line));
      zero_points[c] = input.zero_point(arguments, line);
      zero_points[table_size() + c] = output.zero_point(arguments, line);
    }
  }

  /// The first image of the box.
  void pool_image(const Box& box, Range channels, const Arguments& arguments, int slot) const {
    Box reach = box;
    for (int axis = 1; axis < pixel_axes; ++axis) {
      reach[axis] = {std::max<Index>(along(axis).start(box[axis].begin), 0),
                     std::min(along(axis).end(box[axis].end - 1), along(axis).input)};
    }
    StridedPixels input{arguments.input<std::uint8_t>(0) + input_.offset(reach, channels.begin), input_.strides,
                        input_.channel_stride};
    if (stages_input_) {
      const StridedPixels staged{input_buffer_.in(arguments, slot), dense_strides(sizes_of(reach), channels.size())};
      copy_pixels(machine_.isa, input, staged, sizes_of(reach), channels.size());
      input = staged;
    }
    const StridedPixels output{arguments.output<std::uint8_t>() + output_.offset(box, channels.begin), output_.strides,
                               output_.channel_stride};
    if (!stages_output_) return pool_box(input, reach, output, box, channels, arguments);
    const StridedPixels staged{output_buffer_.in(arguments, slot), dense_strides(sizes_of(box), channels.size())};
    pool_box(input, reach, staged, box, channels, arguments);
    copy_pixels(machine_.isa, staged, output, sizes_of(box), channels.size());
  }

  void pool_box(const StridedPixels& input, const Box& reach, const StridedPixels& output, const Box& box,
                Range channels, const Arguments& arguments) const {
    const Index first = varies_ ? channels.begin : 0;
    const AverageParameters parameters{multipliers_.in(arguments) + first, zero_points_.in(arguments) + first,
                                       zero_points_.in(arguments) + table_size() + first, varies_};
    const PoolAxis& width = along(width_axis);
    const Index whole_end = floor_div(width.input + width.padding - width.span(), width.stride) + 1;
    ByteWindows run{.input_stride = width.stride * input.strides[width_axis],
                    .output_stride = output.strides[width_axis],
                    .channels = channels.size(),
                    .dtype = input_.dtype};
    // What the windows that were last chosen along each axis add to the two offsets, and their part of the divisor.
    PerAxis from{};
    PerAxis to{};
    PerAxis divisors{1, 1, 1, 1};
    const auto choose = [&](int axis, Index window) {
      const PoolAxis& pool = along(axis);
      const Range taps = pool.taps_inside(window);
      const Index place = taps.empty() ? 0 : pool.start(window) + taps.begin * pool.dilation - reach[axis].begin;
      from[axis] = from[axis - 1] + place * input.strides[axis];
      to[axis] = to[axis - 1] + (window - box[axis].begin) * output.strides[axis];
      divisors[axis] = divisors[axis - 1] * (pooling_.counts_padding ? pool.padded_taps(window) : taps.size());
      run.taps[static_cast<std::size_t>(axis - 1)] = taps.size();
      run.tap_strides[static_cast<std::size_t>(axis - 1)] = pool.dilation * input.strides[axis];
    };
    for (Index d = box[1].begin; d < box[1].end; ++d) {
      choose(1, d);
      for (Index h = box[2].begin; h < box[2].end; ++h) {
        choose(2, h);
        for (Index w = box[3].begin; w < box[3].end; w += run.count) {
          choose(3, w);
          run.count = !width.uneven && run.taps[2] == width.kernel ? std::min(whole_end, box[3].end) - w : 1;
          run.input = static_cast<const std::uint8_t*>(input.data) + from[3];
          run.output = static_cast<std::uint8_t*>(output.data) + to[3];
          if (pooling_.takes_max) {
            kernels_.largest(run);
          } else {
            kernels_.average(run, parameters, 1 / static_cast<float>(std::max<Index>(divisors[3], 1)));
          }
        }
      }
    }
  }

  const Machine& machine_;
  const BytePoolKernels& kernels_;
  Pooling pooling_;
  Image input_;
  Image output_;
  Index channels_;
  bool stages_input_;
  bool stages_output_;
  Index parts_ = 1;
  BoxGrid grid_;
  TileTasks tasks_;
  /// For an average, those of the input and of the output.
  SmallVector<QuantizationOperand, 2> quantizations_;
  bool varies_ = false;
  ScratchLayout scratch_;
  ScratchLayout::Piece<std::uint8_t> input_buffer_;
  ScratchLayout::Piece<std::uint8_t> output_buffer_;
  ScratchLayout::Piece<float> multipliers_;
  ScratchLayout::Piece<std::int32_t> zero_points_;
};

}  // namespace

Planned plan_byte_pool(const Problem& problem, const Machine& machine) {
  if (!is_8_bit(problem.inputs[0].dtype)) return "it is for i8 and u8";
  return std::make_unique<BytePoolPlan>(problem, machine);
}

}  // namespace ranvier::detail::cpu
