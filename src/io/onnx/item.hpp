// What a name in a model stands for while the model is imported.
#pragma once

#include <optional>
#include <ranvier/graph.hpp>
#include <vector>

#include "base/math.hpp"

namespace ranvier::detail::onnx {

/// A small tensor of whole numbers, of any type, whose elements are numbers or tokens. Arithmetic on shapes is carried
/// in this form, so that it leaves no op in the graph.
struct Symbols {
  DType dtype = DType::i64;
  Dims shape{};
  std::vector<Index> elements{};
};

/// The most elements that Symbols have.
constexpr Index max_symbols = 64;

/// What is certain of a value that only a run gives: of a tensor, or of each element of a sequence.
struct Outline {
  /// `none` if it is not known.
  DType dtype = DType::none;
  /// Numbers, tokens and `open_dim`, if the rank is known.
  std::optional<Dims> shape{};
  bool sequence = false;
  /// Whether it is a sequence that certainly has no elements.
  bool empty = false;

  /// Of the tensor that carries it.
  Port port() const;
  friend bool operator==(const Outline&, const Outline&) = default;
};

/// What is certain of a value that may be either. It has no tokens.
Outline either(const Outline& a, const Outline& b);

struct Item {
  enum class Kind {
    /// An input that is left out, or an optional without a value.
    absent,
    /// Real or traced.
    tensor,
    /// Some of them are tokens.
    symbols,
    /// One whose length is known: `elements`.
    sequence,
    /// One that is known only when the graph runs, in which it is one `tensor`. `outline` says what it holds.
    packed_sequence,
  };

  Item() = default;
  Item(Tensor value) : kind(value.defined() ? Kind::tensor : Kind::absent), tensor(std::move(value)) {}
  /// A real tensor, if none is a token.
  Item(Symbols value);
  static Item sequence_of(std::vector<Item> elements);
  /// What a tensor from `carrier` stands for.
  static Item carried(Tensor carrier, const Outline& outline);

  bool is_sequence() const { return kind == Kind::sequence || kind == Kind::packed_sequence; }
  /// Whether all of its elements are known.
  bool is_real() const;
  /// One tensor that holds it, for a host node or a body.
  Tensor carrier() const;

  Kind kind = Kind::absent;
  Tensor tensor;
  Symbols symbols;
  std::vector<Item> elements;
  Outline outline;
  /// Whether it is an initializer of INT4 or UINT4, which is held as i8 or u8.
  bool four_bits = false;
};

/// It has no tokens.
Outline outline_of(const Item& item);
/// An open size for each element of a list of sizes, if its length is known.
std::optional<Dims> open_shape_listed_by(const Item& list);
/// The elements of a real packed sequence, which lie in its memory.
std::vector<Item> unpacked(const Tensor& sequence);

}  // namespace ranvier::detail::onnx
