// Powers, roots, sine and cosine of a vector, each within 4 ulp. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_POWERS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_POWERS_INL
#undef RANVIER_POWERS_INL
#else
#define RANVIER_POWERS_INL
#endif

#include <cmath>
#include <limits>

#include "cpu/kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

HWY_INLINE Vector square_root(Vector x) { return hn::Sqrt(x); }

HWY_INLINE Vector inverse_square_root(Vector x) {
#if HWY_TARGET == HWY_AVX3
  // One step of Newton's method. At 0 and infinity the step is NaN, and the estimate is exact.
  const Vector estimate{_mm512_maskz_rsqrt14_ps(0xffff, x.raw)};
  const Vector error = hn::NegMulAdd(hn::Mul(x, estimate), estimate, splat(1));
  return hn::IfThenElse(hn::Eq(error, error), hn::MulAdd(hn::Mul(estimate, splat(0.5F)), error, estimate), estimate);
#else
  return quotient_of(splat(1), hn::Sqrt(x));
#endif
}

/// n + r / ln 2 = e·log₂(2ᵏ·(1 + f)), with an integer n. Its 8 bits and the result's 24 need doubles.
template <class Narrow>
HWY_INLINE void scaled_logarithm(Narrow k, Narrow f, Narrow y, double rest_of_y, Narrow& n, Narrow& r) {
  constexpr double out_of_range = 200;
  constexpr double rounder = 0x1.8p52;
  const hn::DFromV<Narrow> narrow;
  const hn::Rebind<double, decltype(narrow)> wide;
  const auto fraction = hn::PromoteTo(wide, f);
  const auto ratio =
      polynomial(fraction, {1.442695040915249, -0.7213475254689161, 0.48089833280709715, -0.36067276440013535,
                            0.2885396505114909, -0.24050514892780286, 0.20612563271174553, -0.1790516396060367,
                            0.15863778945599025, -0.15664079368444891, 0.1564660768748761, -0.08875781052418148});
  auto t = hn::Mul(hn::Add(hn::PromoteTo(wide, y), hn::Set(wide, rest_of_y)),
                   hn::MulAdd(fraction, ratio, hn::PromoteTo(wide, k)));
  t = hn::IfThenElse(hn::Gt(hn::Abs(t), hn::Set(wide, out_of_range)), hn::CopySign(hn::Set(wide, out_of_range), t), t);
  const auto whole = hn::Sub(hn::Add(t, hn::Set(wide, rounder)), hn::Set(wide, rounder));
  n = hn::DemoteTo(narrow, whole);
  r = hn::DemoteTo(narrow, hn::Mul(hn::Sub(t, whole), hn::Set(wide, 0.693147180559945309)));
}

/// |x|ᵉ for e = y + rest_of_y. It is NaN where e·log|x| is.
HWY_INLINE Vector power_of_magnitude(Vector x, Vector y, double rest_of_y) {
  const auto [k, f] = logarithm_parts(hn::Abs(x));
#if HWY_TARGET == HWY_SCALAR
  Vector n;
  Vector r;
  scaled_logarithm(k, f, y, rest_of_y, n, r);
#else
  const hn::Half<Floats> half;
  hn::Vec<decltype(half)> ns[2];
  hn::Vec<decltype(half)> rs[2];
  scaled_logarithm(hn::LowerHalf(half, k), hn::LowerHalf(half, f), hn::LowerHalf(half, y), rest_of_y, ns[0], rs[0]);
  scaled_logarithm(hn::UpperHalf(half, k), hn::UpperHalf(half, f), hn::UpperHalf(half, y), rest_of_y, ns[1], rs[1]);
  const Vector n = hn::Combine(floats, ns[1], ns[0]);
  const Vector r = hn::Combine(floats, rs[1], rs[0]);
#endif
  return times_power_of_two(hn::MulAdd(hn::MulAdd(exponential_curve(r), r, splat(1)), r, splat(1)), n);
}

