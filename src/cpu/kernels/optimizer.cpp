#include "cpu/kernels/optimizer.hpp"

#include <algorithm>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/optimizer.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/rows-inl.hpp"
#include "cpu/kernels/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector blended(Blend blend, Vector average, Vector g) {
  return hn::MulAdd(splat(blend.kept), average, hn::Mul(splat(blend.taken), g));
}

HWY_INLINE Vector blended_square(Blend blend, Vector square, Vector g) {
  return hn::MulAdd(hn::Mul(splat(blend.taken), g), g, hn::Mul(splat(blend.kept), square));
}

HWY_INLINE Vector over_root(const StepFactors& factors, Vector value, Vector square) {
  return hn::Div(value, hn::MulAdd(hn::Sqrt(square), splat(factors.root_scale), splat(factors.epsilon)));
}

// A rule updates its states, which are those that are present, and returns the direction of the step.

template <bool HasVelocity>
struct SgdRule {
  static constexpr int states = HasVelocity ? 1 : 0;
  HWY_INLINE static Vector direction(const StepFactors& factors, Vector g, Vector* state) {
    if constexpr (!HasVelocity) return g;
    state[0] = blended({factors.momentum, factors.undampened}, state[0], g);
    return factors.nesterov ? hn::MulAdd(splat(factors.momentum), state[0], g) : state[0];
  }
};

template <bool Amsgrad>
struct AdamRule {
  static constexpr int states = Amsgrad ? 3 : 2;
  HWY_INLINE static Vector direction(const StepFactors& factors, Vector g, Vector* state) {
    state[0] = blended(factors.average, state[0], g);
    state[1] = blended_square(factors.square, state[1], g);
    if constexpr (Amsgrad) {
      state[2] = hn::IfThenElse(hn::Or(hn::Gt(state[1], state[2]), hn::IsNaN(state[1])), state[1], state[2]);
    }
    return over_root(factors, state[0], state[states - 1]);
  }
};

template <bool HasVelocity, bool Centered>
struct RmsPropRule {
  static constexpr int states = 1 + (HasVelocity ? 1 : 0) + (Centered ? 1 : 0);
  HWY_INLINE static Vector direction(const StepFactors& factors, Vector g, Vector* state) {
    Vector square = state[0] = blended_square(factors.square, state[0], g);
    if constexpr (Centered) {
      const Vector average = state[states - 1] = blended(factors.average, state[states - 1], g);
      square = rectified(hn::NegMulAdd(average, average, square));
    }
    const Vector step = over_root(factors, g, square);
    if constexpr (HasVelocity) return state[1] = hn::MulAdd(splat(factors.momentum), state[1], step);
    return step;
  }
};

/// Adagrad is RMSProp whose square keeps all and takes all.
using AdagradRule = RmsPropRule<false, false>;

template <class Rule>
HWY_FLATTEN void step_rows(const Rows& rows, const void* parameters) {
  const StepFactors factors = *static_cast<const StepFactors*>(parameters);
  for_each_vector<Rule::states + 2>(rows, [&](const auto& part, float* const* at) HWY_ATTR {
    const Vector parameter = part.load(at[0]);
    Vector g = hn::Mul(splat(factors.sign), part.load(at[Rule::states + 1]));
    // Without the test, an infinite parameter would become NaN.
    if (factors.decay != 0) g = hn::MulAdd(splat(factors.decay), parameter, g);
    Vector state[most_states];
    RANVIER_UNROLL
    for (int i = 0; i < Rule::states; ++i) state[i] = part.load(at[1 + i]);
    const Vector direction = Rule::direction(factors, g, state);
    RANVIER_UNROLL
    for (int i = 0; i < Rule::states; ++i) part.store(state[i], at[1 + i]);
    part.store(hn::NegMulAdd(splat(factors.rate), direction, hn::Mul(splat(factors.shrink), parameter)), at[0]);
  });
}

template <class Rule>
constexpr RowKernel step_kernel{
    .run = step_rows<Rule>, .operands = Rule::states + 2, .written = Rule::states + 1, .updates = true};

constexpr auto step_kernels() {
  decltype(OptimizerKernels::steps) table{};
  auto& [of_sgd, of_adam, of_rmsprop, of_adagrad] = table;
  of_sgd[0b0] = step_kernel<SgdRule<false>>;
  of_sgd[0b1] = step_kernel<SgdRule<true>>;
  of_adam[0b011] = step_kernel<AdamRule<false>>;
  of_adam[0b111] = step_kernel<AdamRule<true>>;
  of_rmsprop[0b001] = step_kernel<RmsPropRule<false, false>>;
  of_rmsprop[0b011] = step_kernel<RmsPropRule<true, false>>;
  of_rmsprop[0b101] = step_kernel<RmsPropRule<false, true>>;
  of_rmsprop[0b111] = step_kernel<RmsPropRule<true, true>>;
  of_adagrad[0b1] = step_kernel<AdagradRule>;
  return table;
}

