// The dense layer with quantised weights.
#include <cmath>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/movement.hpp>
#include <ranvier/ops/reduce.hpp>
#include <ranvier/ops/weight_only.hpp>

#include "ops/open_sizes.hpp"
#include "ops/weight_format.hpp"

namespace ranvier::detail {
namespace {

enum WeightOnlyInput : std::size_t { activations, values, scale, zero_point, bias, input_count };

void infer(const WeightOnlyLinear& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[activations];
  require_floating("input", input);
  require(input.rank() >= 1, "input {} must have at least one dimension", input.shape);
  require_quantized_weight(WeightFormat::of(options, input.shape.back()), inputs.subspan(values, weight_parts));
  require(!options.quantize_input || options.group_size % 8 == 0,
          "group_size is {}, but quantize_input needs a multiple of 8", options.group_size);
  require_floating("bias", inputs[bias]);
  require_shape("bias", inputs[bias], inputs[values].shape[0]);
  chosen_float("scale", inputs[scale].dtype, input.dtype);
  chosen_float("bias", inputs[bias].dtype, input.dtype);
  Dims shape = input.shape;
  shape[shape.size() - 1] = inputs[values].shape[0];
  outputs.push_back(
      spec_in(Layout::contiguous, chosen_float("output_dtype", options.output_dtype, input.dtype), shape));
}

/// What the input stands for after `quantize_input`.
void round_to_8_bits(const WeightFormat& format, std::vector<double>& input) {
  for (auto row = input.begin(); row != input.end(); row += format.depth) {
    for (Index group = 0; group < format.groups(); ++group) {
      const Range ks = block_of(format.depth, format.span(), group);
      const std::span<double> part(row + ks.begin, row + ks.end);
      const double step = quantize_group(part, 8, true, DType::f32).scale;
      for (double& value : part) value *= step;
    }
  }
}

/// With `magnitude`, no term cancels another.
template <bool magnitude>
void reference(const WeightOnlyLinear& options, Arrays inputs, Arrays outputs) {
  const auto format = WeightFormat::of(options, inputs[activations].shape.back());
  const std::vector<double> weights = dequantized(format, inputs.subspan(values, weight_parts));
  std::vector<double> input = inputs[activations].values;
  if (options.quantize_input) round_to_8_bits(format, input);
  const auto term = [](double value) { return magnitude ? std::abs(value) : value; };
  const Index n = inputs[values].shape[0];
  for (Index i = 0; i < outputs[0].size(); ++i) {
    const double* x = input.data() + i / n * format.depth;
    const double* w = weights.data() + i % n * format.depth;
    double total = inputs[bias].defined() ? term(inputs[bias][i % n]) : 0;
    for (Index k = 0; k < format.depth; ++k) total += term(x[k] * w[k]);
    outputs[0][i] = total;
  }
}

std::vector<Tensor> gradient(const WeightOnlyLinear& options, const GradientContext& context) {
  if (options.quantize_input) fail(ErrorCode::unsupported, "weight_only_linear has no gradient with quantize_input");
  const Tensor& x = context.inputs[activations];
  const Tensor& dy = context.grad_outputs[0];
  const Tensor& scales = context.inputs[scale];
  const auto format = WeightFormat::of(options, known_size(x.size(-1), "the input's last size"));
  const DType wide = x.dtype() == DType::f64 ? DType::f64 : DType::f32;
  const auto weight_with = [&](const Tensor& factor) {
    return dequantize_weight({context.inputs[values], factor, context.inputs[zero_point]},
                             {format.bits, format.group_size, format.depth, wide});
  };
  const Index n = dy.size(-1);
  std::vector<Tensor> gradients(input_count);
  if (context.wanted[activations])
    gradients[activations] = cast(matmul(cast(dy, wide), weight_with(scales)), x.dtype());
  if (context.wanted[scale]) {
    Index rows = 1;
    for (int axis = 0; axis + 1 < x.rank(); ++axis) rows = Size(rows) * x.size(axis);
    const Tensor of_weight =
        matmul(cast(dy, wide).reshape({rows, n}).transpose(), cast(x, wide).reshape({rows, format.depth}));
    const Tensor terms = pad(multiply(of_weight, weight_with(full_like(scales, 1))),
                             {.padding_end = format.groups() * format.span() - format.depth});
    const Tensor sums = sum(terms.reshape({n, format.groups(), format.span()}), {.axes = 2});
    gradients[scale] = cast(scales.rank() == 0 ? sum(sums) : sums.reshape(scales.shape()), scales.dtype());
  }
  if (context.wanted[bias]) gradients[bias] = sum_to(dy, n, context.inputs[bias].dtype());
  return gradients;
}

double flops(const WeightOnlyLinear& /*options*/, Specs inputs, Specs outputs) {
  return 2 * static_cast<double>(element_count(outputs[0].shape)) *
         static_cast<double>(inputs[activations].shape.back());
}

Sample sample_of(const WeightOnlyLinear& options, const Dims& input, std::vector<SampleInput> weight, bool has_bias) {
  const Index features = weight[0].shape[0];
  weight.insert(weight.begin(), {input});
  weight.push_back(has_bias ? SampleInput{features} : absent_input);
  return {options, std::move(weight)};
}

/// Those with `quantize_input`, which has no gradient, are too large to be asked for one.
std::vector<Sample> weight_only_samples() {
  using enum SampleZeroPoint;
  const auto sample = [](const WeightOnlyLinear& options, const Dims& input, Index features, DType dtype,
                         SampleZeroPoint zero) {
    return sample_of(options, input, sample_weight(WeightFormat::of(options, input.back()), features, dtype, zero),
                     features % 2 != 0);
  };
  const DType i8 = DType::i8;
  const DType u8 = DType::u8;
  return {sample({}, {1, 150}, 35, i8, none),
          sample({4, 32}, {333}, 19, i8, none),
          sample({4, 8}, {2, 3, 400}, 21, u8, per_group),
          sample({4, 128}, {7, 512}, 10, u8, one),
          sample({8, 48}, {4, 200}, 9, u8, per_group),
          sample({4, 32}, {2, 9, 801}, 5, i8, per_group),
          sample({8, 0}, {17, 40}, 70, u8, none),
          sample({4, 32, true}, {11, 521}, 19, u8, per_group),
          sample({8, 0, true}, {9, 650}, 18, i8, none),
          sample({8, 48, true}, {17, 850}, 7, u8, per_group),
          sample({4, 32}, {3, 0}, 5, u8, per_group),
          sample({8, 0}, {20, 0}, 5, i8, none),
          sample({}, {0, 8}, 3, i8, none)};
}

Sample random_weight_only(Random& random) {
  Dims input;
  for (Index axes = random.integer(0, 2); axes > 0; --axes) input.push_back(random.integer(1, 5));
  input.push_back(random.integer(1, 300));
  const WeightFormat format = random_weight_format(random, input.back());
  std::vector<SampleInput> weight = random_sample_weight(random, format, random.integer(1, 20));
  return sample_of({format.bits, format.group_size}, input, std::move(weight), random.chance());
}

}  // namespace

OpRecord weight_only_linear_record() {
  return make_record<WeightOnlyLinear>({
      .doc = "A dense layer with 8-bit or 4-bit weights: y = x·(scale · (weight − zero_point))ᵀ + bias, summed in f32. "
             "Each row of the weight is cut into groups, each with a scale and a zero point. The input, the scale and "
             "the bias may each be f32, bf16 or f16.",
      .inputs = {{"input", "[...,in]."},
                 {"weight", "[out,in], or [out,⌈in/2⌉] for 4 bits; i8 for signed values and u8 for unsigned ones."},
                 {"scale", "[out,groups], or [out] if there is one group, or [] for all."},
                 {"zero_point", "Of the weight's type, shaped like a scale and packed like the weight; by default 0.",
                  true},
                 {"bias", "[out].", true}},
      .outputs = {{"output", "[...,out], contiguous."}},
      .options = {{"bits", &WeightOnlyLinear::bits, "8 or 4. Of two 4-bit values, the first is a byte's low half."},
                  {"group_size", &WeightOnlyLinear::group_size, "The last group may be short. 0 is the whole row."},
                  {"quantize_input", &WeightOnlyLinear::quantize_input,
                   "Rounds each group of each row of the input to 8 bits, as a symmetric quantize_weight with f32 "
                   "scales would, so that a few rows can be multiplied as integers. It needs a group_size that is a "
                   "multiple of 8, and has no "
                   "gradient."},
                  {"output_dtype", &WeightOnlyLinear::output_dtype, "f32, bf16 or f16; by default the input's."}},
      .traits = {.fusion = Fusion::takes_epilogue},
      .infer = infer,
      .reference = reference<false>,
      .magnitude = reference<true>,
      .gradient = gradient,
      .flops = flops,
      .samples = weight_only_samples,
      .random_sample = random_weight_only,
  });
}

}  // namespace ranvier::detail
