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
#include "cpu/kernels/interleave-inl.hpp"
#include "cpu/kernels/rows-inl.hpp"
#include "cpu/kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// How many floats ahead to prefetch results, which gains 6 to 20% beyond L2.
constexpr Index results_ahead = 256;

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
  HWY_INLINE void store(InterleavedStrip strip, const Vector (&values)[interleaved_vectors], float* const* rows) const {
    if (streams_) {
      RANVIER_UNROLL
      for (int i = 1; i <= Inputs; ++i) prefetch_strip(strip, rows[i] + inputs_ahead);
    } else {
      prefetch_strip(strip, rows[0] + results_ahead_);
    }
    store_strip(strip, values, rows[0], streams_ ? StoreMode::streamed : StoreMode::plain);
  }

 private:
  bool streams_;
  Index results_ahead_;
};

template <class Options>
HWY_INLINE const Options& options_in(const void* parameters) {
  return *static_cast<const Options*>(static_cast<const MapParameters*>(parameters)->options);
}

/// A backward op's options begin with its forward op's, so `Options` may be those.
template <class Options, class Function>
HWY_INLINE Function function_for(const void* parameters) {
  if constexpr (std::is_empty_v<Function>) {
    return Function{};
  } else {
    return Function(options_in<Options>(parameters));
  }
}

template <class Options, class Function, int Inputs>
HWY_NOINLINE void map_rows(const Rows& rows, const void* parameters) {
  const auto function = function_for<Options, Function>(parameters);
  const ResultWriter<Inputs> writer(rows, parameters);
  for_each_vector<1 + Inputs>(rows, [&](const auto& part, float* const* at) HWY_ATTR {
    if constexpr (Inputs == 1) {
      writer.store(part, function(part.load(at[1])), at);
    } else {
      writer.store(part, function(part.load(at[1]), part.load(at[2])), at);
    }
  });
}

/// For a function with a long chain of instructions. The columns that do not fill a strip are left to `map_rows`.
template <class Options, class Function, int Inputs>
RANVIER_INTERLEAVED void map_interleaved_rows(const Rows& given, const void* parameters) {
  Rows rows = given;
  const bool repeats = rows.operands[1].column_stride == 0 || rows.operands[Inputs].column_stride == 0;
  const Index whole = interleaved_vectors == 1 || repeats ? 0 : rows.columns / interleaved_floats * interleaved_floats;
  const auto function = function_for<Options, Function>(parameters);
  const ResultWriter<Inputs> writer(rows, parameters);
  for (Index r = 0; r < rows.rows && whole > 0; ++r) {
    float* at[1 + Inputs];
    RANVIER_UNROLL
    for (int i = 0; i <= Inputs; ++i) at[i] = rows.operands[i].data + r * rows.operands[i].row_stride;
    for (InterleavedStrip strip{0}; strip.offset < whole; strip.offset += interleaved_floats) {
      Vector values[interleaved_vectors];
      RANVIER_UNROLL
      for (int v = 0; v < interleaved_vectors; ++v) {
        if constexpr (Inputs == 1) {
          values[v] = function(strip.load(at[1], v));
        } else {
          values[v] = function(strip.load(at[1], v), strip.load(at[2], v));
        }
      }
      writer.store(strip, values, at);
    }
  }
  if (whole == rows.columns) return;
  rows.columns -= whole;
  for (int i = 0; i <= Inputs; ++i) rows.operands[i].data += whole;
  map_rows<Options, Function, Inputs>(rows, parameters);
}

template <int Inputs>
void gelu_rows(const Rows& rows, const void* parameters) {
  if (options_in<Gelu>(parameters).approximate == GeluApproximation::none) {
    map_interleaved_rows<Gelu, activations::ExactGelu, Inputs>(rows, parameters);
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
template <class Options, class Function>
constexpr ElementwiseEntry interleaved{Options::op_name, {map_interleaved_rows<Options, Function, 1>, 2}};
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
    interleaved<Swish, activations::Swish>,
    backward<SwishBackward, Swish, activations::Swish>,
    mapped<HardSwish, activations::HardSwish>,
    backward<HardSwishBackward, HardSwish, activations::HardSwish>,
    mapped<Mish, activations::Mish>,
    backward<MishBackward, Mish, activations::Mish>,
    interleaved<Softplus, activations::Softplus>,
    backward<SoftplusBackward, Softplus, activations::Softplus>,
    interleaved<Tanh, activations::Tanh>,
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
    interleaved<Erf, arithmetic::Plain<error_function>>,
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

/// One row of PReLU's backward pass.
class PreluRow {
 public:
  HWY_INLINE PreluRow(const Rows& rows, Index r, bool streams) {
    RANVIER_UNROLL
    for (int i = 0; i < 4; ++i) at_[i] = rows.operands[i].data + r * rows.operands[i].row_stride;
    const bool aligned = reinterpret_cast<std::uintptr_t>(at_[0]) % cache_line_bytes == 0;
    streamed_ = can_stream && streams && aligned ? rows.columns & -Index{line_floats} : 0;
  }
  HWY_INLINE const float* weights() const { return at_[3]; }

  /// Writes a vector of dx, and returns `sum` plus its terms of the weight's gradient.
  template <class Part>
  HWY_INLINE Vector step(const Part& part, Index c, Vector weight, Vector sum) const {
    const Vector dy = part.load(at_[1] + c);
    const Vector x = part.load(at_[2] + c);
    const Vector dx = activations::if_positive(x, dy, hn::Mul(dy, weight));
    if (HWY_UNLIKELY(c < streamed_)) {
      __builtin_prefetch(at_[1] + c + inputs_ahead);
      __builtin_prefetch(at_[2] + c + inputs_ahead);
      hn::Stream(dx, floats, at_[0] + c);
    } else {
      __builtin_prefetch(at_[0] + c + results_ahead, 1);
      part.store(dx, at_[0] + c);
    }
    return activations::if_positive(x, sum, hn::MulAdd(dy, x, sum));
  }

 private:
  float* at_[4];
  /// How many columns are written around the caches.
  Index streamed_;
};

void prelu_backward_rows(const Rows& given, Strided<double> sums, bool streams) {
  const Rows rows = given;
  if (sums.column_stride == 0) {
    for (Index r = 0; r < rows.rows; ++r) {
      const PreluRow row(rows, r, streams);
      const Vector weight = splat(*row.weights());
      Vector sum = zero();
      for_each_vector(rows.columns, [&](Index c, const auto& part) HWY_ATTR { sum = row.step(part, c, weight, sum); });
      sums.data[r * sums.row_stride] += sum_of_lanes(sum);
    }
    return;
  }
  // As many terms as a lane adds up along the longest row of the widest vectors.
  const Index band = sums.row_stride == 0 ? most_prelu_columns / line_floats : 1;
  HWY_ALIGN float totals[most_prelu_columns];
  for (Index first = 0; first < rows.rows; first += band) {
    for (Index c = 0; c < rows.columns; c += lanes) store(zero(), totals + c);
    for (Index r = first; r < std::min(first + band, rows.rows); ++r) {
      const PreluRow row(rows, r, streams);
      for_each_vector(rows.columns, [&](Index c, const auto& part) HWY_ATTR {
        store(row.step(part, c, part.load(row.weights() + c), load(totals + c)), totals + c);
      });
    }
    for (Index c = 0; c < rows.columns; ++c) sums.data[first * sums.row_stride + c * sums.column_stride] += totals[c];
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
    .prelu_backward = prelu_backward_rows,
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