/// A page, at whose end the hardware stops fetching. A norm has only the one stream, which would then leave memory
/// idle.
constexpr Index norm_lookahead = 1024;

enum class NormOrder { one, two, infinity };

/// Adds a magnitude to a total, or joins two totals. A NaN stays in either.
template <NormOrder Order, class Wide>
HWY_INLINE Wide joined_norms(Wide total, Wide term) {
  if constexpr (Order != NormOrder::infinity) return hn::Add(total, term);
  return hn::IfThenElse(hn::Or(hn::Gt(term, total), hn::IsNaN(term)), term, total);
}

/// In double precision, no square overflows and no sum is too long.
template <NormOrder Order>
HWY_FLATTEN void add_to_norm(const Rows& rows, const void* parameters) {
  using WideTag = hn::ScalableTag<double>;
  using Wide = hn::Vec<WideTag>;
  constexpr Index width = hn::MaxLanes(WideTag());
  constexpr Index strip = strip_vectors * width;
  Wide totals[strip_vectors];
  RANVIER_UNROLL
  for (Wide& total : totals) total = hn::Zero(WideTag());
  const auto add_strip = [&](const float* from) HWY_ATTR {
    RANVIER_UNROLL
    for (int v = 0; v < strip_vectors; ++v) {
      const Wide x = hn::PromoteTo(WideTag(), hn::LoadU(hn::Rebind<float, WideTag>(), from + v * width));
      totals[v] = Order == NormOrder::two ? hn::MulAdd(x, x, totals[v]) : joined_norms<Order>(totals[v], hn::Abs(x));
    }
  };
  for (Index r = 0; r < rows.rows; ++r) {
    const float* row = rows.operands[0].data + r * rows.operands[0].row_stride;
    Index at = 0;
    for (; at + strip <= rows.columns; at += strip) {
      RANVIER_UNROLL
      for (Index line = 0; line < strip; line += line_floats) {
        __builtin_prefetch(row + at + line + norm_lookahead, 0, 2);
      }
      add_strip(row + at);
    }
    if (at == rows.columns) continue;
    float rest[strip] = {};
    std::copy(row + at, row + rows.columns, rest);
    add_strip(rest);
  }
  RANVIER_UNROLL
  for (int v = 1; v < strip_vectors; ++v) totals[0] = joined_norms<Order>(totals[0], totals[v]);
  double parts[width];
  hn::StoreU(totals[0], WideTag(), parts);
  double& result = *static_cast<const NormTotal*>(parameters)->value;
  for (const double part : parts) result = Order == NormOrder::infinity ? larger_norm(result, part) : result + part;
}

HWY_FLATTEN void rescale_rows(const Rows& rows, const void* parameters) {
  // A factor that no float can hold is applied in two parts.
  const double factor = *static_cast<const double*>(parameters);
  const double coarse = factor < 0x1p-64 ? 0x1p-64 : 1;
  const Vector first = splat(static_cast<float>(coarse));
  const Vector second = splat(static_cast<float>(factor / coarse));
  for_each_vector<1>(rows, [&](const auto& part, float* const* at) HWY_ATTR {
    __builtin_prefetch(at[0] + norm_lookahead, 0, 2);
    part.store(hn::Mul(hn::Mul(part.load(at[0]), first), second), at[0]);
  });
}

HWY_FLATTEN void sum_gradient_rows(const float* rows, const Index* offsets, Index count, Index columns, float* total) {
  for_each_strip({0, columns}, [&](const auto strip) HWY_ATTR {
    Sums<Vector> sums[decltype(strip)::vectors];
    sum_down(count, sums, [&](Index i, Terms* terms) HWY_ATTR {
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) terms[v] = {strip.load(rows + offsets[i], v), zero()};
    });
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) strip.store(sums[v].of_a, total, v);
  });
}

}  // namespace

constexpr OptimizerKernels optimizer_table{
    .steps = step_kernels(),
    .sum_magnitudes = {.run = add_to_norm<NormOrder::one>, .operands = 1, .written = 0},
    .sum_squares = {.run = add_to_norm<NormOrder::two>, .operands = 1, .written = 0},
    .largest_magnitude = {.run = add_to_norm<NormOrder::infinity>, .operands = 1, .written = 0},
    .rescale = {.run = rescale_rows, .operands = 1, .written = 1, .updates = true},
    .sum_rows = sum_gradient_rows};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const OptimizerKernels& optimizer_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, optimizer_table); }
}  // namespace ranvier::detail::cpu
#endif
