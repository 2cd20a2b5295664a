#include "cpu/kernels/byte_depthwise.hpp"

#include <cstdint>

#include "cpu/kernels/dispatch.hpp"
#include "ops/quantized_product.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/byte_depthwise.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/byte_blocks-inl.hpp"
#include "cpu/kernels/requantize-inl.hpp"
#include "cpu/kernels/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {
namespace byte_depthwise {

using namespace blocks;

/// A word of each of a block's channels takes four vectors.
constexpr Index word_size = block_bytes;

HWY_INLINE Integers load_word(const std::int32_t* words, int j) { return hn::Load(integers, words + j * lanes); }
HWY_INLINE void store_word(const Integers (&word)[4], std::int32_t* to) {
  RANVIER_UNROLL
  for (int j = 0; j < 4; ++j) hn::Store(word[j], integers, to + j * lanes);
}

/// Each sum gains the two products of its lane's signed 16-bit values.
HWY_INLINE void add_short_products(Integers& sum, Integers a, Integers b) {
#if HWY_TARGET == HWY_AVX3
  sum = hn::Add(sum, Integers{_mm512_madd_epi16(a.raw, b.raw)});
#elif HWY_TARGET == HWY_AVX2
  sum = hn::Add(sum, Integers{_mm256_madd_epi16(a.raw, b.raw)});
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

/// The input's bytes as the multiplication takes them, which is unsigned but for Arm's dot product.
struct InputBytes {
  HWY_INLINE InputBytes(const Requantization& how, bool as_signed)
      : flips(how.zero_point.is_signed != as_signed),
        zero_point(how.zero_point[0] + (!flips      ? 0
                                        : as_signed ? -128
                                                    : 128)) {}
  bool flips;
  int zero_point;
};

/// Makes `count` words, from the one whose first tap is at `column`. Columns count from `row`, which has `width`.
template <int Taps, bool Flips>
HWY_INLINE void zip_row(const std::uint8_t* row, Index stride, Index width, Index column, Index step, Index dilation,
                        Block padding, std::int32_t* to, Index count) {
  const auto at = [&](Index place) RANVIER_INLINED {
    if (HWY_UNLIKELY(static_cast<std::uint64_t>(place) >= static_cast<std::uint64_t>(width))) return padding;
    const Block bytes = load_block(row + place * stride);
    return Flips ? hn::Xor(bytes, each_byte(0x80)) : bytes;
  };
  const auto pair_at = [&](Index place) RANVIER_INLINED { return zip<std::uint8_t>(at(place), at(place + dilation)); };
  Integers word[4];
  const std::int32_t* end = to + count * word_size;
  if (Taps == 4 && step == 2 * dilation) {
    for (Halves first = pair_at(column); to < end; to += word_size) {
      const Halves second = pair_at(column += step);
      zip_shorts(first, second, word);
      store_word(word, to);
      first = second;
    }
    return;
  }
  for (; to < end; to += word_size, column += step) {
    const Halves first = pair_at(column);
    if constexpr (Taps == 4) {
      zip_shorts(first, pair_at(column + 2 * dilation), word);
    } else {
      const Halves low = shorts_of(first.low);
      const Halves high = shorts_of(first.high);
      word[0] = low.low;
      word[1] = low.high;
      word[2] = high.low;
      word[3] = high.high;
    }
    store_word(word, to);
  }
}

/// What turns a block's sums into results, in zipped order.
struct Channels {
  Integers starts[4];
  Vector multipliers[4];
  Vector offsets[4];
  /// Whether no result's steps can pass what `nearest` takes.
  bool small;
};

HWY_NOINLINE void prepare_channels(const DepthwiseBlock& block, int zero_point, Channels& to) {
  const Requantization& how = *block.how;
  const Index count = block.channels.size();
  HWY_ALIGN std::int32_t biases[block_bytes];
  HWY_ALIGN float multipliers[block_bytes];
  HWY_ALIGN float offsets[block_bytes];
  const auto& axes = *block.axes;
  const Vector most_sum = splat(static_cast<float>(axes[1].kernel * axes[2].kernel * axes[3].kernel * 255 * 255));
  Vector furthest = zero();
  for (Index i = 0; i < count; i += lanes) {
    const Index first = block.channels.begin + i;
    const Index part = HWY_MIN(count - i, Index{lanes});
    const Vector multiplier = multipliers_of(how, first, part);
    const Vector offset = how.bias.stride == 0 && *how.bias.data == 0 ? zero() : offsets_of(how, first, part);
    const Integers bias = integer_biases_of(how, first, part);
    hn::Store(bias, integers, biases + i);
    store(multiplier, multipliers + i);
    store(offset, offsets + i);
    const Vector reach = hn::Add(most_sum, hn::Abs(hn::ConvertTo(floats, bias)));
    furthest = hn::Max(furthest, hn::MulAdd(reach, hn::Abs(multiplier), hn::Abs(offset)));
  }
  for (Index i = count; i < block_bytes; ++i) {
    biases[i] = biases[i - count];
    multipliers[i] = multipliers[i - count];
    offsets[i] = offsets[i - count];
  }
  RANVIER_UNROLL
  for (int j = 0; j < 4; ++j) {
    to.starts[j] = hn::Sub(load_zipped(integers, biases, j), hn::Mul(load_word(block.weights, j), integer(zero_point)));
    to.multipliers[j] = load_zipped(floats, multipliers, j);
    to.offsets[j] = load_zipped(floats, offsets, j);
  }
  to.small = hn::AllTrue(floats, hn::Lt(furthest, splat(0x1p30F)));
}

/// Results other than the usual bytes.
HWY_NOINLINE void store_unusual(const Integers (&sums)[4], const Channels& channels, const Requantization& how,
                                std::uint8_t* to) {
  const Requantizer requantizer(how);
  const auto scaled = [&](int j) RANVIER_INLINED {
    return requantizer.scaled(sums[j], channels.multipliers[j], channels.offsets[j]);
  };
  if (how.gives_bytes()) {
    const ByteRange range(static_cast<int>(how.low), static_cast<int>(how.high), how.output_zero_point);
    return store_block(range({nearest(scaled(0)), nearest(scaled(1)), nearest(scaled(2)), nearest(scaled(3))}), to);
  }
  RANVIER_UNROLL
  for (int j = 0; j < 4; ++j) {
    if (how.dtype == DType::i32) {
      store_zipped(sums[j], integers, reinterpret_cast<std::int32_t*>(to), j);
    } else {
      store_zipped(scaled(j), floats, reinterpret_cast<float*>(to), j);
    }
  }
}

/// Sums a row of outputs, two at a time, over `count` words each, and calls `finish(sums, place)` for each.
template <int Taps, int Phases, class Finish>
HWY_INLINE void sum_row(const std::int32_t* const* terms, Index count, const std::int32_t* weights,
                        const Channels& channels, std::uint8_t* to, Index stride, Index columns, const Finish& finish) {
  for (Index offset = 0; columns > 0; columns -= 2, to += 2 * stride, offset += word_size * (2 / Phases)) {
    Integers sums[2][4];
    RANVIER_UNROLL
    for (int j = 0; j < 4; ++j) sums[0][j] = sums[1][j] = channels.starts[j];
    const std::int32_t* weight = weights;
    const std::int32_t* const* term = terms;
    do {
      const std::int32_t* words = opaque(*term + offset);
      RANVIER_UNROLL
      for (int j = 0; j < 4; ++j) {
        RANVIER_UNROLL
        for (int i = 0; i < 2; ++i) {
          const Integers a = load_word(words + (Phases == 2 ? 0 : i * word_size), j);
          const Integers b = load_word(weight + (Phases == 2 ? i * word_size : 0), j);
          if constexpr (Taps == 4) {
            add_byte_products(sums[i][j], a, b);
          } else {
            add_short_products(sums[i][j], a, b);
          }
        }
      }
      weight += Phases * word_size;
    } while (++term < terms + count);
    finish(sums[0], to);
    if (HWY_LIKELY(columns > 1)) finish(sums[1], to + stride);
  }
}

/// The words of the input rows under the kernel, at each of its depths.
template <int Taps>
class Ring {
 public:
  HWY_INLINE Ring(const DepthwiseBlock& block, InputBytes bytes)
      : block_(block),
        flips_(bytes.flips),
        padding_(each_byte(bytes.zero_point)),
        row_words_(block.layout->row_words(block.columns)),
        run_words_(block.layout->spacing > 0 ? row_words_ : row_words_ / block.layout->words) {}

  /// Moves under an output row, for which the last `fresh` rows of the kernel are new, and lists its terms.
  HWY_INLINE void advance(Index output_row, Index fresh) {
    const WordLayout& layout = *block_.layout;
    const ConvAxis& depth = (*block_.axes)[1];
    const ConvAxis& height = (*block_.axes)[2];
    const Index apart = (layout.spacing > 0 ? layout.spacing : run_words_) * word_size;
    first_ += first_ + fresh < height.kernel ? fresh : fresh - height.kernel;
    const std::int32_t** term = block_.terms;
    for (Index d = 0; d < depth.kernel; ++d) {
      for (Index h = 0, slot = first_; h < height.kernel; ++h, slot = slot + 1 < height.kernel ? slot + 1 : 0) {
        std::int32_t* words = block_.ring + (d * height.kernel + slot) * row_words_ * word_size;
        if (h >= height.kernel - fresh) fill(depth.position(block_.depth, d), height.position(output_row, h), words);
        for (Index i = 0; i < layout.words; ++i) *term++ = words + i * apart;
      }
    }
  }

 private:
  HWY_INLINE void fill(Index plane, Index row, std::int32_t* to) const {
    const auto& [planes, rows, columns] = block_.inputs;
    if (plane < planes.begin || plane >= planes.end || row < rows.begin || row >= rows.end || columns.empty()) {
      const Integers word = Taps == 4 ? padding_ : shorts_of(padding_).low;
      for (Index i = 0; i < row_words_; ++i) store_word({word, word, word, word}, to + i * word_size);
      return;
    }
    const auto& strides = block_.input_strides;
    const std::uint8_t* from = block_.input + (plane - planes.begin) * strides[0] + (row - rows.begin) * strides[1];
    const ConvAxis& width = (*block_.axes)[width_axis];
    const Index step = block_.layout->step;
    Index column = width.position(block_.first_column, 0) - columns.begin;
    for (Index done = 0; done < row_words_; done += run_words_, column += Taps * width.dilation) {
      std::int32_t* run = to + done * word_size;
      if (flips_) {
        zip_row<Taps, true>(from, strides[2], columns.size(), column, step, width.dilation, padding_, run, run_words_);
      } else {
        zip_row<Taps, false>(from, strides[2], columns.size(), column, step, width.dilation, padding_, run, run_words_);
      }
    }
  }

  const DepthwiseBlock& block_;
  bool flips_;
  Block padding_;
  Index row_words_;
  /// Words that no outputs share are in a run for each of the kernel's.
  Index run_words_;
  Index first_ = 0;
};

template <int Taps, int Phases>
void convolve(const DepthwiseBlock& block) {
  const Requantization& how = *block.how;
  const WordLayout& layout = *block.layout;
  const InputBytes bytes(how, Taps == 4 && !int8_dot_takes_unsigned);
  Channels prepared;
  prepare_channels(block, bytes.zero_point, prepared);
  const Channels channels = prepared;  // No store can change this copy, so it may stay in registers.
  const bool usual = how.gives_bytes() && channels.small;
  const ByteRange range(usual ? static_cast<int>(how.low) : 0, usual ? static_cast<int>(how.high) : 0,
                        how.output_zero_point);
  const auto finish = [&](const Integers(&sums)[4], std::uint8_t* to) RANVIER_INLINED {
    Integers steps[4];
    RANVIER_UNROLL
    for (int j = 0; j < 4; ++j) {
      steps[j] =
          nearest(hn::Add(hn::Mul(hn::ConvertTo(floats, sums[j]), channels.multipliers[j]), channels.offsets[j]));
    }
    store_block(range(steps), to);
  };
  const auto finish_unusual = [&](const Integers(&sums)[4], std::uint8_t* to) RANVIER_INLINED {
    store_unusual({sums[0], sums[1], sums[2], sums[3]}, prepared, how, to);
  };

  const Index kernel_rows = (*block.axes)[2].kernel;
  const Index terms = (*block.axes)[1].kernel * kernel_rows * layout.words;
  const std::int32_t* weights = block.weights + word_size;
  Ring<Taps> ring(block, bytes);
  for (Index first = 0; first < HWY_MIN(layout.row_period, block.rows.size()); ++first) {
    for (Index r = first; r < block.rows.size(); r += layout.row_period) {
      ring.advance(block.rows.begin + r, r == first ? kernel_rows : layout.row_shift);
      std::uint8_t* to = block.output + r * block.output_row_stride;
      if (usual) {
        sum_row<Taps, Phases>(block.terms, terms, weights, channels, to, block.output_stride, block.columns, finish);
      } else {
        sum_row<Taps, Phases>(block.terms, terms, weights, prepared, to, block.output_stride, block.columns,
                              finish_unusual);
      }
    }
  }
}

template <int Phases>
constexpr ByteDepthwiseKernels::Kernel of_quads() {
  if constexpr (has_int8_dot) return convolve < has_int8_dot ? 4 : 2, Phases > ;
  return nullptr;
}

void repeat_channels(const std::uint8_t* from, std::uint8_t* to, Index pixels, Index first, Index copies) {
  const hn::CappedTag<std::uint8_t, 16> tag;
  constexpr auto piece = static_cast<Index>(hn::MaxLanes(tag));
  for (Index begin = 0; begin < block_bytes; begin += piece) {
    const Index source = (first + begin) / copies;
    HWY_ALIGN std::uint8_t places[piece];
    for (Index i = 0, place = 0, copy = (first + begin) % copies; i < piece; ++i) {
      places[i] = static_cast<std::uint8_t>(place);
      if (++copy == copies) copy = 0, ++place;
    }
    for (Index at = 0; at < pixels * block_bytes; at += block_bytes) {
      hn::StoreU(hn::TableLookupBytes(hn::LoadU(tag, from + at + source), hn::Load(tag, places)), tag, to + at + begin);
    }
  }
}

}  // namespace byte_depthwise
}  // namespace

constexpr ByteDepthwiseKernels byte_depthwise_table{
    .block = blocks::block_bytes,
    .of_pairs = {byte_depthwise::convolve<2, 1>, byte_depthwise::convolve<2, 2>},
    .of_quads = {byte_depthwise::of_quads<1>(), byte_depthwise::of_quads<2>()},
    .repeat_channels = byte_depthwise::repeat_channels};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {

const ByteDepthwiseKernels& byte_depthwise_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, byte_depthwise_table); }

}  // namespace ranvier::detail::cpu
#endif
