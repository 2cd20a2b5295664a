// Hands a graph's constants to the ops that will pack them.
#include <algorithm>
#include <map>
#include <set>

#include "base/format.hpp"
#include "base/open_size.hpp"
#include "core/record.hpp"
#include "core/storage.hpp"
#include "graph/segment.hpp"

namespace ranvier::detail {
namespace {

Tensor* fixed_tensor(Ir& ir, ValueId value) {
  if (value == no_value) return nullptr;
  auto* constant = std::get_if<Constant>(&ir.nodes[static_cast<std::size_t>(ir.value(value).node)].what);
  return constant && !constant->variable ? &constant->tensor : nullptr;
}

/// So that it can reach them, and they count towards its limit. Views of one memory remain so.
void move_to_engine(const std::vector<Tensor*>& tensors, const Engine& engine) {
  std::map<const Storage*, std::vector<Tensor*>> views;
  for (Tensor* tensor : tensors) {
    if (tensor->engine() != engine) views[state_of(*tensor).storage.get()].push_back(tensor);
  }
  for (const auto& [old_storage, list] : views) {
    const std::shared_ptr<Storage> from = state_of(*list[0]).storage;
    const TensorSpec bytes{DType::u8, from->bytes(), 1};
    const auto whole = Access::make<Tensor>(std::make_shared<TensorState>(from, from->begin(), bytes, true));
    const std::shared_ptr<Storage> to = state_of(whole.to(engine)).storage;
    for (Tensor* tensor : list) {
      const TensorState& state = state_of(*tensor);
      *tensor = Access::make<Tensor>(
          std::make_shared<TensorState>(to, to->begin() + (state.data - from->begin()), state.spec, true));
    }
  }
}

/// As for a Primitive: from the second input to the last whose place does not depend on the length of a list.
std::size_t end_of_packable_inputs(const Node& node) {
  const OpRecord& record = record_of(node.as<Call>()->op);
  const std::vector<OperandSchema>& inputs = record.schema.inputs;
  if (record.list_count() == 1 && inputs.size() > 1) return node.own_inputs();
  return static_cast<std::size_t>(std::ranges::find(inputs, true, &OperandSchema::list) - inputs.begin());
}

}  // namespace

CompiledGraph::CompiledGraph(Ir graph, Engine for_engine, const ScheduleOptions& schedule_options)
    : engine(std::move(for_engine)),
      options(schedule_options),
      ir(std::move(graph)),
      analysis(ir),
      constants(ir.nodes.size()) {
  std::vector<Tensor*> used;
  std::vector<int> other_uses(ir.values.size());
  for (std::size_t value = 0; value < ir.values.size(); ++value) {
    const auto id = static_cast<ValueId>(value);
    if (const Constant* constant = ir.producer(id).as<Constant>()) ir.values[value].spec = constant->tensor.spec();
    other_uses[value] = analysis.uses(id);
    if (Tensor* tensor = fixed_tensor(ir, id); tensor && other_uses[value] > 0) used.push_back(tensor);
  }
  move_to_engine(used, engine);

  // A layer that is applied several times is packed once.
  std::map<std::pair<std::string, std::vector<ValueId>>, std::shared_ptr<Constants>> shared;
  for (std::size_t n = 0; n < ir.nodes.size(); ++n) {
    const Node& node = ir.nodes[n];
    if (!node.as<Call>() || analysis.need(n) != Need::data) continue;
    std::vector<Tensor> tensors(end_of_packable_inputs(node));
    std::vector<ValueId> values(tensors.size(), no_value);
    for (std::size_t i = 1; i < tensors.size(); ++i) {
      const Tensor* tensor = fixed_tensor(ir, node.inputs[i]);
      if (!tensor || !node.reads(i)) continue;
      tensors[i] = *tensor;
      values[i] = node.inputs[i];
      --other_uses[static_cast<std::size_t>(values[i])];
    }
    if (std::ranges::none_of(tensors, &Tensor::defined)) continue;
    std::shared_ptr<Constants>& own = shared[{to_string(node.as<Call>()->op), values}];
    if (!own) {
      own = std::make_shared<Constants>(engine, std::move(tensors));
      own->release_sources_once_packed();
    }
    if (node.inputs[0] != no_value && has_token(ir.spec(node.inputs[0]).shape)) own->expect_many_sizes();
    constants[n] = own;
  }
  for (std::size_t value = 0; value < ir.values.size(); ++value) {
    if (Tensor* tensor = fixed_tensor(ir, static_cast<ValueId>(value)); tensor && other_uses[value] == 0) *tensor = {};
  }
}

std::size_t CompiledGraph::constant_bytes() const {
  std::set<const void*> seen;
  std::size_t bytes = 0;
  for (std::size_t n = 0; n < ir.nodes.size(); ++n) {
    if (constants[n] && seen.insert(constants[n].get()).second)
      bytes += static_cast<std::size_t>(constants[n]->bytes());
    const Constant* constant = ir.nodes[n].as<Constant>();
    if (!constant || constant->variable || !constant->tensor.defined()) continue;
    const Storage& storage = *state_of(constant->tensor).storage;
    if (seen.insert(&storage).second) bytes += static_cast<std::size_t>(storage.bytes());
  }
  return bytes;
}

}  // namespace ranvier::detail
