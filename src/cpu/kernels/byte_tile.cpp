#include "cpu/kernels/byte_tile.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/kernels/dispatch.hpp"
#include "ops/quantized_product.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/byte_tile.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/byte_strip-inl.hpp"
#include "cpu/kernels/byte_thin-inl.hpp"
#include "cpu/kernels/strips-inl.hpp"

#undef RANVIER_X86_VECTORS
#define RANVIER_X86_VECTORS (HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4)

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// The registers hold the sums, a row of B, a broadcast and a product: 6×64 on AVX-512, 6×16 on AVX2, 5×16 on NEON.
constexpr int most_byte_vectors = vector_registers / 8;
constexpr int most_byte_rows = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 ? 6 : HWY_TARGET == HWY_NEON ? 5 : 4;
/// On AVX2 `words` is bound by its count of instructions, of which 4×24 and 3×32 have fewer. Their further vectors of B
/// are operands in memory.
constexpr int most_word_vectors = HWY_TARGET == HWY_AVX2 ? 4 : most_byte_vectors;

/// Byte `Place` of each lane, with its sign.
template <int Place>
HWY_INLINE Integers byte_of(Integers quads) {
  return hn::ShiftRight<24>(hn::ShiftLeft<24 - 8 * Place>(quads));
}

/// Each sum gains the two products of its lane's 16-bit halves. All the lanes of `a` are equal.
HWY_INLINE void add_word_products(Integers& sum, Integers a, Integers b) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  // Left to itself, GCC forms all of a step's products first, and spills the sums.
  auto raw = sum.raw;
  decltype(raw) product;
  asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(raw), "=&v"(product) : "v"(a.raw), "v"(b.raw));
  sum.raw = raw;
#elif RANVIER_X86_VECTORS
  sum = hn::Add(sum, Integers{_mm_madd_epi16(a.raw, b.raw)});
#elif HWY_TARGET == HWY_NEON
  const int16x4_t pair = vget_low_s16(vreinterpretq_s16_s32(a.raw));
  sum.raw = vmlal_lane_s16(vmlal_lane_s16(sum.raw, vmovn_s32(b.raw), pair, 0), vshrn_n_s32(b.raw, 16), pair, 1);
#else
  const auto low = [](Integers words) { return hn::ShiftRight<16>(hn::ShiftLeft<16>(words)); };
  sum = hn::Add(sum, hn::Add(hn::Mul(low(a), low(b)), hn::Mul(hn::ShiftRight<16>(a), hn::ShiftRight<16>(b))));
#endif
}

/// The same, with `b` in memory.
HWY_INLINE void add_word_products(Integers& sum, Integers a, const std::int32_t* b) {
#if HWY_TARGET == HWY_AVX2
  auto raw = sum.raw;
  decltype(raw) product;
  asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
               : "+x"(raw), "=&x"(product)
               : "x"(a.raw), "m"(*reinterpret_cast<const __m256i_u*>(b)));
  sum.raw = raw;
#else
  add_word_products(sum, a, load_sums(b));
#endif
}

#if RANVIER_X86_VECTORS
/// The products of unsigned and signed bytes, summed in pairs with saturation.
HWY_INLINE Words pair_sums(Integers a, Integers b) {
#if HWY_TARGET == HWY_AVX3
  return {_mm512_maddubs_epi16(a.raw, b.raw)};
#elif HWY_TARGET == HWY_AVX2
  return {_mm256_maddubs_epi16(a.raw, b.raw)};
#else
  return {_mm_maddubs_epi16(a.raw, b.raw)};
#endif
}

HWY_INLINE void add_pairs(Integers& sum, Words pairs) {
#if HWY_TARGET == HWY_AVX2
  // No register is left for these.
  HWY_ALIGN static constexpr std::int32_t ones[lanes] = {0x10001, 0x10001, 0x10001, 0x10001,
                                                         0x10001, 0x10001, 0x10001, 0x10001};
  auto raw = sum.raw;
  auto product = pairs.raw;
  asm("vpmaddwd %2, %1, %1\n\tvpaddd %1, %0, %0" : "+x"(raw), "+x"(product) : "m"(ones));
  sum.raw = raw;
#else
  add_word_products(sum, hn::Set(integers, 0x10001), hn::BitCast(integers, pairs));
#endif
}
#endif

/// Bytes `First` and the next of each lane, as words.
template <int First>
HWY_INLINE Integers widened_pair(Integers quads) {
#if RANVIER_X86_VECTORS
  constexpr std::int32_t first = 0x0101'0000 + First * 0x0101'0101;
  constexpr std::int32_t next = 0x0404'0404;
  HWY_ALIGN static constexpr std::int32_t doubled[4] = {first, first + next, first + 2 * next, first + 3 * next};
  const Integers bytes = hn::TableLookupBytes(quads, hn::LoadDup128(integers, doubled));
  return hn::BitCast(integers, hn::ShiftRight<8>(hn::BitCast(words, bytes)));
#else
  return hn::Or(hn::And(byte_of<First>(quads), hn::Set(integers, 0xffff)),
                hn::ShiftLeft<16>(byte_of<First + 1>(quads)));
#endif
}

