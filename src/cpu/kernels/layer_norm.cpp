// The variance is the mean of squares less the square of the mean, which takes one pass and is accurate while the mean
// is no larger than the deviation. A group whose mean is larger gets a second pass, shifted by that mean. The shift and
// the small mean that is left are subtracted one after the other, so that rounding the mean to f32 costs nothing.
#include "cpu/kernels/layer_norm.hpp"

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/layer_norm.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/pieces-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// Statistics end in a long chain of scalar steps, so those of several short groups are started before any is used.
constexpr Index most_batch_groups = 8;
/// A batch stays in L1.
constexpr Index most_batch_floats = 2048;

HWY_INLINE Index batch_of(Index length) {
  return HWY_MAX(HWY_MIN(most_batch_floats / HWY_MAX(length, 1), most_batch_groups), 1);
}

/// The statistics of an empty group are 0.
HWY_INLINE double inverse_of(Index length) { return length > 0 ? 1 / static_cast<double>(length) : 0; }

template <class T>
struct Moments {
  T shift;
  /// Of the shifted values.
  T mean;
  T variance;
};

HWY_INLINE Vector normalise(Vector x, Vector mean, Vector inverse_deviation) {
  return hn::Mul(hn::Sub(x, mean), inverse_deviation);
}

/// The gradient of an input from that of its normalised value, given the group's means of that and of their product.
HWY_INLINE Vector input_gradient(Terms terms, Sums<Vector> means, Vector inverse_deviation) {
  return hn::Mul(hn::NegMulAdd(terms.b, means.of_products, hn::Sub(terms.a, means.of_a)), inverse_deviation);
}

HWY_INLINE Moments<float> moments_along(const float* x, Index length, double inverse_length, float shift,
                                        bool centred) {
  const Sums<double> sums = sum_along(length, [&](const auto strip, int v) HWY_ATTR {
    const Vector shifted = hn::Sub(strip.load(x, v), splat(shift));
    return Terms{shifted, shifted};
  });
  const double mean = centred ? sums.of_a * inverse_length : 0;
  const double variance = sums.of_products * inverse_length - mean * mean;
  return {shift, static_cast<float>(mean), static_cast<float>(variance < 0 ? 0 : variance)};
}

HWY_FLATTEN void forward_along(const LayerNormTile tile) {
  const Index length = tile.groups.length;
  const double inverse_length = inverse_of(length);
  const Index batch = batch_of(length);
  for (Index first = 0; first < tile.groups.count; first += batch) {
    const Index end = HWY_MIN(first + batch, tile.groups.count);
    Moments<float> batch_moments[most_batch_groups];
    for (Index group = first; group < end; ++group) {
      const float* x = tile.input.data + group * tile.input.stride;
      Moments<float> moments = moments_along(x, length, inverse_length, 0, tile.mean != nullptr);
      const bool accurate = moments.mean * moments.mean <= moments.variance && std::isfinite(moments.variance);
      if (tile.mean) {
        if (!accurate && std::isfinite(moments.mean))
          moments = moments_along(x, length, inverse_length, moments.mean, true);
        tile.mean[group] = moments.shift + moments.mean;
      }
      tile.inverse_deviation[group] = 1 / std::sqrt(moments.variance + tile.epsilon);
      batch_moments[group - first] = moments;
    }
    for (Index group = first; group < end; ++group) {
      const float* x = tile.input.data + group * tile.input.stride;
      const Vector shift = splat(batch_moments[group - first].shift);
      const Vector mean = splat(batch_moments[group - first].mean);
      const Vector inverse_deviation = splat(tile.inverse_deviation[group]);
      const Vector offset = hn::Neg(hn::Mul(mean, inverse_deviation));
      store_row(tile.output.data + group * tile.output.stride, length, tile.mode,
                [&](const auto strip, Vector* y) HWY_ATTR {
                  RANVIER_UNROLL
                  for (int v = 0; v < strip.vectors; ++v)
                    y[v] = hn::MulAdd(hn::Sub(strip.load(x, v), shift), inverse_deviation, offset);
                  if (tile.weight) {
                    RANVIER_UNROLL
                    for (int v = 0; v < strip.vectors; ++v) y[v] = hn::Mul(y[v], strip.load(tile.weight, v));
                  }
                  if (tile.bias) {
                    RANVIER_UNROLL
                    for (int v = 0; v < strip.vectors; ++v) y[v] = hn::Add(y[v], strip.load(tile.bias, v));
                  }
                });
    }
  }
  complete_stores(tile.mode);
}

