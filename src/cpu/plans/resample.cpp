// Resampling and its gradient, which is resampling by the transposed bands.
//
// A tile of results is made one axis after another, through buffers that stay in L1. Along depth and height whole runs
// of a row are blended, and so they are along the width if it has many channels inside it. Otherwise the results of a
// row are in the lanes of a vector, into which their sources are permuted.
#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <utility>

#include "cpu/kernels/read_ahead.hpp"
#include "cpu/plans/axes.hpp"
#include "cpu/plans/resample_bands.hpp"
#include "cpu/plans/staging.hpp"
#include "cpu/plans/store_mode.hpp"

namespace ranvier::detail::cpu {
namespace {

class ResamplePlan final : public Plan {
 public:
  ResamplePlan(const ResampleAxes& axes, bool backward, const Problem& problem, const Machine& machine)
      : machine_(machine), kernels_(resample_kernels(machine.isa)), dtype_(problem.outputs[0].dtype) {
    arrange(axes, backward, problem.inputs[0], problem.outputs[0]);
    choose_passes();
    choose_tile();
    const Index results = element_count(problem.outputs[0].shape);
    if (!result_staged_) mode_ = store_mode_for(in_floats(results, dtype_), machine);
    reads_ahead_ = !in_lanes_ && !source_staged_ && !bands(width).skips_sources() &&
                   store_mode_for(in_floats(element_count(problem.inputs[0].shape) + results, dtype_), machine) ==
                       StoreMode::streamed;
  }

  void run(const Arguments& arguments) const override {
    fill_tables(arguments);
    machine_.pool.parallel_for(tasks_.count(), [&](Index task, int worker) {
      const Range tiles = tasks_.tiles_of(task);
      for (Index tile = tiles.begin; tile < tiles.end; ++tile) run_tile(tile, arguments, tasks_.slot_of(task, worker));
    });
  }
  std::string kernel() const override {
    return std::string(in_lanes_ ? "resample_lanes" : "resample_runs") +
           (source_staged_ || result_staged_ ? "_staged" : "");
  }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  /// The axes of a tensor here. Its channels are either the planes or the inner axis.
  enum Dimension : int { image, plane, depth, height, width, inner, dimensions };
  using Sizes = std::array<Index, dimensions>;
  using Box = std::array<Range, dimensions>;

  /// What a buffer should hold: 16 KB.
  static constexpr Index buffer_floats = 4096;
  /// Up to this many adjacent channels leave most of a vector empty, so pixels share one.
  static constexpr Index few_channels = 8;
  /// A row this long pays for a tile of its own, which can read one or two source rows in place.
  static constexpr Index long_row = 512;
  /// Narrower tiles would mostly blend their neighbours' sources.
  static constexpr Index least_columns = 8;

  struct View {
    /// The first element of the box.
    AnyFloats data;
    Sizes strides;
    Box box;
    SourceStack stack{};
  };

  static Index volume_of(const Sizes& sizes) {
    Index volume = 1;
    for (const Index size : sizes) volume *= size;
    return volume;
  }
  const ResampleBands& bands(int dimension) const { return bands_[dimension - depth]; }

  void arrange(const ResampleAxes& axes, bool backward, const TensorSpec& source, const TensorSpec& result) {
    const Index channels = result.shape[1];
    const bool source_is_larger = element_count(source.shape) > element_count(result.shape);
    const bool interleaved = channels > 1 && !is_channels_first(source_is_larger ? source : result);
    const auto images_continue = [&](const TensorSpec& spec) { return spec.strides[0] == channels * spec.strides[1]; };
    const bool images_are_planes = interleaved || channels == 1;
    const bool merged = !images_are_planes && images_continue(source) && images_continue(result);
    in_lanes_ = !interleaved || channels <= few_channels;
    sizes_ = {images_are_planes || merged ? 1 : result.shape[0], 1, 1, 1, 1, interleaved ? channels : 1};
    sizes_[plane] = result.shape[0] * channels / (sizes_[image] * sizes_[inner]);
    const auto outer_strides = [&](const TensorSpec& spec) {
      return Sizes{
          spec.strides[0], spec.strides[images_are_planes ? 0 : 1], 0, 0, 0, interleaved ? spec.strides[1] : 1};
    };
    source_strides_ = outer_strides(source);
    result_strides_ = outer_strides(result);

    // Axes of one pixel go outermost.
    int next = width;
    for (int axis = result.rank() - 1; axis >= 2; --axis) {
      if (source.shape[axis] == 1 && result.shape[axis] == 1) continue;
      bands_[next - depth] = ResampleBands(axes[3 - result.rank() + axis], backward, scratch_);
      source_strides_[next] = source.shape[axis] == 1 ? sizes_[inner] : source.strides[axis];
      result_strides_[next] = result.shape[axis] == 1 ? sizes_[inner] : result.strides[axis];
      sizes_[next--] = result.shape[axis];
    }
    for (; next >= depth; --next) bands_[next - depth] = ResampleBands({}, backward, scratch_);
    const auto fits = [&](const Sizes& strides) {
      return strides[inner] == 1 && (!in_lanes_ || strides[width] == sizes_[inner]);
    };
    source_staged_ = !fits(source_strides_);
    result_staged_ = !fits(result_strides_);
  }

