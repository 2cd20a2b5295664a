#include "cpu/kernels/narrow_tile.hpp"

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/narrow_tile.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/columns-inl.hpp"
#include "cpu/kernels/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// Two vectors of bf16 share their words, so that a shift widens one and a mask the other.
template <class T>
class WideningSteps {
 public:
  static constexpr int unroll = lanes >= 16 ? 1 : 2;
  template <int Rows, int Vectors>
  static constexpr Index prefetched_floats = Vectors * lanes / 2;
  static constexpr int vector_floats = lanes / 2;

  HWY_INLINE explicit WideningSteps(const TileRun& run) : copy_(run.b_copy) {}

  HWY_INLINE static Vector vector_of(const float* b, int v) {
    if constexpr (std::is_same_v<T, Bf16>) {
      const narrow::Words both = hn::BitCast(narrow::words, load(b + v / 2 * lanes));
      return hn::BitCast(floats, v % 2 == 0 ? hn::ShiftLeft<16>(both) : hn::And(both, narrow::word(0xffff'0000)));
    } else {
      return load(reinterpret_cast<const T*>(b) + v * lanes);
    }
  }

  template <int Rows, int Vectors>
  HWY_INLINE void add(Vector (&sums)[Rows][Vectors], const float* const (&a)[Rows], Index offset, const float* b) {
    Vector row[Vectors];
    RANVIER_UNROLL
    for (int v = 0; v < Vectors; ++v) row[v] = vector_of(b, v);
    if (HWY_UNLIKELY(copy_ != nullptr)) {
      RANVIER_UNROLL
      for (int v = 0; v < Vectors; ++v) store(row[v], copy_ + v * lanes);
      copy_ += Index{Vectors} * lanes;
    }
    add_scaled_row(sums, a, offset, row);
  }

 private:
  float* copy_;
};

void pair_vectors(float* row) {
  for (int v = 0; v < best_vectors / 2; ++v) pair_bf16_rows<1>(row + Index{v} * lanes);
}

template <class T, int... Row>
constexpr TileKernels::Family widening_family(std::integer_sequence<int, Row...> /*rows*/) {
  return {sizeof...(Row),
          {contract_tiles<Row + 1, best_vectors, WideningSteps<T>>...},
          std::is_same_v<T, Bf16> ? pair_vectors : nullptr};
}

template <class T>
HWY_FLATTEN void widen_rows(const void* data, Index from_stride, float* to, Index pitch, Index rows, Index columns) {
  if (from_stride == columns && pitch == columns) columns *= std::exchange(rows, 1);
  const Partial few(std::min<Index>(columns, lanes));
  const ColumnChannels all(lanes);
  const Index whole = columns & -Index{2 * lanes};
  const Index last = columns - lanes;
  for (const T* from = static_cast<const T*>(data); rows > 0; --rows, from += from_stride, to += pitch) {
#pragma GCC unroll 2
    for (Index c = 0; c < whole; c += Index{2} * lanes)
      store_pair(all.load(from + c), all.load(from + c + lanes), to + c);
    if (whole == columns) continue;
    if (whole < last) store(load(from + whole), to + whole);
    store(last < 0 ? few.load(from) : load(from + last), to + std::max<Index>(last, 0));  // It is moved back to fit.
  }
}

template <class T>
HWY_FLATTEN void widen_listed_rows(const void* from, const Index* from_rows, float* to, Index pitch, Index rows,
                                   Index columns) {
  const auto widen_each = [&](Index length) HWY_ATTR {
    for (Index r = 0; r < rows; ++r, to += pitch)
      widen_rows<T>(static_cast<const T*>(from) + from_rows[r], 0, to, 0, 1, length);
  };
  // So short a row takes less time than the tests of its length.
  if (columns == Index{2} * lanes) return widen_each(Index{2} * lanes);
  widen_each(columns);
}

/// Like `store_pair`, for values that are not signalling NaNs. x86 can then round both at once, in lanes of 16 bits.
template <class T>
HWY_INLINE void store_sums(Vector first, Vector second, T* to) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if constexpr (std::is_same_v<T, Bf16>) {
    constexpr hn::Repartition<std::uint8_t, Floats> bytes;
    constexpr hn::Repartition<std::uint16_t, Floats> halves;
    constexpr hn::Repartition<std::int16_t, Floats> signed_halves;
    constexpr hn::Repartition<std::uint64_t, Floats> quads;
    alignas(16) static constexpr std::uint8_t low_then_high[16] = {0, 1, 4, 5, 8,  9,  12, 13,
                                                                   2, 3, 6, 7, 10, 11, 14, 15};
    const auto order = hn::LoadDup128(bytes, low_then_high);
    const auto a = hn::BitCast(quads, hn::TableLookupBytes(hn::BitCast(bytes, first), order));
    const auto b = hn::BitCast(quads, hn::TableLookupBytes(hn::BitCast(bytes, second), order));
    const auto low = hn::BitCast(halves, hn::InterleaveLower(quads, a, b));
    const auto high = hn::BitCast(halves, hn::InterleaveUpper(quads, a, b));
    const auto one = hn::Set(halves, 1);
    const auto carry = hn::Min(hn::SaturatedSub(hn::OrAnd(low, high, one), hn::Set(halves, 0x8000)), one);
    // Saturation keeps the last positive NaN from wrapping around, and the maximum the last negative one.
    const auto sum = hn::SaturatedAdd(hn::BitCast(signed_halves, high), hn::BitCast(signed_halves, carry));
    const auto rounded = hn::Max(hn::BitCast(halves, sum), high).raw;
#if HWY_TARGET == HWY_AVX3
    _mm512_storeu_si512(to, _mm512_maskz_permutexvar_epi64(0xff, _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), rounded));
#else
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm256_permute4x64_epi64(rounded, 0xd8));
#endif
    return;
  }
#endif
  store_pair(first, second, to);
}

