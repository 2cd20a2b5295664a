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

/// The lowest power comes first. scripts/fit_polynomials.py gives the coefficients of each use.
template <class V, class T, int Terms>
HWY_INLINE V polynomial(V x, const T (&coefficients)[Terms]) {
  const hn::DFromV<V> tag;
  V sum = hn::Set(tag, coefficients[Terms - 1]);
  RANVIER_UNROLL
  for (int i = Terms - 2; i >= 0; --i) sum = hn::MulAdd(sum, x, hn::Set(tag, coefficients[i]));
  return sum;
}

/// The lesser of `value` and a bound that is not NaN. A NaN stays one.
HWY_INLINE Vector at_most(Vector value, Vector high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Min(high, value);
#else
  return hn::IfThenElse(hn::Gt(value, high), high, value);
#endif
}

HWY_INLINE Vector at_least(Vector value, Vector low) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Max(low, value);
#else
  return hn::IfThenElse(hn::Lt(value, low), low, value);
#endif
}

/// value · 2ᵏ for an integer k from −252 to 254.
HWY_INLINE Vector times_power_of_two(Vector value, Vector k) {
#if HWY_TARGET == HWY_AVX3
  return Vector{_mm512_maskz_scalef_ps(0xffff, value.raw, k.raw)};
#else
  // The sum leaves k plus twice the exponent bias in the low bits. 2ᵏ may be out of range when the result is not, so it
  // is applied in two halves.
  const auto exponents = hn::BitCast(hn::RebindToUnsigned<Floats>(), hn::Add(k, splat(0x1.8p23F + 2 * 127)));
  const auto half = hn::ShiftRight<1>(exponents);
  const Vector first = hn::BitCast(floats, hn::ShiftLeft<23>(half));
  const Vector second = hn::BitCast(floats, hn::ShiftLeft<23>(hn::Sub(exponents, half)));
  return hn::Mul(hn::Mul(value, first), second);
#endif
}

/// Adding this to a float below 2²² rounds it to an integer, which is left in the low bits.
constexpr float integer_rounder = 0x1.8p23F;

/// (eʳ − 1 − r) / r², for |r| ≤ ln 2 / 2.
HWY_INLINE Vector exponential_curve(Vector r) {
  return polynomial(r, {0.49999997F, 0.16666542F, 0.041667428F, 0.0083668735F, 0.0013872194F});
}

/// x = k·ln 2 + r with |r| ≤ ln 2 / 2, so that eˣ = 2ᵏ·(1 + r + r²·curve).
struct ExponentialParts {
  Vector k;
  Vector r;
  Vector curve;
};

HWY_INLINE ExponentialParts exponential_parts(Vector x) {
  constexpr float log2_e = 1.44269504F;
  // The first part has so few bits that its product with k is exact.
  constexpr float ln2_high = 0x1.63p-1F;
  constexpr float ln2_low = static_cast<float>(0.693147180559945309 - ln2_high);
  const Vector k = hn::Sub(hn::MulAdd(x, splat(log2_e), splat(integer_rounder)), splat(integer_rounder));
  const Vector r = hn::NegMulAdd(k, splat(ln2_low), hn::NegMulAdd(k, splat(ln2_high), x));
  return {k, r, exponential_curve(r)};
}

/// `exponential` for an x that is at most 89, or NaN.
HWY_INLINE Vector bounded_exponential(Vector x) {
  constexpr float rounds_to_zero = -104;
  // Lanes that come to 0, such as masked logits, are not left to underflow, which is slow.
  const hn::Mask<Floats> vanishes = hn::Lt(x, splat(rounds_to_zero));
  const auto [k, r, curve] = exponential_parts(HWY_TARGET == HWY_AVX3 ? x : hn::IfThenZeroElse(vanishes, x));
  const Vector series = hn::MulAdd(hn::MulAdd(curve, r, splat(1)), r, splat(1));
#if HWY_TARGET == HWY_AVX3
  return Vector{
      _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x.raw, splat(rounds_to_zero).raw, _CMP_NLT_UQ), series.raw, k.raw)};
#else
  return hn::IfThenZeroElse(vanishes, times_power_of_two(series, k));
#endif
}

/// `exponential` of the logarithm of a probability, or of NaN, in two thirds of the instructions. Denormal results may
/// be 0, so 2ᵏ is made in one step. It is also right up to 88, and infinite at 89.
HWY_INLINE Vector probability_from_log(Vector x) {
#if HWY_TARGET == HWY_AVX3
  return bounded_exponential(x);
#else
  // Its k is −127, whose power comes to 0.
  constexpr float least = -88;
  constexpr float exponent_bias = 127;
  const auto [k, r, curve] = exponential_parts(at_least(x, splat(least)));
  const auto exponent = hn::BitCast(hn::RebindToUnsigned<Floats>(), hn::Add(k, splat(integer_rounder + exponent_bias)));
  return hn::Mul(hn::MulAdd(hn::MulAdd(curve, r, splat(1)), r, splat(1)),
                 hn::BitCast(floats, hn::ShiftLeft<23>(exponent)));
#endif
}

/// eˣ within 2 ulp, with or without fused multiply-add. It underflows gradually to 0, overflows to infinity, keeps NaN,
/// and gives exactly 1 at 0.
HWY_INLINE Vector exponential(Vector x) {
  constexpr float overflows = 89;
  return bounded_exponential(at_most(x, splat(overflows)));
}

/// eˣ − 1 within 2 ulp, for an x that is at most 0, or NaN.
HWY_INLINE Vector exponential_minus_one(Vector x) {
  constexpr float rounds_to_minus_one = -18;
  const auto [k, r, curve] = exponential_parts(at_least(x, splat(rounds_to_minus_one)));
  const Vector power = times_power_of_two(splat(1), k);
  return hn::MulAdd(power, hn::MulAdd(hn::Mul(r, r), curve, r), hn::Sub(power, splat(1)));
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
