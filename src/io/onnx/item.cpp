#include "io/onnx/item.hpp"

#include <algorithm>
#include <cstring>

#include "base/format.hpp"
#include "base/shape.hpp"
#include "core/storage.hpp"
#include "graph/tracer.hpp"
#include "io/onnx/tensors.hpp"

namespace ranvier::detail::onnx {
namespace {

// A packed sequence is i64 words: for each element its type, its rank, its sizes and then its bytes.

Index words_of_data(DType dtype, const Dims& shape) { return ceil_div(element_count(shape) * bytes_of(dtype), 8); }

Tensor packed(TensorList elements) {
  const RecorderScope at_once(nullptr);
  Index words = 0;
  for (const Tensor& element : elements) words += 2 + element.rank() + words_of_data(element.dtype(), element.shape());
  Tensor sequence = Tensor::zeros(words, DType::i64);
  auto* word = sequence.data<Index>();
  for (const Tensor& element : elements) {
    *word++ = static_cast<Index>(element.dtype());
    *word++ = element.rank();
    word = std::ranges::copy(element.shape(), word).out;
    const Tensor dense = element.to(Layout::contiguous);
    const auto bytes = static_cast<std::size_t>(element.element_count() * bytes_of(element.dtype()));
    if (bytes > 0) std::memcpy(word, dense.data<const void>(), bytes);
    word += words_of_data(element.dtype(), element.shape());
  }
  return sequence;
}

}  // namespace

std::vector<Item> unpacked(const Tensor& sequence) {
  const auto owner = std::make_shared<const Tensor>(sequence.to(Layout::contiguous));
  std::vector<Item> elements;
  const auto* word = owner->data<const Index>();
  for (const Index* end = word + owner->element_count(); word < end;) {
    const TensorSpec spec{static_cast<DType>(word[0]), Dims(std::span(word + 2, static_cast<std::size_t>(word[1])))};
    word += 2 + spec.rank();
    elements.emplace_back(Tensor::borrow(const_cast<Index*>(word), spec, {.read_only = true, .owner = owner}));
    word += words_of_data(spec.dtype, spec.shape);
  }
  return elements;
}

Port Outline::port() const {
  if (sequence) return {.dtype = DType::i64, .shape = open_dim};
  return {.dtype = dtype, .shape = shape.value_or(Dims()), .any_rank = !shape};
}

Outline either(const Outline& a, const Outline& b) {
  require(a.sequence == b.sequence, "a value is a sequence in one place and a tensor in another");
  Outline result = b.empty ? a : b;
  if (result.shape) result.shape = with_open_dims(*result.shape);
  if (a.empty || b.empty) return result;
  if (a.dtype != b.dtype) result.dtype = DType::none;
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) result.shape.reset();
  for (int axis = 0; result.shape && axis < result.shape->size(); ++axis) {
    if ((*a.shape)[axis] != (*b.shape)[axis]) (*result.shape)[axis] = open_dim;
  }
  return result;
}

Outline outline_of(const Item& item) {
  if (item.kind == Item::Kind::packed_sequence) return item.outline;
  if (item.kind == Item::Kind::symbols) return {item.symbols.dtype, item.symbols.shape};
  if (item.kind == Item::Kind::sequence) {
    Outline outline{.sequence = true, .empty = true};
    for (const Item& element : item.elements) {
      Outline next = outline_of(element);
      next.sequence = true;
      outline = either(outline, next);
    }
    return outline;
  }
  const Tensor& tensor = item.tensor;
  if (!tensor.defined()) return {};
  if (is_traced(tensor) && current_tracer().is_opaque(tensor)) {
    // The tensor itself claims a type even if it has none.
    return {current_tracer().ir().spec(state_of(tensor).traced_value).dtype};
  }
  return {tensor.dtype(), with_open_dims(tensor.shape())};
}

std::optional<Dims> open_shape_listed_by(const Item& list) {
  const std::optional<Dims> shape = outline_of(list).shape;
  if (!shape || has_open_dim(*shape) || element_count(*shape) > max_rank) return {};
  return Dims::filled(static_cast<int>(element_count(*shape)), open_dim);
}

Item::Item(Symbols value) : kind(Kind::symbols), symbols(std::move(value)) {
  if (std::ranges::any_of(symbols.elements, is_token)) return;
  Tensor known = Tensor::from_values(symbols.elements, symbols.shape);
  *this = Item(as_type(known, symbols.dtype));
}

Item Item::sequence_of(std::vector<Item> elements) {
  require(
      std::ranges::all_of(elements, [](const Item& item) { return item.kind != Kind::absent && !item.is_sequence(); }),
      "the elements of a sequence must be tensors");
  Item item;
  item.kind = Kind::sequence;
  item.elements = std::move(elements);
  return item;
}

Item Item::carried(Tensor carrier, const Outline& outline) {
  Item item(std::move(carrier));
  if (!outline.sequence) return item;
  item.kind = Kind::packed_sequence;
  item.outline = either(outline, outline);
  return item;
}

bool Item::is_real() const {
  if (kind == Kind::sequence) return std::ranges::all_of(elements, &Item::is_real);
  return kind != Kind::symbols && !is_traced(tensor);
}

Tensor Item::carrier() const {
  if (kind == Kind::symbols) return as_type(size_list(symbols.elements), symbols.dtype).reshape(symbols.shape);
  if (kind != Kind::sequence) return tensor;
  std::vector<Tensor> tensors;
  for (const Item& element : elements) tensors.push_back(element.carrier());
  if (is_real()) return packed(tensors);
  const Host pack{"SequenceConstruct",
                  [](TensorList inputs, const HostContext&) { return std::vector{packed(inputs)}; }};
  const Port port = Outline{.sequence = true}.port();
  return current_tracer().defer(pack, tensors, {&port, 1})[0];
}

}  // namespace ranvier::detail::onnx
