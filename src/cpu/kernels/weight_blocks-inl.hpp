// The inner loops of weight_only.cpp: the sums over some blocks of a few rows of weights. Compiled once per target,
// hence the toggling guard.
#if defined(RANVIER_WEIGHT_BLOCKS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_WEIGHT_BLOCKS_INL
#undef RANVIER_WEIGHT_BLOCKS_INL
#else
#define RANVIER_WEIGHT_BLOCKS_INL
#endif

#include "cpu/kernels/packed_words-inl.hpp"
#include "cpu/kernels/strips-inl.hpp"
#include "cpu/kernels/weight_only.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

/// Each weight is expanded once for this many rows of activations, which are read from L1.
constexpr int most_dot_rows = lanes >= 8 ? 4 : RANVIER_HAS_BYTES ? 3 : 1;

/// Some blocks of each stream.
struct BlockRun {
  const std::uint8_t* values[weight_streams];
  /// A row of each for each stream. They can be read a vector beyond the last group.
  const float* scales;
  const float* zero_points;
  Index pitch;
  /// The scales of each stream's next row, which are prefetched, and the size of one.
  const char* next_scales[weight_streams];
  Index scale_bytes;
  bool is_signed;
  /// So many blocks in a row have the same groups, and so many, a multiple of that, make a stretch.
  Index blocks_per_scale;
  Index stretch_blocks;
  Index blocks;
  const std::int32_t* word_groups;
  const float* arranged;
  /// A vector for each stream and row.
  float* totals;
};
using AddBlocks = void (*)(const BlockRun& run);

/// The streams that share each load of the activations, as far as their sums fit in registers.
template <int Rows>
constexpr int streams_together = !RANVIER_HAS_BYTES         ? 1
                                 : Rows == 1 || lanes == 16 ? 4
                                                            : 2;

/// One block of a few streams.
template <int Rows, int Streams = streams_together<Rows>>
struct BlockTile {
  static constexpr int streams = Streams;
  Integers words[Streams];
  Integers zero_points[Streams];
  Vector sums[Streams][Rows];
};

/// The streams take turns over so many bytes, while the activations for those are in L1. It is also what a stream is
/// sent during the latency of memory, with a margin, and so how far ahead it fetches.
constexpr Index stretch_bytes = 512;

/// How groups meet blocks: a group has whole blocks, a block has several groups, or either may be so.
enum class Groups { of_blocks, in_a_block, any };

/// Adds to the totals, times their scales, the sums to which `product(tile, x)` adds each block of each stream.
template <int Rows, int Vectors, Groups Kind, class Product>
HWY_INLINE void walk_blocks(const BlockRun& run, const Product& product) {
  constexpr int streams = BlockTile<Rows>::streams;
  const Index pitch = run.pitch;
  const Index blocks_per_scale = run.blocks_per_scale;
  for (Index begin = 0; begin < run.blocks; begin += run.stretch_blocks) {
    const Index end = std::min(begin + run.stretch_blocks, run.blocks);
    const Index first_scale = run.word_groups[begin * lanes] * run.scale_bytes;
    const Index last_scale = run.word_groups[end * lanes - 1] * run.scale_bytes;
    RANVIER_KEEP_ROLLED
    for (int first = 0; first < weight_streams; first += streams) {
      const std::uint8_t* values[streams];
      RANVIER_UNROLL
      for (int s = 0; s < streams; ++s) {
        values[s] = run.values[first + s];
        for (Index at = first_scale; at <= last_scale; at += cache_line_bytes)
          __builtin_prefetch(run.next_scales[first + s] + at);
      }
      const float* const scales = run.scales + first * pitch;
      const float* const zero_points = run.zero_points + first * pitch;
      float* const totals = run.totals + first * Rows * lanes;
      const float* x = run.arranged + begin * Rows * Vectors * lanes;
      const std::int32_t* const word_groups = run.word_groups;
      for (Index offset = begin * block_bytes; offset < end * block_bytes;) {
        const std::int32_t* groups = word_groups + (offset >> 2);
        const Index group = *groups;
        const auto of_lanes = [&](const float* rows, int s) RANVIER_INLINED {
          if constexpr (Kind == Groups::of_blocks) return splat(rows[s * pitch + group]);
          const Integers order = hn::Sub(load_words(groups), hn::Set(integers, *groups));
          return hn::TableLookupLanes(load(rows + s * pitch + group), hn::IndicesFromVec(floats, order));
        };
        BlockTile<Rows> tile;
        RANVIER_UNROLL
        for (int s = 0; s < streams; ++s) {
          tile.zero_points[s] = hn::BitCast(integers, of_lanes(zero_points, s));
          RANVIER_UNROLL
          for (int r = 0; r < Rows; ++r) tile.sums[s][r] = zero();
        }
        const Index stop = std::min(offset + blocks_per_scale * block_bytes, end * block_bytes);
        do {
          RANVIER_UNROLL
          for (int s = 0; s < streams; ++s) {
            __builtin_prefetch(values[s] + offset + stretch_bytes);
            tile.words[s] = load_words(values[s] + offset);
          }
          product(tile, x);
          x = opaque(x + Rows * Vectors * lanes);
          offset = opaque(offset + block_bytes);
        } while (Kind != Groups::in_a_block && offset < stop);
        RANVIER_UNROLL
        for (int s = 0; s < streams; ++s) {
          const Vector scale = of_lanes(scales, s);
          RANVIER_UNROLL
          for (int r = 0; r < Rows; ++r) {
            float* const total = totals + (s * Rows + r) * lanes;
            store(hn::MulAdd(tile.sums[s][r], scale, load(total)), total);
          }
        }
      }
    }
  }
}

