// An element-wise kernel is a function object on vectors and a row in the table below. If it needs its op's options, it
// has a constructor that takes them.
#include "cpu/kernels/elementwise.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranvier/ops/activation.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/math.hpp>
#include <type_traits>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/elementwise.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/activation-inl.hpp"
#include "cpu/kernels/arithmetic-inl.hpp"
#include "cpu/kernels/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// Asks for the result's cache line before it is written, which hardware does not do far enough ahead. This distance
/// gains 6 to 20% beyond L2. In place the line is being read anyway, and what follows may be another thread's.
class ResultPrefetcher {
 public:
  HWY_INLINE explicit ResultPrefetcher(const Rows& rows)
      : ahead_(rows.operands[0].data == rows.operands[1].data ? 0 : 256) {}
  HWY_INLINE void operator()(const float* result) const {
    if (lanes >= 8) __builtin_prefetch(result + ahead_, 1);
  }

 private:
  Index ahead_;
};

/// A backward op's options begin with its forward op's, so `Options` may be those.
template <class Options, class Function, int Inputs>
void map_rows(const Rows& rows, const void* options) {
  const Function function = [&]() HWY_ATTR {
    if constexpr (std::is_empty_v<Function>) {
      return Function{};
    } else {
      return Function(*static_cast<const Options*>(options));
    }
  }();
  const ResultPrefetcher prefetch(rows);
  for_each_vector<1 + Inputs>(rows, [&](const auto& part, float* const* at) HWY_ATTR {
    prefetch(at[0]);
    if constexpr (Inputs == 1) {
      part.store(function(part.load(at[1])), at[0]);
    } else {
      part.store(function(part.load(at[1]), part.load(at[2])), at[0]);
    }
  });
}

template <int Inputs>
void gelu_rows(const Rows& rows, const void* options) {
  const bool exact = static_cast<const Gelu*>(options)->approximate == GeluApproximation::none;
  (exact ? map_rows<Gelu, activations::ExactGelu, Inputs> : map_rows<Gelu, activations::TanhGelu, Inputs>)(rows,
                                                                                                           options);
}

void constant_power_rows(const Rows& rows, const void* options) {
  const bool simple = arithmetic::SimplePow::takes(static_cast<const Pow*>(options)->exponent);
  (simple ? map_rows<Pow, arithmetic::SimplePow, 1> : map_rows<Pow, arithmetic::Pow, 1>)(rows, options);
}

struct ElementwiseEntry {
  std::string_view op;
  RowKernel kernel;
};

template <class Options, class Function, int Inputs = 1>
constexpr ElementwiseEntry mapped{Options::op_name, {map_rows<Options, Function, Inputs>, 1 + Inputs}};
template <class Options, auto Function, int Inputs = 1>
constexpr ElementwiseEntry plain = mapped<Options, arithmetic::Plain<Function>, Inputs>;
template <class Backward, class Forward, class Function>
constexpr ElementwiseEntry backward{Backward::op_name, {map_rows<Forward, Function, 2>, 3}};

constexpr ElementwiseEntry elementwise_entries[] = {
    plain<Add, arithmetic::add, 2>,
    plain<Subtract, arithmetic::subtract, 2>,
    plain<Multiply, arithmetic::multiply, 2>,
    plain<Divide, arithmetic::divide, 2>,
    plain<Minimum, arithmetic::minimum, 2>,
    plain<Maximum, arithmetic::maximum, 2>,
    mapped<Scale, arithmetic::Scale, 1>,
    mapped<Scale, arithmetic::Scale, 2>,

    mapped<Relu, activations::Relu>,
    backward<ReluBackward, Relu, activations::Relu>,
    mapped<LeakyRelu, activations::LeakyRelu>,
    backward<LeakyReluBackward, LeakyRelu, activations::LeakyRelu>,
    mapped<Prelu, activations::Prelu, 2>,
    mapped<Elu, activations::Elu>,
    backward<EluBackward, Elu, activations::Elu>,
    {Gelu::op_name, {gelu_rows<1>, 2}},
    {GeluBackward::op_name, {gelu_rows<2>, 3}},
    mapped<Sigmoid, activations::Sigmoid>,
    backward<SigmoidBackward, Sigmoid, activations::Sigmoid>,
    mapped<HardSigmoid, activations::HardSigmoid>,
    backward<HardSigmoidBackward, HardSigmoid, activations::HardSigmoid>,
    mapped<Swish, activations::Swish>,
    backward<SwishBackward, Swish, activations::Swish>,
    mapped<HardSwish, activations::HardSwish>,
    backward<HardSwishBackward, HardSwish, activations::HardSwish>,
    mapped<Mish, activations::Mish>,
    backward<MishBackward, Mish, activations::Mish>,
    mapped<Softplus, activations::Softplus>,
    backward<SoftplusBackward, Softplus, activations::Softplus>,
    mapped<Tanh, activations::Tanh>,
    backward<TanhBackward, Tanh, activations::Tanh>,
    mapped<Clip, activations::Clip>,
    backward<ClipBackward, Clip, activations::Clip>,

    plain<Exp, exponential>,
    plain<Log, logarithm>,
    plain<Sqrt, square_root>,
    plain<Rsqrt, inverse_square_root>,
    plain<Square, arithmetic::square>,
    plain<Abs, arithmetic::abs>,
    plain<Negate, arithmetic::negate>,
    plain<Sign, arithmetic::sign>,
    {Pow::op_name, {constant_power_rows, 2}},
    mapped<Pow, arithmetic::Pow, 2>,
    plain<Round, arithmetic::round>,
    plain<Floor, arithmetic::floor>,
    plain<Ceil, arithmetic::ceil>,
    plain<Sin, sinusoid<false>>,
    plain<Cos, sinusoid<true>>,
    plain<Erf, error_function>,
};

