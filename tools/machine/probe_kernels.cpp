#include "machine/probe_kernels.hpp"

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "machine/probe_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// More than latency times issue width on any core, and few enough to stay in registers.
constexpr int chains = vector_registers * 3 / 4;

float multiply_add(Index rounds, float factor) {
  const Vector factors = splat(factor);
  Vector values[chains];
  RANVIER_UNROLL
  for (int i = 0; i < chains; ++i) values[i] = splat(static_cast<float>(i + 1));
  for (Index round = 0; round < rounds; ++round) {
    RANVIER_UNROLL
    for (int i = 0; i < chains; ++i) values[i] = hn::MulAdd(values[i], factors, values[i]);
  }
  RANVIER_UNROLL
  for (int i = 1; i < chains; ++i) values[0] = hn::Add(values[0], values[i]);
  return sum_of_lanes(values[0]);
}

/// Several streams at once keep more cache lines in flight than one does, since prefetchers stop at the end of a page.
constexpr int streams = 8;
constexpr int vectors_per_line = static_cast<int>(cache_line_bytes / sizeof(float)) / lanes;

float read(const float* from, Index count) {
  const Index length = count / streams;
  Vector sums[streams];
  RANVIER_UNROLL
  for (int stream = 0; stream < streams; ++stream) sums[stream] = zero();
  for (Index i = 0; i < length; i += Index{vectors_per_line} * lanes) {
    RANVIER_UNROLL
    for (int stream = 0; stream < streams; ++stream) {
      const float* line = from + stream * length + i;
      RANVIER_UNROLL
      for (Index j = 0; j < vectors_per_line; ++j) sums[stream] = hn::Or(sums[stream], load(line + j * lanes));
    }
  }
  RANVIER_UNROLL
  for (int stream = 1; stream < streams; ++stream) sums[0] = hn::Or(sums[0], sums[stream]);
  return sum_of_lanes(sums[0]);
}

void copy(const float* from, float* to, Index count) {
  constexpr Index unrolled = 4;
  for (Index i = 0; i < count; i += unrolled * lanes) {
    RANVIER_UNROLL
    for (Index j = 0; j < unrolled; ++j) store(load(from + i + j * lanes), to + i + j * lanes);
  }
}

}  // namespace

constexpr ProbeKernels probe_table{
    .multiply_add = multiply_add, .flops_per_round = Index{2} * chains * lanes, .read = read, .copy = copy};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const ProbeKernels& probe_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, probe_table); }
}  // namespace ranvier::detail::cpu
#endif
