#include "cpu/kernels/weight_only.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/weight_only.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/convert-inl.hpp"
#include "cpu/kernels/transpose-inl.hpp"
#include "cpu/kernels/weight_blocks-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// What makes a byte of these weights' values unsigned.
int flip_of(const PackedRows& weights) { return !weights.is_signed ? 0 : weights.bits == 4 ? 0x88 : 0x80; }
int common_zero_point(const PackedRows& weights) {
  return (weights.common_zero_point ^ flip_of(weights)) & ((1 << weights.bits) - 1);
}
bool is_centred(const PackedRows& weights) {
  return !weights.zero_points && common_zero_point(weights) == 1 << (weights.bits - 1);
}

/// Some of a row's scales, as f32.
HWY_NOINLINE void stage_scales(const PackedRows& weights, Index row, Range groups, float* to) {
  with_type(weights.scales + (row * weights.scale_stride + groups.begin),
            [&](const auto* from) HWY_ATTR { convert_rows(from, 0, to, 0, 1, groups.size()); });
}

/// Some of a row's zero points, as unsigned words that are multiplied by `spread`. The first group is even, and one
/// word more may be written.
HWY_NOINLINE void stage_zero_points(const PackedRows& weights, Index row, Range groups, std::int32_t spread,
                                    float* to) {
  const auto put = [&](Index i, int value) {
    const std::int32_t word = value * spread;
    std::memcpy(to + i, &word, sizeof(word));
  };
  if (!weights.zero_points) {
    for (Index i = 0; i < groups.size(); ++i) put(i, common_zero_point(weights));
    return;
  }
  const bool paired = weights.bits == 4;
  const std::uint8_t* from = weights.zero_points + row * weights.zero_point_stride + groups.begin / (paired ? 2 : 1);
  const Index bytes = paired ? ceil_div(groups.size(), 2) : groups.size();
  const int flip = flip_of(weights);
  for (Index i = 0; i < bytes; i += cache_line_bytes) __builtin_prefetch(from + 2 * weights.zero_point_stride + i);
  if (bytes < lanes) {
    for (Index i = 0; i < bytes; ++i) {
      put(paired ? 2 * i : i, (from[i] ^ flip) & (paired ? 15 : 255));
      if (paired) put(2 * i + 1, (from[i] ^ flip) >> 4);
    }
    return;
  }
  const auto spread_out = [&](Integers values)
                              HWY_ATTR { return hn::BitCast(floats, hn::Mul(values, hn::Set(integers, spread))); };
  for (Index next = 0; next < bytes; next += lanes) {
    const Index i = std::min(next, bytes - lanes);
    const Integers values =
        hn::Xor(hn::PromoteTo(integers, hn::LoadU(hn::Rebind<std::uint8_t, Floats>(), from + i)), each_word(flip));
    if (paired) {
      hn::StoreInterleaved2(spread_out(nibbles(values, 0)), spread_out(nibbles(values, 1)), floats, to + 2 * i);
    } else {
      store(spread_out(values), to + i);
    }
  }
}

/// The last bytes of a row, which are fewer than a block, followed by zeros.
HWY_INLINE void copy_tail(const std::uint8_t* from, Index count, std::uint8_t* to) {
#if HWY_TARGET == HWY_AVX3
  _mm512_storeu_si512(to, _mm512_maskz_loadu_epi8((__mmask64{1} << count) - 1, from));
#else
  store_words(hn::Zero(integers), to);
  std::memcpy(to, from, static_cast<std::size_t>(count));
#endif
}

/// The inner loops for one format, by the number of rows less one, and what they need.
struct Blocks {
  std::array<AddBlocks, most_dot_rows> add;
  Index vectors;
  /// 0 if they take no zero points.
  std::int32_t zero_point_spread;
  float unit;
};

template <class Loops, int... Row>
constexpr std::array<AddBlocks, most_dot_rows> by_rows(std::integer_sequence<int, Row...> /*rows*/) {
  return {Loops::template add<Row + 1>...};
}
constexpr std::make_integer_sequence<int, most_dot_rows> all_rows;

