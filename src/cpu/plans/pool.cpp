// Max and average pooling, forward and backward, tile by tile.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>

#include "base/element.hpp"
#include "cpu/kernels/arrays.hpp"
#include "cpu/kernels/read_ahead.hpp"
#include "cpu/plans/pool_gather.hpp"
#include "cpu/plans/pool_tiling.hpp"
#include "cpu/plans/store_mode.hpp"
#include "cpu/plans/unpool.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Where a row of windows starts.
struct FirstWindow {
  Extent window;
  /// Its first tap inside the input: which of its taps that is, and where.
  Extent tap;
  Extent place;
};

/// Splits a tile into rows of windows that the padding clips alike, in order, and calls `visit(row, first)`.
template <class Visit>
void for_each_window_row(const Pooling& pooling, const PoolTile& tile, bool fetches, StoreMode mode,
                         const Visit& visit) {
  const PoolAxes& axes = pooling.axes;
  WindowRow row{.channels = tile.channels.size(), .fetches = fetches, .mode = mode};
  FirstWindow first{};
  Extent& window = first.window;
  Extent counted{};
  const auto clip = [&](int i) {
    const Range taps = axes[i].taps_inside(window[i]);
    row.taps[i] = taps.size();
    first.tap[i] = taps.begin;
    first.place[i] = axes[i].start(window[i]) + taps.begin * axes[i].dilation;
    counted[i] = pooling.counts_padding ? axes[i].padded_taps(window[i]) : taps.size();
  };
  const PoolAxis& across = axes[2];
  const Index whole_end =
      std::min(floor_div(across.input + across.padding - across.span(), across.stride) + 1, tile.windows[2].end);
  for (window[0] = tile.windows[0].begin; window[0] < tile.windows[0].end; ++window[0]) {
    clip(0);
    for (window[1] = tile.windows[1].begin; window[1] < tile.windows[1].end; ++window[1]) {
      clip(1);
      for (window[2] = tile.windows[2].begin; window[2] < tile.windows[2].end; window[2] += row.windows) {
        clip(2);
        row.windows = !across.uneven && row.taps[2] == across.kernel ? whole_end - window[2] : 1;
        row.divisor = static_cast<float>(counted[0] * counted[1] * counted[2]);
        visit(row, first);
      }
    }
  }
}

bool misses_input(const WindowRow& row) { return row.taps[0] == 0 || row.taps[1] == 0 || row.taps[2] == 0; }

template <class T>
void fill_windows(const WindowRow& row, PerWindow<T> results, T value) {
  for (Index i = 0; i < row.windows; ++i) std::fill_n(results.data + i * results.stride, row.channels, value);
}

/// With 0 or, if it is the largest of nothing, with −∞.
void fill_results(const WindowRow& row, const PerWindow<AnyFloat>& results, bool largest) {
  const double value = largest ? -std::numeric_limits<double>::infinity() : 0;
  if (!results.data.narrow()) return fill_windows(row, results.as<float>(), static_cast<float>(value));
  std::uint16_t bits = 0;
  store_element(&bits, results.data.dtype(), 0, value);
  fill_windows(row, results.as<std::uint16_t>(), bits);
}

void fill_with_zeros(const PoolPixels<AnyFloat>& pixels, const PixelBox& box, Index channels) {
  const Index run = pixels.strides[2] == channels ? box[2].size() : 1;
  for (Index depth = box[0].begin; depth < box[0].end; ++depth) {
    for (Index height = box[1].begin; height < box[1].end; ++height) {
      for (Index width = box[2].begin; width < box[2].end; width += run) {
        std::fill_n(pixels.at({depth, height, width}).as<std::byte>(), run * channels * pixels.data.element_bytes(),
                    std::byte{0});
      }
    }
  }
}

