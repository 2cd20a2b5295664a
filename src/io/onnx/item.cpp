#include "io/onnx/item.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/format.hpp"
#include "base/shape.hpp"
#include "core/accelerator.hpp"
#include "core/device.hpp"
#include "core/storage.hpp"
#include "graph/tracer.hpp"
#include "io/onnx/tensors.hpp"

namespace ranvier::detail::onnx {
namespace {

// A packed sequence is i64 words: for each element its type, its rank, its sizes and then its bytes.

Index words_of_data(DType dtype, const Dims& shape) { return ceil_div(element_count(shape) * bytes_of(dtype), 8); }

constexpr Index word_bytes = sizeof(Index);

Tensor packed(TensorList elements) {
  const RecorderScope at_once(nullptr);
  Index words = 0;
  for (const Tensor& element : elements) words += 2 + element.rank() + words_of_data(element.dtype(), element.shape());
  Tensor sequence = Tensor::zeros(words, DType::i64);
  Accelerator* const gpu = device_of(sequence.engine()).accelerator();
  auto* place = static_cast<std::byte*>(raw_data(sequence));
  for (const Tensor& element : elements) {
    std::array<Index, 2 + max_rank> header{static_cast<Index>(element.dtype()), element.rank()};
    std::ranges::copy(element.shape(), header.begin() + 2);
    const Index header_bytes = (2 + element.rank()) * word_bytes;
    const Tensor dense = element.to(Layout::contiguous);
    const Index bytes = element.element_count() * bytes_of(element.dtype());
    if (gpu) {
      Queue& queue = current_queue(sequence.engine());
      gpu->upload(queue, place, header.data(), header_bytes);
      if (bytes > 0) gpu->copy(queue, place + header_bytes, raw_data(dense), bytes);
    } else {
      std::memcpy(place, header.data(), static_cast<std::size_t>(header_bytes));
      if (bytes > 0) std::memcpy(place + header_bytes, dense.data<const void>(), static_cast<std::size_t>(bytes));
    }
    place += header_bytes + round_up(bytes, word_bytes);
  }
  return sequence;
}

}  // namespace

std::vector<Item> unpacked(const Tensor& sequence) {
  const Tensor words = sequence.to(Layout::contiguous);
  const auto read = [&](Index first, Index count) { return on_host(words.slice(0, first, first + count)); };
  std::vector<Item> elements;
  for (Index word = 0; word < words.element_count();) {
    const Tensor kind = read(word, 2);
    const Index rank = kind.data<const Index>()[1];
    const Tensor sizes = read(word + 2, rank);
    const TensorSpec spec{static_cast<DType>(kind.data<const Index>()[0]),
                          Dims(std::span(sizes.data<const Index>(), static_cast<std::size_t>(rank)))};
    word += 2 + rank;
    elements.emplace_back(reinterpreted(words, spec, word * word_bytes, true));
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