HWY_INLINE Vector rectified_sum(Vector a, Vector b) { return rectified(hn::Add(a, b)); }

template <int Terms>
void weighted_sum_rows(const Rows& rows, const void* parameters) {
  Vector weights[Terms];
  RANVIER_UNROLL
  for (int i = 0; i < Terms; ++i) weights[i] = splat(static_cast<const float*>(parameters)[i]);
  const ResultPrefetcher prefetch(rows);
  for_each_vector<1 + Terms>(rows, [&](const auto& part, float* const* at) HWY_ATTR {
    prefetch(at[0]);
    Vector sum = hn::Mul(weights[0], part.load(at[1]));
    RANVIER_UNROLL
    for (int i = 1; i < Terms; ++i) sum = hn::MulAdd(weights[i], part.load(at[1 + i]), sum);
    part.store(sum, at[0]);
  });
}

void prelu_backward_rows(const Rows& rows, const void* /*parameters*/) {
  const ResultPrefetcher prefetch(rows);
  for_each_vector<5>(rows, [&](const auto& part, float* const* at) HWY_ATTR {
    prefetch(at[0]);
    const Vector dy = part.load(at[2]);
    const Vector x = part.load(at[3]);
    const hn::Mask<Floats> positive = hn::Gt(x, zero());
    part.store(hn::IfThenElse(positive, dy, hn::Mul(dy, part.load(at[4]))), at[0]);
    part.store(hn::IfThenZeroElse(positive, hn::Mul(dy, x)), at[1]);
  });
}

/// The sum of `count` vectors that are `step` apart, in two chains.
template <class Part>
HWY_INLINE Vector sum_of_terms(const Part& part, const float* first, Index step, Index count) {
  Vector even = zero();
  Vector odd = count % 2 == 0 ? zero() : part.load(first + (count - 1) * step);
  for (Index i = 0; i + 1 < count; i += 2) {
    even = hn::Add(even, part.load(first + i * step));
    odd = hn::Add(odd, part.load(first + (i + 1) * step));
  }
  return hn::Add(even, odd);
}

void add_terms(const float* terms, Strided<double> sums, Index rows, Index columns) {
  if (sums.column_stride == 0) {
    const Partial tail(columns % lanes);
    for (Index r = 0; r < rows; ++r, terms += columns) {
      const Vector whole = sum_of_terms(Whole{}, terms, lanes, columns / lanes);
      const Vector rest = lanes > 1 ? tail.load(terms + columns / lanes * lanes) : zero();
      sums.data[r * sums.row_stride] += sum_of_lanes(hn::Add(whole, rest));
    }
  } else if (sums.row_stride == 0) {
    for (Index c = 0; c < columns; c += lanes) {
      const Index count = std::min<Index>(lanes, columns - c);
      HWY_ALIGN float totals[lanes];
      store(sum_of_terms(Partial(count), terms + c, columns, rows), totals);
      for (Index i = 0; i < count; ++i) sums.data[(c + i) * sums.column_stride] += totals[i];
    }
  } else {
    for (Index r = 0; r < rows; ++r) {
      for (Index c = 0; c < columns; ++c) sums.data[r * sums.row_stride + c * sums.column_stride] += *terms++;
    }
  }
}

}  // namespace

const RowKernel* find_kernel(std::string_view op, int inputs) {
  for (const ElementwiseEntry& candidate : elementwise_entries) {
    if (candidate.kernel.operands == 1 + inputs && candidate.op == op) return &candidate.kernel;
  }
  return nullptr;
}

constexpr ElementwiseKernels elementwise_table{
    .add_relu = plain<Add, rectified_sum, 2>.kernel,
    .weighted_sums =
        {{{weighted_sum_rows<1>, 2}, {weighted_sum_rows<2>, 3}, {weighted_sum_rows<3>, 4}, {weighted_sum_rows<4>, 5}}},
    .prelu_backward = {.run = prelu_backward_rows, .operands = 5, .written = 2},
    .add_terms = add_terms,
};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {

const RowKernel* find_elementwise_kernel(Isa isa, std::string_view op, int inputs) {
  return (RANVIER_FOR_ISA(isa, find_kernel))(op, inputs);
}

const ElementwiseKernels& elementwise_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, elementwise_table); }

}  // namespace ranvier::detail::cpu
#endif
