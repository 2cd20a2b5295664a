// A convolution between channels-first tensors, with nothing transposed.
//
// It is the product weights · planes: the rows are output channels, read where the weights lie, and the columns pixels.
// A pointwise convolution's panels are the planes themselves. Any other gathers what its taps read, a panel at a time.
#include <algorithm>

#include "cpu/kernels/plane_tile.hpp"
#include "cpu/plans/conv/correlation.hpp"
#include "cpu/plans/conv/plane_results.hpp"
#include "cpu/plans/packed_weights.hpp"
#include "cpu/plans/worker_buffers.hpp"

namespace ranvier::detail::cpu {
namespace {

/// The longest sum that is done in one pass, as in any contraction.
constexpr Index most_depth = 768;
/// Starting and finishing a tile takes about as long as this many steps of its sum.
constexpr double finish_steps = 3;
/// Copying a vector into a panel, and gathering one for a tap of a channel.
constexpr double copy_cycles = 3;
constexpr double gather_cycles = 3;

Index plane_pixels(const ConvGeometry& geometry) {
  return geometry.product(&ConvAxis::output) / geometry.axes[0].output;
}

/// Like `even_part`, but the larger parts lie among the others, so that each thread's run of tasks has its share.
Range spread_part(Index total, Index parts, Index part) { return {total * part / parts, total * (part + 1) / parts}; }

bool reads_in_place(const Correlation& correlation) {
  return std::ranges::all_of(correlation.geometry.axes, &ConvAxis::pointwise) &&
         has_even_planes(correlation.input, sizes_of(correlation.geometry, &ConvAxis::input));
}

/// The pixels at the end of each plane that are left to the kernel for rims.
Index rim_pixels(const Correlation& correlation, const Machine& machine) {
  const Index lanes = tile_kernels(machine.isa).lanes;
  const Index pixels = plane_pixels(correlation.geometry);
  const Index depth = correlation.geometry.input_channels;
  // Adding up the lanes costs as much as 16 steps of the sum save.
  const bool suits = plane_tile_kernels(machine.isa).multiply_rim && pixels > lanes &&
                     pixels % lanes <= lanes / rim_steps && depth > 16 && depth % rim_steps == 0 &&
                     correlation.filter.input_stride == 1;
  return suits && reads_in_place(correlation) ? pixels % lanes : 0;
}

/// Whether the weights of an output channel are one run in memory, which then gives the order of the sum.
bool has_dense_rows(const Filter& filter, const ConvGeometry& geometry) {
  std::array<std::pair<Index, Index>, 3> axes{{{filter.input_stride, geometry.input_channels},
                                               {filter.tap_strides[2], geometry.axes[2].kernel},
                                               {filter.tap_strides[3], geometry.axes[3].kernel}}};
  std::ranges::sort(axes);
  Index run = 1;
  for (const auto& [stride, size] : axes) {
    if (size > 1 && stride != run) return false;
    run *= size;
  }
  return true;
}

/// The cycles that a vector of pixels takes before it is multiplied.
double gathering_cycles(const Correlation& correlation, Index lanes) {
  if (reads_in_place(correlation)) return 0;
  const ConvGeometry& geometry = correlation.geometry;
  const Index width = geometry.axes[width_axis].output;
  return gather_cycles * static_cast<double>(geometry.taps() * geometry.input_channels * round_up(width, lanes)) /
         static_cast<double>(width);
}

class PlanesConv final : public Plan {
 public:
  PlanesConv(const Problem& problem, const Machine& machine, const Correlation& correlation)
      : machine_(machine),
        kernels_(plane_tile_kernels(machine.isa)),
        geometry_(correlation.geometry),
        input_(correlation.input),
        filter_(correlation.filter),
        // Sums between passes stay in f32.
        results_(problem, machine, geometry_.taps() * geometry_.input_channels <= most_depth),
        bias_(problem, machine, scratch_),
        lanes_(tile_kernels(machine.isa).lanes),
        pixels_(plane_pixels(geometry_)),
        rim_(rim_pixels(correlation, machine)),
        vectors_(ceil_div(pixels_ - rim_, lanes_)),
        panels_(ceil_div(vectors_, kernels_.most_vectors)),
        depth_(geometry_.taps() * geometry_.input_channels),
        passes_(std::max<Index>(ceil_div(depth_, most_depth), 1)) {
    if (!reads_in_place(correlation)) {
      const auto axis = [&](int index) {
        const ConvAxis& along = geometry_.axes[index];
        return PlaneWindows::Axis{along.input,    along.kernel,  along.stride,
                                  along.dilation, along.padding, filter_.tap_strides[index]};
      };
      windows_ = {axis(2),
                  axis(3),
                  geometry_.axes[width_axis].output,
                  input_.strides[2],
                  geometry_.input_channels,
                  input_.channel_stride,
                  filter_.input_stride};
    }
    cut_tasks(gathering_cycles(correlation, lanes_));
    streams_ = copies() * pixels_ * (depth_ + geometry_.output_channels) >
               machine.l2_bytes / Index{sizeof(float)} * machine.threads() * 4;
    const int workers = shared_ ? machine.threads() : 1;
    const Index rows = ceil_div(row_tiles(), row_blocks_) * plane_tile_rows;
    buffer_ = add_worker_buffers(scratch_, std::min(depth_, most_depth) * panel_width(), workers);
    if (results_.staged()) result_buffer_ = add_worker_buffers(scratch_, rows * panel_width(), workers);
    if (!is_narrow_float(filter_.dtype)) return;
    if (PackedWeights::constant(problem) || geometry_.axes[0].output * column_parts_ > 4) {
      widened_.emplace(problem, scratch_, "rows", Dims{}, geometry_.groups * geometry_.output_channels * depth_);
    } else {
      weight_buffer_ = add_worker_buffers(scratch_, rows * depth_, workers);
    }
  }

