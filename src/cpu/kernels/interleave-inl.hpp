// A core looks ahead by about a hundred instructions, which is too few to overlap the long chains of an exponential or
// a logarithm in successive vectors. So loops take a few vectors at a time, and the compiler alternates their
// instructions. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_INTERLEAVE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_INTERLEAVE_INL
#undef RANVIER_INTERLEAVE_INL
#else
#define RANVIER_INTERLEAVE_INL
#endif

#include "cpu/kernels/stores-inl.hpp"

/// For the function that holds such a loop. On x86, GCC keeps independent chains one after another unless it is asked.
#if HWY_ARCH_X86 && !HWY_COMPILER_CLANG
#define RANVIER_INTERLEAVED HWY_FLATTEN __attribute__((optimize("schedule-insns", "sched-pressure", "fp-contract=off")))
#else
#define RANVIER_INTERLEAVED HWY_FLATTEN
#endif

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

/// As many as leave registers for the constants. Where stores can be streamed, they are whole cache lines.
constexpr int interleaved_vectors = vector_registers == 32 ? 4 : HWY_TARGET == HWY_AVX2 ? 2 : 1;
constexpr Index interleaved_floats = Index{interleaved_vectors} * lanes;
using InterleavedStrip = Strip<interleaved_vectors>;

/// How many floats ahead to prefetch an input, to cover the latency of memory.
constexpr Index inputs_ahead = 512;

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
