#include "ops/quantized_product.hpp"

#include <cmath>
#include <limits>

#include "ops/definition.hpp"

namespace ranvier::detail {
namespace {

using Input = QuantizedInput;

void check_factor(const QuantizedFactor& factor, const TensorSpec& values, const TensorSpec& scale,
                  const TensorSpec& zero_point) {
  require_dtype(factor.name, values, {DType::i8, DType::u8});
  const auto check = [&](std::string_view suffix, const TensorSpec& spec, DType dtype) {
    const bool single = std::ranges::all_of(spec.shape, [](Index size) { return may_equal(size, 1); });
    const bool fits = single || may_equal(spec.shape, Dims(factor.lines));
    if (!spec.defined() || (fits && spec.dtype == dtype)) return;
    const std::string name = std::string(factor.name).append(suffix);
    require_dtype(name, spec, {dtype});
    if (factor.line.empty()) require_one_element(name, spec);
    fail(ErrorCode::invalid_argument, "{} {} must have one element, or one per {}: {}", name, spec.shape, factor.line,
         Dims(factor.lines));
  };
  check("_scale", scale, DType::f32);
  check("_zero_point", zero_point, values.dtype);
}

/// The most that a value can differ from its zero point.
Index reach(const TensorSpec& values, const TensorSpec& zero_point) {
  return values.dtype == DType::i8 && !zero_point.defined() ? 128 : 255;
}

void check_result(const QuantizedResult& result, Specs inputs) {
  const DType dtype = result.dtype;
  if (!is_8_bit(dtype) && dtype != DType::i32 && dtype != DType::f32 && dtype != DType::bf16 && dtype != DType::f16) {
    fail(ErrorCode::invalid_type, "output_dtype is {}, but must be f32, bf16, f16, i32, i8 or u8", dtype);
  }
  require_dtype("bias", inputs[Input::bias], {DType::f32, DType::i32});
  const bool real = inputs[Input::bias].dtype == DType::f32 || inputs[Input::scale].defined() ||
                    inputs[Input::weight_scale].defined() || result.min || result.max;
  require(dtype != DType::i32 || !real, "an i32 output is the sum alone, and takes no scales, f32 bias, min or max");
  check_bounds(result);
  const TensorSpec& scale = inputs[Input::output_scale];
  const TensorSpec& zero_point = inputs[Input::output_zero_point];
  require(is_8_bit(dtype) || !(scale.defined() || zero_point.defined()),
          "output_scale and output_zero_point are for an i8 or u8 output, but output_dtype is {}", dtype);
  require_dtype("output_scale", scale, {DType::f32});
  require_one_element("output_scale", scale);
  require_dtype("output_zero_point", zero_point, {dtype});
  require_one_element("output_zero_point", zero_point);
}

/// With ties to even, whatever the rounding mode.
float nearest_integer(float value) { return value - std::remainder(value, 1.0F); }

}  // namespace

float in_steps(float value, float output_scale) {
  const float quotient = value / output_scale;
  return std::isnan(quotient) ? 0 : std::clamp(quotient, -most_steps, most_steps);
}

void check_bounds(const QuantizedResult& result) {
  require(!std::isnan(result.min.value_or(0)), "min is NaN, but must be a number or be left unset");
  require(!std::isnan(result.max.value_or(0)), "max is NaN, but must be a number or be left unset");
  if (result.min && result.max) {
    require(*result.min <= *result.max, "min is {}, but must be at most max, which is {}", *result.min, *result.max);
  }
}

StepBounds step_bounds(const QuantizedResult& result, float output_scale, int zero_point) {
  const auto lowest = static_cast<float>((result.dtype == DType::i8 ? -128 : 0) - zero_point);
  const auto steps = [&](const std::optional<double>& bound, float unset) {
    if (!bound) return unset;
    return nearest_integer(std::clamp(in_steps(static_cast<float>(*bound), output_scale), lowest, lowest + 255));
  };
  const bool reversed = std::signbit(output_scale);
  const float low = steps(reversed ? result.max : result.min, lowest);
  return {low, std::max(low, steps(reversed ? result.min : result.max, lowest + 255))};
}

void check_quantized_product(const QuantizedResult& result, Specs inputs, const QuantizedFactor& left,
                             const QuantizedFactor& right, Index terms) {
  const TensorSpec& values = inputs[Input::values];
  const TensorSpec& weights = inputs[Input::weights];
  check_factor(left, values, inputs[Input::scale], inputs[Input::zero_point]);
  check_factor(right, weights, inputs[Input::weight_scale], inputs[Input::weight_zero_point]);
  check_result(result, inputs);
  const Index longest = std::numeric_limits<std::int32_t>::max() /
                        (reach(values, inputs[Input::zero_point]) * reach(weights, inputs[Input::weight_zero_point]));
  require(terms <= longest,
          "{} {} and {} {} need sums of {} terms, but only those of up to {} are sure to fit in 32 bits", left.name,
          values.shape, right.name, weights.shape, terms, longest);
}

double of_line(const Array& values, Index line, double if_absent) {
  return values.defined() ? values[values.size() == 1 ? 0 : line] : if_absent;
}

double finish_sum(const QuantizedResult& result, Arrays inputs, double sum, double bias, Index row, Index channel,
                  bool magnitude) {
  if (inputs[Input::bias].dtype == DType::i32) {
    sum = static_cast<std::int32_t>(static_cast<std::int64_t>(sum + bias));
    bias = 0;
  }
  const double scale = of_line(inputs[Input::scale], row, 1);
  const double weight_scale = of_line(inputs[Input::weight_scale], channel, 1);
  if (!is_8_bit(result.dtype)) {
    const double product = scale * weight_scale * sum;
    if (magnitude) return std::abs(product) + std::abs(bias);
    return std::clamp(product + bias, result.min.value_or(-HUGE_VAL), result.max.value_or(HUGE_VAL));
  }
  const auto output_scale = static_cast<float>(of_line(inputs[Input::output_scale], 0, 1));
  const auto zero_point = static_cast<int>(of_line(inputs[Input::output_zero_point], 0, 0));
  const float multiplier = in_steps(static_cast<float>(scale) * static_cast<float>(weight_scale), output_scale);
  const float steps = static_cast<float>(sum) * multiplier + in_steps(static_cast<float>(bias), output_scale);
  const StepBounds bounds = step_bounds(result, output_scale, zero_point);
  return static_cast<double>(nearest_integer(std::clamp(steps, bounds.low, bounds.high))) + zero_point;
}

SampleInput sample_bytes(const Dims& shape, DType dtype) {
  return dtype == DType::i8 ? SampleInput{shape, dtype, -128, 127} : SampleInput{shape, dtype, 0, 255};
}

std::vector<SampleInput> sample_quantized_product(Random& random, const Dims& values, const Dims& weights, Index rows,
                                                  Index channels, Index terms, QuantizedResult& result) {
  const auto one_or = [&](Index lines) { return random.chance(0.35) ? Dims{} : Dims(lines); };
  std::vector<SampleInput> inputs(Input::count, absent_input);
  const DType dtype = random.pick({DType::i8, DType::u8, DType::u8});
  inputs[Input::values] = sample_bytes(values, dtype);
  SampleInput& right = inputs[Input::weights] = sample_bytes(weights, random.pick({DType::i8, DType::i8, DType::u8}));
  // Kernels without a dot product depend on how large the weights are.
  if (right.dtype == DType::i8 && random.chance()) right.low = -(right.high = random.pick({64, 66, 72}));
  if (random.chance(0.7)) inputs[Input::zero_point] = sample_bytes(one_or(rows), dtype);
  if (random.chance(0.4)) inputs[Input::weight_zero_point] = sample_bytes(one_or(channels), right.dtype);
  if (random.chance(0.35)) inputs[Input::bias] = {Dims(channels), DType::i32, -20'000, 20'000};

  result.dtype = random.pick({DType::f32, DType::f32, DType::bf16, DType::f16, DType::i32, DType::i32, DType::i8,
                              DType::i8, DType::u8, DType::u8});
  if (result.dtype == DType::i32) return inputs;
  // These keep most results within a few units.
  const double spread = 0.01 / std::sqrt(static_cast<double>(terms + 1));
  inputs[Input::scale] = {one_or(rows), DType::f32, 0.005, 0.02};
  inputs[Input::weight_scale] = {one_or(channels), DType::f32, spread / 2, 2 * spread};
  if (random.chance()) inputs[Input::bias] = {Dims(channels)};
  if (random.chance(0.3)) result.min = random.pick({0.0, -0.7});
  if (random.chance(0.2)) result.max = 1.5;
  if (is_8_bit(result.dtype)) {
    inputs[Input::output_scale] = {{}, DType::f32, 0.02, 0.06};
    if (random.chance(0.7)) inputs[Input::output_zero_point] = sample_bytes({}, result.dtype);
  }
  return inputs;
}

}  // namespace ranvier::detail
