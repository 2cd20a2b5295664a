// Tensors times numbers: scale and weighted_sum.
#include <cmath>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/reduce.hpp>
#include <vector>

#include "ops/pointwise.hpp"

namespace ranvier::detail {
namespace {

void infer_scale(const Scale& /*options*/, Specs inputs, SpecList& outputs) {
  require_floating("input", inputs[0]);
  require_same_dtype("factor", inputs[1], "input", inputs[0]);
  require_one_element("factor", inputs[1]);
  outputs.push_back(spec_like(inputs[0]));
}

void scale_reference(const Scale& options, Arrays inputs, Arrays outputs) {
  const double s = inputs[1].defined() ? inputs[1][0] : options.scale;
  map_elements(inputs.first(1), outputs[0], [&](double x, double) {
    return options.bias_after_scale ? s * x + options.bias : s * (x + options.bias);
  });
}

void scale_magnitude(const Scale& options, Arrays inputs, Arrays outputs) {
  const double s = std::abs(inputs[1].defined() ? inputs[1][0] : options.scale);
  const double bias = std::abs(options.bias) * (options.bias_after_scale ? 1 : s);
  map_elements(inputs.first(1), outputs[0], [&](double x, double) { return s * std::abs(x) + bias; });
}

std::vector<Tensor> scale_gradient(const Scale& options, const GradientContext& context) {
  const Tensor& dy = context.grad_outputs[0];
  const Tensor& input = context.inputs[0];
  const Tensor factor = context.inputs.size() > 1 ? context.inputs[1] : Tensor();
  std::vector<Tensor> gradients(context.inputs.size());
  if (context.wanted[0]) gradients[0] = scale(dy, factor, {.scale = options.scale});
  if (factor.defined() && context.wanted[1]) {
    const Tensor scaled = options.bias_after_scale ? input : scale(input, Scale{.bias = options.bias});
    gradients[1] = sum(dy * scaled).view(factor.shape());
  }
  return gradients;
}

std::vector<Sample> scale_samples() {
  return {
      {Scale{}, {{Dims{0, 3}}}},
      {Scale{.scale = -2.5}, {{Dims{67}}}},
      {Scale{.scale = 0.3, .bias = 0.7}, {{Dims{2, 3, 9, 7}}}},
      {Scale{.scale = 0.3, .bias = 0.7, .bias_after_scale = false}, {{Dims{2, 20, 3, 5}}}},
      {Scale{.scale = 9, .bias = -1}, {{Dims{2, 5, 4, 3}}, {Dims{}}}},
      {Scale{.scale = 3}, {{Dims{3, 30}, DType::bf16}, {Dims{1}, DType::bf16}}},
      {Scale{.bias = 2, .bias_after_scale = false}, {{Dims{}}, {Dims{1, 1}}}},
  };
}

Sample random_scale_sample(Random& random) {
  const Scale options{random.real(-3, 3), random.chance() ? random.real(-1, 1) : 0, random.chance()};
  return {options, {{random_pointwise_shape(random)}, random.chance() ? SampleInput{Dims{1}} : absent_input}};
}

void infer_weighted_sum(const WeightedSum& options, Specs inputs, SpecList& outputs) {
  require(!inputs.empty(), "expects at least one input, but was given none");
  require(options.weights.empty() || options.weights.size() == inputs.size(),
          "there are {} weights, but there must be none, or one for each of the {} inputs", options.weights.size(),
          inputs.size());
  require_floating("input 0", inputs[0]);
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    if (inputs[i].dtype != inputs[0].dtype)
      require_same_dtype(formatted("input {}", i), inputs[i], "input 0", inputs[0]);
  }
  outputs.push_back(broadcast_output(inputs[0].dtype, inputs, {}));
}

template <bool Magnitudes>
void weighted_sum_reference(const WeightedSum& options, Arrays inputs, Arrays outputs) {
  for_each_index(outputs[0].shape, [&](const Dims& index) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const double term = (options.weights.empty() ? 1 : options.weights[i]) * inputs[i].broadcast_at(index);
      outputs[0].at(index) += Magnitudes ? std::abs(term) : term;
    }
  });
}

