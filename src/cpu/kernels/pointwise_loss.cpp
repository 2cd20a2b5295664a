#include "cpu/kernels/pointwise_loss.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/pointwise_loss.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/interleave-inl.hpp"
#include "cpu/kernels/math-inl.hpp"
#include "cpu/kernels/mixed_rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// weight · value, where 0 · ∞ is 0.
HWY_INLINE Vector weighted_term(Vector weight, Vector value) {
  const hn::Mask<Floats> infinite = hn::Eq(hn::Abs(value), splat(std::numeric_limits<float>::infinity()));
  return hn::IfThenZeroElse(hn::And(hn::Eq(weight, zero()), infinite), hn::Mul(weight, value));
}

/// log(1 − x) for a probability. The difference is exact unless k is 0 or −1, and what it lost is put back into f.
HWY_INLINE Vector log_of_complement(Vector x) {
  const Vector rest = hn::Sub(splat(1), x);
  const auto [k, f] = logarithm_parts(rest);
  const Vector lost = hn::Sub(hn::Sub(splat(1), rest), x);
  return logarithm_from(k, hn::MulAdd(lost, hn::Sub(splat(1), at_least(k, splat(-1))), f));
}

/// A vector of each of a loss's operands. Those that it does not have are 0.
struct LossOperands {
  Vector x;
  Vector t;
  Vector weight;
  Vector positive_weight;
  Vector delta;
};

struct SquaredFormula {
  static constexpr int operands = 2;
  static constexpr bool long_chain = false;
  HWY_INLINE static Vector loss(const LossOperands& in) { return hn::Mul(hn::Sub(in.x, in.t), hn::Sub(in.x, in.t)); }
  HWY_INLINE static Vector slope(const LossOperands& in) { return hn::Mul(splat(2), hn::Sub(in.x, in.t)); }
};

struct AbsoluteFormula {
  static constexpr int operands = 2;
  static constexpr bool long_chain = false;
  HWY_INLINE static Vector loss(const LossOperands& in) { return hn::Abs(hn::Sub(in.x, in.t)); }
  HWY_INLINE static Vector slope(const LossOperands& in) {
    const Vector difference = hn::Sub(in.x, in.t);
    return hn::IfThenElse(hn::Gt(hn::Abs(difference), zero()), hn::CopySignToAbs(splat(1), difference), difference);
  }
};

struct HuberFormula {
  static constexpr int operands = 2;
  static constexpr bool long_chain = false;
  HWY_INLINE static Vector loss(const LossOperands& in) {
    const Vector limited = slope(in);
    return hn::Mul(limited, hn::NegMulAdd(splat(0.5F), limited, hn::Sub(in.x, in.t)));
  }
  HWY_INLINE static Vector slope(const LossOperands& in) {
    return clamp(hn::Sub(in.x, in.t), hn::Neg(in.delta), in.delta);
  }
};

struct BinaryFormula {
  static constexpr int operands = 3;
  static constexpr bool long_chain = true;
  HWY_INLINE static Vector loss(const LossOperands& in) {
    const Vector rest = hn::Sub(splat(1), in.t);
    const Vector of_positive = at_least(logarithm(in.x), splat(least_logarithm));
    const Vector of_negative = at_least(log_of_complement(in.x), splat(least_logarithm));
    const Vector loss = hn::NegMulAdd(in.t, of_positive, hn::NegMulAdd(rest, of_negative, zero()));
    // An input out of range has already made a logarithm NaN.
    return hn::IfThenElse(hn::Lt(hn::Min(in.t, rest), zero()), splat(std::numeric_limits<float>::quiet_NaN()),
                          hn::Mul(in.weight, loss));
  }
  HWY_INLINE static Vector slope(const LossOperands& in) {
    const Vector variance = at_least(hn::Mul(in.x, hn::Sub(splat(1), in.x)), splat(least_binary_variance));
    return hn::Mul(in.weight, quotient_of(hn::Sub(in.x, in.t), variance));
  }
};

