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
    : ir_(ir),
      needs_(ir.nodes.size()),
      uses_(ir.values.size()),
      changes_(ir.values.size()),
      roots_(ir.values.size()),
      shows_copy_(ir.values.size()),
      pins_layout_(ir.values.size()) {
  find_needs();
  find_changes();
  find_writes();
  find_pinned_layouts();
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

void Analysis::find_writes() {
  for (const Node& node : ir_.nodes) {
    for (const ValueId output : node.outputs)
      roots_[static_cast<std::size_t>(output)] = node.as<View>() ? root_of(node.inputs[0]) : output;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.writes(i)) writes_.emplace_back(&node, root_of(node.inputs[i]));
    }
  }
}

bool Analysis::changes_between(ValueId value, const Node& first, const Node& last) const {
  if (value == no_value || !changes(value)) return false;
  const Constant* own = ir_.producer(root_of(value)).as<Constant>();
  auto write = std::ranges::upper_bound(writes_, &first, {}, &std::pair<const Node*, ValueId>::first);
  for (; write != writes_.end() && write->first < &last; ++write) {
    const Constant* other = ir_.producer(write->second).as<Constant>();
    if (write->second == root_of(value) ||
        (own && other &&
         may_overlap(raw_data(own->tensor), own->tensor.spec(), raw_data(other->tensor), other->tensor.spec())))
      return true;
  }
  return false;
}

void Analysis::find_pinned_layouts() {
  // For each value, whether its memory can also be reached in another way.
  std::vector<bool> shared(ir_.values.size());
  std::vector<std::size_t> last_writes(ir_.values.size());
  for (std::size_t n = 0; n < ir_.nodes.size(); ++n) {
    const Node& node = ir_.nodes[n];
    for (const ValueId output : node.outputs) {
      const auto value = static_cast<std::size_t>(output);
      const auto base = static_cast<std::size_t>(node.as<View>() ? node.inputs[0] : output);
      shared[value] = shared[base] || uses(output) > 1 || node.as<Input>() || node.as<Constant>();
    }
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.writes(i)) last_writes[static_cast<std::size_t>(root_of(node.inputs[i]))] = n;
    }
  }
  for (std::size_t n = ir_.nodes.size(); n-- > 0;) {
    const Node& node = ir_.nodes[n];
    if (const View* view = node.as<View>()) {
      const auto base = static_cast<std::size_t>(node.inputs[0]);
      const bool may_copy =
          view->kind == View::Kind::view || view->kind == View::Kind::reshape || view->kind == View::Kind::to_layout;
      // A constant may also be written through another that overlaps it.
      const ValueId root = root_of(node.inputs[0]);
      const bool written_later = last_writes[static_cast<std::size_t>(root)] > n || ir_.producer(root).as<Constant>();
      if (may_copy && changes_[base] && shared[base] && written_later) {
        shows_copy_[static_cast<std::size_t>(node.outputs[0])] = pins_layout_[base] = true;
      }
    }
    if (std::ranges::none_of(node.outputs, [&](ValueId value) { return pins_layout(value); })) continue;
    for (const ValueId input : node.inputs) {
      if (input != no_value) pins_layout_[static_cast<std::size_t>(input)] = true;
    }
  }
}

bool Analysis::is_pure(const Node& node) const {
  const auto changing = [&](ValueId value) { return value != no_value && changes(value); };
  return std::ranges::none_of(node.inputs, changing) &&
         std::ranges::none_of(node.outputs, [&](ValueId value) { return changes(value) || pins_layout(value); });
}

}  // namespace ranvier::detail
