// Max and average pooling, sliding and adaptive, and their gradients.
#include "ops/pool.hpp"

#include <algorithm>
#include <ranvier/ops/reduce.hpp>

#include "gpu/plans/pixels.hpp"

namespace ranvier::detail::gpu {
namespace {

/// What a compact index can count.
constexpr Index taps_in_a_byte = 256;
/// Each has a plane of scratch.
constexpr Index scattering_groups_per_unit = 4;

/// As pool_windows.cl takes it.
Dims pool_axis(const Pooling& pooling, std::size_t number) {
  const PoolAxis& axis = pooling.axes[number];
  return {axis.input,    axis.output,  axis.kernel,      axis.stride,
          axis.dilation, axis.padding, axis.padding_end, Index{axis.uneven}};
}

Dims parts_of_windows(const Recipe& recipe, const Pooling& pooling, const Operand& input, const Operand& output) {
  Dims box;
  for (const PoolAxis& axis : pooling.axes) box.push_back(std::min(axis.kernel, axis.input));
  const PoolAxis& width = pooling.axes[2];
  return parts_of_gather(recipe, input, output, box, width.output == 1 ? width.input : width.stride);
}

bool is_global_window(const PoolAxis& axis) {
  return axis.output == 1 && axis.kernel == axis.input && axis.dilation == 1 && axis.padding == 0;
}

Declined plan_average_pool(Recipe& recipe, const Call& call) {
  const Pooling pooling = pooling_of_op(call.op, call.inputs[0].shape());
  const Operand input = as_volume(call.inputs[0]);
  const Operand output = as_volume(call.outputs[0]);
  if (std::ranges::all_of(pooling.axes, is_global_window)) {
    recipe.call(Mean{.axes = {2, 3, 4}, .keep_dims = true}, {input}, {output});
    return accepted;
  }
  const Dims parts = parts_of_windows(recipe, pooling, input, output);
  const bool whole = element_count(parts) == 1;
  const Operand partial = whole ? output : temporary_parts(recipe, input, output, parts, DType::f32);
  const PixelWalk walk(partial);
  recipe.launch({"pool.cl", "average_pool"}, walk.grid(),
                {in(input), out(partial), walk.sizes(), pool_axis(pooling, 0), pool_axis(pooling, 1),
                 pool_axis(pooling, 2), parts, pooling.counts_padding});
  if (!whole) sum_parts(recipe, partial, parts, output);
  return accepted;
}

/// Values, and maybe an index for each.
struct PoolMaxima {
  Operand values;
  Operand indices{};
};

/// The maxima of a window's parts are pooled in turn, so the input may have indices too, with the same strides.
void add_max_pool(Recipe& recipe, Pooling pooling, const PoolMaxima& input, const PoolMaxima& output) {
  const bool compact = output.indices.dtype() == DType::u8;
  const Dims parts = compact ? Dims{1, 1, 1} : parts_of_windows(recipe, pooling, input.values, output.values);
  const bool whole = element_count(parts) == 1;
  const auto partial_of = [&](const Operand& result) {
    return whole || !result.defined() ? result : temporary_parts(recipe, input.values, result, parts, result.dtype());
  };
  const PoolMaxima partial{partial_of(output.values), partial_of(output.indices)};
  const PixelWalk walk(partial.values);
  recipe.launch({"pool.cl", "max_pool"}, walk.grid(),
                {in(input.values), in(input.indices), out(partial.values), out(partial.indices), walk.sizes(),
                 pool_axis(pooling, 0), pool_axis(pooling, 1), pool_axis(pooling, 2), parts});
  if (whole) return;
  for (int i = 0; i < 3; ++i) {
    PoolAxis& axis = pooling.axes[static_cast<std::size_t>(i)];
    axis = {.input = axis.output * parts[i], .output = axis.output, .kernel = parts[i], .stride = parts[i]};
  }
  add_max_pool(recipe, pooling, partial, output);
}

Declined plan_max_pool(Recipe& recipe, const Call& call) {
  add_max_pool(recipe, pooling_of_op(call.op, call.inputs[0].shape()), {as_volume(call.inputs[0])},
               {as_volume(call.outputs[0]), as_volume(call.output(1))});
  return accepted;
}

void add_index_check(Recipe& recipe, const Pooling& pooling, const Operand& indices, const Operand& strays) {
  const PixelWalk walk(indices);
  recipe.launch({"pool_backward.cl", "check_pool_indices"}, walk.grid(),
                {in(indices), out(strays), walk.sizes(), pool_axis(pooling, 0), pool_axis(pooling, 1),
                 pool_axis(pooling, 2), pooling.valid_indices().end,
                 fault(pooling.indices == PoolIndices::taps
                           ? "element {} of indices is {}, but must be a tap from 0 to {}"
                           : "element {} of indices is {}, but must be -1 or a place from 0 to {}")});
}

Declined plan_pool_backward(Recipe& recipe, const Call& call) {
  const Pooling pooling = pooling_of_op(call.op, call.inputs[1].shape());
  const Operand grad_output = as_volume(call.inputs[0]);
  const Operand grad_input = as_volume(call.outputs[0]);
  const bool indexed = pooling.takes_max && call.inputs[2].defined();
  Operand indices;
  Operand strays;
  if (indexed) {
    indices = as_volume(call.inputs[2]);
    if (indices.dtype() != DType::u8) strays = recipe.temporary(DType::i32, {indices.size(0), indices.size(1)});
  } else if (pooling.takes_max) {
    indices = recipe.temporary_like(grad_output, pooling.window_taps() <= taps_in_a_byte ? DType::u8 : DType::i64);
    add_max_pool(recipe, pooling, {as_volume(call.inputs[1])},
                 {recipe.temporary_like(grad_output, grad_output.dtype()), indices});
  }
  const PixelWalk walk(grad_input);
  recipe.launch({"pool_backward.cl", "gather_windows"}, walk.grid(),
                {in(grad_output), in(indices), out(grad_input), out(strays), walk.sizes(), pool_axis(pooling, 0),
                 pool_axis(pooling, 1), pool_axis(pooling, 2), pooling.counts_padding});
  if (indexed) add_index_check(recipe, pooling, indices, strays);
  if (!strays.defined()) return accepted;
  const Index groups = std::min(strays.count(), recipe.target().facts.compute_units * scattering_groups_per_unit);
  const Operand sums = recipe.temporary(DType::f32, {groups, pooling.input_pixels()});
  recipe.launch({"pool_backward.cl", "scatter_strays"}, {groups},
                {in(grad_output), in(indices), in(strays), out(sums), out(grad_input), grad_output.shape(),
                 grad_input.shape(), shared(most_threads, "long"), shared(most_threads)});
  return accepted;
}

}  // namespace

std::span<const Planner> pool_planners() {
  static constexpr Planner planners[] = {{"max_pool", "windows", plan_max_pool},
                                         {"adaptive_max_pool", "windows", plan_max_pool},
                                         {"avg_pool", "windows", plan_average_pool},
                                         {"adaptive_avg_pool", "windows", plan_average_pool},
                                         {"max_pool_backward", "gather", plan_pool_backward},
                                         {"adaptive_max_pool_backward", "gather", plan_pool_backward},
                                         {"avg_pool_backward", "gather", plan_pool_backward},
                                         {"adaptive_avg_pool_backward", "gather", plan_pool_backward}};
  return planners;
}

}  // namespace ranvier::detail::gpu
