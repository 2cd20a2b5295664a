// What each reduction does with a vector of terms. Compiled once per target, hence the toggling guard.
//
// A fold has a state of one or two vectors, whose lanes are independent. `add` takes a vector of terms into a state,
// and `join` makes one of two states. Folds with 32-bit lanes must also join in 64-bit ones, as totals are kept.
#if defined(RANVIER_FOLDS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_FOLDS_INL
#undef RANVIER_FOLDS_INL
#else
#define RANVIER_FOLDS_INL
#endif

#include <hwy/contrib/math/math-inl.h>

#include "cpu/kernels/doubles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE::folds {

using Integers = hn::ScalableTag<std::int64_t>;

template <class D>
struct State {
  hn::Vec<D> first;
  hn::Vec<D> second;
};

template <class D>
HWY_INLINE State<D> chosen(hn::Mask<D> mask, State<D> yes, State<D> no) {
  return {hn::IfThenElse(mask, yes.first, no.first), hn::IfThenElse(mask, yes.second, no.second)};
}

/// What a fold needs to know of each term beyond its value.
enum class Context { none, origin, place };

template <class D>
constexpr bool is_real = std::is_floating_point_v<hn::TFromD<D>>;

template <class D, class T = hn::TFromD<D>>
HWY_INLINE hn::Vec<D> highest(D tag) {
  return hn::Set(tag, is_real<D> ? std::numeric_limits<T>::infinity() : std::numeric_limits<T>::max());
}
template <class D, class T = hn::TFromD<D>>
HWY_INLINE hn::Vec<D> lowest(D tag) {
  return hn::Set(tag, is_real<D> ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::min());
}

/// Folds that are rarely hot have one chain, which halves their code.
template <class T, class D, int Words, int Chains, Context Needs = Context::none>
struct Fold {
  using Element = T;
  using Tag = D;
  using V = hn::Vec<D>;
  static constexpr int words = Words;
  /// Independent states, to cover the latency of `add`.
  static constexpr int chains = Chains;
  static constexpr Context context = Needs;
};

template <class D>
HWY_NOINLINE hn::Vec<D> absolute_power(D tag, hn::Vec<D> x, hn::Vec<D> exponent) {
  // Where Highway's exponential ends, and where any result is 0.
  const auto most = hn::Set(tag, 706);
  const auto least = hn::Set(tag, -800);
  const auto size = hn::Abs(x);
  const auto vanishes = hn::Eq(size, hn::Zero(tag));
  const auto ordinary = hn::AndNot(vanishes, hn::Lt(size, highest(tag)));
  const auto logarithm = hn::Log(tag, hn::IfThenElse(ordinary, size, most));
  const auto scaled =
      hn::Mul(exponent, hn::IfThenElse(ordinary, logarithm, hn::IfThenElse(vanishes, lowest(tag), size)));
  const auto in_range = hn::Le(scaled, most);
  const auto result = hn::Exp(tag, hn::Max(hn::IfThenElseZero(in_range, scaled), least));
  return hn::IfThenElse(in_range, result, hn::Add(scaled, highest(tag)));
}

enum class Term { plain, absolute, square, power, nonzero };

template <Term Kind, class D>
HWY_INLINE hn::Vec<D> term(D tag, hn::Vec<D> x, hn::Vec<D> parameter) {
  if constexpr (Kind == Term::absolute) return hn::Abs(x);
  if constexpr (Kind == Term::power) return absolute_power(tag, x, parameter);
  if constexpr (Kind == Term::nonzero) return hn::IfThenZeroElse(hn::Eq(x, hn::Zero(tag)), hn::Set(tag, 1));
  return x;
}

struct Adding {
  template <class D>
  HWY_INLINE static State<D> empty(D tag) {
    return {hn::Zero(tag), hn::Zero(tag)};
  }
  template <class D>
  HWY_INLINE static State<D> join(State<D> a, State<D> b) {
    return {hn::Add(a.first, b.first), hn::Add(a.second, b.second)};
  }
};

template <class T, class D, Term Kind, int Chains>
struct Total : Fold<T, D, 1, Chains>, Adding {
  HWY_INLINE static State<D> add(State<D> state, hn::Vec<D> x, hn::Vec<D> /*context*/, hn::Vec<D> parameter) {
    // The square of a float is exact in a double, so fusing changes no bit.
    if constexpr (Kind == Term::square) return {hn::MulAdd(x, x, state.first), state.second};
    return {hn::Add(state.first, term<Kind>(D(), x, parameter)), state.second};
  }
};

