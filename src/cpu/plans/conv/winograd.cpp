// Convolution, its data gradient and its transpose by Winograd's method, which needs up to four times fewer
// multiplications.
//
// A task transforms a box of tiles once. Then, for each panel of output channels, it makes one product per point and
// transforms the results back, so that they never leave L2. If the windows are too many for that, it takes them in
// stages, and keeps the results of all its panels meanwhile. The transformed weights are several times as large as the
// plain ones and stream past, so small images with many channels take a smaller tile, or decline.
#include "cpu/plans/conv/lookahead.hpp"
#include "cpu/plans/conv/results.hpp"
#include "cpu/plans/conv/winograd_weights.hpp"
#include "cpu/plans/packed_weights.hpp"
#include "cpu/plans/worker_buffers.hpp"

namespace ranvier::detail::cpu {
namespace {

/// A stage sums about this many channels, which makes the pass over its results cheap.
constexpr Index stage_depth = 128;
/// A task in stages takes up to this many columns, which makes its transform of the inputs cheap.
constexpr Index staged_columns = 256;

/// Cycles for each weight that takes `compute` cycles of arithmetic. Fetching is never quite hidden, and weights that
/// have been made larger come from further away than most data.
double weight_cycles(double compute, bool cached) {
  return cached ? compute + fetch_cycles / 5 : std::max(compute + 0.6 * fetch_cycles, 1.75 * fetch_cycles);
}

/// The sizes of a stage and of a task, and what a task costs.
class Blocking {
 public:
  Blocking(const Machine& machine, const WinogradTiles& tiles, const Contraction& contraction, Index channels)
      : machine_(machine), tiles_(tiles), contraction_(contraction), channels_(channels) {
    const Index room = machine.l2_bytes / Index{sizeof(float)} * 3 / 4;
    const Index least = std::max<Index>(contraction.lanes() * 2, 16);
    stages_ = ceil_div(tiles.windows(), ceil_div(stage_depth, channels));
    most_panels_ =
        std::clamp<Index>(staged_columns / tiles.phases() / contraction.panel_width(), 1, contraction.panel_count());
    Index each =
        tiles.points() * (stage_windows() * channels + most_panels_ * tiles.phases() * contraction.panel_width());
    const Index at_once = std::min(tiles.points() * tiles.windows(), tiles.products().most) * channels +
                          tiles.points() * contraction.panel_width();
    if (stages_ == 1 || at_once <= std::max(each, room / least)) {
      stages_ = 1;
      most_panels_ = contraction.panel_count();
      each = at_once;
    }
    // As many tiles as leave room in L2 for the weights if those fit, and never so few that weights cannot be fetched
    // in time. Those that are many times its size take longer.
    const Index weights = tiles.products().most * channels * contraction.padded_columns();
    const Index enough = stages_ == 1 && weights > 4 * room ? 7 * least / 4 : least;
    most_tiles_ = weights + 12 * each <= room
                      ? std::min({(room - weights) / each, 36 * most_tile_points / tiles.points(), TileList::most})
                      : std::clamp<Index>(room / each, enough, 64);
  }

  Index stage_windows() const { return ceil_div(tiles_.windows(), stages_); }
  Index most_panels() const { return most_panels_; }
  Index most_tiles() const { return most_tiles_; }
  /// Boxes of about so many tiles: whole rows of them, if there is room.
  BoxGrid boxes(Index count) const {
    const PerAxis counts = tiles_.counts();
    return {counts, count < counts[width_axis] ? count : std::min(round_up(count, counts[width_axis]), most_tiles_)};
  }
  /// Whether the weights of so many columns stay in L2 from task to task.
  bool cached(Index columns) const {
    return tiles_.products().most * channels_ * columns * Index{sizeof(float)} <= machine_.l2_bytes * 5 / 8;
  }

