// The activations as function objects on vectors: f(x) is the forward op, and f(dy, saved) the backward. One that has
// options is constructed from them. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_ACTIVATION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_ACTIVATION_INL
#undef RANVIER_ACTIVATION_INL
#else
#define RANVIER_ACTIVATION_INL
#endif

#include <algorithm>
#include <limits>
#include <ranvier/ops/activation.hpp>

#include "cpu/kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE::activations {

constexpr float unbounded = std::numeric_limits<float>::infinity();

HWY_INLINE Vector option(double value) { return splat(static_cast<float>(value)); }
HWY_INLINE Vector if_positive(Vector x, Vector yes, Vector no) { return hn::IfThenElse(hn::Gt(x, zero()), yes, no); }

/// x / (1 + eᵗ), which is 0 once eᵗ is out of range even if x is infinite.
HWY_INLINE Vector over_one_plus_exponential(Vector x, Vector t) {
  constexpr float overflows = 88;
  // A denormal eᵗ would be lost beside the 1.
  return hn::IfThenZeroElse(hn::Gt(t, splat(overflows)), quotient_of(x, hn::Add(probability_from_log(t), splat(1))));
}

/// The slope of x·sigmoid(u), given x times the slope of u.
HWY_INLINE Vector gated_slope(Vector u, Vector stretch) {
  const Vector e = bounded_exponential(negative_magnitude(u));
  const Vector larger = quotient_of(splat(1), hn::Add(e, splat(1)));
  const Vector smaller = hn::Mul(e, larger);
  return hn::Mul(if_positive(u, larger, smaller), hn::MulAdd(stretch, if_positive(u, smaller, larger), splat(1)));
}

