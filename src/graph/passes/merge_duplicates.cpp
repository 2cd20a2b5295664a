// What is computed twice from the same inputs, such as a mask in every layer, is computed once.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "base/format.hpp"
#include "base/shape.hpp"
#include "core/storage.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/patterns.hpp"

namespace ranvier::detail {
namespace {

/// An op's text leaves out an option of −0 where the default is 0.
std::string signature_of(const Op& op) {
  std::string text = to_string(op);
  for (const OptionSchema& option : op.schema().options) {
    const OptionValue value = op.get(option.name);
    if (const auto* real = std::get_if<double>(&value)) text += std::signbit(*real) ? '-' : '+';
  }
  return text;
}

/// Equal for nodes that do the same to the same inputs; empty for one that is never merged.
std::string signature_of(const Analysis& graph, const Node& node, FunctionRef<Index(Index)> first_size) {
  if (node.outputs.empty() || !graph.is_pure(node)) return {};
  if (const Call* call = node.as<Call>(); call && call->open_options.empty()) return signature_of(call->op);
  std::string text;
  const auto add_size = [&](Index size) { text += formatted(" {}", first_size(size)); };
  if (const View* view = node.as<View>()) {
    text = formatted("view {} {} {} {} {}", static_cast<int>(view->kind), view->axis, static_cast<int>(view->layout),
                     view->start.has_value(), view->stop.has_value());
    View::for_each_size(*view, add_size);
  } else if (const SizeList* list = node.as<SizeList>()) {
    text = "sizes";
    std::ranges::for_each(list->sizes, add_size);
  } else if (const Tensor* tensor = constant_of(graph, node.outputs[0]); tensor && tensor->element_count() == 1) {
    text = formatted("number {}{} ", tensor->dtype(), tensor->shape());
    text.append(static_cast<const char*>(on_host(*tensor).data<const void>()),
                static_cast<std::size_t>(bytes_of(tensor->dtype())));
  }
  return text;
}

/// For each value, the first that is the same.
std::vector<ValueId> find_firsts(const Analysis& graph) {
  const Ir& ir = graph.ir();
  std::vector<ValueId> firsts(ir.values.size());
  const auto first_size = [&](Index size) {
    if (!is_token(size) || ir.sizes[size].op != SizeOp::length) return size;
    return ir.spec(firsts[static_cast<std::size_t>(ir.sizes[size].a)]).shape[static_cast<int>(ir.sizes[size].b)];
  };
  std::map<std::pair<std::vector<ValueId>, std::string>, const Node*> seen;
  for (std::size_t n = 0; n < ir.nodes.size(); ++n) {
    const Node& node = ir.nodes[n];
    const Node* first = &node;
    if (std::string signature = signature_of(graph, node, first_size);
        !signature.empty() && graph.need(n) != Need::none) {
      std::vector<ValueId> inputs = node.inputs;
      for (ValueId& input : inputs) input = input == no_value ? input : firsts[static_cast<std::size_t>(input)];
      first = seen.try_emplace({std::move(inputs), std::move(signature)}, &node).first->second;
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      firsts[static_cast<std::size_t>(node.outputs[i])] = first->outputs[i];
  }
  return firsts;
}

}  // namespace

void merge_duplicates(Ir& ir) {
  std::vector<ValueId> firsts;
  rewrite(ir, [&](const Analysis& graph, const Node& node) -> std::optional<Replacement> {
    if (firsts.empty()) firsts = find_firsts(graph);
    std::vector<ValueId> same = node.outputs;
    for (ValueId& value : same) value = firsts[static_cast<std::size_t>(value)];
    if (same == node.outputs) return std::nullopt;
    return Replacement{same, [](TensorList in) { return std::vector(in.begin(), in.end()); }};
  });
}

}  // namespace ranvier::detail
