// A dense layer on pixels is followed by a permute that makes its columns the channels, and then, as in ConvNeXt, by a
// scale and a residual. Those go before the permute, where the layer can take them in.
#include <algorithm>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/matmul.hpp>

#include "graph/passes/passes.hpp"
#include "graph/passes/patterns.hpp"

namespace ranvier::detail {
namespace {

constexpr int most_steps = 3;

/// The axes of a permute that moves one axis to another place.
Dims moving_axis(int rank, int from, int to) {
  Dims axes;
  for (int axis = 0; axes.size() < rank;) {
    if (axis == from) ++axis;
    axes.push_back(axes.size() == to ? from : axis++);
  }
  return axes;
}

/// The layer's result, then each step's other operand.
struct Chain {
  std::vector<ValueId> inputs;
  std::vector<Op> steps{};
};

std::optional<Chain> chain_to(const Analysis& graph, ValueId value, int room) {
  const TensorSpec& result = graph.ir().spec(value);
  if (const Node* permute = view_of(graph, value, View::Kind::permute)) {
    const ValueId product = permute->inputs[0];
    const bool dense = only_call_of<Matmul>(graph, product) || only_call_of<Linear>(graph, product);
    if (!dense || permute->as<View>()->dims != moving_axis(result.rank(), result.rank() - 1, 1)) return std::nullopt;
    return Chain{{product}};
  }
  const Node* sum = call_of<Add>(graph, value);
  const Node* step = sum ? sum : call_of<Multiply>(graph, value);
  if (!step || room == 0) return std::nullopt;
  for (const auto& [running, operand] : either_order(*step)) {
    if (graph.uses(running) != 1 || graph.ir().spec(running).dtype != result.dtype ||
        graph.ir().spec(running).rank() != result.rank()) {
      continue;
    }
    if (std::optional<Chain> chain = chain_to(graph, running, room - 1)) {
      chain->inputs.push_back(operand);
      chain->steps.push_back(step->as<Call>()->op);
      return chain;
    }
  }
  return std::nullopt;
}

}  // namespace

void hoist_over_permutes(Ir& ir) {
  rewrite(ir, [&](const Analysis& graph, const Node& node) -> std::optional<Replacement> {
    if (!node.as<Call>() || node.outputs.size() != 1 || ir.spec(node.outputs[0]).rank() < 3) return std::nullopt;
    const std::optional<Chain> chain = chain_to(graph, node.outputs[0], most_steps);
    if (!chain) return std::nullopt;
    return Replacement{chain->inputs, [steps = chain->steps](TensorList in) {
                         const int rank = in[0].rank();
                         Tensor result = in[0];
                         for (std::size_t i = 0; i < steps.size(); ++i) {
                           Tensor operand = in[i + 1];
                           while (operand.rank() < rank) operand = operand.unsqueeze(0);
                           result = call(steps[i], {result, operand.permute(moving_axis(rank, 1, rank - 1))})[0];
                         }
                         return std::vector{result.permute(moving_axis(rank, rank - 1, 1))};
                       }};
  });
}

}  // namespace ranvier::detail