  void run(const Arguments& arguments) const override {
    const float* widened =
        widened_ ? widened_->get(arguments, [&](AnyFloats weights, float* to) { widen_all(weights, to); }) : nullptr;
    const float* bias = bias_.get(arguments);
    run_tasks(machine_, copies() * column_parts_ * row_blocks_, shared_,
              [&](Index task, int worker) { run_task(arguments, widened, bias, task, worker); });
  }
  void prepare() const override {
    if (widened_) widened_->prepare([&](AnyFloats weights, float* to) { widen_all(weights, to); });
  }
  std::string kernel() const override { return geometry_.taps() == 1 ? "pointwise on planes" : "direct on planes"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }
  bool reads_before_writing(std::size_t input) const override { return results_.reads_before_writing(input); }

 private:
  Index panel_width() const { return kernels_.most_vectors * lanes_; }

  Index copies() const { return geometry_.axes[0].output * geometry_.groups; }
  Index row_tiles() const { return ceil_div(geometry_.output_channels, plane_tile_rows); }

  /// Into how many blocks of rows so many threads best cut one image. They cut the pixels as often as is left.
  Index rows_for_threads(Index threads, double vector_cycles) const {
    // Where two threads meet in a plane, their prefetchers take lines of the output from each other.
    constexpr double meeting_cycles = 240;
    const double reading = static_cast<double>(vectors_) * vector_cycles;
    const double writing = static_cast<double>(geometry_.output_channels) *
                           (meeting_cycles + static_cast<double>(depth_) * fetch_cycles / 2);
    const auto cycles = [&](Index blocks) {
      return static_cast<double>(blocks) * reading + static_cast<double>(ceil_div(threads, blocks)) * writing;
    };
    const Index least = ceil_div(threads, panels_);
    Index blocks = threads;
    while (blocks / 2 >= least && cycles(blocks / 2) < cycles(blocks)) blocks /= 2;
    return blocks;
  }

