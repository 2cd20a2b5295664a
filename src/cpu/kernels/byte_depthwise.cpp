#include "cpu/kernels/byte_depthwise.hpp"

#include <cstdint>
#include <utility>

#include "cpu/kernels/dispatch.hpp"
#include "ops/quantized_product.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/byte_depthwise.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/byte_windows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {
namespace byte_depthwise {

using namespace blocks;

/// Adds one term to two neighbouring outputs. With one phase, the second's word follows the first's.
template <int Taps, int Phases>
HWY_INLINE void add_term(Integers (&sums)[2][4], const std::int32_t* words, const std::int32_t* weights) {
  RANVIER_UNROLL
  for (int j = 0; j < 4; ++j) {
    const Integers shared = load_word(Phases == 2 ? words : weights, j);
    RANVIER_UNROLL
    for (int i = 0; i < 2; ++i) {
      const Integers own = load_word((Phases == 2 ? weights : words) + i * word_size, j);
      // Only a dot product tells its operands apart.
      const bool inputs_shared = Phases == 2 || Taps == 2;
      add_word_terms<Taps>(sums[i][j], inputs_shared ? shared : own, inputs_shared ? own : shared);
    }
  }
}

/// Sums a row of outputs, two at a time, over the listed terms, and calls `finish(sums, place)` for each.
template <int Taps, int Phases, class Finish>
HWY_INLINE void sum_row(const DepthwiseBlock& block, const std::int32_t* const* end, const Channels& channels,
                        std::uint8_t* to, const Finish& finish) {
  const std::int32_t* const* const terms = block.terms;
  const std::int32_t* const weights = block.weights + word_size;
  const Index stride = block.output_stride;
  for (Index left = block.columns, offset = 0; left > 0;
       left -= 2, to += 2 * stride, offset += word_size * (2 / Phases)) {
    Integers sums[2][4];
    RANVIER_UNROLL
    for (int j = 0; j < 4; ++j) sums[0][j] = sums[1][j] = channels.starts[j];
    const std::int32_t* weight = weights;
    const std::int32_t* const* term = terms;
    do {
      add_term<Taps, Phases>(sums, opaque(*term + offset), weight);
      weight += Phases * word_size;
    } while (++term < end);
    finish(sums[0], to);
    if (HWY_LIKELY(left > 1)) finish(sums[1], to + stride);
  }
}

/// Any kernel and any type of result. For each row of outputs, it makes the words of the input rows that are new, and
/// then sums.
template <int Taps, int Phases>
HWY_NOINLINE void convolve_any(const DepthwiseBlock& block, const InputRow& input, const Channels& channels) {
  const WordLayout& layout = *block.layout;
  const auto& [batch, depth, height, width] = *block.axes;
  const Index row_words = layout.row_words(block.columns);
  // Words that no outputs share are in a run for each of the kernel's.
  const Index run_words = layout.spacing > 0 ? row_words : row_words / layout.words;
  const Index apart = (layout.spacing > 0 ? layout.spacing : run_words) * word_size;
  const Index first_column = width.position(block.first_column, 0) - block.inputs[2].begin;
  Index top_slot = 0;
  for (Index first = 0; first < HWY_MIN(layout.row_period, block.rows.size()); ++first) {
    for (Index r = first; r < block.rows.size(); r += layout.row_period) {
      const Index fresh = r == first ? height.kernel : layout.row_shift;
      top_slot += top_slot + fresh < height.kernel ? fresh : fresh - height.kernel;
      const std::int32_t** term = block.terms;
      for (Index d = 0; d < depth.kernel; ++d) {
        for (Index h = 0, slot = top_slot; h < height.kernel; ++h, slot = slot + 1 < height.kernel ? slot + 1 : 0) {
          std::int32_t* words = block.ring + (d * height.kernel + slot) * row_words * word_size;
          for (Index i = 0; i < layout.words; ++i) *term++ = words + i * apart;
          if (h < height.kernel - fresh) continue;
          const InputRow row =
              input.at(block, depth.position(block.depth, d), height.position(block.rows.begin + r, h));
          for (Index done = 0, column = first_column; done < row_words;
               done += run_words, column += Taps * width.dilation) {
            make_words<Taps>(row, word_flip<Taps>(block), column, layout.step, width.dilation, words + done * word_size,
                             run_words);
          }
        }
      }
      std::uint8_t* to = block.output + r * block.output_row_stride;
      if (channels.usual) {
        sum_row<Taps, Phases>(block, term, channels, to, ByteResults(channels, *block.how));
      } else {
        sum_row<Taps, Phases>(block, term, channels, to,
                              [&](const Integers(&sums)[4], std::uint8_t* place) RANVIER_INLINED {
                                store_unusual({sums[0], sums[1], sums[2], sums[3]}, channels, *block.how, place);
                              });
      }
    }
  }
}

/// A dense kernel of `Size` taps a side, with the usual results. It makes each word just before its first use, so that
/// reading the input overlaps the arithmetic. `Step` and `Fresh` are the layout's `step` and `row_shift`.
template <int Taps, int Phases, int Size, int Step, int Fresh>
HWY_NOINLINE void convolve_square(const DepthwiseBlock& block, const InputRow& input, const Channels& prepared) {
  constexpr int words = (Size + Taps - 1) / Taps;
  constexpr int spacing = Taps / Step;
  constexpr int ahead = (words - 1) * spacing;
  constexpr int turn_words = 2 / Phases;
  constexpr int kept = Size - Fresh;
  const Channels channels = prepared;  // No store can change this copy, so it may stay in registers.
  const ByteResults finish(channels, *block.how);
  const auto& [batch, depth, height, width] = *block.axes;
  const Index plane = depth.position(block.depth, 0);
  const Index first_column = width.position(block.first_column, 0) - block.inputs[2].begin;
  const Index row_words = block.layout->row_words(block.columns);
  const Index stride = block.output_stride;
  Index top = height.position(block.rows.begin, 0);

  std::int32_t* slots[Size];
  RANVIER_UNROLL
  for (int h = 0; h < Size; ++h) slots[h] = block.ring + h * row_words * word_size;
  for (int h = 0; h < kept; ++h) {
    make_words<Taps>(input.at(block, plane, top + h), word_flip<Taps>(block), first_column, Step, 1,
                     block.ring + h * row_words * word_size, row_words);
  }
  const Block flip = each_byte(word_flip<Taps>(block));
  for (Index r = 0; r < block.rows.size(); ++r, top += Fresh) {
    // With one phase there is too little arithmetic to hide L2, so the next outputs' rows are fetched.
    const Index next_rows = r + 1 < block.rows.size() ? Fresh * block.input_strides[1] : 0;
    using Maker = WordMaker<Taps, Step == 2>;
    // With one fresh row, the first of each of these is unused.
    const InputRow rows[2] = {input.at(block, plane, top + kept), input.at(block, plane, top + Size - 1)};
    Maker makers[2] = {{rows[0], first_column, 1, flip}, {rows[1], first_column, 1, flip}};
    if (Fresh == 2) makers[0].store(rows[0], first_column, Step, 1, slots[kept], ahead);
    makers[1].store(rows[1], first_column, Step, 1, slots[Size - 1], ahead);
    Index column = first_column + ahead * Step + Maker::skipped;
    std::uint8_t* to = block.output + r * block.output_row_stride;
    Index offset = 0;
    for (Index left = block.columns; left > 0; left -= 2, to += 2 * stride, column += turn_words * Step) {
      HWY_ALIGN std::uint8_t buffers[2][turn_words * Step * block_bytes];
      Columns fresh[2];
      RANVIER_UNROLL
      for (int f = 2 - Fresh; f < 2; ++f)
        fresh[f] = rows[f].template read<turn_words * Step, (Phases == 1)>(column, 1, buffers[f], next_rows);
      Integers sums[2][4];
      RANVIER_UNROLL
      for (int j = 0; j < 4; ++j) sums[0][j] = sums[1][j] = channels.starts[j];
      const std::int32_t* all_weights = opaque(block.weights + word_size);
      RANVIER_UNROLL
      for (int h = 0; h < Size; ++h) {
        std::int32_t* row = slots[h] + offset;
        // The last word is first, because the second output may need it for an earlier term.
        RANVIER_UNROLL
        for (int w = words - 1; w >= 0; --w) {
          const std::int32_t* weights = all_weights + (h * words + w) * Phases * word_size;
          if (h < kept || w < words - 1) {
            add_term<Taps, Phases>(sums, row + w * spacing * word_size, weights);
            continue;
          }
          RANVIER_UNROLL
          for (int i = 0; i < turn_words; ++i) {
            Integers word[4];
            makers[h == Size - 1].make(fresh[h == Size - 1], i * Step, word);
            if (words > 1 || h >= Fresh) store_word(word, row + (ahead + i) * word_size);
            RANVIER_UNROLL
            for (int k = 0; k < 4 * Phases; ++k)
              add_word_terms<Taps>(sums[i + k / 4][k % 4], word[k % 4], load_word(weights, k));
          }
        }
      }
      offset += turn_words * word_size;
      finish(sums[0], to);
      if (HWY_LIKELY(left > 1)) finish(sums[1], to + stride);
    }
    RANVIER_UNROLL
    for (int turn = 0; turn < Fresh; ++turn) {
      RANVIER_UNROLL
      for (int h = 0; h + 1 < Size; ++h) std::swap(slots[h], slots[h + 1]);
    }
  }
}

using Convolve = void (*)(const DepthwiseBlock&, const InputRow&, const Channels&);

/// The kernel for the shapes that models mostly have, on the targets that are worth its size; or null.
template <int Taps>
Convolve square_kernel([[maybe_unused]] const DepthwiseBlock& block) {
  if constexpr (has_int8_dot) {
    const WordLayout& layout = *block.layout;
    const auto& [batch, depth, height, width] = *block.axes;
    if (depth.kernel != 1 || height.kernel != width.kernel || height.dilation != 1 || width.dilation != 1)
      return nullptr;
    const auto is = [&, size = width.kernel](int phases, int taps, int step, int fresh) {
      return layout.phases == phases && size == taps && layout.step == step && layout.row_shift == fresh;
    };
    if (is(2, 3, 2, 1)) return convolve_square<Taps, 2, 3, 2, 1>;
    if (is(1, 3, 2, 2)) return convolve_square<Taps, 1, 3, 2, 2>;
    if (is(2, 5, 2, 1)) return convolve_square<Taps, 2, 5, 2, 1>;
    if (is(1, 5, 2, 2)) return convolve_square<Taps, 1, 5, 2, 2>;
    // 16 or 32 channels, folded.
    if constexpr (block_bytes >= 32) {
      if (is(1, 3, 2, 1)) return convolve_square<Taps, 1, 3, 2, 1>;
    }
    if constexpr (block_bytes == 64 && Taps == 4) {
      if (is(1, 3, 4, 1)) return convolve_square<Taps, 1, 3, 4, 1>;
    }
  }
  return nullptr;
}

template <int Taps>
void convolve(const DepthwiseBlock& block) {
  const int zero_point = (block.how->zero_point[0] ^ word_flip<Taps>(block)) & 0xff;
  Channels channels;
  prepare_channels(block, Taps == 4 && !int8_dot_takes_unsigned ? (zero_point ^ 0x80) - 128 : zero_point, channels);
  Convolve kernel = channels.usual ? square_kernel<Taps>(block) : nullptr;
  if (!kernel) kernel = block.layout->phases == 2 ? convolve_any<Taps, 2> : convolve_any<Taps, 1>;
  kernel(block, InputRow(block), channels);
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
    .of_pairs = byte_depthwise::convolve<2>,
    .of_quads = has_int8_dot ? byte_depthwise::convolve < has_int8_dot ? 4 : 2 > : nullptr,
#if HWY_TARGET == HWY_AVX2
    .of_windows = blocks::convolve_by_windows,
#endif
    .repeat_channels = byte_depthwise::repeat_channels};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {

const ByteDepthwiseKernels& byte_depthwise_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, byte_depthwise_table); }

}  // namespace ranvier::detail::cpu
#endif
