// Element-wise kernels in turn on one result, which stays in L1 and in f32 between them and may then be streamed to
// memory.
#pragma once

#include <span>

#include "cpu/kernels/rows.hpp"
#include "cpu/runtime/machine.hpp"

namespace ranvier::detail::cpu {

struct RowStep {
  const RowKernel* kernel;
  const void* options;
};

/// Operand 0 is the result, and the inputs of each step follow. The first input of every step but the first is the
/// result so far, which is not listed again, and unused operands are null. Any input may be the result. Rows
/// are not streamed where that would not pay. `rows` is used up.
void run_chain(std::span<const RowStep> steps, AnyRows& rows, Isa isa);

}  // namespace ranvier::detail::cpu
