#include "cpu/kernels/random.hpp"

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/random.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/any_strips-inl.hpp"
#include "cpu/kernels/interleave-inl.hpp"
#include "cpu/kernels/math-inl.hpp"
#include "cpu/kernels/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

// A block's words are the low halves of 64-bit lanes, so that a product is one instruction and its low half needs none.
// The high halves hold whatever comes.
constexpr hn::ScalableTag<std::uint64_t> wide_words;
constexpr hn::RebindToUnsigned<Floats> narrow_words;
using WideWords = hn::Vec<decltype(wide_words)>;
constexpr int vector_blocks = static_cast<int>(hn::MaxLanes(wide_words));
static_assert(4 * vector_blocks <= generated_slack);

HWY_INLINE WideWords product_of_words(WideWords value, std::uint32_t multiplier) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(wide_words, (hn::GetLane(value) & 0xFFFFFFFF) * multiplier);
#else
  return hn::MulEven(hn::BitCast(narrow_words, value), hn::Set(narrow_words, multiplier));
#endif
}

/// The vectors of words that a vector of blocks gives.
constexpr int word_vectors = 4 * vector_blocks / lanes;

/// The words of successive blocks. Unless it `Carries` into the high word of their number, part of the first two rounds
/// is the same for all.
template <bool Carries>
class PhiloxWords {
 public:
  HWY_INLINE PhiloxWords(RandomState state, std::uint64_t block) : counter_(state.counter), first_block_(block) {
    RANVIER_UNROLL
    for (int round = 0; round < philox_rounds; ++round) {
      const auto steps = static_cast<std::uint64_t>(round);
      keys_[round][0] = hn::Set(wide_words, state.seed + steps * philox_key_steps[0]);
      keys_[round][1] = hn::Set(wide_words, (state.seed >> 32) + steps * philox_key_steps[1]);
    }
    // Even lanes take the first half of the blocks, so that no word has to leave its 128 bits to get into order.
    HWY_ALIGN std::uint64_t order[vector_blocks];
    for (std::uint64_t i = 0; i < vector_blocks; ++i) order[i] = i / 2 + i % 2 * vector_blocks / 2;
    blocks_ = hn::Add(hn::Set(wide_words, block), hn::Load(wide_words, order));
  }

  /// Gives `word_vectors` vectors.
  HWY_INLINE void next(Vector* words) {
    WideWords a = blocks_;
    WideWords b = Carries ? hn::ShiftRight<32>(blocks_) : hn::Set(wide_words, first_block_ >> 32);
    WideWords c = hn::Set(wide_words, counter_);
    WideWords d = hn::Set(wide_words, counter_ >> 32);
    RANVIER_UNROLL
    for (const auto& key : keys_) {
      const WideWords first = product_of_words(a, philox_multipliers[0]);
      const WideWords second = product_of_words(c, philox_multipliers[1]);
      a = hn::Xor3(hn::ShiftRight<32>(second), b, key[0]);
      c = hn::Xor3(hn::ShiftRight<32>(first), d, key[1]);
      b = second;
      d = first;
    }
    blocks_ = hn::Add(blocks_, hn::Set(wide_words, vector_blocks));
#if HWY_TARGET == HWY_SCALAR
    for (const WideWords& word : {a, b, c, d}) {
      *words++ = hn::BitCast(floats, hn::Set(narrow_words, static_cast<std::uint32_t>(hn::GetLane(word))));
    }
#else
    const auto narrow = [](WideWords value) HWY_ATTR { return hn::BitCast(narrow_words, value); };
    const auto joined = [](auto front, auto back) HWY_ATTR {
      return hn::BitCast(
          floats, hn::InterleaveLower(wide_words, hn::BitCast(wide_words, front), hn::BitCast(wide_words, back)));
    };
    words[0] = joined(hn::InterleaveLower(narrow_words, narrow(a), narrow(b)),
                      hn::InterleaveLower(narrow_words, narrow(c), narrow(d)));
    words[1] = joined(hn::InterleaveUpper(narrow_words, narrow(a), narrow(b)),
                      hn::InterleaveUpper(narrow_words, narrow(c), narrow(d)));
#endif
  }

