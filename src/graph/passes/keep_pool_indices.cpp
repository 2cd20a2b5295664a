// A max pool whose gradient is taken notes where its maxima are, so that its input need not be kept and searched again.
#include <algorithm>
#include <map>
#include <ranvier/ops/pool.hpp>

#include "graph/passes/passes.hpp"
#include "graph/passes/patterns.hpp"

namespace ranvier::detail {
namespace {

bool suits_compact_indices(const MaxPool& options, int rank) {
  constexpr Index most_taps = 256;
  Index taps = 1;
  for (int axis = 0; axis < rank - 2 && taps <= most_taps; ++axis)
    taps *= std::min(options.kernel[options.kernel.size() == 1 ? 0 : axis], most_taps + 1);
  return taps <= most_taps;
}

/// The pool before a gradient that has the same input and options, or null.
const Node* pool_of(const Analysis& graph, const Node& gradient) {
  const MaxPool& options = options_at<MaxPoolBackward>(gradient).forward;
  const ValueId input = gradient.inputs[1];
  if (gradient.inputs[2] != no_value || options.return_indices ||
      !suits_compact_indices(options, graph.ir().spec(input).rank())) {
    return nullptr;
  }
  for (const Node* node = &graph.ir().producer(input); node != &gradient; ++node) {
    if (node->inputs.size() == 1 && node->inputs[0] == input && node->outputs.size() == 1 &&
        call_of<MaxPool>(graph, node->outputs[0]) && to_string(node->as<Call>()->op) == to_string(Op(options))) {
      return node;
    }
  }
  return nullptr;
}

MaxPool with_compact_indices(MaxPool options) {
  options.return_indices = options.compact_indices = true;
  return options;
}

}  // namespace

void keep_pool_indices(Ir& ir) {
  // The rule meets a gradient before its pool, and they are traced the other way round.
  std::map<const Node*, Tensor> indices;
  rewrite(ir, [&](const Analysis& graph, const Node& node) -> std::optional<Replacement> {
    if (const auto found = indices.find(&node); found != indices.end()) {
      return Replacement{node.inputs,
                         [&kept = found->second, op = with_compact_indices(options_at<MaxPool>(node))](TensorList in) {
                           std::vector<Tensor> outputs = call(op, in);
                           kept = outputs[1];
                           return outputs;
                         }};
    }
    if (node.outputs.empty() || !call_of<MaxPoolBackward>(graph, node.outputs[0])) return std::nullopt;
    const Node* pool = pool_of(graph, node);
    if (!pool) return std::nullopt;
    return Replacement{{node.inputs[0], node.inputs[1], pool->outputs[0]},
                       [&kept = indices[pool], op = with_compact_indices(options_at<MaxPool>(*pool))](TensorList in) {
                         const Tensor stand_in = Tensor::zeros({}, in[1].dtype()).broadcast_to(in[1].shape());
                         return std::vector{max_pool_backward(in[0], stand_in, kept, op)};
                       }};
  });
}

}  // namespace ranvier::detail