template <class T, bool Finishes>
HWY_INLINE void round_each_row(const Rounding& rounding, Index rows, Index columns) {
  const Index whole = columns & -Index{2 * lanes};
  const Index last = (columns - 1) & -Index{lanes};
  const Partial tail(columns - last);
  for (Index r = 0; r < rows; ++r) {
    const float* const sums = rounding.sums + rounding.sum_rows[r];
    const Index row = rounding.c_rows[r];
    T* const c = static_cast<T*>(rounding.c) + row;
    const auto finished = [&](Index j, const auto& part) HWY_ATTR {
      Vector sum = part.load(sums + j);
      if (Finishes && rounding.addend) sum = hn::Add(sum, part.load(static_cast<const T*>(rounding.addend) + row + j));
      return Finishes && rounding.relu ? rectified(sum) : sum;
    };
#pragma GCC unroll 2
    for (Index j = 0; j < whole; j += Index{2} * lanes) {
      store_sums(finished(j, Whole()), finished(j + lanes, Whole()), c + j);
    }
    if (whole == columns) continue;
    if (whole < last) store(finished(whole, Whole()), c + whole);
    if (Partial::cheap || Finishes || columns < lanes) {
      tail.store(finished(last, tail), c + last);
    } else {
      store(finished(columns - lanes, Whole()), c + columns - lanes);  // It is moved back to fit.
    }
  }
}

template <class T>
HWY_FLATTEN void round_rows(const Rounding& given, Index rows) {
  constexpr Index best_width = Index{best_vectors} * lanes;
  const Rounding rounding = given;
  if (rounding.addend || rounding.relu) return round_each_row<T, true>(rounding, rows, rounding.columns);
  if (rounding.columns == best_width) return round_each_row<T, false>(rounding, rows, best_width);
  if (rounding.columns == best_width / 2) return round_each_row<T, false>(rounding, rows, best_width / 2);
  round_each_row<T, false>(rounding, rows, rounding.columns);
}

/// Where widening takes many instructions, a panel is better widened once, beforehand.
constexpr int widening_rows = HWY_NATIVE_FMA && lanes > 1 ? rows_for(best_vectors) : 0;

template <class T>
constexpr auto widening_row() -> decltype(NarrowTileKernels::row_by_panels) {
  if constexpr (widening_rows > 0) return row_by_panels<WideningSteps<T>>;
  return nullptr;
}

template <class T>
constexpr NarrowTileKernels kernels_for{widening_family<T>(std::make_integer_sequence<int, widening_rows>()),
                                        widening_row<T>(), widen_rows<T>, widen_listed_rows<T>, round_rows<T>};

}  // namespace

constexpr std::array narrow_tile_tables{kernels_for<Bf16>, kernels_for<F16>};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const NarrowTileKernels& narrow_tile_kernels(Isa isa, DType dtype) {
  return (RANVIER_FOR_ISA(isa, narrow_tile_tables))[dtype == DType::bf16 ? 0 : 1];
}
}  // namespace ranvier::detail::cpu
#endif
