// The weight gradient of a convolution by Winograd's method.
//
// A block is some windows, input channels and panels of output channels. Its sums, a matrix for each point, stay in
// cache while boxes of tiles are transformed and added to them, and are transformed to taps once at the end.
#include <vector>

#include "cpu/plans/contraction.hpp"
#include "cpu/plans/conv/lookahead.hpp"
#include "cpu/plans/conv/sliced_sums.hpp"
#include "cpu/plans/conv/weight_results.hpp"
#include "cpu/plans/conv/winograd_tiles.hpp"
#include "cpu/plans/worker_buffers.hpp"

namespace ranvier::detail::cpu {
namespace {

/// The sizes of a block and of a box, and the cycles that one block takes.
struct WeightBlocks {
  Index panels;
  Index channels;
  Index windows;
  /// How many blocks there are along each of those.
  Index panel_parts;
  Index channel_parts;
  Index window_parts;
  BoxGrid boxes;
  double cycles;

  WeightBlocks(const Machine& machine, Index input_channels, const WinogradTiles& tiles,
               const Contraction& contraction) {
    // The sums take about half of the cache, as squarely as they can, since each side is transformed again for each
    // part of the other. Twice as many run faster still, if they are fetched in time, but must leave blocks for several
    // cores.
    const Index all_rows = input_channels * tiles.windows();
    Index room = block_cache_floats(machine) * 9 / 16 / tiles.points();
    if (all_rows * contraction.padded_columns() >= 8 * room) room *= 2;
    const Index width = contraction.panel_width();
    for (panels = 1;
         panels < contraction.panel_count() && (panels + 1) * width * std::min((panels + 1) * width, all_rows) <= room;)
      ++panels;
    panel_parts = ceil_div(contraction.panel_count(), panels);
    panels = ceil_div(contraction.panel_count(), panel_parts);
    const Index columns = panels * width;
    const Index most_rows = std::clamp(room / columns / line_floats * line_floats, line_floats, most_task_rows);
    channels =
        std::min(round_up(ceil_div(input_channels, ceil_div(input_channels, most_rows)), line_floats), input_channels);
    channel_parts = ceil_div(input_channels, channels);
    window_parts = ceil_div(tiles.windows(), most_rows / channels);
    windows = ceil_div(tiles.windows(), window_parts);
    const Index each = windows * round_up(channels, contraction.lanes()) + columns;
    // A pass over the sums costs as much as eight tiles. If they are many, that matters more than that a box fits in
    // L2, and all the more if they are beyond L2 themselves.
    const bool beyond_l2 = block_cache_floats(machine) * Index{sizeof(float)} > machine.l2_bytes;
    const Index least = beyond_l2 ? 64 : std::clamp<Index>(2 * windows * channels * columns / each, 16, 56);
    boxes = BoxGrid(tiles.counts(), std::clamp<Index>(room / each, least, TileList::most));

    const auto count = static_cast<double>(volume(tiles.counts()));
    const double mean_windows = static_cast<double>(tiles.windows()) / static_cast<double>(window_parts);
    const double sums =
        tiles.products().mean / static_cast<double>(window_parts) * static_cast<double>(channels * columns);
    cycles = sums * ((count + 8 * static_cast<double>(boxes.count())) / static_cast<double>(2 * contraction.lanes())) +
             static_cast<double>(tiles.points() * boxes.count()) * product_start_cycles +
             static_cast<double>(tiles.points() * windows * channels * columns) * fetch_cycles +
             count * (mean_windows * tiles.transform_cycles(channels) +
                      static_cast<double>(panels) * tiles.transform_cycles(width));
  }

