// Random fills and dropout, with the CPU's streams of numbers.
#include "ops/random.hpp"

#include <cmath>

#include "gpu/plans/stream.hpp"

namespace ranvier::detail::gpu {
namespace {

/// As in random.cl.
struct Draw {
  enum class Kind { uniform, normal, dropout };
  Kind kind;
  double offset = 0;
  double factor = 1;
  double limit = 0;
};

/// The state is the last input, after any that is read.
Declined add_draw(Recipe& recipe, const Call& call, const Draw& draw) {
  Operand x = call.inputs.size() > 1 ? call.inputs[0] : Operand();
  Operand y = call.outputs[0];
  Operand places = y.as_strided(y.shape(), strides_for(y.shape()));
  const Streaming streaming(recipe, bytes_of(y.dtype()));
  streaming.align({&y, &x, &places});
  recipe.launch(streaming.kernel("random.cl", "draw"), Grid::covering(streaming.runs(y)),
                {streaming.in(x), streaming.out(y), in(call.inputs.back()), places.strides(), y.shape(), y.count(),
                 streaming.mode(static_cast<Index>(draw.kind)), draw.offset, draw.factor, draw.limit});
  return accepted;
}

Declined plan_uniform(Recipe& recipe, const Call& call) {
  const auto& options = call.options<Uniform>();
  return add_draw(recipe, call,
                  {Draw::Kind::uniform, options.low, options.high - options.low, greatest_uniform_value(options)});
}

Declined plan_normal(Recipe& recipe, const Call& call) {
  const auto& options = call.options<Normal>();
  return add_draw(recipe, call, {Draw::Kind::normal, options.mean, options.deviation});
}

Draw dropout_draw(const Dropout& options) {
  const double least_kept = std::ldexp(std::ceil(std::ldexp(options.probability, fraction_bits)), -fraction_bits);
  return {Draw::Kind::dropout, 0, dropout_factor(options), least_kept};
}

Declined plan_dropout(Recipe& recipe, const Call& call) {
  return add_draw(recipe, call, dropout_draw(call.options<Dropout>()));
}

Declined plan_dropout_backward(Recipe& recipe, const Call& call) {
  return add_draw(recipe, call, dropout_draw(call.options<DropoutBackward>().forward));
}

Declined plan_advance_random_state(Recipe& recipe, const Call& call) {
  recipe.launch(Streaming(recipe, bytes_of(DType::i64)).kernel("random.cl", "advance_state"), {.threads = 1},
                {out(call.inputs[0]), out(call.outputs[0])});
  return accepted;
}

}  // namespace

std::span<const Planner> random_planners() {
  static constexpr Planner planners[] = {
      {"advance_random_state", "counter", plan_advance_random_state},
      {"dropout", "philox", plan_dropout},
      {"dropout_backward", "philox", plan_dropout_backward},
      {"normal", "philox", plan_normal},
      {"uniform", "philox", plan_uniform},
  };
  return planners;
}

}  // namespace ranvier::detail::gpu
