#include "ops/pointwise.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <ranvier/ops/reduce.hpp>
#include <string>

#include "base/element.hpp"

namespace ranvier::detail {
namespace {

/// The types that kernels take, with f32 first.
std::span<const DType> sampled_types(Takes takes) {
  using enum DType;
  static constexpr std::array types{f32, bf16, f16, f64, i32, i64, i8, u8, i16, boolean};
  const std::span all(types);
  switch (takes) {
    case Takes::floats: return all.first(3);
    case Takes::numbers: return all.first(9);
    case Takes::booleans: return all.last(1);
    case Takes::anything: break;
  }
  return all;
}

Op with_random_options(std::string_view name, Random& random) {
  Op op(name);
  for (const OptionSchema& option : op.schema().options) {
    if (option.optional && random.chance(0.25)) continue;
    if (option.type == OptionType::real) op.set(option.name, random.pick({0.25, 0.5, 2.0, -0.5}));
    if (option.type != OptionType::choice) continue;
    const auto choice = static_cast<std::size_t>(random.integer(0, std::ssize(option.choices) - 1));
    op.set(option.name, std::string(option.choices[choice]));
  }
  return op;
}

Sample sample_of(const Op& op, const Signature& signature, DType dtype, const std::array<Dims, 2>& shapes) {
  Sample sample{op, {}};
  for (std::size_t i = 0; i < signature.input_count(); ++i) {
    sample.inputs.push_back(pointwise_values(shapes[i], dtype, signature.inputs[i].low, signature.inputs[i].high));
  }
  return sample;
}

}  // namespace

TensorSpec broadcast_output(DType dtype, Specs inputs, std::initializer_list<std::string_view> names) {
  const auto name = [&](std::size_t i) {
    return names.size() == 0 ? formatted("input {}", i) : std::string(names.begin()[i]);
  };
  Dims shape = inputs[0].shape;
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    if (!inputs[i].defined() || inputs[i].shape == shape) continue;
    if (const std::optional<Dims> joint = broadcast_shapes(shape, inputs[i].shape)) {
      shape = *joint;
      continue;
    }
    std::size_t other = 0;
    while (other + 1 < i && broadcast_shapes(inputs[other].shape, inputs[i].shape)) ++other;
    fail(ErrorCode::invalid_argument,
         "{} {} and {} {} do not broadcast: sizes must be equal or 1, counting from the last axis", name(other),
         inputs[other].shape, name(i), inputs[i].shape);
  }
  for (const TensorSpec& input : inputs) {
    if (input.defined() && input.shape == shape) return spec_like(input, dtype, shape);
  }
  return spec_like({dtype, shape});
}

Dims random_pointwise_shape(Random& random) {
  Dims shape;
  for (Index axis = random.integer(0, 5); axis > 0; --axis) shape.push_back(random.integer(1, 3));
  if (!shape.empty()) shape[static_cast<int>(random.integer(0, shape.size() - 1))] = random.integer(1, 90);
  return shape;
}

Dims random_broadcast_operand(Random& random, const Dims& shape) {
  if (random.chance()) return shape;
  Dims operand;
  const auto first = static_cast<int>(random.chance() ? 0 : random.integer(0, shape.size()));
  for (int axis = first; axis < shape.size(); ++axis) operand.push_back(random.chance() ? shape[axis] : 1);
  return operand;
}

std::vector<std::pair<Dims, Dims>> broadcast_shape_pairs() {
  return {
      {Dims{}, Dims{}},
      {Dims{0, 3}, Dims{1, 3}},
      {Dims{67}, Dims{67}},
      {Dims{}, Dims{5, 19}},
      {Dims{7, 1}, Dims{1, 33}},
      {Dims{2, 3, 21, 19}, Dims{3, 1, 1}},
      {Dims{1, 20, 1, 1}, Dims{2, 20, 5, 5}},
      {Dims{2, 32, 9, 5}, Dims{2, 32, 1, 1}},
      {Dims{2, 5, 6, 7}, Dims{2, 1, 6, 7}},
      {Dims{40, 3, 2, 2}, Dims{1, 3, 1, 2}},
      {Dims{2, 17, 33, 31}, Dims{2, 17, 33, 31}},
  };
}

SampleInput pointwise_values(const Dims& shape, DType dtype, double low, double high) {
  if (is_floating(dtype)) return {shape, dtype, low, high};
  if (dtype == DType::boolean) return {shape, dtype, 0, 1};
  return {shape, dtype, dtype == DType::u8 ? 0.0 : -20.0, 20};
}

