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
#include "cpu/kernels/mixed_rows-inl.hpp"
#include "cpu/kernels/rows-inl.hpp"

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

template <class Options, class Function, int Inputs, int Vectors>
HWY_INLINE void map_mixed(const AnyRows& rows, const void* parameters) {
  const auto function = function_for<Options, Function>(parameters);
  map_mixed_strips<Inputs, Vectors>(rows, [&](const Vector(&inputs)[Inputs]) RANVIER_INLINED {
    if constexpr (Inputs == 1) {
      return function(inputs[0]);
    } else {
      return function(inputs[0], inputs[1]);
    }
  });
}

template <class Options, class Function, int Inputs>
HWY_FLATTEN void map_mixed_rows(const AnyRows& rows, const void* parameters) {
  map_mixed<Options, Function, Inputs, any_strip_vectors>(rows, parameters);
}

constexpr int mixed_interleaved_vectors = HWY_MAX(any_strip_vectors, interleaved_vectors);

template <class Options, class Function, int Inputs>
RANVIER_INTERLEAVED void map_mixed_interleaved_rows(const AnyRows& rows, const void* parameters) {
  map_mixed<Options, Function, Inputs, mixed_interleaved_vectors>(rows, parameters);
}

/// The loops that a function gets, by the length of its chain of instructions.
enum class Loops {
  plain,
  /// It keeps up with memory in f32 as it is, but must be interleaved to gain from fewer bytes.
  long_chain,
  interleaved,
  /// It is bound by arithmetic and seldom used, so converting in registers is not worth compiling it again.
  slow,
};

template <class Options, class Function, int Inputs, Loops Kind = Loops::plain>
constexpr RowKernel map_kernel() {
  RowKernel kernel{.operands = 1 + Inputs};
  if constexpr (Kind == Loops::interleaved) {
    kernel.run = map_interleaved_rows<Options, Function, Inputs>;
  } else {
    kernel.run = map_rows<Options, Function, Inputs>;
  }
  if constexpr (has_mixed_loops && Kind == Loops::plain) {
    kernel.run_mixed = map_mixed_rows<Options, Function, Inputs>;
  } else if constexpr (has_mixed_loops && Kind != Loops::slow) {
    kernel.run_mixed = map_mixed_interleaved_rows<Options, Function, Inputs>;
  }
  kernel.mixed_multiple = Index{Kind == Loops::plain ? any_strip_vectors : mixed_interleaved_vectors} * lanes;
  return kernel;
}

template <class Options, class Function, int Inputs, Loops Kind = Loops::plain>
constexpr RowKernel kernel_of = map_kernel<Options, Function, Inputs, Kind>();

/// For an op whose options choose between two kernels.
template <class Options, bool (*TakesFirst)(const Options&), const RowKernel& First, const RowKernel& Second>
struct EitherKernel {
  static void run(const Rows& rows, const void* parameters) {
    (TakesFirst(options_in<Options>(parameters)) ? First : Second).run(rows, parameters);
  }
  static void run_mixed(const AnyRows& rows, const void* parameters) {
    (TakesFirst(options_in<Options>(parameters)) ? First : Second).run_mixed(rows, parameters);
  }
  static constexpr RowKernel kernel{.run = run,
                                    .operands = First.operands,
                                    .run_mixed = has_mixed_loops ? run_mixed : nullptr,
                                    .mixed_multiple = std::max(First.mixed_multiple, Second.mixed_multiple)};
};

bool is_exact(const Gelu& options) { return options.approximate == GeluApproximation::none; }
template <int Inputs>
constexpr RowKernel gelu_kernel =
    EitherKernel<Gelu, is_exact, kernel_of<Gelu, activations::ExactGelu, Inputs, Loops::interleaved>,
                 kernel_of<Gelu, activations::TanhGelu, Inputs, Loops::long_chain>>::kernel;

bool is_simple(const Pow& options) { return arithmetic::SimplePow::takes(options.exponent); }
constexpr RowKernel constant_power_kernel =
    EitherKernel<Pow, is_simple, kernel_of<Pow, arithmetic::SimplePow, 1>, kernel_of<Pow, arithmetic::Pow, 1>>::kernel;

struct ElementwiseEntry {
  std::string_view op;
  RowKernel kernel;
};

template <class Options, class Function, int Inputs = 1, Loops Kind = Loops::plain>
constexpr ElementwiseEntry mapped{Options::op_name, kernel_of<Options, Function, Inputs, Kind>};
template <class Options, auto Function, int Inputs = 1, Loops Kind = Loops::plain>
constexpr ElementwiseEntry plain = mapped<Options, arithmetic::Plain<Function>, Inputs, Kind>;
template <class Options, class Function>
constexpr ElementwiseEntry interleaved = mapped<Options, Function, 1, Loops::interleaved>;
template <class Backward, class Forward, class Function, Loops Kind = Loops::plain>
constexpr ElementwiseEntry backward{Backward::op_name, kernel_of<Forward, Function, 2, Kind>};

HWY_INLINE Vector unchanged(Vector x) { return x; }