/// Groups of 4-bit weights are often shorter than a block, and then a loop over the blocks of one would cost a tenth.
template <int Bits, int Rows, int Vectors, class Product>
HWY_INLINE void add_products(const BlockRun& run, const Product& product) {
  if constexpr (Bits == 4 && lanes >= 8) {
    if (run.blocks_per_scale == 1) return walk_blocks<Rows, Vectors, Groups::in_a_block>(run, product);
    walk_blocks<Rows, Vectors, Groups::of_blocks>(run, product);
  } else {
    walk_blocks<Rows, Vectors, Groups::any>(run, product);
  }
}

template <int Bits, bool Centred>
struct FloatBlocks {
  template <int Rows>
  static void add(const BlockRun& run) {
    constexpr int vectors = 32 / Bits;
    const Expander<Bits, Centred> expander(run.is_signed);
    add_products<Bits, Rows, vectors>(run, [&](BlockTile<Rows>& tile, const float* x) RANVIER_INLINED {
      expander.expand(tile.words, tile.zero_points, [&](int i, const Vector* weights) RANVIER_INLINED {
        RANVIER_UNROLL
        for (int r = 0; r < Rows; ++r) {
          const Vector factor = load(x + (r * vectors + i) * lanes);
          RANVIER_UNROLL
          for (int s = 0; s < tile.streams; ++s) add_product(tile.sums[s][r], weights[s], factor);
        }
      });
    });
  }
};

/// Each word's sum of the products of its nibbles, as `nibbles` gives them, with signed bytes. The second half counts
/// `weight` times.
template <bool Dot, int Weight>
HWY_INLINE Integers nibble_products(const Integers (&halves)[2], Integers first, Integers second) {
  const Integers x[2] = {first, second};
  Integers sums[2] = {hn::Zero(integers), hn::Zero(integers)};
  if constexpr (Dot) {
    for (int half = 0; half < 2; ++half) add_byte_products(sums[Weight == 1 ? 0 : half], halves[half], x[half]);
  } else {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4
#if HWY_TARGET == HWY_AVX3
#define RANVIER_X86(name) _mm512_##name
#elif HWY_TARGET == HWY_AVX2
#define RANVIER_X86(name) _mm256_##name
#else
#define RANVIER_X86(name) _mm_##name
#endif
    // Nibbles are too small for a pair's sum to saturate.
    const auto low = RANVIER_X86(maddubs_epi16)(halves[0].raw, first.raw);
    const auto high = RANVIER_X86(maddubs_epi16)(halves[1].raw, second.raw);
    const auto ones = RANVIER_X86(set1_epi16)(1);
    if constexpr (Weight == 1) return {RANVIER_X86(madd_epi16)(RANVIER_X86(add_epi16)(low, high), ones)};
    return hn::Add(Integers{RANVIER_X86(madd_epi16)(low, ones)},
                   Integers{RANVIER_X86(madd_epi16)(high, RANVIER_X86(set1_epi16)(Weight))});
#undef RANVIER_X86
#elif HWY_TARGET == HWY_NEON
    for (int half = 0; half < 2; ++half) {
      const int8x16_t a = vreinterpretq_s8_s32(halves[half].raw);
      const int8x16_t b = vreinterpretq_s8_s32(x[half].raw);
      sums[half] = Integers(vpaddlq_s16(vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b))));
    }
#else
    for (int i = 0; i < 8; ++i) {
      sums[i / 4] =
          hn::Add(sums[i / 4], hn::Mul(signed_field(halves[i / 4], 8, i % 4), signed_field(x[i / 4], 8, i % 4)));
    }
#endif
  }
  return hn::Add(sums[0], hn::ShiftLeft < Weight == 1 ? 0 : 4 > (sums[1]));
}

/// The values are taken as unsigned, and zero point · Σ x is subtracted from each word's sum. All of that is exact.
template <int Bits, bool Dot>
struct IntegerBlocks {
  template <int Rows>
  static void add(const BlockRun& run) {
    constexpr int vectors = integer_vectors(Bits);
    const Integers flip = each_byte(!run.is_signed ? 0 : Bits == 4 ? 0x88 : 0x80);
    add_products<Bits, Rows, vectors>(run, [&](BlockTile<Rows>& tile, const float* first) RANVIER_INLINED {
      RANVIER_UNROLL
      for (int s = 0; s < tile.streams; ++s) {
        const Integers words = hn::Xor(tile.words[s], flip);
        const Integers halves[2] = {nibbles(words, 0), nibbles(words, 1)};
        const Vector offset = hn::ConvertTo(floats, tile.zero_points[s]);
        RANVIER_UNROLL
        for (int r = 0; r < Rows; ++r) {
          const float* x = first + r * vectors * lanes;
          Integers sum = hn::Zero(integers);
          if constexpr (Bits == 8 && Dot && int8_dot_takes_unsigned) {
            add_byte_products(sum, words, load_words(x));
          } else {
            sum = nibble_products < Dot,
            Bits == 8 ? 16 : 1 > (halves, load_words(x), load_words(x + (vectors - 3) * lanes));
          }
          const Vector exact = hn::NegMulAdd(offset, load(x + (vectors - 2) * lanes), hn::ConvertTo(floats, sum));
          add_product(tile.sums[s][r], exact, load(x + (vectors - 1) * lanes));
        }
      }
    });
  }
};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
