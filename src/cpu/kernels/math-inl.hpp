// Elementary functions of a vector. Each is within 4 ulp with or without fused multiply-add, keeps NaN, and gives the
// limit at an infinity. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_MATH_INL
#undef RANVIER_MATH_INL
#else
#define RANVIER_MATH_INL
#endif

#include "cpu/kernels/exp-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

HWY_INLINE Vector negative_magnitude(Vector x) { return hn::Or(x, splat(-0.0F)); }

/// x = 2ᵏ·(1 + f) with 1 + f between √½ and √2. Where log x is not finite, k is log x.
struct LogarithmParts {
  Vector k;
  Vector f;
};

HWY_INLINE LogarithmParts logarithm_parts(Vector x) {
#if HWY_TARGET == HWY_AVX3
  const Vector mantissa{_mm512_maskz_getmant_ps(0xffff, x.raw, _MM_MANT_NORM_1_2, _MM_MANT_SIGN_zero)};
  const Vector exponent =
      hn::IfThenElse(hn::Lt(x, zero()), splat(__builtin_nanf("")), Vector{_mm512_maskz_getexp_ps(0xffff, x.raw)});
  const hn::Mask<Floats> high = hn::Gt(mantissa, splat(1.41421356F));
  return {hn::IfThenElse(high, hn::Add(exponent, splat(1)), exponent),
          hn::MulAdd(mantissa, hn::IfThenElse(high, splat(0.5F), splat(1)), splat(-1))};
#else
  const hn::RebindToSigned<Floats> integers;
  const Vector infinity = splat(__builtin_inff());
  const hn::Mask<Floats> denormal = hn::Lt(x, splat(0x1p-126F));
  const auto bits = hn::BitCast(integers, hn::Abs(hn::IfThenElse(denormal, hn::Mul(x, splat(0x1p23F)), x)));
  const auto exponent = hn::ShiftRight<23>(hn::Sub(bits, hn::BitCast(integers, splat(0.70710678F))));
  const Vector mantissa = hn::BitCast(floats, hn::Sub(bits, hn::ShiftLeft<23>(exponent)));
  Vector k = hn::Sub(hn::ConvertTo(floats, exponent), hn::IfThenElseZero(denormal, splat(23)));
  k = hn::IfThenElse(hn::Lt(x, infinity), k, x);
  k = hn::IfThenElse(hn::Lt(x, zero()), splat(__builtin_nanf("")), k);
  return {hn::IfThenElse(hn::Eq(x, zero()), hn::Neg(infinity), k), hn::Sub(mantissa, splat(1))};
#endif
}

HWY_INLINE Vector logarithm_from(Vector k, Vector f) {
  const Vector curve = polynomial(
      f, {-0.4999999F, 0.33333948F, -0.25001785F, 0.19962157F, -0.1657003F, 0.14916763F, -0.14309868F, 0.087405376F});
  return hn::MulAdd(k, splat(0.693147181F), hn::MulAdd(hn::Mul(f, f), curve, f));
}

/// The natural logarithm: −∞ at 0, and NaN below.
HWY_INLINE Vector logarithm(Vector x) {
  const auto [k, f] = logarithm_parts(x);
  return logarithm_from(k, f);
}

/// 1 / (1 + e⁻ˣ), which is accurate however small it is.
HWY_INLINE Vector sigmoid(Vector x) {
  const Vector e = bounded_exponential(negative_magnitude(x));
  return quotient_of(hn::IfThenElse(hn::Lt(x, zero()), e, splat(1)), hn::Add(e, splat(1)));
}

HWY_INLINE Vector hyperbolic_tangent(Vector x) {
  const Vector t = exponential_minus_one(hn::Mul(hn::Abs(x), splat(-2)));
  return hn::CopySign(quotient_of(t, hn::Add(t, splat(2))), x);
}

/// erf x, as 1 − e^(log erfc x), since that logarithm is nearly a parabola.
HWY_INLINE Vector error_function(Vector x) {
  constexpr float rounds_to_one = 4;
  const Vector a = at_most(hn::Abs(x), splat(rounds_to_one));
  const Vector ratio = polynomial(a, {-1.1283792F, -0.63661504F, -0.10283256F, 0.019404124F, -0.00038206702F,
                                      -0.0010544445F, 0.00026294944F, -5.119853e-06F, -4.2256615e-06F});
  return hn::CopySign(exponential_minus_one(hn::Mul(a, ratio)), x);
}

/// softplus(x) − max(x, 0).
HWY_INLINE Vector softplus_excess(Vector x) {
  const Vector e = bounded_exponential(negative_magnitude(x));
  const Vector ratio = polynomial(e, {1.0F, -0.4999993F, 0.33330476F, -0.24958247F, 0.19693746F, -0.1535085F,
                                      0.10673169F, -0.057594087F, 0.020168265F, -0.003310628F});
  return hn::Mul(e, ratio);
}

/// log(1 + eˣ), which never overflows.
HWY_INLINE Vector softplus(Vector x) { return hn::Add(softplus_excess(x), rectified(x)); }

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
