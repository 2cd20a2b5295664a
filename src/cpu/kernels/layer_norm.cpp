// The variance is the mean of squares less the square of the mean, which takes one pass and is accurate while the mean
// is no larger than the deviation. A group whose mean is larger gets a second pass, shifted by that mean. The shift and
// the small mean that is left are subtracted one after the other, so that rounding the mean to f32 costs nothing.
#include "cpu/kernels/layer_norm.hpp"

#include <algorithm>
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

/// Along groups, each lane has the statistics of one of a batch, which stays in L1.
HWY_INLINE Index batch_of(Index length) {
  constexpr Index most_batch_floats = 4096;
  return HWY_MAX(HWY_MIN(most_batch_floats / HWY_MAX(length, 1), lanes), 1);
}

/// The statistics of an empty group are 0.
HWY_INLINE Vector inverse_of(Index length) { return splat(length > 0 ? 1 / static_cast<float>(length) : 0); }

struct ShiftedMoments {
  Vector shift;
  /// Of the shifted values.
  Vector mean;
  Vector variance;

  HWY_INLINE void take(Sums<Vector> sums, Vector inverse_length, bool centred) {
    mean = centred ? hn::Mul(sums.of_a, inverse_length) : zero();
    variance = rectified(hn::NegMulAdd(mean, mean, hn::Mul(sums.of_products, inverse_length)));
  }
  /// Whether any lane needs a second pass, for which it then has a shift.
  HWY_INLINE bool shift_where_inaccurate() {
    const auto accurate = hn::And(hn::Le(hn::Mul(mean, mean), variance), hn::IsFinite(variance));
    const auto needs_shift = hn::AndNot(accurate, hn::IsFinite(mean));
    shift = hn::IfThenElseZero(needs_shift, mean);
    return !hn::AllFalse(floats, needs_shift);
  }
  HWY_INLINE Vector inverse_deviation(float epsilon) const {
    return quotient_of(splat(1), hn::Sqrt(hn::Add(variance, splat(epsilon))));
  }
};

HWY_INLINE Vector normalise(Vector x, Vector mean, Vector inverse_deviation) {
  return hn::Mul(hn::Sub(x, mean), inverse_deviation);
}

/// The gradient of an input from that of its normalised value, given the group's means of that and of their product.
HWY_INLINE Vector input_gradient(Terms terms, Sums<Vector> means, Vector inverse_deviation) {
  return hn::Mul(hn::NegMulAdd(terms.b, means.of_products, hn::Sub(terms.a, means.of_a)), inverse_deviation);
}