class PoolPlan final : public Plan {
 public:
  PoolPlan(const Pooling& pooling, PoolPass pass, const Problem& problem, const Machine& machine)
      : machine_(machine),
        kernels_(pool_kernels(machine.isa)),
        pooling_(pooling),
        dtype_(problem.outputs[0].dtype),
        pass_(pass),
        typed_(!gathers() && kernels_.windows[problem.outputs[0].dtype].max),
        windows_(kernels_.windows[typed_ ? problem.outputs[0].dtype : DType::f32]),
        tiling_(pooling.axes, problem, pass, machine) {
    const TensorSpec& image = (pass == PoolPass::forward ? problem.inputs : problem.outputs)[0];
    fetches_ = !is_channels_first(image) &&
               element_count(image.shape) * bytes_of(image.dtype) > machine.l2_bytes * machine.threads();
    const Index floats = element_count(problem.inputs[0].shape) + element_count(problem.outputs[0].shape);
    streams_ = store_mode_for(in_floats(floats, image.dtype), machine) == StoreMode::streamed;
    using Role = PoolOperand::Role;
    const auto operand = [&](const TensorSpec& spec, Role role) {
      return PoolOperand(tiling_, spec, role, scratch_, machine, typed_);
    };
    if (pass == PoolPass::forward) {
      input_ = operand(problem.inputs[0], Role::input);
      per_window_ = operand(problem.outputs[0], Role::per_window);
      if (pooling.returns_indices)
        prepared_ = operand(problem.outputs[1], numbers_taps() ? Role::compact : Role::winners);
      return;
    }
    per_window_ = operand(problem.inputs[0], Role::per_window);
    grad_input_ = operand(problem.outputs[0], Role::grad_input);

    const bool quads = PoolGather::takes_quads(pooling);
    if (pooling.takes_max && problem.inputs[2].defined()) {
      indices_ = problem.inputs[2];
      if (!numbers_taps()) unpool_ = make_unpool_plan(pooling, problem, machine);
      prepared_ = operand(indices_, numbers_taps() && (quads || !gathers()) ? Role::compact : Role::winners);
      if (quads) pooling_.indices = PoolIndices::taps;
    } else {
      if (pooling.takes_max) input_ = operand(problem.inputs[1], Role::input);
      pooling_.indices = quads ? PoolIndices::taps : PoolIndices::places;
      if (gathers()) prepared_ = operand(problem.inputs[0], Role::temporary);
    }
    if (gathers()) gather_ = PoolGather(pooling_, tiling_, scratch_, machine);
  }

  void run(const Arguments& arguments) const override {
    const TileTasks& tasks = tiling_.tasks();
    std::atomic<bool> strays = false;
    machine_.pool.parallel_for(tasks.count(), [&](Index task, int worker) {
      const Range tiles = tasks.tiles_of(task);
      const int slot = tasks.slot_of(task, worker);
      for (Index number = tiles.begin; number < tiles.end && !strays; ++number) {
        switch (pass_) {
          case PoolPass::forward: run_forward(arguments, tiling_.tile(number), slot); break;
          case PoolPass::scatter: run_scatter(arguments, tiling_.tile(number), slot); break;
          default:
            if (!run_gather(arguments, tiling_.tile(number), slot)) strays = true;
        }
      }
      if (streams_) array_kernels(machine_.isa).finish_streaming();
    });
    if (strays) unpool_->run(arguments);
  }
  std::string kernel() const override {
    const std::string name = !gathers()                          ? "pool_windows"
                             : PoolGather::takes_quads(pooling_) ? "pool_quads"
                                                                 : "pool_gather";
    return per_window_.staged() || input_.staged() || grad_input_.staged() ? name + "_staged" : name;
  }
  Index scratch_bytes() const override { return std::max(scratch_.bytes(), unpool_ ? unpool_->scratch_bytes() : 0); }

 private:
  bool gathers() const { return pass_ != PoolPass::forward && pass_ != PoolPass::scatter; }
  bool numbers_taps() const { return pooling_.indices == PoolIndices::taps; }

