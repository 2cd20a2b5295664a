// Element-wise ops, alone and in chains, as stages.
#include "gpu/plans/chain.hpp"

#include <algorithm>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/reduce.hpp>
#include <utility>

#include "gpu/plans/stages.hpp"
#include "ops/pointwise.hpp"

namespace ranvier::detail::gpu {
namespace {

Operand as_prelu_weight(const Operand& weight, int rank) {
  return {aligned_prelu_weight(weight.spec, rank), weight.place};
}

/// An input after the first, as NumPy's rule must see it to broadcast it to an output of this rank.
Operand broadcastable(const Op& op, const Operand& operand, int rank) {
  if (!operand.defined()) return {};
  if (operand.count() == 1) return operand.as_strided({}, {});
  if (op.name() == "prelu") return as_prelu_weight(operand, rank);
  if (op.name() != "quantize" && op.name() != "dequantize") return operand;
  return operand.padded(rank - checked_axis(std::get<std::int64_t>(op.get("axis")), rank), 1);
}

Stage stage_of(const Op& op, const Operand& first, std::span<const Operand> others, int rank) {
  Stage stage{.formula = find_formula(op.name()), .inputs = {first}, .rounds = op.name() == "cast"};
  for (std::size_t i = 0; i < others.size(); ++i) stage.inputs[i + 1] = broadcastable(op, others[i], rank);
  if (stage.formula->numbers) stage.numbers = stage.formula->numbers(op);
  return stage;
}

Declined plan_one_link(Recipe& recipe, const Call& call) {
  return add_chain(recipe,
                   {.links = {{&call.op, {call.inputs.begin(), call.inputs.end()}}}, .output = call.outputs[0]});
}

Declined plan_weighted_sum(Recipe& recipe, const Call& call) {
  const std::vector<double>& weights = call.options<WeightedSum>().weights;
  std::vector<Stage> stages;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    stages.push_back({find_formula(i == 0 ? "first term" : "next term"), {}, {weights.empty() ? 1 : weights[i]}});
    stages.back().inputs[i == 0 ? 0 : 1] = call.inputs[i];
  }
  add_stages(recipe, stages, call.outputs[0]);
  return accepted;
}

Declined plan_prelu_backward(Recipe& recipe, const Call& call) {
  const Operand& dy = call.inputs[0];
  const Operand& x = call.inputs[1];
  const Operand slopes = as_prelu_weight(call.outputs[1], x.rank()).padded(x.rank());
  Sum sum{.keep_dims = true, .output_dtype = slopes.dtype()};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (slopes.size(axis) != x.size(axis)) sum.axes.push_back(axis);
  }
  const Operand terms = sum.axes.empty() ? slopes : recipe.temporary_like(x, DType::f32);
  add_stage(recipe, {find_formula("prelu's terms"), {dy, x}}, terms);
  if (!sum.axes.empty()) recipe.call(sum, {terms}, {slopes});
  // Last, since dx may be dy or x.
  add_stage(recipe, {find_formula("prelu's dx"), {dy, x, as_prelu_weight(call.inputs[2], x.rank())}}, call.outputs[0]);
  return accepted;
}

}  // namespace

bool can_be_in_chain(const Op& op, std::span<const Operand> inputs) {
  return find_formula(op.name()) != nullptr && std::ranges::count(inputs, DType::f64, &Operand::dtype) == 0;
}

Declined add_chain(Recipe& recipe, const Chain& chain) {
  if (chain.output.count() == 0) return accepted;
  std::vector<Stage> stages;
  // It is spent by the first stage.
  Operand start = chain.start;
  for (const Chain::Link& link : chain.links) {
    if (!can_be_in_chain(*link.op, link.operands)) return "a step has no formula";
    std::span<const Operand> operands = link.operands;
    if (stages.empty() && !start.defined()) start = std::exchange(operands, operands.subspan(1))[0];
    stages.push_back(stage_of(*link.op, std::exchange(start, {}), operands, chain.output.rank()));
  }
  if (chain.accumulate) stages.push_back({find_formula("add"), {start, chain.output}});
  if (stages.empty()) {
    recipe.copy(start, chain.output);
  } else {
    add_stages(recipe, stages, chain.output);
  }
  return accepted;
}

std::span<const Planner> elementwise_planners() {
  static const auto* const planners = [] {
    auto* list = new std::vector<Planner>{{"prelu_backward", "chains and sum", plan_prelu_backward},
                                          {"weighted_sum", "chain", plan_weighted_sum}};
    for (const Formula& formula : formulas()) {
      // A copy on its own moves bits.
      const bool is_op = std::ranges::binary_search(op_names(), formula.name);
      if (is_op && formula.name != "copy") list->push_back({formula.name, "chain", plan_one_link});
    }
    return list;
  }();
  return *planners;
}

}  // namespace ranvier::detail::gpu