  void choose_passes() {
    const bool across = !bands(width).is_identity();
    in_lanes_ = in_lanes_ && across;
    if (in_lanes_) bands_[width - depth].add_lane_tables(sizes_[inner], kernels_.lanes, scratch_);
    if (!bands(depth).is_identity()) passes_.push_back(depth);
    // Lanes are loaded beyond a row's end, so they must come from a buffer.
    if (!bands(height).is_identity() || (passes_.empty() && (in_lanes_ || !across))) passes_.push_back(height);
    if (across) passes_.push_back(width);
  }

  void choose_tile() {
    constexpr Index strip = 4 * line_floats;
    tile_ = sizes_;
    tile_[image] = 1;
    if (!in_lanes_) {
      tile_[inner] =
          std::min(sizes_[inner], std::max(strip, 2 * buffer_floats / bands(width).extent(1) / strip * strip));
    }
    // From the inside out, an axis is cut if it does not fit. Results only stream, so they may be four times as many.
    Index floats = tile_[inner] * std::max(bands(width).sources(), ceil_div(sizes_[width], 4));
    const auto part = [&](int i, Index most) {
      return ceil_div(sizes_[i], ceil_div(sizes_[i], std::max<Index>(most, 1)));
    };
    tile_[width] = part(width, std::max(least_columns, sizes_[width] / ceil_div(floats, 2 * buffer_floats)));
    if (in_lanes_) tile_[width] = std::min(round_up(tile_[width], line_floats), sizes_[width]);
    floats = ceil_div(floats, ceil_div(sizes_[width], tile_[width]));
    bool full = !in_lanes_ && (tile_[width] * tile_[inner] >= long_row || bands(width).skips_sources());
    for (int i = height; i >= plane; --i) {
      tile_[i] = full ? 1 : part(i, buffer_floats / floats);
      // Kernels take lanes four rows at a time.
      if (in_lanes_ && !full && tile_[i] < sizes_[i] && i == height)
        tile_[i] = std::min(round_up(tile_[i], 4), sizes_[i]);
      floats *= tile_[i];
      full = full || tile_[i] < sizes_[i];
    }

    Sizes extent = tile_;
    for (int i = depth; i <= width; ++i) extent[i] = bands(i).extent(tile_[i]);
    for (int i = 0; i < dimensions; ++i) counts_[i] = ceil_div(sizes_[i], tile_[i]);
    tasks_ = TileTasks(volume_of(counts_), std::max(volume_of(extent), volume_of(tile_)), machine_);
    if (source_staged_ || is_narrow_float(dtype_)) source_buffer_ = scratch_.add(volume_of(extent), tasks_.slots());
    if (result_staged_ || is_narrow_float(dtype_)) result_buffer_ = scratch_.add(volume_of(tile_), tasks_.slots());
    const Index overrun = bands(width).extent(1) * tile_[inner] + 2 * line_floats;
    for (std::size_t pass = 0; pass + 1 < passes_.size(); ++pass) {
      extent[passes_[pass]] = tile_[passes_[pass]];
      buffers_[pass] = scratch_.add(volume_of(extent) + (in_lanes_ ? overrun : 0), tasks_.slots());
    }
  }

  void fill_tables(const Arguments& arguments) const {
    Index chunks = 0;
    for (const ResampleBands& axis : bands_) chunks += axis.chunks();
    const Index tasks = std::max<Index>(chunks / 4, 1);
    machine_.pool.parallel_for(tasks, [&](Index task, int /*worker*/) {
      const Range own = even_part(chunks, tasks, task);
      for (Index number = own.begin; number < own.end; ++number) {
        const ResampleBands* axis = bands_.data();
        Index chunk = number;
        for (; chunk >= axis->chunks(); ++axis) chunk -= axis->chunks();
        axis->fill(chunk, arguments);
      }
    });
  }

  static View view_in(AnyFloats tensor, const Sizes& strides, const Box& box) {
    for (int i = 0; i < dimensions; ++i) tensor += box[i].begin * strides[i];
    return {tensor, strides, box};
  }

