#include "graph/rewrite.hpp"

#include <algorithm>
#include <iterator>
#include <set>

#include "graph/open_shapes.hpp"
#include "graph/tracer.hpp"

namespace ranvier::detail {
namespace {

class Rewriter {
 public:
  explicit Rewriter(Ir& old)
      : old_(old),
        analysis_(old),
        replacements_(old.nodes.size()),
        wanted_(old.nodes.size()),
        traced_(old.nodes.size()),
        readers_left_(old.values.size()),
        tensors_(old.values.size()),
        sizes_(old.sizes.count()) {}

  /// Whether there is anything to replace.
  bool match(Rule rule) {
    for (const ValueId output : old_.outputs) want(output);
    bool any = false;
    for (std::size_t n = old_.nodes.size(); n-- > 0;) {
      const Node& node = old_.nodes[n];
      if (node.as<Input>() || writes_any(node) || (node.as<Host>() && analysis_.need(n) == Need::data))
        wanted_[n] = true;
      if (!wanted_[n]) continue;
      const bool steady = std::ranges::none_of(node.outputs, [&](ValueId value) { return analysis_.changes(value); });
      if ((node.as<Call>() || node.as<View>()) && steady && !writes_any(node)) replacements_[n] = rule(analysis_, node);
      any = any || replacements_[n];
      for_each_read(n, [&](ValueId value) { want(value); });
    }
    return any;
  }

  Ir trace() {
    tracer_.ir().names_bind_sizes = old_.names_bind_sizes;
    for (std::size_t n = 0; n < old_.nodes.size(); ++n) {
      if (auto* constant = std::get_if<Constant>(&old_.nodes[n].what); constant && !wanted_[n]) *constant = {};
      if (!wanted_[n] && analysis_.need(n) != Need::shape) continue;
      trace_node(n);
      if (wanted_[n]) for_each_read(n, [&](ValueId value) { done_with(value); });
    }
    std::vector<Tensor> outputs = tensors_for(old_.outputs);
    tracer_.metadata() = std::move(old_.metadata);
    Ir ir = std::move(*Access::impl(tracer_.finish(outputs)));
    ir.output_ports = std::move(old_.output_ports);
    return ir;
  }

 private:
  const std::vector<ValueId>& inputs_of(std::size_t n) const {
    return replacements_[n] ? replacements_[n]->inputs : old_.nodes[n].inputs;
  }

  void for_each_read(std::size_t n, FunctionRef<void(ValueId)> visit) const {
    const std::vector<ValueId>& inputs = inputs_of(n);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (replacements_[n] ? inputs[i] != no_value : old_.nodes[n].reads(i)) visit(inputs[i]);
    }
  }

  void want(ValueId value) {
    wanted_[static_cast<std::size_t>(old_.value(value).node)] = true;
    ++readers_left_[static_cast<std::size_t>(value)];
  }

  void done_with(ValueId value) {
    Tensor& tensor = tensors_[static_cast<std::size_t>(value)];
    if (--readers_left_[static_cast<std::size_t>(value)] == 0 && !is_traced(tensor)) tensor = {};
  }

  /// A node that a replacement has swallowed is traced after all if its shape is asked for. It will never run.
  Tensor tensor_for(ValueId value) {
    if (value == no_value) return {};
    trace_with_inputs(value);
    if (const Tensor& tensor = tensors_[static_cast<std::size_t>(value)]; tensor.defined()) return tensor;
    Dims shape = old_.spec(value).shape;
    for (Index& size : shape) size = is_length_of(size, value) ? 1 : size_for(size);
    return Tensor::zeros({}, old_.spec(value).dtype).broadcast_to(shape);
  }

  /// The earliest first, since a swallowed chain may be too long for recursion.
  void trace_with_inputs(ValueId value) {
    std::set<std::size_t> missing;
    std::vector<ValueId> waiting;
    const auto visit = [&](ValueId next) {
      const auto n = static_cast<std::size_t>(old_.value(next).node);
      if (traced_[n] || !missing.insert(n).second) return;
      std::ranges::remove_copy(inputs_of(n), std::back_inserter(waiting), no_value);
    };
    for (visit(value); !waiting.empty();) {
      const ValueId next = waiting.back();
      waiting.pop_back();
      visit(next);
    }
    for (const std::size_t n : missing) trace_node(n);
  }

