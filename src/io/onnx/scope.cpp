#include "io/onnx/scope.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "graph/tracer.hpp"
#include "io/onnx/apply.hpp"
#include "io/onnx/tensors.hpp"

namespace ranvier::detail::onnx {
namespace {

/// A loop's body is imported again each time that it widens what the loop carries, and so are the loops inside it.
constexpr Index max_imported_nodes = 4 * max_nodes;

/// Whether a body can be told each open size as the length of an axis, so that it is a size there too.
bool passes_as_lengths(const Item& item) {
  return item.kind == Item::Kind::symbols &&
         std::ranges::all_of(item.symbols.elements, [](Index size) { return !is_token(size) || never_negative(size); });
}

}  // namespace

Scope::Scope(const Scope& outer, const Opsets& opsets, const std::vector<Attribute>* arguments)
    : model_(outer.model_), opsets_(opsets), nodes_(outer.nodes_), arguments_(arguments), depth_(outer.depth_ + 1) {
  // Each level has up to two scopes. Only a graph that is passed to a function can get past `check_model`.
  if (depth_ > 2 * max_nesting + 1) fail(ErrorCode::unsupported, "graphs are nested more than {} deep", max_nesting);
}

const Item& Scope::find(const std::string& name) const {
  if (const auto found = items_.find(name); found != items_.end()) return found->second;
  if (const auto found = lacking_.find(name); found != lacking_.end()) {
    fail(ErrorCode::unsupported, "'{}' has {}, which Ranvier lacks", plain_text(name), found->second);
  }
  if (!outer_) fail(ErrorCode::invalid_data, "'{}' is used, but never defined", plain_text(name));
  return outer_->find(name);
}

std::vector<Item> Scope::inline_graph(const GraphProto& graph, std::vector<Item> inputs) const {
  Scope inner(*this, opsets_, arguments_);
  inner.outer_ = this;
  for (const TensorProto& initializer : graph.initializers) {
    if (!initializer.lacking.empty()) {
      inner.lacking_[initializer.name] = initializer.lacking;
    } else {
      (inner.items_[initializer.name] = initializer.value).four_bits = initializer.four_bits;
    }
  }
  std::size_t taken = 0;
  for (const ValueInfo& input : graph.inputs) {
    if (inner.items_.contains(input.port.name) || inner.lacking_.contains(input.port.name)) continue;
    if (taken < inputs.size()) inner.items_[input.port.name] = std::move(inputs[taken]);
    ++taken;
  }
  require(taken == inputs.size(), "its graph takes {} inputs, but is given {}", taken, inputs.size());

  for (const NodeProto& node : graph.nodes) {
    const bool refers = std::ranges::any_of(node.attributes, [](const Attribute& a) { return !a.reference.empty(); });
    naming_errors(node, [&] { refers ? inner.import_node(resolved(node)) : inner.import_node(node); });
  }
  std::vector<Item> outputs;
  for (const ValueInfo& output : graph.outputs) outputs.push_back(inner.find(output.port.name));
  return outputs;
}

void Scope::import_node(const NodeProto& node) {
  if (++nodes_ > max_imported_nodes) fail(ErrorCode::unsupported, "the model expands to too many nodes");
  std::vector<Item> inputs;
  for (const std::string& name : node.inputs) inputs.push_back(name.empty() ? Item() : find(name));
  current_tracer().set_label(node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name);
  std::vector<Item> outputs;
  if (const auto function = model_.functions.find(node.op); function != model_.functions.end()) {
    outputs = call(function->second, node, std::move(inputs));
  } else {
    const Rule* rule = find_rule(node.op);
    const auto opset = opsets_.find(node.domain);
    require(rule && opset != opsets_.end(), "the model names no opset for its domain");
    outputs = apply_rule(*rule, node, opset->second, std::move(inputs), *this);
  }
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (!node.outputs[i].empty()) items_[node.outputs[i]] = std::move(outputs[i]);
  }
}

NodeProto Scope::resolved(NodeProto node) const {
  require(arguments_ != nullptr, "an attribute refers to one of a function, outside any function");
  std::vector<Attribute> attributes;
  for (const Attribute& attribute : node.attributes) {
    const Attribute* value =
        attribute.reference.empty() ? &attribute : find_attribute(*arguments_, attribute.reference);
    if (value) attributes.emplace_back(*value).name = attribute.name;
  }
  node.attributes = std::move(attributes);
  return node;
}

std::vector<Item> Scope::call(const FunctionProto& function, const NodeProto& node, std::vector<Item> inputs) const {
  const GraphProto& body = function.body;
  require(inputs.size() <= body.inputs.size() && node.outputs.size() <= body.outputs.size(),
          "it has {} inputs and {} outputs, but the function has {} and {}", inputs.size(), node.outputs.size(),
          body.inputs.size(), body.outputs.size());
  inputs.resize(body.inputs.size());
  std::vector<Attribute> arguments = node.attributes;
  arguments.insert(arguments.end(), function.defaults.begin(), function.defaults.end());
  return Scope(*this, function.opsets, &arguments).inline_graph(body, std::move(inputs));
}

Body Scope::trace_body(const GraphProto& graph, const std::vector<Outline>& inputs) const {
  struct Capture {
    const std::string& name;
    const Item& item;
    Outline outline;
    bool as_lengths;
  };
  std::vector<Capture> captures;
  std::vector<Tensor> captured;
  for (const std::string& name : graph.captures) {
    const Item& item = find(name);
    if (captures.emplace_back(Capture{name, item, outline_of(item), passes_as_lengths(item)}).as_lengths) {
      for (const Index size : item.symbols.elements) {
        if (is_token(size)) captured.push_back(scalar(0, DType::u8).broadcast_to({0, size}));
      }
    } else if (!item.is_real()) {
      captured.push_back(item.carrier());
    }
  }

  Tracer tracer(TraceMode::import);
  const auto take = [&](const Outline& outline) { return Item::carried(tracer.input(outline.port()), outline); };
  std::vector<Item> arguments;
  for (const Outline& input : inputs) arguments.push_back(take(input));
  Scope inner(*this, opsets_, arguments_);
  for (const Capture& capture : captures) {
    Item& item = inner.items_[capture.name] = capture.item;
    if (capture.as_lengths) {
      for (Index& size : item.symbols.elements) {
        if (is_token(size)) size = tracer.input({.dtype = DType::u8, .shape = {0, open_dim}}).size(1);
      }
    } else if (!item.is_real()) {
      item = take(capture.outline);
    }
  }

  std::vector<Outline> outlines;
  std::vector<Tensor> outputs;
  for (const Item& output : inner.inline_graph(graph, std::move(arguments))) {
    if (output.kind == Item::Kind::absent) fail(ErrorCode::unsupported, "its body returns an optional without a value");
    outlines.push_back(outline_of(output));
    outputs.push_back(output.carrier());
  }
  return {tracer.finish(outputs), std::move(outlines), std::move(captured)};
}

}  // namespace ranvier::detail::onnx