/// xᵉ with the special cases of C's pow, for e = y + rest_of_y. `parity` is e, or anything that is a fraction, odd or
/// even when e is.
HWY_INLINE Vector power(Vector x, Vector y, double rest_of_y, Vector parity) {
  const Vector one = splat(1);
  const Vector half_parity = hn::Mul(parity, splat(0.5F));
  const hn::Mask<Floats> integer = hn::Eq(hn::Floor(parity), parity);
  const hn::Mask<Floats> odd = hn::And(integer, hn::Lt(hn::Floor(half_parity), half_parity));
  const hn::Mask<Floats> is_one =
      hn::Or(hn::Or(hn::Eq(y, zero()), hn::Eq(x, one)), hn::And(hn::Eq(x, hn::Neg(one)), integer));
  const hn::Mask<Floats> negative =
      hn::And(hn::Lt(x, zero()), hn::Gt(x, splat(-std::numeric_limits<float>::infinity())));
  const Vector size = hn::IfThenElse(is_one, one, power_of_magnitude(x, y, rest_of_y));
  return hn::IfThenElse(hn::AndNot(integer, negative), splat(std::numeric_limits<float>::quiet_NaN()),
                        hn::Or(size, hn::IfThenElseZero(odd, hn::And(x, splat(-0.0F)))));
}

// π in parts, whose multiples can be taken from an angle up to the limit without losing what is left of it.
#if HWY_NATIVE_FMA
constexpr float pi_parts[] = {0x1.921fb6p1F, -0x1.777a5cp-24F, -0x1.ee59dap-49F};
constexpr float largest_reduced_angle = 0x1p18F;
#else
constexpr float pi_parts[] = {0x3.24p0F, 0x3fp-16F, 0x6ap-24F, 0x88p-32F, 0x85a309p-56F};
constexpr float largest_reduced_angle = 0x1p14F;
#endif

/// Larger angles need hundreds of bits of π, which the C library has.
[[gnu::noinline, gnu::cold]] inline void redo_large_angles(const float* angles, float* results, bool cosine) {
  for (int i = 0; i < lanes; ++i) {
    const double angle = angles[i];
    if (std::abs(angle) <= largest_reduced_angle) continue;
    results[i] = static_cast<float>(cosine ? std::cos(angle) : std::sin(angle));
  }
}

/// ±sin r, for the r that is left of |x| after the nearest multiple of π, or for the cosine of π plus a half.
template <bool Cosine>
HWY_INLINE Vector sinusoid(Vector x) {
  const Vector angle = hn::Abs(x);
  const Vector turns = hn::Mul(angle, splat(0.318309886F));
  const Vector rounded = hn::Add(Cosine ? hn::Add(turns, splat(0.5F)) : turns, splat(integer_rounder));
  Vector n = hn::Sub(rounded, splat(integer_rounder));
  if (Cosine) n = hn::Sub(n, splat(0.5F));
  Vector r = angle;
  RANVIER_UNROLL
  for (const float part : pi_parts) r = hn::NegMulAdd(n, splat(part), r);

  const Vector square = hn::Mul(r, r);
  const Vector curve = polynomial(square, {-0.16666658F, 0.008333025F, -0.00019806194F, 2.5976985e-06F});
  const Vector sine = clamp(hn::MulAdd(hn::Mul(r, square), curve, r), splat(-1), splat(1));
  const Vector flip = hn::BitCast(floats, hn::ShiftLeft<31>(hn::BitCast(hn::RebindToUnsigned<Floats>(), rounded)));
  const Vector result = hn::Xor(sine, Cosine ? flip : hn::Xor(flip, hn::And(x, splat(-0.0F))));
  if (HWY_LIKELY(hn::AllFalse(floats, hn::Gt(angle, splat(largest_reduced_angle))))) return result;

  HWY_ALIGN float angles[lanes];
  HWY_ALIGN float results[lanes];
  store(x, angles);
  store(result, results);
  redo_large_angles(angles, results, Cosine);
  return load(results);
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