  /// Each block of rows copies the panels again, so it is the pixels that are cut finely, for threads of unequal speed
  /// to end together.
  void cut_tasks(double gathering) {
    constexpr double least_task_cycles = 4000;
    constexpr Index most_tasks_per_thread = 24;
    constexpr Index least_tasks_per_thread = 3;
    const double tile_cycles = plane_tile_rows * (static_cast<double>(depth_) + finish_steps) / 2;
    const double cycles =
        static_cast<double>(copies() * vectors_) * (static_cast<double>(row_tiles()) * tile_cycles + gathering);
    shared_ = machine_.threads() > 1 && worth_sharing(cycles);
    const Index threads = shared_ ? machine_.threads() : 1;
    // A stride along the rows brings in more lines than it fills vectors.
    const Index skipped = (geometry_.axes[width_axis].stride - 1) * lanes_ * geometry_.input_channels;
    const double vector_cycles =
        std::max(copy_cycles * static_cast<double>(depth_), gathering) + fetch_cycles * static_cast<double>(skipped);
    const Index split = rows_for_threads(ceil_div(threads, copies()), vector_cycles);
    // A block's weights stay in L2 while the panels pass by.
    const Index room = machine_.l2_bytes / Index{sizeof(float)} / 2 / (plane_tile_rows * (depth_ + 2 * panel_width()));
    // Few panels call for more blocks, as long as copying stays a sixteenth of the time.
    const Index wanted = shared_ ? ceil_div(least_tasks_per_thread * threads, copies() * panels_) : 1;
    const auto affordable =
        static_cast<Index>(static_cast<double>(row_tiles()) * tile_cycles / (16 * vector_cycles + 1));
    row_blocks_ = std::max(ceil_div(row_tiles(), std::max<Index>(room, 1)), std::min(wanted, affordable));
    row_blocks_ = std::min(round_up(row_blocks_, split), row_tiles());
    const Index tasks_per_thread =
        shared_ ? std::clamp<Index>(static_cast<Index>(cycles / least_task_cycles) / threads, 1, most_tasks_per_thread)
                : 1;
    column_parts_ = std::min(ceil_div(threads * tasks_per_thread, copies() * row_blocks_), panels_);
  }

  /// Some output channels' weights, by the steps of the sum.
  AnyMatrix rows_of(AnyFloats weights, Index group, Index first) const {
    return {weights + filter_.offset(group, first, 0), filter_.output_stride, windows_ ? 1 : filter_.input_stride};
  }

  void widen_all(AnyFloats weights, float* to) const {
    constexpr Index block_rows = 32;
    const Index outputs = geometry_.output_channels;
    const Index blocks = ceil_div(outputs, block_rows);
    const bool shared = worth_sharing(fetch_cycles * static_cast<double>(geometry_.groups * outputs * depth_));
    run_tasks(machine_, geometry_.groups * blocks, shared, [&](Index task, int /*worker*/) {
      const Range rows = block_of(outputs, block_rows, task % blocks);
      transpose_kernels(machine_.isa)
          .copy_matrix(rows_of(weights, task / blocks, rows.begin),
                       {to + (task / blocks * outputs + rows.begin) * depth_, depth_, 1}, rows.size(), depth_);
    });
  }

  Strided<const float> weights_of(const Arguments& arguments, const float* widened, Index group, Range rows,
                                  int worker) const {
    if (widened_) return {widened + (group * geometry_.output_channels + rows.begin) * depth_, depth_, 1};
    const AnyMatrix given = rows_of({arguments.inputs[1], filter_.dtype}, group, rows.begin);
    if (!given.data.narrow()) return given.as<const float>();
    float* const copy = weight_buffer_.in(arguments, worker);
    transpose_kernels(machine_.isa).copy_matrix(given, {copy, depth_, 1}, rows.size(), depth_);
    return {copy, depth_, 1};
  }

