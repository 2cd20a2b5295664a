// From a strip of 32-bit sums to results, for byte_tile.cpp. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_BYTE_STRIP_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_BYTE_STRIP_INL
#undef RANVIER_BYTE_STRIP_INL
#else
#define RANVIER_BYTE_STRIP_INL
#endif

#include <algorithm>
#include <cstring>

#include "cpu/kernels/byte_tile.hpp"
#include "cpu/kernels/requantize-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

HWY_INLINE Integers load_sums(const std::int32_t* from) { return hn::LoadU(integers, from); }
HWY_INLINE void store_sums(Integers sums, std::int32_t* to) { hn::StoreU(sums, integers, to); }

inline void strip_factors(const Requantization& given, Index row, Range channels, std::int32_t zero_point,
                          const std::int32_t* column_sums, StripFactors& factors) {
  const Requantization how = given;  // A store of factors could change the original.
  const bool biased = how.has_float_bias();
  auto tame = hn::FirstN(floats, lanes);
  for (Index j = 0; j < channels.size(); j += lanes) {
    const Index first = channels.begin + j;
    const Index count = std::min<Index>(lanes, channels.end - first);
    const Integers excess = hn::Mul(hn::Set(integers, zero_point), load_sums(column_sums + j));
    const Vector multipliers = multipliers_of(how, first, count, row);
    const Vector offsets = biased ? offsets_of(how, first, count) : zero();
    store_sums(hn::Sub(integer_biases_of(how, first, count), excess), factors.start.data() + j);
    store(multipliers, factors.multipliers.data() + j);
    store(offsets, factors.offsets.data() + j);
    tame = hn::And(tame, hn::And(hn::Le(hn::Abs(multipliers), splat(0.5F)), hn::Le(hn::Abs(offsets), splat(0x1p29F))));
  }
  factors.tame = hn::AllTrue(floats, tame);
  factors.offset = biased;
}

inline void subtract_products(std::int32_t* sums, Index rows, Index columns, const std::int32_t* of_columns,
                              const std::int32_t* of_rows) {
  for (; rows > 0; --rows, sums += strip_columns, of_rows += lanes) {
    for (Index j = 0; j < columns; j += lanes) {
      store_sums(hn::Sub(load_sums(sums + j), hn::Mul(load_sums(of_columns + j), load_sums(of_rows))), sums + j);
    }
  }
}

/// Four vectors of sums as bytes, for any factors.
struct AnyNarrowing {
  HWY_INLINE explicit AnyNarrowing(const Requantization& how) : requantizer(how) {}
  Requantizer requantizer;
  HWY_INLINE Vector scaled(Integers sums, Vector multipliers, Vector offsets) const {
    return requantizer.scaled(sums, multipliers, offsets);
  }
  HWY_INLINE void store(const Vector (&steps)[4], std::uint8_t* to) const {
    requantizer.store_bytes(steps[0], steps[1], steps[2], steps[3], to);
  }
};

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
/// The same bytes for tame factors, in two thirds of the time: they are limited once they are narrow. A `Bare` result
/// has no offsets, and no bounds but those of its type.
template <bool Bare>
class TameNarrowing {
 public:
  HWY_INLINE explicit TameNarrowing(const Requantization& how) {
    const int to_unsigned = how.dtype == DType::i8 ? 128 : 0;
    const int zero_point = how.output_zero_point + to_unsigned;
    zero_point_ = hn::Set(words, static_cast<std::int16_t>(zero_point));
    low_ = hn::Set(bytes, static_cast<std::uint8_t>(static_cast<int>(how.low) + zero_point));
    high_ = hn::Set(bytes, static_cast<std::uint8_t>(static_cast<int>(how.high) + zero_point));
    flip_ = hn::Set(bytes, static_cast<std::uint8_t>(to_unsigned));
  }
  HWY_INLINE static Vector scaled(Integers sums, Vector multipliers, Vector offsets) {
    const Vector product = hn::Mul(hn::ConvertTo(floats, sums), multipliers);
    return Bare ? product : hn::Add(product, offsets);
  }
  HWY_INLINE void store(const Vector (&steps)[4], std::uint8_t* to) const {
    Bytes values = packed(steps);
    if constexpr (!Bare) values = hn::Min(hn::Max(values, low_), high_);
    hn::StoreU(hn::Xor(values, flip_), bytes, to);
  }

 private:
  static constexpr hn::ScalableTag<std::int16_t> words{};
  static constexpr hn::ScalableTag<std::uint8_t> bytes{};
  using Bytes = hn::Vec<hn::ScalableTag<std::uint8_t>>;

  HWY_INLINE Bytes packed(const Vector (&steps)[4]) const {
    const auto whole = [&](int i) HWY_ATTR { return Requantizer::rounded(steps[i]).raw; };
#if HWY_TARGET == HWY_AVX3
    const __m512i all = _mm512_packus_epi16(_mm512_adds_epi16(_mm512_packs_epi32(whole(0), whole(1)), zero_point_.raw),
                                            _mm512_adds_epi16(_mm512_packs_epi32(whole(2), whole(3)), zero_point_.raw));
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return {_mm512_maskz_permutexvar_epi32(0xffff, order, all)};
#else
    const __m256i all = _mm256_packus_epi16(_mm256_adds_epi16(_mm256_packs_epi32(whole(0), whole(1)), zero_point_.raw),
                                            _mm256_adds_epi16(_mm256_packs_epi32(whole(2), whole(3)), zero_point_.raw));
    return {_mm256_permutevar8x32_epi32(all, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))};
#endif
  }

  hn::Vec<hn::ScalableTag<std::int16_t>> zero_point_;
  Bytes low_;
  Bytes high_;
  Bytes flip_;
};
#endif

