// Arithmetic as functions, and function objects, on vectors. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_ARITHMETIC_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_ARITHMETIC_INL
#undef RANVIER_ARITHMETIC_INL
#else
#define RANVIER_ARITHMETIC_INL
#endif

#include <cmath>
#include <limits>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/math.hpp>

#include "cpu/kernels/powers-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE::arithmetic {

/// A function that needs no options, as an object.
template <auto Function>
struct Plain {
  template <class... Vectors>
  HWY_INLINE Vector operator()(Vectors... inputs) const {
    return Function(inputs...);
  }
};

HWY_INLINE Vector add(Vector a, Vector b) { return hn::Add(a, b); }
HWY_INLINE Vector subtract(Vector a, Vector b) { return hn::Sub(a, b); }
HWY_INLINE Vector multiply(Vector a, Vector b) { return hn::Mul(a, b); }
HWY_INLINE Vector divide(Vector a, Vector b) { return quotient_of(a, b); }
HWY_INLINE Vector minimum(Vector a, Vector b) { return hn::IfThenElse(hn::Eq(b, b), at_most(a, b), b); }
HWY_INLINE Vector maximum(Vector a, Vector b) { return hn::IfThenElse(hn::Eq(b, b), at_least(a, b), b); }
HWY_INLINE Vector square(Vector x) { return hn::Mul(x, x); }
HWY_INLINE Vector abs(Vector x) { return hn::AndNot(splat(-0.0F), x); }
HWY_INLINE Vector negate(Vector x) { return hn::Neg(x); }
HWY_INLINE Vector sign(Vector x) { return hn::IfThenElse(hn::Gt(abs(x), zero()), hn::CopySign(splat(1), x), x); }
// Highway's portable versions lose the sign of a zero.
HWY_INLINE Vector signed_like(Vector y, Vector x) { return HWY_TARGET >= HWY_EMU128 ? hn::CopySign(y, x) : y; }
HWY_INLINE Vector round(Vector x) { return signed_like(hn::Round(x), x); }
HWY_INLINE Vector floor(Vector x) { return signed_like(hn::Floor(x), x); }
HWY_INLINE Vector ceil(Vector x) { return signed_like(hn::Ceil(x), x); }

struct Scale {
  // Adding -0 changes nothing, not even the sign of a zero.
  HWY_INLINE explicit Scale(const ranvier::Scale& options)
      : scale(splat(static_cast<float>(options.scale))),
        before(splat(options.bias_after_scale ? -0.0F : static_cast<float>(options.bias))),
        after(splat(options.bias_after_scale ? static_cast<float>(options.bias) : -0.0F)) {}
  HWY_INLINE Vector operator()(Vector x, Vector factor) const { return hn::MulAdd(factor, hn::Add(x, before), after); }
  HWY_INLINE Vector operator()(Vector x) const { return (*this)(x, scale); }
  Vector scale, before, after;
};

/// The exponents that a few multiplications or a root can do within 4 ulp.
struct SimplePow {
  static bool takes(double e) { return std::abs(e) == 0.5 || (e >= -2 && e <= 4 && e == std::floor(e)); }

  HWY_INLINE explicit SimplePow(const ranvier::Pow& options)
      : scale(splat(static_cast<float>(options.scale))), halves(static_cast<int>(2 * options.exponent)) {}
  HWY_INLINE Vector operator()(Vector x) const { return hn::Mul(scale, unscaled(x)); }
  /// Unlike a root, pow takes −0 and −∞ as positive.
  HWY_INLINE static Vector radicand(Vector x) {
    return hn::IfThenElse(hn::Eq(x, splat(-std::numeric_limits<float>::infinity())), abs(x), hn::Add(x, zero()));
  }
  HWY_INLINE Vector unscaled(Vector x) const {
    switch (halves) {
      case -4: return square(quotient_of(splat(1), x));
      case -2: return quotient_of(splat(1), x);
      case -1: return inverse_square_root(radicand(x));
      case 0: return splat(1);
      case 1: return square_root(radicand(x));
      case 2: return x;
      case 4: return square(x);
      case 6: return hn::Mul(square(x), x);
      default: return square(square(x));
    }
  }
  Vector scale;
  int halves;
};

struct Pow {
  HWY_INLINE explicit Pow(const ranvier::Pow& options) : scale(splat(static_cast<float>(options.scale))) {
    // All exponents too small for a float give the same results, but not those of 0.
    constexpr double least = std::numeric_limits<float>::min();
    const double e = std::abs(options.exponent) < least ? std::copysign(least, options.exponent) : options.exponent;
    const auto rounded = static_cast<float>(e);
    const bool finite = std::isfinite(rounded);
    const double remainder = std::abs(std::fmod(e, 2));
    exponent = splat(rounded);
    rest = finite ? e - rounded : 0;
    parity = splat(!finite ? rounded : remainder == 0 || remainder == 1 ? static_cast<float>(remainder) : 0.5F);
  }
  HWY_INLINE Vector operator()(Vector x) const { return hn::Mul(scale, power(x, exponent, rest, parity)); }
  HWY_INLINE Vector operator()(Vector x, Vector y) const { return hn::Mul(scale, power(x, y, 0, y)); }
  Vector scale, exponent, parity;
  double rest;
};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE::arithmetic
HWY_AFTER_NAMESPACE();

#endif
