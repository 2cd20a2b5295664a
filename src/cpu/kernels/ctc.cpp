// State pair i is label i and the blank before it. One more frame, in which the blank is certain, brings both ways
// of ending into the last blank.
#include "cpu/kernels/ctc.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/ctc.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/exp-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

using PairTag = hn::ScalableTag<double>;
using PerPair = hn::Vec<PairTag>;
constexpr PairTag pair_tag;
constexpr Index pair_lanes = hn::MaxLanes(pair_tag);

HWY_INLINE PerPair all_pairs(double value) { return hn::Set(pair_tag, value); }
HWY_INLINE PerPair load_pairs(const double* from) { return hn::LoadU(pair_tag, from); }
HWY_INLINE void store_pairs(PerPair value, double* to) { hn::StoreU(value, pair_tag, to); }

/// The exponent of what cannot happen. No sum of floats comes near even its square root, and no sum of it overflows.
constexpr double impossible_exponent = -1e200;
/// Added to a small integer, this leaves its biased form in the low bits.
constexpr double exponent_biaser = 0x1p52 + 1023;
constexpr int mantissa_bits = 52;

/// mantissa · 2^exponent, where the mantissa is near 1 and the exponent is a whole number.
struct Chance {
  PerPair mantissa;
  PerPair exponent;
};

HWY_INLINE Chance chance_from_logarithm(PerPair x) {
  x = hn::Max(x, all_pairs(impossible_exponent));
  const PerPair exponent = hn::Round(hn::Mul(x, all_pairs(std::numbers::log2e)));
  // The limits matter only where x is so large that its remainder means nothing.
  const PerPair r =
      hn::Min(hn::Max(hn::NegMulAdd(exponent, all_pairs(std::numbers::ln2), x), all_pairs(-1)), all_pairs(1));
  // Taylor's series, to 3e-13.
  return {polynomial(r, {1.0, 1.0, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320,
                         1.0 / 362880, 1.0 / 3628800}),
          exponent};
}

/// Its mantissa is from 1 to 2.
HWY_INLINE Chance chance_of_both(Chance a, Chance b) {
  const hn::RebindToUnsigned<PairTag> words;
  const PerPair product = hn::Mul(a.mantissa, b.mantissa);
  const PerPair biased =
      hn::Or(hn::BitCast(pair_tag, hn::ShiftRight<mantissa_bits>(hn::BitCast(words, product))), all_pairs(0x1p52));
  const PerPair fraction = hn::BitCast(pair_tag, hn::Set(words, (std::uint64_t{1} << mantissa_bits) - 1));
  return {hn::Or(hn::And(product, fraction), all_pairs(1)),
          hn::Add(hn::Add(a.exponent, b.exponent), hn::Sub(biased, all_pairs(exponent_biaser)))};
}

/// The sum. Unless `shares` is null, it gets the share that `b` has in it.
HWY_INLINE Chance chance_of_either(Chance a, Chance b, double* shares) {
  const PerPair exponent = hn::Max(a.exponent, b.exponent);
  const auto aligned = [&](Chance term) HWY_ATTR {
    constexpr double negligible = -200;  // Far below the smallest float.
    const PerPair biased =
        hn::Add(hn::Max(hn::Sub(term.exponent, exponent), all_pairs(negligible)), all_pairs(exponent_biaser));
    const auto power = hn::ShiftLeft<mantissa_bits>(hn::BitCast(hn::RebindToUnsigned<PairTag>(), biased));
    return hn::Mul(term.mantissa, hn::BitCast(pair_tag, power));
  };
  const PerPair second = aligned(b);
  const PerPair sum = hn::Add(aligned(a), second);
  if (shares) store_pairs(quotient_of(second, sum), shares);
  return {sum, exponent};
}

/// Two rows of a sample's work.
struct ChanceRow {
  double* mantissas;
  double* exponents;

  HWY_INLINE Chance load(Index i) const { return {load_pairs(mantissas + i), load_pairs(exponents + i)}; }
  HWY_INLINE void store(Chance chance, Index i) const {
    store_pairs(chance.mantissa, mantissas + i);
    store_pairs(chance.exponent, exponents + i);
  }
};

// The first row of the work is 1 for each label that may follow the one before it with no blank between. The second is
// for one frame's values, on their way from or to their classes.

