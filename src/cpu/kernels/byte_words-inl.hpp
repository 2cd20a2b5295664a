// The words of byte_depthwise.hpp: making them from rows of the input, and multiplying them. Compiled once per target,
// hence the toggling guard.
#if defined(RANVIER_BYTE_WORDS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_BYTE_WORDS_INL
#undef RANVIER_BYTE_WORDS_INL
#else
#define RANVIER_BYTE_WORDS_INL
#endif

#include "cpu/kernels/byte_blocks-inl.hpp"
#include "cpu/kernels/byte_depthwise.hpp"
#include "cpu/kernels/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE::blocks {

/// A word of each of a block's channels takes four vectors.
constexpr Index word_size = block_bytes;

HWY_INLINE Integers load_word(const std::int32_t* words, int j) { return hn::Load(integers, words + j * lanes); }
HWY_INLINE void store_word(const Integers (&word)[4], std::int32_t* to) {
  RANVIER_UNROLL
  for (int j = 0; j < 4; ++j) hn::Store(word[j], integers, to + j * lanes);
}

/// Each sum gains the two products of its lane's signed 16-bit values.
HWY_INLINE void add_short_products(Integers& sum, Integers a, Integers b) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  // As assembly, the products are not all formed before the first is added, and b may come straight from memory.
  decltype(a.raw) products;
  asm("vpmaddwd %2, %1, %0" : "=v"(products) : "v"(a.raw), "vm"(b.raw));
  products = hn::Add(sum, Integers{products}).raw;
  asm volatile("" : "+v"(products));
  sum.raw = products;
#elif HWY_TARGET == HWY_SSE4
  sum = hn::Add(sum, Integers{_mm_madd_epi16(a.raw, b.raw)});
#elif HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64
  const int16x8_t x = vreinterpretq_s16_s32(a.raw);
  const int16x8_t y = vreinterpretq_s16_s32(b.raw);
  sum = hn::Add(sum, Integers(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y))));
#else
  const auto low = [](Integers pair) RANVIER_INLINED { return hn::ShiftRight<16>(hn::ShiftLeft<16>(pair)); };
  sum = hn::Add(sum, hn::Add(hn::Mul(low(a), low(b)), hn::Mul(hn::ShiftRight<16>(a), hn::ShiftRight<16>(b))));
#endif
}

template <int Taps>
HWY_INLINE void add_word_terms(Integers& sum, Integers inputs, Integers weights) {
  if constexpr (Taps == 4) return add_byte_products(sum, inputs, weights);
  add_short_products(sum, inputs, weights);
}

/// Blocks of input that are evenly spaced in memory.
struct Columns {
  const std::uint8_t* data;
  Index stride;
};

/// One row of a block's input. Its columns count from the first of the block's inputs.
class InputRow {
 public:
  /// It starts as padding.
  HWY_INLINE explicit InputRow(const DepthwiseBlock& block)
      : stride_(block.input_strides[2]),
        columns_(HWY_MAX(block.inputs[2].size(), Index{0})),
        zero_point_(block.how->zero_point[0]) {
    if (block.channels.size() == block_bytes) return;
    row_bytes_ = columns_ * stride_;
    columns_ = row_bytes_ < block_bytes ? 0 : (row_bytes_ - block_bytes) / stride_ + 1;
  }

  HWY_INLINE InputRow at(const DepthwiseBlock& block, Index plane, Index row) const {
    const Range planes = block.inputs[0];
    const Range rows = block.inputs[1];
    InputRow moved = *this;
    if (plane < planes.begin || plane >= planes.end || row < rows.begin || row >= rows.end) {
      moved.columns_ = moved.row_bytes_ = 0;
    } else {
      moved.data_ =
          block.input + (plane - planes.begin) * block.input_strides[0] + (row - rows.begin) * block.input_strides[1];
    }
    return moved;
  }

  /// `Count` columns from `first`: where they lie, unless some are padding, and then in `buffer`. It may fetch what is
  /// `ahead` bytes on from each.
  template <int Count, bool Fetches = false>
  HWY_INLINE Columns read(Index first, Index dilation, std::uint8_t* buffer, Index ahead = 0) const {
    if (HWY_LIKELY(first >= 0 && first + (Count - 1) * dilation < columns_)) {
      const Columns inside{data_ + first * stride_, dilation * stride_};
      if constexpr (Fetches) {
        RANVIER_UNROLL
        for (int i = 0; i < Count; ++i) {
          __builtin_prefetch(inside.data + i * inside.stride + ahead);
          if (block_bytes == cache_line_bytes)
            __builtin_prefetch(inside.data + i * inside.stride + ahead + block_bytes - 1);
        }
      }
      return inside;
    }
    if (HWY_UNLIKELY(row_bytes_ != 0)) {
      RANVIER_KEEP_ROLLED
      for (int i = 0; i < Count; ++i)
        store_block(overhanging((first + i * dilation) * stride_), buffer + i * block_bytes);
      return {buffer, block_bytes};
    }
    RANVIER_UNROLL
    for (int i = 0; i < Count; ++i) {
      const Index column = first + i * dilation;
      const bool inside = static_cast<std::uint64_t>(column) < static_cast<std::uint64_t>(columns_);
      store_block(inside ? load_block(data_ + column * stride_) : each_byte(zero_point_), buffer + i * block_bytes);
    }
    return {buffer, block_bytes};
  }

