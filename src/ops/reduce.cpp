// The reductions over any axes, which share their options, shape rule and samples.
#include "ops/reduce.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <type_traits>
#include <vector>

#include "base/element.hpp"
#include "ops/definition.hpp"

// clang-format off
#define RANVIER_REDUCTIONS(ROW) \
  ROW(Sum, sum, "The sum over some axes, which is 0 for nothing. Integers and booleans give i64, which wraps around.") \
  ROW(Mean, mean, "The mean over some axes, which is NaN for nothing.") \
  ROW(Product, product, \
      "The product over some axes, which is 1 for nothing. Integers and booleans give i64, which wraps around.") \
  ROW(Min, min, "The smallest value over some axes, or NaN if there is one. Equal values share the gradient.") \
  ROW(Max, max, "The largest value over some axes, or NaN if there is one. Equal values share the gradient.") \
  ROW(MinMax, min_max, "min and max in one pass.") \
  ROW(AbsMax, abs_max, "The largest |x| over some axes, which is 0 for nothing, or NaN if there is one.") \
  ROW(VectorNorm, norm, \
      "s^(1/p) over some axes, where p is the order and s = max(Σ |x|^p + epsilon, min_sum). At order 0 the sum " \
      "counts the elements that are not 0, at ±infinity it is the largest or smallest |x|, and no root is taken.") \
  ROW(Variance, variance, "Σ (x − mean)² / max(n − correction, 0) over some axes.") \
  ROW(Argmin, argmin, "Where the first smallest value or the first NaN is, as i64. Several axes count as one.") \
  ROW(Argmax, argmax, "Where the first largest value or the first NaN is, as i64. Several axes count as one.") \
  ROW(Any, any, "Whether any element over some axes is not 0. False for nothing.") \
  ROW(All, all, "Whether no element over some axes is 0. True for nothing.")
// clang-format on