  TapNumbers numbers_from(const FirstWindow& first) const { return numbers_from(first, pooling_.indices); }
  TapNumbers numbers_from(const FirstWindow& first, PoolIndices indices) const {
    const PoolAxes& axes = pooling_.axes;
    const bool taps = indices == PoolIndices::taps;
    const Extent strides = number_strides(axes, indices);
    TapNumbers numbers{.window_stride = static_cast<std::uint32_t>(taps ? 0 : axes[2].stride)};
    for (int i = 0; i < 3; ++i) {
      numbers.first += static_cast<std::uint32_t>(strides[i] * (taps ? first.tap : first.place)[i]);
      numbers.strides[i] = static_cast<std::uint32_t>(strides[i] * (taps ? 1 : axes[i].dilation));
    }
    return numbers;
  }

  /// Results are streamed where each pixel's are whole lines of the tensor itself.
  StoreMode mode_of(const PoolOperand& operand, const PoolPixels<AnyFloat>& pixels, const PoolTile& tile) const {
    const Extent& strides = pixels.strides;
    const bool streamed = streams_ && !operand.staged() &&
                          reinterpret_cast<std::uintptr_t>(pixels.data.as()) % cache_line_bytes == 0 &&
                          (strides[0] | strides[1] | strides[2] | tile.channels.size()) * pixels.data.element_bytes() %
                                  cache_line_bytes ==
                              0;
    return streamed ? StoreMode::streamed : StoreMode::plain;
  }

  /// Cuts a row into parts of a page or more, which are read side by side. Each has a stream for each new row of
  /// inputs.
  WindowRow in_streams(WindowRow row) const {
    if (!streams_ || input_.staged()) return row;
    const Index parts = std::min(read_streams / std::min(row.taps[1], pooling_.axes[1].stride),
                                 in_floats(row.windows * pooling_.axes[2].stride * row.channels, dtype_) / page_floats);
    if (parts > 1) row.leap = ceil_div(row.windows, parts);
    return row;
  }

  /// Fills a tile of winners from indices of places, and says whether each of those is in its own window.
  bool number_places(const Arguments& arguments, const PoolTile& tile, const PoolPixels<float>& winners) const {
    bool inside = true;
    for_each_window_row(pooling_, tile, false, StoreMode::plain, [&](const WindowRow& row, const FirstWindow& first) {
      const auto places_in = [&](const auto* tensor) {
        const auto indices = prepared_.in_place(tensor, tile).row(first.window);
        return WindowPlaces{indices.data, indices_.dtype, indices.stride, numbers_from(first, PoolIndices::places)};
      };
      const WindowPlaces places = indices_.dtype == DType::i64 ? places_in(arguments.input<const std::int64_t>(2))
                                                               : places_in(arguments.input<const std::int32_t>(2));
      inside = inside && kernels_.number_places(row, places, numbers_from(first), winners.row(first.window));
    });
    return inside;
  }

  void find_winners(const PoolTile& tile, const PoolPixels<AnyFloat>& input, const PoolPixels<AnyFloat>* output,
                    const WinnerPixels& winners) const {
    const StoreMode mode = output ? mode_of(per_window_, *output, tile) : StoreMode::plain;
    for_each_window_row(pooling_, tile, fetches_, mode, [&](const WindowRow& row, const FirstWindow& first) {
      const PerWindow<AnyFloat> results = output ? output->row(first.window) : PerWindow<AnyFloat>{};
      if (misses_input(row)) {
        if (output) fill_results(row, results, true);
        if (winners.bytes.data) return fill_windows(row, winners.bytes.row(first.window), std::uint8_t{0});
        return fill_windows(row, winners.tile.row(first.window), std::bit_cast<float>(numbers_taps() ? 0 : -1));
      }
      windows_.max_with_winners(in_streams(row), input.taps(first.place, pooling_.axes), results, numbers_from(first),
                                winners.row(first.window));
    });
  }