  double task_cycles(Index count, Index panels) const {
    const Index columns = std::min(panels * contraction_.panel_width(), contraction_.padded_columns());
    const auto [most, mean] = tiles_.products();
    // In steps of the sum, a segment costs about one more and a pass over the results six.
    const Index passes = std::min(most, stages_ * tiles_.phases() * tiles_.points());
    const double steps = mean * static_cast<double>(channels_ + 1) + static_cast<double>(6 * passes);
    return steps * static_cast<double>(columns) *
               weight_cycles(contraction_.cycles_per_element(count), cached(columns)) +
           static_cast<double>(passes * panels) * product_start_cycles +
           static_cast<double>(count) *
               (static_cast<double>(tiles_.windows()) * tiles_.transform_cycles(channels_) +
                static_cast<double>(tiles_.phases() * panels) * tiles_.transform_cycles(contraction_.panel_width()));
  }

  double cycles() const {
    const Index boxes = BoxGrid(tiles_.counts(), most_tiles_).count();
    const Index parts = ceil_div(contraction_.panel_count(), most_panels_);
    return static_cast<double>(boxes * parts) *
           task_cycles(ceil_div(volume(tiles_.counts()), boxes), ceil_div(contraction_.panel_count(), parts));
  }

 private:
  const Machine& machine_;
  const WinogradTiles& tiles_;
  const Contraction& contraction_;
  Index channels_;
  Index stages_;
  Index most_panels_;
  Index most_tiles_;
};

/// The channels of a group that are read and written, and the weight in those terms.
struct Operands {
  Operands(const Problem& problem, const ConvGeometry& geometry)
      : transposed(!is<Conv>(problem.op)),
        inputs(geometry.input_channels),
        outputs(geometry.output_channels),
        filter(problem.inputs[1], geometry) {
    if (!transposed) return;
    std::swap(inputs, outputs);
    std::swap(filter.input_stride, filter.output_stride);
  }

