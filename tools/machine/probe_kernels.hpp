// Loops that do nothing but arithmetic, or nothing but move memory.
#pragma once

#include "base/math.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// The counts of `read` and `copy` are multiples of this, and their pointers are aligned to a cache line.
constexpr Index probe_step = 256;

/// What a probe returns means nothing; it keeps the compiler from dropping the loop.
struct ProbeKernels {
  /// Independent chains of multiply-adds in registers. `factor` should be too small to change a value near 1.
  float (*multiply_add)(Index rounds, float factor);
  Index flops_per_round;
  float (*read)(const float* from, Index count);
  void (*copy)(const float* from, float* to, Index count);
};

const ProbeKernels& probe_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