 private:
  /// A block of several pixels, of which some may be padding. The nearest whole block is shifted by way of memory.
  HWY_INLINE Block overhanging(Index offset) const {
    const Block padding = each_byte(zero_point_);
    if (offset <= -block_bytes || offset >= row_bytes_) return padding;
    const Index nearest = HWY_MAX(HWY_MIN(offset, row_bytes_ - block_bytes), Index{0});
    HWY_ALIGN std::uint8_t buffer[3 * block_bytes];
    store_block(padding, buffer);
    store_block(load_block(data_ + nearest), buffer + block_bytes);
    store_block(padding, buffer + block_bytes + HWY_MIN(row_bytes_, Index{block_bytes}));
    return load_block(buffer + block_bytes + (offset - nearest));
  }

  const std::uint8_t* data_ = nullptr;
  Index stride_;
  /// Those from which a whole block can be read.
  Index columns_;
  /// The row's length if a block runs on past its first pixel's channels, else 0.
  Index row_bytes_ = 0;
  int zero_point_;
};

/// What XOR makes of the input's bytes those that words hold: signed ones for Arm's dot product, else unsigned ones.
template <int Taps>
HWY_INLINE int word_flip(const DepthwiseBlock& block) {
  return block.is_signed == (Taps == 4 && !int8_dot_takes_unsigned) ? 0 : 0x80;
}

/// Makes a row's words one after another. If they `Slide`, the last two taps of each are the first two of the next.
template <int Taps, bool Slide>
class WordMaker {
  static constexpr bool slides = Slide && Taps == 4;

 public:
  /// The columns that a word reads are its last ones.
  static constexpr int columns = slides ? 2 : Taps;
  static constexpr int skipped = Taps - columns;

  /// The first word's first tap is at `column`.
  HWY_INLINE WordMaker(const InputRow& row, Index column, Index dilation, Block flip)
      : flip_(flip), first_{flip, flip} {
    HWY_ALIGN std::uint8_t buffer[2 * block_bytes];
    if (slides) first_ = pair(row.read<2>(column, dilation, buffer), 0);
  }

  /// From the columns that start at `from`'s `i`.
  HWY_INLINE void make(Columns from, int i, Integers (&word)[4]) {
    if (!slides) first_ = pair(from, i);
    if constexpr (Taps == 4) {
      const Halves second = pair(from, i + columns - 2);
      zip_shorts(first_, second, word);
      first_ = second;
    } else {
      const Halves low = shorts_of(first_.low);
      const Halves high = shorts_of(first_.high);
      word[0] = low.low;
      word[1] = low.high;
      word[2] = high.low;
      word[3] = high.high;
    }
  }

  HWY_INLINE void store(const InputRow& row, Index column, Index step, Index dilation, std::int32_t* to, Index count) {
    RANVIER_KEEP_ROLLED
    for (Index i = 0; i < count; ++i, column += step) {
      HWY_ALIGN std::uint8_t buffer[columns * block_bytes];
      Integers word[4];
      make(row.read<columns>(column + skipped * dilation, dilation, buffer), 0, word);
      store_word(word, to + i * word_size);
    }
  }

 private:
  HWY_INLINE Halves pair(Columns from, int i) const {
    return zip<std::uint8_t>(hn::Xor(load_block(from.data + i * from.stride), flip_),
                             hn::Xor(load_block(from.data + (i + 1) * from.stride), flip_));
  }

  Block flip_;
  Halves first_;
};

/// Makes `count` words, from the one whose first tap is at `column`.
template <int Taps>
HWY_NOINLINE void make_words(const InputRow& given, int flip, Index column, Index step, Index dilation,
                             std::int32_t* to, Index count) {
  const InputRow row = given;  // A store of words could change the original.
  if (Taps == 4 && step == 2 * dilation) {
    WordMaker<Taps, true>(row, column, dilation, each_byte(flip)).store(row, column, step, dilation, to, count);
  } else {
    WordMaker<Taps, false>(row, column, dilation, each_byte(flip)).store(row, column, step, dilation, to, count);
  }
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE::blocks
HWY_AFTER_NAMESPACE();

#endif