template <int Bits, bool Centred>
constexpr Blocks float_blocks{by_rows<FloatBlocks<Bits, Centred>>(all_rows), weights_per_word(Bits),
                              Centred ? 0 : Expander<Bits, Centred>::zero_point_spread, Expander<Bits, Centred>::unit};
template <int Bits, bool Dot>
constexpr Blocks integer_blocks{by_rows<IntegerBlocks<Bits, Dot>>(all_rows), integer_vectors(Bits), 1, 1};

/// The most blocks, up to a stretch, into runs of which every group can be cut; 1 if a group ends inside a block.
Index blocks_per_scale(const PackedRows& weights) {
  Index count = stretch_bytes / block_bytes;
  while (count > 1 && weights.groups > 1 && weights.span * weights.bits % (count * block_bytes * 8) != 0) --count;
  return count;
}

/// Each stream has a run of rows to itself, so that short rows still make long streams.
void multiply(const WeightDots& dots, const Blocks& blocks) {
  const PackedRows& weights = dots.weights;
  const Index row_bytes = ceil_div(weights.depth * weights.bits, 8);
  const Index whole = row_bytes / block_bytes;
  const Index pitch = padded_groups(weights.groups);
  const Range groups{0, weights.groups};
  const AddBlocks add = blocks.add[static_cast<std::size_t>(dots.rows - 1)];
  float* const zero_points = dots.scratch + weight_streams * pitch;
  HWY_ALIGN float totals[weight_streams * most_dot_rows * lanes];
  HWY_ALIGN std::uint8_t tails[weight_streams][block_bytes];
  const Index sharing = blocks_per_scale(weights);
  BlockRun run{.values = {},
               .scales = dots.scratch,
               .zero_points = zero_points,
               .pitch = pitch,
               .next_scales = {},
               .scale_bytes = weights.scales.element_bytes(),
               .is_signed = weights.is_signed,
               .blocks_per_scale = sharing,
               .stretch_blocks = stretch_bytes / block_bytes / sharing * sharing,
               .blocks = whole,
               .word_groups = dots.word_groups,
               .arranged = dots.arranged,
               .totals = totals};
  BlockRun tail = run;
  tail.blocks = 1;
  tail.word_groups += whole * lanes;
  tail.arranged += whole * dots.rows * blocks.vectors * lanes;

  const Index length = ceil_div(weights.count, weight_streams);
  for (Index step = 0; step < length; ++step) {
    const auto row_of = [&](int stream) { return std::min(stream * length + step, weights.count - 1); };
    for (int stream = 0; stream < weight_streams; ++stream) {
      run.values[stream] = weights.values + row_of(stream) * weights.value_stride;
      run.next_scales[stream] = (weights.scales + (row_of(stream) + 1) * weights.scale_stride).as<char>();
      stage_scales(weights, row_of(stream), groups, dots.scratch + stream * pitch);
      if (blocks.zero_point_spread != 0 && (weights.zero_points || step == 0))
        stage_zero_points(weights, row_of(stream), groups, blocks.zero_point_spread, zero_points + stream * pitch);
    }
    for (Index i = 0; i < weight_streams * dots.rows; ++i) store(zero(), totals + i * lanes);
    add(run);
    if (row_bytes > whole * block_bytes) {
      for (int stream = 0; stream < weight_streams; ++stream) {
        copy_tail(run.values[stream] + whole * block_bytes, row_bytes - whole * block_bytes, tails[stream]);
        tail.values[stream] = tails[stream];
        tail.next_scales[stream] = run.next_scales[stream];
      }
      add(tail);
    }
    for (Index r = 0; r < dots.rows; ++r) {
      const float factor = dots.factors[r] / blocks.unit;
      for (int stream = 0; stream < weight_streams; ++stream) {
        dots.out[r * dots.out_stride + row_of(stream)] =
            factor * sum_of_lanes(load(totals + (stream * dots.rows + r) * lanes));
      }
    }
  }
}

void multiply_floats(const WeightDots& dots) {
  const bool centred = is_centred(dots.weights);
  multiply(dots, dots.weights.bits == 4 ? (centred ? float_blocks<4, true> : float_blocks<4, false>)
                                        : (centred ? float_blocks<8, true> : float_blocks<8, false>));
}

