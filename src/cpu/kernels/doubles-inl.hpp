// Vectors of f64 for f32 values in memory. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_DOUBLES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_DOUBLES_INL
#undef RANVIER_DOUBLES_INL
#else
#define RANVIER_DOUBLES_INL
#endif

#include "cpu/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

using Doubles = hn::ScalableTag<double>;
using DoubleVector = hn::Vec<Doubles>;
constexpr int double_lanes = static_cast<int>(hn::MaxLanes(Doubles()));

/// Half 0 or 1 of a vector of 32-bit lanes, in 64-bit ones. A single lane is its own half 0.
template <int Half, class Wide, class V>
HWY_INLINE hn::Vec<Wide> promoted_half(Wide wide, V value) {
#if HWY_TARGET == HWY_SCALAR
  return hn::PromoteTo(wide, value);
#else
  const hn::Half<hn::DFromV<V>> half;
  return hn::PromoteTo(wide, Half == 0 ? hn::LowerHalf(half, value) : hn::UpperHalf(half, value));
#endif
}

HWY_INLINE DoubleVector load_promoted(const float* from) {
  return hn::PromoteTo(Doubles(), hn::LoadU(hn::Rebind<float, Doubles>(), from));
}

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
template <NarrowFloat T>
HWY_INLINE DoubleVector load_promoted(const T* from) {
  const hn::Rebind<float, Doubles> half;
  if constexpr (std::is_same_v<T, Bf16>) {
    const auto bits = hn::LoadU(hn::Rebind<std::uint16_t, Doubles>(), reinterpret_cast<const std::uint16_t*>(from));
#if HWY_TARGET == HWY_AVX2
    const hn::Vec128<std::uint16_t> words{_mm_unpacklo_epi16(_mm_setzero_si128(), bits.raw)};
#else
    const auto words = hn::ShiftLeft<16>(hn::PromoteTo(hn::Rebind<std::uint32_t, Doubles>(), bits));
#endif
    return hn::PromoteTo(Doubles(), hn::BitCast(half, words));
  } else {
    const auto values = hn::LoadU(hn::Rebind<hwy::float16_t, Doubles>(), reinterpret_cast<const hwy::float16_t*>(from));
    return hn::PromoteTo(Doubles(), hn::PromoteTo(half, values));
  }
}
#endif

HWY_INLINE void store_demoted(DoubleVector value, float* to) {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  // Highway's portable conversion makes infinities finite.
  HWY_ALIGN double values[double_lanes];
  hn::Store(value, Doubles(), values);
  for (int i = 0; i < double_lanes; ++i) to[i] = static_cast<float>(values[i]);
#else
  const hn::Rebind<float, Doubles> narrow;
  hn::StoreU(hn::DemoteTo(narrow, value), narrow, to);
#endif
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