  void run_forward(const Arguments& arguments, const PoolTile& tile, int slot) const {
    const PoolPixels<AnyFloat> input = input_.read(arguments.input(0), tile, arguments, slot);
    const PoolPixels<AnyFloat> output = per_window_.target(arguments.output(), tile, arguments, slot);
    if (pooling_.returns_indices) {
      find_winners(tile, input, &output, prepared_.winners(arguments.outputs[1], tile, arguments, slot));
      prepared_.write_winners(arguments.outputs[1], tile, arguments, slot);
    } else {
      const auto pool = pooling_.takes_max ? windows_.max : windows_.average;

      const StoreMode mode = mode_of(per_window_, output, tile);
      for_each_window_row(pooling_, tile, fetches_, mode, [&](const WindowRow& row, const FirstWindow& first) {
        if (misses_input(row)) return fill_results(row, output.row(first.window), pooling_.takes_max);
        pool(in_streams(row), input.taps(first.place, pooling_.axes), output.row(first.window));
      });
    }
    per_window_.write_back(output, arguments.output(), tile);
  }

  void run_scatter(const Arguments& arguments, const PoolTile& tile, int slot) const {
    const PoolAxes& axes = pooling_.axes;
    const bool searches = pooling_.takes_max && !indices_.defined();
    const PoolPixels<AnyFloat> grad_output = per_window_.read(arguments.input(0), tile, arguments, slot);
    const auto input = searches ? input_.read(arguments.input(1), tile, arguments, slot) : PoolPixels<AnyFloat>{};
    const auto winners =
        indices_.defined() ? prepared_.winners(arguments.inputs[2], tile, arguments, slot) : WinnerPixels{};
    const PoolPixels<AnyFloat> grad_input = grad_input_.target(arguments.output(), tile, arguments, slot);
    const bool covered = tiling_.covers_once(tile);
    const StoreMode mode = covered ? mode_of(grad_input_, grad_input, tile) : StoreMode::plain;
    if (!covered) fill_with_zeros(grad_input, tile.owned, tile.channels.size());
    for_each_window_row(pooling_, tile, fetches_, mode, [&](const WindowRow& row, const FirstWindow& first) {
      if (misses_input(row)) return;
      const PerWindow<AnyFloat> gradients = grad_output.row(first.window);
      const Taps<AnyFloat> taps = grad_input.taps(first.place, axes);
      if (!pooling_.takes_max) return windows_.average_backward(row, gradients, taps);
      if (searches) return windows_.max_backward(row, gradients, input.taps(first.place, axes), taps);
      const Index largest = windows_.compact_backward(row, gradients, numbers_from(first),
                                                      winners.bytes.read_only().row(first.window), taps);
      if (largest >= pooling_.window_taps()) pooling_.check_indices(arguments.inputs[2], indices_);
    });
    grad_input_.write_back(grad_input, arguments.output(), tile);
  }

  /// Gives up, and returns false, if an index of a place is outside its window.
  bool run_gather(const Arguments& arguments, const PoolTile& tile, int slot) const {
    PoolPixels<AnyFloat> gradients = per_window_.read(arguments.input(0), tile, arguments, slot);
    const PoolPixels<AnyFloat> grad_input = grad_input_.target(arguments.output(), tile, arguments, slot);
    WinnerPixels winners;
    Index largest = 0;
    if (!pooling_.takes_max) {
      const PoolPixels<AnyFloat> shares = prepared_.target(nullptr, tile, arguments, slot);
      for_each_window_row(pooling_, tile, false, StoreMode::plain, [&](WindowRow row, const FirstWindow& first) {
        if (misses_input(row)) return;
        row.taps = {1, 1, 1};
        windows_.average_backward(row, gradients.row(first.window), {shares.at(first.window), shares.strides[2], {}});
      });
      gradients = shares;
    } else if (winners = prepared_.winners(arguments.inputs[2], tile, arguments, slot); unpool_) {
      if (!number_places(arguments, tile, winners.tile)) return false;
    } else if (indices_.defined()) {
      largest = prepared_.read_winners(arguments.input<const std::uint8_t>(2), tile, arguments, slot);
    } else {
      find_winners(tile, input_.read(arguments.input(1), tile, arguments, slot), nullptr, winners);
    }
    const StoreMode mode = mode_of(grad_input_, grad_input, tile);
    largest = std::max(largest, gather_.run(tile, gradients.as<const float>(), winners, grad_input.as<float>(), mode,
                                            arguments, slot));
    if (largest >= pooling_.window_taps()) pooling_.check_indices(arguments.inputs[2], indices_);
    grad_input_.write_back(grad_input, arguments.output(), tile);
    return true;
  }