/// Fills in the means and variances of a strip of groups, about their shifts.
template <class AnyStrip>
HWY_INLINE void moments_across(const LayerNormTile& tile, AnyStrip strip,
                               Moments<Vector> (&moments)[AnyStrip::vectors]) {
  Sums<Vector> sums[AnyStrip::vectors];
  sum_down(tile.groups.length, sums, [&](Index row, Terms* terms) HWY_ATTR {
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) {
      const Vector shifted = hn::Sub(strip.load(tile.input.data + row * tile.input.stride, v), moments[v].shift);
      terms[v] = {shifted, shifted};
    }
  });
  const Vector inverse_length = splat(static_cast<float>(inverse_of(tile.groups.length)));
  RANVIER_UNROLL
  for (int v = 0; v < strip.vectors; ++v) {
    moments[v].mean = tile.mean ? hn::Mul(sums[v].of_a, inverse_length) : zero();
    const Vector variance =
        hn::NegMulAdd(moments[v].mean, moments[v].mean, hn::Mul(sums[v].of_products, inverse_length));
    moments[v].variance = hn::IfThenZeroElse(hn::Lt(variance, zero()), variance);
  }
}

HWY_FLATTEN void forward_across(const LayerNormTile tile) {
  for_each_strip({0, tile.groups.count}, [&](const auto strip) HWY_ATTR {
    constexpr int vectors = decltype(strip)::vectors;
    Moments<Vector> moments[vectors];
    RANVIER_UNROLL
    for (Moments<Vector>& of_vector : moments) of_vector.shift = zero();
    for (bool shifted = false;; shifted = true) {
      moments_across(tile, strip, moments);
      if (shifted || !tile.mean) break;
      bool again = false;
      RANVIER_UNROLL
      for (Moments<Vector>& m : moments) {
        const auto accurate = hn::And(hn::Le(hn::Mul(m.mean, m.mean), m.variance), hn::IsFinite(m.variance));
        const auto needs_shift = hn::AndNot(accurate, hn::IsFinite(m.mean));
        m.shift = hn::IfThenElseZero(needs_shift, m.mean);
        again = again || !hn::AllFalse(floats, needs_shift);
      }
      if (!again) break;
    }

    Vector inverse_deviations[vectors];
    RANVIER_UNROLL
    for (int v = 0; v < vectors; ++v) {
      inverse_deviations[v] = hn::Div(splat(1), hn::Sqrt(hn::Add(moments[v].variance, splat(tile.epsilon))));
      if (tile.mean) strip.store(hn::Add(moments[v].shift, moments[v].mean), tile.mean, v);
      strip.store(inverse_deviations[v], tile.inverse_deviation, v);
    }
    for (Index row = 0; row < tile.groups.length; ++row) {
      const Vector weight = splat(tile.weight ? tile.weight[row] : 1);
      const Vector bias = splat(tile.bias ? tile.bias[row] : 0);
      RANVIER_UNROLL
      for (int v = 0; v < vectors; ++v) {
        const Vector shifted = hn::Sub(strip.load(tile.input.data + row * tile.input.stride, v), moments[v].shift);
        const Vector normalised = normalise(shifted, moments[v].mean, inverse_deviations[v]);
        strip.store(hn::MulAdd(normalised, weight, bias), tile.output.data + row * tile.output.stride, v);
      }
    }
  });
}