/// In f64, and about one of the terms, Σ d² − (Σ d)² / n loses no more than the bits of n.
struct Moments : Fold<float, Doubles, 2, 4, Context::origin>, Adding {
  HWY_INLINE static State<Tag> add(State<Tag> state, V x, V origin, V /*parameter*/) {
    const V deviation = hn::Sub(x, origin);
    return {hn::Add(state.first, deviation), hn::MulAdd(deviation, deviation, state.second)};
  }
};

template <class T, class D>
struct Multiplying : Fold<T, D, 1, is_real<D> ? 4 : 1> {
  HWY_INLINE static State<D> empty(D tag) { return {hn::Set(tag, 1), hn::Zero(tag)}; }
  HWY_INLINE static State<D> add(State<D> state, hn::Vec<D> x, hn::Vec<D> /*context*/, hn::Vec<D> /*parameter*/) {
    return join(state, {x, x});
  }
  HWY_INLINE static State<D> join(State<D> a, State<D> b) {
    if constexpr (is_real<D>) {
      return {hn::Mul(a.first, b.first), a.second};
    } else {
      // Few targets can multiply 64-bit lanes.
      const hn::RebindToUnsigned<D> bits;
      HWY_ALIGN std::uint64_t factors[2][double_lanes];
      hn::Store(hn::BitCast(bits, a.first), bits, factors[0]);
      hn::Store(hn::BitCast(bits, b.first), bits, factors[1]);
      for (int i = 0; i < double_lanes; ++i) factors[0][i] *= factors[1][i];
      return {hn::BitCast(D(), hn::Load(bits, factors[0])), a.second};
    }
  }
};

/// Only the largest keeps a NaN from term to term. Joining passes it on to the smallest.
template <class T, class D, Term Kind, int Chains>
struct Extremes : Fold<T, D, 2, Chains> {
  template <class Any>
  HWY_INLINE static State<Any> empty(Any tag) {
    return {highest(tag), lowest(tag)};
  }
  HWY_INLINE static State<D> add(State<D> state, hn::Vec<D> x, hn::Vec<D> /*context*/, hn::Vec<D> parameter) {
    x = term<Kind>(D(), x, parameter);
    return {hn::Min(x, state.first), larger(x, state.second)};
  }
  template <class Any>
  HWY_INLINE static State<Any> join(State<Any> a, State<Any> b) {
    const hn::Vec<Any> low = hn::Min(a.first, b.first);
    const hn::Vec<Any> high = larger(a.second, b.second);
    if constexpr (is_real<Any>) return {hn::IfThenElse(hn::IsNaN(high), high, low), high};
    return {low, high};
  }

 private:
  template <class W>
  HWY_INLINE static W larger(W value, W best) {
    if constexpr (!is_real<D>) {
      return hn::Max(value, best);
    } else if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4) {
      return hn::IfThenElse(hn::IsNaN(value), value, hn::Max(value, best));  // Max returns `best` when unordered.
    } else {
      return hn::IfThenElse(hn::Or(hn::Gt(value, best), hn::IsNaN(value)), value, best);
    }
  }
};

/// The best value and its place. Places rise from term to term, but states are joined in any order.
template <class T, class D, int Chains>
struct Place : Fold<T, D, 2, Chains, Context::place> {
  HWY_INLINE static State<D> empty(D tag) { return {lowest(tag), highest(tag)}; }
  HWY_INLINE static State<D> add(State<D> state, hn::Vec<D> x, hn::Vec<D> place, hn::Vec<D> sign) {
    if constexpr (is_real<D>) {
      x = hn::Mul(x, sign);
    } else {
      x = hn::Xor(x, hn::BroadcastSignBit(sign));  // Unlike negation, this cannot overflow.
    }
    return chosen<D>(beats(x, state.first), {x, place}, state);
  }
  HWY_INLINE static State<D> join(State<D> a, State<D> b) {
    const auto earlier_equal = hn::AndNot(beats(a.first, b.first), hn::Lt(b.second, a.second));
    return chosen<D>(hn::Or(beats(b.first, a.first), earlier_equal), b, a);
  }

 private:
  HWY_INLINE static hn::Mask<D> beats(hn::Vec<D> value, hn::Vec<D> best) {
    if constexpr (is_real<D>) {
      return hn::AndNot(hn::Le(value, best), hn::Eq(best, best));
    } else {
      return hn::Gt(value, best);
    }
  }
};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE::folds
HWY_AFTER_NAMESPACE();

#endif
