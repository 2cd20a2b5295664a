// layer_norm, rms_norm and their gradients.
#include <limits>
#include <ranvier/ops/norm.hpp>

#include "ops/norm.hpp"

namespace ranvier::detail {

double epsilon_of(const RmsNorm& options, DType input) {
  return options.epsilon.value_or(input == DType::f64 ? std::numeric_limits<double>::epsilon()
                                                      : std::numeric_limits<float>::epsilon());
}

namespace {

/// The shapes of the tensors that go with an input which is normalised over some of its axes.
struct LayerShapes {
  LayerShapes(const Dims& axes, const Dims& input) : statistics(input) {
    const unsigned bits = checked_axes(axes, input.size());
    require(bits != 0, "axes must name at least one axis of input {}", input);
    groups = {input, bits, bits};
    for (int axis = 0; axis < input.size(); ++axis) {
      if ((bits >> axis & 1U) == 0) continue;
      parameter.push_back(input[axis]);
      statistics[axis] = 1;
    }
  }
  NormGroups groups;
  Dims parameter;
  Dims statistics;
};

void require_layer_parameter(std::string_view name, const TensorSpec& spec, const Dims& axes, const TensorSpec& input,
                             const Dims& shape) {
  require_parameter_dtype(name, spec, input);
  require(!spec.defined() || may_equal(spec.shape, shape), "{} {} must have shape {}, which input {} has on axes {}",
          name, spec.shape, shape, input.shape, axes);
}

LayerShapes checked_layer_shapes(const Dims& axes, double epsilon, const TensorSpec& input, const TensorSpec& weight) {
  require_floating("input", input);
  const LayerShapes shapes(axes, input.shape);
  require_epsilon(epsilon);
  require_layer_parameter("weight", weight, axes, input, shapes.parameter);
  return shapes;
}

void infer_layer_norm(const LayerNorm& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[0];
  const LayerShapes shapes = checked_layer_shapes(options.axes, options.epsilon, input, inputs[1]);
  require_layer_parameter("bias", inputs[2], options.axes, input, shapes.parameter);
  require_same_dtype("bias", inputs[2], "weight", inputs[1]);
  const TensorSpec statistics = spec_like(input, statistics_dtype(input), shapes.statistics);
  outputs.push_back(spec_like(input));
  outputs.push_back(statistics);
  outputs.push_back(statistics);
}

void infer_rms_norm(const RmsNorm& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[0];
  const LayerShapes shapes = checked_layer_shapes(options.axes, epsilon_of(options, input.dtype), input, inputs[1]);
  outputs.push_back(spec_like(input));
  outputs.push_back(spec_like(input, statistics_dtype(input), shapes.statistics));
}

void infer_layer_norm_backward(const LayerNormBackward& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[1];
  const LayerShapes shapes = checked_layer_shapes(options.forward.axes, options.forward.epsilon, input, inputs[4]);
  require_like_input("grad_output", inputs[0], input);
  require_statistic("mean", inputs[2], input, shapes.statistics);
  require_statistic("inverse_deviation", inputs[3], input, shapes.statistics);
  const TensorSpec parameter = parameter_gradient_spec(inputs[4], input.dtype, shapes.parameter);
  outputs.push_back(spec_like(input));
  outputs.push_back(parameter);
  outputs.push_back(parameter);
}

void infer_rms_norm_backward(const RmsNormBackward& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[1];
  const LayerShapes shapes =
      checked_layer_shapes(options.forward.axes, epsilon_of(options.forward, input.dtype), input, inputs[3]);
  require_like_input("grad_output", inputs[0], input);
  require_statistic("inverse_deviation", inputs[2], input, shapes.statistics);
  outputs.push_back(spec_like(input));
  outputs.push_back(parameter_gradient_spec(inputs[3], input.dtype, shapes.parameter));
}

template <Evaluate what>
void layer_norm_reference(const LayerNorm& options, Arrays inputs, Arrays outputs) {
  NormReference(LayerShapes(options.axes, inputs[0].shape).groups, what).forward(options.epsilon, inputs, outputs);
}

template <Evaluate what>
void layer_norm_backward_reference(const LayerNormBackward& options, Arrays inputs, Arrays outputs) {
  NormReference(LayerShapes(options.forward.axes, inputs[1].shape).groups, what).backward(inputs, outputs);
}

void rms_norm_reference(const RmsNorm& options, Arrays inputs, Arrays outputs) {
  const Array& x = inputs[0];
  const NormReference norm(LayerShapes(options.axes, x.shape).groups, Evaluate::values);
  outputs[1].values = inverse_deviations(norm.mean_squares(x, {}), epsilon_of(options, x.dtype));
  norm.normalise(x, {}, outputs[1].values, inputs[1], {}, outputs[0]);
}

template <Evaluate what>
void rms_norm_backward_reference(const RmsNormBackward& options, Arrays inputs, Arrays outputs) {
  NormReference(LayerShapes(options.forward.axes, inputs[1].shape).groups, what)
      .differentiate(inputs[0], inputs[1], {}, inputs[2].values, inputs[3], Measured::deviation, outputs);
}

std::vector<Tensor> layer_norm_gradient(const LayerNorm& options, const GradientContext& context) {
  const Tensor& x = context.inputs[0];
  const NormGradients all = layer_norm_backward(context.grad_outputs[0], x, context.outputs[1], context.outputs[2],
                                                weight_for_gradients(x, context.inputs[1], context.inputs[2]), options);
  return those_wanted(context, {all.input, all.weight, all.bias});
}

std::vector<Tensor> rms_norm_gradient(const RmsNorm& options, const GradientContext& context) {
  const NormGradients all =
      rms_norm_backward(context.grad_outputs[0], context.inputs[0], context.outputs[1], context.inputs[1], options);
  return those_wanted(context, {all.input, all.weight});
}

std::vector<Option> layer_norm_options() {
  return {{"axes", &LayerNorm::axes, "The axes to normalise over; negative ones count from the end."},
          {"epsilon", &LayerNorm::epsilon, "Added to the variance."}};
}

std::vector<Option> rms_norm_options() {
  return {{"axes", &RmsNorm::axes, "The axes to normalise over; negative ones count from the end."},
          {"epsilon", &RmsNorm::epsilon, "Added to the mean square. By default the machine epsilon of its type."}};
}

using MakeLayerSample = Sample (*)(const LayerNorm& options, const Dims& input, bool weight, bool bias);

Sample layer_norm_sample(const LayerNorm& options, const Dims& input, bool weight, bool bias) {
  return {options, norm_sample_inputs(input, LayerShapes(options.axes, input).parameter, weight, bias)};
}

Sample layer_norm_backward_sample(const LayerNorm& options, const Dims& input, bool weight, bool /*bias*/) {
  const LayerShapes shapes(options.axes, input);
  return {LayerNormBackward{options}, norm_backward_sample_inputs(input, shapes.statistics, shapes.parameter, weight)};
}

Sample rms_norm_sample(const LayerNorm& options, const Dims& input, bool weight, bool bias) {
  Sample sample = layer_norm_sample(options, input, weight, bias);
  sample.op = RmsNorm{options.axes, weight && !bias ? std::nullopt : std::optional(options.epsilon)};
  sample.inputs.pop_back();
  return sample;
}

Sample rms_norm_backward_sample(const LayerNorm& options, const Dims& input, bool weight, bool bias) {
  Sample sample = layer_norm_backward_sample(options, input, weight, bias);
  sample.op = RmsNormBackward{{options.axes}};
  sample.inputs.erase(sample.inputs.begin() + 2);
  return sample;
}

template <MakeLayerSample make>
std::vector<Sample> layer_samples() {
  return {make({}, {5, 64}, true, true),
          make({}, {3, 7, 83}, false, false),
          make({}, {25, 700}, true, true),  // Several tasks.
          make({}, {1, 2500}, true, false),
          make({}, {150, 3}, true, true),
          make({}, {4, 1}, true, true),
          make({}, {37}, false, true),
          make({.axes = 1}, {1, 40, 9, 11}, true, true),
          make({.axes = 1, .epsilon = 0.1}, {3, 5, 4, 5}, false, true),
          make({.axes = {1, 2, 3}}, {3, 6, 5, 7}, true, true),
          make({.axes = {3, 0}}, {4, 3, 5, 6}, true, true),
          make({.axes = {0, 1}}, {6, 9}, true, false),
          make({}, {0, 8}, true, true),
          make({}, {3, 0}, true, true)};
}

template <MakeLayerSample make>
Sample random_layer_sample(Random& random) {
  const int rank = static_cast<int>(random.integer(1, 5));
  const Index long_axis = random.integer(0, rank - 1);
  const Index sure_axis = random.integer(0, rank - 1);
  LayerNorm options{.axes = {}, .epsilon = random.pick({1e-5, 1e-3, 0.5})};
  Dims shape;
  for (int axis = 0; axis < rank; ++axis) {
    // Groups of two come out as ±1 whatever they hold, which leaves a gradient of nothing but rounding error.
    shape.push_back(random.integer(axis == sure_axis ? 3 : 1, axis == long_axis ? 100 : 5));
    if (axis == sure_axis || random.chance(0.25)) options.axes.push_back(random.chance() ? axis : axis - rank);
  }
  const bool weight = random.chance(0.7);
  return make(options, shape, weight, random.chance(0.7));
}

}  // namespace

OpRecord layer_norm_record() {
  return make_record(Definition<LayerNorm>{
      .doc = "y = (x − mean) · inverse_deviation · weight + bias, where inverse_deviation = 1 / √(variance + epsilon), "
             "and the mean and the biased variance are taken over `axes`. Over no elements, both are 0.",
      .inputs = {{"input", "Of any shape."},
                 {"weight", "Has the sizes of `axes`, in ascending order. For a 16-bit input it may be f32.", true},
                 {"bias", "Like the weight.", true}},
      .outputs = {{"output", "In the input's shape and layout. It may be the input."},
                  {"mean", "In the input's shape, with size 1 on `axes`; f32 unless the input is f64."},
                  {"inverse_deviation", "Like the mean."}},
      .options = layer_norm_options(),
      .traits = {.in_place_inputs = 1},
      .infer = infer_layer_norm,
      .reference = layer_norm_reference<Evaluate::values>,
      .magnitude = layer_norm_reference<Evaluate::magnitudes>,
      .gradient = layer_norm_gradient,
      .flops = flops_per_element<7, LayerNorm>,
      .samples = layer_samples<layer_norm_sample>,
      .random_sample = random_layer_sample<layer_norm_sample>});
}

OpRecord layer_norm_backward_record() {
  return make_record(Definition<LayerNormBackward>{
      .doc = "The gradients of layer_norm with respect to its input, weight and bias, from the statistics it returned.",
      .inputs = {{"grad_output", "The gradient of layer_norm's output."},
                 {"input", "The input of layer_norm."},
                 {"mean", "As layer_norm returned it."},
                 {"inverse_deviation", "As layer_norm returned it."},
                 {"weight", "The weight of layer_norm.", true}},
      .outputs = {{"grad_input", "In the input's shape and layout."},
                  {"grad_weight", "Has the sizes of `axes`, and the type of the weight or else of the input."},
                  {"grad_bias", "Like grad_weight."}},
      .options = layer_norm_options(),
      .infer = infer_layer_norm_backward,
      .reference = layer_norm_backward_reference<Evaluate::values>,
      .magnitude = layer_norm_backward_reference<Evaluate::magnitudes>,
      .flops = flops_per_element<13, LayerNormBackward>,
      .samples = layer_samples<layer_norm_backward_sample>,
      .random_sample = random_layer_sample<layer_norm_backward_sample>});
}

OpRecord rms_norm_record() {
  return make_record(Definition<RmsNorm>{
      .doc = "y = x · inverse_deviation · weight, where inverse_deviation = 1 / √(mean of x² over `axes` + epsilon).",
      .inputs = {{"input", "Of any shape."},
                 {"weight", "Has the sizes of `axes`, in ascending order. For a 16-bit input it may be f32.", true}},
      .outputs = {{"output", "In the input's shape and layout. It may be the input."},
                  {"inverse_deviation", "In the input's shape, with size 1 on `axes`; f32 unless the input is f64."}},
      .options = rms_norm_options(),
      .traits = {.in_place_inputs = 1},
      .infer = infer_rms_norm,
      .reference = rms_norm_reference,
      .gradient = rms_norm_gradient,
      .flops = flops_per_element<4, RmsNorm>,
      .samples = layer_samples<rms_norm_sample>,
      .random_sample = random_layer_sample<rms_norm_sample>});
}

OpRecord rms_norm_backward_record() {
  return make_record(Definition<RmsNormBackward>{
      .doc = "The gradients of rms_norm with respect to its input and weight.",
      .inputs = {{"grad_output", "The gradient of rms_norm's output."},
                 {"input", "The input of rms_norm."},
                 {"inverse_deviation", "As rms_norm returned it."},
                 {"weight", "The weight of rms_norm.", true}},
      .outputs = {{"grad_input", "In the input's shape and layout."},
                  {"grad_weight", "Has the sizes of `axes`, and the type of the weight or else of the input."}},
      .options = rms_norm_options(),
      .infer = infer_rms_norm_backward,
      .reference = rms_norm_backward_reference<Evaluate::values>,
      .magnitude = rms_norm_backward_reference<Evaluate::magnitudes>,
      .flops = flops_per_element<9, RmsNormBackward>,
      .samples = layer_samples<rms_norm_backward_sample>,
      .random_sample = random_layer_sample<rms_norm_backward_sample>});
}

}  // namespace ranvier::detail
