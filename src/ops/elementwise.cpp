// Arithmetic, comparisons and logic.
#include <algorithm>
#include <cmath>
#include <functional>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/math.hpp>
#include <vector>

#include "base/element.hpp"
#include "ops/pointwise.hpp"

namespace ranvier::detail {

template <>
std::vector<std::string_view> enumerator_names<RoundingMode>() {
  return {"trunc", "floor"};
}

namespace {

constexpr PointwiseInput second_operand{"b", "Of a's type. The two are broadcast by NumPy's rule."};
constexpr PointwiseInput first_number{"a", "Floats or integers, of any shape."};
constexpr Signature of_numbers{Takes::numbers, {{first_number, second_operand}}};
constexpr Signature of_quotient{Takes::numbers, {{first_number, {"b", second_operand.doc, 0.5, 3}}}};
constexpr Signature of_comparison{Takes::anything, {{{"a", "Any type and shape."}, second_operand}}, "output", true};
constexpr Signature of_booleans{Takes::booleans, {{{"a", "Booleans, of any shape."}, second_operand}}};
constexpr Signature of_boolean{Takes::booleans, {{{"input", "Booleans, of any shape."}}}};

/// Ops of a kind share their plan, so one of each has samples for every way of broadcasting.
template <class Options, const Signature& Kind>
OpRecord with_every_broadcast(OpRecord record) {
  record.samples = [] {
    std::vector<Sample> samples = pointwise_samples(Options::op_name, Kind);
    for (const auto& [a, b] : broadcast_shape_pairs()) samples.push_back({Options{}, {{a}, {b}}});
    return samples;
  };
  return record;
}

/// The gradient of an input of minimum or maximum, which is none where it `loses` and half at a tie.
Tensor winners_share(const Terms& t, const Tensor& loses) {
  return where(loses, t.constant(0), where(t.a == t.b, 0.5 * t.dy, t.dy));
}

void infer_divide(const Divide& options, Specs inputs, SpecList& outputs) {
  infer_pointwise(of_quotient, inputs, outputs);
  const TensorSpec& a = inputs[0];
  if (is_floating(a.dtype) && options.rounding_mode) {
    fail(ErrorCode::invalid_type, "a {} is {}, but must be of an integer type if there is a rounding_mode", a.shape,
         a.dtype);
  }
  if (!is_floating(a.dtype) && options.rounding_mode != RoundingMode::trunc &&
      options.rounding_mode != RoundingMode::floor) {
    fail(ErrorCode::invalid_type, "a {} is {}, so rounding_mode must be trunc or floor; for a fraction, cast first",
         a.shape, a.dtype);
  }
}

double quotient(const Divide& options, double a, double b) {
  if (!options.rounding_mode) return a / b;
  if (b == 0) return 0;
  return options.rounding_mode == RoundingMode::floor ? std::floor(a / b) : std::trunc(a / b);
}

Sample with_valid_rounding(Sample sample, RoundingMode mode) {
  sample.op = is_floating(sample.inputs[0].dtype) ? Divide{} : Divide{mode};
  return sample;
}

OpRecord divide_record() {
  Definition<Divide> definition = pointwise<Divide, of_quotient>(
      "y = a / b. An integer divided by 0 is 0, and the least integer divided by −1 is itself.",
      [](const Divide& options, double a, double b) { return quotient(options, a, b); });
  definition.options = {
      {"rounding_mode", &Divide::rounding_mode, "Toward 0, or down. Only integers have one, and must."}};
  definition.infer = infer_divide;
  definition.gradient = [](const Divide&, const GradientContext& context) {
    return pointwise_gradients(
        context, [](const Terms& t) { return t.dy / t.b; }, [](const Terms& t) { return -(t.dy * (t.y / t.b)); });
  };
  definition.samples = [] {
    std::vector<Sample> samples;
    for (const Sample& sample : pointwise_samples(Divide::op_name, of_quotient)) {
      samples.push_back(with_valid_rounding(sample, RoundingMode::trunc));
      if (!is_floating(sample.inputs[0].dtype)) samples.push_back(with_valid_rounding(sample, RoundingMode::floor));
    }
    return samples;
  };
  definition.random_sample = [](Random& random) {
    const RoundingMode mode = random.pick({RoundingMode::trunc, RoundingMode::floor});
    return with_valid_rounding(random_pointwise_sample(Divide::op_name, of_quotient, random), mode);
  };
  return make_record(definition);
}

}  // namespace

void elementwise_records(std::vector<OpRecord>& records) {
  records.push_back(with_every_broadcast<Add, of_numbers>(pointwise_record<Add, of_numbers>(
      "y = a + b. Integers wrap around.", std::plus<double>(), [](const Terms& t) { return t.dy; },
      [](const Terms& t) { return t.dy; })));
  records.push_back(pointwise_record<Subtract, of_numbers>(
      "y = a − b. Integers wrap around.", std::minus<double>(), [](const Terms& t) { return t.dy; },
      [](const Terms& t) { return -t.dy; }));
  records.push_back(pointwise_record<Multiply, of_numbers>(
      "y = a · b. Integers wrap around.", std::multiplies<double>(), [](const Terms& t) { return t.dy * t.b; },
      [](const Terms& t) { return t.dy * t.a; }));
  records.push_back(divide_record());
  records.push_back(pointwise_record<Minimum, of_numbers>(
      "The lesser of a and b, or NaN if either is.",
      [](double a, double b) { return std::isnan(b) ? b : std::min(a, b); },
      [](const Terms& t) { return winners_share(t, t.a > t.b); },
      [](const Terms& t) { return winners_share(t, t.b > t.a); }));
  records.push_back(pointwise_record<Maximum, of_numbers>(
      "The greater of a and b, or NaN if either is.",
      [](double a, double b) { return std::isnan(b) ? b : std::max(a, b); },
      [](const Terms& t) { return winners_share(t, t.a < t.b); },
      [](const Terms& t) { return winners_share(t, t.b < t.a); }));

  records.push_back(pointwise_record<Equal, of_comparison>("a = b, which NaN never is.", std::equal_to<double>()));
  records.push_back(
      pointwise_record<NotEqual, of_comparison>("a ≠ b, which NaN always is.", std::not_equal_to<double>()));
  records.push_back(with_every_broadcast<Less, of_comparison>(
      pointwise_record<Less, of_comparison>("a < b, which is false with NaN.", std::less<double>())));
  records.push_back(
      pointwise_record<LessEqual, of_comparison>("a ≤ b, which is false with NaN.", std::less_equal<double>()));
  records.push_back(
      pointwise_record<Greater, of_comparison>("a > b, which is false with NaN.", std::greater<double>()));
  records.push_back(
      pointwise_record<GreaterEqual, of_comparison>("a ≥ b, which is false with NaN.", std::greater_equal<double>()));

  records.push_back(pointwise_record<LogicalAnd, of_booleans>("Both a and b.", std::logical_and<double>()));
  records.push_back(pointwise_record<LogicalOr, of_booleans>("a, b or both.", std::logical_or<double>()));
  records.push_back(pointwise_record<LogicalXor, of_booleans>("a or b, but not both.", std::not_equal_to<double>()));
  records.push_back(pointwise_record<LogicalNot, of_boolean>("The opposite of x.", std::logical_not<double>()));
}

}  // namespace ranvier::detail
