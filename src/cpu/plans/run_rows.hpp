#pragma once

#include "cpu/kernels/rows.hpp"

namespace ranvier::detail::cpu {

/// Runs a kernel on a rectangle with any strides and types. Operands that it cannot take as they are, and those that
/// keep short rows from being joined into one long row, go through tiles on the stack.
void run_rows(const RowKernel& kernel, const void* parameters, const AnyRows& rows, const TransposeKernels& transposes);

}  // namespace ranvier::detail::cpu
