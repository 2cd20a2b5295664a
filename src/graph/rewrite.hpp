// A pass is a rule that looks back from a node and offers something to trace in its place. The graph is then traced
// anew, which checks every call again, and drops whatever is no longer used.
#pragma once

#include <optional>

#include "graph/analysis.hpp"

namespace ranvier::detail {

struct Replacement {
  /// Values of the old graph; `no_value` gives an absent tensor.
  std::vector<ValueId> inputs;
  /// Makes the node's outputs, or all up to the last that is used, with ordinary calls on those inputs. Constants
  /// arrive as real tensors. The old graph's constants and tokens are not to be touched here.
  std::function<std::vector<Tensor>(TensorList)> trace;
  /// By default the node's.
  std::string label{};
};

/// It is asked about the calls and views whose outputs never change, from the last to the first, but not about those
/// that a replacement has already made needless.
using Rule = FunctionRef<std::optional<Replacement>(const Analysis& graph, const Node& node)>;

/// Each constant is let go after its last use, so that a rule may replace all weights without holding them twice.
void rewrite(Ir& ir, Rule rule);

}  // namespace ranvier::detail
