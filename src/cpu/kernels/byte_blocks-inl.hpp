// Widening a vector of bytes to four of 32 bits, and back. Compiled once per target, hence the toggling guard.
//
// x86 shuffles cheaply only within 128 bits, so the four vectors are in *zipped* order: vector j has bytes 4j to 4j + 3
// of every sixteen. Narrowing undoes that, so a kernel from bytes to bytes never moves anything across lanes. Where
// vectors have at most 128 bits, the two orders are the same.
#if defined(RANVIER_BYTE_BLOCKS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_BYTE_BLOCKS_INL
#undef RANVIER_BYTE_BLOCKS_INL
#else
#define RANVIER_BYTE_BLOCKS_INL
#endif

#include "cpu/kernels/byte_blocks.hpp"
#include "cpu/kernels/dot-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE::blocks {

constexpr int block_bytes = 4 * lanes;
/// Bytes or 16-bit values. They travel as 32-bit lanes, so that a target with a single lane has four bytes too.
using Block = Integers;

struct Halves {
  Block low;
  Block high;
};

HWY_INLINE Integers integer(std::int32_t value) { return hn::Set(integers, value); }
HWY_INLINE Block each_byte(int value) { return integer(static_cast<std::int32_t>((value & 0xff) * 0x0101'0101U)); }
HWY_INLINE Block each_short(int value) { return integer(static_cast<std::int32_t>((value & 0xffff) * 0x1'0001U)); }

#if HWY_TARGET == HWY_SCALAR

template <class T>
struct Parts {
  T of[4 / sizeof(T)];
};
template <class T>
HWY_INLINE Parts<T> parts_of(Block block) {
  return __builtin_bit_cast(Parts<T>, block.raw);
}
template <class T>
HWY_INLINE Block joined(Parts<T> parts) {
  return Block(__builtin_bit_cast(std::int32_t, parts));
}
template <class T, class Function>
HWY_INLINE Block each_part(Block a, Block b, const Function& function) {
  Parts<T> result;
  RANVIER_UNROLL
  for (std::size_t i = 0; i < 4 / sizeof(T); ++i) {
    result.of[i] = static_cast<T>(function(parts_of<T>(a).of[i], parts_of<T>(b).of[i]));
  }
  return joined(result);
}

HWY_INLINE Block load_block(const void* from) {
  std::int32_t bits = 0;
  __builtin_memcpy(&bits, from, sizeof(bits));
  return Block(bits);
}
HWY_INLINE void store_block(Block block, void* to) { __builtin_memcpy(to, &block.raw, sizeof(block.raw)); }

template <class T>
HWY_INLINE Halves zip(Block a, Block b) {
  constexpr std::size_t count = 4 / sizeof(T);
  Parts<T> halves[2];
  RANVIER_UNROLL
  for (std::size_t i = 0; i < 2 * count; ++i) halves[i / count].of[i % count] = parts_of<T>(i % 2 ? b : a).of[i / 2];
  return {joined(halves[0]), joined(halves[1])};
}
template <class T>
HWY_INLINE Block add(Block a, Block b) {
  return each_part<T>(a, b, [](int x, int y) { return x + y; });
}
template <class T>
HWY_INLINE Block larger(Block a, Block b) {
  return each_part<T>(a, b, [](T x, T y) { return HWY_MAX(x, y); });
}
template <class T>
HWY_INLINE Block smaller(Block a, Block b) {
  return each_part<T>(a, b, [](T x, T y) { return HWY_MIN(x, y); });
}

HWY_INLINE Block narrowed(const Integers (&values)[4], Block lows) {
  const int low = parts_of<std::int16_t>(lows).of[0];
  Parts<std::uint8_t> bytes;
  RANVIER_UNROLL
  for (int j = 0; j < 4; ++j)
    bytes.of[j] = static_cast<std::uint8_t>(HWY_MIN(HWY_MAX(values[j].raw, low), low + 255) - low);
  return joined(bytes);
}

#else

template <class T>
HWY_INLINE auto as(Block block) {
  return hn::BitCast(hn::ScalableTag<T>(), block);
}

HWY_INLINE Block load_block(const void* from) {
  return hn::BitCast(integers, hn::LoadU(hn::ScalableTag<std::uint8_t>(), static_cast<const std::uint8_t*>(from)));
}
HWY_INLINE void store_block(Block block, void* to) {
  hn::StoreU(as<std::uint8_t>(block), hn::ScalableTag<std::uint8_t>(), static_cast<std::uint8_t*>(to));
}

/// The values of a and b in turn, from the lower and from the upper half of every 128 bits.
template <class T>
HWY_INLINE Halves zip(Block a, Block b) {
  const hn::ScalableTag<T> tag;
  return {hn::BitCast(integers, hn::InterleaveLower(tag, as<T>(a), as<T>(b))),
          hn::BitCast(integers, hn::InterleaveUpper(tag, as<T>(a), as<T>(b)))};
}
template <class T>
HWY_INLINE Block add(Block a, Block b) {
  return hn::BitCast(integers, hn::Add(as<T>(a), as<T>(b)));
}
template <class T>
HWY_INLINE Block larger(Block a, Block b) {
  return hn::BitCast(integers, hn::Max(as<T>(a), as<T>(b)));
}
template <class T>
HWY_INLINE Block smaller(Block a, Block b) {
  return hn::BitCast(integers, hn::Min(as<T>(a), as<T>(b)));
}

/// Each value less `lows`, which has one number in every 16 bits, limited to a u8.
HWY_INLINE Block narrowed(const Integers (&values)[4], Block lows) {
  const hn::ScalableTag<std::int16_t> shorts;
  const auto first = hn::SaturatedSub(hn::ReorderDemote2To(shorts, values[0], values[1]), as<std::int16_t>(lows));
  const auto second = hn::SaturatedSub(hn::ReorderDemote2To(shorts, values[2], values[3]), as<std::int16_t>(lows));
#if HWY_TARGET == HWY_AVX3
  return {_mm512_packus_epi16(first.raw, second.raw)};
#elif HWY_TARGET == HWY_AVX2
  return {_mm256_packus_epi16(first.raw, second.raw)};
#else
  const hn::Rebind<std::uint8_t, decltype(shorts)> half;
  return hn::BitCast(
      integers, hn::Combine(hn::ScalableTag<std::uint8_t>(), hn::DemoteTo(half, second), hn::DemoteTo(half, first)));
#endif
}

#endif

/// Four vectors in zipped order, whose lanes have the 16-bit values of `low` below those of `high`.
HWY_INLINE void zip_shorts(Halves low, Halves high, Integers (&to)[4]) {
  const Halves first = zip<std::uint16_t>(low.low, high.low);
  const Halves second = zip<std::uint16_t>(low.high, high.high);
  to[0] = first.low;
  to[1] = first.high;
  to[2] = second.low;
  to[3] = second.high;
}

HWY_INLINE Halves shorts_of(Block bytes) { return zip<std::uint8_t>(bytes, integer(0)); }

/// Moves bytes so that they widen in their own order.
HWY_INLINE Block for_plain_order(Block bytes) {
#if HWY_TARGET == HWY_AVX3
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  return {_mm512_maskz_permutexvar_epi32(0xffff, order, bytes.raw)};
#elif HWY_TARGET == HWY_AVX2
  return {_mm256_permutevar8x32_epi32(bytes.raw, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7))};
#else
  return bytes;
#endif
}

/// Puts right the bytes that were narrowed from vectors in their own order.
HWY_INLINE Block from_plain_order(Block bytes) {
#if HWY_TARGET == HWY_AVX2
  return {_mm256_permutevar8x32_epi32(bytes.raw, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))};
#else
  return for_plain_order(bytes);
#endif
}

/// Vector j, in zipped order, of a block's worth of 32-bit values.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_zipped(Tag tag, const hn::TFromD<Tag>* from, int j) {
  if constexpr (hn::MaxLanes(Tag()) <= 4) {
    return hn::LoadU(tag, from + j * hn::MaxLanes(tag));
  } else {
    const hn::Half<Tag> half;
    return Combine(tag, load_zipped(half, from + 2 * hn::MaxLanes(tag), j), load_zipped(half, from, j));
  }
}
template <class Tag>
HWY_INLINE void store_zipped(hn::Vec<Tag> values, Tag tag, hn::TFromD<Tag>* to, int j) {
  if constexpr (hn::MaxLanes(Tag()) <= 4) {
    hn::StoreU(values, tag, to + j * hn::MaxLanes(tag));
  } else {
    const hn::Half<Tag> half;
    store_zipped(LowerHalf(half, values), half, to, j);
    store_zipped(UpperHalf(half, values), half, to + 2 * hn::MaxLanes(tag), j);
  }
}

/// The nearest integers, with ties to even, of values below 2³¹. Those below −2³¹ give that.
HWY_INLINE Integers nearest(Vector values) {
#if HWY_TARGET == HWY_AVX3
  return {_mm512_maskz_cvtps_epi32(0xffff, values.raw)};
#elif HWY_TARGET == HWY_AVX2
  return {_mm256_cvtps_epi32(values.raw)};
#elif HWY_TARGET == HWY_SSE4
  return {_mm_cvtps_epi32(values.raw)};
#elif HWY_TARGET == HWY_NEON
  return hn::NearestInt(values);
#else
  // Floats near 1.5 · 2²³ are the integers, and no byte tells apart those that are further out.
  const Vector shift = splat(0x1.8p23F);
  const Vector shifted = hn::Add(clamp(values, splat(-0x1p21F), splat(0x1p21F)), shift);
  return hn::Sub(hn::BitCast(integers, shifted), hn::BitCast(integers, shift));
#endif
}

/// Makes i8 or u8 of whole steps from a zero point, which it limits to the steps from `low` to `high`.
class ByteRange {
 public:
  HWY_INLINE ByteRange(int low, int high, int zero_point)
      : lows_(each_short(low)), width_(each_byte(high - low)), least_(each_byte(low + zero_point)) {}

  HWY_INLINE Block operator()(const Integers (&steps)[4]) const {
    return add<std::uint8_t>(smaller<std::uint8_t>(narrowed(steps, lows_), width_), least_);
  }

 private:
  Block lows_;
  Block width_;
  Block least_;
};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE::blocks
HWY_AFTER_NAMESPACE();

#endif
