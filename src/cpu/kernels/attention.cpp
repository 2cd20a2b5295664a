#include "cpu/kernels/attention.hpp"

#include <algorithm>
#include <limits>

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/attention.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/math-inl.hpp"
#include "cpu/kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr float unseen = -std::numeric_limits<float>::infinity();
constexpr float bits_per_nat = 1.44269504F;

/// 2ᵗ within 2 ulp, exactly 1 at 0, and 0 where it would be denormal. It takes half the instructions of `exponential`,
/// and these compete with the products for the same ports. Rounding t costs less than the score's own rounding did.
HWY_INLINE Vector weight_of_bits(Vector t) {
  constexpr float series[] = {1.0F, 0.6931513F, 0.2401646F, 0.055799514F, 0.009017481F, 0.0018669525F};
#if HWY_TARGET == HWY_AVX3
  // Both instructions take the floor of t themselves, and the first gives 0 at an infinity.
  const Vector fraction{_mm512_maskz_reduce_ps(0xffff, t.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
  return times_power_of_two(polynomial(fraction, series), t);
#else
  t = clamp(t, splat(-127), splat(128));
  const Vector whole = hn::Floor(t);
  const auto exponent = hn::BitCast(hn::RebindToUnsigned<Floats>(), hn::Add(whole, splat(integer_rounder + 127)));
  return hn::Mul(polynomial(hn::Sub(t, whole), series), hn::BitCast(floats, hn::ShiftLeft<23>(exponent)));
#endif
}

HWY_INLINE Vector weight_of(Vector score, Vector maximum) {
  return weight_of_bits(hn::Mul(hn::Sub(score, maximum), splat(bits_per_nat)));
}

/// Adds up neighbouring lanes of `Count` vectors until one holds them all, in order.
template <int Count>
HWY_INLINE Vector fold_vectors(Vector (&vectors)[Count]) {
  RANVIER_UNROLL
  for (int count = Count / 2; count > 0; count /= 2) {
    RANVIER_UNROLL
    for (int i = 0; i < count; ++i) vectors[i] = sums_of_pairs(vectors[2 * i], vectors[2 * i + 1]);
  }
  return vectors[0];
}

/// The queries that share each load of a key or a value.
constexpr int most_rows = vector_registers / 8;

/// A vector of scores for each of `Rows` queries, from key `first` on. Four keys at a time meet all the queries.
template <int Rows, class T>
HWY_INLINE void score_vector(const ScratchTile& queries, Strided<const T> keys, Strided<const T> values,
                             const ScratchTile& scores, Index row, Index first) {
  constexpr int together = std::min(lanes, 4);
  constexpr Index rows_ahead = 64 / sizeof(T);
  Vector folded[Rows][lanes / together];
  RANVIER_KEEP_ROLLED
  for (int part = 0; part < lanes / together; ++part, first += together) {
    const T* key_rows[together];
    Vector sums[Rows][together];
    RANVIER_UNROLL
    for (int j = 0; j < together; ++j) {
      key_rows[j] = keys.data + std::min(first + j, scores.columns - 1) * keys.row_stride;
      RANVIER_UNROLL
      for (int r = 0; r < Rows; ++r) sums[r][j] = zero();
    }
    for_each_vector(queries.columns, [&](Index c, const auto& features) HWY_ATTR {
      Vector key[together];
      RANVIER_UNROLL
      for (int j = 0; j < together; ++j) {
        key[j] = features.load(key_rows[j] + c);
        __builtin_prefetch(key_rows[j] + rows_ahead * keys.row_stride + c, 0, 2);
        __builtin_prefetch(values.data + (first + j) * values.row_stride + c, 0, 2);
      }
      RANVIER_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const Vector query = features.load(queries.row(row + r) + c);
        RANVIER_UNROLL
        for (int j = 0; j < together; ++j) add_product(sums[r][j], query, key[j]);
      }
    });
    RANVIER_UNROLL
    for (int r = 0; r < Rows; ++r) folded[r][part] = fold_vectors(sums[r]);
  }
  RANVIER_UNROLL
  for (int r = 0; r < Rows; ++r) {
    float* const to = scores.row(row + r) + first - lanes;
    store(hn::Add(load(to), fold_vectors(folded[r])), to);
  }
}

template <class T>
HWY_FLATTEN void score_rows_of(ScratchTile queries, Strided<const T> keys, Strided<const T> values,
                               ScratchTile scores) {
  for (Index first = 0; first < scores.columns; first += lanes) {
    Index row = 0;
    for (; row + most_rows <= scores.rows; row += most_rows) {
      score_vector<most_rows>(queries, keys, values, scores, row, first);
    }
    for (; row < scores.rows; ++row) score_vector<1>(queries, keys, values, scores, row, first);
  }
}

void score_rows(ScratchTile queries, const AnyMatrix& keys, const AnyMatrix& values, ScratchTile scores) {
  with_type(keys.data, [&]<class T>(T* /*keys*/)
                           HWY_ATTR { score_rows_of(queries, keys.as<const T>(), values.as<const T>(), scores); });
}

/// For `Rows` queries, and `Vectors` vectors of features from `column` on.
template <int Rows, int Vectors, class T, class Part>
HWY_INLINE void add_value_strip(const ScratchTile& weights, Strided<const T> values, Strided<const T> next_keys,
                                const ScratchTile& sums, Index row, Index column, const Part& part) {
  Vector totals[Rows][Vectors];
  RANVIER_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i) totals[i / Vectors][i % Vectors] = zero();
  const T* value = values.data + column;
  const T* next = next_keys.data + column;
  for (Index key = 0; key < weights.columns; ++key, value += values.row_stride, next += next_keys.row_stride) {
    RANVIER_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      if (v * lanes * sizeof(T) % cache_line_bytes == 0) __builtin_prefetch(next + v * lanes, 0, 2);
      const Vector features = part.load(value + v * lanes);
      RANVIER_UNROLL
      for (int r = 0; r < Rows; ++r) add_product(totals[r][v], splat(weights.row(row + r)[key]), features);
    }
  }
  RANVIER_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i) {
    float* const to = sums.row(row + i / Vectors) + column + i % Vectors * lanes;
    store(hn::Add(load(to), totals[i / Vectors][i % Vectors]), to);
  }
}

