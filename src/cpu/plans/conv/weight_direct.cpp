// The weight gradient of any convolution, on the contraction kernel.
//
// The rows of the product are taps and input channels, its columns output channels, and the sum runs over pixels: one
// segment for each row of a box of outputs. A task keeps a block of the gradient in L2 while boxes pass through L1.
#include "cpu/plans/contraction.hpp"
#include "cpu/plans/conv/correlation.hpp"
#include "cpu/plans/conv/sliced_sums.hpp"
#include "cpu/plans/conv/window.hpp"

namespace ranvier::detail::cpu {
namespace {

/// A panel of this many pixels, and the lines of input under it, fit in L1 together.
constexpr Index most_box_pixels = 128;

class WeightDirect final : public Plan {
 public:
  WeightDirect(const Problem& problem, const Machine& machine, const ConvGeometry& geometry)
      : machine_(machine),
        geometry_(geometry),
        grad_output_(problem.inputs[0]),
        input_(problem.inputs[1]),
        filter_(problem.outputs[0], geometry),
        contraction_(machine, geometry.output_channels),
        boxes_(sizes_of(geometry, &ConvAxis::output), most_box_pixels),
        blocks_(choose_blocks()),
        window_(geometry, input_, boxes_.largest(), spread_pitch(blocks_.channels), stages_input()),
        pitch_(spread_pitch(blocks_.panels * contraction_.panel_width())),
        taps_inside_(geometry.taps() > 1 &&
                     std::abs(filter_.input_stride) > std::abs(filter_.tap_strides[width_axis])) {
    const Index pixels = geometry.product(&ConvAxis::output);
    const double cycles =
        static_cast<double>(pixels * geometry.taps() * blocks_.channels * blocks_.panels * contraction_.panel_width()) /
        static_cast<double>(2 * contraction_.lanes());
    sums_ = SlicedSums(machine, scratch_,
                       {block_count(), geometry.taps() * blocks_.channels * pitch_, boxes_.count(), cycles});
    const int workers = sums_.workers();
    window_buffer_ = scratch_.add(window_.buffer_floats(), workers);
    panel_buffer_ = scratch_.add(most_box_pixels * contraction_.panel_width(), workers);
    tables_ = scratch_.add<Index>(2 * geometry.taps() * blocks_.channels, workers);
  }

