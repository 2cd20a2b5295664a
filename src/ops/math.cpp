#include <array>
#include <cmath>
#include <numbers>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/math.hpp>
#include <vector>

#include "ops/pointwise.hpp"

namespace ranvier::detail {
namespace {

constexpr Signature of_float{Takes::floats, {{{"input", "Any shape."}}}};
constexpr Signature of_positive_float{Takes::floats, {{{"input", "Any shape.", 0.1, 9}}}};
constexpr Signature of_number{Takes::numbers, {{{"input", "Floats or integers, of any shape."}}}};
constexpr Signature of_power{Takes::floats,
                             {{{"input", "Any shape."}, {"exponents", "Of the input's type, and broadcast with it."}}}};

void pow_reference(const Pow& options, Arrays inputs, Arrays outputs) {
  map_elements(inputs, outputs[0], [&](double x, double exponent) {
    return options.scale * std::pow(x, inputs[1].defined() ? exponent : options.exponent);
  });
}

/// The zeros stand where the formula would give 0·∞ although y is constant there.
std::vector<Tensor> pow_gradient(const Pow& options, const GradientContext& context) {
  if (context.inputs.size() < 2 || !context.inputs[1].defined()) {
    std::vector<Tensor> gradients(context.inputs.size());
    const Pow slope{.exponent = options.exponent - 1, .scale = options.scale * options.exponent};
    if (options.exponent != 0) gradients[0] = context.grad_outputs[0] * call(slope, {context.inputs[0]})[0];
    return gradients;
  }
  std::vector<Tensor> gradients = pointwise_gradients(
      context,
      [](const Terms& t) { return where(t.b == t.constant(0), t.constant(0), t.dy * t.b * pow(t.a, t.b - 1)); },
      [](const Terms& t) {
        const Tensor zero = t.constant(0);
        return where((t.a == zero) & (t.b >= zero), zero, t.dy * t.y * log(t.a));
      });
  if (gradients[0].defined() && options.scale != 1) gradients[0] = gradients[0] * options.scale;
  return gradients;
}

/// One for each way that the kernel has.
constexpr std::array sampled_exponents{0.0, 1.0, 2.0, 3.0, 4.0, -1.0, -2.0, 0.5, -0.5, 7.0, 1.7};

Sample constant_power_sample(const Dims& shape, double exponent, double scale) {
  const bool takes_negatives = exponent >= 0 && exponent == std::floor(exponent);
  return {Pow{exponent, scale}, {pointwise_values(shape, DType::f32, takes_negatives ? -2 : 0.25, 2)}};
}

Sample tensor_power_sample(const Dims& shape, const Dims& exponents, double scale) {
  return {Pow{.scale = scale},
          {pointwise_values(shape, DType::f32, 0.25, 3), pointwise_values(exponents, DType::f32, -3, 3)}};
}

std::vector<Sample> pow_samples() {
  std::vector<Sample> samples{tensor_power_sample({2, 67}, 67, 1), tensor_power_sample({}, 19, -0.5)};
  for (const double exponent : sampled_exponents) samples.push_back(constant_power_sample(37, exponent, 1));
  return samples;
}

Sample random_pow_sample(Random& random) {
  const Dims shape = random_pointwise_shape(random);
  const double scale = random.pick({1.0, -1.5});
  if (random.chance()) return tensor_power_sample(shape, random_broadcast_operand(random, shape), scale);
  const auto choice = static_cast<std::size_t>(random.integer(0, std::ssize(sampled_exponents) - 1));
  return constant_power_sample(shape, sampled_exponents[choice], scale);
}

OpRecord pow_record() {
  return make_record(Definition<Pow>{
      .doc = "y = scale·x^e. e is the tensor exponents, or without one the option exponent. As in C, x^0 and 1^e are "
             "always 1, and a negative x to a fraction is NaN.",
      .inputs = {{"input", of_power.inputs[0].doc}, {"exponents", of_power.inputs[1].doc, true}},
      .outputs = pointwise_outputs(of_power),
      .options = {{"exponent", &Pow::exponent, "e, if there are no exponents."},
                  {"scale", &Pow::scale, "What the power is multiplied by."}},
      .traits = pointwise_traits(of_power),
      .infer = [](const Pow&, Specs inputs, SpecList& outputs) { infer_pointwise(of_power, inputs, outputs); },
      .reference = pow_reference,
      .gradient = pow_gradient,
      .samples = pow_samples,
      .random_sample = random_pow_sample,
  });
}

}  // namespace

void math_records(std::vector<OpRecord>& records) {
  records.push_back(pointwise_record<Exp, of_float>(
      "y = exp(x).", [](double x) { return std::exp(x); }, [](const Terms& t) { return t.dy * t.y; }));
  records.push_back(pointwise_record<Log, of_positive_float>(
      "The natural logarithm: −∞ at 0, and NaN below.", [](double x) { return std::log(x); },
      [](const Terms& t) { return t.dy / t.a; }));
  records.push_back(pointwise_record<Sqrt, of_positive_float>(
      "y = √x, which is NaN below 0.", [](double x) { return std::sqrt(x); },
      [](const Terms& t) { return t.dy / (2 * t.y); }));
  records.push_back(pointwise_record<Rsqrt, of_positive_float>(
      "y = 1 / √x.", [](double x) { return 1 / std::sqrt(x); },
      [](const Terms& t) { return t.dy * call(Pow{.exponent = 3, .scale = -0.5}, {t.y})[0]; }));
  records.push_back(pointwise_record<Square, of_number>(
      "y = x². Integers wrap around.", [](double x) { return x * x; },
      [](const Terms& t) { return t.dy * (2 * t.a); }));
  records.push_back(pointwise_record<Abs, of_number>(
      "y = |x|. The least integer stays as it is.", [](double x) { return std::abs(x); },
      [](const Terms& t) { return t.dy * sign(t.a); }));
  records.push_back(pointwise_record<Negate, of_number>(
      "y = −x. Integers wrap around.", [](double x) { return -x; }, [](const Terms& t) { return -t.dy; }));
  records.push_back(pointwise_record<Sign, of_number>(
      "y = −1, 0 or 1 as x is below, at or above 0. NaN stays NaN.",
      [](double x) { return std::abs(x) > 0 ? std::copysign(1.0, x) : x; }, nullptr));
  records.push_back(pointwise_record<Round, of_float>(
      "The nearest integer, or at a tie the even one.", [](double x) { return std::nearbyint(x); }, nullptr));
  records.push_back(pointwise_record<Floor, of_float>(
      "The greatest integer that is not above x.", [](double x) { return std::floor(x); }, nullptr));
  records.push_back(pointwise_record<Ceil, of_float>(
      "The least integer that is not below x.", [](double x) { return std::ceil(x); }, nullptr));
  records.push_back(pointwise_record<Sin, of_float>(
      "y = sin x, for x in radians, however large.", [](double x) { return std::sin(x); },
      [](const Terms& t) { return t.dy * cos(t.a); }));
  records.push_back(pointwise_record<Cos, of_float>(
      "y = cos x, for x in radians, however large.", [](double x) { return std::cos(x); },
      [](const Terms& t) { return -(t.dy * sin(t.a)); }));
  records.push_back(pointwise_record<Erf, of_float>(
      "The error function.", [](double x) { return std::erf(x); },
      [](const Terms& t) { return t.dy * exp(-square(t.a)) * (2 * std::numbers::inv_sqrtpi); }));
  records.push_back(pow_record());
}

}  // namespace ranvier::detail