  void run_task(const Arguments& arguments, const float* widened, const float* bias, Index task, int worker) const {
    const Index part = task % (column_parts_ * row_blocks_);
    const Index copy = task / (column_parts_ * row_blocks_);
    const Index image = copy / geometry_.groups;
    const Index group = copy % geometry_.groups;
    const Range panels = spread_part(panels_, column_parts_, part % column_parts_);
    const Range tiles = spread_part(row_tiles(), row_blocks_, part / column_parts_);
    const Range rows{tiles.begin * plane_tile_rows, std::min(tiles.end * plane_tile_rows, geometry_.output_channels)};
    const Index channel = group * geometry_.output_channels + rows.begin;
    const Range channels{channel, channel + rows.size()};
    const AnyFloats input = input_.at(
        arguments.inputs[0], image * input_.strides[0] + group * geometry_.input_channels * input_.channel_stride);
    const Strided<const float> weights = weights_of(arguments, widened, group, rows, worker);
    const Index pass_depth = round_up(ceil_div(depth_, passes_), rim_steps);

    PlanePanel panel{};
    panel.a_stride = weights.row_stride;
    panel.a_step = weights.column_stride;
    panel.rows = rows.size();
    panel.b_stride = input_.channel_stride;
    panel.buffer = buffer_.in(arguments, worker);
    panel.round = narrow_tile_kernels(machine_.isa, results_.image().dtype).round;
    const auto multiply = [&](Range pixels, void (*product)(const PlanePanel&)) {
      const PlaneTarget target =
          results_.target(arguments, image, channels, pixels, result_buffer_.in(arguments, worker));
      const bool more = streams_ && pixels.end < pixels_;
      panel.columns = pixels.size();
      panel.c = target.data;
      panel.c_stride = target.plane_stride;
      if (windows_) kernels_.gather(*windows_, input, pixels, panel.buffer, round_up(pixels.size(), lanes_));
      for (Index pass = 0, k = 0; pass < passes_; ++pass, k += pass_depth) {
        const bool last = pass + 1 == passes_;
        panel.a = weights.data + k * panel.a_step;
        panel.depth = std::min(pass_depth, depth_ - k);
        panel.b = windows_ ? panel.buffer : input + (k * panel.b_stride + pixels.begin);
        panel.bias = pass == 0 && bias ? bias + channel : nullptr;
        panel.addend = pass == 0 ? target.addend : panel.c;
        panel.relu = last && target.relu;
        panel.next_b = windows_ || !streams_ ? nullptr
                       : !last               ? panel.b + pass_depth * panel.b_stride
                       : more                ? input + pixels.end
                                             : nullptr;
        panel.next_c = last && more && !results_.staged() ? panel.c + pixels.size() : nullptr;
        product(panel);
      }
      results_.complete(arguments, target, image, channels, pixels);
    };
    // The steps of `spread_part`, whose divisions would take a tenth as long as a small panel.
    const Index least_vectors = vectors_ / panels_;
    const Index spare = vectors_ % panels_;
    Index first = vectors_ * panels.begin / panels_;
    for (Index left = panels.size(), credit = vectors_ * panels.begin % panels_; left > 0; --left) {
      credit += spare;
      const Index count = least_vectors + (credit >= panels_ ? 1 : 0);
      if (credit >= panels_) credit -= panels_;
      multiply({first * lanes_, std::min((first + count) * lanes_, pixels_)},
               kernels_.multiply[static_cast<std::size_t>(count - 1)]);
      first += count;
    }
    if (rim_ > 0 && panels.end == panels_) multiply({pixels_ - rim_, pixels_}, kernels_.multiply_rim);
  }