  Index count() const { return window_parts * channel_parts * panel_parts; }
};

class WeightWinograd final : public Plan {
 public:
  WeightWinograd(const Problem& problem, const Machine& machine, const ConvGeometry& geometry,
                 const WinogradTiles& tiles)
      : machine_(machine),
        geometry_(geometry),
        grad_output_(problem.inputs[0]),
        input_(problem.inputs[1]),
        filter_(problem.outputs[0], geometry),
        tiles_(tiles),
        contraction_(machine, geometry.output_channels),
        blocking_(machine, geometry.input_channels, tiles_, contraction_),
        columns_(blocking_.panels * contraction_.panel_width()),
        input_pitch_(round_up(blocking_.channels, contraction_.lanes())),
        input_stride_(point_stride(volume(blocking_.boxes.largest()) * input_pitch_)),
        window_floats_((tiles_.points() | 1) * input_stride_),
        panel_stride_(point_stride(volume(blocking_.boxes.largest()) * columns_)),
        sum_stride_(point_stride(blocking_.windows * blocking_.channels * columns_)),
        sums_(machine, scratch_,
              {.blocks = geometry.groups * blocking_.count(),
               .block_floats = tiles_.points() * sum_stride_,
               .boxes = blocking_.boxes.count(),
               .block_cycles = blocking_.cycles,
               .clears = false}) {
    windows_.reserve(static_cast<std::size_t>(tiles_.windows()));
    for (Index index = 0; index < tiles_.windows(); ++index) {
      const WinogradTiles::Window window = tiles_.window(index);
      windows_.emplace_back(window, window.points.places(input_stride_));
    }
    const int workers = sums_.workers();
    inputs_ = add_worker_buffers(scratch_, blocking_.windows * window_floats_, workers);
    panels_ = add_worker_buffers(scratch_, tiles_.points() * panel_stride_, workers);
    zeros_ = add_worker_buffers(scratch_, std::max(blocking_.channels, columns_), workers);
    input_buffer_ = add_worker_buffers(
        scratch_, input_.buffer_floats(tiles_.most_inputs(blocking_.boxes.largest()), blocking_.channels), workers);
    grad_output_buffer_ = add_worker_buffers(
        scratch_, grad_output_.buffer_floats(tiles_.most_outputs(blocking_.boxes.largest()), columns_), workers);
    taps_ = add_worker_buffers(scratch_, tiles_.slots() * line_floats * columns_, workers);
  }

  void run(const Arguments& arguments) const override {
    const auto add = [&](Index index, Range boxes, float* sums, int worker) {
      const Block block = block_at(index);
      std::fill_n(zeros_.in(arguments, worker), std::max(blocking_.channels, columns_), 0.0F);
      PointSet started;
      for (Index number = boxes.begin; number < boxes.end; ++number) {
        const Box box = blocking_.boxes.box(number);
        const TileList list = tiles_.list(box);
        transform_inputs(arguments, block, box, list, worker);
        transform_grad_outputs(arguments, block, box, list, worker);
        Lookaheads ahead;
        if (number + 1 < boxes.end) {
          const Box next = blocking_.boxes.box(number + 1);
          const Index portions = tiles_.points() / 2;
          ahead = {{input_, arguments.inputs[1], tiles_.inputs_of(next), block.inputs, portions},
                   {grad_output_, arguments.inputs[0], tiles_.outputs_of(next), block.outputs, portions}};
        }
        multiply(block, list, inputs_.in(arguments, worker), panels_.in(arguments, worker), sums, started, ahead);
      }
      for (Index point = 0; point < tiles_.points(); ++point) {
        if (!started.has(point)) std::fill_n(sums + point * sum_stride_, sum_stride_, 0.0F);
      }
    };
    sums_.run(arguments, add,
              [&](Index block, const float* sums, int worker) { write(arguments, block_at(block), sums, worker); });
  }
  std::string kernel() const override { return tiles_.name(); }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  struct Block {
    Index group;
    Range windows;
    Range channels;
    Range panels;
    /// Its channels in the two tensors.
    Range inputs;
    Range outputs;
  };

  Block block_at(Index index) const {
    const Dims at =
        unravel(index, {geometry_.groups, blocking_.window_parts, blocking_.channel_parts, blocking_.panel_parts});
    const Range channels = block_of(geometry_.input_channels, blocking_.channels, at[2]);
    const Range panels = even_part(contraction_.panel_count(), blocking_.panel_parts, at[3]);
    const auto in_group = [&](Range range, Index size) {
      return Range{at[0] * size + range.begin, at[0] * size + range.end};
    };
    return {at[0],
            even_part(tiles_.windows(), blocking_.window_parts, at[1]),
            channels,
            panels,
            in_group(channels, geometry_.input_channels),
            in_group(contraction_.columns_of(panels), geometry_.output_channels)};
  }

