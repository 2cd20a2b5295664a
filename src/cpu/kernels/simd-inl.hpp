// What every kernel needs beyond Highway. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_SIMD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_SIMD_INL
#undef RANVIER_SIMD_INL
#else
#define RANVIER_SIMD_INL
#endif

#include <hwy/highway.h>

#include "base/math.hpp"
#include "cpu/kernels/hints.hpp"
#include "cpu/kernels/narrow-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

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
HWY_INLINE void store_pair(Vector first, Vector second, float* to) {
  store(first, to);
  store(second, to + lanes);
}

/// One element of any type of float.
HWY_INLINE float load_one(const float* from) { return *from; }
HWY_INLINE void store_one(float value, float* to) { *to = value; }
template <NarrowFloat T>
HWY_INLINE float load_one(const T* from) {
  return hn::GetLane(narrow::widened<T>(hn::Set(narrow::shorts, static_cast<std::uint16_t>(*from))));
}
template <NarrowFloat T>
HWY_INLINE void store_one(float value, T* to) {
  *to = T{hn::GetLane(narrow::narrowed<T>(splat(value)))};
}

/// The first 0 to `lanes` elements of a vector in memory. The others load as zero, and their memory is never touched.
class Partial {
 public:
  /// Whether it costs no more than a whole vector.
  static constexpr bool cheap = HWY_TARGET == HWY_AVX3;
#if HWY_TARGET == HWY_AVX3
  HWY_INLINE explicit Partial(Index count) : mask_(hn::FirstN(floats, static_cast<std::size_t>(count))) {}
  template <NarrowFloat T>
  HWY_INLINE Vector load(const T* from) const {
    return narrow::widened<T>({_mm256_maskz_loadu_epi16(mask_.raw, from)});
  }
  template <NarrowFloat T>
  HWY_INLINE void store(Vector value, T* to) const {
    _mm256_mask_storeu_epi16(to, mask_.raw, narrow::narrowed<T>(value).raw);
  }
#elif HWY_TARGET == HWY_AVX2
  HWY_INLINE explicit Partial(Index count)
      : mask_(hn::FirstN(floats, static_cast<std::size_t>(count))), count_(count) {}
  /// The masks are for pairs, so an odd last element goes alone.
  template <NarrowFloat T>
  HWY_INLINE Vector load(const T* from) const {
    narrow::Bits bits{_mm_maskload_epi32(reinterpret_cast<const int*>(from), pairs())};
    if (count_ % 2 != 0) {
      const auto last =
          hn::Eq(hn::Iota(narrow::shorts, 1), hn::Set(narrow::shorts, static_cast<std::uint16_t>(count_)));
      bits = hn::IfThenElse(last, hn::Set(narrow::shorts, static_cast<std::uint16_t>(from[count_ - 1])), bits);
    }
    return narrow::widened<T>(bits);
  }
  template <NarrowFloat T>
  HWY_INLINE void store(Vector value, T* to) const {
    const __m128i bits = narrow::narrowed<T>(value).raw;
    _mm_maskstore_epi32(reinterpret_cast<int*>(to), pairs(), bits);
    if (count_ % 2 != 0) {
      const __m128 last = _mm_permutevar_ps(_mm_castsi128_ps(bits), _mm_set1_epi32(static_cast<int>(count_ / 2)));
      to[count_ - 1] = static_cast<T>(_mm_cvtsi128_si32(_mm_castps_si128(last)));
    }
  }
#else
  HWY_INLINE explicit Partial(Index count) : count_(count) {}
  template <class T>
  HWY_INLINE Vector load(const T* from) const {
    if (count_ == lanes) return HWY_NAMESPACE::load(from);
    HWY_ALIGN T buffer[lanes] = {};
    for (int i = 0; i < lanes - 1; ++i) {
      if (i < count_) buffer[i] = from[i];
    }
    return HWY_NAMESPACE::load(buffer);
  }
  template <class T>
  HWY_INLINE void store(Vector value, T* to) const {
    if (count_ == lanes) return HWY_NAMESPACE::store(value, to);
    HWY_ALIGN T buffer[lanes];
    HWY_NAMESPACE::store(value, buffer);
    for (int i = 0; i < lanes - 1; ++i) {
      if (i < count_) to[i] = buffer[i];
    }
  }
#endif
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  HWY_INLINE Vector load(const float* from) const { return hn::MaskedLoad(mask_, floats, from); }
  HWY_INLINE void store(Vector value, float* to) const { hn::BlendedStore(value, mask_, floats, to); }
#endif

 private:
#if HWY_TARGET == HWY_AVX2
  HWY_INLINE __m128i pairs() const {
    return _mm_cmpgt_epi32(_mm_set1_epi32(static_cast<int>(count_ / 2)), _mm_setr_epi32(0, 1, 2, 3));
  }
#endif
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  hn::Mask<Floats> mask_;
#endif
#if HWY_TARGET != HWY_AVX3
  Index count_;
#endif
};

/// A whole vector, with the interface of Partial, so that one generic body serves a loop and its tail.
struct Whole {
  template <class T>
  HWY_INLINE static Vector load(const T* from) {
    return HWY_NAMESPACE::load(from);
  }
  template <class T>
  HWY_INLINE static void store(Vector value, T* to) {
    HWY_NAMESPACE::store(value, to);
  }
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

/// a / b, for vectors of any type of float. Use this and not `hn::Div`, whose emulation in Highway 1.4 gives 0 if b is
/// 0.
template <class V>
HWY_INLINE V quotient_of(V a, V b) {
#if HWY_TARGET == HWY_EMU128
  for (std::size_t i = 0; i < hn::MaxLanes(hn::DFromV<V>()); ++i) a.raw[i] /= b.raw[i];
  return a;
#else
  return hn::Div(a, b);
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
