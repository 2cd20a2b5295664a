// 3×3 convolution and its data gradient by Winograd's method, which needs 2.25 or 4 times fewer multiplications.
//
// A task transforms a box of tiles once. Then, for each panel of output channels, it makes one product per point and
// transforms the results back, so that they never leave L2. The transformed weights are up to four times as large as
// the plain ones and stream past, so small images with many channels take the smaller tile, or decline.
#include "cpu/plans/contraction.hpp"
#include "cpu/plans/conv/correlation.hpp"
#include "cpu/plans/conv/results.hpp"
#include "cpu/plans/conv/winograd_tiles.hpp"
#include "cpu/plans/packed_weights.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Input channels, times taps in depth.
Index depth_of(const ConvGeometry& geometry) { return geometry.input_channels * geometry.axes[1].kernel; }

/// As many tiles as leave room in L2 for the weights if those fit, and never so few that weights cannot be fetched in
/// time.
Index most_tiles(const Machine& machine, const WinogradTiles& tiles, const Contraction& contraction, Index depth) {
  const Index room = machine.l2_bytes / Index{sizeof(float)} * 3 / 4;
  const Index weights = tiles.points() * depth * contraction.padded_columns();
  const Index each = tiles.points() * (depth + contraction.panel_width());
  const Index least = contraction.lanes() * 2;
  return weights + 12 * each <= room ? std::min<Index>((room - weights) / each, 36)
                                     : std::clamp<Index>(room / each, std::max<Index>(least, 16), 64);
}

/// Cycles for a box of tiles and so many panels.
double box_cycles(const Machine& machine, const WinogradTiles& tiles, const Contraction& contraction, Index depth,
                  Index count, Index panels) {
  const Index columns = std::min(panels * contraction.panel_width(), contraction.padded_columns());
  const bool cached = tiles.points() * depth * columns * Index{sizeof(float)} <= machine.l2_bytes / 2;
  const double compute = contraction.cycles_per_element(count);
  return static_cast<double>(tiles.points() * (depth + 6) * columns) *
             (cached ? compute : std::max(compute + fetch_cycles / 4, 1.2 * fetch_cycles)) +
         static_cast<double>(count) *
             (static_cast<double>(round_up(depth, contraction.lanes()) + columns) * tiles.transform_cycles() + 200);
}

class WinogradConv final : public Plan {
 public:
  WinogradConv(const Problem& problem, const Machine& machine, const Correlation& correlation, int outputs)
      : machine_(machine),
        geometry_(correlation.geometry),
        input_(correlation.input),
        filter_(correlation.filter),
        tiles_(machine, geometry_, outputs),
        depth_(depth_of(geometry_)),
        contraction_(machine, geometry_.output_channels),
        results_(problem, machine, ConvResults::Kernel::finishes),
        weight_stride_(point_stride(depth_ * contraction_.panel_width())),
        bias_(problem, scratch_),
        weights_(problem, scratch_, "winograd", outputs,
                 checked_multiply(geometry_.groups * contraction_.panel_count() * tiles_.points(), weight_stride_)) {
    const auto cut_rows = [&](Index most) { return BoxGrid(tiles_.counts(), most).cut(); };
    const auto task_cycles = [&](Index count, Index panels) {
      return box_cycles(machine, tiles_, contraction_, depth_, count, panels);
    };
    grid_ = choose_grid({geometry_.groups, volume(tiles_.counts()), most_tiles(machine, tiles_, contraction_, depth_),
                         contraction_.panel_count(), contraction_.panel_count(), cut_rows, task_cycles},
                        machine.threads());
    boxes_ = BoxGrid(tiles_.counts(), grid_.most_rows);
    const Index count = volume(boxes_.largest());
    // A transform writes whole vectors, so each tap in depth may run over into the place of the next.
    input_pitch_ =
        spread_pitch(depth_ - geometry_.input_channels + round_up(geometry_.input_channels, contraction_.lanes()));
    input_stride_ = point_stride(count * input_pitch_);
    product_stride_ = point_stride(count * contraction_.panel_width());
    const int workers = grid_.shared ? machine.threads() : 1;
    inputs_ = scratch_.add(tiles_.points() * input_stride_, workers);
    products_ = scratch_.add(tiles_.points() * product_stride_, workers);
    zeros_ = scratch_.add(geometry_.input_channels, workers);
    input_buffer_ =
        scratch_.add(input_.buffer_floats(tiles_.most_inputs(boxes_.largest()), geometry_.input_channels), workers);
    result_buffer_ = scratch_.add(
        results_.buffer_floats(tiles_.most_outputs(boxes_.largest()), contraction_.panel_width()), workers);
  }

