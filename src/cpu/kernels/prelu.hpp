// The backward pass of PReLU, which sums as it streams. The forward pass is an element-wise kernel.
#pragma once

#include "cpu/kernels/rows.hpp"

namespace ranvier::detail::cpu {

constexpr Index most_prelu_columns = 2048;

struct PreluKernels {
  /// The operands are dx, dy and x, of one type, and the weight, which is f32, with up to `most_prelu_columns`. Their
  /// column strides are 1, but the weight's is 0 if that of `sums` is. The terms of the weight's gradient are added to
  /// `sums`, whose strides may be 0. Only rows that start on a cache line are streamed.
  void (*backward)(const AnyRows& rows, Strided<double> sums);
};

const PreluKernels& prelu_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
