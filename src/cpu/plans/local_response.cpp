// Local response norm, forward and backward. A tile is a box of the tensor, staged in the order of its memory with the
// border that its windows reach, so one kernel serves both kinds of window and every layout. The forward op needs no
// staging where its windows reach across long rows of adjacent f32.
#include "cpu/kernels/local_response.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <ranvier/ops/norm.hpp>

#include "base/small_vector.hpp"
#include "cpu/kernels/by_type.hpp"
#include "cpu/plans/staging.hpp"
#include "cpu/plans/store_mode.hpp"

namespace ranvier::detail::cpu {
namespace {

/// The buffers of a tile of this size stay in L1. Windows of several axes need more room than that to dwarf the border.
constexpr Index response_tile_floats = 4096;
constexpr Index response_box_floats = 49152;
/// A tile is at least this many times as long as its border, shared among the window's axes.
constexpr Index least_borders_per_tile = 8;
/// The shortest run of adjacent floats that is worth fetching.
constexpr Index least_response_run = 4 * line_floats;
/// The rows of a window of five stay in L1 at this width, which is a page, and so long enough to stream.
constexpr Index response_row_floats = 1024;

ResponseAxis reach_along(const LocalResponseNorm& options, Index size, Index step) {
  return {std::min(options.size / 2, size - 1), std::min((options.size - 1) / 2, size - 1), step};
}

float scale_of(const LocalResponseNorm& options, int window_axes) {
  return static_cast<float>(options.alpha / std::pow(static_cast<double>(options.size), window_axes));
}

class LocalResponsePlan : public Plan {
 public:
  LocalResponsePlan(const LocalResponseNorm& options, const Problem& problem, const Machine& machine)
      : machine_(machine),
        gradient_(problem.inputs.size() == 2),
        dtype_(problem.outputs[0].dtype),
        shape_(problem.outputs[0].shape),
        order_(memory_order(problem.inputs.back())),
        input_strides_(problem.inputs.back().strides),
        grad_output_strides_(problem.inputs[0].strides),
        output_strides_(problem.outputs[0].strides),
        before_(Dims::filled(shape_.size(), 0)),
        after_(before_),
        extents_(shape_),
        steps_(shape_),
        tile_counts_(shape_) {
    const int first_axis = options.within_channel ? 2 : 1;
    const int window_axes = options.within_channel ? shape_.size() - 2 : 1;
    for (int axis = first_axis; axis < first_axis + window_axes; ++axis) {
      const ResponseAxis reach = reach_along(options, shape_[axis], 0);
      axes_.push_back(reach);
      before_[axis] = gradient_ ? reach.before + reach.after : reach.before;
      after_[axis] = gradient_ ? reach.before + reach.after : reach.after;
    }
    choose_extents(window_axes);
    Index floats = 1;
    for (int place = shape_.size() - 1; place >= 0; --place) {
      const int axis = axis_at(place);
      steps_[axis] = floats;
      floats = checked_multiply(floats, bordered(axis));
      tile_counts_[place] = ceil_div(shape_[axis], extents_[axis]);
    }
    for (int i = 0; i < window_axes; ++i) axes_[i].step = steps_[first_axis + i];
    tile_ = {.axes = axes_,
             .floats = floats,
             .k = static_cast<float>(options.k),
             .scale = scale_of(options, window_axes),
             .beta = static_cast<float>(options.beta),
             .upcoming_floats = in_floats(run_floats(), dtype_)};
    tasks_ = TileTasks(element_count(tile_counts_), floats, machine);
    for (std::size_t i = 0; i < (gradient_ ? 3 : 2); ++i) {
      buffers_[i] = scratch_.add(floats + response_spare_floats, tasks_.slots());
    }
  }