  static View buffer_view(float* buffer, const Box& box) {
    View view{buffer, {}, box};
    Index stride = 1;
    for (int i = inner; i >= 0; stride *= box[i--].size()) view.strides[i] = stride;
    return view;
  }

  static StagedBox staging(const View& tensor, const View& buffer) {
    StagedBox box;
    for (int i = 0; i < dimensions; ++i) box.add_axis(tensor.box[i].size(), tensor.strides[i], buffer.strides[i]);
    return box;
  }

  Box results_of(Index tile) const {
    Box results;
    for (int i = inner; i >= 0; --i) {
      results[i] = block_of(sizes_[i], tile_[i], counts_[i] == 1 ? 0 : tile % counts_[i]);
      if (counts_[i] > 1) tile /= counts_[i];
    }
    return results;
  }

  View sources_of(Box box, const Arguments& arguments) const {
    for (const int i : passes_) box[i] = bands(i).sources_of(box[i], arguments);
    return view_in({arguments.inputs[0], dtype_}, source_strides_, box);
  }

  /// A view's memory, or none if it has gaps.
  static FloatsAhead floats_of(const View& view) {
    Index count = 1;
    for (int i = inner; i >= 0; count *= view.box[i--].size()) {
      if (view.box[i].size() > 1 && view.strides[i] != count) return {};
    }
    return {view.data.as(), in_floats(count, view.data.dtype())};
  }

  /// The sources of the next tile that this one lacks.
  FloatsAhead upcoming_after(Index tile, const View& sources, const Arguments& arguments) const {
    const FloatsAhead own = floats_of(sources);
    FloatsAhead next = floats_of(sources_of(results_of(tile + 1), arguments));
    if (own.count == 0 || next.count == 0 || next.data < own.data) return {};
    next.take(std::clamp<Index>(own.data + own.count - next.data, 0, next.count));
    return next;
  }

  bool last_pass_halves() const {
    const ResampleBands& last = bands(passes_[passes_.size() - 1]);
    return !last.interpolates() && last.sources() >= 2 * last.results();
  }
  bool shrinks_from_memory() const { return reads_ahead_ && last_pass_halves(); }

  bool has_narrow_runs() const {
    return is_narrow_float(dtype_) && !in_lanes_ && !source_staged_ && !result_staged_ && kernels_.blend_runs[dtype_];
  }

  /// The sources of a single result, if they need no pass of their own: one that is copied, or a few that the last pass
  /// blends as it loads runs.
  std::optional<RunBlend> stack_of(std::size_t pass, const Box& results, const Arguments& arguments) const {
    const int i = passes_[pass];
    const bool next_is_last = pass + 2 == passes_.size();
    if (results[i].size() != 1 || (in_lanes_ && next_is_last)) return {};
    const RunBlend only = bands(i).run_blend(results[i], 0, arguments);
    const Index count = only.bands->count;
    // Repeating some arithmetic costs less than another pass over sources that overflow the caches or must be staged.
    const bool repeats = (reads_ahead_ || has_narrow_runs()) && last_pass_halves();
    const bool stacks = next_is_last && (count == 2 || (count == 4 && repeats));
    if (stacks || (count == 1 && only.weights[0] == 1)) return only;
    return {};
  }

  /// Narrow floats are staged, unless one pass leads straight from one tensor to the other.
  bool converts(const Box& results, const Arguments& arguments) const {
    if (!is_narrow_float(dtype_)) return false;
    if (!has_narrow_runs()) return true;
    for (std::size_t pass = 0; pass + 1 < passes_.size(); ++pass) {
      if (!stack_of(pass, results, arguments)) return true;
    }
    return false;
  }

  void run_tile(Index number, const Arguments& arguments, int slot) const {
    const Box results = results_of(number);
    View from = sources_of(results, arguments);
    const bool converted = converts(results, arguments);
    FloatsAhead upcoming = reads_ahead_ ? upcoming_after(number, from, arguments) : FloatsAhead{};
    if (source_staged_ || converted) {
      const View buffer = buffer_view(source_buffer_.in(arguments, slot), from.box);
      staging(from, buffer).copy_in(from.data, buffer.data, transpose_kernels(machine_.isa));
      from = buffer;
    }
    for (std::size_t pass = 0; pass + 1 < passes_.size(); ++pass) {
      const int i = passes_[pass];
      if (const std::optional<RunBlend> only = stack_of(pass, results, arguments)) {
        from.data += (only->bands->first - from.box[i].begin) * from.strides[i];
        from.box[i] = results[i];
        from.stack = {only->bands->count, only->weights, from.strides[i]};
        continue;
      }
      Box box = from.box;
      box[i] = results[i];
      const View to = buffer_view(buffers_[pass].in(arguments, slot), box);
      run_pass(i, from, to, StoreMode::plain, upcoming.take(upcoming.count / 2), arguments);
      from = to;
    }
    const int last = passes_[passes_.size() - 1];
    const View result = view_in({arguments.outputs[0], dtype_}, result_strides_, results);
    if (!result_staged_ && !converted) return run_pass(last, from, result, mode_, upcoming, arguments);
    const View buffer = buffer_view(result_buffer_.in(arguments, slot), results);
    run_pass(last, from, buffer, StoreMode::plain, upcoming, arguments);
    staging(result, buffer).copy_out(buffer.data, result.data, transpose_kernels(machine_.isa));
  }

