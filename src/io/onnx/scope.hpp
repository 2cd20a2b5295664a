// The names that the nodes of a graph can see, and the walk over those nodes.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "io/onnx/item.hpp"
#include "io/onnx/model.hpp"

namespace ranvier::detail::onnx {

/// A graph inside a node, traced on its own. It takes its own inputs, and then `captured`.
struct Body {
  Graph graph;
  std::vector<Outline> outputs;
  /// Tensors of the trace around it.
  std::vector<Tensor> captured;
};

class Scope {
 public:
  /// The outermost. The model has been checked. `nodes` counts those that have been imported.
  Scope(const Model& model, Index& nodes) : model_(model), opsets_(model.opsets), nodes_(nodes) {}

  /// Imports a graph into the current trace, where it sees this scope's names too, and returns its outputs.
  std::vector<Item> inline_graph(const GraphProto& graph, std::vector<Item> inputs) const;
  /// Imports it into a trace of its own.
  Body trace_body(const GraphProto& graph, const std::vector<Outline>& inputs) const;

 private:
  /// One that sees no names of the `outer`.
  Scope(const Scope& outer, const Opsets& opsets, const std::vector<Attribute>* arguments);

  const Item& find(const std::string& name) const;
  void import_node(const NodeProto& node);
  /// With the caller's attributes in place of those that refer to them.
  NodeProto resolved(NodeProto node) const;
  std::vector<Item> call(const FunctionProto& function, const NodeProto& node, std::vector<Item> inputs) const;

  const Model& model_;
  const Opsets& opsets_;
  Index& nodes_;
  /// The attributes of the innermost call of a function.
  const std::vector<Attribute>* arguments_ = nullptr;
  const Scope* outer_ = nullptr;
  int depth_ = 0;
  std::unordered_map<std::string, Item> items_;
  /// For the names that stand for what Ranvier lacks, what that is.
  std::unordered_map<std::string, std::string> lacking_;
};

}  // namespace ranvier::detail::onnx