double wrapped(double value, DType dtype) {
  if (is_floating(dtype) || dtype == DType::boolean) return value;
  const double modulus = std::ldexp(1.0, bits_of(dtype));
  const double least = dtype == DType::u8 ? 0 : -modulus / 2;
  const double rest = std::fmod(value, modulus);
  return rest < least ? rest + modulus : rest >= least + modulus ? rest - modulus : rest;
}

Tensor Terms::constant(double value) const {
  return Tensor::full({}, value, y.dtype(), Layout::contiguous, y.engine());
}

std::vector<Tensor> pointwise_gradients(const GradientContext& context, PartialGradient of_a, PartialGradient of_b) {
  const Tensor b = context.inputs.size() > 1 ? context.inputs[1] : Tensor();
  const Terms terms{context.grad_outputs[0], context.inputs[0], b, context.outputs[0]};
  std::vector<Tensor> gradients(context.inputs.size());
  if (of_a && context.wanted[0]) gradients[0] = sum_to(of_a(terms), terms.a.shape());
  if (of_b && b.defined() && context.wanted[1]) gradients[1] = sum_to(of_b(terms), b.shape());
  return gradients;
}

std::vector<OperandSchema> pointwise_inputs(const Signature& signature) {
  std::vector<OperandSchema> inputs;
  for (std::size_t i = 0; i < signature.input_count(); ++i) {
    inputs.push_back({signature.inputs[i].name, signature.inputs[i].doc});
  }
  return inputs;
}

std::vector<OperandSchema> pointwise_outputs(const Signature& signature) {
  if (signature.compares) return {{signature.output, "Booleans, laid out like the first input that has their shape."}};
  if (signature.input_count() == 1) return {{signature.output, "The input's shape and layout. It may be the input."}};
  return {{signature.output, "It has the layout of the first input that has its shape, and may be any such input."}};
}

Traits pointwise_traits(const Signature& signature) {
  if (signature.compares) return {};
  return {.fusion = Fusion::elementwise, .in_place_inputs = (1U << signature.input_count()) - 1};
}

void infer_pointwise(const Signature& signature, Specs inputs, SpecList& outputs) {
  const TensorSpec& first = inputs[0];
  const std::string_view name = signature.inputs[0].name;
  if (signature.takes == Takes::floats) require_floating(name, first);
  if (signature.takes == Takes::booleans) require_dtype(name, first, {DType::boolean});
  if (signature.takes == Takes::numbers && first.dtype == DType::boolean) {
    fail(ErrorCode::invalid_type, "{} {} is boolean, but must be of a floating-point or integer type", name,
         first.shape);
  }
  if (inputs.size() > 1) require_same_dtype(signature.inputs[1].name, inputs[1], name, first);
  const DType dtype = signature.compares ? DType::boolean : first.dtype;
  outputs.push_back(broadcast_output(dtype, inputs, {name, signature.inputs[1].name}));
}

void map_elements(Arrays inputs, Array& output, FunctionRef<double(double, double)> function) {
  const Array& a = inputs[0];
  const Array& b = inputs.size() > 1 && inputs[1].defined() ? inputs[1] : a;
  Index next = 0;
  for_each_index(output.shape, [&](const Dims& index) {
    const auto at = [&](const Array& input) {
      return input.size() == output.size() ? input[next] : input.broadcast_at(index);
    };
    output[next] = wrapped(function(at(a), at(b)), output.dtype);
    ++next;
  });
}

std::vector<Sample> pointwise_samples(std::string_view op, const Signature& signature) {
  const std::span<const DType> types = sampled_types(signature.takes);
  std::vector<Sample> samples{sample_of(Op(op), signature, types[0], {Dims{3, 101}, Dims{3, 101}})};
  Random random(1);
  for (const DType dtype : types) {
    samples.push_back(sample_of(with_random_options(op, random), signature, dtype, {Dims{2, 67}, Dims{67}}));
  }
  return samples;
}

Sample random_pointwise_sample(std::string_view op, const Signature& signature, Random& random) {
  const std::span<const DType> types = sampled_types(signature.takes);
  const auto type = static_cast<std::size_t>(random.chance(0.7) ? 0 : random.integer(0, std::ssize(types) - 1));
  const Dims shape = random_pointwise_shape(random);
  std::array shapes{shape, shape};
  if (signature.input_count() == 2) {
    for (Dims& operand : shapes) operand = random_broadcast_operand(random, shape);
  }
  return sample_of(with_random_options(op, random), signature, types[type], shapes);
}

}  // namespace ranvier::detail
