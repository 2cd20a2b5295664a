// Walking a row of floats a few vectors at a time, and summing along or across rows without losing precision.
#if defined(RANVIER_STRIPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_STRIPS_INL
#undef RANVIER_STRIPS_INL
#else
#define RANVIER_STRIPS_INL
#endif

#include <type_traits>

#include "cpu/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

/// Enough independent sums to cover most of an addition's latency, and few enough to fit in 16 registers in pairs.
constexpr int strip_vectors = 4;
/// How many terms are added plainly before their sum moves to a more precise one. It bounds the rounding error.
constexpr Index plain_terms = 32;

/// Like `load`. On x86 it widens bf16 in one instruction instead of two, but takes a register for a constant.
template <class T>
HWY_INLINE Vector load_streaming(const T* from) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (std::is_same_v<T, Bf16>) {
    const __m512i bits = _mm512_castsi256_si512(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
    const __m512i order = hn::ShiftLeft<16>(hn::Iota(narrow::words, 0)).raw;
    return Vector{_mm512_castsi512_ps(_mm512_maskz_permutexvar_epi16(0xaaaa'aaaa, order, bits))};
  }
#elif HWY_TARGET == HWY_AVX2
  if constexpr (std::is_same_v<T, Bf16>) {
    const __m256i bits = _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
    const __m256i order = _mm256_setr_epi32(0x0100'8080, 0x0302'8080, 0x0504'8080, 0x0706'8080, 0x0908'8080,
                                            0x0b0a'8080, 0x0d0c'8080, 0x0f0e'8080);
    return Vector{_mm256_castsi256_ps(_mm256_shuffle_epi8(bits, order))};
  }
#endif
  return load(from);
}

/// Whole vectors at the same place in any row.
template <int Vectors>
struct Strip {
  static constexpr int vectors = Vectors;
  Index offset;

  template <class T>
  HWY_INLINE Vector load(const T* row, int v = 0) const {
    return load_streaming(row + offset + Index{v} * lanes);
  }
  template <class T>
  HWY_INLINE void store(Vector value, T* row, int v = 0) const {
    Whole::store(value, row + offset + Index{v} * lanes);
  }
  /// `value`, with `filler` in the lanes that are past the end of the row.
  HWY_INLINE static Vector padded(Vector value, Vector /*filler*/) { return value; }
};

/// The end of any row, which is at most one vector.
struct TailStrip {
  static constexpr int vectors = 1;
  Index offset;
  Index count;
  Partial partial;

  HWY_INLINE TailStrip(Index begin, Index end) : offset(begin), count(end - begin), partial(count) {}
  template <class T>
  HWY_INLINE Vector load(const T* row, int /*v*/ = 0) const {
    return partial.load(row + offset);
  }
  template <class T>
  HWY_INLINE void store(Vector value, T* row, int /*v*/ = 0) const {
    partial.store(value, row + offset);
  }
  HWY_INLINE Vector padded(Vector value, Vector filler) const {
    return hn::IfThenElse(hn::FirstN(floats, static_cast<std::size_t>(count)), value, filler);
  }
};

/// Covers `columns` with calls of `body(strip)`: strips of `Vectors` vectors, then single vectors, then the tail.
template <int Vectors = strip_vectors, class Body>
HWY_INLINE void for_each_strip(Range columns, const Body& body) {
  constexpr Index width = Index{Vectors} * lanes;
  Index at = columns.begin;
  for (; at + width <= columns.end; at += width) body(Strip<Vectors>{at});
  if constexpr (Vectors > 1) {
    for (; at + lanes <= columns.end; at += lanes) body(Strip<1>{at});
  }
  if constexpr (lanes > 1) {
    if (at < columns.end) body(TailStrip(at, columns.end));
  }
}

/// A sum that carries its own rounding error along (Knuth's two-sum), so that its length does not matter.
class CompensatedSum {
 public:
  HWY_INLINE CompensatedSum() : sum_(zero()), error_(zero()) {}
  HWY_INLINE void add(Vector term) {
    const Vector next = hn::Add(sum_, term);
    const Vector taken = hn::Sub(next, sum_);
    error_ = hn::Add(error_, hn::Add(hn::Sub(sum_, hn::Sub(next, taken)), hn::Sub(term, taken)));
    sum_ = next;
  }
  /// The error of an infinite sum is NaN, and is left out.
  HWY_INLINE Vector value() const { return hn::Add(sum_, hn::IfThenElseZero(hn::Eq(error_, error_), error_)); }

 private:
  Vector sum_;
  Vector error_;
};

/// Two factors, and what the functions below make of many: Σ a and Σ a·b. A sum that is not used costs nothing.
struct Terms {
  Vector a;
  Vector b;
};
template <class T>
struct Sums {
  T of_a;
  T of_products;
};

/// The sums along a row of `count` floats, whose Terms are `terms(strip, v)`.
template <class MakeTerms>
HWY_INLINE Sums<double> sum_along(Index count, const MakeTerms& terms) {
  constexpr Index block = plain_terms * strip_vectors * lanes;
  Sums<double> total{};
  for (Index begin = 0; begin < count; begin += block) {
    Sums<Vector> sums[strip_vectors];
    RANVIER_UNROLL
    for (Sums<Vector>& sum : sums) sum = {zero(), zero()};
    for_each_strip({begin, HWY_MIN(begin + block, count)}, [&](const auto strip) RANVIER_INLINED {
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) {
        const Terms next = terms(strip, v);
        const Vector a = strip.padded(next.a, zero());
        sums[v] = {hn::Add(sums[v].of_a, a), hn::MulAdd(a, strip.padded(next.b, zero()), sums[v].of_products)};
      }
    });
    RANVIER_UNROLL
    for (int v = 1; v < strip_vectors; ++v) {
      sums[0] = {hn::Add(sums[0].of_a, sums[v].of_a), hn::Add(sums[0].of_products, sums[v].of_products)};
    }
    total.of_a += sum_of_lanes(sums[0].of_a);
    total.of_products += sum_of_lanes(sums[0].of_products);
  }
  return total;
}

/// The sums down `rows` rows, lane by lane, for each of a strip's vectors. `terms(row, terms)` gives a row's Terms.
template <int Vectors, class MakeTerms>
HWY_INLINE void sum_down(Index rows, Sums<Vector> (&result)[Vectors], const MakeTerms& make_terms) {
  CompensatedSum of_a[Vectors];
  CompensatedSum of_products[Vectors];
  for (Index begin = 0;; begin += plain_terms) {
    RANVIER_UNROLL
    for (Sums<Vector>& sum : result) sum = {zero(), zero()};
    const Index end = HWY_MIN(begin + plain_terms, rows);
    for (Index row = begin; row < end; ++row) {
      Terms terms[Vectors];
      make_terms(row, terms);
      RANVIER_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        result[v] = {hn::Add(result[v].of_a, terms[v].a), hn::MulAdd(terms[v].a, terms[v].b, result[v].of_products)};
      }
    }
    if (rows <= plain_terms) return;
    RANVIER_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      of_a[v].add(result[v].of_a);
      of_products[v].add(result[v].of_products);
    }
    if (end == rows) break;
  }
  RANVIER_UNROLL
  for (int v = 0; v < Vectors; ++v) result[v] = {of_a[v].value(), of_products[v].value()};
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