constexpr ElementwiseEntry elementwise_entries[] = {
    plain<Add, arithmetic::add, 2>,
    plain<Subtract, arithmetic::subtract, 2>,
    plain<Multiply, arithmetic::multiply, 2>,
    plain<Divide, arithmetic::divide, 2>,
    plain<Minimum, arithmetic::minimum, 2>,
    plain<Maximum, arithmetic::maximum, 2>,
    mapped<Scale, arithmetic::Scale, 1>,
    mapped<Scale, arithmetic::Scale, 2>,
    plain<Cast, unchanged>,

    mapped<Relu, activations::Relu>,
    backward<ReluBackward, Relu, activations::Relu>,
    mapped<LeakyRelu, activations::LeakyRelu>,
    backward<LeakyReluBackward, LeakyRelu, activations::LeakyRelu>,
    mapped<Prelu, activations::Prelu, 2>,
    mapped<Elu, activations::Elu, 1, Loops::long_chain>,
    backward<EluBackward, Elu, activations::Elu, Loops::slow>,
    {Gelu::op_name, gelu_kernel<1>},
    {GeluBackward::op_name, gelu_kernel<2>},
    mapped<Sigmoid, activations::Sigmoid, 1, Loops::long_chain>,
    backward<SigmoidBackward, Sigmoid, activations::Sigmoid>,
    mapped<HardSigmoid, activations::HardSigmoid>,
    backward<HardSigmoidBackward, HardSigmoid, activations::HardSigmoid>,
    interleaved<Swish, activations::Swish>,
    backward<SwishBackward, Swish, activations::Swish, Loops::long_chain>,
    mapped<HardSwish, activations::HardSwish>,
    backward<HardSwishBackward, HardSwish, activations::HardSwish>,
    mapped<Mish, activations::Mish, 1, Loops::slow>,
    backward<MishBackward, Mish, activations::Mish, Loops::slow>,
    interleaved<Softplus, activations::Softplus>,
    backward<SoftplusBackward, Softplus, activations::Softplus, Loops::slow>,
    interleaved<Tanh, activations::Tanh>,
    backward<TanhBackward, Tanh, activations::Tanh>,
    mapped<Clip, activations::Clip>,
    backward<ClipBackward, Clip, activations::Clip>,

    plain<Exp, exponential, 1, Loops::long_chain>,
    plain<Log, logarithm, 1, Loops::long_chain>,
    plain<Sqrt, square_root>,
    plain<Rsqrt, inverse_square_root>,
    plain<Square, arithmetic::square>,
    plain<Abs, arithmetic::abs>,
    plain<Negate, arithmetic::negate>,
    plain<Sign, arithmetic::sign>,
    {Pow::op_name, constant_power_kernel},
    mapped<Pow, arithmetic::Pow, 2, Loops::slow>,
    plain<Round, arithmetic::round>,
    plain<Floor, arithmetic::floor>,
    plain<Ceil, arithmetic::ceil>,
    plain<Sin, sinusoid<false>>,
    plain<Cos, sinusoid<true>>,
    interleaved<Erf, arithmetic::Plain<error_function>>,
};

HWY_INLINE Vector rectified_sum(Vector a, Vector b) { return rectified(hn::Add(a, b)); }

template <int Terms>
class WeightedTerms {
 public:
  HWY_INLINE explicit WeightedTerms(const void* parameters) {
    RANVIER_UNROLL
    for (int i = 0; i < Terms; ++i) weights_[i] = splat((&options_in<float>(parameters))[i]);
  }
  HWY_INLINE Vector operator()(const Vector (&terms)[Terms]) const {
    Vector sum = hn::Mul(weights_[0], terms[0]);
    RANVIER_UNROLL
    for (int i = 1; i < Terms; ++i) sum = hn::MulAdd(weights_[i], terms[i], sum);
    return sum;
  }

 private:
  Vector weights_[Terms];
};

template <int Terms>
void weighted_sum_rows(const Rows& rows, const void* parameters) {
  const WeightedTerms<Terms> sum(parameters);
  const ResultWriter<Terms> writer(rows, parameters);
  for_each_vector<1 + Terms>(rows, [&](const auto& part, float* const* at) HWY_ATTR {
    Vector terms[Terms];
    RANVIER_UNROLL
    for (int i = 0; i < Terms; ++i) terms[i] = part.load(at[1 + i]);
    writer.store(part, sum(terms), at);
  });
}

template <int Terms>
HWY_FLATTEN void weighted_sum_mixed_rows(const AnyRows& rows, const void* parameters) {
  map_mixed_strips<Terms>(rows, WeightedTerms<Terms>(parameters));
}

template <int Terms>
constexpr RowKernel weighted_sum_kernel() {
  RowKernel kernel{
      .run = weighted_sum_rows<Terms>, .operands = 1 + Terms, .mixed_multiple = Index{any_strip_vectors} * lanes};
  if constexpr (has_mixed_loops) kernel.run_mixed = weighted_sum_mixed_rows<Terms>;
  return kernel;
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
    .weighted_sums = {weighted_sum_kernel<1>(), weighted_sum_kernel<2>(), weighted_sum_kernel<3>(),
                      weighted_sum_kernel<4>()},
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
