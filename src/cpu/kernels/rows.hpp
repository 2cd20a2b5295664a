// What a streaming kernel is given: the same rectangle of each of a few operands.
#pragma once

#include <array>

#include "cpu/kernels/transpose.hpp"

namespace ranvier::detail::cpu {

/// Enough for the gradient of a loss with two kinds of weight, and for a parameter with its gradient and three states.
constexpr int max_operands = 6;

struct Rows {
  /// Those that are written come first. One that is only read may be the same elements as one of those.
  std::array<Strided<float>, max_operands> operands;
  Index rows;
  Index columns;
};

/// The same with any types, which `run_rows` converts a tile at a time.
struct AnyRows {
  std::array<AnyMatrix, max_operands> operands;
  Index rows;
  Index columns;
};

/// A function of the elements at one position, applied at each. Every column stride is 1, or 0 for an operand that is
/// only read; `run_rows` takes any. An element's result does not depend on where in the rectangle it is.
struct RowKernel {
  void (*run)(const Rows& rows, const void* parameters);
  int operands;
  int written = 1;
  /// Whether the operands that are written are also read.
  bool updates = false;
};

}  // namespace ranvier::detail::cpu
