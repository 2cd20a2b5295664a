// Max and average pooling, forward and backward.
#include <limits>

#include "cpu/plans/pool_tiling.hpp"

namespace ranvier::detail::cpu {
namespace {

using Role = PoolOperand::Role;

enum class Pooling { max, average_with_padding, average_without_padding };

Pooling pooling_of(const AvgPool& options) {
  return options.count_padding ? Pooling::average_with_padding : Pooling::average_without_padding;
}

/// Splits a tile into rows of windows that the padding clips alike, in order, and calls `visit(row, window, tap)` with
/// the place of each row's first window and of that window's first tap.
template <class Visit>
void for_each_window_row(const PoolAxes& axes, const PoolTile& tile, Pooling pooling, const Visit& visit) {
  WindowRow row{.channels = tile.channels.size()};
  Extent window{};
  Extent tap{};
  Extent counted{};
  const auto clip = [&](int i) {
    const Range taps = axes[i].taps_inside(window[i]);
    row.taps[i] = taps.size();
    tap[i] = axes[i].start(window[i]) + taps.begin * axes[i].dilation;
    counted[i] = pooling == Pooling::average_with_padding ? axes[i].padded_taps(window[i]) : taps.size();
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
        row.windows = row.taps[2] == across.kernel ? whole_end - window[2] : 1;
        row.divisor = static_cast<float>(counted[0] * counted[1] * counted[2]);
        visit(row, window, tap);
      }
    }
  }
}

bool misses_input(const WindowRow& row) { return row.taps[0] == 0 || row.taps[1] == 0 || row.taps[2] == 0; }

void fill_with_zeros(const Pixels<float>& pixels, const PixelBox& box, Index channels) {
  const Index run = pixels.strides[2] == channels ? box[2].size() : 1;
  for (Index depth = box[0].begin; depth < box[0].end; ++depth) {
    for (Index height = box[1].begin; height < box[1].end; ++height) {
      for (Index width = box[2].begin; width < box[2].end; width += run) {
        std::fill_n(pixels.at({depth, height, width}), run * channels, 0.0F);
      }
    }
  }
}

/// Either direction, tile by tile. `input` is null if the op does not read it, and `grad_input` going forward.
class PoolPlan : public Plan {
 public:
  PoolPlan(const PoolTiling& tiling, Pooling pooling, const TensorSpec& per_window, const TensorSpec* input,
           const TensorSpec* grad_input, const Machine& machine)
      : machine_(machine),
        kernels_(pool_kernels(machine.isa)),
        pooling_(pooling),
        backward_(grad_input != nullptr),
        tiling_(tiling),
        per_window_(tiling_, per_window, Role::per_window, scratch_, machine) {
    if (input) input_ = PoolOperand(tiling_, *input, Role::input, scratch_, machine);
    if (grad_input) grad_input_ = PoolOperand(tiling_, *grad_input, Role::grad_input, scratch_, machine);
  }

  void run(const Arguments& arguments) const override {
    const TileTasks& tasks = tiling_.tasks();
    machine_.pool.parallel_for(tasks.count(), [&](Index task, int worker) {
      const Range tiles = tasks.tiles_of(task);
      for (Index number = tiles.begin; number < tiles.end; ++number) {
        if (backward_) {
          run_backward(arguments, tiling_.tile(number), tasks.slot_of(task, worker));
        } else {
          run_forward(arguments, tiling_.tile(number), tasks.slot_of(task, worker));
        }
      }
    });
  }
  std::string kernel() const override { return scratch_.bytes() > 0 ? "pool_windows_staged" : "pool_windows"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  void run_forward(const Arguments& arguments, const PoolTile& tile, int slot) const {
    const PoolAxes& axes = tiling_.axes();
    const Pixels<const float> input = input_.read(arguments.input(0), tile, arguments, slot);
    const Pixels<float> output = per_window_.target(arguments.output(), tile, arguments, slot);
    const auto pool = pooling_ == Pooling::max ? kernels_.max : kernels_.average;
    const float of_nothing = pooling_ == Pooling::max ? -std::numeric_limits<float>::infinity() : 0;
    for_each_window_row(axes, tile, pooling_, [&](const WindowRow& row, const Extent& window, const Extent& tap) {
      const PerWindow<float> results{output.at(window), output.strides[2]};
      if (!misses_input(row)) return pool(row, input.taps(tap, axes), results);
      for (Index i = 0; i < row.windows; ++i) std::fill_n(results.data + i * results.stride, row.channels, of_nothing);
    });
    per_window_.write_back(output, arguments.output(), tile);
  }

  void run_backward(const Arguments& arguments, const PoolTile& tile, int slot) const {
    const PoolAxes& axes = tiling_.axes();
    const bool is_max = pooling_ == Pooling::max;
    const bool accumulate = tiling_.windows_overlap();
    const Pixels<const float> grad_output = per_window_.read(arguments.input(0), tile, arguments, slot);
    const auto input = is_max ? input_.read(arguments.input(1), tile, arguments, slot) : Pixels<const float>{};
    const Pixels<float> grad_input = grad_input_.target(arguments.output(), tile, arguments, slot);
    if (!tiling_.covers_once(tile)) fill_with_zeros(grad_input, tile.inputs, tile.channels.size());
    for_each_window_row(axes, tile, pooling_, [&](WindowRow& row, const Extent& window, const Extent& tap) {
      if (misses_input(row)) return;
      row.accumulate = accumulate;
      const PerWindow<const float> gradients{grad_output.at(window), grad_output.strides[2]};
      if (is_max) {
        kernels_.max_backward(row, gradients, input.taps(tap, axes), grad_input.taps(tap, axes));
      } else {
        kernels_.average_backward(row, gradients, grad_input.taps(tap, axes));
      }
    });
    grad_input_.write_back(grad_input, arguments.output(), tile);
  }

  const Machine& machine_;
  const PoolKernels& kernels_;
  Pooling pooling_;
  bool backward_;
  PoolTiling tiling_;
  ScratchLayout scratch_;
  PoolOperand per_window_;
  PoolOperand input_;
  PoolOperand grad_input_;
};

/// A global average of contiguous planes, or its gradient, which needs no transposing.
class PlanesPlan : public Plan {
 public:
  PlanesPlan(Index planes, Index pixels, bool backward, const Machine& machine)
      : machine_(machine), pixels_(pixels), backward_(backward), tasks_(planes, pixels, machine) {}