HWY_FLATTEN double alignment_loss(const CtcSample& given) {
  const CtcSample sample = given;
  const Index size = ctc_row_size(sample.length);
  double* const follows = sample.work;
  double* const gathered = sample.work + size;
  const ChanceRow blanks{sample.work + 2 * size, sample.work + 3 * size};
  const ChanceRow labels{sample.work + 4 * size, sample.work + 5 * size};
  std::fill_n(sample.work, 2 * size, 0.0);
  for (Index i = 1; i < sample.length; ++i) follows[i] = sample.labels[i] != sample.labels[i - 1] ? 1 : 0;
  for (const ChanceRow& row : {blanks, labels}) {
    std::fill_n(row.mantissas, size, 1.0);
    std::fill_n(row.exponents, size, impossible_exponent);
  }
  // The label before the first is in the spare end of the row before.
  labels.mantissas[-1] = 1;
  labels.exponents[-1] = impossible_exponent;
  blanks.exponents[0] = 0;

  const PerPair infinity = all_pairs(std::numeric_limits<double>::infinity());
  hn::Mask<PairTag> valid = hn::FirstN(pair_tag, pair_lanes);
  for (Index t = 0; t <= sample.frames; ++t) {
    PerPair log_blank = hn::Zero(pair_tag);
    if (t < sample.frames) {
      with_type(sample.input.from(t, 0).data, [&](const auto* frame) HWY_ATTR {
        const Index step = sample.input.column_stride;
        for (Index i = 0; i < sample.length; ++i) gathered[i] = load_one(frame + sample.labels[i] * step);
        log_blank = all_pairs(load_one(frame + sample.blank * step));
      });
    }
    valid = hn::And(valid, hn::Lt(log_blank, infinity));
    const Chance blank_here = chance_from_logarithm(log_blank);
    // From the end, so that each pair still finds the last frame's label before it.
    for (Index i = sample.length / pair_lanes * pair_lanes; i >= 0; i -= pair_lanes) {
      double* const shares = sample.shares ? sample.shares + 2 * t * size + i : nullptr;
      const Chance blank = blanks.load(i);
      const Chance to_blank = chance_of_either(blank, labels.load(i - 1), shares);
      const auto direct = hn::Gt(load_pairs(follows + i), hn::Zero(pair_tag));
      const Chance entering{hn::IfThenElse(direct, to_blank.mantissa, blank.mantissa),
                            hn::IfThenElse(direct, to_blank.exponent, blank.exponent)};
      const Chance to_label = chance_of_either(labels.load(i), entering, shares ? shares + size : nullptr);
      const PerPair log_label = load_pairs(gathered + i);
      valid = hn::And(valid, hn::Lt(log_label, infinity));
      blanks.store(chance_of_both(to_blank, blank_here), i);
      labels.store(chance_of_both(to_label, chance_from_logarithm(log_label)), i);
    }
  }
  if (!hn::AllTrue(pair_tag, valid)) return std::numeric_limits<double>::quiet_NaN();
  const double exponent = blanks.exponents[sample.length];
  if (exponent < -std::sqrt(-impossible_exponent)) return std::numeric_limits<double>::infinity();
  return 0 - (exponent + std::log2(blanks.mantissas[sample.length])) * std::numbers::ln2;
}

/// Adds a frame's terms to their classes, of which there may be several for one. A narrow sum is rounded only at the
/// end.
template <class T>
HWY_INLINE void add_to_classes(const CtcSample& sample, double of_blank, const double* of_labels, T* frame,
                               Index step) {
  const auto for_each_term = [&](const auto& visit) HWY_ATTR {
    visit(sample.blank, static_cast<float>(of_blank));
    for (Index i = 0; i < sample.length; ++i) visit(sample.labels[i], static_cast<float>(of_labels[i]));
  };
  if constexpr (NarrowFloat<T>) {
    float* const sums = sample.class_sums;
    for_each_term([&](Index c, float /*term*/) HWY_ATTR { sums[c] = 0; });
    for_each_term([&](Index c, float term) HWY_ATTR { store_one(sums[c] += term, frame + c * step); });
  } else {
    for_each_term([&](Index c, float term) HWY_ATTR { frame[c * step] += term; });
  }
}

HWY_FLATTEN void add_occupancy(const CtcSample& given, double factor, const AnyMatrix& gradient) {
  const CtcSample sample = given;
  const Index size = ctc_row_size(sample.length);
  const double* const follows = sample.work;
  double* const scattered = sample.work + size;
  // The probability of each blank at this frame. That of a label is in two parts: what stays in it at the next frame,
  // and what moves on to the next pair.
  double* const blanks = sample.work + 2 * size;
  double* const staying = sample.work + 3 * size;
  double* const moving = sample.work + 4 * size;
  std::fill_n(blanks, 3 * size, 0.0);
  blanks[sample.length] = 1;

  for (Index t = sample.frames; t >= 0; --t) {
    const double* shares = sample.shares + 2 * t * size;
    PerPair all_blanks = hn::Zero(pair_tag);
    for (Index i = 0; i <= sample.length; i += pair_lanes) {
      const PerPair blank = load_pairs(blanks + i);
      const PerPair label = hn::Add(load_pairs(staying + i), load_pairs(moving + i + 1));
      all_blanks = hn::Add(all_blanks, blank);
      store_pairs(hn::Mul(label, all_pairs(factor)), scattered + i);

      const PerPair entered = hn::Mul(label, load_pairs(shares + size + i));
      const PerPair direct = hn::Mul(entered, load_pairs(follows + i));
      const PerPair to_blank = hn::Add(blank, direct);
      const PerPair moved = hn::Mul(to_blank, load_pairs(shares + i));
      store_pairs(hn::Add(hn::Sub(to_blank, moved), hn::Sub(entered, direct)), blanks + i);
      store_pairs(hn::Sub(label, entered), staying + i);
      store_pairs(moved, moving + i);
    }
    if (t == sample.frames) continue;
    const double of_blank = factor * hn::GetLane(hn::SumOfLanes(pair_tag, all_blanks));
    with_type(gradient.from(t, 0).data, [&](auto* frame) HWY_ATTR {
      add_to_classes(sample, of_blank, scattered, frame, gradient.column_stride);
    });
  }
}

}  // namespace

constexpr CtcKernels ctc_table{.loss = alignment_loss, .add_occupancy = add_occupancy};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const CtcKernels& ctc_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, ctc_table); }
}  // namespace ranvier::detail::cpu
#endif
