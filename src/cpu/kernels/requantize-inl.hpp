// From vectors of 32-bit sums to results. Compiled once per target, hence the toggling guard.
//
// Denormals must be kept while this runs, so that 8-bit results are the reference's.
#if defined(RANVIER_REQUANTIZE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_REQUANTIZE_INL
#undef RANVIER_REQUANTIZE_INL
#else
#define RANVIER_REQUANTIZE_INL
#endif

#include "cpu/kernels/dot-inl.hpp"
#include "cpu/kernels/requantize.hpp"
#include "ops/quantized_product.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

/// The bits of `count` elements of four bytes, 1 to `lanes`, from the one at `first`. The other lanes are arbitrary.
template <class T>
HWY_INLINE Vector load_line(Line<T> line, Index first, Index count) {
  if (line.stride == 1 && count == lanes) {
    return hn::BitCast(floats, hn::LoadU(hn::ScalableTag<T>(), line.data + first));
  }
  if (line.stride == 0) return hn::BitCast(floats, hn::Set(hn::ScalableTag<T>(), *line.data));
  HWY_ALIGN T buffer[lanes] = {};
  for (Index i = 0; i < count; ++i) buffer[i] = line[first + i];
  return hn::BitCast(floats, hn::Load(hn::ScalableTag<T>(), buffer));
}

/// What `in_steps` does to one number, for an 8-bit result. Other results are not measured in steps.
HWY_INLINE Vector in_result_units(const Requantization& how, Vector value) {
  if (!how.gives_bytes()) return value;
  const Vector quotient = quotient_of(value, splat(how.output_scale));
  return hn::IfThenElseZero(hn::Eq(quotient, quotient), clamp(quotient, splat(-most_steps), splat(most_steps)));
}

// For `count` channels, 1 to `lanes`, from `first`. Each costs a division, so keep them for many rows.

HWY_INLINE Vector multipliers_of(const Requantization& how, Index first, Index count, Index row = 0) {
  return in_result_units(how, hn::Mul(splat(how.scale[row]), load_line(how.weight_scale, first, count)));
}
HWY_INLINE Vector offsets_of(const Requantization& how, Index first, Index count) {
  return in_result_units(how, load_line(how.bias, first, count));
}
/// What the sums start from.
HWY_INLINE Integers integer_biases_of(const Requantization& how, Index first, Index count) {
  return hn::BitCast(integers, load_line(how.integer_bias, first, count));
}

/// Holds what all results share, in registers.
class Requantizer {
 public:
  HWY_INLINE explicit Requantizer(const Requantization& how)
      : low_(splat(how.low)), high_(splat(how.high)), zero_point_(how.output_zero_point) {}

  /// A float result, or an 8-bit one in steps from its zero point.
  HWY_INLINE Vector scaled(Integers sums, Vector multipliers, Vector offsets) const {
    return clamp(hn::Add(hn::Mul(hn::ConvertTo(floats, sums), multipliers), offsets), low_, high_);
  }

  /// The first `count` of a vector of steps, as i8 or u8.
  HWY_INLINE void store_bytes(Vector steps, std::uint8_t* to, Index count = lanes) const {
    const Integers values = hn::Add(rounded(steps), hn::Set(integers, zero_point_));
#if HWY_TARGET == HWY_AVX3
    _mm512_mask_cvtepi32_storeu_epi8(to, hn::FirstN(integers, static_cast<std::size_t>(count)).raw, values.raw);
#else
    constexpr hn::Rebind<std::uint8_t, Floats> bytes;
    const auto narrowed = hn::DemoteTo(bytes, hn::And(values, hn::Set(integers, 0xff)));
    if (count == lanes) return hn::StoreU(narrowed, bytes, to);
    HWY_ALIGN std::uint8_t buffer[lanes];
    hn::Store(narrowed, bytes, buffer);
    for (Index i = 0; i < count; ++i) to[i] = buffer[i];
#endif
  }

  /// Four vectors that follow each other, which x86 narrows together.
  HWY_INLINE void store_bytes(Vector a, Vector b, Vector c, Vector d, std::uint8_t* to) const {
#if HWY_TARGET == HWY_AVX3
    const __m512i shift = _mm512_set1_epi8(static_cast<char>(zero_point_));
    const __m512i low_byte = _mm512_set1_epi16(0xff);
    const __m512i bytes = _mm512_packus_epi16(_mm512_packs_epi32(rounded(a).raw, rounded(b).raw) & low_byte,
                                              _mm512_packs_epi32(rounded(c).raw, rounded(d).raw) & low_byte);
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    _mm512_storeu_si512(to, _mm512_maskz_permutexvar_epi32(0xffff, order, _mm512_add_epi8(bytes, shift)));
#elif HWY_TARGET == HWY_AVX2
    const __m256i shift = _mm256_set1_epi8(static_cast<char>(zero_point_));
    const __m256i low_byte = _mm256_set1_epi16(0xff);
    const __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(rounded(a).raw, rounded(b).raw) & low_byte,
                                              _mm256_packs_epi32(rounded(c).raw, rounded(d).raw) & low_byte);
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                        _mm256_permutevar8x32_epi32(_mm256_add_epi8(bytes, shift), order));
#else
    store_bytes(a, to);
    store_bytes(b, to + lanes);
    store_bytes(c, to + 2 * lanes);
    store_bytes(d, to + 3 * lanes);
#endif
  }

  /// For steps that fit in 32 bits on x86, and in 22 elsewhere. So it needs none of Highway's care for overflow.
  HWY_INLINE static Integers rounded(Vector steps) {
#if HWY_TARGET == HWY_AVX3
    return {_mm512_maskz_cvtps_epi32(0xffff, steps.raw)};
#elif HWY_TARGET == HWY_AVX2
    return {_mm256_cvtps_epi32(steps.raw)};
#else
    // Floats near 1.5 · 2²³ are the integers.
    const Vector shift = splat(0x1.8p23F);
    return hn::Sub(hn::BitCast(integers, hn::Add(steps, shift)), hn::BitCast(integers, shift));
#endif
  }

 private:
  Vector low_;
  Vector high_;
  int zero_point_;
};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