template <bool Dot>
void multiply_integers(const WeightDots& dots) {
  multiply(dots, dots.weights.bits == 4 ? integer_blocks<4, Dot> : integer_blocks<8, Dot>);
}

/// The weights come with a factor of up to 2^28, so a row of huge values is scaled down to keep its sums in range.
template <int Bits>
float arrange_floats(const ArrangedRow& row) {
  constexpr int count = 32 / Bits;
  Vector largest = zero();
  for (Index i = 0; i < row.blocks * count * lanes; i += lanes) {
    const Vector size = hn::Abs(load(row.values + i));
    largest = hn::IfThenElse(hn::Gt(size, largest), size, largest);
  }
  const float factor = hn::AllTrue(floats, hn::Lt(largest, splat(0x1p32F))) ? 1 : 0x1p28F;
  for (Index block = 0; block < row.blocks; ++block) {
    Vector values[count];
    load_by_words(row.values + block * count * lanes, values);
    RANVIER_UNROLL
    for (int i = 0; i < count; ++i)
      store(hn::Mul(values[i], splat(1 / factor)), row.to + block * row.block_stride + i * lanes);
  }
  return factor;
}

template <int Bits>
float arrange_integers(const ArrangedRow& row) {
  constexpr int count = 32 / Bits;
  constexpr int halves = 8 / Bits;
  for (Index block = 0; block < row.blocks; ++block) {
    float* const to = row.to + block * row.block_stride;
    Vector values[count];
    load_by_words(row.values + block * count * lanes, values);
    RANVIER_UNROLL
    for (int half = 0; half < halves; ++half)
      store(hn::BitCast(floats, packed_fields<8>(values + half, halves)), to + half * lanes);
    Vector sum = zero();
    RANVIER_UNROLL
    for (const Vector& value : values) sum = hn::Add(sum, value);
    store(sum, to + halves * lanes);
    for (int lane = 0; lane < lanes; ++lane)
      to[(halves + 1) * lanes + lane] = row.scales[row.word_groups[block * lanes + lane]];
  }
  return 1;
}

/// One block of each of a vector of rows, turned so that each lane is a row: its words, and its groups from `first`.
struct Square {
  /// A block's groups, with room to start at an even one, and to end at a whole vector.
  static constexpr Index most_groups = 10 * lanes;
  HWY_ALIGN float words[lanes * lanes];
  HWY_ALIGN float scales[most_groups * lanes];
  HWY_ALIGN float zero_points[most_groups * lanes];
  Range groups{};
};

/// Fills `to` with what `stage(row, to)` gives for each lane's row.
template <class Stage>
HWY_INLINE void stage_across(Index count, float* to, const Stage& stage) {
  HWY_ALIGN float rows[lanes][Square::most_groups + 1];
  for (int lane = 0; lane < lanes; ++lane) stage(lane, rows[lane]);
  transpose_squares(rows[0], Square::most_groups + 1, to, lanes, lanes, round_up(count, lanes));
}

template <int Bits, bool Centred>
void expand_square(const PackedRows& weights, const Square& square, Range ks, float* to, Index width) {
  using Words = Expander<Bits, Centred>;
  const Words expander(weights.is_signed);
  const Index first = ks.begin / weights.span;
  Index at = (first - square.groups.begin) * lanes;
  Index group_end = (first + 1) * weights.span;
  const float* word = square.words;
  for (Index k = ks.begin, word_begin = k; k < ks.end;) {
    const Vector scale = load(square.scales + at);
    const Integers zero_points = Centred ? hn::Zero(integers) : load_words(square.zero_points + at);
    const Index word_end = word_begin + Words::weights;
    const Index end = std::min({word_end, group_end, ks.end});
    const auto expand_into = [&](float* rows, Index stride) RANVIER_INLINED {
      expander.expand({load_words(word)}, {zero_points}, [&](int i, const Vector* weight) RANVIER_INLINED {
        store(hn::Mul(Words::unit == 1 ? *weight : hn::Mul(*weight, splat(1 / Words::unit)), scale), rows + i * stride);
      });
    };
    if (end - k == Words::weights) {
      expand_into(to + (k - ks.begin) * width, width);
    } else {
      HWY_ALIGN float all[Words::weights * lanes];
      expand_into(all, lanes);
      for (; k < end; ++k) store(load(all + (k - word_begin) * lanes), to + (k - ks.begin) * width);
    }
    k = end;
    if (k == word_end) {
      word_begin = k;
      word += lanes;
    }
    if (k == group_end) {
      group_end += weights.span;
      at += lanes;
    }
  }
}