  void run(const Arguments& arguments) const override {
    sums_.run(
        arguments,
        [&](Index block, Range boxes, float* sums, int worker) {
          sum_slice(arguments, block_at(block), boxes, sums, worker);
        },
        [&](Index block, const float* sums, int /*worker*/) { write(arguments, block_at(block), sums); });
  }
  std::string kernel() const override { return "direct"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  struct Blocks {
    Index channels;
    Index channel_parts;
    Index panels;
    Index panel_parts;
  };
  struct Block {
    Index group;
    Range channels;
    Range panels;
  };

  /// Blocks take nearly half of L2. A block stages the input once for all its columns and packs the output's gradient
  /// once for all its rows, so the side along which less is copied per product is the one to cut.
  Blocks choose_blocks() const {
    const Index room = machine_.l2_bytes / Index{sizeof(float)} * 9 / 20;
    const Index width = contraction_.panel_width();
    Blocks blocks{geometry_.input_channels, 1, contraction_.panel_count(), 1};
    while (geometry_.taps() * blocks.channels * blocks.panels * width > room &&
           (blocks.channels > 1 || blocks.panels > 1)) {
      if (blocks.panels == 1 || (blocks.channels > blocks.panels * width / 2 && blocks.channels > line_floats)) {
        const Index half = ceil_div(blocks.channels, 2);
        blocks.channels = half > line_floats ? round_up(half, line_floats) : half;
      } else {
        blocks.panels = ceil_div(blocks.panels, 2);
      }
    }
    blocks.channel_parts = ceil_div(geometry_.input_channels, blocks.channels);
    blocks.panel_parts = ceil_div(contraction_.panel_count(), blocks.panels);
    return blocks;
  }

  /// Each step of the sum is another pixel, so pixels a multiple of 512 bytes apart would crowd into a few sets of L1.
  bool stages_input() const {
    return Window::needs_staging(geometry_, input_) ||
           input_.strides[width_axis] * geometry_.axes[width_axis].stride % 128 == 0;
  }

  /// The memory of a box of `image`, if the channels that are read are most of it.
  static Upcoming memory_of(const float* data, const Image& image, const Box& box, Index channels) {
    if (image.channel_stride != 1 || std::ranges::any_of(box, &Range::empty)) return {};
    Index floats = image.strides[width_axis];
    for (int axis = 0; axis < pixel_axes; ++axis) floats += (box[axis].size() - 1) * image.strides[axis];
    return floats < 2 * volume(sizes_of(box)) * channels ? Upcoming{data + image.offset(box, 0), floats} : Upcoming{};
  }

  Index block_count() const { return geometry_.groups * blocks_.channel_parts * blocks_.panel_parts; }
  Block block_at(Index index) const {
    const Index row = index / blocks_.panel_parts;
    return {row / blocks_.channel_parts,
            block_of(geometry_.input_channels, blocks_.channels, row % blocks_.channel_parts),
            even_part(contraction_.panel_count(), blocks_.panel_parts, index % blocks_.panel_parts)};
  }

  /// The distance between the rows of a block's sums, which lie in the order of the weight's own, for taps and
  /// channels.
  Index tap_pitch(const Block& block) const { return taps_inside_ ? pitch_ : block.channels.size() * pitch_; }
  Index channel_pitch() const { return taps_inside_ ? geometry_.taps() * pitch_ : pitch_; }

  void sum_slice(const Arguments& arguments, const Block& block, Range boxes, float* sums, int worker) const {
    const Index rows = geometry_.taps() * block.channels.size();
    Index* const a_rows = tables_.in(arguments, worker);
    Index* const c_rows = a_rows + rows;
    list_pixels(sizes_of(geometry_, &ConvAxis::kernel), window_.tap_steps(), c_rows);
    for (Index row = 0; row < rows; ++row)
      a_rows[row] = c_rows[row / block.channels.size()] + row % block.channels.size();
    for (Index tap = 0, row = 0; tap < geometry_.taps(); ++tap) {
      for (Index channel = 0; channel < block.channels.size(); ++channel)
        c_rows[row++] = tap * tap_pitch(block) + channel * channel_pitch();
    }

    const TransposeKernels& copies = transpose_kernels(machine_.isa);
    const Index first_input = block.group * geometry_.input_channels;
    float* const panel_buffer = panel_buffer_.in(arguments, worker);
    for (Index index = boxes.begin; index < boxes.end; ++index) {
      const Box box = boxes_.box(index);
      const PerAxis sizes = sizes_of(box);
      if (volume(sizes) == 0) continue;
      const PerAxis& steps = window_.output_steps();
      PerAxis lines = sizes;
      Index depth = std::exchange(lines[width_axis], 1);
      for (int axis = width_axis - 1; axis >= 0 && (lines[axis] == 1 || steps[axis] == depth * steps[width_axis]);
           --axis) {
        depth *= std::exchange(lines[axis], 1);
      }
      std::array<Index, most_box_pixels> segments;
      list_pixels(lines, steps, segments.data());
      const float* input =
          window_.read(arguments.input(1), box, {first_input + block.channels.begin, first_input + block.channels.end},
                       window_buffer_.in(arguments, worker), copies);

      // The next box arrives meanwhile: its input under the first half of the rows, and its gradient under the second.
      std::array<Upcoming, 2> next{};
      if (index + 1 < boxes.end) {
        Box pixels = boxes_.box(index + 1);
        next[1] = memory_of(arguments.input(0), grad_output_, pixels, contraction_.columns_of(block.panels).size());
        for (int axis = 0; axis < pixel_axes; ++axis)
          pixels[axis] = inputs_reached(geometry_.axes[axis], pixels[axis], Border::zeros);
        next[0] = memory_of(arguments.input(1), input_, pixels, block.channels.size());
      }
      const Index half = std::min(round_up(rows / 2, contraction_.tile_rows()), rows);
      for (Index panel = block.panels.begin; panel < block.panels.end; ++panel) {
        const float* b = read_panel(arguments, box, block.group, panel, panel_buffer);
        float* c = sums + (panel - block.panels.begin) * contraction_.panel_width();
        for (std::size_t part = 0; part < next.size(); ++part) {
          const Range some = part == 0 ? Range{0, half} : Range{half, rows};
          if (some.empty()) continue;
          const Range share = even_part(next[part].floats, block.panels.size(), panel - block.panels.begin);
          contraction_.multiply({.a = input,
                                 .a_rows = a_rows + some.begin,
                                 .rows = some.size(),
                                 .a_step = steps[width_axis],
                                 .segments = std::span(segments).first(static_cast<std::size_t>(volume(lines))),
                                 .depth = depth,
                                 .b = b,
                                 .panels = {panel, panel + 1},
                                 .upcoming = {next[part].data + share.begin, share.size()},
                                 .c = c,
                                 .c_rows = c_rows + some.begin,
                                 .finish = {.addend = c}});
        }
      }
    }
  }

  /// One panel of a box of the output's gradient, in place if that is how it lies.
  const float* read_panel(const Arguments& arguments, const Box& box, Index group, Index panel, float* buffer) const {
    const PerAxis sizes = sizes_of(box);
    const Range columns = contraction_.columns_of({panel, panel + 1});
    const PerAxis strides = dense_strides(sizes, contraction_.width_of(panel));
    const float* from =
        arguments.input(0) + grad_output_.offset(box, group * geometry_.output_channels + columns.begin);
    bool in_place = grad_output_.channel_stride == 1 && columns.size() == strides[width_axis];
    for (int axis = 0; axis < pixel_axes; ++axis)
      in_place = in_place && (sizes[axis] == 1 || grad_output_.strides[axis] == strides[axis]);
    if (in_place) return from;
    contraction_.clear_padding(volume(sizes), panel, buffer);
    grad_output_.staged(sizes, columns.size(), strides).copy_in(from, buffer, transpose_kernels(machine_.isa));
    return buffer;
  }

  void write(const Arguments& arguments, const Block& block, const float* sums) const {
    const Range columns = contraction_.columns_of(block.panels);
    filter_
        .staged(sizes_of(geometry_, &ConvAxis::kernel), block.channels.size(), columns.size(), tap_pitch(block),
                channel_pitch())
        .copy_out(sums, arguments.output() + filter_.offset(block.group, columns.begin, block.channels.begin),
                  transpose_kernels(machine_.isa));
  }

  const Machine& machine_;
  ConvGeometry geometry_;
  Image grad_output_;
  Image input_;
  Filter filter_;
  Contraction contraction_;
  BoxGrid boxes_;
  Blocks blocks_;
  Window window_;
  Index pitch_;
  bool taps_inside_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<float> window_buffer_;
  ScratchLayout::Piece<float> panel_buffer_;
  ScratchLayout::Piece<Index> tables_;
  SlicedSums sums_;
};

}  // namespace

Planned plan_conv_weight_direct(const Problem& problem, const Machine& machine) {
  if (const char* why = SlicedSums::obstacle(problem)) return why;
  return std::make_unique<WeightDirect>(
      problem, machine, join_rows(geometry_of(problem), Image(problem.inputs[1]), Image(problem.inputs[0])));
}

}  // namespace ranvier::detail::cpu
