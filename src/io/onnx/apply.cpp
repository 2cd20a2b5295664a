#include "io/onnx/apply.hpp"

#include <algorithm>
#include <ranvier/ops/movement.hpp>

#include "graph/tracer.hpp"
#include "io/onnx/model.hpp"

namespace ranvier::detail::onnx {
namespace {

/// One for each output.
Results fitted(Results results, const Context& node) {
  for (int output = static_cast<int>(results.size()); output < node.output_count(); ++output) {
    require(!node.wants(output), "it names {} outputs, but the op gives {}", node.output_count(), results.size());
  }
  results.resize(static_cast<std::size_t>(node.output_count()));
  return results;
}

/// The function of a deferred node. Its tensors are those of the inputs that are there, and of the outputs with names.
struct EagerRule {
  const Rule* rule;
  NodeProto node;
  int opset;
  /// The inputs, without their tensors.
  std::vector<Item> forms;

  std::vector<Tensor> operator()(TensorList tensors, const HostContext& /*context*/) const {
    std::vector<Item> inputs = forms;
    auto next = tensors.begin();
    for (Item& input : inputs) {
      if (input.kind == Item::Kind::tensor) input.tensor = *next++;
      if (input.kind == Item::Kind::sequence) input.elements = unpacked(*next++);
    }
    // An element lies in its sequence's memory without being a view of it, so the program could not tell.
    const bool borrows = std::ranges::any_of(inputs, &Item::is_sequence);
    std::vector<Tensor> outputs;
    naming_errors(node, [&] {
      Context context(node, opset, inputs, nullptr);
      const Results results = fitted(rule->import(context), context);
      for (int output = 0; output < context.output_count(); ++output) {
        if (!context.wants(output)) continue;
        const Item& result = results[static_cast<std::size_t>(output)];
        require(result.kind != Item::Kind::absent, "it names output {}, which the op does not give", output);
        outputs.push_back(borrows && !result.is_sequence() ? copy(result.tensor) : result.carrier());
      }
    });
    return outputs;
  }
};

Results deferred(const Rule& rule, const NodeProto& node, int opset, const std::vector<Item>& inputs,
                 const std::vector<Outline>& promises) {
  EagerRule eager{&rule, node, opset, {}};
  std::vector<Tensor> tensors;
  for (const Item& input : inputs) {
    Item& form = eager.forms.emplace_back();
    if (input.kind == Item::Kind::absent) continue;
    form.kind = input.is_sequence() ? Item::Kind::sequence : Item::Kind::tensor;
    form.four_bits = input.four_bits;
    tensors.push_back(input.carrier());
  }
  std::vector<Port> ports;
  for (std::size_t output = 0; output < promises.size(); ++output) {
    if (!node.outputs[output].empty()) ports.push_back(promises[output].port());
  }
  const std::vector<Tensor> outputs = current_tracer().defer({node.op, std::move(eager)}, tensors, ports);
  Results results(promises.size());
  auto next = outputs.begin();
  for (std::size_t output = 0; output < promises.size(); ++output) {
    if (!node.outputs[output].empty()) results[output] = Item::carried(*next++, promises[output]);
  }
  return results;
}

}  // namespace

Results apply_rule(const Rule& rule, const NodeProto& node, int opset, std::vector<Item> inputs, Scope& scope) {
  if (!rule.takes_four_bits && std::ranges::any_of(inputs, &Item::four_bits)) {
    fail(ErrorCode::unsupported, "an input has a 4-bit type, which Ranvier takes only as weights to dequantize");
  }
  std::vector<Outline> promises;
  {
    Context context(node, opset, inputs, &scope);
    try {
      std::optional<Results> folded = fold_symbols(rule, context);
      return fitted(folded ? *std::move(folded) : rule.import(context), context);
    } catch (const Deferral&) {
      promises = context.promises();
    }
  }
  return deferred(rule, node, opset, inputs, promises);
}

void naming_errors(const NodeProto& node, FunctionRef<void()> work) {
  try {
    work();
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", describe(node), error.what());
  }
}

}  // namespace ranvier::detail::onnx