 private:
  WideWords keys_[philox_rounds][2];
  WideWords blocks_;
  std::uint64_t counter_;
  std::uint64_t first_block_;
};

HWY_FLATTEN void generate_words(RandomState state, std::uint64_t block, Index count, float* words,
                                const float* first_ahead, const float* second_ahead) {
  PhiloxWords<true> philox(state, block);
  for (Strip<word_vectors> strip{0}; strip.offset < count; strip.offset += Index{word_vectors} * lanes) {
    prefetch_strip(strip, first_ahead);
    prefetch_strip(strip, second_ahead);
    Vector values[word_vectors];
    philox.next(values);
    store_strip(strip, values, words, StoreMode::plain);
  }
}

constexpr hn::RebindToSigned<Floats> signed_words;

HWY_INLINE hn::Vec<decltype(signed_words)> upper_bits(Vector words) {
  return hn::BitCast(signed_words, hn::ShiftRight<32 - fraction_bits>(hn::BitCast(narrow_words, words)));
}

/// No multiply and add are fused, so that every CPU gives the same bits.
HWY_INLINE Vector uniform_values(const RandomTransform& transform, Vector words, Vector /*input*/) {
  const Vector fraction = hn::Mul(hn::ConvertTo(floats, upper_bits(words)), splat(1.0F / (1 << fraction_bits)));
  return hn::Min(hn::Add(hn::Mul(fraction, splat(transform.factor)), splat(transform.offset)), splat(transform.top));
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

HWY_INLINE Vector normal_values(const RandomTransform& transform, Vector words, Vector /*input*/) {
  return hn::MulAdd(normal_quantile(words), splat(transform.factor), splat(transform.offset));
}

HWY_INLINE Vector dropout_values(const RandomTransform& transform, Vector words, Vector input) {
  const auto dropped = hn::Lt(upper_bits(words), hn::Set(signed_words, transform.threshold));
  return hn::Mul(input, hn::IfThenZeroElse(hn::RebindMask(floats, dropped), splat(transform.factor)));
}

template <auto Values, bool Reads>
void random_rows(const Rows& rows, const void* parameters) {
  const auto transform = *static_cast<const RandomTransform*>(parameters);
  for_each_vector<Reads ? 3 : 2>(rows, [&](const auto& part, float* const* at) HWY_ATTR {
    part.store(Values(transform, part.load(at[Reads ? 2 : 1]), Reads ? part.load(at[1]) : zero()), at[0]);
  });
}

template <auto Values, bool Reads>
RANVIER_INTERLEAVED void random_run(const RandomRun& given, const RandomTransform& given_transform) {
  // Philox is one long chain, so that one vector of blocks at a time leaves most ports idle.
  constexpr int vectors = lanes >= 8 ? 2 * interleaved_vectors : word_vectors;
  static_assert(random_run_multiple % (Index{vectors} * lanes) == 0);
  const RandomRun run = given;
  const RandomTransform transform = given_transform;
  PhiloxWords<false> philox(run.state, run.block);
  // Words are a step ahead of their values, so that each of the two fills the waits of the other.
  Vector words[vectors];
  const auto generate = [&]() HWY_ATTR {
    RANVIER_UNROLL
    for (int v = 0; v < vectors; v += word_vectors) philox.next(words + v);
  };
  generate();
  for (Strip<vectors> strip{0}; strip.offset < run.count; strip.offset += Index{vectors} * lanes) {
    Vector values[vectors];
    if constexpr (Reads) load_strip(strip, run.input, values, inputs_ahead);
    RANVIER_UNROLL
    for (int v = 0; v < vectors; ++v) values[v] = Values(transform, words[v], Reads ? values[v] : zero());
    generate();
    store_strip(strip, values, run.output, run.mode);
  }
}

template <auto Values, bool Reads = false>
constexpr RandomKernel random_kernel{{random_rows<Values, Reads>, Reads ? 3 : 2}, random_run<Values, Reads>};

}  // namespace

constexpr RandomKernels random_table{
    .generate = generate_words,
    .uniform = random_kernel<uniform_values>,
    .normal = random_kernel<normal_values>,
    .dropout = random_kernel<dropout_values, true>,
};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const RandomKernels& random_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, random_table); }
}  // namespace ranvier::detail::cpu
#endif
