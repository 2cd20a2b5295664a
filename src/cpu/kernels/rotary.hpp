// Turning pairs of features by angles from a table.
#pragma once

#include "cpu/kernels/transpose.hpp"

namespace ranvier::detail::cpu {

/// Every column stride is 1. The output may be the input, whose type it has. Beside f32, the tables are f32.
struct Rotation {
  AnyMatrix input;
  AnyMatrix output;
  AnyMatrix cosines;
  AnyMatrix sines;
  /// For each row, its row of the tables.
  const Index* positions;
  Index rows;
  Index pairs;
  /// The features after the pairs, which are copied.
  Index rest;
  /// 1, or −1 for the opposite turn.
  float direction;
  /// Whether to write around the caches. Then each row of the output, and each part of it, is whole cache lines, and
  /// the caller completes the stores.
  bool streams = false;
};

struct RotaryKernels {
  void (*halves)(const Rotation& rotation);
  void (*interleaved)(const Rotation& rotation);
};

const RotaryKernels& rotary_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
