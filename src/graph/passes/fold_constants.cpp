// Whatever depends on constants alone is computed now.
#include <algorithm>
#include <ranvier/ops/quantize.hpp>

#include "base/shape.hpp"
#include "core/placement.hpp"
#include "core/recorder.hpp"
#include "graph/draft.hpp"
#include "graph/folding.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/patterns.hpp"

namespace ranvier::detail {
namespace {

/// A large result of small inputs, such as an outer product, is cheaper to make again than to keep and fetch.
bool is_worth_keeping(const Ir& ir, const Node& node) {
  constexpr double small = 1 << 20;
  const auto elements = [&](const std::vector<ValueId>& values) {
    double total = 0;
    for (const ValueId value : values) {
      if (value == no_value) continue;
      const Node* from = &ir.producer(value);
      const bool repeated =
          &values == &node.inputs && from->as<View>() && from->as<View>()->kind == View::Kind::broadcast_to;
      const Constant* constant = from->as<Constant>();
      const TensorSpec& spec = constant ? constant->tensor.spec() : ir.spec(repeated ? from->inputs[0] : value);
      double count = 1;
      for (int axis = 0; axis < spec.rank(); ++axis) {
        if (spec.strides.empty() || spec.strides[axis] != 0) count *= static_cast<double>(spec.shape[axis]);
      }
      total += count;
    }
    return total;
  };
  const auto specs_of = [&](std::span<const ValueId> values) {
    SpecList specs;
    for (const ValueId value : values) specs.push_back(value == no_value ? TensorSpec() : ir.spec(value));
    return specs;
  };
  const double stored = elements(node.inputs);
  return elements(node.outputs) <= std::max(small, 2 * stored) &&
         is_quick_to_fold(node.as<Call>()->op, specs_of(std::span(node.inputs).first(node.own_inputs())),
                          specs_of(node.outputs), stored);
}

/// On the host, unless an input is on a GPU already.
std::vector<Tensor> computed(const Node& node, TensorList given) {
  const RecorderScope at_once(nullptr);
  const auto on_gpu =
      std::ranges::find_if(given, [](const Tensor& input) { return input.defined() && !is_on_host(input); });
  const EngineScope scope(on_gpu == given.end() ? Engine() : on_gpu->engine());
  std::vector<Tensor> inputs;
  for (const Tensor& input : given) inputs.push_back(within_reach(input, Engine()));
  std::vector<Tensor> results;
  naming_node(&node, [&] {
    if (const Call* op = node.as<Call>()) {
      results = call(op->op, inputs);
      return;
    }
    const View& view = *node.as<View>();
    const Tensor source = window_of(view, inputs[0].spec()) ? inputs[0] : inputs[0].to(view.layout);
    results = {take_view(source, view)};
  });
  return results;
}

void fold(Ir& ir, bool with_dequantize) {
  std::vector<bool> known;
  rewrite(ir, [&](const Analysis& graph, const Node& node) -> std::optional<Replacement> {
    const auto is_known = [&](ValueId value) { return value == no_value || known[static_cast<std::size_t>(value)]; };
    if (known.empty()) {
      known.resize(ir.values.size());
      for (const Node& each : ir.nodes) {
        const Call* op = each.as<Call>();
        bool foldable = (each.as<View>() || (op && (with_dequantize || !is<Dequantize>(op->op)))) &&
                        graph.is_pure(each) && std::ranges::all_of(each.inputs, is_known);
        each.for_each_token([&](Index) { foldable = false; });
        foldable = foldable && (!op || is_worth_keeping(ir, each));
        for (const ValueId value : each.outputs)
          known[static_cast<std::size_t>(value)] = foldable || constant_of(graph, value);
      }
    }
    if (node.outputs.empty() || !is_known(node.outputs[0])) return std::nullopt;
    return Replacement{node.inputs, [&node](TensorList inputs) { return computed(node, inputs); }};
  });
}

}  // namespace

void fold_constants_but_dequantize(Ir& ir) { fold(ir, false); }
void fold_constants(Ir& ir) { fold(ir, true); }

}  // namespace ranvier::detail