/// Both terms are made from e^−|x|, and neither is a difference of large numbers.
struct BinaryLogitsFormula {
  static constexpr int operands = 4;
  static constexpr bool long_chain = true;
  HWY_INLINE static Vector loss(const LossOperands& in) {
    const Vector negative = hn::Sub(splat(1), in.t);
    const Vector positive = hn::Mul(in.positive_weight, in.t);
    const Vector linear = weighted_term(hn::IfThenElse(hn::Lt(in.x, zero()), positive, negative), hn::Abs(in.x));
    return weighted_term(in.weight, hn::MulAdd(hn::Add(negative, positive), softplus_excess(in.x), linear));
  }
  HWY_INLINE static Vector slope(const LossOperands& in) {
    const Vector negative = hn::Sub(splat(1), in.t);
    const Vector positive = hn::Mul(in.positive_weight, in.t);
    const Vector e = bounded_exponential(negative_magnitude(in.x));
    const Vector top =
        hn::IfThenElse(hn::Lt(in.x, zero()), hn::MulSub(negative, e, positive), hn::NegMulAdd(positive, e, negative));
    return hn::Mul(in.weight, quotient_of(top, hn::Add(e, splat(1))));
  }
};

template <bool OfLogs>
struct DivergenceFormula {
  static constexpr int operands = 2;
  static constexpr bool long_chain = true;
  HWY_INLINE static Vector loss(const LossOperands& in) {
    const Vector p = OfLogs ? exponential(in.t) : in.t;
    const Vector log_p = hn::IfThenZeroElse(hn::Eq(p, zero()), OfLogs ? in.t : logarithm(in.t));
    return weighted_term(p, hn::Sub(log_p, in.x));
  }
  HWY_INLINE static Vector slope(const LossOperands& in) { return hn::Neg(OfLogs ? exponential(in.t) : in.t); }
};

/// A place in a row of a loss or of its gradient. An operand that repeats along the row is read from a vector on the
/// stack, with a stride of 0.
template <class Formula, bool Gradient>
class LossRow {
 public:
  static constexpr int first = Gradient ? 1 : 0;
  static constexpr int read = first + Formula::operands;

  HWY_INLINE LossRow(const Strided<float>* inputs, Index r, Index column, const LossParameters& parameters,
                     float (&repeated)[read][lanes])
      : delta_(splat(parameters.delta)), scale_(splat(parameters.scale)) {
    RANVIER_UNROLL
    for (int i = 0; i < read; ++i) {
      at_[i] = inputs[i].data + r * inputs[i].row_stride + column * inputs[i].column_stride;
      strides_[i] = inputs[i].column_stride;
      if (strides_[i] != 0) continue;
      store(splat(*at_[i]), repeated[i]);
      at_[i] = repeated[i];
    }
  }

  /// The results that are `offset` columns on.
  template <class Part>
  HWY_INLINE Vector results(const Part& part, Index offset) const {
    const auto operand = [&](int i) HWY_ATTR { return part.load(at_[i] + offset * strides_[i]); };
    LossOperands in{operand(first), operand(first + 1), zero(), zero(), delta_};
    if constexpr (Formula::operands > 2) in.weight = operand(first + 2);
    if constexpr (Formula::operands > 3) in.positive_weight = operand(first + 3);
    return Gradient ? hn::Mul(Formula::slope(in), hn::Mul(operand(0), scale_)) : Formula::loss(in);
  }

  /// Weights seldom have the input's size, and are left to the hardware.
  HWY_INLINE void prefetch(Index offset) const {
    RANVIER_UNROLL
    for (int i = 0; i < first + 2; ++i) __builtin_prefetch(at_[i] + offset * strides_[i]);
  }

  HWY_INLINE void advance(Index columns) {
    RANVIER_UNROLL
    for (int i = 0; i < read; ++i) at_[i] += columns * strides_[i];
  }

 private:
  Vector delta_;
  Vector scale_;
  const float* at_[read];
  Index strides_[read];
};

