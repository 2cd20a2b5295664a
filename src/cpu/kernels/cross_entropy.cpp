// It does not matter whether the search for the largest element sees a NaN, since the sum of exponentials always does.
#include "cpu/kernels/cross_entropy.hpp"

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/cross_entropy.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/math-inl.hpp"
#include "cpu/kernels/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector largest_along(const float* x, Index length) {
  Vector largest[strip_vectors];
  RANVIER_UNROLL
  for (Vector& so_far : largest) so_far = splat(x[0]);
  for_each_strip({0, length}, [&](const auto strip) HWY_ATTR {
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v)
      largest[v] = hn::Max(largest[v], strip.padded(strip.load(x, v), largest[v]));
  });
  RANVIER_UNROLL
  for (int v = 1; v < strip_vectors; ++v) largest[0] = hn::Max(largest[0], largest[v]);
  return hn::MaxOfLanes(floats, largest[0]);
}

/// Returns the sum of a group's exponentials, and stores them too unless `y` is null. The `next` group is fetched
/// meanwhile, since the search for its largest element has no arithmetic to hide that under.
HWY_INLINE double exponentials_along(const float* x, const float* next, Index length, Vector largest, float* y) {
  const auto terms = [&](const auto strip, int v) HWY_ATTR {
    if (v * lanes % line_floats == 0) __builtin_prefetch(next + strip.offset + Index{v} * lanes, 0, 2);
    const Vector value = bounded_exponential(strip.padded(hn::Sub(strip.load(x, v), largest), zero()));
    if (y) strip.store(value, y, v);
    return Terms{value, zero()};
  };
  return sum_along(length, terms).of_a;
}

/// The same two steps for a strip of groups.
template <class AnyStrip>
HWY_INLINE void exponentials_across(AnyStrip strip, Index length, GroupRows<const float> x, GroupRows<float> y,
                                    Vector (&largest)[AnyStrip::vectors], Sums<Vector> (&sums)[AnyStrip::vectors]) {
  RANVIER_UNROLL
  for (int v = 0; v < strip.vectors; ++v) largest[v] = strip.load(x.data, v);
  for (Index row = 1; row < length; ++row) {
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) largest[v] = hn::Max(largest[v], strip.load(x.data + row * x.stride, v));
  }
  sum_down(length, sums, [&](Index row, Terms* terms) HWY_ATTR {
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) {
      terms[v] = {bounded_exponential(hn::Sub(strip.load(x.data + row * x.stride, v), largest[v])), zero()};
      if (y.data) strip.store(terms[v].a, y.data + row * y.stride, v);
    }
  });
}

HWY_FLATTEN void sum_exponentials(Groups groups, GroupRows<const float> input, float* largest, float* sums) {
  if (!groups.across) {
    for (Index group = 0; group < groups.count; ++group) {
      const float* x = input.data + group * input.stride;
      const Vector top = largest_along(x, groups.length);
      largest[group] = hn::GetLane(top);
      sums[group] = static_cast<float>(exponentials_along(x, x + input.stride, groups.length, top, nullptr));
    }
    return;
  }
  for_each_strip({0, groups.count}, [&](const auto strip) HWY_ATTR {
    Vector tops[decltype(strip)::vectors];
    Sums<Vector> totals[decltype(strip)::vectors];
    exponentials_across(strip, groups.length, input, {}, tops, totals);
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) {
      strip.store(tops[v], largest, v);
      strip.store(totals[v].of_a, sums, v);
    }
  });
}

HWY_FLATTEN void take_logarithms(float* values, Index count) {
  for_each_strip<1>({0, count}, [&](const auto strip) HWY_ATTR { strip.store(logarithm(strip.load(values)), values); });
}

/// The shares in vector `v` of a strip of a tile's row.
template <class AnyStrip>
HWY_INLINE Vector shares_at(const ClassShares& shares, bool across, Index row, AnyStrip strip, int v = 0) {
  Vector share = splat(shares.even);
  if (shares.labels.data) {
    share = hn::MulAdd(splat(shares.labelled), strip.load(shares.labels.data + row * shares.labels.stride, v), share);
  }
  if (!shares.weights) return share;
  return hn::Mul(share, across ? splat(shares.weights[row]) : strip.load(shares.weights, v));
}

