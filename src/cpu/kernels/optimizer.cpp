#include "cpu/kernels/optimizer.hpp"

#include <algorithm>
#include <tuple>
#include <type_traits>
#include <utility>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/optimizer.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/doubles-inl.hpp"
#include "cpu/kernels/interleave-inl.hpp"
#include "cpu/kernels/mixed_rows-inl.hpp"
#include "cpu/kernels/rows-inl.hpp"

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
  return quotient_of(value, hn::MulAdd(hn::Sqrt(square), splat(factors.root_scale), splat(factors.epsilon)));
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

/// Turns gradients into g.
template <int Vectors>
HWY_INLINE void add_decay(const StepFactors& factors, const Vector* parameters, Vector (&gradients)[Vectors]) {
  RANVIER_UNROLL
  for (Vector& g : gradients) g = hn::Mul(splat(factors.sign), g);
  // Without the test, an infinite parameter would become NaN.
  if (factors.decay == 0) return;
  RANVIER_UNROLL
  for (int v = 0; v < Vectors; ++v) gradients[v] = hn::MulAdd(splat(factors.decay), parameters[v], gradients[v]);
}

/// Updates the parameter and the states that follow it.
template <class Rule>
HWY_INLINE void take_step(const StepFactors& factors, Vector g, Vector* values) {
  const Vector direction = Rule::direction(factors, g, values + 1);
  values[0] = hn::NegMulAdd(splat(factors.rate), direction, hn::Mul(splat(factors.shrink), values[0]));
}

template <class Rule>
HWY_FLATTEN void step_rows(const Rows& rows, const void* parameters) {
  const StepFactors factors = static_cast<const StepParameters*>(parameters)->factors;
  for_each_vector<Rule::states + 2>(rows, [&](const auto& part, float* const* at) HWY_ATTR {
    Vector values[1 + most_states];
    RANVIER_UNROLL
    for (int i = 0; i <= Rule::states; ++i) values[i] = part.load(at[i]);
    Vector g[] = {part.load(at[Rule::states + 1])};
    add_decay(factors, values, g);
    take_step<Rule>(factors, g[0], values);
    RANVIER_UNROLL
    for (int i = Rule::states; i >= 0; --i) part.store(values[i], at[i]);
  });
}

/// Adds random bits below the last one that is kept, and cuts them off again. Storing the result rounds nothing.
template <int Dropped>
HWY_INLINE Vector dithered(Vector value, Vector random) {
  const auto noise = hn::ShiftRight<32 - Dropped>(hn::BitCast(narrow::words, random));
  const auto bits = hn::And(hn::Add(hn::BitCast(narrow::words, value), noise), narrow::word(~0U << Dropped));
  return hn::IfThenElse(hn::Eq(value, value), hn::BitCast(floats, bits), value);
}

template <int Vectors>
HWY_INLINE void round_stochastically(Vector (&values)[Vectors], const Vector (&random)[Vectors], DType dtype) {
  if (dtype == DType::bf16) {
    RANVIER_UNROLL
    for (int v = 0; v < Vectors; ++v) values[v] = dithered<16>(values[v], random[v]);
  } else if (dtype == DType::f16) {
    RANVIER_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      // Denormals are as far apart as the least normal numbers, among which they are rounded.
      const Vector size = hn::Abs(values[v]);
      const Vector lift = hn::IfThenElseZero(hn::Lt(size, splat(0x1p-14F)), splat(0x1p-14F));
      values[v] = hn::CopySignToAbs(hn::Sub(dithered<13>(hn::Add(size, lift), random[v]), lift), values[v]);
    }
  }
}

template <class Rule, int Vectors>
HWY_INLINE void step_strip(const StepFactors& factors, const Vector (&gradients)[Vectors],
                           Vector (&values)[1 + Rule::states][Vectors]) {
  RANVIER_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    Vector own[1 + most_states];
    RANVIER_UNROLL
    for (int i = 0; i <= Rule::states; ++i) own[i] = values[i][v];
    take_step<Rule>(factors, gradients[v], own);
    RANVIER_UNROLL
    for (int i = 0; i <= Rule::states; ++i) values[i][v] = own[i];
  }
}