  void run(const Arguments& arguments) const override {
    const float* packed = weights_.get(arguments, [&](const float* weights, float* to) { pack(weights, to); });
    const float* bias = bias_.get(arguments);
    run_tasks(machine_, grid_.tasks, grid_.shared,
              [&](Index task, int worker) { run_task(arguments, packed, bias, task, worker); });
  }
  void prepare() const override {
    weights_.prepare([&](const float* weights, float* to) { pack(weights, to); });
  }
  std::string kernel() const override { return tiles_.name(); }
  Index scratch_bytes() const override { return scratch_.bytes(); }
  bool reads_before_writing(std::size_t input) const override { return results_.reads_before_writing(input); }

 private:
  /// For each group, panel and point, the panel of that point's product.
  void pack(const float* weights, float* packed) const {
    constexpr Index step = 16;  // Input channels at a time, whose taps fit on the stack.
    const Index panels = contraction_.panel_count();
    const Index steps = ceil_div(geometry_.input_channels, step);
    const Index planes = geometry_.axes[1].kernel;
    const Index tasks = geometry_.groups * panels * planes * steps;
    const double cycles =
        fetch_cycles * static_cast<double>(geometry_.groups * panels * tiles_.points() * weight_stride_);
    run_tasks(machine_, tasks, worth_sharing(cycles), [&](Index task, int /*worker*/) {
      const Range inputs = block_of(geometry_.input_channels, step, task % steps);
      const Index plane = task / steps % planes;
      const Index slab = task / steps / planes;
      const Range columns = contraction_.columns_of({slab % panels, slab % panels + 1});
      const Index width = contraction_.width_of(slab % panels);
      const Index floats = inputs.size() * width;
      alignas(cache_line_bytes) std::array<float, 9 * step * most_tile_vectors * line_floats> taps;
      contraction_.clear_padding(9 * inputs.size(), slab % panels, taps.data());
      filter_.staged({1, 1, 3, 3}, inputs.size(), columns.size(), floats, width)
          .copy_in(
              weights + filter_.offset(slab / panels, columns.begin, inputs.begin) + plane * filter_.tap_strides[1],
              taps.data(), transpose_kernels(machine_.isa));
      std::array<const float*, 9> found;
      for (std::size_t tap = 0; tap < found.size(); ++tap) found[tap] = taps.data() + static_cast<Index>(tap) * floats;
      tiles_.kernels().weight(
          found.data(), floats,
          packed + slab * tiles_.points() * weight_stride_ + (plane * geometry_.input_channels + inputs.begin) * width,
          weight_stride_);
    });
  }

  void run_task(const Arguments& arguments, const float* packed, const float* bias, Index task, int worker) const {
    const Range panels = even_part(contraction_.panel_count(), grid_.column_parts, task % grid_.column_parts);
    task /= grid_.column_parts;
    const Index group = task % geometry_.groups;
    const Box box = boxes_.box(task / geometry_.groups);
    float* const inputs = inputs_.in(arguments, worker);
    float* const products = products_.in(arguments, worker);
    transform_inputs(arguments, box, group, inputs, worker);

    const Index count = volume(sizes_of(box));
    const Index width = contraction_.panel_width();
    RowTable a_rows;
    RowTable c_rows;
    fill_rows(a_rows, count, input_pitch_);
    fill_rows(c_rows, count, width);
    const Box region = tiles_.outputs_of(box);
    for (Index panel = panels.begin; panel < panels.end; ++panel) {
      const float* b = packed + (group * contraction_.panel_count() + panel) * tiles_.points() * weight_stride_;
      for (Index point = 0; point < tiles_.points(); ++point, b += weight_stride_) {
        contraction_.multiply({.a = inputs + point * input_stride_,
                               .a_rows = a_rows.data(),
                               .rows = count,
                               .depth = depth_,
                               .b = b,
                               .panels = {panel, panel + 1},
                               .b_next = b + weight_stride_,
                               .c = products + point * product_stride_,
                               .c_rows = c_rows.data()});
      }
      const Range columns = contraction_.columns_of({panel, panel + 1});
      const Range channels{group * geometry_.output_channels + columns.begin,
                           group * geometry_.output_channels + columns.end};
      const Pixels target = results_.target(arguments, region, channels, result_buffer_.in(arguments, worker));
      const Finish finish = results_.finish(arguments, bias, region, channels.begin);
      WinogradTiles::for_each(box, [&](Index number, const PerAxis& tile) {
        std::array<Index, WinogradTiles::most_points> offsets;
        tiles_.find_outputs(tile, target.strides, region, offsets.data());
        tiles_.kernels().output(products + number * width, product_stride_, channels.size(), target.data,
                                offsets.data(), finish);
      });
      results_.complete(arguments, target, region, channels);
    }
  }

