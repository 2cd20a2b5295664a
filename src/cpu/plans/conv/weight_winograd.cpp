// The weight gradient of a 3×3 convolution by Winograd's method.
//
// A block is some input channels and panels of output channels. Its sums, a matrix for each point, stay in L2 while
// boxes of tiles are transformed and added to them, and are transformed to taps once at the end.
#include "cpu/plans/contraction.hpp"
#include "cpu/plans/conv/correlation.hpp"
#include "cpu/plans/conv/sliced_sums.hpp"
#include "cpu/plans/conv/winograd_tiles.hpp"

namespace ranvier::detail::cpu {
namespace {

/// The sizes of a block and of a box, and the cycles that one block takes.
struct WeightBlocks {
  Index panels;
  Index channels;
  Index channel_parts;
  BoxGrid boxes;
  double cycles;

  WeightBlocks(const Machine& machine, const ConvGeometry& geometry, const WinogradTiles& tiles,
               const Contraction& contraction) {
    // The sums take half of L2, as squarely as they can, since each side is transformed again for each part of the
    // other.
    const Index room = machine.l2_bytes / Index{sizeof(float)} / 2 / tiles.points();
    const Index width = contraction.panel_width();
    for (panels = 1; panels < contraction.panel_count() &&
                     (panels + 1) * width * std::min((panels + 1) * width, geometry.input_channels) <= room;)
      ++panels;
    const Index most_channels =
        std::clamp(room / (panels * width) / line_floats * line_floats, line_floats, most_task_rows);
    channel_parts = ceil_div(geometry.input_channels, most_channels);
    channels =
        std::min(round_up(ceil_div(geometry.input_channels, channel_parts), line_floats), geometry.input_channels);
    const Index columns = panels * width;
    boxes = BoxGrid(tiles.counts(), std::clamp<Index>(room / (channels + columns), 16, 64));
    const auto count = static_cast<double>(volume(tiles.counts()));
    const auto sums = static_cast<double>(tiles.points() * channels * columns);
    cycles =
        sums * ((count + 8 * static_cast<double>(boxes.count())) / static_cast<double>(2 * contraction.lanes()) +
                fetch_cycles) +
        count *
            (static_cast<double>(round_up(channels, contraction.lanes()) + columns) * tiles.transform_cycles() + 200);
  }

  Index panel_parts(const Contraction& contraction) const { return ceil_div(contraction.panel_count(), panels); }
};

class WeightWinograd final : public Plan {
 public:
  WeightWinograd(const Problem& problem, const Machine& machine, const ConvGeometry& geometry, int outputs)
      : machine_(machine),
        geometry_(geometry),
        grad_output_(problem.inputs[0]),
        input_(problem.inputs[1]),
        filter_(problem.outputs[0], geometry),
        tiles_(machine, geometry, outputs),
        contraction_(machine, geometry.output_channels),
        blocking_(machine, geometry, tiles_, contraction_),
        columns_(blocking_.panels * contraction_.panel_width()),
        input_pitch_(spread_pitch(round_up(blocking_.channels, contraction_.lanes()))),
        input_stride_(point_stride(volume(blocking_.boxes.largest()) * input_pitch_)),
        panel_stride_(point_stride(volume(blocking_.boxes.largest()) * columns_)),
        sum_stride_(point_stride(blocking_.channels * columns_)),
        sums_(
            machine, scratch_,
            {geometry.groups * geometry.axes[1].kernel * blocking_.channel_parts * blocking_.panel_parts(contraction_),
             tiles_.points() * sum_stride_, blocking_.boxes.count(), blocking_.cycles}) {
    const int workers = sums_.workers();
    inputs_ = scratch_.add(tiles_.points() * input_stride_, workers);
    panels_ = scratch_.add(tiles_.points() * panel_stride_, workers);
    zeros_ = scratch_.add(std::max(blocking_.channels, columns_), workers);
    input_buffer_ =
        scratch_.add(input_.buffer_floats(tiles_.most_inputs(blocking_.boxes.largest()), blocking_.channels), workers);
    grad_output_buffer_ =
        scratch_.add(grad_output_.buffer_floats(tiles_.most_outputs(blocking_.boxes.largest()), columns_), workers);
    taps_ = scratch_.add(9 * line_floats * columns_, workers);
  }

  void run(const Arguments& arguments) const override {
    const auto add = [&](Index block, Range boxes, float* sums, int worker) {
      std::fill_n(zeros_.in(arguments, worker), std::max(blocking_.channels, columns_), 0.0F);
      for (Index box = boxes.begin; box < boxes.end; ++box)
        add_box(arguments, block_at(block), blocking_.boxes.box(box), sums, worker);
    };
    sums_.run(arguments, add,
              [&](Index block, const float* sums, int worker) { write(arguments, block_at(block), sums, worker); });
  }
  std::string kernel() const override { return tiles_.name(); }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  struct Block {
    Index group;
    Index plane;
    Range channels;
    Range panels;
  };

  Block block_at(Index index) const {
    const Dims at = unravel(index, {geometry_.groups, geometry_.axes[1].kernel, blocking_.channel_parts,
                                    blocking_.panel_parts(contraction_)});
    return {at[0], at[1], block_of(geometry_.input_channels, blocking_.channels, at[2]),
            block_of(contraction_.panel_count(), blocking_.panels, at[3])};
  }