namespace ranvier::detail {
namespace {

template <class Options>
constexpr bool has_output_dtype = requires { &Options::output_dtype; };

template <ReduceKind Kind, class Options>
AxisReduction reduction_from(const Options& options, int rank) {
  AxisReduction reduction{Kind, options.axes.empty() ? (1U << rank) - 1 : checked_axes(options.axes, rank),
                          options.keep_dims};
  if constexpr (Kind == ReduceKind::norm) reduction.norm = options;
  if constexpr (Kind == ReduceKind::variance) reduction.correction = options.correction;
  if constexpr (has_output_dtype<Options>) reduction.output_dtype = options.output_dtype;
  return reduction;
}

constexpr bool finds_place(ReduceKind kind) { return kind == ReduceKind::argmin || kind == ReduceKind::argmax; }
constexpr bool is_logical(ReduceKind kind) { return kind == ReduceKind::any || kind == ReduceKind::all; }
constexpr bool picks_term(ReduceKind kind) {
  return kind == ReduceKind::min || kind == ReduceKind::max || kind == ReduceKind::min_max || finds_place(kind);
}
constexpr bool takes_integers(ReduceKind kind) {
  return kind == ReduceKind::sum || kind == ReduceKind::product || picks_term(kind) || is_logical(kind);
}

DType reduced_dtype(const AxisReduction& reduction, DType input) {
  const ReduceKind kind = reduction.kind;
  if (is_logical(kind)) return DType::boolean;
  const DType own = finds_place(kind) || (!picks_term(kind) && !is_floating(input)) ? DType::i64 : input;
  const DType wanted = reduction.output_dtype;
  if (wanted == DType::none || wanted == own) return own;
  const auto mixes = [](DType dtype) { return is_floating(dtype) && dtype != DType::f64; };
  if (!mixes(own) || !mixes(wanted)) {
    fail(ErrorCode::invalid_type, "output_dtype is {}, but for an input of {} must be {}", wanted, input,
         mixes(own) ? "f32, bf16 or f16" : to_string(own));
  }
  return wanted;
}

void infer_reduction(const AxisReduction& reduction, const TensorSpec& input, SpecList& outputs) {
  if (!takes_integers(reduction.kind)) require_floating("input", input);
  for (int axis = 0; axis < input.rank() && picks_term(reduction.kind); ++axis) {
    require(!reduction.reduces(axis) || input.shape[axis] != 0,
            "input {} is empty along axis {}, so there is nothing to choose from", input.shape, axis);
  }
  const VectorNorm& norm = reduction.norm;
  require(!std::isnan(norm.order), "order is NaN, but must be a number or an infinity");
  require(norm.epsilon >= 0, "epsilon is {}, but must be at least 0", norm.epsilon);
  require(norm.min_sum >= 0, "min_sum is {}, but must be at least 0", norm.min_sum);
  require(std::isfinite(reduction.correction), "correction is {}, but must be finite", reduction.correction);

  TensorSpec output = spec_like(input, reduced_dtype(reduction, input.dtype), reduction.replaced(input.shape, 1));
  if (!reduction.keep_dims) output = {output.dtype, reduction.kept(output.shape), reduction.kept(output.strides)};
  outputs.push_back(output);
  if (reduction.kind == ReduceKind::min_max) outputs.push_back(output);
}

/// The place of the first NaN, or else of the first largest of sign · x.
std::size_t place_of_extreme(const std::vector<double>& terms, double sign) {
  std::size_t best = 0;
  for (std::size_t i = 0; i < terms.size() && !std::isnan(terms[best]); ++i) {
    if (std::isnan(terms[i]) || sign * terms[i] > sign * terms[best]) best = i;
  }
  return best;
}

double power_sum(std::vector<double> terms, double order) {
  for (double& term : terms) term = std::abs(term);
  if (std::isinf(order)) {
    terms.push_back(order > 0 ? 0 : std::numeric_limits<double>::infinity());
    return terms[place_of_extreme(terms, order > 0 ? 1 : -1)];
  }
  double total = 0;
  for (const double term : terms) total += order == 0 ? term != 0 : std::pow(term, order);
  return total;
}

double squared_deviations(const std::vector<double>& terms, double mean) {
  double total = 0;
  for (const double term : terms) total += (term - mean) * (term - mean);
  return total;
}

/// The first result.
double reduce_terms(const AxisReduction& reduction, const std::vector<double>& terms) {
  const double total = std::accumulate(terms.begin(), terms.end(), 0.0);
  const auto count = static_cast<double>(terms.size());
  switch (reduction.kind) {
    case ReduceKind::sum: return total;
    case ReduceKind::mean: return total / count;
    case ReduceKind::product: return std::accumulate(terms.begin(), terms.end(), 1.0, std::multiplies());
    case ReduceKind::min:
    case ReduceKind::min_max: return terms[place_of_extreme(terms, -1)];
    case ReduceKind::max: return terms[place_of_extreme(terms, 1)];
    case ReduceKind::abs_max: return power_sum(terms, std::numeric_limits<double>::infinity());
    case ReduceKind::norm: return reduction.norm_of(power_sum(terms, reduction.norm.order));
    case ReduceKind::variance:
      return squared_deviations(terms, total / count) / reduction.degrees_of_freedom(std::ssize(terms));
    case ReduceKind::argmin: return static_cast<double>(place_of_extreme(terms, -1));
    case ReduceKind::argmax: return static_cast<double>(place_of_extreme(terms, 1));
    case ReduceKind::any: return power_sum(terms, 0) > 0;
    case ReduceKind::all: return power_sum(terms, 0) == count;
  }
  return 0;
}

void reduction_reference(const AxisReduction& reduction, const Array& input, Arrays outputs) {
  const Dims results = reduction.replaced(input.shape, 1);
  Dims reduced = input.shape;
  for (int axis = 0; axis < reduced.size(); ++axis) {
    if (!reduction.reduces(axis)) reduced[axis] = 1;
  }
  Index next = 0;
  std::vector<double> terms;
  for_each_index(results, [&](const Dims& result) {
    const Index first = offset_of(result, input.strides);
    terms.clear();
    for_each_index(reduced, [&](const Dims& term) { terms.push_back(input[first + offset_of(term, input.strides)]); });
    if (outputs.size() > 1) outputs[1][next] = terms[place_of_extreme(terms, 1)];
    outputs[0][next++] = reduce_terms(reduction, terms);
  });
}

/// A problem for any of the ops.
struct ReductionProblem {
  Dims axes;
  SampleInput input;
  bool keep_dims = false;
};

/// Values that keep a long product in range, and that give any and all both answers.
SampleInput reduction_input(ReduceKind kind, const Dims& shape, DType dtype) {
  if (is_logical(kind) && dtype == DType::f32 && element_count(shape) % 2 == 0) dtype = DType::i8;
  if (dtype == DType::boolean) return {shape, dtype, 0, 1};
  if (dtype == DType::u8) return {shape, dtype, 0, kind == ReduceKind::product ? 1.0 : 255};
  if (kind == ReduceKind::product && dtype == DType::f32) return {shape, dtype, 0.98, 1.02};
  if (dtype == DType::f32 || kind == ReduceKind::product || is_logical(kind)) return {shape, dtype};
  const double most = dtype == DType::i64 ? 1e11 : dtype == DType::i32 ? 2e9 : 100;
  return {shape, dtype, -most, most};
}

std::vector<ReductionProblem> reduction_problems(ReduceKind kind) {
  std::vector<ReductionProblem> problems;
  const auto add = [&](const Dims& axes, const Dims& shape, DType dtype = DType::f32) {
    problems.push_back({axes, reduction_input(kind, shape, dtype), problems.size() % 3 == 2});
  };
  add({}, {});
  add(1, {0, 5});
  add(1, {19, 1});
  add({}, {3, 5, 77});
  add(-1, {70, 3});
  add(0, {19, 83});
  add(1, {50, 2, 3});
  add({2, 3}, {2, 19, 7, 7});
  add({0, 2}, {3, 2, 5, 4});
  if (!picks_term(kind)) add(0, {0, 5});
  if (takes_integers(kind)) {
    add(1, {9, 70}, DType::boolean);
    add(0, {3, 70}, DType::boolean);
    add(1, {11, 37}, DType::i32);
    add(0, {5, 21}, DType::i64);
  }
  // The ops cut their work alike, so these stand for all.
  if (kind == ReduceKind::sum) {
    add(0, {3000, 3});
    add(0, {35, 1100});
    add({0, 2, 3}, {6, 20, 24, 24});
    problems.push_back({{}, {Dims{70001}, DType::f32, 0, 1}});
  }
  if (kind == ReduceKind::product) {
    problems.push_back({1, {Dims{21, 19}, DType::f32, -2, 2}});
    problems.push_back({1, {Dims{21, 9}, DType::i64, -30, 30}});
  }
  if (kind == ReduceKind::variance) problems.push_back({1, {Dims{3, 500}, DType::f32, 100, 100.01}});
  return problems;
}

ReductionProblem random_reduction_problem(ReduceKind kind, Random& random) {
  ReductionProblem problem{.axes = {}, .input = {}, .keep_dims = random.chance()};
  Dims shape;
  const Index rank = random.integer(1, 5);
  const Index long_axis = random.integer(0, rank - 1);
  for (Index axis = 0; axis < rank; ++axis) {
    shape.push_back(random.integer(1, axis == long_axis ? 90 : 7 - rank));
    if (random.chance()) problem.axes.push_back(random.chance() ? axis : axis - rank);
  }
  const bool integers = takes_integers(kind) && random.chance(0.3);
  const DType other = random.pick({DType::boolean, DType::u8, DType::i8, DType::i16, DType::i32, DType::i64});
  problem.input = reduction_input(kind, shape, integers ? other : DType::f32);
  return problem;
}

/// `variant` picks among the options that are the op's own.
template <class Options>
Sample reduction_sample(const ReductionProblem& problem, Index variant) {
  Options options{.axes = problem.axes, .keep_dims = problem.keep_dims};
  if constexpr (std::is_same_v<Options, VectorNorm>) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    constexpr double orders[] = {2, 1, 0, 3, infinity, 2, 0.5, -infinity, -1.5};
    options.order = orders[variant % std::ssize(orders)];
    options.epsilon = variant % 4 == 3 ? 0.25 : 0;
    options.min_sum = variant % 5 == 0 && variant > 0 ? 6 : 0;
    options.root = variant % 7 != 6;
  }
  if constexpr (std::is_same_v<Options, Variance>) options.correction = variant % 2 == 0 ? 0 : 0.5;
  if constexpr (has_output_dtype<Options>) {
    constexpr DType dtypes[] = {DType::none, DType::f32, DType::none, DType::bf16, DType::none, DType::f32, DType::f16};
    if (problem.input.dtype == DType::f32) options.output_dtype = dtypes[variant % std::ssize(dtypes)];
  }
  return {options, {problem.input}};
}

template <class Options>
std::vector<Option> reduction_options() {
  std::vector<Option> options{{"axes", &Options::axes, "The axes to reduce, or all if there are none."},
                              {"keep_dims", &Options::keep_dims, "Whether the axes stay in the result, with size 1."}};
  if constexpr (std::is_same_v<Options, VectorNorm>) {
    options.emplace_back("order", &VectorNorm::order, "Any number, or an infinity.");
    options.emplace_back("epsilon", &VectorNorm::epsilon, "What is added to the sum.");
    options.emplace_back("min_sum", &VectorNorm::min_sum, "What the sum is then raised to, if it is smaller.");
    options.emplace_back("root", &VectorNorm::root, "Whether the root of the sum is taken.");
  }
  if constexpr (std::is_same_v<Options, Variance>) {
    options.emplace_back("correction", &Variance::correction, "1 for a sample's variance, 0 for a population's.");
  }
  if constexpr (has_output_dtype<Options>) {
    options.emplace_back("output_dtype", &Options::output_dtype,
                         "For an input of f32, bf16 or f16, any of those. By default it is the input's.");
  }
  return options;
}

std::vector<OperandSchema> reduction_outputs(ReduceKind kind) {
  if (kind == ReduceKind::min_max) return {{"min", "As from min."}, {"max", "As from max."}};
  return {{"output", "The axes that are not reduced, in the order that they have in the input's memory."}};
}

std::vector<Sample> reduction_samples(ReduceKind kind, Sample (*make)(const ReductionProblem&, Index)) {
  std::vector<Sample> samples;
  for (const ReductionProblem& problem : reduction_problems(kind))
    samples.push_back(make(problem, std::ssize(samples)));
  return samples;
}

template <ReduceKind Kind, class Options>
OpRecord reduction_record(std::string_view doc) {
  Definition<Options> definition{
      .doc = doc,
      .inputs = {{"input", takes_integers(Kind) ? "Any type and shape." : "Any shape."}},
      .outputs = reduction_outputs(Kind),
      .options = reduction_options<Options>(),
      .traits = {.multilinear = Kind == ReduceKind::sum || Kind == ReduceKind::mean,
                 .differentiable_outputs = Kind == ReduceKind::min_max ? 2 : 1},
      .infer =
          [](const Options& options, Specs inputs, SpecList& outputs) {
            infer_reduction(reduction_from<Kind>(options, inputs[0].rank()), inputs[0], outputs);
          },
      .reference =
          [](const Options& options, Arrays inputs, Arrays outputs) {
            reduction_reference(reduction_from<Kind>(options, inputs[0].shape.size()), inputs[0], outputs);
          },
      .samples = [] { return reduction_samples(Kind, reduction_sample<Options>); },
      .random_sample =
          [](Random& random) {
            const ReductionProblem problem = random_reduction_problem(Kind, random);
            return reduction_sample<Options>(problem, random.integer(0, 1000));
          }};
  if constexpr (!finds_place(Kind) && !is_logical(Kind)) {
    definition.gradient = [](const Options& options, const GradientContext& context) -> std::vector<Tensor> {
      const Tensor& input = context.inputs[0];
      return {reduction_gradient(reduction_from<Kind>(options, input.rank()), input, context.outputs,
                                 context.grad_outputs)};
    };
  }
  return make_record(definition);
}

}  // namespace

