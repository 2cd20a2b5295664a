#include "cpu/kernels/pointwise_loss.hpp"

#include <limits>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/pointwise_loss.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/math-inl.hpp"
#include "cpu/kernels/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// weight · value, where 0 · ∞ is 0.
HWY_INLINE Vector weighted_term(Vector weight, Vector value) {
  const hn::Mask<Floats> infinite = hn::Eq(hn::Abs(value), splat(std::numeric_limits<float>::infinity()));
  return hn::IfThenZeroElse(hn::And(hn::Eq(weight, zero()), infinite), hn::Mul(weight, value));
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
  HWY_INLINE static Vector loss(const LossOperands& in) { return hn::Mul(hn::Sub(in.x, in.t), hn::Sub(in.x, in.t)); }
  HWY_INLINE static Vector slope(const LossOperands& in) { return hn::Mul(splat(2), hn::Sub(in.x, in.t)); }
};

struct AbsoluteFormula {
  static constexpr int operands = 2;
  HWY_INLINE static Vector loss(const LossOperands& in) { return hn::Abs(hn::Sub(in.x, in.t)); }
  HWY_INLINE static Vector slope(const LossOperands& in) {
    const Vector difference = hn::Sub(in.x, in.t);
    return hn::IfThenElse(hn::Gt(hn::Abs(difference), zero()), hn::CopySignToAbs(splat(1), difference), difference);
  }
};

struct HuberFormula {
  static constexpr int operands = 2;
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
  HWY_INLINE static Vector loss(const LossOperands& in) {
    const Vector rest = hn::Sub(splat(1), in.t);
    const Vector of_positive = at_least(logarithm(in.x), splat(least_logarithm));
    const Vector of_negative = at_least(log_one_plus(hn::Neg(in.x)), splat(least_logarithm));
    const Vector loss = hn::NegMulAdd(in.t, of_positive, hn::NegMulAdd(rest, of_negative, zero()));
    // An input out of range has already made a logarithm NaN.
    return hn::IfThenElse(hn::Lt(hn::Min(in.t, rest), zero()), splat(std::numeric_limits<float>::quiet_NaN()),
                          hn::Mul(in.weight, loss));
  }
  HWY_INLINE static Vector slope(const LossOperands& in) {
    const Vector variance = at_least(hn::Mul(in.x, hn::Sub(splat(1), in.x)), splat(least_binary_variance));
    return hn::Mul(in.weight, hn::Div(hn::Sub(in.x, in.t), variance));
  }
};

/// Both terms are made from e^−|x|, and neither is a difference of large numbers.
struct BinaryLogitsFormula {
  static constexpr int operands = 4;
  HWY_INLINE static Vector loss(const LossOperands& in) {
    const Vector negative = hn::Sub(splat(1), in.t);
    const Vector positive = hn::Mul(in.positive_weight, in.t);
    const Vector linear = weighted_term(hn::IfThenElse(hn::Lt(in.x, zero()), positive, negative), hn::Abs(in.x));
    return weighted_term(in.weight,
                         hn::MulAdd(hn::Add(negative, positive), softplus(negative_magnitude(in.x)), linear));
  }
  HWY_INLINE static Vector slope(const LossOperands& in) {
    const Vector negative = hn::Sub(splat(1), in.t);
    const Vector positive = hn::Mul(in.positive_weight, in.t);
    const Vector e = bounded_exponential(negative_magnitude(in.x));
    const Vector top =
        hn::IfThenElse(hn::Lt(in.x, zero()), hn::MulSub(negative, e, positive), hn::NegMulAdd(positive, e, negative));
    return hn::Mul(in.weight, hn::Div(top, hn::Add(e, splat(1))));
  }
};

template <bool OfLogs>
struct DivergenceFormula {
  static constexpr int operands = 2;
  HWY_INLINE static Vector loss(const LossOperands& in) {
    const Vector p = OfLogs ? exponential(in.t) : in.t;
    const Vector log_p = hn::IfThenZeroElse(hn::Eq(p, zero()), OfLogs ? in.t : logarithm(in.t));
    return weighted_term(p, hn::Sub(log_p, in.x));
  }
  HWY_INLINE static Vector slope(const LossOperands& in) { return hn::Neg(OfLogs ? exponential(in.t) : in.t); }
};

/// The loop of every loss and gradient. An operand that repeats along a row is read from a vector on the stack, with a
/// step of 0.
template <class Formula, bool Gradient>
HWY_FLATTEN void pointwise_rows(const Rows& rows, const void* erased) {
  const LossParameters parameters = *static_cast<const LossParameters*>(erased);
  constexpr int first = Gradient ? 1 : 0;
  constexpr int read = first + Formula::operands;
  const bool stores = Gradient || parameters.stores;
  const Index columns = rows.columns;
  const Vector delta = splat(parameters.delta);
  HWY_ALIGN float repeated[read][lanes];
  CompensatedSum total;
  for (Index r = 0; r < rows.rows; ++r) {
    float* const results = rows.operands[0].data + r * rows.operands[0].row_stride;
    const float* at[read];
    Index steps[read];
    RANVIER_UNROLL
    for (int i = 0; i < read; ++i) {
      const Strided<float>& operand = rows.operands[stores ? i + 1 : i];
      at[i] = operand.data + r * operand.row_stride;
      steps[i] = lanes * operand.column_stride;
      if (steps[i] != 0) continue;
      store(splat(*at[i]), repeated[i]);
      at[i] = repeated[i];
    }
    const auto result_at = [&](const auto& part, Index column) HWY_ATTR {
      LossOperands in{part.load(at[first]), part.load(at[first + 1]), zero(), zero(), delta};
      if constexpr (Formula::operands > 2) in.weight = part.load(at[first + 2]);
      if constexpr (Formula::operands > 3) in.positive_weight = part.load(at[first + 3]);
      const Vector result = Gradient ? hn::Mul(Formula::slope(in), hn::Mul(part.load(at[0]), splat(parameters.scale)))
                                     : Formula::loss(in);
      if (stores) part.store(result, results + column);
      return result;
    };
    for (Index column = 0; column < columns;) {
      const Index end = Gradient ? columns : HWY_MIN(columns, column + plain_terms * lanes);
      Vector sum = zero();
      for (; column + lanes <= end; column += lanes) {
        sum = hn::Add(sum, result_at(Whole(), column));
        RANVIER_UNROLL
        for (int i = 0; i < read; ++i) at[i] += steps[i];
      }
      if (lanes > 1 && column < end) {
        const TailStrip tail(column, end);
        sum = hn::Add(sum, tail.padded(result_at(tail.partial, column), zero()));
        column = end;
      }
      total.add(sum);
    }
  }
  if constexpr (!Gradient) *parameters.total += sum_of_lanes(total.value());
}

template <class Formula>
constexpr PointwiseLossKernel pointwise_kernel{pointwise_rows<Formula, false>, pointwise_rows<Formula, true>};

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
