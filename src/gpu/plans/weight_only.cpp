// Dense layers with 8-bit and 4-bit weights, and the ops that make and expand such weights.
#include <algorithm>
#include <bit>
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/weight_only.hpp>

#include "gpu/plans/recipe.hpp"
#include "ops/weight_format.hpp"

namespace ranvier::detail::gpu {
namespace weight_only {
namespace {

// As in the kernels.
enum class ZeroPoints { none, one, per_group };
constexpr Index rows_in_block = 4;
constexpr Index lanes_for_feature = 32;
constexpr Index weights_in_load = 8;

/// Beyond this, a tiled product of floats makes up for writing them.
constexpr Index most_direct_rows = 16;
/// 64 MB of f32 weights at a time.
constexpr Index slab_floats = Index{1} << 24;

/// A scale or a zero point as [rows,groups], or with one column for all groups.
Operand by_row_and_group(const Operand& part, Index rows) {
  return part.as_strided({rows, part.rank() == 2 ? part.size(1) : 1},
                         {part.rank() > 0 ? part.stride(0) : 0, part.rank() == 2 ? part.stride(1) : 0});
}

/// The arguments that describe some rows of a weight. An absent zero point is not worth a kernel of its own, so the
/// values stand in for it.
std::vector<Argument> weight_arguments(const WeightFormat& format, std::span<const Operand> parts, Range rows) {
  const Operand& values = parts[0];
  const Operand& zero_point = parts[2];
  const auto some_of = [&](const Operand& part) {
    return by_row_and_group(part, values.size(0)).slice(0, rows.begin, rows.end);
  };
  const ZeroPoints zero_points = !zero_point.defined()    ? ZeroPoints::none
                                 : zero_point.rank() == 0 ? ZeroPoints::one
                                                          : ZeroPoints::per_group;
  return {in(some_of(values).bits()),
          in(some_of(parts[1])),
          in(some_of(zero_point.defined() ? zero_point : values).bits()),
          format.bits,
          values.dtype() == DType::i8 ? Index{1} << (format.bits - 1) : 0,
          static_cast<Index>(zero_points),
          format.depth,
          format.span()};
}

void dequantize_rows(Recipe& recipe, const WeightFormat& format, std::span<const Operand> parts, Range rows,
                     const Operand& output) {
  std::vector<Argument> arguments = weight_arguments(format, parts, rows);
  arguments.insert(arguments.end(), {out(output), output.count()});
  recipe.launch({"quantized_weight.cl", "dequantize_weight"}, Grid::covering(output.count()), arguments);
}

Declined plan_dequantize(Recipe& recipe, const Call& call) {
  const Operand& output = call.outputs[0];
  const auto format = WeightFormat::of(call.options<DequantizeWeight>(), output.size(1));
  dequantize_rows(recipe, format, call.inputs, {0, output.size(0)}, output);
  return accepted;
}

double highest_level(Index bits, bool symmetric) { return (1 << (symmetric ? bits - 1 : bits)) - 1; }

/// Writes the scales, and returns the zero points as floats.
Operand find_scales(Recipe& recipe, const WeightFormat& format, bool symmetric, const Operand& x,
                    const Operand& scale) {
  constexpr Index values_per_lane = 4;
  const Operand zeros = recipe.temporary(DType::f32, scale.shape());
  const auto wanted = static_cast<std::size_t>(ceil_div(format.span(), values_per_lane));
  const auto lanes = static_cast<Index>(std::bit_ceil(std::min<std::size_t>(wanted, most_threads)));
  recipe.launch(
      {"quantize_weight.cl", "find_scales"}, {ceil_div(scale.count(), most_threads / lanes)},
      {in(x), format.depth, format.span(), format.groups(), scale.count(), highest_level(format.bits, symmetric),
       symmetric, out(scale), out(zeros), lanes, shared(most_threads)});
  return zeros;
}

Declined plan_quantize(Recipe& recipe, const Call& call) {
  const auto& options = call.options<QuantizeWeight>();
  const Operand& x = call.inputs[0];
  const Operand& scale = call.outputs[1];
  const auto format = WeightFormat::of(options, x.size(1));
  const Operand zeros = find_scales(recipe, format, options.symmetric, x, scale);
  const Index zero_bytes = options.symmetric ? 0 : format.bytes(format.groups());
  const Index width = std::max(format.row_bytes(), zero_bytes);
  const Index count = x.size(0) * width;
  recipe.launch({"quantize_weight.cl", "pack_weight"}, Grid::covering(std::max<Index>(count, 1)),
                {in(x), format.depth, format.span(), format.groups(), count,
                 highest_level(format.bits, options.symmetric), options.symmetric, in(scale), in(zeros), format.bits,
                 width, zero_bytes, out(call.outputs[0].bits()), out(call.outputs[2].padded(2).bits())});
  return accepted;
}

/// The rows of `x` as aligned f32 that end in zeros, after any rounding to 8 bits.
Operand widened(Recipe& recipe, const WeightFormat& format, const Operand& x, bool rounds) {
  const Operand wide = recipe.temporary(DType::f32, {x.size(0), round_up(format.depth, weights_in_load)});
  const Operand scale = recipe.temporary(DType::f32, {x.size(0), rounds ? format.groups() : 0});
  if (rounds) find_scales(recipe, {8, format.group_size, format.depth}, true, x, scale);
  recipe.launch({"quantize_weight.cl", "widen_input"}, Grid::covering(wide.count()),
                {in(x), format.depth, format.span(), rounds, in(scale), out(wide), wide.size(1), wide.count()});
  return wide.slice(1, 0, format.depth);
}

/// `x` is from `widened`.
void multiply_few_rows(Recipe& recipe, const WeightFormat& format, const Call& call, const Operand& x,
                       const Operand& y) {
  const Operand& bias = call.inputs[4];
  const Index features = y.size(1);
  std::vector<Argument> arguments = weight_arguments(format, call.inputs.subspan(1), {0, features});
  arguments.insert(arguments.end(), {in(x), in(bias.defined() ? bias : y.select(0, 0)), bias.defined(), out(y),
                                     y.size(0), features, shared(rows_in_block * most_threads)});
  const Index groups = ceil_div(y.size(0), rows_in_block) * ceil_div(features, most_threads / lanes_for_feature);
  recipe.launch({"weight_only.cl", "weight_only_rows"}, {groups}, arguments);
}

void multiply_by_slabs(Recipe& recipe, const WeightFormat& format, const Call& call, const Operand& x,
                       const Operand& y) {
  const Index features = y.size(1);
  const Index slab_rows = std::clamp<Index>(slab_floats / std::max<Index>(format.depth, 1), 1, features);
  const Operand slab = recipe.temporary(DType::f32, {slab_rows, format.depth});
  for (Index block = 0; block < ceil_div(features, slab_rows); ++block) {
    const Range rows = block_of(features, slab_rows, block);
    const Operand weight = slab.slice(0, 0, rows.size());
    dequantize_rows(recipe, format, call.inputs.subspan(1), rows, weight);
    recipe.call(Linear{y.dtype()}, {x, weight, call.inputs[4].slice(0, rows.begin, rows.end)},
                {y.slice(1, rows.begin, rows.end)});
  }
}

Declined plan_linear(Recipe& recipe, const Call& call) {
  const auto& options = call.options<WeightOnlyLinear>();
  const Operand& output = call.outputs[0];
  const auto format = WeightFormat::of(options, call.inputs[0].size(-1));
  const Dims shape{output.count() / output.size(-1), output.size(-1)};
  const bool few = shape[0] <= most_direct_rows && (format.groups() <= 1 || format.span() % weights_in_load == 0);

  Operand x = recipe.reshaped(call.inputs[0], {shape[0], format.depth});
  if (few || options.quantize_input) x = widened(recipe, format, x, options.quantize_input);
  const std::optional<Operand> in_place = output.view(shape);
  const Operand y = in_place ? *in_place : recipe.temporary(output.dtype(), shape);
  (few ? multiply_few_rows : multiply_by_slabs)(recipe, format, call, x, y);
  if (!in_place) recipe.copy(recipe.reshaped(y, output.shape()), output);
  return accepted;
}

}  // namespace
}  // namespace weight_only

std::span<const Planner> weight_only_planners() {
  static constexpr Planner planners[] = {{"dequantize_weight", "dequantize", weight_only::plan_dequantize},
                                         {"quantize_weight", "quantize", weight_only::plan_quantize},
                                         {"weight_only_linear", "weight_only", weight_only::plan_linear}};
  return planners;
}

}  // namespace ranvier::detail::gpu