template <ByteMethod Method>
HWY_INLINE void add_products(Integers& sum, Integers a, Integers b) {
  if constexpr (Method == ByteMethod::dot) add_byte_products(sum, a, b);
  if constexpr (reads_words(Method)) add_word_products(sum, a, b);
#if RANVIER_X86_VECTORS
  if constexpr (Method == ByteMethod::pairs) add_pairs(sum, pair_sums(a, b));
  if constexpr (Method == ByteMethod::singles) {
    const Integers evens = hn::Set(integers, 0x00ff'00ff);
    add_pairs(sum, pair_sums(hn::And(evens, a), b));
    add_pairs(sum, pair_sums(hn::AndNot(evens, a), b));
  }
#endif
}

/// One step of the sum. `a` has bytes or words.
template <ByteMethod Method, int Rows, int Vectors, class Element>
HWY_INLINE void add_step(Integers (&sums)[Rows][Vectors], const Element* const (&a)[Rows], Index offset,
                         const std::int32_t* b, std::int32_t*& wide_b, Index wide_step) {
  constexpr int width = Vectors * lanes;
  constexpr int held = std::min(Vectors, most_byte_vectors);
  RANVIER_UNROLL
  for (int part = 0; part < int{sizeof(Element)}; ++part) {
    Integers row[held];
    RANVIER_UNROLL
    for (int v = 0; v < held; ++v) {
      if constexpr (Method == ByteMethod::widening) {
        const Integers quads = load_sums(opaque(b) + v * lanes);
        row[v] = part == 0 ? widened_pair<0>(quads) : widened_pair<2>(quads);
        store_sums(row[v], wide_b + v * lanes);
      } else {
        row[v] = load_sums(b + part * width + v * lanes);
      }
    }
    if constexpr (Method == ByteMethod::widening) wide_b += wide_step;
    RANVIER_UNROLL
    for (int r = 0; r < Rows; ++r) {
      std::int32_t terms = 0;
      hwy::CopyBytes<sizeof(terms)>(a[r] + offset + 2 * part, &terms);
      const Integers repeated = hn::Set(integers, terms);
      RANVIER_UNROLL
      for (int v = 0; v < held; ++v) add_products<Method>(sums[r][v], repeated, row[v]);
      RANVIER_UNROLL
      for (int v = held; v < Vectors; ++v) add_word_products(sums[r][v], repeated, b + part * width + v * lanes);
    }
  }
}

template <int Rows, int Vectors, class Visit>
HWY_INLINE void for_each_sum(const Visit& visit) {
  RANVIER_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i)
    visit(i / Vectors, i % Vectors, i / Vectors * strip_columns + i % Vectors * lanes);
}

template <ByteMethod Method, int Rows, int Vectors>
void sum_byte_tiles(ByteTiles& run, Index tiles) {
  using Element = std::conditional_t<reads_words(Method), std::uint16_t, std::uint8_t>;
  constexpr int b_step = (Method == ByteMethod::words ? 2 : 1) * Vectors * lanes;
  const Index* const steps = run.steps;
  const Index* const steps_end = steps + run.step_count;
  const Index prefetch_step = run.prefetch_step;
  const char* prefetch = run.prefetch;
  const Index* a_rows = run.a_rows;
  const Index wide_step = run.wide_step;
  std::int32_t* to = run.sums;

  for (; tiles > 0; --tiles, a_rows += Rows, to += Rows * strip_columns) {
    const Element* a[Rows];
    RANVIER_UNROLL
    for (int r = 0; r < Rows; ++r) a[r] = opaque(static_cast<const Element*>(run.a) + a_rows[r]);
    Integers sums[Rows][Vectors];
    if (const std::int32_t* start = run.start) {
      for_each_sum<Rows, Vectors>([&](int r, int v, Index)
                                      RANVIER_INLINED { sums[r][v] = load_sums(start + v * lanes); });
    } else {
      for_each_sum<Rows, Vectors>([&](int r, int v, Index at) RANVIER_INLINED { sums[r][v] = load_sums(to + at); });
    }
    const std::int32_t* b = run.b;
    std::int32_t* wide_b = run.wide_b;
    const Index* step = steps;
    if constexpr (HWY_TARGET == HWY_AVX2 && Method == ByteMethod::words &&
                  Rows * Vectors == most_byte_rows * most_byte_vectors) {
      // Two steps share the loop's own instructions.
      RANVIER_KEEP_ROLLED
      for (const Index* const pairs_end = steps + run.step_count / 2 * 2; step != pairs_end;
           step += 2, b += 2 * b_step, prefetch += 2 * prefetch_step) {
        __builtin_prefetch(prefetch, 0, 2);
        add_step<Method>(sums, a, step[0], b, wide_b, wide_step);
        add_step<Method>(sums, a, step[1], b + b_step, wide_b, wide_step);
      }
    }
    RANVIER_KEEP_ROLLED
    for (; step != steps_end; ++step, b += b_step, prefetch += prefetch_step) {
      __builtin_prefetch(prefetch, 0, 2);
      add_step<Method>(sums, a, *step, b, wide_b, wide_step);
    }
    for_each_sum<Rows, Vectors>([&](int r, int v, Index at) RANVIER_INLINED { store_sums(sums[r][v], to + at); });
  }
  run.prefetch = prefetch;
  run.a_rows = a_rows;
  run.sums = to;
}