/// `Vectors` whole vectors from column j, of as many rows at a time as make four. Returns how many rows that covers.
template <int Vectors, class Narrowing>
HWY_INLINE Index finish_vectors(const Narrowing& narrowing, const StripFactors& factors, const StripSums& strip,
                                Index j) {
  constexpr int rows = 4 / Vectors;
  constexpr int width = Vectors * lanes;
  Vector multipliers[Vectors];
  Vector offsets[Vectors];
  RANVIER_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    multipliers[v] = load(factors.multipliers.data() + j + v * lanes);
    offsets[v] = load(factors.offsets.data() + j + v * lanes);
  }
  std::uint8_t* const results = static_cast<std::uint8_t*>(strip.results) + j;
  const std::int32_t* sums = strip.sums + j;
  Index r = 0;
  for (; r + rows <= strip.rows; r += rows, sums += rows * strip_columns) {
    Vector steps[4];
    RANVIER_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int v = i % Vectors;
      steps[i] =
          narrowing.scaled(load_sums(sums + i / Vectors * strip_columns + v * lanes), multipliers[v], offsets[v]);
    }
    if constexpr (rows == 1) {
      narrowing.store(steps, results + strip.result_rows[r]);
    } else {
      HWY_ALIGN std::uint8_t bytes[4 * lanes];
      narrowing.store(steps, bytes);
      const std::uint8_t* stored = opaque(&bytes[0]);  // Loads part the rows, and leave the shuffle ports free.
      RANVIER_UNROLL
      for (int i = 0; i < rows; ++i) std::memcpy(results + strip.result_rows[r + i], stored + i * width, width);
    }
  }
  return r;
}

/// Four vectors are narrowed together: neighbours in a row while there are any, and then those of two or four rows.
template <class Narrowing>
void finish_bytes(const Requantization& how, const StripFactors& factors, const StripSums strip) {
  const Narrowing narrowing(how);
  Index j = 0;
  for (; j + 4 * lanes <= strip.columns; j += 4 * lanes) finish_vectors<4>(narrowing, factors, strip, j);
  while (j < strip.columns) {
    const Index left = strip.columns - j;
    const Index done = left >= 2 * lanes ? finish_vectors<2>(narrowing, factors, strip, j)
                       : left >= lanes   ? finish_vectors<1>(narrowing, factors, strip, j)
                                         : 0;
    const Requantizer requantizer(how);
    for (const Index end = j + (left >= 2 * lanes ? 2 * lanes : lanes); j < end; j += lanes) {
      const Vector multipliers = load(factors.multipliers.data() + j);
      const Vector offsets = load(factors.offsets.data() + j);
      for (Index r = done; r < strip.rows; ++r) {
        requantizer.store_bytes(requantizer.scaled(load_sums(strip.sums + r * strip_columns + j), multipliers, offsets),
                                static_cast<std::uint8_t*>(strip.results) + strip.result_rows[r] + j,
                                std::min<Index>(lanes, left));
      }
    }
  }
}

/// `result(sums, j)` gives the vector of results that starts at column j.
template <class T, class Result>
HWY_INLINE void finish_rows(const StripSums strip, T* results, const Result& result) {
  const Index whole = strip.columns / lanes * lanes;
  const Partial rest(strip.columns - whole);
  const std::int32_t* sums = strip.sums;
  for (Index r = 0; r < strip.rows; ++r, sums += strip_columns) {
    T* const row = results + strip.result_rows[r];
    for (Index j = 0; j < whole; j += lanes) store(result(load_sums(sums + j), j), row + j);
    if (whole < strip.columns) rest.store(result(load_sums(sums + whole), whole), row + whole);
  }
}

inline void finish_strip(const Requantization& how, const StripFactors& factors, const StripSums& strip) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if (how.gives_bytes() && factors.tame) {
    const bool bare = !factors.offset && how.high - how.low == 255;
    return (bare ? finish_bytes<TameNarrowing<true>> : finish_bytes<TameNarrowing<false>>)(how, factors, strip);
  }
#endif
  if (how.gives_bytes()) return finish_bytes<AnyNarrowing>(how, factors, strip);
  if (how.dtype == DType::i32) {
    return finish_rows(strip, static_cast<float*>(strip.results),
                       [](Integers sums, Index /*j*/) HWY_ATTR { return hn::BitCast(floats, sums); });
  }
  const Requantizer requantizer(how);
  with_type({strip.results, how.dtype}, [&](auto* results) HWY_ATTR {
    finish_rows(strip, results, [&](Integers sums, Index j) HWY_ATTR {
      return requantizer.scaled(sums, load(factors.multipliers.data() + j), load(factors.offsets.data() + j));
    });
  });
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