template <class T>
HWY_FLATTEN void forward_along(const LayerNormTile& given) {
  const LayerNormTile tile = given;  // Vector stores may alias anything whose address is known outside.
  const Index length = tile.groups.length;
  const Vector inverse_length = inverse_of(length);
  // The next batch takes room too, if it is fetched meanwhile.
  const Index batch = batch_of(tile.mode == StoreMode::streamed ? 2 * length : length);
  const InputFetcher fetcher(tile.mode == StoreMode::streamed ? batch * tile.input.stride : 0, length,
                             tile.input.stride);
  for (Index first = 0; first < tile.groups.count; first += batch) {
    const TailStrip groups(first, HWY_MIN(first + batch, tile.groups.count));
    const T* rows = tile.input.data.as<const T>() + first * tile.input.stride;
    HWY_ALIGN float shifts[lanes];
    const auto start_row = [&](Index row) HWY_ATTR {
      return [x = rows + row * tile.input.stride, shift = splat(shifts[row])](Index /*plane*/, const auto strip,
                                                                              Terms* terms) HWY_ATTR {
        RANVIER_UNROLL
        for (int v = 0; v < strip.vectors; ++v) terms[v].a = terms[v].b = hn::Sub(strip.load(x, v), shift);
      };
    };
    ShiftedMoments moments{zero(), zero(), zero()};
    for (bool shifted = false;; shifted = true) {
      store(moments.shift, shifts);
      moments.take(sum_along_rows(groups.count, 1, length, start_row), inverse_length, tile.mean != nullptr);
      if (shifted || !tile.mean || !moments.shift_where_inaccurate()) break;
    }
    const Vector inverses = moments.inverse_deviation(tile.epsilon);
    HWY_ALIGN float slopes[lanes];
    HWY_ALIGN float offsets[lanes];
    store(inverses, slopes);
    store(hn::Neg(hn::Mul(moments.mean, inverses)), offsets);
    groups.store(inverses, tile.inverse_deviation);
    if (tile.mean) groups.store(hn::Add(moments.shift, moments.mean), tile.mean);

    for (Index row = 0; row < groups.count; ++row) {
      const T* x = rows + row * tile.input.stride;
      const Vector shift = splat(shifts[row]);
      const Vector inverse_deviation = splat(slopes[row]);
      const Vector offset = splat(offsets[row]);
      store_row(tile.output.data.as<T>() + (first + row) * tile.output.stride, length, tile.mode,
                [&](const auto strip, Vector* y) HWY_ATTR {
                  fetcher.fetch(strip, x);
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
                               ShiftedMoments (&moments)[AnyStrip::vectors]) {
  Sums<Vector> sums[AnyStrip::vectors];
  sum_down(tile.groups.length, sums, [&](Index row, Terms* terms) HWY_ATTR {
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) {
      const Vector shifted = hn::Sub(strip.load(tile.input.data.as() + row * tile.input.stride, v), moments[v].shift);
      terms[v] = {shifted, shifted};
    }
  });
  const Vector inverse_length = inverse_of(tile.groups.length);
  RANVIER_UNROLL
  for (int v = 0; v < strip.vectors; ++v) moments[v].take(sums[v], inverse_length, tile.mean != nullptr);
}

HWY_FLATTEN void forward_across(const LayerNormTile& given) {
  const LayerNormTile tile = given;
  for_each_strip({0, tile.groups.count}, [&](const auto strip) HWY_ATTR {
    constexpr int vectors = decltype(strip)::vectors;
    ShiftedMoments moments[vectors];
    RANVIER_UNROLL
    for (ShiftedMoments& of_vector : moments) of_vector.shift = zero();
    for (bool shifted = false;; shifted = true) {
      moments_across(tile, strip, moments);
      if (shifted || !tile.mean) break;
      bool again = false;
      RANVIER_UNROLL
      for (ShiftedMoments& of_vector : moments) again = of_vector.shift_where_inaccurate() || again;
      if (!again) break;
    }

    Vector inverse_deviations[vectors];
    RANVIER_UNROLL
    for (int v = 0; v < vectors; ++v) {
      inverse_deviations[v] = moments[v].inverse_deviation(tile.epsilon);
      if (tile.mean) strip.store(hn::Add(moments[v].shift, moments[v].mean), tile.mean, v);
      strip.store(inverse_deviations[v], tile.inverse_deviation, v);
    }
    for (Index row = 0; row < tile.groups.length; ++row) {
      const Vector weight = splat(tile.weight ? tile.weight[row] : 1);
      const Vector bias = splat(tile.bias ? tile.bias[row] : 0);
      RANVIER_UNROLL
      for (int v = 0; v < vectors; ++v) {
        const Vector shifted = hn::Sub(strip.load(tile.input.data.as() + row * tile.input.stride, v), moments[v].shift);
        const Vector normalised = normalise(shifted, moments[v].mean, inverse_deviations[v]);
        strip.store(hn::MulAdd(normalised, weight, bias), tile.output.data.as() + row * tile.output.stride, v);
      }
    }
  });
}

HWY_INLINE Vector mean_of_group(const LayerNormBackwardTile& tile, Index group) {
  return splat(tile.mean ? tile.mean[group] : 0.0F);
}

/// Adds a tile's shares to the parameters' gradients, in a pass of its own. It finds the tile in L2, and keeps memory
/// busy with the next tile's input, which it fetches in order.
template <class T>
HWY_INLINE void add_shares_along(const LayerNormBackwardTile& tile) {
  const bool fetches = tile.mode == StoreMode::streamed && tile.input.stride == tile.groups.length;
  const T* upcoming = tile.input.data.as<const T>() + tile.groups.count * tile.input.stride;
  for_each_strip({0, tile.groups.length}, [&](const auto strip) HWY_ATTR {
    Sums<Vector> sums[decltype(strip)::vectors];
    sum_down(tile.groups.count, sums, [&](Index group, Terms* terms) HWY_ATTR {
      if (fetches) {
        prefetch_strip(Strip<decltype(strip)::vectors>{0}, upcoming);
        upcoming += strip.vectors * lanes;
      }
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) {
        terms[v] = {strip.load(tile.grad_output.data.as<const T>() + group * tile.grad_output.stride, v),
                    normalise(strip.load(tile.input.data.as<const T>() + group * tile.input.stride, v),
                              mean_of_group(tile, group), splat(tile.inverse_deviation[group]))};
      }
    });
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) {
      strip.store(hn::Add(strip.load(tile.grad_bias, v), sums[v].of_a), tile.grad_bias, v);
      strip.store(hn::Add(strip.load(tile.grad_weight, v), sums[v].of_products), tile.grad_weight, v);
    }
  });
}

/// Trips to L2 compete with those to memory, so the shares of a few groups that come from there are gathered in L1, as
/// they go by. The sums are those of `add_shares_along`.
constexpr Index most_gathered_floats = 2048;

template <class T, bool Gathers>
HWY_NOINLINE HWY_FLATTEN void backward_rows(const LayerNormBackwardTile& given) {
  const LayerNormBackwardTile tile = given;
  const Index length = tile.groups.length;
  const Vector inverse_length = inverse_of(length);
  const bool streams = tile.mode == StoreMode::streamed;
  HWY_ALIGN float shares[2][Gathers ? most_gathered_floats : 1];
  if constexpr (Gathers) {
    for (float* row : shares) std::fill_n(row, length, 0.0F);
  }
  const Index batch = batch_of(Gathers ? 4 * length : 2 * length);
  const InputFetcher input_fetcher(batch * tile.input.stride, length, tile.input.stride);
  const InputFetcher gradient_fetcher(streams ? batch * tile.grad_output.stride : 0, length, tile.grad_output.stride);
  for (Index first = 0; first < tile.groups.count; first += batch) {
    const Index count = HWY_MIN(batch, tile.groups.count - first);
    const auto row_of = [&](const auto& rows, Index row) {
      return rows.data.template as<T>() + (first + row) * rows.stride;
    };
    const auto unweighted_terms = [&](Index row) HWY_ATTR {
      return [dy = row_of(tile.grad_output, row), x = row_of(tile.input, row), mean = mean_of_group(tile, first + row),
              inverse_deviation = splat(tile.inverse_deviation[first + row])](const auto strip, Terms* terms)
                 RANVIER_INLINED {
                   RANVIER_UNROLL
                   for (int v = 0; v < strip.vectors; ++v)
                     terms[v] = {strip.load(dy, v), normalise(strip.load(x, v), mean, inverse_deviation)};
                 };
    };
    const auto weigh = [weight = tile.weight](const auto strip, Terms* terms) RANVIER_INLINED {
      if (!weight) return;
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) terms[v].a = hn::Mul(terms[v].a, strip.load(weight, v));
    };
    const Sums<Vector> sums = sum_along_rows(count, 1, length, [&](Index row) HWY_ATTR {
      return [&, x = row_of(tile.input, row), make_terms = unweighted_terms(row)](Index /*plane*/, const auto strip,
                                                                                  Terms* terms) RANVIER_INLINED {
        if (Gathers) input_fetcher.fetch(strip, x);
        make_terms(strip, terms);
        weigh(strip, terms);
      };
    });
    HWY_ALIGN float batch_means[2][lanes];
    store(tile.mean ? hn::Mul(sums.of_a, inverse_length) : zero(), batch_means[0]);
    store(hn::Mul(sums.of_products, inverse_length), batch_means[1]);
    for (Index row = 0; row < count; ++row) {
      const Sums<Vector> means{splat(batch_means[0][row]), splat(batch_means[1][row])};
      const Vector inverse_deviation = splat(tile.inverse_deviation[first + row]);
      const auto make_terms = unweighted_terms(row);
      const T* dy = row_of(tile.grad_output, row);
      store_row(row_of(tile.grad_input, row), length, tile.mode, [&](const auto strip, Vector* dx) RANVIER_INLINED {
        gradient_fetcher.fetch(strip, dy);
        Terms terms[decltype(strip)::vectors];
        make_terms(strip, terms);
        // The first pass has no registers left for this.
        if constexpr (Gathers) {
          RANVIER_UNROLL
          for (int v = 0; v < strip.vectors; ++v) {
            const Vector of_products = hn::MulAdd(terms[v].a, terms[v].b, strip.load(shares[1], v));
            strip.store(hn::Add(strip.load(shares[0], v), terms[v].a), shares[0], v);
            strip.store(of_products, shares[1], v);
          }
        }
        weigh(strip, terms);
        RANVIER_UNROLL
        for (int v = 0; v < strip.vectors; ++v) dx[v] = input_gradient(terms[v], means, inverse_deviation);
      });
    }
  }
  if constexpr (Gathers) {
    for_each_strip<1>({0, length}, [&](const auto strip) HWY_ATTR {
      strip.store(hn::Add(strip.load(tile.grad_bias), strip.load(shares[0])), tile.grad_bias);
      strip.store(hn::Add(strip.load(tile.grad_weight), strip.load(shares[1])), tile.grad_weight);
    });
  } else {
    add_shares_along<T>(tile);
  }
  complete_stores(tile.mode);
}