  void transform_inputs(const Arguments& arguments, const Box& box, Index group, float* points, int worker) const {
    const Index channels = geometry_.input_channels;
    float* const zeros = zeros_.in(arguments, worker);
    std::fill_n(zeros, channels, 0.0F);
    const Box region = tiles_.inputs_of(box);
    const Pixels pixels = input_.read(arguments.input(0), region, {group * channels, (group + 1) * channels},
                                      input_buffer_.in(arguments, worker), transpose_kernels(machine_.isa));
    WinogradTiles::for_each(box, [&](Index number, const PerAxis& tile) {
      for (Index plane = 0; plane < geometry_.axes[1].kernel; ++plane) {
        std::array<const float*, WinogradTiles::most_points> found;
        tiles_.find_inputs(tile, plane, pixels, region, zeros, found.data());
        tiles_.kernels().input(found.data(), channels, points + number * input_pitch_ + plane * channels,
                               input_stride_);
      }
    });
  }

  const Machine& machine_;
  ConvGeometry geometry_;
  Image input_;
  Filter filter_;
  WinogradTiles tiles_;
  Index depth_;
  Contraction contraction_;
  ConvResults results_;
  Index weight_stride_;
  ScratchLayout scratch_;
  ContiguousBias bias_;
  PackedWeights weights_;
  Grid grid_;
  BoxGrid boxes_;
  Index input_pitch_;
  Index input_stride_;
  Index product_stride_;
  ScratchLayout::Piece<float> inputs_;
  ScratchLayout::Piece<float> products_;
  ScratchLayout::Piece<float> zeros_;
  ScratchLayout::Piece<float> input_buffer_;
  ScratchLayout::Piece<float> result_buffer_;
};

}  // namespace

Planned plan_conv_winograd(const Problem& problem, const Machine& machine) {
  if (!all_f32(problem)) return "it is for f32";
  const std::optional<Correlation> correlation = Correlation::of(problem);
  if (!correlation) return "a gradient needs stride 1 and a border of zeros";
  const ConvGeometry& geometry = correlation->geometry;
  if (const char* why = WinogradTiles::obstacle(geometry, correlation->algorithm)) return why;
  if (const char* why = ConvResults::obstacle(problem, ConvResults::Kernel::finishes)) return why;
  if (geometry.axes[2].dilation > 1 || geometry.axes[3].dilation > 1) {
    const ConvResults results(problem, machine, ConvResults::Kernel::finishes);
    if (results.staged() || results.has_late_epilogue())
      return "dilated tiles interleave, so they must finish in registers";
  }

  const Contraction contraction(machine, geometry.output_channels);
  const Index depth = depth_of(geometry);
  const auto weights = static_cast<double>(depth * contraction.padded_columns());
  const double packing = PackedWeights::constant(problem) ? 0 : 2 * fetch_cycles * weights;
  double least =
      9 *
      (weights * (contraction.cycles_per_element(geometry.product(&ConvAxis::output)) + fetch_cycles / 4) + packing);
  int best = 0;
  for (const int outputs : {2, 4}) {
    const WinogradTiles tiles(machine, geometry, outputs);
    const RowCut cut = BoxGrid(tiles.counts(), most_tiles(machine, tiles, contraction, depth)).cut();
    const double cycles = static_cast<double>(tiles.points()) * packing +
                          static_cast<double>(cut.blocks) * box_cycles(machine, tiles, contraction, depth,
                                                                       ceil_div(volume(tiles.counts()), cut.blocks),
                                                                       contraction.panel_count());
    if (cycles < least) {
      least = cycles;
      best = outputs;
    }
  }
  if (best == 0) return "its transforms would cost more than it saves";
  return std::make_unique<WinogradConv>(problem, machine, *correlation, best);
}

}  // namespace ranvier::detail::cpu
