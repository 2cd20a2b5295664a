// A chain of element-wise ops becomes the epilogue of the op before it, and so makes no pass over memory of its own.
#include <algorithm>
#include <ranvier/ops/elementwise.hpp>

#include "base/element.hpp"
#include "core/bound_op.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/patterns.hpp"
#include "graph/tracer.hpp"

namespace ranvier::detail {
namespace {

constexpr std::size_t longest_epilogue = 8;

/// The inputs of an element-wise op that may be the running result, the latest first; none if it cannot be a step.
/// The whole chain will run where `last` stands.
std::vector<ValueId> running_inputs(const Analysis& graph, const Node& node, const Node& last) {
  const Op& op = node.as<Call>()->op;
  const TensorSpec& result = graph.ir().spec(node.outputs[0]);
  const std::ptrdiff_t taken = takes_operand(op) ? 2 : 1;
  if (record_of(op).traits.fusion != Fusion::elementwise || !is_floating(result.dtype) ||
      std::ssize(node.inputs) - std::ranges::count(node.inputs, no_value) != taken) {
    return {};
  }
  std::vector<ValueId> inputs{node.inputs[0]};
  if (is<Add>(op) || is<Multiply>(op) || is<Minimum>(op) || is<Maximum>(op)) inputs.push_back(node.inputs[1]);
  std::ranges::sort(inputs, std::greater());
  std::erase_if(inputs, [&](ValueId input) {
    const Node* from = call_movable_to(graph, input, last);
    const TensorSpec& spec = graph.ir().spec(input);
    return !from || !has_one_use(graph, *from) || spec.dtype != result.dtype ||
           !std::ranges::equal(spec.shape, result.shape, [](Index own, Index whole) { return own != 1 || whole == 1; });
  });
  return inputs;
}

/// The head of a chain that ends in `node`, then its steps. An element-wise head is as far back as can be.
std::vector<const Node*> chain_to(const Analysis& graph, const Node& node, const Node& last, Fusion head,
                                  std::size_t room) {
  const bool can_be_head = record_of(node.as<Call>()->op).traits.fusion == head && node.outputs.size() == 1;
  for (const ValueId input : room > 0 ? running_inputs(graph, node, last) : std::vector<ValueId>()) {
    std::vector<const Node*> chain = chain_to(graph, graph.ir().producer(input), last, head, room - 1);
    if (chain.empty()) continue;
    chain.push_back(&node);
    return chain;
  }
  return can_be_head ? std::vector{&node} : std::vector<const Node*>();
}

void fuse(Ir& ir, Fusion head) {
  rewrite(ir, [&](const Analysis& graph, const Node& node) -> std::optional<Replacement> {
    if (node.outputs.size() != 1 || !standing_call(graph, node.outputs[0])) return std::nullopt;
    const std::vector<const Node*> chain = chain_to(graph, node, node, head, longest_epilogue);
    if (chain.size() < 2) return std::nullopt;
    Call fused = *chain[0]->as<Call>();
    std::vector<ValueId> inputs = chain[0]->inputs;
    for (std::size_t i = 1; i < chain.size(); ++i) {
      const Node& step = *chain[i];
      fused.epilogue.push_back(step.as<Call>()->op);
      if (takes_operand(fused.epilogue.back()))
        inputs.push_back(step.inputs[step.inputs[0] == chain[i - 1]->outputs[0] ? 1 : 0]);
    }
    return Replacement{inputs, [fused](TensorList in) { return current_tracer().record_call(fused, in); },
                       chain[0]->label};
  });
}

}  // namespace

void fuse_epilogues(Ir& ir) { fuse(ir, Fusion::takes_epilogue); }
void fuse_elementwise(Ir& ir) { fuse(ir, Fusion::elementwise); }

}  // namespace ranvier::detail