  std::vector<Tensor> tensors_for(const std::vector<ValueId>& values) {
    std::vector<Tensor> tensors;
    tensors.reserve(values.size());
    for (const ValueId value : values) tensors.push_back(tensor_for(value));
    return tensors;
  }

  bool is_length_of(Index size, ValueId value) const {
    return is_token(size) && old_.sizes[size].op == SizeOp::length && old_.sizes[size].a == value;
  }

  Index size_for(Index size) {
    if (!is_token(size)) return size;
    std::optional<Index>& known = sizes_[old_.sizes.number_of(size)];
    if (known) return *known;
    const SizeExpression& expression = old_.sizes[size];
    if (expression.op == SizeOp::length) {
      return known.emplace(tensor_for(static_cast<ValueId>(expression.a)).shape()[static_cast<int>(expression.b)]);
    }
    const Index a = size_for(expression.a);
    return known.emplace(tracer_.ir().sizes.apply(expression.op, a, size_for(expression.b)));
  }

  void trace_node(std::size_t n) {
    if (traced_[n]) return;
    traced_[n] = true;
    Node& node = old_.nodes[n];
    std::optional<Replacement>& replacement = replacements_[n];
    const std::vector<Tensor> inputs = tensors_for(inputs_of(n));
    if (!replacement) node.for_each_token([&](Index size) { size_for(size); });
    tracer_.set_label(replacement && !replacement->label.empty() ? replacement->label : node.label);
    std::vector<Tensor> results = replacement ? replacement->trace(inputs) : replay(node, n, inputs);
    for (std::size_t i = 0; i < std::min(results.size(), node.outputs.size()); ++i) {
      const Dims& shape = old_.spec(node.outputs[i]).shape;
      for (int axis = 0; axis < shape.size(); ++axis) {
        if (!is_token(shape[axis])) continue;
        std::optional<Index>& known = sizes_[old_.sizes.number_of(shape[axis])];
        if (!known) known = results[i].shape()[axis];
      }
      tensors_[static_cast<std::size_t>(node.outputs[i])] = std::move(results[i]);
    }
  }

  std::vector<Tensor> replay(Node& node, std::size_t n, TensorList inputs) {
    if (node.as<Input>()) return {tracer_.input(old_.input_ports[n])};
    if (auto* constant = std::get_if<Constant>(&node.what)) {
      // Weights that a pass replaces should not wait in the engine's cache.
      if (constant->tensor.defined() && !constant->variable) state_of(constant->tensor).storage->bypass_cache();
      return {constant->variable ? tracer_.variable(constant->tensor) : std::move(constant->tensor)};
    }
    if (const Call* old_call = node.as<Call>()) {
      Call call = *old_call;
      if (!call.open_options.empty()) call.op = with_open_options(call.op, [&](Index size) { return size_for(size); });
      return tracer_.record_call(std::move(call), inputs);
    }
    if (const View* old_view = node.as<View>()) {
      View view = *old_view;
      View::for_each_size(view, [&](Index& size) { size = size_for(size); });
      const bool real = !is_recorded(inputs[0], view) && window_of(view, inputs[0].spec());
      return {real ? take_view(inputs[0], view) : tracer_.record(view, inputs[0])};
    }
    if (const SizeList* list = node.as<SizeList>()) {
      std::vector<Index> sizes = list->sizes;
      for (Index& size : sizes) size = size_for(size);
      return {tracer_.size_list(std::move(sizes))};
    }
    std::vector<Port> ports;
    for (const ValueId output : node.outputs) {
      const Value& value = old_.value(output);
      Port& port =
          ports.emplace_back(Port{.dtype = value.spec.dtype, .shape = value.spec.shape, .any_rank = value.opaque});
      for (Index& size : port.shape) size = is_length_of(size, output) ? open_dim : size_for(size);
    }
    return tracer_.defer(std::move(std::get<Host>(node.what)), inputs, ports);
  }

  Ir& old_;
  Analysis analysis_;
  std::vector<std::optional<Replacement>> replacements_;
  std::vector<bool> wanted_;  // For its data, in the new graph.
  std::vector<bool> traced_;
  std::vector<int> readers_left_;
  std::vector<Tensor> tensors_;
  std::vector<std::optional<Index>> sizes_;
  Tracer tracer_{TraceMode::rewrite};
};

}  // namespace

void rewrite(Ir& ir, Rule rule) {
  if (Rewriter rewriter(ir); rewriter.match(rule)) ir = rewriter.trace();
}

}  // namespace ranvier::detail
