// A batch norm that is being trained takes in the residual and the activation that follow it, and its gradient takes in
// the activation's. That computes the activation's input again, so neither this nor a mask waits for the backward pass.
//
// After a residual the activation's gradient has two readers, and is better left to the epilogue of the op before it.
// Swish stays apart: a norm's gradient would take its slope twice, which costs more than the passes that it saves.
#include <algorithm>
#include <array>
#include <map>
#include <ranvier/ops/activation.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/norm.hpp>

#include "graph/passes/passes.hpp"
#include "graph/passes/patterns.hpp"

namespace ranvier::detail {
namespace {

constexpr std::size_t norm_residual = 5;

bool activates(const BatchNormTraining& options) {
  return options.relu || options.min || options.max || options.hard_swish;
}

bool has_defaults(const HardSwish& options) {
  return options.alpha == HardSwish{}.alpha && options.beta == HardSwish{}.beta;
}

/// The norm that makes this value, unless it has an activation already.
const Node* norm_without_activation(const Analysis& graph, ValueId value) {
  const Node* node = standing_call(graph, value);
  if (!node || !is<BatchNormTraining>(node->as<Call>()->op)) return nullptr;
  return activates(options_at<BatchNormTraining>(*node)) ? nullptr : node;
}

BatchNormTraining with_clip(BatchNormTraining options, const Clip& clip) {
  options.min = clip.min;
  options.max = clip.max;
  return options;
}

bool are_alike(const Ir& ir, ValueId a, ValueId b) {
  return ir.spec(a).dtype == ir.spec(b).dtype && ir.spec(a).shape == ir.spec(b).shape;
}

/// Whether a gradient has all that it takes to compute this value again.
bool can_recompute(const Analysis& graph, const Node& gradient, ValueId value) {
  const Node* norm = norm_without_activation(graph, value);
  if (!norm || norm->inputs[norm_residual] != no_value || norm->inputs[2] == no_value) return false;
  const std::vector<ValueId>& in = gradient.inputs;
  const std::array operands{norm->inputs[0], norm->outputs[1], norm->outputs[2], norm->inputs[1], norm->inputs[2]};
  return operands == std::array{in[1], in[2], in[3], in[4], in[7]} &&
         std::ranges::none_of(operands,
                              [&](ValueId operand) { return graph.changes_between(operand, *norm, gradient); });
}

std::optional<Replacement> with_activation_gradient(const Analysis& graph, const Node& node) {
  if (!standing_call(graph, node.outputs[0]) || !is<BatchNormTrainingBackward>(node.as<Call>()->op))
    return std::nullopt;
  BatchNormTraining options = options_at<BatchNormTrainingBackward>(node).forward;
  if (activates(options) || node.inputs[6] != no_value) return std::nullopt;
  const Node* mask = only_call_of<ReluBackward>(graph, node.inputs[0]);
  if (mask) {
    const Node* relu = call_of<Relu>(graph, mask->inputs[1]);
    if (!can_recompute(graph, node, relu ? relu->inputs[0] : mask->inputs[1])) return std::nullopt;
    options.relu = true;
  } else {
    mask = only_call_of<ClipBackward>(graph, node.inputs[0]);
    if (mask) {
      options = with_clip(options, options_at<ClipBackward>(*mask).forward);
    } else {
      mask = only_call_of<HardSwishBackward>(graph, node.inputs[0]);
      if (!mask || !has_defaults(options_at<HardSwishBackward>(*mask).forward)) return std::nullopt;
      options.hard_swish = true;
    }
    if (!can_recompute(graph, node, mask->inputs[1])) return std::nullopt;
  }
  if (!are_alike(graph.ir(), mask->inputs[0], node.inputs[1])) return std::nullopt;
  std::vector<ValueId> inputs = node.inputs;
  inputs[0] = mask->inputs[0];
  inputs[5] = no_value;
  return Replacement{inputs, [options](TensorList in) { return call(BatchNormTrainingBackward{options}, in); }};
}

/// Has the norm that makes `value` do the work of its reader too, if it can. A norm writes its running statistics, so
/// it is changed where it stands, and can only add what is there by then.
bool absorb_reader(Ir& ir, const Analysis& graph, ValueId value, const Node& reader, ValueId other_input) {
  if (!norm_without_activation(graph, value)) return false;
  Node& norm = ir.nodes[static_cast<std::size_t>(ir.value(value).node)];
  BatchNormTraining options = options_at<BatchNormTraining>(norm);
  const Op& op = reader.as<Call>()->op;
  const bool has_residual = norm.inputs[norm_residual] != no_value;
  if (is<Relu>(op)) {
    options.relu = true;
  } else if (is<Clip>(op) && !has_residual) {
    options = with_clip(options, options_of<Clip>(op));
  } else if (is<HardSwish>(op) && !has_residual && has_defaults(options_of<HardSwish>(op))) {
    options.hard_swish = true;
  } else if (is<Add>(op) && !has_residual && are_alike(ir, value, other_input) &&
             ir.value(other_input).node < ir.value(value).node) {
    norm.inputs[norm_residual] = other_input;
  } else {
    return false;
  }
  std::get<Call>(norm.what).op = options;
  return true;
}

void absorb_readers(Ir& ir) {
  // For the output of each node that was absorbed, the norm's.
  std::map<ValueId, ValueId> absorbed;
  const Analysis graph(ir);
  for (std::size_t n = 0; n < ir.nodes.size(); ++n) {
    const Node& node = ir.nodes[n];
    if (graph.need(n) != Need::data || node.outputs.size() != 1 || !plain_call(graph, node.outputs[0])) continue;
    for (std::size_t i = 0; i < std::min<std::size_t>(node.inputs.size(), 2); ++i) {
      const ValueId input = node.inputs[i];
      if (input == no_value || graph.uses(input) != 1) continue;
      const ValueId made = absorbed.contains(input) ? absorbed[input] : input;
      if (!absorb_reader(ir, graph, made, node, node.inputs.size() == 2 ? node.inputs[1 - i] : no_value)) continue;
      absorbed[node.outputs[0]] = made;
      break;
    }
  }
  rewrite(ir, [&](const Analysis& /*graph*/, const Node& node) -> std::optional<Replacement> {
    if (node.outputs.empty() || !absorbed.contains(node.outputs[0])) return std::nullopt;
    return just(absorbed[node.outputs[0]]);
  });
}

}  // namespace

void fuse_batch_norms(Ir& ir) {
  const auto is_norm = [](const Node& node) { return node.as<Call>() && is<BatchNormTraining>(node.as<Call>()->op); };
  if (std::ranges::none_of(ir.nodes, is_norm)) return;
  rewrite(ir, [](const Analysis& graph, const Node& node) {
    return node.outputs.empty() ? std::nullopt : with_activation_gradient(graph, node);
  });
  absorb_readers(ir);
}

}  // namespace ranvier::detail