void expand(const PackedRows& weights, Range ks, float* to, Index width) {
  const bool centred = is_centred(weights);
  const auto expand_one = weights.bits == 4 ? (centred ? expand_square<4, true> : expand_square<4, false>)
                                            : (centred ? expand_square<8, true> : expand_square<8, false>);
  const std::int32_t spread = weights.bits == 4 ? Expander<4, false>::zero_point_spread : 1;
  const Index block_weights = weights_per_word(weights.bits) * lanes;
  const Index row_bytes = ceil_div(weights.depth * weights.bits, 8);
  const Index groups_end = ceil_div(ks.end, weights.span);
  Square square;
  for (Index column = 0; column < width; column += lanes) {
    const auto row_of = [&](int lane) { return std::min(column + lane, weights.count - 1); };
    square.groups = {};
    for (Index k = ks.begin; k < ks.end; k += block_weights) {
      const Range part{k, std::min(k + block_weights, ks.end)};
      if (part.end > square.groups.end * weights.span) {
        const Index first = k / weights.span / 2 * 2;
        square.groups = {first, std::min(first + Square::most_groups, groups_end)};
        stage_across(square.groups.size(), square.scales, [&](int lane, float* row) {
          const AnyFloats next = weights.scales + (row_of(lane) + weights.count) * weights.scale_stride;
          __builtin_prefetch((next + square.groups.begin).as<char>(), 0, 2);
          __builtin_prefetch((next + (square.groups.end - 1)).as<char>(), 0, 2);
          stage_scales(weights, row_of(lane), square.groups, row);
        });
        if (!centred) {
          stage_across(square.groups.size(), square.zero_points, [&](int lane, float* row) {
            stage_zero_points(weights, row_of(lane), square.groups, spread, row);
          });
        }
      }
      const Index byte = k * weights.bits / 8;
      HWY_ALIGN float rows[lanes * lanes];
      for (int lane = 0; lane < lanes; ++lane) {
        const std::uint8_t* from = weights.values + row_of(lane) * weights.value_stride + byte;
        __builtin_prefetch(from + weights.count * weights.value_stride, 0, 2);
        if (byte + block_bytes <= row_bytes) {
          store(hn::BitCast(floats, load_words(from)), rows + lane * lanes);
        } else {
          HWY_ALIGN std::uint8_t tail[block_bytes];
          copy_tail(from, row_bytes - byte, tail);
          store(hn::BitCast(floats, load_words(tail)), rows + lane * lanes);
        }
      }
      transpose_squares(rows, lanes, square.words, lanes, lanes, lanes);
      expand_one(weights, square, part, to + (k - ks.begin) * width + column, width);
    }
  }
}

float arrange_for_floats(const ArrangedRow& row) {
  return (row.bits == 4 ? arrange_floats<4> : arrange_floats<8>)(row);
}
float arrange_for_integers(const ArrangedRow& row) {
  return (row.bits == 4 ? arrange_integers<4> : arrange_integers<8>)(row);
}

}  // namespace

constexpr WeightOnlyKernels weight_only_table{
    .lanes = lanes,
    .most_rows = most_dot_rows,
    .floats = {arrange_for_floats, multiply_floats},
    .integers = {arrange_for_integers, multiply_integers<false>},
    .integer_dots = {arrange_for_integers, multiply_integers<has_int8_dot>},
    .expand = expand,
};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const WeightOnlyKernels& weight_only_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, weight_only_table); }
}  // namespace ranvier::detail::cpu
#endif
