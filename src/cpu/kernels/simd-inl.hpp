// What every kernel needs beyond Highway. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_SIMD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_SIMD_INL
#undef RANVIER_SIMD_INL
#else
#define RANVIER_SIMD_INL
#endif

#include <hwy/highway.h>

#include "base/math.hpp"

/// Unrolls the next loop completely, so that arrays of vectors indexed by it can live in registers.
#define RANVIER_UNROLL _Pragma("GCC unroll 64")
#define RANVIER_KEEP_ROLLED _Pragma("GCC unroll 1")

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats floats;

/// Every target has vectors of a fixed size. The portable one may have a single lane.
constexpr int lanes = static_cast<int>(hn::MaxLanes(floats));
constexpr int vector_registers = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;

HWY_INLINE Vector zero() { return hn::Zero(floats); }
HWY_INLINE Vector splat(float value) { return hn::Set(floats, value); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(floats, from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, floats, to); }

/// The first 0 to `lanes` elements of a vector in memory. The others load as zero, and their memory is never touched.
class Partial {
 public:
  /// Whether it costs no more than a whole vector.
  static constexpr bool cheap = HWY_TARGET == HWY_AVX3;
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  HWY_INLINE explicit Partial(Index count) : mask_(hn::FirstN(floats, static_cast<std::size_t>(count))) {}
  HWY_INLINE Vector load(const float* from) const { return hn::MaskedLoad(mask_, floats, from); }
  HWY_INLINE void store(Vector value, float* to) const { hn::BlendedStore(value, mask_, floats, to); }

 private:
  hn::Mask<Floats> mask_;
#else
  HWY_INLINE explicit Partial(Index count) : count_(count) {}
  HWY_INLINE Vector load(const float* from) const {
    if (count_ == lanes) return hn::LoadU(floats, from);
    HWY_ALIGN float buffer[lanes] = {};
    for (int i = 0; i < lanes - 1; ++i) {
      if (i < count_) buffer[i] = from[i];
    }
    return hn::Load(floats, buffer);
  }
  HWY_INLINE void store(Vector value, float* to) const {
    if (count_ == lanes) return hn::StoreU(value, floats, to);
    HWY_ALIGN float buffer[lanes];
    hn::Store(value, floats, buffer);
    for (int i = 0; i < lanes - 1; ++i) {
      if (i < count_) to[i] = buffer[i];
    }
  }

 private:
  Index count_;
#endif
};

/// A whole vector, with the interface of Partial, so that one generic body serves a loop and its tail.
struct Whole {
  HWY_INLINE static Vector load(const float* from) { return hn::LoadU(floats, from); }
  HWY_INLINE static void store(Vector value, float* to) { hn::StoreU(value, floats, to); }
};

/// Limits `value` to bounds that are not NaN. A NaN stays one, as does -0 at a bound of 0.
HWY_INLINE Vector clamp(Vector value, Vector low, Vector high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Min(high, hn::Max(low, value));  // These return their second operand when unordered.
#else
  return hn::IfThenElse(hn::Gt(value, high), high, hn::IfThenElse(hn::Lt(value, low), low, value));
#endif
}

/// ReLU, by the same rules.
HWY_INLINE Vector rectified(Vector value) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Max(zero(), value);
#else
  return hn::IfThenZeroElse(hn::Lt(value, zero()), value);
#endif
}

/// sum += a · b, in the register that holds the sum. Left to itself, GCC moves the sums of a large tile around.
HWY_INLINE void add_product(Vector& sum, Vector a, Vector b) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  auto raw = sum.raw;
  asm("vfmadd231ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  sum.raw = raw;
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

/// Hides where an index or pointer came from, so that the compiler keeps it in one register instead of deriving
/// several.
template <class T>
HWY_INLINE T opaque(T value) {
  asm("" : "+r"(value));
  return value;
}

/// The sums of neighbouring lanes, those of `low` first.
HWY_INLINE Vector sums_of_pairs(Vector low, Vector high) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Add(low, high);
#else
  return hn::Add(hn::ConcatEven(floats, high, low), hn::ConcatOdd(floats, high, low));
#endif
}

HWY_INLINE float sum_of_lanes(Vector value) { return hn::GetLane(hn::SumOfLanes(floats, value)); }

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