template <class T>
HWY_FLATTEN void add_values_of(ScratchTile weights, Strided<const T> values, Strided<const T> next_keys,
                               ScratchTile sums) {
  const auto add = [&]<int Vectors>(Index column, const auto& part) HWY_ATTR {
    Index row = 0;
    for (; row + most_rows <= sums.rows; row += most_rows) {
      add_value_strip<most_rows, Vectors>(weights, values, next_keys, sums, row, column, part);
    }
    for (; row < sums.rows; ++row) add_value_strip<1, Vectors>(weights, values, next_keys, sums, row, column, part);
  };
  constexpr int strip = 4;
  Index column = 0;
  for (; column + Index{strip} * lanes <= sums.columns; column += Index{strip} * lanes) {
    add.template operator()<strip>(column, Whole());
  }
  for (; column < sums.columns; column += lanes) {
    add.template operator()<1>(column, Partial(std::min<Index>(sums.columns - column, lanes)));
  }
}

void add_narrow_values(ScratchTile weights, const AnyMatrix& values, const AnyMatrix& next_keys, ScratchTile sums) {
  if (values.data.dtype() == DType::bf16) {
    return add_values_of(weights, values.as<const Bf16>(), next_keys.as<const Bf16>(), sums);
  }
  add_values_of(weights, values.as<const F16>(), next_keys.as<const F16>(), sums);
}

/// For neighbouring vectors of columns, whose chains of maxima and sums hide each other's latency.
template <int Vectors>
HWY_INLINE void weigh_strip(const ScratchTile& scores, const RunningSoftmax& softmax, Index column) {
  float* const first = scores.data + column;
  float* const end = first + scores.rows * scores.pitch;
  Vector maxima[Vectors];
  Vector totals[Vectors];
  RANVIER_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    maxima[v] = load(softmax.maxima + column + v * lanes);
    totals[v] = zero();
  }
  // A maximum may lose a NaN, but its weight then spoils the total.
  for (const float* row = first; row != end; row += scores.pitch) {
    RANVIER_UNROLL
    for (int v = 0; v < Vectors; ++v) maxima[v] = hn::Max(maxima[v], load(row + v * lanes));
  }
  for (float* row = first; row != end; row += scores.pitch) {
    RANVIER_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Vector weight = weight_of(load(row + v * lanes), maxima[v]);
      store(weight, row + v * lanes);
      totals[v] = hn::Add(totals[v], weight);
    }
  }
  RANVIER_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const Index place = column + v * lanes;
    const Vector decay = weight_of(load(softmax.maxima + place), maxima[v]);
    store(decay, softmax.factors + place);
    store(maxima[v], softmax.maxima + place);
    store(hn::MulAdd(load(softmax.totals + place), decay, totals[v]), softmax.totals + place);
  }
}

void weigh_columns(ScratchTile scores, RunningSoftmax softmax) {
  constexpr int strip = vector_registers / 8;
  Index column = 0;
  for (; column + (strip - 1) * lanes < scores.columns; column += strip * lanes) {
    weigh_strip<strip>(scores, softmax, column);
  }
  for (; column < scores.columns; column += lanes) weigh_strip<1>(scores, softmax, column);
}

