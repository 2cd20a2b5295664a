// Convolution, its two gradients and its transpose. All are one sum of products x·w·y, with a different factor as the
// result.
#include <ranvier/ops/conv.hpp>
#include <ranvier/ops/movement.hpp>
#include <ranvier/ops/reduce.hpp>
#include "ops/conv_geometry.hpp"
#include "ops/conv_samples.hpp"
#include "ops/conv_terms.hpp"
#include "ops/definition.hpp"
#include "ops/mixed_types.hpp"

namespace ranvier::detail {

template <>
std::vector<std::string_view> enumerator_names<Border>() {
  return {"zeros", "reflect", "replicate", "circular"};
}

template <>
std::vector<std::string_view> enumerator_names<ConvAlgorithm>() {
  return {"automatic", "direct"};
}

namespace {

template <class Options = Conv>
std::vector<Option> conv_options() {
  std::vector<Option> options{
      {"stride", &Options::stride, "The step between windows, for all spatial axes or for each."},
      {"padding", &Options::padding,
       "What is added before each spatial axis, and by default after it. Negative padding crops."},
      {"dilation", &Options::dilation, "The step between a kernel's taps; 1 is dense."},
      {"groups", &Options::groups, "How many separate convolutions the channels are divided among."},
      {"padding_end", &Options::padding_end, "The padding after each axis, where it differs from that before."},
      {"same_padding", &Options::same_padding,
       "Pads so that an output size is ceil(size / stride), with any odd element at the end."},
      {"border", &Options::border, "What the padding holds."},
      {"algorithm", &Options::algorithm,
       "`automatic` may use Winograd's method, which rounds differently, spreads a NaN or an infinity over a few "
       "neighbouring outputs and does not keep exact zeros. `direct` sums the products as they are written."},
  };
  if constexpr (std::is_same_v<Options, ConvTranspose>) {
    options.emplace_back("output_padding", &Options::output_padding,
                         "What is added to the end of each axis of the output.");
  }
  options.emplace_back("output_dtype", &Options::output_dtype,
                       "The type of the forward op's output; by default, that of its input.");
  return options;
}

Dims output_shape(const Conv& options, const TensorSpec& input, const TensorSpec& weight) {
  return conv_output_shape(conv_geometry(options, input.shape, weight.shape), weight.shape);
}

void check_backward(const Conv& options, const TensorSpec& input, const TensorSpec& weight,
                    const TensorSpec& grad_output) {
  product_dtype("input", input, "weight", weight, {}, options.output_dtype);
  require_mixable("grad_output", grad_output.dtype, "input", input.dtype);
  require_shape("grad_output", grad_output, output_shape(options, input, weight));
}

Layout layout_following(const TensorSpec& spec) {
  return is_channels_first(spec) ? Layout::contiguous : Layout::channels_last;
}

double flops_of(const TensorSpec& output, const TensorSpec& weight) {
  if (weight.shape[0] == 0) return 0;
  const Index terms = element_count(weight.shape) / weight.shape[0];
  return 2 * static_cast<double>(element_count(output.shape)) * static_cast<double>(terms);
}

template <Sample (*Convert)(const ConvSample&)>
std::vector<Sample> samples_as() {
  std::vector<Sample> samples;
  for (const ConvSample& sample : conv_samples()) samples.push_back(Convert(sample));
  return samples;
}

Sample as_forward(const ConvSample& sample) {
  const bool biased = element_count(sample.input) % 3 != 1;
  return {sample.options, {{sample.input}, {sample.weight}, biased ? SampleInput{sample.weight[0]} : absent_input}};
}
Sample as_backward_data(const ConvSample& sample) {
  return {ConvBackwardData{sample.options}, {{sample.output()}, {sample.weight}, {sample.input}}};
}
Sample as_backward_weight(const ConvSample& sample) {
  return {ConvBackwardWeight{sample.options}, {{sample.output()}, {sample.input}, {sample.weight}}};
}

Sample as_transpose(const ConvSample& sample) {
  const Conv& conv = sample.options;
  ConvTranspose options{conv.stride,       conv.padding, conv.dilation,  conv.groups, conv.padding_end,
                        conv.same_padding, conv.border,  conv.algorithm, {},          conv.output_dtype};
  // What the stride leaves over, which gives back the convolution's input size.
  const ConvGeometry geometry = conv_geometry(conv, sample.input, sample.weight);
  const int rank = sample.input.size();
  const Dims end =
      per_axis("padding_end", conv.padding_end.empty() ? conv.padding : conv.padding_end, rank - 2, INT32_MIN);
  for (int i = 2; i < rank; ++i) {
    const ConvAxis& axis = geometry.axes[pixel_axis_of(i, rank)];
    options.output_padding.push_back(
        conv.same_padding ? 0 : (axis.input + axis.padding + end[i - 2] - axis.span()) % axis.stride);
  }
  return {options,
          {{sample.output()},
           {sample.weight},
           element_count(sample.input) % 3 != 1 ? SampleInput{sample.input[1]} : absent_input}};
}

void add_bias(Array& output, const Array& bias) {
  if (bias.defined()) for_each_index(output.shape, [&](const Dims& index) { output.at(index) += bias[index[1]]; });
}

constexpr Traits contraction{.fusion = Fusion::takes_epilogue, .multilinear = true};
constexpr std::string_view weight_shape = "[O,C/groups,...], with the kernel's sizes last.";

}  // namespace

OpRecord conv_record() {
  return make_record<Conv>({
      .doc = "Convolution in 1, 2 or 3 dimensions: y[n,o,p] = bias[o] + Σ x[n, c, p·stride + k·dilation − padding] · "
             "weight[o,c,k], over the taps k and the channels c of o's group. Each operand is f32, bf16 or f16, "
             "whatever the others are, or all are f64.",
      .inputs = {{"input", "[N,C,...]."}, {"weight", weight_shape}, {.name = "bias", .doc = "[O].", .optional = true}},
      .outputs = {{"output",
                   "[N,O,...]. Channels-first if the input is, else channels-last, including when the input has "
                   "one channel or one pixel and so is both."}},
      .options = conv_options(),
      .traits = contraction,
      .infer =
          [](const Conv& options, Specs inputs, SpecList& outputs) {
            const DType dtype = product_dtype("input", inputs[0], "weight", inputs[1], inputs[2], options.output_dtype);
            const Dims shape = output_shape(options, inputs[0], inputs[1]);
            require_shape("bias", inputs[2], shape[1]);
            outputs.push_back(spec_in(layout_following(inputs[0]), dtype, shape));
          },
      .reference =
          [](const Conv& options, Arrays inputs, Arrays outputs) {
            Array& output = outputs[0];
            for_each_term(conv_geometry(options, inputs[0].shape, inputs[1].shape),
                          [&](Index x, Index w, Index y) { output[y] += inputs[0][x] * inputs[1][w]; });
            add_bias(output, inputs[2]);
          },
      .gradient =
          [](const Conv& options, const GradientContext& context) {
            const Tensor& dy = context.grad_outputs[0];
            const Tensor& input = context.inputs[0];
            const Tensor& weight = context.inputs[1];
            // In this order a program can put the input's gradient where the input has just been read.
            const Tensor grad_weight = context.wanted[1] ? conv_backward_weight(dy, input, weight, options) : Tensor();
            return std::vector{context.wanted[0] ? conv_backward_data(dy, weight, input, options) : Tensor(),
                               grad_weight,
                               context.wanted[2] ? conv_backward_bias(dy, context.inputs[2].dtype()) : Tensor()};
          },
      .flops = [](const Conv&, Specs inputs, Specs outputs) { return flops_of(outputs[0], inputs[1]); },
      .samples = samples_as<as_forward>,
      .random_sample = [](Random& random) { return as_forward(random_conv_sample(random)); },
  });
}

OpRecord conv_backward_data_record() {
  return make_record<ConvBackwardData>({
      .doc = "The gradient of `conv`, with the same options, with respect to its input.",
      .inputs = {{"grad_output", "The gradient of the convolution's output."},
                 {"weight", weight_shape},
                 {.name = "input",
                  .doc = "Gives the result's type, shape and layout, so the result's own tensor will do.",
                  .shape_only = true}},
      .outputs = {{"grad_input", "Like `input`."}},
      .options = conv_options(),
      .traits = contraction,
      .infer =
          [](const ConvBackwardData& options, Specs inputs, SpecList& outputs) {
            check_backward(options.forward, inputs[2], inputs[1], inputs[0]);
            outputs.push_back(spec_in(layout_following(inputs[2]), inputs[2].dtype, inputs[2].shape));
          },
      .reference =
          [](const ConvBackwardData& options, Arrays inputs, Arrays outputs) {
            for_each_term(conv_geometry(options.forward, inputs[2].shape, inputs[1].shape),
                          [&](Index x, Index w, Index y) { outputs[0][x] += inputs[0][y] * inputs[1][w]; });
          },
      .flops = [](const ConvBackwardData&, Specs inputs, Specs) { return flops_of(inputs[0], inputs[1]); },
      .samples = samples_as<as_backward_data>,
      .random_sample = [](Random& random) { return as_backward_data(random_conv_sample(random)); },
  });
}

OpRecord conv_backward_weight_record() {
  return make_record<ConvBackwardWeight>({
      .doc =
          "The gradient of `conv`, with the same options, with respect to its weight. The gradient of its bias is the "
          "`sum` of `grad_output` over all axes but the channels.",
      .inputs = {{"grad_output", "The gradient of the convolution's output."},
                 {"input", "[N,C,...]."},
                 {.name = "weight",
                  .doc = "Gives the result's type, shape and layout, so the result's own tensor will do.",
                  .shape_only = true}},
      .outputs = {{"grad_weight", "Like `weight`."}},
      .options = conv_options(),
      .traits = contraction,
      .infer =
          [](const ConvBackwardWeight& options, Specs inputs, SpecList& outputs) {
            check_backward(options.forward, inputs[1], inputs[2], inputs[0]);
            outputs.push_back(spec_like(inputs[2]));
          },
      .reference =
          [](const ConvBackwardWeight& options, Arrays inputs, Arrays outputs) {
            for_each_term(conv_geometry(options.forward, inputs[1].shape, inputs[2].shape),
                          [&](Index x, Index w, Index y) { outputs[0][w] += inputs[0][y] * inputs[1][x]; });
          },
      .flops = [](const ConvBackwardWeight&, Specs inputs, Specs) { return flops_of(inputs[0], inputs[2]); },
      .samples = samples_as<as_backward_weight>,
      .random_sample = [](Random& random) { return as_backward_weight(random_conv_sample(random)); },
  });
}

OpRecord conv_transpose_record() {
  return make_record<ConvTranspose>({
      .doc =
          "The transpose of the `conv` that has the same options, plus a bias. An output size is (size − 1)·stride + "
          "(kernel − 1)·dilation + 1 + output_padding, less the padding at both ends; with `same_padding` it is "
          "size·stride.",
      .inputs = {{"input", "[N,C,...]."},
                 {"weight", "[C,O/groups,...], with the kernel's sizes last."},
                 {.name = "bias", .doc = "[O].", .optional = true}},
      .outputs = {{"output", "[N,O,...]. Channels-first if the input is, else channels-last."}},
      .options = conv_options<ConvTranspose>(),
      .traits = contraction,
      .infer =
          [](const ConvTranspose& options, Specs inputs, SpecList& outputs) {
            const DType dtype = product_dtype("input", inputs[0], "weight", inputs[1], inputs[2], options.output_dtype);
            const Dims shape = conv_transpose_output_shape(options, inputs[0].shape, inputs[1].shape);
            require_shape("bias", inputs[2], shape[1]);
            outputs.push_back(spec_in(layout_following(inputs[0]), dtype, shape));
          },
      .reference =
          [](const ConvTranspose& options, Arrays inputs, Arrays outputs) {
            Array& output = outputs[0];
            for_each_term(
                conv_geometry(conv_transposed_by(options, output.shape.size()), output.shape, inputs[1].shape),
                [&](Index x, Index w, Index y) { output[x] += inputs[0][y] * inputs[1][w]; });
            add_bias(output, inputs[2]);
          },
      .gradient =
          [](const ConvTranspose& options, const GradientContext& context) {
            const Tensor& dy = context.grad_outputs[0];
            const Tensor& weight = context.inputs[1];
            Conv adjoint = conv_transposed_by(options, dy.rank());
            adjoint.output_dtype = context.inputs[0].dtype();
            return std::vector{
                context.wanted[0] ? conv(dy, weight, {}, adjoint) : Tensor(),
                context.wanted[1] ? conv_backward_weight(context.inputs[0], dy, weight, adjoint) : Tensor(),
                context.wanted[2] ? conv_backward_bias(dy, context.inputs[2].dtype()) : Tensor()};
          },
      .flops = [](const ConvTranspose&, Specs inputs, Specs) { return flops_of(inputs[0], inputs[1]); },
      .samples = samples_as<as_transpose>,
      .random_sample = [](Random& random) { return as_transpose(random_conv_sample(random)); },
  });
}

}  // namespace ranvier::detail

namespace ranvier {

Tensor conv_backward_bias(const Tensor& grad_output, DType dtype) {
  detail::require(grad_output.defined(), "conv_backward_bias: grad_output is absent");
  detail::require(grad_output.rank() >= 3, "conv_backward_bias: grad_output {} must be [N,C,...] with a spatial axis",
                  grad_output.shape());
  Dims axes{0};
  for (int axis = 2; axis < grad_output.rank(); ++axis) axes.push_back(axis);
  return sum(grad_output, {.axes = axes, .output_dtype = dtype});
}

}  // namespace ranvier
