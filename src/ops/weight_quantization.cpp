// quantize_weight and dequantize_weight.
#include <ranvier/ops/weight_only.hpp>

#include "ops/weight_format.hpp"

namespace ranvier::detail {
namespace {

constexpr std::string_view bits_doc = "8 or 4. 4-bit values lie two to a byte, the first in the low half.";
constexpr std::string_view group_doc = "The values of a row that share a scale; the last group may be short. 0 is all.";

void infer_quantize(const QuantizeWeight& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& weight = inputs[0];
  require_floating("weight", weight);
  require(weight.rank() == 2, "weight {} must have two dimensions, [out,in]", weight.shape);
  const auto format = WeightFormat::of(options, weight.shape[1]);
  require_weight_format(format);
  const auto rows_of = [&](DType dtype, Index count) {
    return spec_in(Layout::contiguous, dtype, {weight.shape[0], count});
  };
  outputs.push_back(rows_of(options.symmetric ? DType::i8 : DType::u8, format.row_bytes()));
  outputs.push_back(rows_of(chosen_float("scale_dtype", options.scale_dtype, weight.dtype), format.groups()));
  outputs.push_back(options.symmetric ? spec_in(Layout::contiguous, DType::i8, {})
                                      : rows_of(DType::u8, format.bytes(format.groups())));
}

/// Sets value `position` of a row of packed integers, which started as zeros.
void pack(Array& bytes, Index row, Index position, Index bits, double value) {
  double& byte = bytes.at({row, position * bits / 8});
  if (bits == 8) {
    byte = value;
  } else {
    byte += position % 2 == 0 ? static_cast<int>(value) & 15 : 16 * value;
  }
}

void quantize_reference(const QuantizeWeight& options, Arrays inputs, Arrays outputs) {
  const auto format = WeightFormat::of(options, inputs[0].shape[1]);
  for (Index row = 0; row < inputs[0].shape[0]; ++row) {
    for (Index group = 0; group < format.groups(); ++group) {
      const Range ks = block_of(format.depth, format.span(), group);
      const auto first = inputs[0].values.begin() + row * format.depth;
      std::vector<double> values(first + ks.begin, first + ks.end);
      const auto [scale, zero_point] = quantize_group(values, format.bits, options.symmetric, outputs[1].dtype);
      for (Index k = ks.begin; const double value : values) pack(outputs[0], row, k++, format.bits, value);
      outputs[1].at({row, group}) = scale;
      if (!options.symmetric) pack(outputs[2], row, group, format.bits, zero_point);
    }
  }
}

std::vector<Sample> quantize_samples() {
  return {{QuantizeWeight{}, {{{5, 70}}}},
          {QuantizeWeight{4, 32, false}, {{{9, 200}}}},
          {QuantizeWeight{4, 2, false, DType::f16}, {{{3, 301}, DType::f32, 0.5, 2}}},
          {QuantizeWeight{4, 16, true, DType::bf16}, {{{33, 1001}}}},
          {QuantizeWeight{8, 7, false}, {{{4, 30}, DType::f32, 0, 0}}},
          {QuantizeWeight{8, 0, false, DType::f16}, {{{6, 40}, DType::f32, -2e-5, 1e-5}}},  // Scales that underflow.
          {QuantizeWeight{4, 0, false}, {{{3, 0}}}}};
}

Sample random_quantize_sample(Random& random) {
  const WeightFormat format = random_weight_format(random, random.integer(1, 200));
  const bool symmetric = random.chance();
  return {QuantizeWeight{format.bits, format.group_size, symmetric, random.pick({DType::none, DType::f16, DType::f32})},
          {{{random.integer(1, 12), format.depth}}}};
}

WeightFormat format_of(const DequantizeWeight& options, const Dims& shape) {
  const Index bytes = shape.empty() ? 0 : shape.back();
  const Index held = bytes == open_dim || options.bits != 4 ? bytes : checked_multiply(bytes, 2);
  return WeightFormat::of(options, options.in_features.value_or(held));
}

void infer_dequantize(const DequantizeWeight& options, Specs inputs, SpecList& outputs) {
  require(options.in_features.value_or(0) >= 0, "in_features is {}, but cannot be negative",
          options.in_features.value_or(0));
  const WeightFormat format = format_of(options, inputs[0].shape);
  require_quantized_weight(format, inputs);
  outputs.push_back(spec_in(Layout::contiguous, chosen_float("output_dtype", options.output_dtype, inputs[1].dtype),
                            {inputs[0].shape[0], format.depth}));
}

void dequantize_reference(const DequantizeWeight& options, Arrays inputs, Arrays outputs) {
  outputs[0].values = dequantized(format_of(options, inputs[0].shape), inputs);
}

std::vector<Sample> dequantize_samples() {
  using enum SampleZeroPoint;
  return {{DequantizeWeight{}, sample_weight({8, 0, 70}, 5, DType::i8, none)},
          {DequantizeWeight{4, 32}, sample_weight({4, 32, 600}, 19, DType::u8, per_group)},
          {DequantizeWeight{4, 3, 41, DType::bf16}, sample_weight({4, 3, 41}, 9, DType::i8, per_group)},
          {DequantizeWeight{8, 16}, sample_weight({8, 16, 50}, 20, DType::u8, one)}};
}

Sample random_dequantize_sample(Random& random) {
  const WeightFormat format = random_weight_format(random, random.integer(1, 200));
  return {DequantizeWeight{format.bits, format.group_size, format.depth},
          random_sample_weight(random, format, random.integer(1, 40))};
}

}  // namespace

OpRecord quantize_weight_record() {
  return make_record<QuantizeWeight>({
      .doc = "Rounds a weight to the nearest of 2^bits levels per group, with ties to even, for weight_only_linear. A "
             "group that holds an infinity or a NaN gets the scale NaN and the values 0.",
      .inputs = {{"weight", "[out,in]."}},
      .outputs = {{"values", "[out,in], or [out,⌈in/2⌉] for 4 bits; i8 if symmetric, else u8."},
                  {"scale", "[out,groups]."},
                  {"zero_point", "[out,groups], packed like the values; if symmetric, one 0."}},
      .options = {{"bits", &QuantizeWeight::bits, bits_doc},
                  {"group_size", &QuantizeWeight::group_size, group_doc},
                  {"symmetric", &QuantizeWeight::symmetric,
                   "Whether the scale is max|w| / (2^(bits−1) − 1). If not, the levels span the group's range, widened "
                   "to include 0."},
                  {"scale_dtype", &QuantizeWeight::scale_dtype, "f32, bf16 or f16; by default the weight's."}},
      .infer = infer_quantize,
      .reference = quantize_reference,
      .samples = quantize_samples,
      .random_sample = random_quantize_sample,
  });
}

OpRecord dequantize_weight_record() {
  return make_record<DequantizeWeight>({
      .doc = "The floats that a quantised weight stands for: scale · (weight − zero_point).",
      .inputs = {{"weight", "As for weight_only_linear."},
                 {"scale", "As for weight_only_linear."},
                 {"zero_point", "As for weight_only_linear.", true}},
      .outputs = {{"output", "[out,in], contiguous."}},
      .options = {{"bits", &DequantizeWeight::bits, bits_doc},
                  {"group_size", &DequantizeWeight::group_size, group_doc},
                  {"in_features", &DequantizeWeight::in_features, "By default as many as the bytes of a row hold."},
                  {"output_dtype", &DequantizeWeight::output_dtype, "f32, bf16 or f16; by default the scale's."}},
      .infer = infer_dequantize,
      .reference = dequantize_reference,
      .samples = dequantize_samples,
      .random_sample = random_dequantize_sample,
  });
}

}  // namespace ranvier::detail