  bool transposed;
  Index inputs;
  Index outputs;
  Filter filter;
};

class WinogradConv final : public Plan {
 public:
  WinogradConv(const Problem& problem, const Machine& machine, const ConvGeometry& geometry, const WinogradTiles& tiles)
      : machine_(machine),
        groups_(geometry.groups),
        operands_(problem, geometry),
        input_(problem.inputs[0]),
        tiles_(tiles),
        contraction_(machine, operands_.outputs, operands_.inputs),
        blocking_(machine, tiles_, contraction_, operands_.inputs),
        layout_(tiles_, contraction_, groups_, operands_.inputs, blocking_.stage_windows()),
        results_(problem, machine, ConvResults::Kernel::narrows),
        bias_(problem, machine, scratch_),
        weights_(problem, scratch_, "winograd", packing_parameters(geometry), layout_.floats()) {
    const auto cut_rows = [&](Index most) { return blocking_.boxes(most).cut(); };
    const auto task_cycles = [&](Index count, Index panels) { return blocking_.task_cycles(count, panels); };
    grid_ = choose_grid({groups_, volume(tiles_.counts()), blocking_.most_tiles(), contraction_.panel_count(),
                         blocking_.most_panels(), cut_rows, task_cycles},
                        machine.threads());
    boxes_ = blocking_.boxes(grid_.most_rows);
    looks_ahead_ = blocking_.cached(contraction_.padded_columns() / grid_.column_parts);
    const Index count = volume(boxes_.largest());
    input_pitch_ = round_up(operands_.inputs, contraction_.lanes());
    input_stride_ = point_stride(count * input_pitch_);
    product_stride_ = point_stride(count * contraction_.panel_width());
    window_floats_ = (tiles_.points() | 1) * input_stride_;
    windows_.reserve(static_cast<std::size_t>(tiles_.windows()));
    for (Index index = 0; index < tiles_.windows(); ++index) {
      const WinogradTiles::Window window = tiles_.window(index);
      windows_.emplace_back(window, window.points.places(input_stride_));
    }
    segments_ = layout_.segment_windows();
    for (Index& segment : segments_) segment *= window_floats_;

    const int workers = grid_.shared ? machine.threads() : 1;
    const Index kept =
        layout_.stages() == 1 ? 1 : ceil_div(contraction_.panel_count(), grid_.column_parts) * tiles_.phases();
    inputs_ = add_worker_buffers(scratch_, blocking_.stage_windows() * window_floats_, workers);
    products_ = add_worker_buffers(scratch_, kept * tiles_.points() * product_stride_, workers);
    zeros_ = add_worker_buffers(scratch_, operands_.inputs, workers);
    if (input_.channel_stride != 1)
      input_buffer_ = add_worker_buffers(
          scratch_, input_.buffer_floats(tiles_.most_inputs(boxes_.largest()), operands_.inputs), workers);
    result_buffer_ = add_worker_buffers(
        scratch_, results_.buffer_floats(tiles_.most_outputs(boxes_.largest()), contraction_.panel_width()), workers);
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
  std::string kernel() const override { return tiles_.name(); }
  Index scratch_bytes() const override { return scratch_.bytes(); }
  bool needs_only_packed(std::size_t input) const override { return weights_.stands_for(input); }
  bool reads_before_writing(std::size_t input) const override { return results_.reads_before_writing(input); }

 private:
  /// The kind of tile and, since "same" padding follows the input's size, which taps fall to which phase.
  Dims packing_parameters(const ConvGeometry& geometry) const {
    Dims parameters{tiles_.kernels().vertical.outputs, tiles_.kernels().horizontal.outputs};
    for (int axis = 1; axis < pixel_axes && operands_.transposed; ++axis)
      parameters.push_back(geometry.axes[axis].padding % geometry.axes[axis].stride);
    return parameters;
  }

  void pack(AnyFloats weights, float* packed) const {
    layout_.pack(machine_, tiles_, contraction_, operands_.filter, weights, packed);
  }

  Range channels_of(Index group, Range panels) const {
    const Range columns = contraction_.columns_of(panels);
    return {group * operands_.outputs + columns.begin, group * operands_.outputs + columns.end};
  }

  void run_task(const Arguments& arguments, const float* packed, const float* bias, Index task, int worker) const {
    // A thread mostly takes its tasks in order, and so keeps its weights from box to box.
    const Index number = task % boxes_.count();
    const Index part = task / boxes_.count();
    const Range panels = even_part(contraction_.panel_count(), grid_.column_parts, part % grid_.column_parts);
    const Index group = part / grid_.column_parts;
    const Box box = boxes_.box(number);
    const Range input_channels{group * operands_.inputs, (group + 1) * operands_.inputs};
    const TileList list = tiles_.list(box);
    const Box input_region = tiles_.inputs_of(box);
    const Box region = tiles_.outputs_of(box);
    const AnyPixels pixels =
        input_.channel_stride == 1
            ? AnyPixels(input_.at(arguments.inputs[0], input_.offset(input_region, input_channels.begin)),
                        input_.strides)
            : input_.read(arguments.input(0), input_region, input_channels, input_buffer_.in(arguments, worker),
                          transpose_kernels(machine_.isa));
    float* const zeros = zeros_.in(arguments, worker);
    std::fill_n(zeros, operands_.inputs, 0.0F);
    float* const inputs = inputs_.in(arguments, worker);
    Lookaheads ahead;
    if (looks_ahead_) {
      const Index portions = panels.size() * layout_.term_count() / 2;
      if (!tiles_.interleaved())
        ahead.first = {results_.image(), arguments.output(), region, channels_of(group, panels), portions};
      if (number + 1 < boxes_.count())
        ahead.second = {input_, arguments.input(0), tiles_.inputs_of(boxes_.box(number + 1)), input_channels, portions};
    }

    for (Index stage = 0; stage < layout_.stages(); ++stage) {
      transform_inputs(list, layout_.windows_of(stage), pixels, input_region, zeros, inputs);
      const bool last = stage + 1 == layout_.stages();
      float* products = products_.in(arguments, worker);
      for (Index panel = panels.begin; panel < panels.end; ++panel) {
        const Range channels = channels_of(group, {panel, panel + 1});
        const BoxTarget target =
            last ? results_.target(arguments, bias, region, channels, result_buffer_.in(arguments, worker))
                 : BoxTarget{};
        for (Index phase = 0; phase < tiles_.phases(); ++phase) {
          multiply(list, layout_.terms(stage, phase), inputs, packed + layout_.panel_offset(group, stage, panel), panel,
                   products, ahead);
          if (last) transform_products(list, phase, products, channels.size(), target, region);
          if (layout_.stages() > 1) products += tiles_.points() * product_stride_;
        }
        if (last) results_.complete(arguments, target, region, channels);
      }
    }
  }

  void transform_inputs(const TileList& list, Range windows, const AnyPixels& pixels, const Box& region,
                        const float* zeros, float* points) const {
    for (Index i = 0; i < windows.size(); ++i) {
      const auto& [window, places] = windows_[static_cast<std::size_t>(windows.begin + i)];
      tiles_.transform_inputs(list, window, pixels, region, operands_.inputs, zeros, points + i * window_floats_,
                              input_pitch_, places);
    }
  }

  void multiply(const TileList& list, std::span<const WinogradWeights::Term> terms, const float* inputs,
                const float* weights, Index panel, float* products, Lookaheads& ahead) const {
    RowTable a_rows;
    RowTable c_rows;
    fill_rows(a_rows, list.count, input_pitch_);
    fill_rows(c_rows, list.count, contraction_.panel_width());
    const auto needed = [&](const WinogradWeights::Term& term) { return !list.at_point(term.point).empty(); };
    for (auto term = std::ranges::find_if(terms, needed); term != terms.end();) {
      const auto next = std::find_if(term + 1, terms.end(), needed);
      const Range rows = list.at_point(term->point);
      const float* b = weights + term->offset;
      float* c = products + term->point * product_stride_;
      contraction_.multiply(
          {.a = inputs + term->point * input_stride_,
           .a_rows = a_rows.data() + rows.begin,
           .rows = rows.size(),
           .segments = {segments_.data() + term->segments.begin, segments_.data() + term->segments.end},
           .depth = operands_.inputs,
           .b = b,
           .panels = {panel, panel + 1},
           .b_next = next != terms.end() ? weights + next->offset
                                         : b + term->segments.size() * operands_.inputs * contraction_.panel_width(),
           .upcoming = ahead.next(),
           .c = c,
           .c_rows = c_rows.data() + rows.begin,
           .finish = {.addend = term->adds ? c : nullptr}});
      term = next;
    }
  }

  /// What a short tile finds at the points that it skipped goes only to the outputs that it lacks.
  void transform_products(const TileList& list, Index phase, const float* products, Index channels,
                          const BoxTarget& target, const Box& region) const {
    const PerPoint places = layout_.points_of(phase).places(product_stride_);
    if (target.data.narrow()) return round_products(list, phase, products, places, channels, target, region);
    const Finish finish = target.finish();
    tiles_.find_outputs(list, phase, target.strides, region, [&](Index number, const PerPoint& offsets, Index shift) {
      tiles_.kernels().output(products + number * contraction_.panel_width(), places.data(), channels,
                              target.data.as() + shift, offsets.data(), finish.shifted(0, shift));
    });
  }

  /// The same into a narrow output, by way of a tile in L1.
  void round_products(const TileList& list, Index phase, const float* products, const PerPoint& places, Index channels,
                      const BoxTarget& target, const Box& region) const {
    alignas(cache_line_bytes) std::array<float, most_tile_points * passing_channels> buffer;
    const auto round = narrow_tile_kernels(machine_.isa, target.data.dtype()).round;
    const PerPoint* listed = nullptr;
    PerPoint in_buffer;
    PerPoint sum_rows;
    PerPoint output_rows;
    std::size_t rows = 0;
    tiles_.find_outputs(list, phase, target.strides, region, [&](Index number, const PerPoint& offsets, Index shift) {
      if (shift == 0 || listed != &offsets) {
        listed = &offsets;
        rows = 0;
        for (std::size_t i = 0; i < static_cast<std::size_t>(tiles_.outputs()); ++i) {
          in_buffer[i] = offsets[i] == no_offset ? no_offset : static_cast<Index>(i) * contraction_.panel_width();
          sum_rows[rows] = in_buffer[i];
          output_rows[rows] = offsets[i];
          rows += offsets[i] != no_offset ? 1 : 0;
        }
      }
      tiles_.kernels().output(products + number * contraction_.panel_width(), places.data(), channels, buffer.data(),
                              in_buffer.data(), {.bias = target.bias});
      const Rounding rounding{buffer.data(),
                              sum_rows.data(),
                              (target.data + shift).as<void>(),
                              target.addend ? (target.addend + shift).as<void>() : nullptr,
                              output_rows.data(),
                              channels,
                              target.relu};
      round(rounding, static_cast<Index>(rows));
    });
  }

  const Machine& machine_;
  Index groups_;
  Operands operands_;
  Image input_;
  WinogradTiles tiles_;
  Contraction contraction_;
  Blocking blocking_;
  WinogradWeights layout_;
  ConvResults results_;
  ScratchLayout scratch_;
  ContiguousBias bias_;
  PackedWeights weights_;
  Grid grid_;
  BoxGrid boxes_;
  /// The products prefetch pixels unless they have weights to fetch.
  bool looks_ahead_;
  /// Transformed inputs lie as [window][point][tile][channel].
  Index input_pitch_;
  Index input_stride_;
  Index window_floats_;
  Index product_stride_;
  std::vector<std::pair<WinogradTiles::Window, PerPoint>> windows_;
  std::vector<Index> segments_;
  ScratchLayout::Piece<float> inputs_;
  ScratchLayout::Piece<float> products_;
  ScratchLayout::Piece<float> zeros_;
  ScratchLayout::Piece<float> input_buffer_;
  ScratchLayout::Piece<float> result_buffer_;
};

}  // namespace

Planned plan_conv_winograd(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const Dims& shape = problem.inputs[1].shape;
  if (element_count(shape) == shape[0] * shape[1]) return "it needs windows that overlap";
  if (repeats_channels(problem)) return "equal terms all round the same way, and its transforms would magnify that";
  const ConvGeometry geometry = geometry_of(problem);
  const Operands operands(problem, geometry);
  if (const char* why = WinogradTiles::obstacle(geometry, operands.transposed, conv_options_of(problem).algorithm))
    return why;

  const Contraction contraction(machine, operands.outputs, operands.inputs);
  const auto weights = static_cast<double>(operands.inputs * contraction.padded_columns());
  const double packing = PackedWeights::constant(problem) ? 0 : 2 * fetch_cycles * weights;
  // A gradient can be scattered instead, with a row of taps as further columns, which wastes few lanes.
  const Index columns = operands.transposed
                            ? round_up(geometry.axes[width_axis].kernel * operands.outputs, contraction.lanes())
                            : geometry.axes[width_axis].kernel * contraction.padded_columns();
  // The direct method has longer sums, which run a little faster, but a stride leaves a gradient only scattering,
  // whose passes over its results matter less the more channels it sums.
  const double scattering = std::min(0.92 * (1 + 24 / static_cast<double>(operands.inputs)), 1.1);
  const double pace = operands.transposed && geometry.product(&ConvAxis::stride) > 1 ? scattering : 0.92;
  const Index rows_of_taps = geometry.taps() / geometry.axes[width_axis].kernel;
  const double direct =
      static_cast<double>(rows_of_taps * operands.inputs * columns) *
          weight_cycles(pace * contraction.cycles_per_element(geometry.product(&ConvAxis::output)), false) +
      static_cast<double>(geometry.taps()) * packing;
  const auto cycles = [&](const WinogradTiles& tiles) {
    // Each run of taps is transformed in full, however few of its points are kept.
    return static_cast<double>(tiles.windows() * tiles.phases() * tiles.points()) * packing +
           Blocking(machine, tiles, contraction, operands.inputs).cycles();
  };
  // Each kind of tile has a form of the weights to itself, of up to four times their size.
  const bool one_kind = PackedWeights::constant(problem) && problem.constants->expects_many_sizes();
  const std::optional<WinogradTiles> tiles =
      cheapest_tiles(machine, geometry, operands.transposed, direct,
                     weights / static_cast<double>(2 * contraction.lanes()), cycles, one_kind);
  if (!tiles) return "its transforms would cost more than it saves";
  if (tiles->interleaved()) {
    const ConvResults results(problem, machine, ConvResults::Kernel::narrows);
    if (results.staged() || results.has_late_epilogue())
      return "dilated tiles interleave, so they must finish in registers";
  }
  return std::make_unique<WinogradConv>(problem, machine, geometry, *tiles);
}

}  // namespace ranvier::detail::cpu