HWY_FLATTEN void backward_along(const LayerNormBackwardTile tile) {
  const Index length = tile.groups.length;
  const double inverse_length = inverse_of(length);
  const Index batch = batch_of(2 * length);
  const auto mean_of = [&](Index group) HWY_ATTR { return tile.mean ? tile.mean[group] : 0.0F; };
  const auto terms_of = [&](Index group) HWY_ATTR {
    return [weight = tile.weight, dy = tile.grad_output.data + group * tile.grad_output.stride,
            x = tile.input.data + group * tile.input.stride, mean = mean_of(group),
            inverse_deviation = tile.inverse_deviation[group]](const auto strip, int v) HWY_ATTR {
      return Terms{weight ? hn::Mul(strip.load(dy, v), strip.load(weight, v)) : strip.load(dy, v),
                   normalise(strip.load(x, v), splat(mean), splat(inverse_deviation))};
    };
  };
  for (Index first = 0; first < tile.groups.count; first += batch) {
    const Index end = HWY_MIN(first + batch, tile.groups.count);
    Sums<double> sums[most_batch_groups];
    for (Index group = first; group < end; ++group) sums[group - first] = sum_along(length, terms_of(group));
    for (Index group = first; group < end; ++group) {
      const Sums<Vector> means{
          tile.mean ? splat(static_cast<float>(sums[group - first].of_a * inverse_length)) : zero(),
          splat(static_cast<float>(sums[group - first].of_products * inverse_length))};
      const Vector inverse_deviation = splat(tile.inverse_deviation[group]);
      const auto terms = terms_of(group);
      float* row = tile.grad_input.data + group * tile.grad_input.stride;
      store_row(row, length, tile.mode, [&](const auto strip, Vector* dx) HWY_ATTR {
        RANVIER_UNROLL
        for (int v = 0; v < strip.vectors; ++v) dx[v] = input_gradient(terms(strip, v), means, inverse_deviation);
      });
    }
  }
  complete_stores(tile.mode);

  for_each_strip({0, length}, [&](const auto strip) HWY_ATTR {
    Sums<Vector> sums[decltype(strip)::vectors];
    sum_down(tile.groups.count, sums, [&](Index group, Terms* terms) HWY_ATTR {
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) {
        terms[v] = {strip.load(tile.grad_output.data + group * tile.grad_output.stride, v),
                    normalise(strip.load(tile.input.data + group * tile.input.stride, v), splat(mean_of(group)),
                              splat(tile.inverse_deviation[group]))};
      }
    });
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) {
      strip.store(hn::Add(strip.load(tile.grad_bias, v), sums[v].of_a), tile.grad_bias, v);
      strip.store(hn::Add(strip.load(tile.grad_weight, v), sums[v].of_products), tile.grad_weight, v);
    }
  });
}

HWY_FLATTEN void backward_across(const LayerNormBackwardTile tile) {
  const auto terms_of = [&](Index row, const auto strip, int v) HWY_ATTR {
    return Terms{strip.load(tile.grad_output.data + row * tile.grad_output.stride, v),
                 normalise(strip.load(tile.input.data + row * tile.input.stride, v),
                           tile.mean ? strip.load(tile.mean, v) : zero(), strip.load(tile.inverse_deviation, v))};
  };
  const auto weighted_terms_of = [&](Index row, const auto strip, int v) HWY_ATTR {
    const Terms terms = terms_of(row, strip, v);
    return Terms{hn::Mul(terms.a, splat(tile.weight ? tile.weight[row] : 1)), terms.b};
  };

  // This comes first because it reads whole rows, which brings the tile into cache in the order of memory.
  for (Index row = 0; row < tile.groups.length; ++row) {
    const Sums<double> sums =
        sum_along(tile.groups.count, [&](const auto strip, int v) HWY_ATTR { return terms_of(row, strip, v); });
    tile.grad_bias[row] += static_cast<float>(sums.of_a);
    tile.grad_weight[row] += static_cast<float>(sums.of_products);
  }

  const Vector inverse_length = splat(static_cast<float>(inverse_of(tile.groups.length)));
  for_each_strip({0, tile.groups.count}, [&](const auto strip) HWY_ATTR {
    Sums<Vector> means[decltype(strip)::vectors];
    sum_down(tile.groups.length, means, [&](Index row, Terms* terms) HWY_ATTR {
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) terms[v] = weighted_terms_of(row, strip, v);
    });
    RANVIER_UNROLL
    for (Sums<Vector>& mean : means) {
      mean = {tile.mean ? hn::Mul(mean.of_a, inverse_length) : zero(), hn::Mul(mean.of_products, inverse_length)};
    }
    for (Index row = 0; row < tile.groups.length; ++row) {
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) {
        strip.store(input_gradient(weighted_terms_of(row, strip, v), means[v], strip.load(tile.inverse_deviation, v)),
                    tile.grad_input.data + row * tile.grad_input.stride, v);
      }
    }
  });
}

// The tile is passed on by value, so that the compiler can see that no store changes it.
void forward(const LayerNormTile& tile) { (tile.groups.across ? forward_across : forward_along)(tile); }
void backward(const LayerNormBackwardTile& tile) { (tile.groups.across ? backward_across : backward_along)(tile); }

HWY_FLATTEN void sum_shares(GroupRows<const float> shares, Index rows, Range columns, float* sums) {
  for_each_strip(columns, [&](const auto strip) HWY_ATTR {
    Sums<Vector> totals[decltype(strip)::vectors];
    sum_down(rows, totals, [&](Index row, Terms* terms) HWY_ATTR {
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) terms[v] = {strip.load(shares.data + row * shares.stride, v), zero()};
    });
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) strip.store(totals[v].of_a, sums, v);
  });
}

}  // namespace

constexpr LayerNormKernels layer_norm_table{.forward = forward, .backward = backward, .sum_shares = sum_shares};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const LayerNormKernels& layer_norm_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, layer_norm_table); }
}  // namespace ranvier::detail::cpu
#endif