  void add_box(const Arguments& arguments, const Block& block, const Box& box, float* sums, int worker) const {
    const TransposeKernels& copies = transpose_kernels(machine_.isa);
    const Index count = volume(sizes_of(box));
    const Index first_input = block.group * geometry_.input_channels;
    const Index first_output = block.group * geometry_.output_channels;
    const Range columns = contraction_.columns_of(block.panels);
    const Box input_region = tiles_.inputs_of(box);
    const Box output_region = tiles_.outputs_of(box);
    const Pixels input = input_.read(arguments.input(1), input_region,
                                     {first_input + block.channels.begin, first_input + block.channels.end},
                                     input_buffer_.in(arguments, worker), copies);
    const Pixels grad_output =
        grad_output_.read(arguments.input(0), output_region, {first_output + columns.begin, first_output + columns.end},
                          grad_output_buffer_.in(arguments, worker), copies);
    float* const inputs = inputs_.in(arguments, worker);
    float* const panels = panels_.in(arguments, worker);
    const float* const zeros = zeros_.in(arguments, worker);
    WinogradTiles::for_each(box, [&](Index number, const PerAxis& tile) {
      std::array<const float*, WinogradTiles::most_points> found;
      tiles_.find_inputs(tile, block.plane, input, input_region, zeros, found.data());
      tiles_.kernels().input(found.data(), block.channels.size(), inputs + number * input_pitch_, input_stride_);
      std::array<Index, WinogradTiles::most_points> offsets;
      tiles_.find_outputs(tile, grad_output.strides, output_region, offsets.data());
      for (Index panel = block.panels.begin, column = 0; panel < block.panels.end;
           ++panel, column += contraction_.panel_width()) {
        for (std::size_t i = 0; i < static_cast<std::size_t>(tiles_.outputs() * tiles_.outputs()); ++i) {
          found[i] = offsets[i] == no_offset ? zeros : grad_output.data + offsets[i] + column;
        }
        tiles_.kernels().grad_output(found.data(), contraction_.columns_of({panel, panel + 1}).size(),
                                     panels + column * count + number * contraction_.width_of(panel), panel_stride_);
      }
    });

    RowTable a_rows;
    RowTable c_rows;
    fill_rows(a_rows, block.channels.size(), 1);
    fill_rows(c_rows, block.channels.size(), columns_);
    for (Index point = 0; point < tiles_.points(); ++point) {
      float* c = sums + point * sum_stride_;
      contraction_.multiply({.a = inputs + point * input_stride_,
                             .a_rows = a_rows.data(),
                             .rows = block.channels.size(),
                             .a_step = input_pitch_,
                             .depth = count,
                             .b = panels + point * panel_stride_,
                             .panels = block.panels,
                             .c = c,
                             .c_rows = c_rows.data(),
                             .finish = {.addend = c}});
    }
  }

  void write(const Arguments& arguments, const Block& block, const float* sums, int worker) const {
    const Range columns = contraction_.columns_of(block.panels);
    float* const taps = taps_.in(arguments, worker);
    for (Index first = 0; first < block.channels.size(); first += line_floats) {
      const Index channels = std::min(line_floats, block.channels.size() - first);
      const Index floats = channels * columns_;
      std::array<Index, 9> offsets;
      for (std::size_t tap = 0; tap < offsets.size(); ++tap) offsets[tap] = static_cast<Index>(tap) * floats;
      tiles_.kernels().grad_weight(sums + first * columns_, sum_stride_, floats, taps, offsets.data(), {});
      float* weights = arguments.output() + filter_.offset(block.group, columns.begin, block.channels.begin + first) +
                       block.plane * filter_.tap_strides[1];
      filter_.staged({1, 1, 3, 3}, channels, columns.size(), floats, columns_)
          .copy_out(taps, weights, transpose_kernels(machine_.isa));
    }
  }

  const Machine& machine_;
  ConvGeometry geometry_;
  Image grad_output_;
  Image input_;
  Filter filter_;
  WinogradTiles tiles_;
  Contraction contraction_;
  WeightBlocks blocking_;
  Index columns_;
  Index input_pitch_;
  Index input_stride_;
  Index panel_stride_;
  Index sum_stride_;
  ScratchLayout scratch_;
  SlicedSums sums_;
  ScratchLayout::Piece<float> inputs_;
  ScratchLayout::Piece<float> panels_;
  ScratchLayout::Piece<float> zeros_;
  ScratchLayout::Piece<float> input_buffer_;
  ScratchLayout::Piece<float> grad_output_buffer_;
  ScratchLayout::Piece<float> taps_;
};

}  // namespace

Planned plan_conv_weight_winograd(const Problem& problem, const Machine& machine) {
  if (const char* why = SlicedSums::obstacle(problem)) return why;
  const ConvGeometry geometry = geometry_of(problem);
  if (const char* why = WinogradTiles::obstacle(geometry, conv_options_of(problem).algorithm)) return why;

  const Contraction contraction(machine, geometry.output_channels);
  // Per tap in depth and per group.
  double least =
      static_cast<double>(9 * geometry.input_channels * contraction.padded_columns()) *
      (1.1 * static_cast<double>(geometry.product(&ConvAxis::output)) / static_cast<double>(2 * contraction.lanes()) +
       fetch_cycles);
  int best = 0;
  for (const int outputs : {2, 4}) {
    const WeightBlocks blocking(machine, geometry, WinogradTiles(machine, geometry, outputs), contraction);
    const double cycles =
        blocking.cycles * static_cast<double>(blocking.channel_parts * blocking.panel_parts(contraction));
    if (cycles < least) {
      least = cycles;
      best = outputs;
    }
  }
  if (best == 0) return "its transforms would cost more than it saves";
  return std::make_unique<WeightWinograd>(problem, machine, geometry, best);
}

}  // namespace ranvier::detail::cpu
