// The dot products that Highway lacks. Compiled once per target, hence the toggling guard.
//
// They are assembly, so that no function needs a target of its own. A kernel that uses one may run only where
// `Machine::dots` has it.
#if defined(RANVIER_DOT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_DOT_INL
#undef RANVIER_DOT_INL
#else
#define RANVIER_DOT_INL
#endif

#include "cpu/kernels/simd-inl.hpp"

#ifdef __ARM_FEATURE_BF16_VECTOR_ARITHMETIC
#define RANVIER_ARM_DOTS ""
#else
#define RANVIER_ARM_DOTS ".arch armv8.6-a+fp16+crypto+sve\n"
#endif

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

constexpr hn::ScalableTag<std::int32_t> integers;
/// Sums, or the four bytes or two bf16 that meet in each.
using Integers = hn::Vec<decltype(integers)>;

/// Whether this target has the instruction. If not, the function below it exists only to be left uncalled.
constexpr bool has_int8_dot = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_NEON;
/// The bytes of `a` are unsigned on x86 and signed on Arm. Those of `b` are signed.
constexpr bool int8_dot_takes_unsigned = HWY_ARCH_X86;

/// Each sum gains the four products of its lane's bytes, exactly, and wraps around.
HWY_INLINE void add_byte_products([[maybe_unused]] Integers& sum, [[maybe_unused]] Integers a,
                                  [[maybe_unused]] Integers b) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_NEON
  auto raw = sum.raw;
#if HWY_TARGET == HWY_AVX3
  asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
#elif HWY_TARGET == HWY_AVX2
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(raw) : "x"(a.raw), "x"(b.raw));
#else
  asm(RANVIER_ARM_DOTS "sdot %0.4s, %1.16b, %2.16b" : "+w"(raw) : "w"(a.raw), "w"(b.raw));
#endif
  sum.raw = raw;
#endif
}

constexpr bool has_bf16_dot = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON;

/// Each sum gains the two products of its lane's bf16. Denormals are flushed, and Arm rounds to odd.
HWY_INLINE void add_bf16_products([[maybe_unused]] Vector& sum, [[maybe_unused]] Integers a,
                                  [[maybe_unused]] Integers b) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON
  auto raw = sum.raw;
#if HWY_TARGET == HWY_AVX3
  asm("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
#else
  asm(RANVIER_ARM_DOTS "bfdot %0.4s, %1.8h, %2.8h" : "+w"(raw) : "w"(a.raw), "w"(b.raw));
#endif
  sum.raw = raw;
#endif
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
