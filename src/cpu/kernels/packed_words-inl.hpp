// Words of 8-bit or 4-bit integers, and their floats. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_PACKED_WORDS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_PACKED_WORDS_INL
#undef RANVIER_PACKED_WORDS_INL
#else
#define RANVIER_PACKED_WORDS_INL
#endif

#include "cpu/kernels/dot-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

constexpr int block_bytes = 4 * lanes;
/// Whether a vector can be taken as bytes.
#define RANVIER_HAS_BYTES (HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128)

HWY_INLINE Integers each_word(std::uint32_t word) { return hn::Set(integers, static_cast<std::int32_t>(word)); }
HWY_INLINE Integers each_byte(std::uint32_t byte) { return each_word(byte * 0x0101'0101U); }
HWY_INLINE Integers load_words(const void* from) {
#if HWY_TARGET == HWY_SCALAR
  std::uint32_t word = 0;
  hwy::CopyBytes<sizeof(word)>(static_cast<const char*>(from), &word);
  return each_word(word);
#else
  return hn::BitCast(integers, hn::LoadU(hn::ScalableTag<std::uint8_t>(), static_cast<const std::uint8_t*>(from)));
#endif
}
HWY_INLINE void store_words(Integers words, void* to) { hn::StoreU(words, integers, static_cast<std::int32_t*>(to)); }

/// The low or the high nibble of each byte, as a byte.
HWY_INLINE Integers nibbles(Integers words, int half) {
  return hn::And(half == 0 ? words : hn::ShiftRight<4>(words), each_byte(15));
}

/// Field `index` of each word, whose fields are signed and this many bits wide.
HWY_INLINE Integers signed_field(Integers words, int bits, int index) {
  return hn::ShiftRightSame(hn::ShiftLeftSame(words, 32 - bits * (index + 1)), 32 - bits);
}

/// Loads `Count` vectors, and leaves element `Count`·lane + i in each lane of vector i.
template <int Count>
HWY_INLINE void load_by_words(const float* from, Vector (&to)[Count]) {
  RANVIER_UNROLL
  for (int i = 0; i < Count; ++i) to[i] = load(from + i * lanes);
#if HWY_TARGET != HWY_SCALAR
  RANVIER_UNROLL
  for (int round = 0; (1 << round) < Count; ++round) {
    Vector next[Count];
    RANVIER_UNROLL
    for (int i = 0; i < Count / 2; ++i) {
      next[i] = hn::ConcatEven(floats, to[2 * i + 1], to[2 * i]);
      next[i + Count / 2] = hn::ConcatOdd(floats, to[2 * i + 1], to[2 * i]);
    }
    RANVIER_UNROLL
    for (int i = 0; i < Count; ++i) to[i] = next[i];
  }
#endif
}

/// Words whose fields are the whole numbers in every `step`-th vector.
template <int Bits>
HWY_INLINE Integers packed_fields(const Vector* fields, int step = 1) {
  Integers words = hn::Zero(integers);
  RANVIER_UNROLL
  for (int i = 0; i < 32 / Bits; ++i) {
    const Integers field = hn::And(hn::ConvertTo(integers, fields[i * step]), each_word((1U << Bits) - 1));
    words = hn::Or(words, hn::ShiftLeftSame(field, i * Bits));
  }
  return words;
}

/// Turns words into vectors of value − zero point, times `unit`, in as few instructions as each target allows.
///
/// Flipping the top bit of a signed value adds half the range, and makes it unsigned. `Centred` is for a zero point
/// that is 0 after the opposite flip, so that nothing is subtracted. Otherwise the zero points are unsigned too, and
/// multiplied by `zero_point_spread`.
template <int Bits, bool Centred>
class Expander {
 public:
  static constexpr int halves = 8 / Bits;
  static constexpr int weights = 32 / Bits;
  /// AVX-512 looks a float up by the low bits of each word.
  static constexpr bool by_table = HWY_TARGET == HWY_AVX3 && Bits == 4;
  /// Elsewhere, one shuffle can put a signed byte at the top of its word, but none can extend its sign.
  static constexpr bool at_top = RANVIER_HAS_BYTES && !by_table && (Centred || Bits == 4);
  static constexpr float unit = !at_top ? 1 : Centred && Bits == 4 ? 0x1p28F : 0x1p24F;
  static constexpr std::int32_t zero_point_spread = RANVIER_HAS_BYTES && Bits == 4 ? 0x0101'0101 : 1;

  HWY_INLINE explicit Expander(bool is_signed) : flip_(each_byte(is_signed == Centred ? 0 : Bits == 4 ? 0x88 : 0x80)) {
    if constexpr (by_table) {
      const Integers index = hn::Iota(integers, 0);
      table_ = hn::ConvertTo(floats, Centred ? signed_field(hn::Xor(index, flip_), 4, 0) : index);
    }
  }

  /// Calls `visit(i, vectors)` with weight i of each word of each of a few vectors.
  template <int Count, class Visit>
  HWY_INLINE void expand(const Integers (&words)[Count], const Integers (&zero_points)[Count],
                         const Visit& visit) const {
    RANVIER_UNROLL
    for (int half = 0; half < halves; ++half) {
      Integers bytes[Count];
      RANVIER_UNROLL
      for (int v = 0; v < Count; ++v)
        bytes[v] = bytes_of(by_table && Centred ? words[v] : hn::Xor(words[v], flip_), zero_points[v], half);
      RANVIER_UNROLL
      for (int byte = 0; byte < 4; ++byte) {
        Vector values[Count];
        RANVIER_UNROLL
        for (int v = 0; v < Count; ++v) values[v] = float_of(bytes[v], zero_points[v], byte);
        visit(byte * halves + half, values);
      }
    }
  }

 private:
#if RANVIER_HAS_BYTES
  HWY_INLINE static Integers bytes_of(Integers words, Integers zero_points, int half) {
    if constexpr (Bits == 8) {
      return words;
    } else if constexpr (!Centred) {
      const hn::ScalableTag<std::int8_t> tag;
      return hn::BitCast(integers, hn::Sub(hn::BitCast(tag, nibbles(words, half)), hn::BitCast(tag, zero_points)));
    } else if constexpr (by_table) {
      return half == 0 ? words : hn::ShiftRight<4>(words);
    } else {
      Integers high = hn::And(half == 0 ? hn::ShiftLeft<4>(words) : words, each_byte(0xf0));
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4
      asm("" : "+x"(high.raw));  // Else GCC merges this mask with the next, and spills what it must keep for that.
#endif
      return high;
    }
  }

  HWY_INLINE Vector float_of(Integers bytes, Integers zero_points, int byte) const {
#if HWY_TARGET == HWY_AVX3
    if constexpr (by_table) {
      const __m512i index = byte == 0 ? bytes.raw : hn::ShiftRightSame(bytes, 8 * byte).raw;
      if constexpr (Centred) return {_mm512_maskz_permutexvar_ps(0xffff, index, table_.raw)};
      return {_mm512_permutex2var_ps(table_.raw, index, hn::Sub(table_, splat(16)).raw)};
    }
#endif
    constexpr int place = at_top ? 3 : 0;
    const Integers alone = byte == place ? hn::And(bytes, each_word(0xffU << (8 * place)))
                                         : hn::TableLookupBytesOr0(bytes, moving(byte, place));
    return hn::ConvertTo(floats, at_top ? alone : hn::Sub(alone, zero_points));
  }

  /// The shuffle that moves one byte within each word, and clears the others.
  HWY_INLINE static Integers moving(int byte, int place) {
    const auto word = [&](int i) { return (0x8080'8080U ^ (0x80U << (8 * place))) | (4U * i + byte) << (8 * place); };
    alignas(16) const std::uint32_t order[4] = {word(0), word(1), word(2), word(3)};
    return hn::BitCast(integers, hn::LoadDup128(hn::ScalableTag<std::uint32_t>(), order));
  }
#else
  HWY_INLINE static Integers bytes_of(Integers words, Integers /*zero_points*/, int half) {
    return hn::ShiftRightSame(words, 4 * half);
  }
  HWY_INLINE static Vector float_of(Integers bytes, Integers zero_points, int byte) {
    if constexpr (Centred) return hn::ConvertTo(floats, signed_field(bytes, Bits, byte * halves));
    const Integers field = hn::And(hn::ShiftRightSame(bytes, 8 * byte), each_word((1U << Bits) - 1));
    return hn::ConvertTo(floats, hn::Sub(field, zero_points));
  }
#endif

  Integers flip_;
  Vector table_ = zero();
};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