  void run(const Arguments& arguments) const override {
    const auto run_task = [&](Index task, int worker) {
      const Range tiles = tasks_.tiles_of(task);
      for (Index tile = tiles.begin; tile < tiles.end; ++tile) run_tile(tile, tasks_.slot_of(task, worker), arguments);
    };
    machine_.pool.parallel_for(tasks_.count(), run_task, Denormals::flush);
  }
  std::string kernel() const override { return "local_response"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  int axis_at(int place) const { return static_cast<int>(order_[place]); }
  Index bordered(int axis) const { return before_[axis] + extents_[axis] + after_[axis]; }

  /// The size of a tile if it is one run of memory in every tensor, so that the next one follows it; else 0.
  Index run_floats() const {
    const Dims gapless = strides_in_order(extents_, order_);
    for (int axis = 0; axis < shape_.size(); ++axis) {
      if (extents_[axis] == 1) continue;
      for (const Dims* strides : {&input_strides_, &grad_output_strides_, &output_strides_}) {
        if ((*strides)[axis] != gapless[axis]) return 0;
      }
    }
    return element_count(extents_);
  }

  /// Shortens the axes from the outermost inwards until the tile fits, but none below what it needs.
  void choose_extents(int window_axes) {
    const Index budget = window_axes == 1 ? response_tile_floats : response_box_floats;
    for (int place = 0; place < shape_.size(); ++place) {
      const int axis = axis_at(place);
      Index inside = 1;
      Index others = 1;
      for (int other = 0; other < shape_.size(); ++other) {
        if (other > place) inside *= shape_[axis_at(other)];
        if (other != place) others = checked_multiply(others, bordered(axis_at(other)));
      }
      const Index border = before_[axis] + after_[axis];
      const Index least =
          std::max(border * least_borders_per_tile / window_axes, ceil_div(least_response_run, inside * window_axes));
      const Index most = std::max(budget / others - border, least);
      extents_[axis] = ceil_div(shape_[axis], ceil_div(shape_[axis], most));
    }
  }

  /// Copies the part of the tensor that the tile at `first` and its border cover, and zeros where they overhang.
  void stage(const void* tensor, const Dims& strides, const Dims& first, float* buffer) const {
    StagedBox box;
    Index from = 0;
    Index to = 0;
    bool overhangs = false;
    for (int place = 0; place < shape_.size(); ++place) {
      const int axis = axis_at(place);
      const Index origin = first[axis] - before_[axis];
      const Range inside{std::max<Index>(origin, 0), std::min(origin + bordered(axis), shape_[axis])};
      overhangs = overhangs || inside.size() < bordered(axis);
      box.add_axis(inside.size(), strides[axis], steps_[axis]);
      from += inside.begin * strides[axis];
      to += (inside.begin - origin) * steps_[axis];
    }
    if (overhangs) std::fill_n(buffer, tile_.floats, 0.0F);
    box.copy_in(AnyFloats(tensor, dtype_) + from, buffer + to, transpose_kernels(machine_.isa));
  }

  void run_tile(Index number, int slot, const Arguments& arguments) const {
    const Dims position = unravel(number, tile_counts_);
    Dims first = shape_;
    StagedBox box;
    for (int place = 0; place < shape_.size(); ++place) {
      const int axis = axis_at(place);
      const Range range = block_of(shape_[axis], extents_[axis], position[place]);
      first[axis] = range.begin;
      box.add_axis(range.size(), output_strides_[axis], steps_[axis]);
    }
    ResponseTile tile = tile_;
    float* input = buffers_[0].in(arguments, slot);
    tile.input = input;
    tile.result = buffers_[1].in(arguments, slot);
    stage(arguments.input(gradient_ ? 1 : 0), input_strides_, first, input);
    if (gradient_) {
      tile.grad_output = buffers_[2].in(arguments, slot);
      stage(arguments.input(0), grad_output_strides_, first, tile.grad_output);
    }
    const AnyFloats output = AnyFloats(arguments.outputs[0], dtype_) + offset_of(first, output_strides_);
    const auto after_tile = [&](const void* tensor) {
      return (AnyFloats(tensor, dtype_) + offset_of(first, input_strides_)).as() + tile.upcoming_floats;
    };
    tile.upcoming = {output.as(), after_tile(arguments.inputs[0]), after_tile(arguments.inputs.back())};
    local_response_kernels(machine_.isa).run(tile);
    box.copy_out(tile.result, output, transpose_kernels(machine_.isa));
  }

  const Machine& machine_;
  bool gradient_;
  DType dtype_;
  Dims shape_;
  Dims order_;
  Dims input_strides_;
  Dims grad_output_strides_;
  Dims output_strides_;
  /// By axis: a tile's border, its size without that, and its strides with it.
  Dims before_;
  Dims after_;
  Dims extents_;
  Dims steps_;
  /// In the order of memory.
  Dims tile_counts_;
  SmallVector<ResponseAxis, max_rank> axes_;
  ResponseTile tile_{};
  TileTasks tasks_;
  ScratchLayout scratch_;
  std::array<ScratchLayout::Piece<float>, 3> buffers_{};
};

/// A sample as rows, if they are long: its channels when they come first and windows cross them, or the rows of its
/// image when channels come last and windows stay within one.
std::optional<ResponseRows> as_response_rows(const LocalResponseNorm& options, const TensorSpec& input,
                                             const TensorSpec& output) {
  const bool within = options.within_channel;
  const Layout layout = within ? Layout::channels_last : Layout::contiguous;
  if (input.rank() < 3 || (within && input.rank() != 4) || element_count(input.shape) == 0 ||
      !has_layout(input, layout) || !has_layout(output, layout))
    return {};
  const Index count = input.shape[within ? 2 : 1];
  const Index length = element_count(input.shape) / input.shape[0] / count;
  if (length < least_response_run) return {};
  return ResponseRows{.count = count,
                      .length = length,
                      .down = reach_along(options, count, length),
                      .along = within ? reach_along(options, input.shape[3], input.shape[1]) : ResponseAxis{},
                      .k = static_cast<float>(options.k),
                      .scale = scale_of(options, within ? 2 : 1),
                      .beta = static_cast<float>(options.beta)};
}

/// Tiles are bands of rows, cut into columns. Those of one column follow each other, since they share rows.
class ResponseRowsPlan : public Plan {
 public:
  ResponseRowsPlan(const ResponseRows& sample, Index samples, const Machine& machine)
      : machine_(machine), sample_(sample) {
    const Index total = samples * sample.count * sample.length;
    const Index border = (sample.along.before + sample.along.after) * sample.along.step;
    const Index columns = ceil_div(sample.length, std::max(response_row_floats, border * least_borders_per_tile / 2));
    width_ = round_up(ceil_div(sample.length, columns), line_floats);
    height_ = ceil_div(sample.count, ceil_div(sample.count * width_, floats_per_tile(total)));
    tile_counts_ = {samples, ceil_div(sample.length, width_), ceil_div(sample.count, height_)};
    sample_.mode = store_mode_for(2 * total, machine);
    const Index tiles = element_count(tile_counts_);
    tasks_ = TileTasks(tiles, height_ * width_, machine, least_per_task(tiles, sample_.mode, machine));
    sums_ = scratch_.add(border > 0 ? width_ + border : 0, tasks_.slots());
  }

