#include <cmath>
#include <ranvier/ops/activation.hpp>
#include <vector>

#include "ops/norm.hpp"
#include "ops/pointwise.hpp"

namespace ranvier::detail {
namespace {

void check_prelu(const TensorSpec& input, const TensorSpec& weight) {
  require_floating("input", input);
  require_parameter_dtype("weight", weight, input);
  if (weight.rank() == 1) {
    const Index channels = input.rank() < 2 ? 1 : input.shape[1];
    require(may_equal(weight.shape[0], 1) || may_equal(weight.shape[0], channels),
            "weight {} must have one slope, or one for each of the {} channels of input {}", weight.shape, channels,
            input.shape);
  } else {
    require(broadcasts_to(weight.shape, input.shape), "weight {} does not broadcast to input {}", weight.shape,
            input.shape);
  }
}

/// Calls `visit(element, slope)` with the positions of each element and of its slope.
void for_each_slope(const Array& input, const Array& weight, FunctionRef<void(Index, Index)> visit) {
  const TensorSpec aligned = aligned_prelu_weight({weight.dtype, weight.shape, weight.strides}, input.shape.size());
  const Dims strides = broadcast_strides(aligned, input.shape);
  Index next = 0;
  for_each_index(input.shape, [&](const Dims& index) { visit(next++, offset_of(index, strides)); });
}

void prelu_reference(const Prelu& /*options*/, Arrays inputs, Arrays outputs) {
  const Array& x = inputs[0];
  const Array& weight = inputs[1];
  for_each_slope(x, weight, [&](Index i, Index slope) { outputs[0][i] = x[i] > 0 ? x[i] : weight[slope] * x[i]; });
}

template <bool Magnitudes>
void prelu_backward_reference(const PreluBackward& /*options*/, Arrays inputs, Arrays outputs) {
  const Array& dy = inputs[0];
  const Array& x = inputs[1];
  const Array& weight = inputs[2];
  for_each_slope(x, weight, [&](Index i, Index slope) {
    outputs[0][i] = x[i] > 0 ? dy[i] : weight[slope] * dy[i];
    const double term = x[i] > 0 ? 0 : dy[i] * x[i];
    outputs[1][slope] += Magnitudes ? std::abs(term) : term;
  });
}

template <class Options>
Sample prelu_sample(const Dims& input, const Dims& weight) {
  if constexpr (std::is_same_v<Options, Prelu>) return {Options{}, {{input}, {weight}}};
  return {Options{}, {{input}, {input}, {weight}}};
}

template <class Options>
std::vector<Sample> prelu_samples() {
  const auto sample = prelu_sample<Options>;
  return {
      sample({}, 1),
      sample({0, 3}, 3),
      sample(67, {}),
      sample({5, 19}, 19),
      sample({2, 3, 7, 3}, 3),
      sample({2, 32, 3, 5}, 32),
      sample({2, 5, 6, 7}, {5, 6, 7}),
      sample({3, 40}, {3, 40}),
      sample({2, 17, 33, 31}, 17),
  };
}

template <class Options>
Sample random_prelu_sample(Random& random) {
  const Dims shape = random_pointwise_shape(random);
  const Dims weight = random_broadcast_operand(random, shape);
  if (weight.size() != 1 && random.chance()) return prelu_sample<Options>(shape, weight);
  return prelu_sample<Options>(shape, shape.size() < 2 ? 1 : shape[1]);
}

constexpr OperandSchema prelu_weight{
    "weight",
    "With one axis, a slope for each channel (axis 1) or one for all. Otherwise it is broadcast to the input. "
    "Beside bf16 or f16 it may be f32."};

}  // namespace

TensorSpec aligned_prelu_weight(const TensorSpec& weight, int rank) {
  if (weight.rank() != 1) return weight;
  if (rank == 0) return {weight.dtype};
  TensorSpec aligned = weight;
  for (int axis = 2; axis < rank; ++axis) {
    aligned.shape.push_back(1);
    aligned.strides.push_back(1);
  }
  return aligned;
}

TensorSpec aligned_operand(const Op& op, const TensorSpec& operand, int rank) {
  return is<Prelu>(op) ? aligned_prelu_weight(operand, rank) : operand;
}

OpRecord prelu_record() {
  return make_record(Definition<Prelu>{
      .doc = "y = x where x > 0, else weight·x.",
      .inputs = {{"input", "Any shape."}, prelu_weight},
      .outputs = {{"output", "The input's shape and layout. It may be the input."}},
      .traits = {.fusion = Fusion::elementwise, .in_place_inputs = 0b1},
      .infer =
          [](const Prelu&, Specs inputs, SpecList& outputs) {
            check_prelu(inputs[0], inputs[1]);
            outputs.push_back(spec_like(inputs[0]));
          },
      .reference = prelu_reference,
      .gradient =
          [](const Prelu&, const GradientContext& context) {
            return call(PreluBackward{}, {context.grad_outputs[0], context.inputs[0], context.inputs[1]});
          },
      .samples = prelu_samples<Prelu>,
      .random_sample = random_prelu_sample<Prelu>,
  });
}

OpRecord prelu_backward_record() {
  return make_record(Definition<PreluBackward>{
      .doc = "dx = dy where x > 0, else weight·dy. A slope's gradient is the sum of dy·x over its elements with x ≤ 0.",
      .inputs = {{"grad_output", "The gradient dy, of the input's shape."},
                 {"input", "The forward op's input x."},
                 prelu_weight},
      .outputs = {{"grad_input", "It has the input's layout, and may be grad_output or the input."},
                  {"grad_weight", "The weight's shape."}},
      .traits = {.in_place_inputs = 0b11},
      .infer =
          [](const PreluBackward&, Specs inputs, SpecList& outputs) {
            check_prelu(inputs[1], inputs[2]);
            require_same_dtype("grad_output", inputs[0], "input", inputs[1]);
            require_shape("grad_output", inputs[0], inputs[1].shape);
            outputs.push_back(spec_like(inputs[1]));
            outputs.push_back(spec_like(inputs[2]));
          },
      .reference = prelu_backward_reference<false>,
      .magnitude = prelu_backward_reference<true>,
      .samples = prelu_samples<PreluBackward>,
      .random_sample = random_prelu_sample<PreluBackward>,
  });
}

}  // namespace ranvier::detail