/// The loop for mixed types is mostly loads and stores, so rules with as many states share it.
template <class... Rules>
struct MixedSteps {
  static constexpr int written = 1 + std::max({Rules::states...});

  template <class Rule>
  static void run(const AnyRows& rows, const void* parameters) {
    run_rule(rows, *static_cast<const StepParameters*>(parameters), {std::is_same_v<Rule, Rules>...});
  }

  HWY_NOINLINE RANVIER_INTERLEAVED static void run_rule(const AnyRows& rows, const StepParameters& given,
                                                        std::array<bool, sizeof...(Rules)> chosen) {
    // The gradient is put in one place, and the copy or the random bits after it.
    const StepParameters step = given;
    std::array<AnyMatrix, max_operands> operands = rows.operands;
    if (step.copies) std::swap(operands[written], operands[written + 1]);
    const Index columns = rows.columns;
    for (Index r = 0; r < rows.rows; ++r) {
      const MixedRow<written + 2> row(operands.data(), r, rows.mode);
      for_each_any_strip<lanes >= 8 ? any_strip_vectors : 1>(columns, [&](const auto strip) RANVIER_INLINED {
        constexpr int vectors = decltype(strip)::vectors;
        Vector values[written][vectors];
        Vector gradients[vectors];
        RANVIER_UNROLL
        for (int i = 0; i < written; ++i) row.load_along(i, strip, values[i]);
        row.load(written, strip, gradients);
        add_decay(step.factors, values[0], gradients);
        std::size_t rule = 0;
        static_cast<void>(((chosen[rule++] && (step_strip<Rules>(step.factors, gradients, values), true)) || ...));
        if (step.copies) row.store(written + 1, strip, values[0]);
        if (step.stochastic[0] != DType::none) {
          Vector random[vectors];
          row.load_along(written + 1, strip, random);
          RANVIER_UNROLL
          for (int i = 0; i < written; ++i) round_stochastically(values[i], random, step.stochastic[i]);
        }
        // The parameter waits longest for its root and its division.
        RANVIER_UNROLL
        for (int i = written - 1; i >= 0; --i) row.store_back(i, strip, values[i]);
      });
    }
  }
};

using MixedStepsByStates = std::tuple<MixedSteps<SgdRule<false>>, MixedSteps<SgdRule<true>, AdagradRule>,
                                      MixedSteps<AdamRule<false>, RmsPropRule<true, false>, RmsPropRule<false, true>>,
                                      MixedSteps<AdamRule<true>, RmsPropRule<true, true>>>;

template <class Rule>
constexpr RowKernel step_kernel{
    .run = step_rows<Rule>,
    .operands = Rule::states + 2,
    .written = Rule::states + 1,
    .updates = true,
    .run_mixed = std::tuple_element_t<Rule::states, MixedStepsByStates>::template run<Rule>};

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
constexpr Index norm_lines_ahead = 64;

enum class NormOrder { one, two, infinity };

/// Adds a magnitude to a total, or joins two totals. A NaN stays in either.
template <NormOrder Order, class Wide>
HWY_INLINE Wide joined_norms(Wide total, Wide term) {
  if constexpr (Order != NormOrder::infinity) return hn::Add(total, term);
  return hn::IfThenElse(hn::Or(hn::Gt(term, total), hn::IsNaN(term)), term, total);
}