  /// To [window][point][tile][channel].
  void transform_inputs(const Arguments& arguments, const Block& block, const Box& box, const TileList& list,
                        int worker) const {
    const Box region = tiles_.inputs_of(box);
    const Pixels pixels = input_.read(arguments.inputs[1], region, block.inputs, input_buffer_.in(arguments, worker),
                                      transpose_kernels(machine_.isa));
    float* const points = inputs_.in(arguments, worker);
    const float* const zeros = zeros_.in(arguments, worker);
    for (Index i = 0; i < block.windows.size(); ++i) {
      const auto& [window, places] = windows_[static_cast<std::size_t>(block.windows.begin + i)];
      tiles_.transform_inputs(list, window, pixels, region, block.channels.size(), zeros, points + i * window_floats_,
                              input_pitch_, places);
    }
  }

  /// To [point][panel][tile][column].
  void transform_grad_outputs(const Arguments& arguments, const Block& block, const Box& box, const TileList& list,
                              int worker) const {
    const Box region = tiles_.outputs_of(box);
    const Pixels pixels = grad_output_.read(arguments.inputs[0], region, block.outputs,
                                            grad_output_buffer_.in(arguments, worker), transpose_kernels(machine_.isa));
    PointSet needed;
    for (Index i = block.windows.begin; i < block.windows.end; ++i)
      needed.bits |= windows_[static_cast<std::size_t>(i)].first.points.bits;
    const PerPoint places = needed.places(panel_stride_);
    float* const points = panels_.in(arguments, worker);
    const float* const zeros = zeros_.in(arguments, worker);
    tiles_.find_outputs(list, 0, pixels.strides, region, [&](Index number, const PerPoint& offsets, Index shift) {
      std::array<const float*, most_tile_points> found;
      for (std::size_t i = 0; i < static_cast<std::size_t>(tiles_.outputs()); ++i)
        found[i] = offsets[i] == no_offset ? zeros : pixels.data + offsets[i];
      for (Index panel = block.panels.begin, column = 0; panel < block.panels.end;
           ++panel, column += contraction_.panel_width()) {
        tiles_.kernels().grad_output(found.data(), shift + column, contraction_.columns_of({panel, panel + 1}).size(),
                                     points + column * list.count + number * contraction_.width_of(panel),
                                     places.data());
      }
    });
  }

  /// Adds to sums that lie as [point][window][channel][column], or sets those of a point that is not yet `started`.
  void multiply(const Block& block, const TileList& list, const float* inputs, const float* panels, float* sums,
                PointSet& started, Lookaheads& ahead) const {
    RowTable a_rows;
    RowTable c_rows;
    const auto windows = std::span(windows_).subspan(static_cast<std::size_t>(block.windows.begin),
                                                     static_cast<std::size_t>(block.windows.size()));
    std::size_t rows = 0;
    for (Index point = 0; point < tiles_.points(); ++point) {
      const auto changes = [&](const auto& window) {
        return window.first.points.has(point) != window.first.points.has(point - 1);
      };
      if (point == 0 || std::ranges::any_of(windows, changes)) {
        rows = 0;
        for (Index i = 0; i < block.windows.size(); ++i) {
          if (!windows[static_cast<std::size_t>(i)].first.points.has(point)) continue;
          for (Index channel = 0; channel < block.channels.size(); ++channel, ++rows) {
            a_rows[rows] = i * window_floats_ + channel;
            c_rows[rows] = (i * blocking_.channels + channel) * columns_;
          }
        }
      }
      const Range tiles = list.at_point(point);
      if (rows == 0 || tiles.empty()) continue;
      float* c = sums + point * sum_stride_;
      const Upcoming pixels = ahead.next();
      contraction_.multiply({.a = inputs + point * input_stride_ + tiles.begin * input_pitch_,
                             .a_rows = a_rows.data(),
                             .rows = static_cast<Index>(rows),
                             .a_step = input_pitch_,
                             .depth = tiles.size(),
                             .b = panels + point * panel_stride_,
                             .panels = block.panels,
                             .b_depth = list.count,
                             .first_step = tiles.begin,
                             .upcoming = block.panels.size() > 1 ? Upcoming{c + sum_stride_, sum_stride_} : pixels,
                             .later = pixels,
                             .c = c,
                             .c_rows = c_rows.data(),
                             .finish = {.addend = started.has(point) ? c : nullptr}});
      started.add(point);
    }
  }