  const Machine& machine_;
  const PoolKernels& kernels_;
  Pooling pooling_;
  DType dtype_;
  PoolPass pass_;
  /// Whether kernels take the tensors' own type.
  bool typed_;
  const WindowKernels& windows_;
  bool fetches_;
  bool streams_;
  PoolTiling tiling_;
  ScratchLayout scratch_;
  PoolOperand per_window_;
  PoolOperand input_;
  PoolOperand grad_input_;
  /// Each window's winners, or its share of an average's gradient.
  PoolOperand prepared_;
  TensorSpec indices_;
  PoolGather gather_;
  /// For indices of places: what starts over if one is not where the forward op would have put it.
  std::unique_ptr<Plan> unpool_;
};

constexpr Index most_numbers = std::numeric_limits<std::int32_t>::max();

}  // namespace

Planned plan_pool(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const Pooling pooling = pooling_of_op(problem.op, problem.inputs[0].shape);
  if (pooling.returns_indices && pooling.indices == PoolIndices::places && pooling.input_pixels() > most_numbers) {
    return "it numbers an image's pixels in 32 bits";
  }
  return std::make_unique<PoolPlan>(pooling, PoolPass::forward, problem, machine);
}

Planned plan_pool_backward(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const Pooling pooling = pooling_of_op(problem.op, problem.outputs[0].shape);
  const bool indexed = pooling.takes_max && problem.inputs[2].defined();
  if (indexed && pooling.indices == PoolIndices::places) {
    // Each tap costs a step for a vector of channels, where scattering costs one for each channel.
    const TensorSpec& indices = problem.inputs[2];
    if (indices.shape[1] < line_floats || pooling.window_taps() > line_floats || indices.strides[1] != 1 ||
        problem.outputs[0].strides[1] != 1 || pooling.input_pixels() > most_numbers) {
      return "it takes indices of places only for small windows over many adjacent channels";
    }
    return std::make_unique<PoolPlan>(pooling, PoolPass::gather, problem, machine);
  }
  // Scattering reads indices where they lie, and only those of windows that touch the input.
  const bool dilated = std::ranges::any_of(pooling.axes, [](const PoolAxis& axis) { return axis.dilation > 1; });
  const bool awkward_indices =
      indexed && (dilated || problem.inputs[2].shape[1] == 1 || problem.inputs[2].strides[1] != 1);
  PoolPass pass = awkward_indices || windows_overlap(pooling.axes) ? PoolPass::gather : PoolPass::scatter;
  if (pooling.takes_max && !indexed) {
    Index reach = 1;
    for (const PoolAxis& axis : pooling.axes)
      reach = reach > 1 ? reach * axis.input : std::min(axis.span(), axis.input);
    if (reach > most_numbers) return "it numbers the pixels that a window spans in 32 bits";
    if (pass == PoolPass::gather) pass = PoolPass::search_and_gather;
  }
  return std::make_unique<PoolPlan>(pooling, pass, problem, machine);
}

}  // namespace ranvier::detail::cpu