std::vector<Tensor> weighted_sum_gradient(const WeightedSum& options, const GradientContext& context) {
  std::vector<Tensor> gradients(context.inputs.size());
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!context.wanted[i]) continue;
    gradients[i] = sum_to(context.grad_outputs[0], context.inputs[i].shape());
    if (!options.weights.empty()) gradients[i] = gradients[i] * options.weights[i];
  }
  return gradients;
}

std::vector<Sample> weighted_sum_samples() {
  const auto alike = [](std::size_t count, const Dims& shape) { return std::vector<SampleInput>(count, {shape}); };
  return {
      {WeightedSum{}, alike(2, {0, 3})},
      {WeightedSum{{-2.5}}, alike(1, 67)},
      {WeightedSum{}, alike(3, {2, 3, 9, 7})},
      {WeightedSum{{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}}, alike(10, {5, 19})},
      {WeightedSum{{0.3, -1, 2}}, {{Dims{}}, {Dims{7, 1}}, {Dims{33}}}},
      {WeightedSum{{0.5, 0.25}}, alike(2, {2, 17, 33, 31})},
  };
}

Sample random_weighted_sum_sample(Random& random) {
  const Dims shape = random_pointwise_shape(random);
  const bool weighted = random.chance(0.8);
  WeightedSum options;
  std::vector<SampleInput> inputs;
  for (Index count = random.integer(1, 7); count > 0; --count) {
    inputs.push_back({random.chance(0.7) ? shape : random_broadcast_operand(random, shape)});
    if (weighted) options.weights.push_back(random.real(-2, 2));
  }
  return {options, inputs};
}

}  // namespace

OpRecord weighted_sum_record() {
  return make_record(Definition<WeightedSum>{
      .doc = "y = Σ weights[i]·inputs[i], broadcast by NumPy's rule.",
      .inputs = {{.name = "inputs", .doc = "One or more tensors of one floating-point type.", .list = true}},
      .outputs = {{"output", "It has the layout of the first input that has its shape. It may be input 0."}},
      .options = {{"weights", &WeightedSum::weights, "One for each input, or none for a plain sum."}},
      .traits = {.in_place_inputs = 0b1},
      .infer = infer_weighted_sum,
      .reference = weighted_sum_reference<false>,
      .magnitude = weighted_sum_reference<true>,
      .gradient = weighted_sum_gradient,
      .flops =
          [](const WeightedSum&, Specs inputs, Specs outputs) {
            return 2.0 * static_cast<double>(std::ssize(inputs) * element_count(outputs[0].shape));
          },
      .samples = weighted_sum_samples,
      .random_sample = random_weighted_sum_sample,
  });
}

OpRecord scale_record() {
  return make_record(Definition<Scale>{
      .doc =
          "y = s·x + bias, or s·(x + bias) if not bias_after_scale. s is the tensor factor, or without one the option "
          "scale.",
      .inputs = {{"input", "Any shape."},
                 {.name = "factor",
                  .doc = "One element of the input's type, read when the op runs.",
                  .optional = true}},
      .outputs = {{"output", "The input's shape and layout. It may be the input."}},
      .options = {{"scale", &Scale::scale, "s, if there is no factor."},
                  {"bias", &Scale::bias, "What is added."},
                  {"bias_after_scale", &Scale::bias_after_scale, "Whether the bias is added after multiplying."}},
      .traits = {.fusion = Fusion::elementwise, .in_place_inputs = 0b1},
      .infer = infer_scale,
      .reference = scale_reference,
      .magnitude = scale_magnitude,
      .gradient = scale_gradient,
      .samples = scale_samples,
      .random_sample = random_scale_sample,
  });
}

}  // namespace ranvier::detail
