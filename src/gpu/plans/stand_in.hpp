// Operands without memory, which let one compiled kernel serve many cases.
//
// Each set of absent tensors is a kernel of its own. A stand-in has instead the type and rank of the real thing and a
// null address, which the kernel tests with `given` as it runs.
#pragma once

#include "gpu/plans/recipe.hpp"
#include "gpu/plans/walk.hpp"

namespace ranvier::detail::gpu {

inline Operand stand_in(DType dtype, const Dims& shape = 1) { return {{dtype, shape, Dims::filled(shape.size(), 0)}}; }

inline Operand or_stand_in(const Operand& operand, DType dtype, const Dims& shape = 1) {
  return operand.defined() ? operand : stand_in(dtype, shape);
}

/// Its offsets number the elements in contiguous order.
inline Operand positions_in(const Dims& shape) { return {spec_in(Layout::contiguous, DType::i64, shape)}; }

/// The start of an axis, which may be empty, repeated along it. The other axes may be cut short.
inline Operand start_of_axis(const Operand& operand, int axis, const Dims& shape) {
  if (operand.count() == 0) return stand_in(operand.dtype(), shape);
  Dims strides = operand.strides();
  strides[axis] = 0;
  return operand.as_strided(shape, strides);
}

/// For a kernel that reports nothing, but asks `has_failed`.
inline Argument earlier_faults() { return fault(""); }

/// As `align_for_walk`. A GPU is spared the offsets of the other axes where `usual_rank` is enough, and a CPU is spared
/// compiling a second kernel.
inline void align_for_short_walk(const Recipe& recipe, std::initializer_list<Operand*> operands, int usual_rank) {
  if (recipe.target().facts.is_cpu || !align_for_walk(operands, usual_rank)) align_for_walk(operands);
}

}  // namespace ranvier::detail::gpu