/// Some columns of some rows, a vector at a time.
template <class Formula, bool Gradient>
HWY_NOINLINE HWY_FLATTEN void loss_vectors(const Rows& rows, Range down, Range along, const LossParameters& given) {
  using Row = LossRow<Formula, Gradient>;
  const LossParameters parameters = given;
  const bool stores = Gradient || parameters.stores;
  HWY_ALIGN float repeated[Row::read][lanes];
  CompensatedSum total;
  for (Index r = down.begin; r < down.end; ++r) {
    float* const results = rows.operands[0].data + r * rows.operands[0].row_stride;
    Row row(&rows.operands[stores ? 1 : 0], r, along.begin, parameters, repeated);
    for (Index column = along.begin; column < along.end;) {
      const Index end = Gradient ? along.end : HWY_MIN(along.end, column + plain_terms * lanes);
      Vector sum = zero();
      for (; column + lanes <= end; column += lanes) {
        const Vector values = row.results(Whole(), 0);
        if (stores) store(values, results + column);
        sum = hn::Add(sum, values);
        row.advance(lanes);
      }
      if (lanes > 1 && column < end) {
        const TailStrip tail(column, end);
        const Vector values = row.results(tail.partial, 0);
        if (stores) tail.store(values, results);
        sum = hn::Add(sum, tail.padded(values, zero()));
        column = end;
      }
      total.add(sum);
    }
  }
  if constexpr (!Gradient) *parameters.total += sum_of_lanes(total.value());
}

/// The same for a multiple of `interleaved_floats` columns. Vectors that are computed together are neighbours if they
/// are stored. If they are only summed they come from equal parts of the row, since a core reads memory faster in
/// several streams.
template <class Formula, bool Gradient>
HWY_NOINLINE RANVIER_INTERLEAVED void loss_groups(const Rows& rows, Range down, Range along,
                                                  const LossParameters& given) {
  using Row = LossRow<Formula, Gradient>;
  constexpr Index parts_ahead = inputs_ahead / 2;  // So that eight streams ask for no more than L1 holds.
  const LossParameters parameters = given;
  const bool stores = Gradient || parameters.stores;
  const Index groups = along.size() / interleaved_floats;
  const Index spacing = stores ? lanes : groups * lanes;
  const Index step = stores ? interleaved_floats : lanes;
  HWY_ALIGN float repeated[Row::read][lanes];
  CompensatedSum total;
  for (Index r = down.begin; r < down.end; ++r) {
    float* const results = rows.operands[0].data + r * rows.operands[0].row_stride;
    Row row(&rows.operands[stores ? 1 : 0], r, along.begin, parameters, repeated);
    Vector sum = zero();
    for (Index group = 0; group < groups; ++group) {
      if (parameters.mode == StoreMode::streamed) {
        // At the end of its part, a stream goes on to the same part of the next block.
        const Index skipped = group * lanes + parts_ahead < spacing ? 0 : rows.columns - spacing;
        const Index ahead = stores ? inputs_ahead : parts_ahead + skipped;
        RANVIER_UNROLL
        for (int v = 0; v < interleaved_vectors; ++v) row.prefetch(ahead + v * spacing);
      }
      Vector values[interleaved_vectors];
      RANVIER_UNROLL
      for (int v = 0; v < interleaved_vectors; ++v) values[v] = row.results(Whole(), v * spacing);
      RANVIER_UNROLL
      for (const Vector& value : values) sum = hn::Add(sum, value);
      if (stores) store_strip(InterleavedStrip{along.begin + group * step}, values, results, parameters.mode);
      row.advance(step);
      if (Gradient || (group + 1) % (plain_terms / interleaved_vectors) != 0) continue;
      total.add(sum);
      sum = zero();
    }
    total.add(sum);
  }
  if constexpr (!Gradient) *parameters.total += sum_of_lanes(total.value());
}

/// The kernel of every loss and gradient. The order of a sum that is a result depends on the number of columns alone.
template <class Formula, bool Gradient>
void pointwise_rows(const Rows& rows, const void* erased) {
  // Shorter rows do not pay for a second visit to their ends.
  constexpr Index least_grouped_columns = 256;
  const auto& parameters = *static_cast<const LossParameters*>(erased);
  const bool stores = Gradient || parameters.stores;
  const bool streams = stores && parameters.mode == StoreMode::streamed;
  const bool pays = Formula::long_chain || !stores || parameters.mode != StoreMode::plain;
  if (interleaved_vectors == 1 || !pays || rows.columns < least_grouped_columns) {
    return loss_vectors<Formula, Gradient>(rows, {0, rows.rows}, {0, rows.columns}, parameters);
  }
  // Each streamed row finds its own first cache line.
  for (Range down{}; down.end < rows.rows;) {
    down = {down.end, streams ? down.end + 1 : rows.rows};
    const auto start =
        reinterpret_cast<std::uintptr_t>(rows.operands[0].data + down.begin * rows.operands[0].row_stride);
    const Index begin = streams ? static_cast<Index>(-start % cache_line_bytes / sizeof(float)) : 0;
    const Index end = rows.columns - (rows.columns - begin) % interleaved_floats;
    if (begin > 0) loss_vectors<Formula, Gradient>(rows, down, {0, begin}, parameters);
    loss_groups<Formula, Gradient>(rows, down, {begin, end}, parameters);
    if (end < rows.columns) loss_vectors<Formula, Gradient>(rows, down, {end, rows.columns}, parameters);
  }
}

