// quantize, dequantize, quantize_dynamic and quantized_add.
#include "ops/quantize.hpp"

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "ops/pointwise.hpp"

namespace ranvier::detail {
namespace {

void require_8_bit_output(DType dtype) {
  if (!is_8_bit(dtype)) fail(ErrorCode::invalid_type, "output_dtype is {}, but must be i8 or u8", dtype);
}

/// The type that was asked for, else that of the zero point, else `otherwise`.
DType output_type(DType asked, const TensorSpec& zero_point, DType otherwise) {
  if (asked == DType::none) return is_8_bit(zero_point.dtype) ? zero_point.dtype : otherwise;
  require_8_bit_output(asked);
  return asked;
}

DType random_8_bit(Random& random) { return random.pick({DType::i8, DType::u8}); }

/// An axis of `shape` with its size, or a size of 1 for a sample that is quantised as a whole.
struct SampleAxis {
  SampleAxis(const Dims& shape, Random& random) {
    if (shape.empty() || random.chance(0.3)) return;
    axis = random.integer(-shape.size(), shape.size() - 1);
    lines = shape[checked_axis(axis, shape.size())];
  }
  Index axis = 1;
  Index lines = 1;
};

/// Rows that are joined, rows that are long enough to go alone, and several tasks.
template <Sample (*sample)(const Dims&, Random&)>
std::vector<Sample> samples_of() {
  Random random(1);
  std::vector<Sample> samples;
  for (const Dims& shape : {Dims{}, Dims{0, 3}, Dims{3, 0}, Dims{1100}, Dims{2, 3, 20, 19}, Dims{5, 259}, Dims{4, 130},
                            Dims{1, 70, 7, 7}, Dims{300, 5}, Dims{30, 1111}}) {
    samples.push_back(sample(shape, random));
  }
  return samples;
}

template <Sample (*sample)(const Dims&, Random&)>
Sample random_sample_of(Random& random) {
  const Dims shape = random_pointwise_shape(random);
  return sample(shape, random);
}

float quantized(double value, float scale, float zero_point, DType dtype) {
  const float steps = static_cast<float>(value) / scale;
  return static_cast<float>(from_steps(std::isnan(steps) ? 0 : steps, zero_point, dtype));
}

void infer_quantize(const Quantize& options, Specs inputs, SpecList& outputs) {
  require_dtype("input", inputs[0], {DType::f32, DType::bf16, DType::f16});
  const DType dtype = output_type(options.output_dtype, inputs[2], DType::u8);
  check_quantization("", inputs[1], inputs[2], dtype, inputs[0].shape, options.axis);
  outputs.push_back(spec_like(inputs[0], dtype, inputs[0].shape));
}

void quantize_reference(const Quantize& options, Arrays inputs, Arrays outputs) {
  for_each_index(outputs[0].shape, [&](const Dims& index) {
    outputs[0].at(index) = quantized(inputs[0].at(index), of_element(inputs[1], index, options.axis, 1),
                                     of_element(inputs[2], index, options.axis, 0), outputs[0].dtype);
  });
}

Sample quantize_sample(const Dims& shape, Random& random) {
  const SampleAxis along(shape, random);
  const DType dtype = random_8_bit(random);
  std::vector<SampleInput> inputs{{shape, DType::f32, -4, 4}};
  // A scale of ¹⁄₁₆ meets many ties among narrow floats.
  add_sample_quantization(inputs, random, dtype, along.lines, random.pick({0.01, 0.0625}), 0.0625);
  return {Quantize{dtype, along.axis}, std::move(inputs)};
}

void infer_dequantize(const Dequantize& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[0];
  const DType dtype = options.output_dtype;
  require_dtype("input", input, {DType::i8, DType::u8, DType::i32});
  if (dtype != DType::f32 && dtype != DType::bf16 && dtype != DType::f16) {
    fail(ErrorCode::invalid_type, "output_dtype is {}, but must be f32, bf16 or f16", dtype);
  }
  require(input.dtype != DType::i32 || !inputs[2].defined(), "input {} is i32, which takes no zero_point", input.shape);
  check_quantization("", inputs[1], inputs[2], input.dtype, input.shape, options.axis);
  outputs.push_back(spec_like(input, dtype, input.shape));
}

void dequantize_reference(const Dequantize& options, Arrays inputs, Arrays outputs) {
  for_each_index(outputs[0].shape, [&](const Dims& index) {
    outputs[0].at(index) = (inputs[0].at(index) - of_element(inputs[2], index, options.axis, 0)) *
                           of_element(inputs[1], index, options.axis, 1);
  });
}

Sample dequantize_sample(const Dims& shape, Random& random) {
  const SampleAxis along(shape, random);
  const DType dtype = random_8_bit(random);
  std::vector<SampleInput> inputs{sample_bytes(shape, dtype)};
  add_sample_quantization(inputs, random, dtype, along.lines, 0.01, 0.05);
  if (random.chance(0.25)) inputs = {{shape, DType::i32, -60'000, 60'000}, inputs[1]};
  return {Dequantize{random.pick({DType::f32, DType::f32, DType::bf16, DType::f16}), along.axis}, std::move(inputs)};
}

void infer_dynamic(const QuantizeDynamic& options, Specs inputs, SpecList& outputs) {
  const Dims& shape = inputs[0].shape;
  require_dtype("input", inputs[0], {DType::f32, DType::bf16, DType::f16});
  require_8_bit_output(options.output_dtype);
  require(!options.per_row || !shape.empty(), "input {} has no axes, so it has no rows for per_row", shape);
  const Dims rows = options.per_row ? Dims(std::span(shape.begin(), shape.end() - 1)) : Dims{};
  outputs.push_back(spec_like(inputs[0], options.output_dtype, shape));
  outputs.push_back(spec_in(Layout::contiguous, DType::f32, rows));
  outputs.push_back(spec_in(Layout::contiguous, options.output_dtype, rows));
}

void dynamic_reference(const QuantizeDynamic& options, Arrays inputs, Arrays outputs) {
  const Array& input = inputs[0];
  const Index length = options.per_row ? input.shape.back() : input.size();
  for (Index row = 0; row < outputs[1].size(); ++row) {
    const Range elements{row * length, (row + 1) * length};
    double low = 0;
    double high = 0;
    for (Index i = elements.begin; i < elements.end; ++i) {
      low = std::min(low, input[i]);
      if (input[i] > high || std::isnan(input[i])) high = input[i];
    }
    const auto [scale, zero_point] = fit_quantization(options, static_cast<float>(low), static_cast<float>(high));
    outputs[1][row] = scale;
    outputs[2][row] = zero_point;
    for (Index i = elements.begin; i < elements.end; ++i) {
      outputs[0][i] = quantized(input[i], scale, static_cast<float>(zero_point), options.output_dtype);
    }
  }
}

Sample dynamic_sample(const Dims& shape, Random& random) {
  const QuantizeDynamic options{random_8_bit(random), !shape.empty() && random.chance(0.6), random.chance(0.4)};
  const double low = random.pick({-5.0, -3.0, -1.0, 0.5});
  return {options, {{shape, DType::f32, low, low + 4}}};
}

void infer_add(const QuantizedAdd& options, Specs inputs, SpecList& outputs) {
  require_dtype("a", inputs[0], {DType::i8, DType::u8});
  require_dtype("b", inputs[1], {DType::i8, DType::u8});
  const DType dtype = output_type(options.output_dtype, inputs[7], inputs[0].dtype);
  const TensorSpec output = broadcast_output(dtype, inputs.first(2), {"a", "b"});
  check_quantization("a_", inputs[2], inputs[3], inputs[0].dtype, output.shape, options.axis);
  check_quantization("b_", inputs[4], inputs[5], inputs[1].dtype, output.shape, options.axis);
  check_quantization("output_", inputs[6], inputs[7], dtype, output.shape, options.axis);
  check_bounds(options);
  outputs.push_back(output);
}

void add_reference(const QuantizedAdd& options, Arrays inputs, Arrays outputs) {
  QuantizedResult result = options;
  result.dtype = outputs[0].dtype;
  for_each_index(outputs[0].shape, [&](const Dims& index) {
    const float output_scale = of_element(inputs[6], index, options.axis, 1);
    const float zero_point = of_element(inputs[7], index, options.axis, 0);
    const auto steps_of = [&](const Array& values, const Array& scale, const Array& own_zero_point) {
      return (static_cast<float>(values.broadcast_at(index)) - of_element(own_zero_point, index, options.axis, 0)) *
             in_steps(of_element(scale, index, options.axis, 1), output_scale);
    };
    const float steps = steps_of(inputs[0], inputs[2], inputs[3]) + steps_of(inputs[1], inputs[4], inputs[5]);
    const StepBounds bounds = step_bounds(result, output_scale, static_cast<int>(zero_point));
    outputs[0].at(index) = from_steps(std::clamp(steps, bounds.low, bounds.high), zero_point, result.dtype);
  });
}

Sample add_sample(const Dims& shape, Random& random) {
  const SampleAxis along(shape, random);
  QuantizedAdd options{random_8_bit(random), along.axis};
  if (random.chance(0.4)) options.min = random.pick({0.0, -0.7});
  if (random.chance(0.3)) options.max = 1.5;
  std::vector<SampleInput> inputs{sample_bytes(shape, random_8_bit(random)), sample_bytes(shape, random_8_bit(random))};
  if (random.chance(0.4)) inputs[random.chance() ? 0 : 1].shape = random_broadcast_operand(random, shape);
  for (const DType dtype : {inputs[0].dtype, inputs[1].dtype, options.output_dtype}) {
    add_sample_quantization(inputs, random, dtype, along.lines, 0.01, 0.03);
  }
  return {options, std::move(inputs)};
}

constexpr std::string_view scale_doc = "f32, with one element or one per index along `axis`; by default 1.";
constexpr std::string_view zero_point_doc = "Of its tensor's type, and shaped as a scale may be; by default 0.";
constexpr std::string_view axis_doc = "The axis along which a scale or a zero point with several elements runs.";

OpRecord quantize_record() {
  return make_record(Definition<Quantize>{
      .doc = "round(x / scale) + zero_point, with one f32 division, ties to even and saturation, as ONNX's "
             "QuantizeLinear. A NaN quotient gives the zero point. So a scale of 0 gives the ends of the range, or the "
             "zero point where x is 0.",
      .inputs = {{"input", "f32, bf16 or f16."}, {"scale", scale_doc, true}, {"zero_point", zero_point_doc, true}},
      .outputs = {{"output", "The input's shape and layout."}},
      .options = {{"output_dtype", &Quantize::output_dtype, "i8 or u8. By default that of the zero point, or else u8."},
                  {"axis", &Quantize::axis, axis_doc}},
      .infer = infer_quantize,
      .reference = quantize_reference,
      .samples = samples_of<quantize_sample>,
      .random_sample = random_sample_of<quantize_sample>});
}

OpRecord dequantize_record() {
  return make_record(
      Definition<Dequantize>{.doc = "(x − zero_point) · scale, computed in f32, as ONNX's DequantizeLinear.",
                             .inputs = {{"input", "i8 or u8, or i32 without a zero point."},
                                        {"scale", scale_doc, true},
                                        {"zero_point", zero_point_doc, true}},
                             .outputs = {{"output", "The input's shape and layout."}},
                             .options = {{"output_dtype", &Dequantize::output_dtype, "f32, bf16 or f16."},
                                         {"axis", &Dequantize::axis, axis_doc}},
                             .infer = infer_dequantize,
                             .reference = dequantize_reference,
                             .samples = samples_of<dequantize_sample>,
                             .random_sample = random_sample_of<dequantize_sample>});
}

OpRecord dynamic_record() {
  return make_record(Definition<QuantizeDynamic>{
      .doc = "`quantize`, with the scale and the zero point that just fit the input and 0. With low = min(x, 0) and "
             "high = max(x, 0), scale = (high − low) / 255 and zero_point = the type's least value + round(−low / "
             "scale). By default it is ONNX's DynamicQuantizeLinear. A scale that would be 0 is 1. A NaN or an "
             "infinity in the input gives a scale that is not finite.",
      .inputs = {{"input", "f32, bf16 or f16."}},
      .outputs = {{"values", "The input's shape and layout."},
                  {"scale", "f32, with no axes, or with all of the input's but the last."},
                  {"zero_point", "Of the values' type and the scale's shape."}},
      .options = {{"output_dtype", &QuantizeDynamic::output_dtype, "i8 or u8."},
                  {"per_row", &QuantizeDynamic::per_row, "Whether each row, along the last axis, has its own scale."},
                  {"symmetric", &QuantizeDynamic::symmetric,
                   "Whether scale = the largest magnitude / 127, and the zero point is 0 for i8 and 128 for u8."}},
      .infer = infer_dynamic,
      .reference = dynamic_reference,
      .samples = samples_of<dynamic_sample>,
      .random_sample = random_sample_of<dynamic_sample>});
}

OpRecord add_record() {
  return make_record(Definition<QuantizedAdd>{
      .doc = "round((a − a_zero_point) · (a_scale / output_scale) + (b − b_zero_point) · (b_scale / output_scale)) + "
             "output_zero_point, where each operation is rounded to f32, with ties to even and saturation. A quotient "
             "of scales is limited to ±2⁹⁶, and is 0 in place of NaN.",
      .inputs = {{"a", "i8 or u8."},
                 {"b", "i8 or u8. The two are broadcast by NumPy's rule."},
                 {"a_scale", scale_doc, true},
                 {"a_zero_point", zero_point_doc, true},
                 {"b_scale", scale_doc, true},
                 {"b_zero_point", zero_point_doc, true},
                 {"output_scale", scale_doc, true},
                 {"output_zero_point", zero_point_doc, true}},
      .outputs = {{"output", "It has the layout of the first input that has its shape. It may be a or b."}},
      .options = {{"output_dtype", &QuantizedAdd::output_dtype,
                   "i8 or u8. By default that of the output's zero point, or else of a."},
                  {"axis", &QuantizedAdd::axis, "The result's axis along which scales and zero points may run."},
                  {"min", &QuantizedAdd::min, "The least that the real sum may be; 0 for ReLU."},
                  {"max", &QuantizedAdd::max, "The most that it may be."}},
      .traits = {.in_place_inputs = 0b11},
      .infer = infer_add,
      .reference = add_reference,
      .samples = samples_of<add_sample>,
      .random_sample = random_sample_of<add_sample>});
}

}  // namespace

void check_quantization(std::string_view prefix, const TensorSpec& scale, const TensorSpec& zero_point, DType dtype,
                        const Dims& shape, Index axis) {
  const auto check = [&](std::string_view name, const TensorSpec& spec, DType expected) {
    if (spec.defined() && spec.dtype != expected) require_dtype(std::string(prefix).append(name), spec, {expected});
    if (!runs_along_axis(spec)) return;
    const Dims lines(shape[checked_axis(axis, shape.size())]);
    require(may_equal(spec.shape, lines), "{}{} {} must have one element, or one per index along axis {} of {}: {}",
            prefix, name, spec.shape, axis, shape, lines);
  };
  check("scale", scale, DType::f32);
  check("zero_point", zero_point, dtype);
}

FittedQuantization fit_quantization(const QuantizeDynamic& options, float low, float high) {
  const int least = least_of_8_bit(options.output_dtype);
  float scale = options.symmetric ? std::max(-low, high) / 127 : (high - low) / 255;
  if (std::isnan(low) || std::isnan(high)) scale = NAN;
  if (scale == 0) scale = 1;
  if (options.symmetric) return {scale, least + 128};
  return {scale, least + (std::isfinite(scale) ? static_cast<int>(std::lrint(std::min(-low / scale, 255.0F))) : 0)};
}

float of_element(const Array& values, const Dims& index, Index axis, float if_absent) {
  return static_cast<float>(
      of_line(values, values.size() > 1 ? index[checked_axis(axis, index.size())] : 0, if_absent));
}

double from_steps(float steps, float zero_point, DType dtype) {
  const double least = least_of_8_bit(dtype);
  return std::clamp(static_cast<double>(std::nearbyint(steps)) + zero_point, least, least + 255);
}

void add_sample_quantization(std::vector<SampleInput>& inputs, Random& random, DType dtype, Index lines, double low,
                             double high) {
  const auto shape = [&] { return random.chance(0.3) ? Dims{} : Dims(lines); };
  inputs.push_back(random.chance(0.05) ? absent_input : SampleInput{shape(), DType::f32, low, high});
  inputs.push_back(random.chance(0.25) ? absent_input : sample_bytes(shape(), dtype));
}

void quantize_records(std::vector<OpRecord>& records) {
  for (const auto make : {quantize_record, dequantize_record, dynamic_record, add_record}) records.push_back(make());
}

}  // namespace ranvier::detail
