// The f32 kernels of the element-wise ops, which serve both the ops themselves and epilogues.
#pragma once

#include <array>
#include <string_view>

#include "cpu/kernels/rows.hpp"

namespace ranvier::detail::cpu {

/// The parameters of these kernels.
struct MapParameters {
  /// The op's options struct.
  const void* options;
  /// Whether rows of results that start on a cache line are written around the caches. See `ArrayKernels::stream`.
  bool streams = false;
};

/// The kernel for an op with this many inputs present, or null. Its operands are the result and then those inputs.
const RowKernel* find_elementwise_kernel(Isa isa, std::string_view op, int inputs);

constexpr int most_weighted_terms = 4;
constexpr Index most_prelu_columns = 2048;

struct ElementwiseKernels {
  /// The end of a residual block, which is common enough to be worth one loop.
  RowKernel add_relu;
  /// Number n adds up n + 1 inputs. Its options are their weights, as floats.
  std::array<RowKernel, most_weighted_terms> weighted_sums;
  /// The operands are dx, dy, x and the weight, with up to `most_prelu_columns`. Their column strides are 1, but the
  /// weight's is 0 if that of `sums` is. The terms of the weight's gradient are added to `sums`, whose strides may be
  /// 0. `streams` is as in MapParameters.
  void (*prelu_backward)(const Rows& rows, Strided<double> sums, bool streams);
};

const ElementwiseKernels& elementwise_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
