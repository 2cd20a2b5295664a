// Activations, and softmax with its relatives.
#include <ranvier/ops/activation.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/math.hpp>
#include <ranvier/ops/reduce.hpp>
#include <ranvier/ops/softmax.hpp>

#include "base/element.hpp"
#include "base/shape.hpp"
#include "io/onnx/rules/families.hpp"
#include "io/onnx/tensors.hpp"

namespace ranvier::detail::onnx {
namespace {

Results applied(const Op& op, Context& node) { return {call(op, {node.input(0)})[0]}; }

Results relu(Context& node) {
  const Tensor x = node.input(0);
  return {is_floating(x.dtype()) ? ranvier::relu(x) : maximum(x, scalar(0, x.dtype()))};
}

Results prelu(Context& node) {
  const Tensor x = node.input(0);
  Tensor slope = node.input(1);
  if (!is_floating(x.dtype())) return {where(x < scalar(0, x.dtype()), x * slope, x)};
  // To `prelu`, a vector runs along the channels.
  if (slope.rank() == 1 && x.rank() > 2) slope = slope.unsqueeze(0);
  return {ranvier::prelu(x, slope)};
}

Results clip(Context& node) {
  Tensor x = node.input(0);
  const auto is_number = [&](int index) { return !node.has(index) || node.is_known(index); };
  if (is_floating(x.dtype()) && is_number(1) && is_number(2)) {
    Clip options;
    if (node.has(1) || node.has("min")) options.min = node.has(1) ? node.real(1) : node.real("min");
    if (node.has(2) || node.has("max")) options.max = node.has(2) ? node.real(2) : node.real("max");
    return {options.min || options.max ? ranvier::clip(x, options) : x};
  }
  if (node.has(1)) x = maximum(x, node.input(1).reshape({}));
  if (node.has(2)) x = minimum(x, node.input(2).reshape({}));
  return {x};
}

Results selu(Context& node) {
  return {elu(node.input(0), {node.real("alpha", 1.67326319217681884765625)}) *
          node.real("gamma", 1.05070102214813232421875)};
}

Results celu(Context& node) {
  const double alpha = node.real("alpha", 1);
  const Tensor x = node.input(0);
  if (alpha > 0) return {elu(x * (1 / alpha)) * alpha};
  return {where(x > scalar(0, x.dtype()), x, (exp(x * (1 / alpha)) - 1) * alpha)};
}

Results gelu(Context& node) {
  return applied(Gelu{static_cast<GeluApproximation>(node.choice("approximate", {"none", "tanh"}))}, node);
}

Results softsign(Context& node) { return {node.input(0) / (abs(node.input(0)) + 1)}; }

Results thresholded_relu(Context& node) {
  const Tensor x = node.input(0);
  return {where(x > scalar(node.real("alpha", 1), x.dtype()), x, scalar(0, x.dtype()))};
}

Results shrink(Context& node) {
  const DType dtype = node.input(0).dtype();
  const Tensor x = as_type(node.input(0), is_floating(dtype) ? dtype : DType::f64);
  const double limit = node.real("lambd", 0.5);
  const Tensor bias = scalar(node.real("bias", 0), x.dtype());
  const Tensor above = where(x > scalar(limit, x.dtype()), x - bias, scalar(0, x.dtype()));
  return {as_type(where(x < scalar(-limit, x.dtype()), x + bias, above), dtype)};
}

/// Before opset 13, all the axes from `axis` on count as one.
Results along_axis(Context& node, Tensor (*function)(const Tensor& x, int axis)) {
  const Tensor x = node.input(0);
  const int axis = checked_axis(node.integer("axis", node.opset() < 13 ? 1 : -1), x.rank());
  if (node.opset() >= 13 || axis == x.rank() - 1) return {function(x, axis)};
  const Dims rows = joined(part_of(x.shape(), 0, axis), {product_of(part_of(x.shape(), axis, x.rank()))});
  return {function(x.reshape(rows), axis).reshape(x.shape())};
}

Tensor soft_max(const Tensor& x, int axis) { return softmax(x, {axis}); }
Tensor log_soft_max(const Tensor& x, int axis) { return log_softmax(x, {axis}); }

Tensor hard_max(const Tensor& x, int axis) {
  const Tensor places = iota(x.size(axis)).reshape(joined(x.size(axis), Dims::filled(x.rank() - axis - 1, 1)));
  return cast(equal(argmax(x, {.axes = axis, .keep_dims = true}), places), x.dtype());
}

}  // namespace

std::span<const Rule> activation_rules() {
  static constexpr Rule rules[] = {
      {"Celu", celu},
      {"Clip", clip},
      {"Elu", [](Context& node) { return applied(Elu{node.real("alpha", 1)}, node); }},
      {"Gelu", gelu},
      {"HardSigmoid",
       [](Context& node) { return applied(HardSigmoid{node.real("alpha", 0.2), node.real("beta", 0.5)}, node); }},
      {"HardSwish", [](Context& node) { return applied(HardSwish{}, node); }},
      {"Hardmax", [](Context& node) { return along_axis(node, hard_max); }},
      {"LeakyRelu", [](Context& node) { return applied(LeakyRelu{node.real("alpha", 0.01)}, node); }},
      {"LogSoftmax", [](Context& node) { return along_axis(node, log_soft_max); }},
      {"Mish", [](Context& node) { return applied(Mish{}, node); }},
      {"PRelu", prelu},
      {"Relu", relu},
      {"Selu", selu},
      {"Shrink", shrink},
      {"Sigmoid", [](Context& node) { return applied(Sigmoid{}, node); }},
      {"Softmax", [](Context& node) { return along_axis(node, soft_max); }},
      {"Softplus", [](Context& node) { return applied(Softplus{}, node); }},
      {"Softsign", softsign},
      {"Swish", [](Context& node) { return applied(Swish{node.real("alpha", 1)}, node); }},
      {"Tanh", [](Context& node) { return applied(Tanh{}, node); }},
      {"ThresholdedRelu", thresholded_relu},
  };
  return rules;
}

}  // namespace ranvier::detail::onnx