/// 2ᵗ within 2 ulp, for a t whose result is a normal number.
HWY_INLINE Vector power_of_two(Vector t) {
#if HWY_TARGET == HWY_AVX3
  const Vector fraction{_mm512_maskz_reduce_ps(0xffff, t.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
  const Vector whole = t;  // The instruction that scales rounds it down.
#else
  const Vector whole = hn::Floor(t);
  const Vector fraction = hn::Sub(t, whole);
#endif
  return times_power_of_two(
      polynomial(fraction, {1.0F, 0.6931513F, 0.2401646F, 0.055799514F, 0.009017481F, 0.0018669525F}), whole);
}

struct Relu {
  HWY_INLINE Vector operator()(Vector x) const { return rectified(x); }
  HWY_INLINE Vector operator()(Vector dy, Vector y) const { return hn::IfThenZeroElse(hn::Le(y, zero()), dy); }
};

struct LeakyRelu {
  HWY_INLINE explicit LeakyRelu(const ranvier::LeakyRelu& options)
      : slope(option(options.negative_slope)), least(splat(options.negative_slope == 0 ? 0 : -unbounded)) {}
  HWY_INLINE Vector operator()(Vector x) const { return if_positive(x, x, hn::Mul(at_least(x, least), slope)); }
  HWY_INLINE Vector operator()(Vector dy, Vector x) const { return if_positive(x, dy, hn::Mul(dy, slope)); }
  Vector slope;
  /// It keeps a slope of 0 from meeting −∞.
  Vector least;
};

struct Prelu {
  HWY_INLINE Vector operator()(Vector x, Vector weight) const { return if_positive(x, x, hn::Mul(x, weight)); }
};

struct Elu {
  HWY_INLINE explicit Elu(const ranvier::Elu& options) : alpha(option(options.alpha)) {}
  HWY_INLINE Vector operator()(Vector x) const {
    return if_positive(x, x, hn::Mul(alpha, exponential_minus_one(negative_magnitude(x))));
  }
  HWY_INLINE Vector operator()(Vector dy, Vector x) const {
    return if_positive(x, dy, hn::Mul(hn::Mul(alpha, bounded_exponential(negative_magnitude(x))), dy));
  }
  Vector alpha;
};

/// GELU is ReLU less |x| times the normal distribution's tail beyond |x|. The tail's logarithm is nearly a parabola, so
/// one polynomial serves every x, with no table and no division.
struct ExactGelu {
  /// From here on it is within 1e-8 of ReLU, and its slope within 4e-8.
  static constexpr float joins_relu = 6;

  HWY_INLINE Vector operator()(Vector x) const {
    const Vector a = hn::IfThenElseZero(hn::Lt(hn::Abs(x), splat(joins_relu)), hn::Abs(x));
    const Vector tail = power_of_two(polynomial(a, {-0.99999964F, -1.1511173F, -0.45912415F, -0.05272948F, 0.007384544F,
                                                    -0.00037541857F, -8.945598e-05F, 1.932199e-05F, -1.1798717e-06F}));
    return hn::NegMulAdd(a, tail, rectified(x));
  }

  HWY_INLINE Vector operator()(Vector dy, Vector x) const {
    // The slope's zero is taken out, in two parts, so that the slope keeps its relative accuracy there too.
    constexpr float root = 0.75179154F;
    constexpr float root_rest = -1.211445e-08F;
    const Vector a = at_most(hn::Abs(x), splat(joins_relu));
    const Vector size =
        power_of_two(polynomial(a, {-0.58840454F, -0.38320205F, -0.5605649F, -0.055178214F, 0.015276592F,
                                    -0.0032932465F, 0.0005235324F, -5.6798133e-05F, 3.706e-06F, -1.0867304e-07F}));
    const Vector to_root = hn::Add(hn::Sub(splat(root), a), splat(root_rest));
    const Vector on_left = hn::Mul(size, hn::IfThenZeroElse(hn::Eq(a, splat(joins_relu)), to_root));
    return hn::Mul(dy, if_positive(x, hn::Sub(splat(1), on_left), on_left));
  }
};

/// x·sigmoid(linear·x + cubic·x³), since (1 + tanh u) / 2 is the sigmoid of 2u.
struct TanhGelu {
  static constexpr float linear = 1.59576912F;
  static constexpr float cubic = 0.0713548163F;

  HWY_INLINE Vector operator()(Vector x) const {
    return over_one_plus_exponential(x, hn::Mul(x, polynomial(hn::Mul(x, x), {-linear, -cubic})));
  }

  HWY_INLINE Vector operator()(Vector dy, Vector x) const {
    constexpr float saturates = 20;
    x = clamp(x, splat(-saturates), splat(saturates));
    const Vector square = hn::Mul(x, x);
    return hn::Mul(dy, gated_slope(hn::Mul(x, polynomial(square, {linear, cubic})),
                                   hn::Mul(x, polynomial(square, {linear, 3 * cubic}))));
  }
};

struct Sigmoid {
  HWY_INLINE Vector operator()(Vector x) const { return sigmoid(x); }
  HWY_INLINE Vector operator()(Vector dy, Vector y) const { return hn::Mul(dy, hn::Mul(y, hn::Sub(splat(1), y))); }
};

struct HardSigmoid {
  template <class Options>
  HWY_INLINE explicit HardSigmoid(const Options& options) : alpha(option(options.alpha)), beta(option(options.beta)) {
    // Near a corner, alpha·x + beta may round to the wrong side of it, so slopes compare x itself.
    const double foot = -options.beta / options.alpha;
    const double top = (1 - options.beta) / options.alpha;
    left = option(std::min(foot, top));
    right = option(std::max(foot, top));
  }
  HWY_INLINE Vector operator()(Vector x) const { return clamp(hn::MulAdd(alpha, x, beta), zero(), splat(1)); }
  HWY_INLINE Vector operator()(Vector dy, Vector x) const { return hn::IfThenElseZero(on_ramp(x), hn::Mul(alpha, dy)); }
  HWY_INLINE hn::Mask<Floats> on_ramp(Vector x) const { return hn::And(hn::Gt(x, left), hn::Lt(x, right)); }
  Vector alpha, beta, left, right;
};

struct Swish {
  HWY_INLINE explicit Swish(const ranvier::Swish& options) : minus_alpha(option(-options.alpha)) {}
  HWY_INLINE Vector operator()(Vector x) const { return over_one_plus_exponential(x, hn::Mul(x, minus_alpha)); }
  HWY_INLINE Vector operator()(Vector dy, Vector x) const {
    constexpr float saturates = 128;
    const Vector u = clamp(hn::Mul(x, hn::Neg(minus_alpha)), splat(-saturates), splat(saturates));
    return hn::Mul(dy, gated_slope(u, u));
  }
  Vector minus_alpha;
};

struct HardSwish {
  HWY_INLINE explicit HardSwish(const ranvier::HardSwish& options) : gate(options) {}
  HWY_INLINE Vector operator()(Vector x) const {
    const Vector open = gate(x);
    return hn::IfThenZeroElse(hn::Eq(open, zero()), hn::Mul(x, open));
  }
  HWY_INLINE Vector operator()(Vector dy, Vector x) const {
    const Vector rise = hn::MulAdd(gate.alpha, x, gate.beta);
    const Vector level = hn::IfThenZeroElse(hn::Lt(rise, splat(0.5F)), dy);
    const Vector sloped = hn::Mul(dy, hn::MulAdd(gate.alpha, x, rise));
    return hn::IfThenElse(hn::Or(gate.on_ramp(x), hn::IsNaN(x)), sloped, level);
  }
  HardSigmoid gate;
};

/// With e = eˣ and n = e² + 2e, tanh(softplus(x)) is n / (n + 2).
struct Mish {
  /// Beyond these it is x or 0, and between them no power of e overflows.
  HWY_INLINE static Vector limited(Vector x) { return clamp(x, splat(-128), splat(20)); }

  HWY_INLINE Vector operator()(Vector x) const {
    const Vector e = bounded_exponential(limited(x));
    const Vector n = hn::MulAdd(e, e, hn::Add(e, e));
    return hn::Mul(at_least(x, splat(-128)), quotient_of(n, hn::Add(n, splat(2))));
  }

  HWY_INLINE Vector operator()(Vector dy, Vector x) const {
    x = limited(x);
    const Vector e = bounded_exponential(x);
    const Vector n = hn::MulAdd(e, e, hn::Add(e, e));
    const Vector inverse = quotient_of(splat(1), hn::Add(n, splat(2)));
    const Vector bend = hn::Mul(hn::Mul(x, splat(4)), hn::MulAdd(e, e, e));
    return hn::Mul(dy, hn::Mul(hn::MulAdd(bend, inverse, n), inverse));
  }
};

struct Softplus {
  HWY_INLINE explicit Softplus(const ranvier::Softplus& options)
      : beta(option(options.beta)), inverse(option(1 / options.beta)) {}
  /// The straight part is x itself, since beta·x may overflow.
  HWY_INLINE Vector operator()(Vector x) const {
    const Vector t = hn::Mul(beta, x);
    return hn::MulAdd(softplus_excess(t), inverse, hn::IfThenElseZero(hn::Gt(t, zero()), x));
  }
  HWY_INLINE Vector operator()(Vector dy, Vector x) const { return hn::Mul(dy, sigmoid(hn::Mul(beta, x))); }
  Vector beta, inverse;
};

struct Tanh {
  HWY_INLINE Vector operator()(Vector x) const { return hyperbolic_tangent(x); }
  HWY_INLINE Vector operator()(Vector dy, Vector y) const {
    return hn::Mul(dy, hn::Mul(hn::Sub(splat(1), y), hn::Add(splat(1), y)));
  }
};

struct Clip {
  HWY_INLINE explicit Clip(const ranvier::Clip& options)
      : low(option(options.min.value_or(-unbounded))), high(option(options.max.value_or(unbounded))) {}
  HWY_INLINE Vector operator()(Vector x) const { return at_most(at_least(x, low), high); }
  HWY_INLINE Vector operator()(Vector dy, Vector x) const {
    return hn::IfThenElseZero(hn::And(hn::Ge(x, low), hn::Le(x, high)), dy);
  }
  Vector low, high;
};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE::activations
HWY_AFTER_NAMESPACE();

#endif