Dims AxisReduction::replaced(Dims values, Index value) const {
  for (int axis = 0; axis < values.size(); ++axis) {
    if (reduces(axis)) values[axis] = value;
  }
  return values;
}

Dims AxisReduction::kept(const Dims& values) const {
  Dims others;
  for (int axis = 0; axis < values.size(); ++axis) {
    if (!reduces(axis)) others.push_back(values[axis]);
  }
  return others;
}

Index AxisReduction::term_count(const Dims& shape) const {
  Index count = 1;
  for (int axis = 0; axis < shape.size(); ++axis) count *= reduces(axis) ? shape[axis] : 1;
  return count;
}

bool AxisReduction::sums_powers() const { return norm.order != 0 && !std::isinf(norm.order); }

double AxisReduction::norm_of(double sum) const {
  const double floored = std::max(sum + norm.epsilon, norm.min_sum);  // In this order it keeps NaN.
  if (!norm.root || !sums_powers() || norm.order == 1) return floored;
  return norm.order == 2 ? std::sqrt(floored) : std::pow(floored, 1 / norm.order);
}

double AxisReduction::degrees_of_freedom(Index terms) const {
  return terms == 0 ? 0 : std::max(static_cast<double>(terms) - correction, 0.0);
}

AxisReduction axis_reduction_of(const Op& op, int rank) {
#define RANVIER_REDUCTION_OF(Options, kind, doc) \
  if (is<Options>(op)) return reduction_from<ReduceKind::kind>(options_of<Options>(op), rank);
  RANVIER_REDUCTIONS(RANVIER_REDUCTION_OF)
  fail(ErrorCode::internal, "{} is not a reduction", op.name());
}

void reduction_records(std::vector<OpRecord>& records) {
#define RANVIER_REDUCTION_RECORD(Options, kind, doc) \
  records.push_back(reduction_record<ReduceKind::kind, Options>(doc));
  RANVIER_REDUCTIONS(RANVIER_REDUCTION_RECORD)
}

}  // namespace ranvier::detail