template <class T>
void backward_along(const LayerNormBackwardTile& tile) {
  const bool gathers = tile.mode == StoreMode::streamed && tile.groups.count <= plain_terms &&
                       tile.groups.length <= most_gathered_floats;
  (gathers ? backward_rows<T, can_stream> : backward_rows<T, false>)(tile);
}

HWY_FLATTEN void backward_across(const LayerNormBackwardTile& given) {
  const LayerNormBackwardTile tile = given;
  const auto terms_of = [&](Index row, const auto strip, int v) HWY_ATTR {
    return Terms{strip.load(tile.grad_output.data.as() + row * tile.grad_output.stride, v),
                 normalise(strip.load(tile.input.data.as() + row * tile.input.stride, v),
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

  const Vector inverse_length = inverse_of(tile.groups.length);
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
                    tile.grad_input.data.as() + row * tile.grad_input.stride, v);
      }
    }
  });
}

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

constexpr LayerNormKernels layer_norm_table{
    .along = by_type<can_stream>([]<class T>(T) { return LayerTileKernels{forward_along<T>, backward_along<T>}; }),
    .across = {forward_across, backward_across},
    .sum_shares = sum_shares};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const LayerNormKernels& layer_norm_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, layer_norm_table); }
}  // namespace ranvier::detail::cpu
#endif
