// quantized_conv: a convolution of 8-bit tensors, with an exact integer sum.
#include "ops/conv_geometry.hpp"
#include "ops/conv_samples.hpp"
#include "ops/conv_terms.hpp"
#include "ops/definition.hpp"
#include "ops/quantized_product.hpp"

namespace ranvier::detail {
namespace {

using Input = QuantizedInput;

/// The length of each sum, which is open if a size that it depends on is.
Index terms_of(const Dims& weight) {
  const Dims sizes(std::span(weight.begin() + 1, weight.end()));
  return has_open_dim(sizes) ? open_dim : element_count(sizes);
}

void infer(const QuantizedConv& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[Input::values];
  const Dims& weight = inputs[Input::weights].shape;
  const Dims shape = conv_output_shape(conv_geometry(conv_of(options), input.shape, weight), weight);
  require_shape("bias", inputs[Input::bias], shape[1]);
  check_quantized_product(options, inputs, {"input"}, {"weight", "output channel", shape[1]}, terms_of(weight));
  const Layout layout = is_channels_first(input) ? Layout::contiguous : Layout::channels_last;
  outputs.push_back(spec_in(layout, options.output_dtype, shape));
}

template <bool magnitude>
void reference(const QuantizedConv& options, Arrays inputs, Arrays outputs) {
  const Array& input = inputs[Input::values];
  Array weight = inputs[Input::weights];
  Array& output = outputs[0];
  for (Index i = 0; i < weight.size(); ++i) {
    weight[i] -= of_line(inputs[Input::weight_zero_point], i / terms_of(weight.shape), 0);
  }
  const double zero_point = of_line(inputs[Input::zero_point], 0, 0);
  for_each_term(conv_geometry(conv_of(options), input.shape, weight.shape),
                [&](Index x, Index w, Index y) { output[y] += (input[x] - zero_point) * weight[w]; });
  for_each_index(output.shape, [&](const Dims& index) {
    double& value = output.at(index);
    value = finish_sum(options, inputs, value, of_line(inputs[Input::bias], index[1], 0), 0, index[1], magnitude);
  });
}

Sample sample(Random& random, const ConvSample& conv) {
  QuantizedResult result = QuantizedConv{};
  std::vector<SampleInput> inputs =
      sample_quantized_product(random, conv.input, conv.weight, 1, conv.weight[0], terms_of(conv.weight), result);
  const Conv& geometry = conv.options;
  return {QuantizedConv{geometry.stride, geometry.padding, geometry.dilation, geometry.groups, geometry.padding_end,
                        geometry.same_padding, result.dtype, result.min, result.max},
          std::move(inputs)};
}

/// Those of `conv`, apart from the ones that are there for Winograd's method or for other borders.
std::vector<Sample> quantized_conv_samples() {
  constexpr Index most_products = 150'000;
  Random random(1);
  std::vector<Sample> samples{sample(random, {{1, 12, 9, 8}, {70, 12, 3, 3}, {.padding = 1}})};
  for (const ConvSample& conv : conv_samples()) {
    if (conv.options.border != Border::zeros) continue;
    if (element_count(conv.output()) * terms_of(conv.weight) <= most_products) samples.push_back(sample(random, conv));
  }
  return samples;
}

}  // namespace

OpRecord quantized_conv_record() {
  return make_record(Definition<QuantizedConv>{
      .doc = "`conv` on 8 bits: y = input_scale · weight_scale · Σ (input − input_zero_point)(weight − "
             "weight_zero_point) + bias. The padding holds the input's zero point, which stands for 0. The sum is "
             "exact, and becomes a result as in `quantized_matmul`.",
      .inputs = {{"input", "[N,C,...], i8 or u8."},
                 {"weight", "[O,C/groups,...], i8 or u8."},
                 {"bias", "[O], f32 or i32.", true},
                 {"weight_scale", "f32, with one element or [O]; by default 1.", true},
                 {"weight_zero_point", "Of the weight's type, with one element or [O]; by default 0.", true},
                 {"input_scale", "f32, with one element; by default 1.", true},
                 {"input_zero_point", "Of the input's type, with one element; by default 0.", true},
                 {"output_scale", "f32, with one element; by default 1.", true},
                 {"output_zero_point", "Of the output's type, with one element; by default 0.", true}},
      .outputs = {{"output", "[N,O,...]. Channels-first if the input is, else channels-last."}},
      .options = {{"stride", &QuantizedConv::stride, "The step between windows, for all spatial axes or for each."},
                  {"padding", &QuantizedConv::padding, "What is added before each spatial axis, and by default after."},
                  {"dilation", &QuantizedConv::dilation, "The step between a kernel's taps; 1 is dense."},
                  {"groups", &QuantizedConv::groups, "How many separate convolutions the channels are divided among."},
                  {"padding_end", &QuantizedConv::padding_end, "The padding after each axis, where it differs."},
                  {"same_padding", &QuantizedConv::same_padding, "Pads so that an output size is ceil(size / stride)."},
                  {"output_dtype", &QuantizedConv::output_dtype, "f32, bf16, f16, i32, i8 or u8."},
                  {"min", &QuantizedConv::min, "The least that y may be, before it is quantised; 0 for ReLU."},
                  {"max", &QuantizedConv::max, "The most that y may be."}},
      .traits = {.fusion = Fusion::takes_epilogue},
      .infer = infer,
      .reference = reference<false>,
      .magnitude = reference<true>,
      .flops =
          [](const QuantizedConv&, Specs inputs, Specs outputs) {
            return 2 * static_cast<double>(element_count(outputs[0].shape)) *
                   static_cast<double>(terms_of(inputs[Input::weights].shape));
          },
      .samples = quantized_conv_samples,
      .random_sample = [](Random& random) { return sample(random, random_conv_sample(random)); }});
}

}  // namespace ranvier::detail
