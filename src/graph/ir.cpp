#include "graph/ir.hpp"

#include "core/bound_op.hpp"

namespace ranvier::detail {
namespace {

const OperandSchema* operand_at(const Node& node, std::size_t input) {
  const Call* call = node.as<Call>();
  return call && input < node.own_inputs() ? &record_of(call->op).input_at(input, node.own_inputs()) : nullptr;
}

}  // namespace

std::size_t Node::own_inputs() const {
  const Call* call = as<Call>();
  return inputs.size() - (call ? operand_count(call->epilogue) : 0);
}

bool Node::writes(std::size_t input) const {
  const OperandSchema* operand = operand_at(*this, input);
  return inputs[input] != no_value && operand && operand->mutated;
}

bool Node::reads(std::size_t input) const {
  const OperandSchema* operand = operand_at(*this, input);
  return inputs[input] != no_value && !(operand && operand->shape_only);
}

void Node::for_each_token(FunctionRef<void(Index)> visit) const {
  const auto if_open = [&](Index size) {
    if (is_token(size)) visit(size);
  };
  if (const View* view = as<View>()) View::for_each_size(*view, if_open);
  if (const Call* call = as<Call>()) std::ranges::for_each(call->open_options, if_open);
  if (const SizeList* list = as<SizeList>()) std::ranges::for_each(list->sizes, if_open);
}

}  // namespace ranvier::detail
