// The f32 kernels of the element-wise ops, which serve both the ops themselves and epilogues.
#pragma once

#include <string_view>

#include "cpu/kernels/rows.hpp"

namespace ranvier::detail::cpu {

/// The kernel for an op with this many inputs present, or null. Its operands are the result and then those inputs, and
/// its parameters are the op's options struct.
const RowKernel* find_elementwise_kernel(Isa isa, std::string_view op, int inputs);

}  // namespace ranvier::detail::cpu
