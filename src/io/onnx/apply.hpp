// The three ways in which a node is imported: folded into symbols, traced, or deferred.
#pragma once

#include "base/function_ref.hpp"
#include "io/onnx/rule.hpp"

namespace ranvier::detail::onnx {

/// An item for each of the node's outputs, by the first way that serves.
Results apply_rule(const Rule& rule, const NodeProto& node, int opset, std::vector<Item> inputs, Scope& scope);

/// The outputs of a node that computes with open sizes, if they can be had without an op.
std::optional<Results> fold_symbols(const Rule& rule, Context& node);

/// Puts the node's name before the message of an error.
void naming_errors(const NodeProto& node, FunctionRef<void()> work);

}  // namespace ranvier::detail::onnx
