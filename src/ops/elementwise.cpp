#include <cmath>

#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/reduce.hpp>
#include "base/function_ref.hpp"
#include "ops/definition.hpp"

namespace ranvier::detail {
namespace {

constexpr Traits unary_traits{.fusion = Fusion::elementwise, .in_place_inputs = 0b1};
constexpr Traits binary_traits{.fusion = Fusion::elementwise, .in_place_inputs = 0b11};

TensorSpec unary_output(const TensorSpec& input) {
  require_floating("input", input);
  return spec_like(input);
}

TensorSpec binary_output(std::string_view a_name, const TensorSpec& a, std::string_view b_name, const TensorSpec& b) {
  require_floating(a_name, a);
  require_same_dtype(b_name, b, a_name, a);
  if (a.shape == b.shape) return spec_like(a);
  const std::optional<Dims> shape = broadcast_shapes(a.shape, b.shape);
  require(shape.has_value(), "{} {} and {} {} do not broadcast: sizes must be equal or 1, counting from the last axis",
          a_name, a.shape, b_name, b.shape);
  if (a.shape == *shape) return spec_like(a);
  if (b.shape == *shape) return spec_like(b);
  return spec_like({a.dtype, *shape});
}

void map_unary(const Array& input, Array& output, FunctionRef<double(double)> function) {
  for (Index i = 0; i < output.size(); ++i) output[i] = function(input[i]);
}

void map_binary(Arrays inputs, Array& output, FunctionRef<double(double, double)> function) {
  for_each_index(output.shape, [&](const Dims& index) {
    output.at(index) = function(inputs[0].broadcast_at(index), inputs[1].broadcast_at(index));
  });
}

/// Mostly short axes, and one that is often longer than a few vectors.
Dims random_shape(Random& random) {
  Dims shape;
  for (Index axis = random.integer(0, 5); axis > 0; --axis) shape.push_back(random.integer(1, 5));
  if (!shape.empty()) shape[static_cast<int>(random.integer(0, shape.size() - 1))] = random.integer(1, 90);
  return shape;
}

/// A shape that broadcasts to `shape`.
Dims random_operand(Random& random, const Dims& shape) {
  if (random.chance()) return shape;
  Dims operand;
  for (auto axis = static_cast<int>(random.chance() ? 0 : random.integer(0, shape.size())); axis < shape.size();
       ++axis) {
    operand.push_back(random.chance() ? shape[axis] : 1);
  }
  return operand;
}

template <class Options>
std::vector<Sample> unary_samples() {
  std::vector<Sample> samples;
  for (const Dims& shape : {Dims{}, Dims{0, 3}, Dims{67}, Dims{1, 16, 1, 1}, Dims{2, 3, 9, 7}, Dims{2, 20, 33, 31}}) {
    samples.push_back({Options{}, {{shape}}});
  }
  return samples;
}

template <class Options>
Sample random_unary_sample(Random& random) {
  return {Options{}, {{random_shape(random)}}};
}

template <class Options>
std::vector<Sample> binary_samples() {
  const auto sample = [](const Dims& a, const Dims& b) { return Sample{Options{}, {{a}, {b}}}; };
  return {
      sample({}, {}),
      sample({0, 3}, {1, 3}),
      sample({67}, {67}),
      sample({}, {5, 19}),
      sample({7, 1}, {1, 33}),
      sample({2, 3, 21, 19}, {3, 1, 1}),
      sample({1, 20, 1, 1}, {2, 20, 5, 5}),
      sample({2, 5, 6, 7}, {2, 1, 6, 7}),
      sample({40, 3, 2, 2}, {1, 3, 1, 2}),
      sample({2, 20, 33, 31}, {2, 20, 33, 31}),
  };
}

template <class Options>
Sample random_binary_sample(Random& random) {
  const Dims shape = random_shape(random);
  return {Options{}, {{random_operand(random, shape)}, {random_operand(random, shape)}}};
}

}  // namespace

OpRecord relu_record() {
  return make_record(Definition<Relu>{
      .doc = "y = max(x, 0). NaN stays NaN.",
      .inputs = {{"input", "Any shape."}},
      .outputs = {{"output", "The input's shape and layout. It may be the input."}},
      .traits = unary_traits,
      .infer = [](const Relu&, Specs inputs, SpecList& outputs) { outputs.push_back(unary_output(inputs[0])); },
      .reference = [](const Relu&, Arrays inputs,
                      Arrays outputs) { map_unary(inputs[0], outputs[0], [](double x) { return x < 0 ? 0 : x; }); },
      .gradient = [](const Relu&, const GradientContext& context) -> std::vector<Tensor> {
        return {relu_backward(context.grad_outputs[0], context.outputs[0])};
      },
      .samples = unary_samples<Relu>,
      .random_sample = random_unary_sample<Relu>,
  });
}

OpRecord relu_backward_record() {
  return make_record(Definition<ReluBackward>{
      .doc = "dx = 0 where output ≤ 0, else dy. The two inputs are broadcast by NumPy's rule.",
      .inputs = {{"grad_output", "The gradient dy."}, {"output", "ReLU's output, or equally its input."}},
      .outputs = {{"grad_input", "It may be either input that has its shape."}},
      .traits = binary_traits,
      .infer =
          [](const ReluBackward&, Specs inputs, SpecList& outputs) {
            outputs.push_back(binary_output("grad_output", inputs[0], "output", inputs[1]));
          },
      .reference =
          [](const ReluBackward&, Arrays inputs, Arrays outputs) {
            map_binary(inputs, outputs[0], [](double dy, double y) { return y <= 0 ? 0 : dy; });
          },
      .gradient = [](const ReluBackward&, const GradientContext& context) -> std::vector<Tensor> {
        if (!context.wanted[0]) return {Tensor(), Tensor()};
        return {sum_to(relu_backward(context.grad_outputs[0], context.inputs[1]), context.inputs[0].shape()), Tensor()};
      },
      .samples = binary_samples<ReluBackward>,
      .random_sample = random_binary_sample<ReluBackward>,
  });
}

OpRecord add_record() {
  return make_record(Definition<Add>{
      .doc = "y = a + b, broadcast by NumPy's rule.",
      .inputs = {{"a", "Any shape."}, {"b", "Of a's type."}},
      .outputs = {{"output", "It has the layout of the first input that has its shape, and may be any such input."}},
      .traits = binary_traits,
      .infer = [](const Add&, Specs inputs,
                  SpecList& outputs) { outputs.push_back(binary_output("a", inputs[0], "b", inputs[1])); },
      .reference = [](const Add&, Arrays inputs, Arrays outputs) { map_binary(inputs, outputs[0], std::plus<>()); },
      .gradient =
          [](const Add&, const GradientContext& context) {
            std::vector<Tensor> gradients(2);
            for (std::size_t i = 0; i < 2; ++i) {
              if (context.wanted[i]) gradients[i] = sum_to(context.grad_outputs[0], context.inputs[i].shape());
            }
            return gradients;
          },
      .samples = binary_samples<Add>,
      .random_sample = random_binary_sample<Add>,
  });
}

OpRecord multiply_record() {
  return make_record(Definition<Multiply>{
      .doc = "y = a · b, broadcast by NumPy's rule.",
      .inputs = {{"a", "Any shape."}, {"b", "Of a's type."}},
      .outputs = {{"output", "It has the layout of the first input that has its shape, and may be any such input."}},
      .traits = binary_traits,
      .infer = [](const Multiply&, Specs inputs,
                  SpecList& outputs) { outputs.push_back(binary_output("a", inputs[0], "b", inputs[1])); },
      .reference = [](const Multiply&, Arrays inputs,
                      Arrays outputs) { map_binary(inputs, outputs[0], std::multiplies<>()); },
      .gradient =
          [](const Multiply&, const GradientContext& context) {
            std::vector<Tensor> gradients(2);
            for (std::size_t i = 0; i < 2; ++i) {
              if (!context.wanted[i]) continue;
              gradients[i] = sum_to(context.grad_outputs[0] * context.inputs[1 - i], context.inputs[i].shape());
            }
            return gradients;
          },
      .samples = binary_samples<Multiply>,
      .random_sample = random_binary_sample<Multiply>,
  });
}

namespace {

void infer_scale(const Scale& /*options*/, Specs inputs, SpecList& outputs) {
  outputs.push_back(unary_output(inputs[0]));
  require_same_dtype("factor", inputs[1], "input", inputs[0]);
  require_one_element("factor", inputs[1]);
}

void scale_reference(const Scale& options, Arrays inputs, Arrays outputs) {
  const double s = inputs[1].defined() ? inputs[1][0] : options.scale;
  map_unary(inputs[0], outputs[0],
            [&](double x) { return options.bias_after_scale ? s * x + options.bias : s * (x + options.bias); });
}

void scale_magnitude(const Scale& options, Arrays inputs, Arrays outputs) {
  const double s = std::abs(inputs[1].defined() ? inputs[1][0] : options.scale);
  const double bias = std::abs(options.bias) * (options.bias_after_scale ? 1 : s);
  map_unary(inputs[0], outputs[0], [&](double x) { return s * std::abs(x) + bias; });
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
      {Scale{.scale = 0.3, .bias = 0.7, .bias_after_scale = false}, {{Dims{2, 20, 33, 31}}}},
      {Scale{.scale = 9, .bias = -1}, {{Dims{2, 5, 4, 3}}, {Dims{}}}},
      {Scale{.bias = 2, .bias_after_scale = false}, {{Dims{}}, {Dims{1, 1}}}},
  };
}

Sample random_scale_sample(Random& random) {
  const Scale options{random.real(-3, 3), random.chance() ? random.real(-1, 1) : 0, random.chance()};
  return {options, {{random_shape(random)}, random.chance() ? SampleInput{Dims{1}} : absent_input}};
}

}  // namespace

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
      .traits = unary_traits,
      .infer = infer_scale,
      .reference = scale_reference,
      .magnitude = scale_magnitude,
      .gradient = scale_gradient,
      .samples = scale_samples,
      .random_sample = random_scale_sample,
  });
}

}  // namespace ranvier::detail
