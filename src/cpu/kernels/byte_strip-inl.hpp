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

inline void strip_factors(const Requantization& how, Index row, Range channels, std::int32_t zero_point,
                          const std::int32_t* column_sums, StripFactors& factors) {
  for (Index j = 0; j < channels.size(); j += lanes) {
    const Index first = channels.begin + j;
    const Index count = std::min<Index>(lanes, channels.end - first);
    const Integers excess = hn::Mul(hn::Set(integers, zero_point), load_sums(column_sums + j));
    store_sums(hn::Sub(integer_biases_of(how, first, count), excess), factors.start.data() + j);
    store(multipliers_of(how, first, count, row), factors.multipliers.data() + j);
    store(offsets_of(how, first, count), factors.offsets.data() + j);
  }
}

inline void subtract_products(std::int32_t* sums, Index rows, Index columns, const std::int32_t* of_columns,
                              const std::int32_t* of_rows) {
  for (; rows > 0; --rows, sums += strip_columns, of_rows += lanes) {
    for (Index j = 0; j < columns; j += lanes) {
      store_sums(hn::Sub(load_sums(sums + j), hn::Mul(load_sums(of_columns + j), load_sums(of_rows))), sums + j);
    }
  }
}

/// Four vectors are narrowed together: neighbours in a row while there are any, and then those of four rows.
inline void finish_bytes(const Requantization& how, const StripFactors& factors, const StripSums strip) {
  const Requantizer requantizer(how);
  auto* const results = static_cast<std::uint8_t*>(strip.results);
  Index j = 0;
  for (; j + 4 * lanes <= strip.columns; j += 4 * lanes) {
    Vector multipliers[4];
    Vector offsets[4];
    RANVIER_UNROLL
    for (int v = 0; v < 4; ++v) {
      multipliers[v] = load(factors.multipliers.data() + j + v * lanes);
      offsets[v] = load(factors.offsets.data() + j + v * lanes);
    }
    const std::int32_t* sums = strip.sums + j;
    for (Index r = 0; r < strip.rows; ++r, sums += strip_columns) {
      Vector steps[4];
      RANVIER_UNROLL
      for (int v = 0; v < 4; ++v)
        steps[v] = requantizer.scaled(load_sums(sums + v * lanes), multipliers[v], offsets[v]);
      requantizer.store_bytes(steps[0], steps[1], steps[2], steps[3], results + strip.result_rows[r] + j);
    }
  }
  for (; j < strip.columns; j += lanes) {
    const Index count = std::min<Index>(lanes, strip.columns - j);
    const Vector multipliers = load(factors.multipliers.data() + j);
    const Vector offsets = load(factors.offsets.data() + j);
    const std::int32_t* sums = strip.sums + j;
    Index r = 0;
    for (; count == lanes && r + 4 <= strip.rows; r += 4, sums += 4 * strip_columns) {
      Vector steps[4];
      RANVIER_UNROLL
      for (int i = 0; i < 4; ++i)
        steps[i] = requantizer.scaled(load_sums(sums + i * strip_columns), multipliers, offsets);
      HWY_ALIGN std::uint8_t bytes[4 * lanes];
      requantizer.store_bytes(steps[0], steps[1], steps[2], steps[3], bytes);
      const std::uint8_t* stored = opaque(&bytes[0]);  // Loads part the rows, and leave the shuffle ports free.
      RANVIER_UNROLL
      for (int i = 0; i < 4; ++i) std::memcpy(results + strip.result_rows[r + i] + j, stored + i * lanes, lanes);
    }
    for (; r < strip.rows; ++r, sums += strip_columns) {
      requantizer.store_bytes(requantizer.scaled(load_sums(sums), multipliers, offsets),
                              results + strip.result_rows[r] + j, count);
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
  if (how.gives_bytes()) return finish_bytes(how, factors, strip);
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
