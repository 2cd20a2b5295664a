// What a streaming kernel is given: the same rectangle of each of a few operands.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/kernels/stores.hpp"
#include "cpu/kernels/transpose.hpp"

namespace ranvier::detail::cpu {

/// Enough for the gradient of a loss with two kinds of weight, and for a parameter with its gradient and three states
/// and its rounded copy.
constexpr int max_operands = 6;

struct Rows {
  /// Those that are written come first. One that is only read may be the same elements as one of those.
  std::array<Strided<float>, max_operands> operands;
  Index rows;
  Index columns;
};

/// The same with any types.
struct AnyRows {
  std::array<AnyMatrix, max_operands> operands;
  Index rows;
  Index columns;
  /// For the loop for mixed types, which fetches its inputs ahead unless this is plain. The caller completes stores.
  StoreMode mode = StoreMode::plain;

  AnyRows part(Range down, Range along) const {
    AnyRows smaller{operands, down.size(), along.size(), mode};
    for (AnyMatrix& operand : smaller.operands) {
      if (operand.data) operand = operand.from(down.begin, along.begin);
    }
    return smaller;
  }
};

inline Index elements_to_line(AnyFloats from) {
  const auto bytes = static_cast<Index>(-reinterpret_cast<std::uintptr_t>(from.as<void>()) % cache_line_bytes);
  return from.narrow() ? bytes / 2 : bytes / 4;
}

/// A function of the elements at one position, applied at each. Every column stride is 1, or 0 for an operand that is
/// only read; `run_rows` takes any. An element's result does not depend on where in the rectangle it is.
struct RowKernel {
  void (*run)(const Rows& rows, const void* parameters);
  int operands;
  int written = 1;
  /// Whether the operands that are written are also read.
  bool updates = false;
  /// The loop for mixed types, which converts in registers; without it, narrow operands go through tiles of f32. An
  /// operand that repeats along a row is f32, and rows that are streamed start on cache lines.
  void (*run_mixed)(const AnyRows& rows, const void* parameters) = nullptr;
  /// A power of 2 that divides its columns. If this is 1, `run` may be null.
  Index mixed_multiple = 1;
};

}  // namespace ranvier::detail::cpu
