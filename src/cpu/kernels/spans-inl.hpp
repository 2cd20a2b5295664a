// Vectors along a row of pixels that may hang over either of its ends, for targets with masked loads. Compiled once per
// target, hence the toggling guard.
#if defined(RANVIER_SPANS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_SPANS_INL
#undef RANVIER_SPANS_INL
#else
#define RANVIER_SPANS_INL
#endif

#include "cpu/kernels/simd-inl.hpp"

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

HWY_INLINE hn::Mask<Floats> lanes_below(Index count) {
  return hn::FirstN(floats, static_cast<std::size_t>(HWY_MIN(HWY_MAX(count, 0), lanes)));
}

/// The lanes of a vector that starts at column `first` which lie in a row of `width`. The others load as zero, and
/// their memory is never touched.
class Span {
 public:
  HWY_INLINE Span() : Span(0, 0) {}
  HWY_INLINE Span(Index first, Index width)
      : mask_(hn::AndNot(lanes_below(-first), lanes_below(width - first))),
        whole_(first >= 0 && first + lanes <= width) {}

  HWY_INLINE Vector load(const float* from) const { return hn::MaskedLoad(mask_, floats, from); }
  HWY_INLINE Vector keep(Vector value) const { return hn::IfThenElseZero(mask_, value); }
  HWY_INLINE void store(Vector value, float* to) const {
    if (!Partial::cheap && whole_) return hn::StoreU(value, floats, to);
    hn::BlendedStore(value, mask_, floats, to);
  }

 private:
  hn::Mask<Floats> mask_;
  bool whole_;
};

/// The same for loads of narrow floats. AVX2 has no masks for those, so it loads the nearest vector that lies in the
/// row, which must have room for one, and moves its lanes.
class NarrowSpan {
 public:
  HWY_INLINE NarrowSpan() : NarrowSpan(0, lanes) {}
#if HWY_TARGET == HWY_AVX3
  HWY_INLINE NarrowSpan(Index first, Index width)
      : mask_(hn::AndNot(lanes_below(-first), lanes_below(width - first))) {}
  template <NarrowFloat T>
  HWY_INLINE Vector load(const T* from) const {
    return narrow::widened<T>({_mm256_maskz_loadu_epi16(mask_.raw, from)});
  }

 private:
  hn::Mask<Floats> mask_;
#else
  HWY_INLINE NarrowSpan(Index first, Index width) : shift_(HWY_MIN(HWY_MAX(first, 0), width - lanes) - first) {
    const hn::Full128<std::uint8_t> bytes;
    const auto start = static_cast<std::uint8_t>(-2 * HWY_MIN(HWY_MAX(shift_, -lanes), lanes));
    order_ = hn::SaturatedAdd(hn::Add(hn::Iota(bytes, 0), hn::Set(bytes, start)), hn::Set(bytes, 0x70)).raw;
  }
  template <NarrowFloat T>
  HWY_INLINE Vector load(const T* from) const {
    return narrow::widened<T>(
        {_mm_shuffle_epi8(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + shift_)), order_)});
  }

 private:
  Index shift_;
  /// Where each byte comes from. With its top bit set, it is zero.
  __m128i order_;
#endif
};

/// The lanes of `low` from `First` on, followed by those of `high`.
template <int First>
HWY_INLINE Vector lanes_from(Vector low, Vector high) {
#if HWY_TARGET == HWY_AVX3
  return Vector{_mm512_castsi512_ps(
      _mm512_maskz_alignr_epi32(0xffff, _mm512_castps_si512(high.raw), _mm512_castps_si512(low.raw), First))};
#else
  static_assert(First < lanes / 2);
  return hn::CombineShiftRightLanes<First>(floats, hn::ConcatLowerUpper(floats, high, low), low);
#endif
}

/// What a row of `Taps` taps reads for a vector of outputs: in lane j of vector x, the column first + j·Stride +
/// x·dilation. Only a stride of 1 can have a dilation.
template <int Taps, int Stride, class T = float>
class TapStrip {
 public:
  HWY_INLINE TapStrip(Index first, Index width, Index dilation) : dilation_(dilation) {
    RANVIER_UNROLL
    for (int i = 0; i < loads; ++i) spans_[i] = {first + offset(i), width};
  }

  /// `from` is at column `first`.
  HWY_INLINE void load(const T* from, Vector (&values)[Taps]) const {
    Vector loaded[loads];
    RANVIER_UNROLL
    for (int i = 0; i < loads; ++i) loaded[i] = spans_[i].load(from + offset(i));
    if constexpr (Stride == 1) {
      RANVIER_UNROLL
      for (int x = 0; x < Taps; ++x) values[x] = loaded[x];
    } else {
      // Later taps read the same even and odd columns a lane or two on, and their last lanes from the third vector.
      values[0] = hn::ConcatEven(floats, loaded[1], loaded[0]);
      if constexpr (Taps > 1) {
        static_assert(Taps == 3 || Taps == 5);
        values[1] = hn::ConcatOdd(floats, loaded[1], loaded[0]);
        values[2] = lanes_from<1>(values[0], loaded[2]);
      }
      if constexpr (Taps > 3) {
        values[3] = lanes_from<1>(values[1], hn::DupOdd(loaded[2]));
        values[4] = lanes_from<1>(values[2], hn::Shuffle1032(loaded[2]));
      }
    }
  }

 private:
  static constexpr int loads = Stride == 1 ? Taps : Taps == 1 ? 2 : 3;
  HWY_INLINE Index offset(int i) const { return i * (Stride == 1 ? dilation_ : lanes); }

  std::conditional_t<NarrowFloat<T>, NarrowSpan, Span> spans_[loads];
  Index dilation_;
};

/// The lower (0) or upper (1) half of even[0], odd[0], even[1], odd[1] and so on.
template <int Half>
HWY_INLINE Vector zip(Vector even, Vector odd) {
#if HWY_TARGET == HWY_AVX3
  const __m512i lower = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  return Vector{_mm512_permutex2var_ps(even.raw, _mm512_add_epi32(lower, _mm512_set1_epi32(8 * Half)), odd.raw)};
#else
  const Vector low = hn::InterleaveLower(floats, even, odd);
  const Vector high = hn::InterleaveUpper(floats, even, odd);
  return Half == 0 ? hn::ConcatLowerLower(floats, high, low) : hn::ConcatUpperUpper(floats, high, low);
#endif
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
