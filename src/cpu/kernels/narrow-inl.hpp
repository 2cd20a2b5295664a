// Vectors of f32 from and to memory of bf16 and f16. Compiled once per target, hence the toggling guard.
//
// Narrowing rounds to nearest, ties to even, and keeps NaN. Highway's own truncates bf16, and without F16C loses the
// infinities of f16. None of this depends on whether denormals are being flushed.
#if defined(RANVIER_NARROW_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_NARROW_INL
#undef RANVIER_NARROW_INL
#else
#define RANVIER_NARROW_INL
#endif

#include <hwy/highway.h>

#include <type_traits>

#include "cpu/kernels/any_floats.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
concept NarrowFloat = std::is_same_v<T, Bf16> || std::is_same_v<T, F16>;

/// Calls `body` with the pointer in its own type, and so compiles it three times.
template <class Body>
HWY_INLINE void with_type(AnyFloats data, const Body& body) {
  if (!data.narrow()) return body(data.as<float>());
  if (data.dtype() == DType::bf16) return body(data.as<Bf16>());
  body(data.as<F16>());
}

namespace narrow {

constexpr hn::ScalableTag<float> floats;
constexpr hn::ScalableTag<std::uint32_t> words;
constexpr hn::ScalableTag<std::int32_t> integers;
constexpr hn::Rebind<std::uint16_t, decltype(floats)> shorts;
using Vector = hn::Vec<decltype(floats)>;
using Words = hn::Vec<decltype(words)>;
/// As many narrow floats as a vector has lanes.
using Bits = hn::Vec<decltype(shorts)>;

HWY_INLINE Words word(std::uint32_t value) { return hn::Set(words, value); }

/// The low half of each word, whose high half is 0.
HWY_INLINE Bits low_halves(Words values) {
#if HWY_TARGET == HWY_AVX3
  return hn::TruncateTo(shorts, values);
#else
  return hn::DemoteTo(shorts, hn::BitCast(integers, values));
#endif
}

/// The same as `rounded_to_bf16`, unless it is a NaN with bits in its low half. Half a unit is added, except to a value
/// whose last kept bit and all bits below the half are 0: that one is exact, or a tie that goes down.
HWY_INLINE Words number_rounded_to_bf16(Vector value) {
  const Words bits = hn::BitCast(words, value);
#if HWY_TARGET == HWY_AVX3
  const __mmask16 rises = _mm512_test_epi32_mask(bits.raw, word(0x1'7fff).raw);
  return Words{_mm512_mask_add_epi32(bits.raw, rises, bits.raw, word(0x8000).raw)};
#elif HWY_TARGET == HWY_AVX2
  return hn::Add(bits, Words{_mm256_sign_epi32(word(0x8000).raw, hn::And(bits, word(0x1'7fff)).raw)});
#else
  return hn::Add(hn::Add(bits, word(0x7fff)), hn::And(hn::ShiftRight<16>(bits), word(1)));
#endif
}

/// The nearest bf16 in the high half of each word. The low half is arbitrary.
HWY_INLINE Words rounded_to_bf16(Vector value) {
  const Words quiet = hn::Or(hn::BitCast(words, value), word(0x40'0000));
  return hn::IfThenElse(hn::RebindMask(words, hn::Eq(value, value)), number_rounded_to_bf16(value), quiet);
}

template <NarrowFloat T>
HWY_INLINE Vector widened(Bits bits) {
  if constexpr (std::is_same_v<T, Bf16>) {
    return hn::BitCast(floats, hn::ShiftLeft<16>(hn::PromoteTo(words, bits)));
  } else {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_NEON
    return hn::PromoteTo(floats, hn::BitCast(hn::Rebind<hwy::float16_t, decltype(floats)>(), bits));
#else
    const Words all = hn::PromoteTo(words, bits);
    const auto size = hn::BitCast(integers, hn::And(all, word(0x7fff)));
    const auto bias = hn::IfThenElse(hn::Lt(size, hn::Set(integers, 0x7c00)), hn::Set(integers, (127 - 15) << 23),
                                     hn::Set(integers, (255 - 31) << 23));
    const Vector normal = hn::BitCast(floats, hn::Add(hn::ShiftLeft<13>(size), bias));
    const Vector denormal = hn::Mul(hn::ConvertTo(floats, size), hn::Set(floats, 0x1p-24F));
    const auto small = hn::RebindMask(floats, hn::Lt(size, hn::Set(integers, 0x400)));
    const Vector sign = hn::BitCast(floats, hn::ShiftLeft<16>(hn::And(all, word(0x8000))));
    return hn::Or(hn::IfThenElse(small, denormal, normal), sign);
#endif
  }
}

template <NarrowFloat T>
HWY_INLINE Bits narrowed(Vector value) {
  if constexpr (std::is_same_v<T, Bf16>) {
    return low_halves(hn::ShiftRight<16>(rounded_to_bf16(value)));
  } else {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_NEON
    return hn::BitCast(shorts, hn::DemoteTo(hn::Rebind<hwy::float16_t, decltype(floats)>(), value));
#else
    const Vector size = hn::Abs(value);
    const Words bits = hn::BitCast(words, size);
    // Floats near ½ are as far apart as the denormals of f16.
    const Vector half = hn::Set(floats, 0.5F);
    const Words denormal = hn::Sub(hn::BitCast(words, hn::Add(size, half)), hn::BitCast(words, half));
    const Words rounding = hn::Add(word(0xfff - ((127U - 15) << 23)), hn::And(hn::ShiftRight<13>(bits), word(1)));
    const Words limit = hn::IfThenElse(hn::RebindMask(words, hn::Eq(value, value)), word(0x7c00), word(0x7e00));
    const Words normal = hn::Min(hn::ShiftRight<13>(hn::Add(bits, rounding)), limit);
    const auto small = hn::RebindMask(words, hn::Lt(size, hn::Set(floats, 0x1p-14F)));
    const Words sign = hn::And(hn::ShiftRight<16>(hn::BitCast(words, value)), word(0x8000));
    return low_halves(hn::Or(hn::IfThenElse(small, denormal, normal), sign));
#endif
  }
}

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
/// Two vectors as one of bf16, in half the instructions that they take one at a time.
HWY_INLINE Words bf16_pair(Vector first, Vector second) {
  Words a = number_rounded_to_bf16(first);
  Words b = number_rounded_to_bf16(second);
#if HWY_TARGET == HWY_AVX3
  const bool has_nan = _mm512_cmp_ps_mask(first.raw, second.raw, _CMP_UNORD_Q) != 0;
#else
  const bool has_nan = _mm256_movemask_ps(_mm256_cmp_ps(first.raw, second.raw, _CMP_UNORD_Q)) != 0;
#endif
  if (HWY_UNLIKELY(has_nan)) {
    a = rounded_to_bf16(first);
    b = rounded_to_bf16(second);
  }
#if HWY_TARGET == HWY_AVX3
  const __m512i high_halves =
      _mm512_setr_epi64(0x7'0005'0003'0001, 0xf'000d'000b'0009, 0x17'0015'0013'0011, 0x1f'001d'001b'0019,
                        0x7'0005'0003'0001, 0xf'000d'000b'0009, 0x17'0015'0013'0011, 0x1f'001d'001b'0019);
  return Words{
      _mm512_mask_permutexvar_epi16(_mm512_permutexvar_epi16(high_halves, a.raw), 0xffff'0000, high_halves, b.raw)};
#else
  return Words{
      _mm256_permute4x64_epi64(_mm256_packus_epi32(hn::ShiftRight<16>(a).raw, hn::ShiftRight<16>(b).raw), 0xd8)};
#endif
}
#endif

}  // namespace narrow

template <NarrowFloat T>
HWY_INLINE narrow::Vector load(const T* from) {
  return narrow::widened<T>(hn::LoadU(narrow::shorts, reinterpret_cast<const std::uint16_t*>(from)));
}

template <NarrowFloat T>
HWY_INLINE void store(narrow::Vector value, T* to) {
  hn::StoreU(narrow::narrowed<T>(value), narrow::shorts, reinterpret_cast<std::uint16_t*>(to));
}

/// Two vectors that follow each other, which x86 narrows to bf16 with fewer instructions than one at a time.
template <NarrowFloat T>
HWY_INLINE void store_pair(narrow::Vector first, narrow::Vector second, T* to) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if constexpr (std::is_same_v<T, Bf16>) {
    return hn::StoreU(narrow::bf16_pair(first, second), narrow::words, reinterpret_cast<std::uint32_t*>(to));
  }
#endif
  store(first, to);
  store(second, to + hn::MaxLanes(narrow::floats));
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