  void write(const Arguments& arguments, const Block& block, const float* sums, int worker) const {
    const Range columns = contraction_.columns_of(block.panels);
    float* const buffer = taps_.in(arguments, worker);
    for (Index i = 0; i < block.windows.size(); ++i) {
      const WinogradTiles::Run run = tiles_.run(0, block.windows.begin + i);
      const WinogradTiles::Taps taps = tiles_.taps_of(run, filter_);
      const PerPoint places = run.points.places(sum_stride_);
      for (Index first = 0; first < block.channels.size(); first += line_floats) {
        const Index channels = std::min(line_floats, block.channels.size() - first);
        const Index floats = channels * columns_;
        std::array<Index, most_tile_taps> offsets = taps.in_slot;
        for (Index& offset : offsets) offset = offset == no_offset ? no_offset : offset * floats;
        tiles_.kernels().grad_weight(sums + (i * blocking_.channels + first) * columns_, places.data(), floats, buffer,
                                     offsets.data(), {});
        taps.filter.staged(taps.counts, channels, columns.size(), floats, columns_)
            .copy_out(buffer,
                      AnyFloats(arguments.outputs[0], filter_.dtype) +
                          taps.filter.offset(block.group, columns.begin, block.channels.begin + first),
                      transpose_kernels(machine_.isa));
      }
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
  Index window_floats_;
  Index panel_stride_;
  Index sum_stride_;
  std::vector<std::pair<WinogradTiles::Window, PerPoint>> windows_;
  ScratchLayout scratch_;
  SlicedSums sums_;
  ScratchLayout::Piece<float> inputs_;
  ScratchLayout::Piece<float> panels_;
  ScratchLayout::Piece<float> zeros_;
  ScratchLayout::Piece<float> input_buffer_;
  ScratchLayout::Piece<float> grad_output_buffer_;
  ScratchLayout::Piece<float> taps_;
};

Planned plan_winograd_sums(const Problem& problem, const Machine& machine) {
  const ConvGeometry geometry = geometry_of(problem);
  if (const char* why = WinogradTiles::obstacle(geometry, false, conv_options_of(problem).algorithm)) return why;

  const Contraction contraction(machine, geometry.output_channels);
  // Per group. The direct method can fill its vectors with a row of taps instead, and its longer sums run faster.
  const ConvAxis& width = geometry.axes[width_axis];
  const Index row = width.kernel * geometry.input_channels;
  const Index lanes_used =
      std::min(row * contraction.padded_columns(), round_up(row, contraction.lanes()) * geometry.output_channels);
  const Index rows_of_taps = geometry.taps() / width.kernel;
  const double direct =
      static_cast<double>(rows_of_taps * lanes_used) *
      (0.9 * static_cast<double>(geometry.product(&ConvAxis::output)) / static_cast<double>(2 * contraction.lanes()) +
       fetch_cycles);
  const auto cycles = [&](const WinogradTiles& tiles) {
    const WeightBlocks blocking(machine, geometry.input_channels, tiles, contraction);
    return blocking.cycles * static_cast<double>(blocking.count());
  };
  const std::optional<WinogradTiles> tiles =
      cheapest_tiles(machine, geometry, false, direct,
                     static_cast<double>(geometry.input_channels * contraction.padded_columns()) /
                         static_cast<double>(2 * contraction.lanes()),
                     cycles);
  if (!tiles) return "its transforms would cost more than it saves";
  return std::make_unique<WeightWinograd>(problem, machine, geometry, *tiles);
}

}  // namespace

Planned plan_conv_weight_winograd(const Problem& problem, const Machine& machine) {
  return plan_weight_gradient(problem, machine, plan_winograd_sums);
}

}  // namespace ranvier::detail::cpu
