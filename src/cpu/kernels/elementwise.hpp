// The kernels of the element-wise ops, which serve both the ops themselves and epilogues.
#pragma once

#include <array>
#include <string_view>

#include "cpu/kernels/rows.hpp"

namespace ranvier::detail::cpu {

/// The parameters of these kernels.
struct MapParameters {
  /// The op's options struct.
  const void* options;
  /// Whether the f32 loop's rows that start on a cache line are written around the caches. See `ArrayKernels::stream`.
  bool streams = false;
};

/// The kernel for an op with this many inputs present, or null. Its operands are the result and then those inputs.
const RowKernel* find_elementwise_kernel(Isa isa, std::string_view op, int inputs);

constexpr int most_weighted_terms = 4;

struct ElementwiseKernels {
  /// The end of a residual block, which is common enough to be worth one loop.
  RowKernel add_relu;
  /// Number n adds up n + 1 inputs. Its options are their weights, as floats.
  std::array<RowKernel, most_weighted_terms> weighted_sums;
};

const ElementwiseKernels& elementwise_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
