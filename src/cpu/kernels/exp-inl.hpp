// The exponential of a vector. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_EXP_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_EXP_INL
#undef RANVIER_EXP_INL
#else
#define RANVIER_EXP_INL
#endif

#include "cpu/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

/// eˣ within 2 ulp, with or without fused multiply-add. It underflows gradually to 0, overflows to infinity, keeps NaN,
/// and gives exactly 1 at 0. It writes x as k·ln 2 + r, with |r| ≤ ln 2 / 2, and scales a polynomial in r by 2ᵏ.
HWY_INLINE Vector exponential(Vector x) {
  constexpr float rounds_to_zero = -104;
  constexpr float overflows = 89;
  constexpr float log2_e = 1.44269504F;
  // The first part has so few bits that its product with k is exact.
  constexpr float ln2_high = 0x1.63p-1F;
  constexpr float ln2_low = static_cast<float>(0.693147180559945309 - ln2_high);
  // Adding this rounds to an integer, and leaves k plus twice the exponent bias in the low bits.
  constexpr float rounder = 0x1.8p23F + 2 * 127;

  // Lanes that come to 0, such as masked logits, are computed at 0 instead, since underflowing is slow.
  const hn::Mask<Floats> vanishes = hn::Lt(x, splat(rounds_to_zero));
  x = hn::IfThenZeroElse(vanishes, hn::IfThenElse(hn::Gt(x, splat(overflows)), splat(overflows), x));
  const Vector rounded = hn::MulAdd(x, splat(log2_e), splat(rounder));
  const Vector k = hn::Sub(rounded, splat(rounder));
  const Vector r = hn::NegMulAdd(k, splat(ln2_low), hn::NegMulAdd(k, splat(ln2_high), x));

  // Taylor's series, whose first term left out is below a tenth of an ulp.
  Vector series = hn::MulAdd(splat(1.0F / 5040), r, splat(1.0F / 720));
  series = hn::MulAdd(series, r, splat(1.0F / 120));
  series = hn::MulAdd(series, r, splat(1.0F / 24));
  series = hn::MulAdd(series, r, splat(1.0F / 6));
  series = hn::MulAdd(series, r, splat(1.0F / 2));
  series = hn::Add(hn::MulAdd(series, hn::Mul(r, r), r), splat(1));

  // 2ᵏ may be out of range when the result is not, so it is applied in two halves.
  const auto exponents = hn::BitCast(hn::RebindToUnsigned<Floats>(), rounded);
  const auto half = hn::ShiftRight<1>(exponents);
  const Vector first = hn::BitCast(floats, hn::ShiftLeft<23>(half));
  const Vector second = hn::BitCast(floats, hn::ShiftLeft<23>(hn::Sub(exponents, half)));
  return hn::IfThenZeroElse(vanishes, hn::Mul(hn::Mul(series, first), second));
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