/// In double precision, no square overflows and no sum is too long.
template <NormOrder Order>
HWY_FLATTEN void add_to_norm(const AnyRows& rows, const void* parameters) {
  constexpr int halves = lanes / double_lanes;
  DoubleVector totals[halves * any_strip_vectors];
  RANVIER_UNROLL
  for (DoubleVector& total : totals) total = hn::Zero(Doubles());
  const auto add = [&](DoubleVector& total, DoubleVector x) RANVIER_INLINED {
    total = Order == NormOrder::two ? hn::MulAdd(x, x, total) : joined_norms<Order>(total, hn::Abs(x));
  };
  for (Index r = 0; r < rows.rows; ++r) {
    const AnyFloats row = rows.operands[0].from(r, 0).data;
    for_each_any_strip(rows.columns, [&](const auto strip) RANVIER_INLINED {
      Vector values[decltype(strip)::vectors];
      in_own_type(row, [&]<class T>(T* typed) RANVIER_INLINED {
        RANVIER_UNROLL
        for (Index at = 0; at < Index{strip.vectors} * lanes; at += line_elements<T>) {
          __builtin_prefetch(typed + strip.offset + at + norm_lines_ahead * line_elements<T>, 0, 2);
        }
        load_strip(strip, typed, values);
      });
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) {
        add(totals[halves * v], promoted_half<0>(Doubles(), values[v]));
        if constexpr (halves > 1) add(totals[halves * v + 1], promoted_half<1>(Doubles(), values[v]));
      }
    });
  }
  RANVIER_UNROLL
  for (int v = 1; v < halves * any_strip_vectors; ++v) totals[0] = joined_norms<Order>(totals[0], totals[v]);
  double parts[double_lanes];
  hn::StoreU(totals[0], Doubles(), parts);
  double& result = *static_cast<const NormTotal*>(parameters)->value;
  for (const double part : parts) result = Order == NormOrder::infinity ? larger_norm(result, part) : result + part;
}

HWY_FLATTEN void rescale_rows(const AnyRows& rows, const void* parameters) {
  // A factor that no float can hold is applied in two parts.
  const double factor = *static_cast<const double*>(parameters);
  const double coarse = factor < 0x1p-64 ? 0x1p-64 : 1;
  const Vector first = splat(static_cast<float>(coarse));
  const Vector second = splat(static_cast<float>(factor / coarse));
  for (Index r = 0; r < rows.rows; ++r) {
    const MixedRow<1> row(rows.operands.data(), r, StoreMode::prefetched);
    for_each_any_strip(rows.columns, [&](const auto strip) RANVIER_INLINED {
      Vector values[decltype(strip)::vectors];
      row.load_along(0, strip, values);
      RANVIER_UNROLL
      for (Vector& value : values) value = hn::Mul(hn::Mul(value, first), second);
      row.store_back(0, strip, values);
    });
  }
}

HWY_FLATTEN void sum_gradient_rows(AnyFloats rows, const Index* offsets, Index count, Index columns, float* total) {
  for_each_any_strip<strip_vectors>(columns, [&](const auto strip) RANVIER_INLINED {
    Sums<Vector> sums[decltype(strip)::vectors];
    sum_down(count, sums, [&](Index i, Terms* terms) RANVIER_INLINED {
      Vector values[decltype(strip)::vectors];
      load_strip(strip, rows + offsets[i], values);
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) terms[v] = {values[v], zero()};
    });
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) strip.store(sums[v].of_a, total, v);
  });
}

}  // namespace

constexpr OptimizerKernels optimizer_table{
    .steps = step_kernels(),
    .sum_magnitudes = {.operands = 1, .written = 0, .run_mixed = add_to_norm<NormOrder::one>},
    .sum_squares = {.operands = 1, .written = 0, .run_mixed = add_to_norm<NormOrder::two>},
    .largest_magnitude = {.operands = 1, .written = 0, .run_mixed = add_to_norm<NormOrder::infinity>},
    .rescale = {.operands = 1, .written = 1, .updates = true, .run_mixed = rescale_rows},
    .sum_rows = sum_gradient_rows};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const OptimizerKernels& optimizer_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, optimizer_table); }
}  // namespace ranvier::detail::cpu
#endif