template <ByteMethod Method, int Rows, int Vectors>
constexpr ByteKernels::Tiles tiles_if_any() {
  constexpr bool fits = Rows <= (Method == ByteMethod::singles ? 1 : most_byte_rows) &&
                        Rows * Vectors <= most_byte_rows * most_byte_vectors &&
                        Vectors <= (Method == ByteMethod::words ? most_word_vectors : most_byte_vectors);
  if constexpr (fits) return sum_byte_tiles<Method, Rows, Vectors>;
  return nullptr;
}

template <ByteMethod Method, int... Tile>
constexpr ByteKernels::Family family_of(std::integer_sequence<int, Tile...> /*tiles*/) {
  ByteKernels::Family family{};
  ((family[Tile / most_byte_rows][Tile % most_byte_rows] =
        tiles_if_any<Method, Tile % most_byte_rows + 1, Tile / most_byte_rows + 1>()),
   ...);
  return family;
}
template <ByteMethod Method, bool Exists = true>
constexpr ByteKernels::Family family =
    family_of<Method>(std::make_integer_sequence<int, Exists ? most_byte_rows * most_word_vectors : 0>());

bool seal(std::int32_t* panel, Index steps, Index width, std::uint8_t flip, std::int32_t* column_sums) {
  const Integers flips = hn::Set(integers, static_cast<std::int32_t>(flip * 0x0101'0101U));
  bool small = RANVIER_X86_VECTORS;
  for (Index column = 0; column < width; column += lanes) {
    Integers sum = hn::Zero(integers);
#if RANVIER_X86_VECTORS
    Words largest = hn::Zero(words);
#endif
    for (Index step = 0; step < steps; ++step) {
      std::int32_t* place = panel + step * width + column;
      const Integers quads = hn::Xor(load_sums(place), flips);
      if (flip != 0) store_sums(quads, place);
#if RANVIER_X86_VECTORS
      const Words pairs = pair_sums(hn::Set(integers, 0x0101'0101), quads);
      largest = hn::Max(largest, hn::Abs(pairs));
      add_pairs(sum, pairs);
#else
      sum = hn::Add(hn::Add(sum, hn::Add(byte_of<0>(quads), byte_of<1>(quads))),
                    hn::Add(byte_of<2>(quads), byte_of<3>(quads)));
#endif
    }
    store_sums(sum, column_sums + column);
#if RANVIER_X86_VECTORS
    small = small && hn::AllTrue(words, hn::Lt(largest, hn::Set(words, largest_small_pair + 1)));
#endif
  }
  return small;
}

template <class T>
void convert_bytes(const std::uint8_t* from, Index count, std::uint8_t flip, T* to) {
  constexpr hn::ScalableTag<T> wide;
  constexpr hn::Rebind<std::uint8_t, decltype(wide)> bytes;
  constexpr auto width = static_cast<Index>(hn::MaxLanes(wide));
  if (count < width) {
    for (Index i = 0; i < count; ++i) to[i] = static_cast<T>(from[i] ^ flip);
    return;
  }
  const auto convert = [&](Index i) RANVIER_INLINED {
    if constexpr (sizeof(T) == 1) {
      hn::StoreU(hn::Xor(hn::LoadU(bytes, from + i), hn::Set(wide, flip)), wide, to + i);
    } else {
      hn::StoreU(hn::Xor(hn::PromoteTo(wide, hn::LoadU(bytes, from + i)), hn::Set(wide, flip)), wide, to + i);
    }
  };
  Index next = 0;
  for (; next + 4 * width <= count; next += 4 * width) {
    RANVIER_UNROLL
    for (int i = 0; i < 4; ++i) convert(next + i * width);
  }
  for (; next < count; next += width) convert(std::min(next, count - width));
}

}  // namespace

constexpr ByteKernels byte_table{
    .lanes = lanes,
    .word_lanes = word_lanes,
    .most_vectors = most_byte_vectors,
    .most_rows = most_byte_rows,
    .most_word_vectors = most_word_vectors,
    .dot_takes_signed = !int8_dot_takes_unsigned,
    .tiles = {family<ByteMethod::dot, has_int8_dot>, family<ByteMethod::pairs, RANVIER_X86_VECTORS>,
              family<ByteMethod::singles, RANVIER_X86_VECTORS>, family<ByteMethod::words>,
              family<ByteMethod::widening>},
    .add_column_dots = {add_column_dots<std::uint8_t>, add_column_dots<std::int8_t>},
    .seal = seal,
    .copy_bytes = convert_bytes<std::uint8_t>,
    .widen_bytes = convert_bytes<std::uint16_t>,
    .factors = strip_factors,
    .subtract_products = subtract_products,
    .finish = finish_strip,
};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const ByteKernels& byte_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, byte_table); }
}  // namespace ranvier::detail::cpu
#endif
