#include "cpu/kernels/random.hpp"

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/random.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/math-inl.hpp"
#include "cpu/kernels/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

// A block's words are the low halves of 64-bit lanes, so that a product is one instruction and its low half needs none.
// The high halves hold whatever comes.
constexpr hn::ScalableTag<std::uint64_t> wide_words;
using WideWords = hn::Vec<decltype(wide_words)>;
constexpr int vector_blocks = static_cast<int>(hn::MaxLanes(wide_words));
static_assert(4 * vector_blocks <= generated_slack);

HWY_INLINE WideWords low_words(WideWords value) { return hn::And(value, hn::Set(wide_words, 0xFFFFFFFF)); }

HWY_INLINE WideWords product_of_words(WideWords value, std::uint32_t multiplier) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(wide_words, hn::GetLane(low_words(value)) * multiplier);
#else
  const hn::ScalableTag<std::uint32_t> words;
  return hn::MulEven(hn::BitCast(words, value), hn::Set(words, multiplier));
#endif
}

void generate_words(RandomState state, std::uint64_t block, Index count, float* words, const float* first_ahead,
                    const float* second_ahead) {
  WideWords keys[philox_rounds][2];
  RANVIER_UNROLL
  for (int round = 0; round < philox_rounds; ++round) {
    const auto steps = static_cast<std::uint64_t>(round);
    keys[round][0] = hn::Set(wide_words, state.seed + steps * philox_key_steps[0]);
    keys[round][1] = hn::Set(wide_words, (state.seed >> 32) + steps * philox_key_steps[1]);
  }
  WideWords blocks = hn::Iota(wide_words, block);
  for (Index i = 0; i < count; i += 4 * vector_blocks) {
    RANVIER_UNROLL
    for (int line = 0; line < 4 * vector_blocks; line += line_floats) {
      __builtin_prefetch(first_ahead + i + line);
      __builtin_prefetch(second_ahead + i + line);
    }
    WideWords a = blocks;
    WideWords b = hn::ShiftRight<32>(blocks);
    WideWords c = hn::Set(wide_words, state.counter);
    WideWords d = hn::Set(wide_words, state.counter >> 32);
    RANVIER_UNROLL
    for (const auto& key : keys) {
      const WideWords first = product_of_words(a, philox_multipliers[0]);
      const WideWords second = product_of_words(c, philox_multipliers[1]);
      a = hn::Xor3(hn::ShiftRight<32>(second), b, key[0]);
      c = hn::Xor3(hn::ShiftRight<32>(first), d, key[1]);
      b = second;
      d = first;
    }
    hn::StoreInterleaved2(hn::Or(low_words(a), hn::ShiftLeft<32>(b)), hn::Or(low_words(c), hn::ShiftLeft<32>(d)),
                          wide_words, reinterpret_cast<std::uint64_t*>(words + i));
    blocks = hn::Add(blocks, hn::Set(wide_words, vector_blocks));
  }
}

constexpr hn::RebindToSigned<Floats> signed_words;

HWY_INLINE hn::Vec<decltype(signed_words)> upper_bits(Vector words) {
  return hn::BitCast(signed_words,
                     hn::ShiftRight<32 - fraction_bits>(hn::BitCast(hn::RebindToUnsigned<Floats>(), words)));
}

/// No multiply and add are fused, so that every CPU gives the same bits.
void uniform_rows(const Rows& rows, const void* parameters) {
  const auto transform = *static_cast<const RandomTransform*>(parameters);
  for_each_vector<2>(rows, [&](const auto& part, float* const* at) HWY_ATTR {
    const Vector fraction =
        hn::Mul(hn::ConvertTo(floats, upper_bits(part.load(at[1]))), splat(1.0F / (1 << fraction_bits)));
    const Vector value = hn::Add(hn::Mul(fraction, splat(transform.factor)), splat(transform.offset));
    part.store(hn::Min(value, splat(transform.top)), at[0]);
  });
}

/// With x = 2·(word + ½) / 2³² − 1, the quantile is x times a slow, smooth function of √(4 − log(1 − x²)). Both |x| and
/// 1 − |x| come straight from the integer, so that the centre and the tails are equally accurate.
HWY_INLINE Vector normal_quantile(Vector words) {
  const auto bits = hn::BitCast(signed_words, words);
  const auto from_end = hn::Xor(bits, hn::BroadcastSignBit(bits));
  const auto from_centre = hn::Xor(from_end, hn::Set(signed_words, INT32_MAX));
  const Vector tail = hn::MulAdd(hn::ConvertTo(floats, from_end), splat(0x1p-31F), splat(0x1p-32F));
  const Vector x = hn::MulAdd(hn::ConvertTo(floats, from_centre), splat(0x1p-31F), splat(0x1p-32F));
  const Vector root = hn::Sqrt(hn::Sub(splat(4), logarithm(hn::MulAdd(tail, x, tail))));
  const Vector ratio = polynomial(hn::Sub(root, splat(3.5F)),
                                  {3.825753F, 1.7212813F, -0.09190278F, 0.01804682F, 0.010436797F, -0.016950246F,
                                   0.012858806F, -0.006110965F, -0.0007258144F, 0.0039189705F, -0.0016617964F,
                                   -0.00076953764F, 0.00054223306F, 5.5180277e-05F, -5.6006706e-05F});
  return hn::Xor(hn::Mul(x, ratio), hn::AndNot(words, splat(-0.0F)));
}

void normal_rows(const Rows& rows, const void* parameters) {
  const auto transform = *static_cast<const RandomTransform*>(parameters);
  for_each_vector<2>(rows, [&](const auto& part, float* const* at) HWY_ATTR {
    part.store(hn::MulAdd(normal_quantile(part.load(at[1])), splat(transform.factor), splat(transform.offset)), at[0]);
  });
}

void dropout_rows(const Rows& rows, const void* parameters) {
  const auto transform = *static_cast<const RandomTransform*>(parameters);
  for_each_vector<3>(rows, [&](const auto& part, float* const* at) HWY_ATTR {
    const auto dropped = hn::Lt(upper_bits(part.load(at[1])), hn::Set(signed_words, transform.threshold));
    const Vector factor = hn::IfThenZeroElse(hn::RebindMask(floats, dropped), splat(transform.factor));
    part.store(hn::Mul(part.load(at[2]), factor), at[0]);
  });
}

}  // namespace

constexpr RandomKernels random_table{
    .generate = generate_words,
    .uniform = {uniform_rows, 2},
    .normal = {normal_rows, 2},
    .dropout = {dropout_rows, 3},
};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const RandomKernels& random_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, random_table); }
}  // namespace ranvier::detail::cpu
#endif
