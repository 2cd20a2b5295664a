// layer_norm and its gradient.
#include <cmath>

#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/norm.hpp>
#include "ops/definition.hpp"

namespace ranvier::detail {
namespace {

/// An input's axes, divided into those that are normalised and those that tell its groups apart.
class NormAxes {
 public:
  NormAxes(const LayerNorm& options, const Dims& input) : axes_(checked_axes(options.axes, input.size())) {
    require(axes_ != 0, "axes must name at least one axis of input {}", input);
    require(options.epsilon >= 0 && std::isfinite(options.epsilon), "epsilon must be finite and at least 0, but is {}",
            options.epsilon);
  }

  /// The entries of a shape or an index that are on the normalised axes.
  Dims of_parameter(const Dims& dims) const {
    Dims result;
    for (int axis = 0; axis < dims.size(); ++axis) {
      if (has(axis)) result.push_back(dims[axis]);
    }
    return result;
  }
  Dims statistics_shape(Dims shape) const {
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (has(axis)) shape[axis] = 1;
    }
    return shape;
  }
  double length(const Dims& shape) const { return static_cast<double>(element_count(of_parameter(shape))); }

 private:
  bool has(int axis) const { return (axes_ >> axis & 1U) != 0; }
  unsigned axes_;
};

DType statistics_dtype(const TensorSpec& input) { return input.dtype == DType::f64 ? DType::f64 : DType::f32; }

void require_parameter(std::string_view name, const TensorSpec& spec, const LayerNorm& options, const TensorSpec& input,
                       const Dims& shape) {
  if (!spec.defined()) return;
  if (spec.dtype != statistics_dtype(input)) require_same_dtype(name, spec, "input", input);
  require(may_equal(spec.shape, shape), "{} {} must have shape {}, which input {} has on axes {}", name, spec.shape,
          shape, input.shape, options.axes);
}

void infer_forward(const LayerNorm& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[0];
  require_floating("input", input);
  const NormAxes axes(options, input.shape);
  const Dims parameter_shape = axes.of_parameter(input.shape);
  require_parameter("weight", inputs[1], options, input, parameter_shape);
  require_parameter("bias", inputs[2], options, input, parameter_shape);
  if (inputs[1].defined()) require_same_dtype("bias", inputs[2], "weight", inputs[1]);
  const TensorSpec statistics = spec_like(input, statistics_dtype(input), axes.statistics_shape(input.shape));
  outputs.push_back(spec_like(input));
  outputs.push_back(statistics);
  outputs.push_back(statistics);
}

void infer_backward(const LayerNormBackward& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[1];
  const TensorSpec& weight = inputs[4];
  require_floating("input", input);
  const NormAxes axes(options.forward, input.shape);
  require_same_dtype("grad_output", inputs[0], "input", input);
  require_shape("grad_output", inputs[0], input.shape);
  const Dims statistics_shape = axes.statistics_shape(input.shape);
  require_dtype("mean", inputs[2], {statistics_dtype(input)});
  require_shape("mean", inputs[2], statistics_shape);
  require_dtype("inverse_deviation", inputs[3], {statistics_dtype(input)});
  require_shape("inverse_deviation", inputs[3], statistics_shape);
  const Dims parameter_shape = axes.of_parameter(input.shape);
  require_parameter("weight", weight, options.forward, input, parameter_shape);

  const TensorSpec parameter = weight.defined() ? spec_like(weight, weight.dtype, parameter_shape)
                                                : spec_in(Layout::contiguous, input.dtype, parameter_shape);
  outputs.push_back(spec_like(input));
  outputs.push_back(parameter);
  outputs.push_back(parameter);
}

/// The mean of `term(index)` over each group, in the shape of `statistics`.
template <class Term>
Array group_means(const NormAxes& axes, const Dims& shape, Array statistics, const Term& term) {
  std::fill(statistics.values.begin(), statistics.values.end(), 0);
  const Dims strides = broadcast_strides({statistics.dtype, statistics.shape, statistics.strides}, shape);
  for_each_index(shape, [&](const Dims& index) { statistics[offset_of(index, strides)] += term(index); });
  for (double& sum : statistics.values) sum /= std::max(axes.length(shape), 1.0);
  return statistics;
}

double parameter_at(const Array& parameter, const NormAxes& axes, const Dims& index, double if_absent) {
  return parameter.defined() ? parameter.at(axes.of_parameter(index)) : if_absent;
}

void forward_reference(const LayerNorm& options, Arrays inputs, Arrays outputs) {
  const Array& x = inputs[0];
  Array& mean = outputs[1];
  Array& inverse_deviation = outputs[2];
  const NormAxes axes(options, x.shape);
  mean = group_means(axes, x.shape, mean, [&](const Dims& index) { return x.at(index); });
  const auto centred = [&](const Dims& index) { return x.at(index) - mean.broadcast_at(index); };
  const Array variance =
      group_means(axes, x.shape, mean, [&](const Dims& index) { return std::pow(centred(index), 2); });
  for (Index i = 0; i < variance.size(); ++i) inverse_deviation[i] = 1 / std::sqrt(variance[i] + options.epsilon);
  for_each_index(x.shape, [&](const Dims& index) {
    outputs[0].at(index) =
        centred(index) * inverse_deviation.broadcast_at(index) * parameter_at(inputs[1], axes, index, 1) +
        parameter_at(inputs[2], axes, index, 0);
  });
}

void forward_magnitude(const LayerNorm& options, Arrays inputs, Arrays outputs) {
  forward_reference(options, inputs, outputs);
  const Array& x = inputs[0];
  const NormAxes axes(options, x.shape);
  outputs[1] = group_means(axes, x.shape, outputs[1], [&](const Dims& index) { return std::abs(x.at(index)); });
  for_each_index(x.shape, [&](const Dims& index) {
    const double normalised = (std::abs(x.at(index)) + outputs[1].broadcast_at(index)) * outputs[2].broadcast_at(index);
    outputs[0].at(index) = std::abs(normalised * parameter_at(inputs[1], axes, index, 1)) +
                           std::abs(parameter_at(inputs[2], axes, index, 0));
  });
}

/// With `magnitude`, every term counts by its size.
template <bool magnitude>
void backward_reference(const LayerNormBackward& options, Arrays inputs, Arrays outputs) {
  const Array& dy = inputs[0];
  const Array& x = inputs[1];
  const Array& mean = inputs[2];
  const Array& inverse_deviation = inputs[3];
  const NormAxes axes(options.forward, x.shape);
  const auto term = [](double value) { return magnitude ? std::abs(value) : value; };
  const auto normalised = [&](const Dims& index) {
    return term((x.at(index) - mean.broadcast_at(index)) * inverse_deviation.broadcast_at(index));
  };
  const auto weighted = [&](const Dims& index) { return term(dy.at(index) * parameter_at(inputs[4], axes, index, 1)); };
  const Array mean_weighted = group_means(axes, x.shape, mean, weighted);
  const Array mean_product =
      group_means(axes, x.shape, mean, [&](const Dims& index) { return weighted(index) * normalised(index); });
  for_each_index(x.shape, [&](const Dims& index) {
    const double shared = mean_weighted.broadcast_at(index) + normalised(index) * mean_product.broadcast_at(index);
    outputs[0].at(index) = (weighted(index) + term(-shared)) * term(inverse_deviation.broadcast_at(index));
    outputs[1].at(axes.of_parameter(index)) += term(dy.at(index)) * normalised(index);
    outputs[2].at(axes.of_parameter(index)) += term(dy.at(index));
  });
}

std::vector<Tensor> forward_gradient(const LayerNorm& options, const GradientContext& context) {
  const Tensor& x = context.inputs[0];
  const Tensor& mean = context.outputs[1];
  const Tensor& inverse_deviation = context.outputs[2];
  std::vector<Tensor> gradients(3);
  if (context.grad_outputs[0].defined()) {
    // The parameters' gradients take the weight's type, so ones stand in for it beside a bias that has its own.
    const Tensor& bias = context.inputs[2];
    Tensor weight = context.inputs[1];
    if (!weight.defined() && bias.defined() && bias.dtype() != x.dtype()) {
      weight = Tensor::full(bias.shape(), 1, bias.dtype(), Layout::contiguous, bias.engine());
    }
    const NormGradients all = layer_norm_backward(context.grad_outputs[0], x, mean, inverse_deviation, weight, options);
    if (context.wanted[0]) gradients[0] = all.input;
    if (context.wanted[1]) gradients[1] = all.weight;
    if (context.wanted[2]) gradients[2] = all.bias;
  }
  if (!context.wanted[0]) return gradients;

  // The statistics are outputs too, though a loss seldom depends on them.
  if (mean.dtype() != x.dtype() && (context.grad_outputs[1].defined() || context.grad_outputs[2].defined())) {
    fail(ErrorCode::unsupported, "layer_norm: the statistics of a {} input have no gradient", x.dtype());
  }
  const double share = 1 / std::max(NormAxes(options, x.shape()).length(x.shape()), 1.0);
  const auto add_to_input = [&](const Tensor& gradient) {
    const Tensor whole = gradient.broadcast_to(x.shape());
    gradients[0] = gradients[0].defined() ? gradients[0] + whole : whole;
  };
  if (context.grad_outputs[1].defined()) add_to_input(scale(context.grad_outputs[1], {.scale = share}));
  if (context.grad_outputs[2].defined()) {
    const Tensor cube = inverse_deviation * inverse_deviation * inverse_deviation;
    const Tensor centred = x + scale(mean, {.scale = -1});
    add_to_input(centred * scale(context.grad_outputs[2] * cube, {.scale = -share}));
  }
  return gradients;
}

std::vector<Option> norm_options() {
  return {{"axes", &LayerNorm::axes, "The axes to normalise over; negative ones count from the end."},
          {"epsilon", &LayerNorm::epsilon, "Added to the variance."}};
}

using MakeSample = Sample (*)(const LayerNorm& options, const Dims& input, bool weight, bool bias);

Sample forward_sample(const LayerNorm& options, const Dims& input, bool weight, bool bias) {
  const SampleInput parameter{NormAxes(options, input).of_parameter(input)};
  // Some of the inputs have a mean that is larger than their deviation.
  return {options,
          {{input, DType::f32, weight == bias ? -1.0 : 0.5, 2},
           weight ? parameter : absent_input,
           bias ? parameter : absent_input}};
}

Sample backward_sample(const LayerNorm& options, const Dims& input, bool weight, bool /*bias*/) {
  const NormAxes axes(options, input);
  const Dims statistics = axes.statistics_shape(input);
  return {LayerNormBackward{options},
          {{input},
           {input},
           {statistics, DType::f32, -0.2, 0.2},
           {statistics, DType::f32, 0.5, 2},
           weight ? SampleInput{axes.of_parameter(input)} : absent_input}};
}

template <MakeSample make>
std::vector<Sample> norm_samples() {
  return {make({}, {5, 64}, true, true),
          make({}, {3, 7, 83}, false, false),
          make({}, {50, 700}, true, true),  // Several tasks.
          make({}, {2, 2500}, true, false),
          make({}, {150, 3}, true, true),
          make({}, {4, 1}, true, true),
          make({}, {37}, false, true),
          make({.axes = 1}, {2, 40, 9, 11}, true, true),
          make({.axes = 1, .epsilon = 0.1}, {3, 5, 4, 5}, false, true),
          make({.axes = {1, 2, 3}}, {3, 6, 5, 7}, true, true),
          make({.axes = {3, 0}}, {4, 3, 5, 6}, true, true),
          make({.axes = {0, 1}}, {6, 9}, true, false),
          make({}, {0, 8}, true, true),
          make({}, {3, 0}, true, true)};
}

template <MakeSample make>
Sample random_norm_sample(Random& random) {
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
      .options = norm_options(),
      .traits = {.in_place_inputs = 1},
      .infer = infer_forward,
      .reference = forward_reference,
      .magnitude = forward_magnitude,
      .gradient = forward_gradient,
      .flops = [](const LayerNorm&, Specs inputs,
                  Specs) { return 7 * static_cast<double>(element_count(inputs[0].shape)); },
      .samples = norm_samples<forward_sample>,
      .random_sample = random_norm_sample<forward_sample>});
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
      .options = norm_options(),
      .infer = infer_backward,
      .reference = backward_reference<false>,
      .magnitude = backward_reference<true>,
      .flops = [](const LayerNormBackward&, Specs inputs,
                  Specs) { return 13 * static_cast<double>(element_count(inputs[1].shape)); },
      .samples = norm_samples<backward_sample>,
      .random_sample = random_norm_sample<backward_sample>});
}

}  // namespace ranvier::detail