  void run_pass(int dimension, const View& from, const View& to, StoreMode mode, FloatsAhead upcoming,
                const Arguments& arguments) const {
    const bool lanes = in_lanes_ && dimension == width;
    // The other axes from the inside out, of which the first is the run.
    Axes axes;
    if (!lanes) axes.push_back({to.box[inner].size(), {1, 1}});
    for (int i = width; i >= plane; --i) {
      const Axis axis{to.box[i].size(), {from.strides[i], to.strides[i]}};
      if (i == dimension || axis.size == 1) continue;
      if (!axes.empty() && axis.strides[0] == axes.back().size * axes.back().strides[0] &&
          axis.strides[1] == axes.back().size * axes.back().strides[1]) {
        axes.back().size *= axis.size;
      } else {
        axes.push_back(axis);
      }
    }
    const ResampleBands& tables = bands(dimension);
    RunBlend runs = tables.run_blend(to.box[dimension], from.box[dimension].begin, arguments);
    runs.run = lanes ? 0 : take_axis(axes, 0).size;
    runs.from_step = from.strides[dimension];
    runs.to_step = to.strides[dimension];
    runs.stack = from.stack;
    if (from.stack.count > 1 && from.data.dtype() == dtype_ && shrinks_from_memory()) {
      // Sources that are read in place, and only once, are better fetched just before their use.
      const Index pages = in_floats(from.box[dimension].size() * runs.run, dtype_) / page_floats;
      runs.leap = pages < 2 ? 1 : ceil_div(runs.results, std::min<Index>(pages, read_streams / from.stack.count));
      if (runs.leap > 1) upcoming = {};
    }
    const Axis line = take_axis(axes, 0);
    for (Index i = 0, count = position_count(axes); i < count; ++i) {
      const Offsets at = offsets_at(axes, i);
      const FloatsAhead share = upcoming.count == 0 ? upcoming : upcoming.take(upcoming.count / (count - i));
      const ResampleLines lines{
          from.data + at[0], to.data + at[1], line.size, line.strides[0], line.strides[1], mode, share};
      if (lanes) {
        kernels_.blend_lanes(tables.lane_blend(to.box[width], from.box[width].begin, arguments), lines);
      } else {
        kernels_.blend_runs[from.data.dtype()](runs, lines);
      }
    }
  }

  const Machine& machine_;
  const ResampleKernels& kernels_;
  DType dtype_;
  ScratchLayout scratch_;
  std::array<ResampleBands, 3> bands_;
  SmallVector<int, 3> passes_;
  /// Of the result, of a tile of it, and the number of tiles.
  Sizes sizes_{};
  Sizes tile_{};
  Sizes counts_{};
  Sizes source_strides_{};
  Sizes result_strides_{};
  /// Whether the results along the width are in the lanes of vectors.
  bool in_lanes_ = false;
  bool source_staged_ = false;
  bool result_staged_ = false;
  bool reads_ahead_ = false;
  StoreMode mode_ = StoreMode::plain;
  TileTasks tasks_;
  ScratchLayout::Piece<float> source_buffer_;
  ScratchLayout::Piece<float> result_buffer_;
  /// What each pass but the last writes.
  std::array<ScratchLayout::Piece<float>, 2> buffers_;
};

}  // namespace

Planned plan_resample(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const bool backward = is<ResampleBackward>(problem.op);
  const ResampleAxes axes = backward
                                ? resample_axes(problem.options<ResampleBackward>().forward, problem.outputs[0].shape)
                                : resample_axes(problem.options<Resample>(), problem.inputs[0].shape);
  // The sources of a vector's lanes are counted in 32 bits.
  constexpr Index most_shrinking = Index{1} << 23;
  for (const ResampleAxis& axis : axes) {
    if ((backward ? axis.output / axis.input : axis.input / axis.output) > most_shrinking) {
      return "an axis shrinks by a factor of more than 2^23";
    }
  }
  return std::make_unique<ResamplePlan>(axes, backward, problem, machine);
}

}  // namespace ranvier::detail::cpu
