// Sequences and optionals inside a model. A sequence whose length is known, and any optional, leaves nothing in the
// graph.
#include <ranvier/ops/movement.hpp>

#include "base/shape.hpp"
#include "io/onnx/rules/families.hpp"
#include "io/onnx/tensors.hpp"

namespace ranvier::detail::onnx {
namespace {

Outline as_sequence(Outline outline, bool sequence = true) {
  outline.sequence = sequence;
  outline.empty = false;
  return outline;
}

/// `last` is the greatest that is allowed.
Index position(Context& node, int input, Index length, Index last) {
  if (!node.has(input)) {
    require(last >= 0, "the sequence is empty");
    return last;
  }
  const Index given = node.integer(input);
  require(given >= -length && given <= last, "position {} is out of range for a sequence of {}", given, length);
  return given < 0 ? given + length : given;
}

Results construct(Context& node) {
  std::vector<Item> elements;
  for (int index = 0; index < node.input_count(); ++index) elements.push_back(node.item(index));
  return {Item::sequence_of(std::move(elements))};
}

Results insert(Context& node) {
  node.promise(0, either(outline_of(node.item(0)), as_sequence(outline_of(node.item(1)))));
  std::vector<Item> elements = node.sequence(0);
  elements.insert(elements.begin() + position(node, 2, std::ssize(elements), std::ssize(elements)), node.item(1));
  return {Item::sequence_of(std::move(elements))};
}

Results erase(Context& node) {
  node.promise(0, as_sequence(outline_of(node.item(0))));
  std::vector<Item> elements = node.sequence(0);
  elements.erase(elements.begin() + position(node, 1, std::ssize(elements), std::ssize(elements) - 1));
  return {Item::sequence_of(std::move(elements))};
}

Results at(Context& node) {
  node.promise(0, as_sequence(outline_of(node.item(0)), false));
  const std::vector<Item> elements = node.sequence(0);
  return {elements[static_cast<std::size_t>(position(node, 1, std::ssize(elements), std::ssize(elements) - 1))]};
}

Results length(Context& node) {
  node.promise(0, DType::i64, 0);
  return {size_tensor(std::ssize(node.sequence(0)))};
}

Results concat_from(Context& node) {
  const bool stacks = node.flag("new_axis");
  const Index axis = node.integer("axis");
  const Outline element = outline_of(node.item(0));
  node.promise(0, {element.dtype});
  if (element.shape) {
    const int rank = element.shape->size();
    const int place = checked_axis(axis, rank + (stacks ? 1 : 0));
    const Dims front = joined(part_of(*element.shape, 0, place), open_dim);
    node.promise(0, element.dtype, joined(front, part_of(*element.shape, stacks ? place : place + 1, rank)));
  }
  std::vector<Tensor> parts;
  for (const Item& item : node.sequence(0)) {
    if (!outline_of(item).shape) node.defer();
    const Tensor part = item.carrier();
    parts.push_back(stacks ? part.unsqueeze(checked_axis(axis, part.rank() + 1)) : part);
  }
  require(!parts.empty(), "the sequence is empty");
  return {concat(parts, {.axis = axis})};
}

Results split_to(Context& node) {
  node.promise(0, {.sequence = true});
  const Tensor x = node.input(0);
  const int axis = checked_axis(node.integer("axis", 0), x.rank());
  const bool drops = !node.has(1) && !node.flag("keepdims", true);
  const Dims front = part_of(x.shape(), 0, axis);
  node.promise(
      0, {x.dtype(), joined(drops ? front : joined(front, open_dim), part_of(x.shape(), axis + 1, x.rank())), true});

  std::vector<Index> lengths;
  if (node.has(1) && node.input(1).rank() > 0) {
    lengths = node.sizes(1);
  } else {
    const Index each = node.has(1) ? node.integer(1) : 1;
    require(each > 0, "parts cannot have length {}", each);
    const Index total = node.known(x.size(axis));
    // Each part would be a node.
    constexpr Index most_traced_parts = 1024;
    if (total / each > most_traced_parts && node.scope()) node.defer();
    for (Index rest = total; rest > 0; rest -= each) lengths.push_back(std::min(each, rest));
  }
  std::vector<Item> elements;
  for (const Tensor& part : parts_of(x, axis, lengths)) elements.emplace_back(drops ? part.select(axis, 0) : part);
  return {Item::sequence_of(std::move(elements))};
}

Results optional(Context& node) { return {node.has(0) ? node.item(0) : Item()}; }
Results has_element(Context& node) { return {scalar(node.has(0), DType::boolean)}; }

Results get_element(Context& node) {
  require(node.has(0), "the optional has no value");
  return {node.item(0)};
}

}  // namespace

std::span<const Rule> sequence_rules() {
  static constexpr Rule rules[] = {
      {"ConcatFromSequence", concat_from},
      {"Optional", optional},
      {"OptionalGetElement", get_element},
      {"OptionalHasElement", has_element},
      {"SequenceAt", at},
      {"SequenceConstruct", construct},
      {"SequenceEmpty", construct},
      {"SequenceErase", erase},
      {"SequenceInsert", insert},
      {"SequenceLength", length},
      {"SplitToSequence", split_to},
  };
  return rules;
}

}  // namespace ranvier::detail::onnx