/// Four operands leave registers for no more than a pair of vectors of each.
template <class Formula>
constexpr int mixed_loss_vectors = Formula::operands > 2 && vector_registers < 32 ? 2
                                   : Formula::long_chain                          ? 4
                                                                                  : any_strip_vectors;

template <class Formula, bool Gradient>
RANVIER_INTERLEAVED void mixed_loss_rows(const AnyRows& given, const void* erased) {
  constexpr int vectors = mixed_loss_vectors<Formula>;
  constexpr int first = Gradient ? 2 : 1;
  constexpr int operands = first + Formula::operands;
  const LossParameters parameters = *static_cast<const LossParameters*>(erased);
  const bool stores = Gradient || parameters.stores;
  AnyRows rows = given;
  if (!stores) std::copy_n(given.operands.begin(), operands - 1, rows.operands.begin() + 1);
  CompensatedSum total;
  Vector sum = zero();
  Index terms = 0;
  for_each_mixed_strip<operands, vectors>(rows, [&](const auto& row, Strip<vectors> strip) RANVIER_INLINED {
    Vector in[operands][vectors];
    RANVIER_UNROLL
    for (int i = 1; i < operands; ++i) row.load(i, strip, in[i]);
    Vector values[vectors];
    RANVIER_UNROLL
    for (int v = 0; v < vectors; ++v) {
      LossOperands own{in[first][v], in[first + 1][v], zero(), zero(), splat(parameters.delta)};
      if constexpr (Formula::operands > 2) own.weight = in[first + 2][v];
      if constexpr (Formula::operands > 3) own.positive_weight = in[first + 3][v];
      values[v] =
          Gradient ? hn::Mul(Formula::slope(own), hn::Mul(in[1][v], splat(parameters.scale))) : Formula::loss(own);
    }
    if (stores) row.store(0, strip, values);
    if constexpr (Gradient) return;
    RANVIER_UNROLL
    for (int v = 0; v < vectors; v += 2) sum = hn::Add(sum, hn::Add(values[v], values[v + 1]));
    terms += vectors;
    if (HWY_LIKELY(terms < plain_terms)) return;
    total.add(sum);
    sum = zero();
    terms = 0;
  });
  total.add(sum);
  if constexpr (!Gradient) *parameters.total += sum_of_lanes(total.value());
}

template <class Formula, bool Gradient>
constexpr RowKernel loss_kernel() {
  RowKernel kernel{.run = pointwise_rows<Formula, Gradient>,
                   .mixed_multiple = Index{mixed_loss_vectors<Formula>} * lanes};
  // These are bound by arithmetic, and gain too little by converting in registers.
  constexpr bool slow =
      std::is_same_v<Formula, DivergenceFormula<true>> || (std::is_same_v<Formula, BinaryFormula> && !Gradient);
  if constexpr (has_mixed_loops && !slow) kernel.run_mixed = mixed_loss_rows<Formula, Gradient>;
  return kernel;
}

template <class Formula>
constexpr PointwiseLossKernel pointwise_kernel{loss_kernel<Formula, false>(), loss_kernel<Formula, true>()};

}  // namespace

constexpr PointwiseLossKernels pointwise_loss_table{
    pointwise_kernel<SquaredFormula>,         pointwise_kernel<AbsoluteFormula>,
    pointwise_kernel<HuberFormula>,           pointwise_kernel<BinaryFormula>,
    pointwise_kernel<BinaryLogitsFormula>,    pointwise_kernel<DivergenceFormula<false>>,
    pointwise_kernel<DivergenceFormula<true>>};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const PointwiseLossKernels& pointwise_loss_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, pointwise_loss_table); }
}  // namespace ranvier::detail::cpu
#endif