  void run(const Arguments& arguments) const override {
    const auto run_task = [&](Index task, int worker) {
      ResponseRows sample = sample_;
      sample.sums = sums_.in(arguments, tasks_.slot_of(task, worker));
      const Range tiles = tasks_.tiles_of(task);
      for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
        const Dims position = unravel(tile, tile_counts_);
        const Index first = position[0] * sample.count * sample.length;
        sample.input = arguments.input(0) + first;
        sample.output = arguments.output() + first;
        local_response_kernels(machine_.isa)
            .run_rows(sample, block_of(sample.count, height_, position[2]),
                      block_of(sample.length, width_, position[1]));
      }
    };
    machine_.pool.parallel_for(tasks_.count(), run_task, Denormals::flush);
  }
  std::string kernel() const override { return "local_response_rows"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  const Machine& machine_;
  ResponseRows sample_;
  Index width_;
  Index height_;
  /// Of samples, columns and bands.
  Dims tile_counts_;
  TileTasks tasks_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<float> sums_;
};

/// For windows across channels that come last. The pixels of all samples are the rows of one.
class ResponsePixelsPlan : public Plan {
 public:
  ResponsePixelsPlan(const LocalResponseNorm& options, const Dims& shape, const Machine& machine)
      : machine_(machine),
        pixels_{.count = element_count(shape) / shape[1],
                .length = shape[1],
                .along = reach_along(options, shape[1], 1),
                .k = static_cast<float>(options.k),
                .scale = scale_of(options, 1),
                .beta = static_cast<float>(options.beta),
                .mode = store_mode_for(2 * element_count(shape), machine)},
        height_(ceil_div(floats_per_tile(element_count(shape)), shape[1])) {
    const Index tiles = ceil_div(pixels_.count, height_);
    tasks_ = TileTasks(tiles, height_ * pixels_.length, machine, least_per_task(tiles, pixels_.mode, machine));
    sums_ =
        scratch_.add(response_pixel_floats(pixels_.length, pixels_.along.before + pixels_.along.after), tasks_.slots());
  }

  void run(const Arguments& arguments) const override {
    const auto run_task = [&](Index task, int worker) {
      ResponseRows pixels = pixels_;
      pixels.input = arguments.input(0);
      pixels.output = arguments.output();
      pixels.sums = sums_.in(arguments, tasks_.slot_of(task, worker));
      const Range tiles = tasks_.tiles_of(task);
      local_response_kernels(machine_.isa)
          .run_pixels(pixels, {tiles.begin * height_, std::min(tiles.end * height_, pixels.count)});
    };
    machine_.pool.parallel_for(tasks_.count(), run_task, Denormals::flush);
  }
  std::string kernel() const override { return "local_response_pixels"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  const Machine& machine_;
  ResponseRows pixels_;
  Index height_;
  TileTasks tasks_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<float> sums_;
};

}  // namespace

Planned plan_local_response_norm(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const auto& options = problem.options<LocalResponseNorm>();
  if (is_narrow_float(problem.inputs[0].dtype)) return std::make_unique<LocalResponsePlan>(options, problem, machine);
  if (const std::optional<ResponseRows> sample = as_response_rows(options, problem.inputs[0], problem.outputs[0])) {
    return std::make_unique<ResponseRowsPlan>(*sample, problem.inputs[0].shape[0], machine);
  }
  const TensorSpec& input = problem.inputs[0];
  if (!options.within_channel && input.rank() >= 3 && input.shape[1] >= least_response_run &&
      element_count(input.shape) > 0 && has_layout(input, Layout::channels_last) &&
      has_layout(problem.outputs[0], Layout::channels_last)) {
    return std::make_unique<ResponsePixelsPlan>(options, input.shape, machine);
  }
  return std::make_unique<LocalResponsePlan>(options, problem, machine);
}

Planned plan_local_response_norm_backward(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  return std::make_unique<LocalResponsePlan>(problem.options<LocalResponseNormBackward>().forward, problem, machine);
}

}  // namespace ranvier::detail::cpu
