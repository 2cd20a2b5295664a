// The gradients of reductions, and the sums that other ops' gradients need.
#include <ranvier/ops/elementwise.hpp>

#include "base/format.hpp"
#include "base/shape.hpp"
#include "ops/reduce.hpp"

namespace ranvier::detail {

Tensor reduction_gradient(const AxisReduction& reduction, const Tensor& input, TensorList /*outputs*/,
                          TensorList grad_outputs) {
  const Tensor gradient = grad_outputs[0].view(reduction.replaced(input.shape(), 1));
  if (reduction.kind == ReduceKind::sum) return gradient.broadcast_to(input.shape());
  const auto terms = static_cast<double>(reduction.term_count(input.shape()));
  return scale(gradient, {.scale = 1 / terms}).broadcast_to(input.shape());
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
