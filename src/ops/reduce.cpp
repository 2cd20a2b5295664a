#include <ranvier/ops/reduce.hpp>
#include "ops/definition.hpp"

namespace ranvier::detail {
namespace {

/// A bit for each axis that is summed.
unsigned summed_axes(const Sum& options, int rank) {
  return options.axes.empty() ? (1U << rank) - 1 : checked_axes(options.axes, rank);
}

Dims with_axes_set(Dims values, unsigned axes, Index value) {
  for (int axis = 0; axis < values.size(); ++axis) {
    if (axes >> axis & 1) values[axis] = value;
  }
  return values;
}

Dims without_axes(const Dims& values, unsigned axes) {
  Dims kept;
  for (int axis = 0; axis < values.size(); ++axis) {
    if (!(axes >> axis & 1)) kept.push_back(values[axis]);
  }
  return kept;
}

void infer_sum(const Sum& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[0];
  require_floating("input", input);
  const unsigned axes = summed_axes(options, input.rank());
  const TensorSpec kept = spec_like(input, input.dtype, with_axes_set(input.shape, axes, 1));
  outputs.push_back(options.keep_dims
                        ? kept
                        : TensorSpec{kept.dtype, without_axes(kept.shape, axes), without_axes(kept.strides, axes)});
}

void sum_reference(const Sum& options, Arrays inputs, Arrays outputs) {
  const Array& input = inputs[0];
  const unsigned axes = summed_axes(options, input.shape.size());
  for_each_index(input.shape, [&](const Dims& index) {
    outputs[0].at(options.keep_dims ? with_axes_set(index, axes, 0) : without_axes(index, axes)) += input.at(index);
  });
}

std::vector<Tensor> sum_gradient(const Sum& options, const GradientContext& context) {
  const Dims& shape = context.inputs[0].shape();
  const Dims kept = with_axes_set(shape, summed_axes(options, shape.size()), 1);
  return {context.grad_outputs[0].view(kept).broadcast_to(shape)};
}

std::vector<Sample> sum_samples() {
  return {
      {Sum{}, {{Dims{}}}},
      {Sum{.axes = 0}, {{Dims{0, 5}}}},
      {Sum{.axes = 1}, {{Dims{0, 5}}}},
      {Sum{.axes = 1}, {{Dims{19, 1}}}},
      {Sum{.keep_dims = true}, {{Dims{3, 5, 77}}}},
      {Sum{.axes = -1}, {{Dims{70, 3}}}},
      {Sum{.axes = 0}, {{Dims{3000, 3}}}},
      {Sum{.axes = 0}, {{Dims{35, 1100}}}},
      {Sum{.axes = 1, .keep_dims = true}, {{Dims{50, 2, 3}}}},
      {Sum{.axes = {2, 3}}, {{Dims{3, 37, 7, 7}}}},
      {Sum{.axes = {0, 2, 3}}, {{Dims{6, 20, 24, 24}}}},
      {Sum{}, {{Dims{70001}, DType::f32, 0, 1}}},
  };
}

Sample random_sum_sample(Random& random) {
  Sum options{.keep_dims = random.chance()};
  Dims shape;
  const Index rank = random.integer(1, 5);
  const Index long_axis = random.integer(0, rank - 1);
  for (Index axis = 0; axis < rank; ++axis) {
    shape.push_back(random.integer(1, axis == long_axis ? 150 : 6));
    if (random.chance()) options.axes.push_back(random.chance() ? axis : axis - rank);
  }
  return {options, {{shape}}};
}

}  // namespace

OpRecord sum_record() {
  return make_record(Definition<Sum>{
      .doc = "The sum over some axes. The sum of nothing is 0.",
      .inputs = {{"input", "Any shape."}},
      .outputs = {{"output", "The axes that are not summed, in the order that they have in the input's memory."}},
      .options = {{"axes", &Sum::axes, "The axes to sum over, or all if there are none."},
                  {"keep_dims", &Sum::keep_dims, "Whether the axes stay in the result, with size 1."}},
      .traits = {.multilinear = true},
      .infer = infer_sum,
      .reference = sum_reference,
      .gradient = sum_gradient,
      .samples = sum_samples,
      .random_sample = random_sum_sample,
  });
}

}  // namespace ranvier::detail

namespace ranvier {

Tensor sum_to(const Tensor& input, const Dims& shape) {
  detail::require(input.defined(), "sum_to: input is absent");
  detail::require(!detail::has_open_dim(shape) && detail::broadcasts_to(shape, input.shape()),
                  "sum_to: shape {} does not broadcast to that of input {}", shape, input.shape());
  const int added = input.rank() - shape.size();
  Dims axes;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (input.shape()[axis] != (axis < added ? 1 : shape[axis - added])) axes.push_back(axis);
  }
  return (axes.empty() ? input : sum(input, {.axes = axes, .keep_dims = true})).view(shape);
}

Tensor conv_backward_bias(const Tensor& grad_output) {
  detail::require(grad_output.defined(), "conv_backward_bias: grad_output is absent");
  detail::require(grad_output.rank() >= 3, "conv_backward_bias: grad_output {} must be [N,C,...] with a spatial axis",
                  grad_output.shape());
  Dims axes{0};
  for (int axis = 2; axis < grad_output.rank(); ++axis) axes.push_back(axis);
  return sum(grad_output, {.axes = axes});
}

}  // namespace ranvier
