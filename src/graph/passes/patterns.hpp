// What the passes' rules are written with.
#pragma once

#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "core/access.hpp"
#include "graph/rewrite.hpp"

namespace ranvier::detail {

/// The call whose first output this is, if it can be taken apart: it is pure, and has no epilogue and no open option.
const Node* plain_call(const Analysis& graph, ValueId value);

/// The same, but its inputs may be written elsewhere in the graph, as weights are in a training step. It can be taken
/// apart where it stands.
const Node* standing_call(const Analysis& graph, ValueId value);
/// The same, if it can be put off until a later node, since none of its inputs is written meanwhile.
const Node* call_movable_to(const Analysis& graph, ValueId value, const Node& later);

template <OpOptions Options>
const Node* call_of(const Analysis& graph, ValueId value) {
  const Node* node = plain_call(graph, value);
  return node && is<Options>(node->as<Call>()->op) ? node : nullptr;
}

/// Whether the first output is read once and the others never, so that the node goes when its reader is replaced.
bool has_one_use(const Analysis& graph, const Node& node);

template <OpOptions Options>
const Node* only_call_of(const Analysis& graph, ValueId value) {
  const Node* node = call_of<Options>(graph, value);
  return node && has_one_use(graph, *node) ? node : nullptr;
}

template <OpOptions Options>
const Options& options_at(const Node& node) {
  return options_of<Options>(node.as<Call>()->op);
}

/// The pure view of this kind that makes the value, or null. `view` and `reshape` are one kind here.
const Node* view_of(const Analysis& graph, ValueId value, View::Kind kind);

/// Null unless it is a constant that never changes.
const Tensor* constant_of(const Analysis& graph, ValueId value);
/// The value of a constant that has one element.
std::optional<double> scalar_of(const Analysis& graph, ValueId value);
/// Whether a constant from a model is `expected`, as nearly as exporters write it and its type holds it.
bool is_about(double found, double expected, DType dtype);

/// A commutative op's two inputs, in both orders.
std::array<std::pair<ValueId, ValueId>, 2> either_order(const Node& node);

/// The power to which a call raises its first input, if that is all that it does.
std::optional<double> exponent_of(const Analysis& graph, const Node& node);

/// factor · value + offset.
struct Affine {
  ValueId value;
  double factor = 1;
  double offset = 0;
};
/// Takes one op off a float, if that op only multiplies by or adds a number, and leaves the shape as it is.
std::optional<Affine> affine_step(const Analysis& graph, ValueId value);
/// Takes off those that have one use, up to a few.
Affine affine_form(const Analysis& graph, ValueId value);

/// In the place of a node with one output.
Replacement just(ValueId value);

/// Runs `body` on real tensors, from inside a replacement.
Tensor compute_now(FunctionRef<Tensor()> body);

}  // namespace ranvier::detail
