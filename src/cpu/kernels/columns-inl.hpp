// A vector of channels of a column of pixels, to and from any type of float, for kernels with so little arithmetic that
// each instruction of a conversion counts. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_COLUMNS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_COLUMNS_INL
#undef RANVIER_COLUMNS_INL
#else
#define RANVIER_COLUMNS_INL
#endif

#include "cpu/kernels/addresses-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX2
/// Two results of arithmetic as bf16. They are rounded together, as a vector of high halves and one of low halves.
HWY_INLINE __m256i rounded_pair(Vector first, Vector second) {
  struct alignas(32) Constants {
    std::uint16_t sorted[16];
    std::uint16_t one[16];
    std::uint16_t most[16];
  };
  static constexpr Constants constants = [] {
    Constants made{};
    for (int i = 0; i < 16; ++i) {
      const int half = i % 4 * 2 + i / 4 % 2;
      made.sorted[i] = static_cast<std::uint16_t>(0x100 + half * 0x202);
      made.one[i] = 1;
      made.most[i] = 0xfffe;
    }
    return made;
  }();
  // There is no register for a constant, and GCC would spill the sums to make one.
  const auto* table = reinterpret_cast<const __m256i*>(&constants);
  asm volatile("" : "+r"(table));
  const __m256i a = _mm256_shuffle_epi8(_mm256_castps_si256(first.raw), table[0]);
  const __m256i b = _mm256_shuffle_epi8(_mm256_castps_si256(second.raw), table[0]);
  const __m256i high = _mm256_unpackhi_epi64(a, b);
  const __m256i low = _mm256_unpacklo_epi64(a, b);
  const __m256i carry = _mm256_srli_epi16(_mm256_subs_epu16(low, _mm256_andnot_si256(high, table[1])), 15);
  // The minimum and the saturation keep the last NaN of each sign from wrapping around.
  return _mm256_permute4x64_epi64(_mm256_adds_epi16(_mm256_min_epu16(high, table[2]), carry), 0xd8);
}

/// Rounds the vectors of a column in pairs, and a last one alone. It is called for each row in turn, with where the row
/// goes, and keeps that in `before` for the next.
template <int Rows>
HWY_INLINE void store_rounded_row(int row, Vector even, Vector value, Bf16* to, Bf16*& before) {
  if (row % 2 == 0) before = to;
  if (row % 2 == 0 && row + 1 < Rows) return;
  const __m256i pair = rounded_pair(even, value);
  _mm_storeu_si128(reinterpret_cast<__m128i*>(before), _mm256_castsi256_si128(pair));
  if (row % 2 == 1) _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_extracti128_si256(pair, 1));
}

/// Rounds a tile's whole vectors two at a time. An odd last one pairs with that of the next row. `row_at` gives the
/// address of a row.
template <int Rows, int Vectors, class RowAt>
HWY_INLINE void store_rounded_rows(const Vector (&sums)[Rows][Vectors], const RowAt& row_at) {
  constexpr int last = Vectors - 1;
  [[maybe_unused]] Bf16* before = nullptr;
  RANVIER_UNROLL
  for (int r = 0; r < Rows; ++r) {
    Bf16* const row = row_at(r);
    RANVIER_UNROLL
    for (int v = 0; v < last; v += 2)
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(row + v * lanes), rounded_pair(sums[r][v], sums[r][v + 1]));
    if (Vectors % 2 == 1) store_rounded_row<Rows>(r, sums[r - r % 2][last], sums[r][last], row + last * lanes, before);
  }
}
#endif

/// Only where masks cost nothing may a vector have fewer channels than lanes. What is stored must have come from
/// arithmetic, which leaves no NaN that rounding could take for an infinity.
class ColumnChannels {
 public:
#if HWY_TARGET == HWY_AVX3
  HWY_INLINE explicit ColumnChannels(Index count) : mask_(hn::FirstN(floats, static_cast<std::size_t>(count)).raw) {}

  /// GCC would mask and widen in two instructions.
  template <class T>
  HWY_INLINE Vector load(const T* from) const {
    __m512 raw;
    const auto& memory = *reinterpret_cast<const T(*)[lanes]>(from);
    if constexpr (std::is_same_v<T, F16>) {
      asm("vcvtph2ps %1, %0%{%2%}%{z%}" : "=v"(raw) : "m"(memory), "Yk"(mask_));
    } else if constexpr (std::is_same_v<T, Bf16>) {
      asm("vpmovzxwd %1, %0%{%2%}%{z%}\n\tvpslld $16, %0, %0" : "=v"(raw) : "m"(memory), "Yk"(mask_));
    } else {
      raw = _mm512_maskz_loadu_ps(mask_, from);
    }
    return Vector{raw};
  }
#else
  HWY_INLINE explicit ColumnChannels(Index /*count*/) {}

  template <class T>
  HWY_INLINE Vector load(const T* from) const {
#if HWY_TARGET == HWY_AVX2
    if constexpr (std::is_same_v<T, Bf16>) {
      const __m256i both = _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
      const __m256i spread = _mm256_setr_epi16(-1, 0x100, -1, 0x302, -1, 0x504, -1, 0x706,  //
                                               -1, 0x908, -1, 0xb0a, -1, 0xd0c, -1, 0xf0e);
      return Vector{_mm256_castsi256_ps(_mm256_shuffle_epi8(both, spread))};
    }
#endif
    return Whole::load(from);
  }
#endif

  template <int Rows, class T>
  HWY_INLINE void store(const Vector (&values)[Rows], T* first, Index row_bytes) const {
    [[maybe_unused]] T* before = nullptr;
    for_each_address<Rows>(first, row_bytes, [&](int row, T* to) HWY_ATTR {
#if HWY_TARGET == HWY_AVX2
      if constexpr (std::is_same_v<T, Bf16>) {
        return store_rounded_row<Rows>(row, values[row - row % 2], values[row], to, before);
      }
#endif
      store(values[row], to);
    });
  }

 private:
#if HWY_TARGET == HWY_AVX3
  HWY_INLINE void store(Vector value, float* to) const { _mm512_mask_storeu_ps(to, mask_, value.raw); }
  HWY_INLINE void store(Vector value, F16* to) const {
    _mm256_mask_storeu_epi16(to, mask_, narrow::narrowed<F16>(value).raw);
  }
  HWY_INLINE void store(Vector value, Bf16* to) const {
    // Half is added to all but a NaN, and a tie whose last bit is even already.
    const __m512i bits = _mm512_castps_si512(value.raw);
    const __mmask16 rounds = _mm512_mask_test_epi32_mask(_mm512_cmp_ps_mask(value.raw, value.raw, _CMP_ORD_Q), bits,
                                                         _mm512_set1_epi32(0x1'7fff));
    const __m512i rounded = _mm512_mask_add_epi32(bits, rounds, bits, _mm512_set1_epi32(0x8000));
    const __m512i high = _mm512_set_epi16(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,  //
                                          31, 29, 27, 25, 23, 21, 19, 17, 15, 13, 11, 9, 7, 5, 3, 1);
    const __m512i halves = _mm512_permutexvar_epi16(high, rounded);
    __m256i lower;
    hwy::CopyBytes<sizeof lower>(&halves, &lower);  // GCC's own cast draws a warning.
    _mm256_mask_storeu_epi16(to, mask_, lower);
  }

  __mmask16 mask_;
#else
  template <class T>
  HWY_INLINE static void store(Vector value, T* to) {
    Whole::store(value, to);
  }
#endif
};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
