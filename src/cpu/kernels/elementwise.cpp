// An element-wise kernel is a function object on vectors and a row in the table below. If it needs its op's options, it
// has a constructor that takes them.
#include "cpu/kernels/elementwise.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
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

/// Stores results, and asks early for the cache lines that hardware would ask for late.
template <int Inputs>
class ResultWriter {
 public:
  HWY_INLINE ResultWriter(const Rows& rows, const void* parameters) {
    const Strided<float>& result = rows.operands[0];
    streams_ = static_cast<const MapParameters*>(parameters)->streams &&
               reinterpret_cast<std::uintptr_t>(result.data) % cache_line_bytes == 0 &&
               (rows.rows == 1 || result.row_stride % line_floats == 0);
    // In place the line is being read anyway, and what follows may be another thread's.
    results_ahead_ = result.data == rows.operands[1].data ? 0 : results_ahead;
  }

  HWY_INLINE void store(const Partial& part, Vector value, float* const* at) const { part.store(value, at[0]); }
  HWY_INLINE void store(Whole whole, Vector value, float* const* at) const {
    if (lanes == 1) return whole.store(value, at[0]);
    if (HWY_UNLIKELY(streams_)) {
      RANVIER_UNROLL
      for (int i = 1; i <= Inputs; ++i) __builtin_prefetch(at[i] + inputs_ahead);
      hn::Stream(value, floats, at[0]);
    } else {
      __builtin_prefetch(at[0] + results_ahead_, 1);
      whole.store(value, at[0]);
    }
  }

 private:
  // In floats. The first gains 6 to 20% beyond L2, and the second covers the latency of memory.
  static constexpr Index results_ahead = 256;
  static constexpr Index inputs_ahead = 512;

  bool streams_;
  Index results_ahead_;
};

template <class Options>
HWY_INLINE const Options& options_in(const void* parameters) {
  return *static_cast<const Options*>(static_cast<const MapParameters*>(parameters)->options);
}

/// A backward op's options begin with its forward op's, so `Options` may be those.
template <class Options, class Function, int Inputs>
void map_rows(const Rows& rows, const void* parameters) {
  const Function function = [&]() HWY_ATTR {
    if constexpr (std::is_empty_v<Function>) {
      return Function{};
    } else {
      return Function(options_in<Options>(parameters));
    }
  }();
  const ResultWriter<Inputs> writer(rows, parameters);
  for_each_vector<1 + Inputs>(rows, [&](const auto& part, float* const* at) HWY_ATTR {
    if constexpr (Inputs == 1) {
      writer.store(part, function(part.load(at[1])), at);
    } else {
      writer.store(part, function(part.load(at[1]), part.load(at[2])), at);
    }
  });
}

template <int Inputs>
void gelu_rows(const Rows& rows, const void* parameters) {
  if (options_in<Gelu>(parameters).approximate == GeluApproximation::none) {
    map_rows<Gelu, activations::ExactGelu, Inputs>(rows, parameters);
  } else {
    map_rows<Gelu, activations::TanhGelu, Inputs>(rows, parameters);
  }
}

void constant_power_rows(const Rows& rows, const void* parameters) {
  if (arithmetic::SimplePow::takes(options_in<Pow>(parameters).exponent)) {
    map_rows<Pow, arithmetic::SimplePow, 1>(rows, parameters);
  } else {
    map_rows<Pow, arithmetic::Pow, 1>(rows, parameters);
  }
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
  for (int i = 0; i < Terms; ++i) weights[i] = splat((&options_in<float>(parameters))[i]);
  const ResultWriter<Terms> writer(rows, parameters);
  for_each_vector<1 + Terms>(rows, [&](const auto& part, float* const* at) HWY_ATTR {
    Vector sum = hn::Mul(weights[0], part.load(at[1]));
    RANVIER_UNROLL
    for (int i = 1; i < Terms; ++i) sum = hn::MulAdd(weights[i], part.load(at[1 + i]), sum);
    writer.store(part, sum, at);
  });
}

void prelu_backward_rows(const Rows& rows, const void* parameters) {
  const ResultWriter<0> writer(rows, parameters);
  for_each_vector<5>(rows, [&](const auto& part, float* const* at) HWY_ATTR {
    const Vector dy = part.load(at[2]);
    const Vector x = part.load(at[3]);
    const hn::Mask<Floats> positive = hn::Gt(x, zero());
    writer.store(part, hn::IfThenElse(positive, dy, hn::Mul(dy, part.load(at[4]))), at);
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