HWY_FLATTEN void sum_shares(Groups groups, ClassShares shares, GroupRows<const float> input, const float* largest,
                            float* totals, float* distances) {
  const auto terms_at = [&](bool across, Index row, const auto strip, int v) HWY_ATTR {
    const Vector share = shares_at(shares, across, row, strip, v);
    if (!input.data) return Terms{share, zero()};
    const Vector top = across ? strip.load(largest) : splat(largest[row]);
    const Vector distance = hn::Sub(top, strip.load(input.data + row * input.stride, v));
    return Terms{share, hn::IfThenZeroElse(hn::Eq(share, zero()), distance)};
  };
  if (!groups.across) {
    for (Index group = 0; group < groups.count; ++group) {
      const Sums<double> sums =
          sum_along(groups.length, [&](const auto strip, int v) HWY_ATTR { return terms_at(false, group, strip, v); });
      totals[group] = static_cast<float>(sums.of_a);
      if (input.data) distances[group] = static_cast<float>(sums.of_products);
    }
    return;
  }
  for_each_strip<1>({0, groups.count}, [&](const auto strip) HWY_ATTR {
    Sums<Vector> sums[1];
    sum_down(groups.length, sums, [&](Index row, Terms* terms) HWY_ATTR { *terms = terms_at(true, row, strip, 0); });
    strip.store(sums[0].of_a, totals);
    if (input.data) strip.store(sums[0].of_products, distances);
  });
}

HWY_FLATTEN void subtract_shares(Groups groups, ClassShares shares, const float* scales, GroupRows<float> output) {
  for (Index row = 0; row < (groups.across ? groups.length : groups.count); ++row) {
    float* y = output.data + row * output.stride;
    for_each_strip<1>({0, groups.across ? groups.count : groups.length}, [&](const auto strip) HWY_ATTR {
      const Vector scale = groups.across ? strip.load(scales) : splat(scales[row]);
      strip.store(hn::NegMulAdd(scale, shares_at(shares, groups.across, row, strip), strip.load(y)), y);
    });
  }
}

HWY_FLATTEN void scaled_softmax(Groups groups, GroupRows<const float> input, const float* scales,
                                GroupRows<float> output) {
  if (!groups.across) {
    for (Index group = 0; group < groups.count; ++group) {
      const float* x = input.data + group * input.stride;
      float* y = output.data + group * output.stride;
      const double sum = exponentials_along(x, x + input.stride, groups.length, largest_along(x, groups.length), y);
      const Vector factor = splat(static_cast<float>(scales[group] / sum));
      for_each_strip<1>({0, groups.length},
                        [&](const auto strip) HWY_ATTR { strip.store(hn::Mul(strip.load(y), factor), y); });
    }
    return;
  }
  for_each_strip({0, groups.count}, [&](const auto strip) HWY_ATTR {
    Vector tops[decltype(strip)::vectors];
    Sums<Vector> totals[decltype(strip)::vectors];
    exponentials_across(strip, groups.length, input, output, tops, totals);
    Vector factors[decltype(strip)::vectors];
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) factors[v] = quotient_of(strip.load(scales, v), totals[v].of_a);
    for (Index row = 0; row < groups.length; ++row) {
      float* y = output.data + row * output.stride;
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) strip.store(hn::Mul(strip.load(y, v), factors[v]), y, v);
    }
  });
}

HWY_FLATTEN void clear_floats(float* y, Index count) {
  constexpr Index store_lookahead = 32 * line_floats;  // It covers the latency of memory.
  // The compiler would call memset for a zero that it can see.
  const Vector nothing = hn::BitCast(floats, hn::Set(hn::RebindToSigned<Floats>(), opaque(0)));
  for_each_strip<1>({0, count}, [&](const auto strip) HWY_ATTR {
    __builtin_prefetch(y + strip.offset + store_lookahead, 1);
    strip.store(nothing, y);
  });
}

HWY_FLATTEN void exp(const float* x, float* y, Index count) {
  for_each_strip<1>({0, count}, [&](const auto strip) HWY_ATTR { strip.store(exponential(strip.load(x)), y); });
}

float widen_one(AnyFloats element) {
  float value = 0;
  with_type(element, [&](const auto* typed) HWY_ATTR { value = load_one(typed); });
  return value;
}

}  // namespace

constexpr CrossEntropyKernels cross_entropy_table{.sum_exponentials = sum_exponentials,
                                                  .take_logarithms = take_logarithms,
                                                  .sum_shares = sum_shares,
                                                  .subtract_shares = subtract_shares,
                                                  .scaled_softmax = scaled_softmax,
                                                  .clear = clear_floats,
                                                  .exp = exp,
                                                  .widen_one = widen_one};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const CrossEntropyKernels& cross_entropy_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, cross_entropy_table); }
}  // namespace ranvier::detail::cpu
#endif
