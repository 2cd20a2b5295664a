#include "graph/analysis.hpp"

#include <algorithm>

#include "base/overlap.hpp"
#include "core/storage.hpp"

namespace ranvier::detail {

bool writes_any(const Node& node) {
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.writes(i)) return true;
  }
  return false;
}

Analysis::Analysis(const Ir& ir)
    : ir_(ir), needs_(ir.nodes.size()), uses_(ir.values.size()), changes_(ir.values.size()) {
  find_needs();
  find_changes();
}

void Analysis::find_needs() {
  const auto demand = [&](ValueId value, Need need) {
    Need& known = needs_[static_cast<std::size_t>(ir_.value(value).node)];
    known = std::max(known, need);
    if (need == Need::data) ++uses_[static_cast<std::size_t>(value)];
  };
  for (const ValueId output : ir_.outputs) demand(output, Need::data);
  for (std::size_t n = ir_.nodes.size(); n-- > 0;) {
    const Node& node = ir_.nodes[n];
    // Only by running does a host node find its shapes.
    if (writes_any(node) || (node.as<Host>() && needs_[n] != Need::none)) needs_[n] = Need::data;
    if (needs_[n] == Need::none) continue;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] != no_value) demand(node.inputs[i], node.reads(i) ? needs_[n] : Need::shape);
    }
    node.for_each_token([&](Index size) {
      ir_.sizes.for_each_length(size,
                                [&](Index length) { demand(static_cast<ValueId>(ir_.sizes[length].a), Need::shape); });
    });
  }
}

void Analysis::find_changes() {
  const auto mark = [&](ValueId value) { changes_[static_cast<std::size_t>(value)] = true; };
  std::vector<const Tensor*> written;
  for (auto node = ir_.nodes.rbegin(); node != ir_.nodes.rend(); ++node) {
    for (std::size_t i = 0; i < node->inputs.size(); ++i) {
      if (node->writes(i) || (node->as<View>() && changes(node->outputs[0]))) mark(node->inputs[i]);
    }
    if (node->as<Constant>() && changes(node->outputs[0])) written.push_back(&node->as<Constant>()->tensor);
  }
  for (const Node& node : ir_.nodes) {
    if (node.as<View>() && changes(node.inputs[0])) mark(node.outputs[0]);
    if (!node.as<Constant>()) continue;
    const Tensor& tensor = node.as<Constant>()->tensor;
    for (const Tensor* other : written) {
      if (may_overlap(raw_data(tensor), tensor.spec(), raw_data(*other), other->spec())) mark(node.outputs[0]);
    }
  }
}

bool Analysis::is_pure(const Node& node) const {
  const auto changing = [&](ValueId value) { return value != no_value && changes(value); };
  return std::ranges::none_of(node.inputs, changing) && std::ranges::none_of(node.outputs, changing);
}

}  // namespace ranvier::detail