  const Machine& machine_;
  const PlaneTileKernels& kernels_;
  ConvGeometry geometry_;
  Image input_;
  Filter filter_;
  PlaneResults results_;
  ScratchLayout scratch_;
  ContiguousBias bias_;
  Index lanes_;
  Index pixels_;
  Index rim_;
  Index vectors_;
  /// They differ by at most a vector, since 3 + 3 + 3 vectors run faster than 4 + 4 + 1.
  Index panels_;
  Index depth_;
  Index passes_;
  /// If the panels are gathered.
  std::optional<PlaneWindows> windows_;
  bool shared_;
  Index row_blocks_;
  Index column_parts_;
  /// Whether the planes are likely to come from memory. Out of a cache, prefetches only cost time.
  bool streams_;
  ScratchLayout::Piece<float> buffer_;
  ScratchLayout::Piece<float> result_buffer_;
  /// Narrow weights become rows of f32 all at once or, if they change and few tasks share them, in each task.
  std::optional<PackedWeights> widened_;
  ScratchLayout::Piece<float> weight_buffer_;
};

/// Why the windows cannot be gathered, or null.
const char* gathering_obstacle(const Correlation& correlation, const Machine& machine) {
  const ConvGeometry& geometry = correlation.geometry;
  const auto& [batch, depth, height, width] = geometry.axes;
  if (!plane_tile_kernels(machine.isa).gather) return "without masked loads it needs one tap, stride 1 and no padding";
  if (!depth.pointwise() || depth.input != 1 || width.stride > 2 || geometry.border != Border::zeros)
    return "it needs at most two dimensions, a stride of 1 or 2 and a border of zeros";
  if (correlation.input.strides[width_axis] != 1) return "the input's rows have gaps";
  if (correlation.input.narrow() && width.input < tile_kernels(machine.isa).lanes)
    return "narrow rows must fill a vector";
  if (geometry.taps() * geometry.input_channels > most_depth) return "the windows are too large to gather";
  return has_dense_rows(correlation.filter, geometry) ? nullptr : "the weights have gaps";
}

/// Whether it is faster to have output channels in the lanes, and to transpose each float on its way in or out.
bool transposing_wins(const Correlation& correlation, const Machine& machine) {
  constexpr double transposed_float_cycles = 0.45;
  const Index lanes = tile_kernels(machine.isa).lanes;
  const ConvGeometry& geometry = correlation.geometry;
  const Index pixels = plane_pixels(geometry);
  const Index rim = rim_pixels(correlation, machine);
  const Index vectors = ceil_div(pixels - rim, lanes);
  const double steps = static_cast<double>(geometry.taps() * geometry.input_channels) + finish_steps;
  // A tile of one vector has too few sums to keep two multipliers busy.
  const double planes = (static_cast<double>(vectors) + (rim > 0 ? 0.3 : 0)) *
                        (steps * static_cast<double>(geometry.output_channels) * (vectors == 1 ? 0.7 : 0.5) +
                         gathering_cycles(correlation, lanes));
  const Index inputs = std::min(geometry.product(&ConvAxis::input) / geometry.axes[0].input, pixels * geometry.taps());
  const double transposing = steps * static_cast<double>(pixels * ceil_div(geometry.output_channels, lanes)) / 2 +
                             transposed_float_cycles * static_cast<double>(inputs * geometry.input_channels +
                                                                           pixels * geometry.output_channels);
  return transposing < planes;
}

}  // namespace

Planned plan_conv_planes(const Problem& problem, const Machine& machine) {
  if (const char* why = PlaneResults::obstacle(problem)) return why;
  const std::optional<Correlation> correlation = Correlation::of(problem);
  if (!correlation) return "a gradient needs stride 1 and a border of zeros";
  if (!reads_in_place(*correlation)) {
    if (const char* why = gathering_obstacle(*correlation, machine)) return why;
  }
  if (transposing_wins(*correlation, machine)) return "transposing costs less";
  return std::make_unique<PlanesConv>(problem, machine, *correlation);
}

}  // namespace ranvier::detail::cpu
