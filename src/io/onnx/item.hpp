// What a name in a model stands for while the model is imported.
#pragma once

#include <optional>
#include <ranvier/tensor.hpp>
#include <vector>

#include "base/math.hpp"

namespace ranvier::detail::onnx {

/// A small tensor of integers or booleans whose elements are numbers or tokens. Arithmetic on shapes is carried in this
/// form, so that it leaves no op in the graph.
struct Symbols {
  DType dtype = DType::i64;
  Dims shape{};
  std::vector<Index> elements{};
};

/// The most elements that Symbols have.
constexpr Index max_symbols = 64;

struct Item {
  enum class Kind {
    /// An input that is left out, or an optional without a value.
    absent,
    /// Real or traced.
    tensor,
    /// Some of them are tokens. `tensor` is absent until an op needs one.
    symbols,
    /// One whose length is known: `elements`.
    sequence,
    /// One that is known only when the graph runs, in which it is a `tensor` of bytes.
    packed_sequence,
  };

  Item() = default;
  Item(Tensor value) : kind(value.defined() ? Kind::tensor : Kind::absent), tensor(std::move(value)) {}
  /// A real tensor, if none is a token.
  Item(Symbols value);
  static Item sequence_of(std::vector<Item> elements);

  Kind kind = Kind::absent;
  Tensor tensor;
  Symbols symbols;
  std::vector<Item> elements;
  /// Whether it is an initializer of INT4 or UINT4, which is held as i8 or u8.
  bool four_bits = false;
};

}  // namespace ranvier::detail::onnx