void weigh_rows(ScratchTile scores, RunningSoftmax softmax) {
  for (Index r = 0; r < scores.rows; ++r) {
    float* const row = scores.row(r);
    for (Index c = scores.columns; c % lanes != 0; ++c) row[c] = unseen;
    const Vector before = splat(softmax.maxima[r]);
    Vector maximum = before;
    for (Index c = 0; c < scores.columns; c += lanes) maximum = hn::Max(maximum, load(row + c));
    maximum = splat(hn::GetLane(hn::MaxOfLanes(floats, maximum)));
    Vector total = zero();
    for (Index c = 0; c < scores.columns; c += lanes) {
      const Vector weight = weight_of(load(row + c), maximum);
      store(weight, row + c);
      total = hn::Add(total, weight);
    }
    softmax.maxima[r] = hn::GetLane(maximum);
    softmax.factors[r] = hn::GetLane(weight_of(before, maximum));
    softmax.totals[r] = softmax.totals[r] * softmax.factors[r] + sum_of_lanes(total);
  }
}

void conclude_softmax(RunningSoftmax softmax, Index queries) {
  for (Index i = 0; i < queries; i += lanes) {
    const Vector total = load(softmax.totals + i);
    store(hn::IfThenZeroElse(hn::Eq(total, zero()), quotient_of(splat(1), total)), softmax.factors + i);
    store(hn::Add(load(softmax.maxima + i), logarithm(total)), softmax.maxima + i);
  }
}

void differentiate_softmax(ScratchTile scores, float* gradients, SoftmaxTerms terms) {
  for (Index r = 0; r < scores.rows; ++r, gradients += scores.pitch) {
    float* const row = scores.row(r);
    for (Index c = 0; c < scores.columns; c += lanes) {
      const Vector below = hn::Sub(load(row + c), load(terms.offsets + c));
      const Vector weight = weight_of_bits(hn::MulAdd(below, splat(bits_per_nat), load(terms.excesses + c)));
      store(weight, row + c);
      store(hn::Mul(weight, hn::Sub(load(gradients + c), load(terms.means + c))), gradients + c);
    }
  }
}

void hide_scores(ScratchTile scores, const float* begins, const float* ends) {
  for (Index c = 0; c < scores.columns; c += lanes) {
    const Vector begin = load(begins + c);
    const Vector end = load(ends + c);
    Vector row = zero();
    for (Index r = 0; r < scores.rows; ++r, row = hn::Add(row, splat(1))) {
      float* const place = scores.row(r) + c;
      store(hn::IfThenElse(hn::And(hn::Ge(row, begin), hn::Lt(row, end)), load(place), splat(unseen)), place);
    }
  }
}

Index widen_mask(const std::uint8_t* bytes, Index stride, Index count, float* terms) {
  const hn::RebindToSigned<Floats> integers;
  Index seen = count;
  Index i = 0;
  for (; stride == 1 && i + lanes <= count; i += lanes) {
    const auto flags = hn::PromoteTo(integers, hn::LoadU(hn::Rebind<std::uint8_t, Floats>(), bytes + i));
    const hn::Mask<Floats> hidden = hn::RebindMask(floats, hn::Eq(flags, hn::Zero(integers)));
    store(hn::IfThenElseZero(hidden, splat(unseen)), terms + i);
    seen -= static_cast<Index>(hn::CountTrue(floats, hidden));
  }
  for (; i < count; ++i) {
    static constexpr float term_of[] = {0, unseen};  // No branch could be predicted.
    const int hidden = bytes[i * stride] == 0 ? 1 : 0;
    terms[i] = term_of[hidden];
    seen -= hidden;
  }
  return seen;
}

void scale_tile(ScratchTile tile, float factor) {
  for (Index r = 0; r < tile.rows; ++r) {
    float* const row = tile.row(r);
    for (Index c = 0; c < tile.columns; c += lanes) store(hn::Mul(load(row + c), splat(factor)), row + c);
  }
}

void scale_tile_columns(ScratchTile tile, const float* factors) {
  for (Index r = 0; r < tile.rows; ++r) {
    float* const row = tile.row(r);
    for (Index c = 0; c < tile.columns; c += lanes) store(hn::Mul(load(row + c), load(factors + c)), row + c);
  }
}

HWY_FLATTEN void row_products(ScratchTile tile, const float* other, float factor, float* products) {
  for (Index r = 0; r < tile.rows; ++r, other += tile.pitch) {
    Vector sum = zero();
    for_each_vector(tile.columns, [&](Index c, const auto& part) HWY_ATTR {
      sum = hn::MulAdd(part.load(tile.row(r) + c), part.load(other + c), sum);
    });
    products[r] = factor * sum_of_lanes(sum);
  }
}

}  // namespace

constexpr AttentionKernels attention_table{
    .score_rows = score_rows,
    .add_narrow_values = add_narrow_values,
    .weigh_columns = weigh_columns,
    .weigh_rows = weigh_rows,
    .conclude = conclude_softmax,
    .differentiate = differentiate_softmax,
    .hide = hide_scores,
    .widen_mask = widen_mask,
    .scale = scale_tile,
    .scale_columns = scale_tile_columns,
    .row_products = row_products,
};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const AttentionKernels& attention_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, attention_table); }
}  // namespace ranvier::detail::cpu
#endif