  void run(const Arguments& arguments) const override {
    const PoolKernels& kernels = pool_kernels(machine_.isa);
    machine_.pool.parallel_for(tasks_.count(), [&](Index task, int /*worker*/) {
      const Range planes = tasks_.tiles_of(task);
      const float* from = arguments.input(0);
      float* to = arguments.output();
      if (backward_) {
        kernels.average_planes_backward(from + planes.begin, to + planes.begin * pixels_, planes.size(), pixels_);
      } else {
        kernels.average_planes(from + planes.begin * pixels_, to + planes.begin, planes.size(), pixels_);
      }
    });
  }
  std::string kernel() const override { return "pool_planes"; }

 private:
  const Machine& machine_;
  Index pixels_;
  bool backward_;
  TileTasks tasks_;
};

constexpr const char* only_f32 = "it has kernels for f32 only";

Planned plan_forward(const PoolAxes& axes, Pooling pooling, const Problem& problem, const Machine& machine) {
  if (!all_f32(problem)) return only_f32;
  const TensorSpec& input = problem.inputs[0];
  const TensorSpec& output = problem.outputs[0];
  const PoolTiling tiling(axes, {&input, &output}, false, machine);
  return std::make_unique<PoolPlan>(tiling, pooling, output, &input, nullptr, machine);
}

Planned plan_planes(const AvgPool& options, const TensorSpec& image, const TensorSpec& pooled, const Problem& problem,
                    const Machine& machine) {
  if (!all_f32(problem)) return only_f32;
  Index pixels = 1;
  const PoolAxes whole_axes = detail::pooling_of(options, image.shape).axes;
  for (const PoolAxis& axis : whole_axes) {
    const bool whole = axis.kernel == axis.input && axis.span() == axis.input;
    if (!whole || axis.padding != 0 || axis.padding_end != 0) return "the window is not the whole image";
    pixels *= axis.input;
  }
  if (!has_layout(image, Layout::contiguous) || !has_layout(pooled, Layout::contiguous)) {
    return "the planes are not contiguous";
  }
  if (pixels < line_floats) return "a plane is shorter than a vector";
  return std::make_unique<PlanesPlan>(element_count(pooled.shape), pixels, is<AvgPoolBackward>(problem.op), machine);
}

}  // namespace

Planned plan_max_pool(const Problem& problem, const Machine& machine) {
  return plan_forward(detail::pooling_of(problem.options<MaxPool>(), problem.inputs[0].shape).axes, Pooling::max, problem, machine);
}

Planned plan_avg_pool(const Problem& problem, const Machine& machine) {
  const auto& options = problem.options<AvgPool>();
  return plan_forward(detail::pooling_of(options, problem.inputs[0].shape).axes, pooling_of(options), problem, machine);
}

Planned plan_max_pool_backward(const Problem& problem, const Machine& machine) {
  if (!all_f32(problem)) return only_f32;
  const TensorSpec& grad_output = problem.inputs[0];
  const TensorSpec& input = problem.inputs[1];
  const TensorSpec& grad_input = problem.outputs[0];
  const PoolAxes axes = detail::pooling_of(problem.options<MaxPoolBackward>().forward, input.shape).axes;
  if (axes[0].kernel * axes[1].kernel * axes[2].kernel > std::numeric_limits<std::int32_t>::max()) {
    return "it numbers a window's taps in 32 bits";
  }
  const PoolTiling tiling(axes, {&grad_output, &input, &grad_input}, true, machine);
  return std::make_unique<PoolPlan>(tiling, Pooling::max, grad_output, &input, &grad_input, machine);
}

Planned plan_avg_pool_backward(const Problem& problem, const Machine& machine) {
  if (!all_f32(problem)) return only_f32;
  const AvgPool& options = problem.options<AvgPoolBackward>().forward;
  const TensorSpec& grad_output = problem.inputs[0];
  const TensorSpec& grad_input = problem.outputs[0];
  const PoolTiling tiling(detail::pooling_of(options, grad_input.shape).axes, {&grad_output, &grad_input}, true, machine);
  return std::make_unique<PoolPlan>(tiling, pooling_of(options), grad_output, nullptr, &grad_input, machine);
}

Planned plan_avg_pool_planes(const Problem& problem, const Machine& machine) {
  return plan_planes(problem.options<AvgPool>(), problem.inputs[0], problem.outputs[0], problem, machine);
}

Planned plan_avg_pool_backward_planes(const Problem& problem, const Machine& machine) {
  const AvgPool& options = problem.options<AvgPoolBackward>().forward;
  return plan_planes(options, problem.outputs[0], problem.inputs[0], problem, machine);
}

}  // namespace ranvier::detail::cpu
