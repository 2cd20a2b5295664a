// Layer norm and RMS norm, spelt as u / √(mean(u²) + epsilon), where u is x less its mean or x itself.
#include <algorithm>
#include <cmath>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/math.hpp>
#include <ranvier/ops/norm.hpp>
#include <ranvier/ops/reduce.hpp>

#include "base/shape.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/patterns.hpp"

namespace ranvier::detail {
namespace {

struct Norm {
  ValueId input;
  bool centred;
  Dims axes;
  double epsilon;
  ValueId weight = no_value;
  ValueId bias = no_value;
};

struct Power {
  ValueId base;
  double exponent;
};

/// Through roots and reciprocals.
Power power_form(const Analysis& graph, ValueId value, double exponent) {
  for (const Node* node = plain_call(graph, value); node && has_one_use(graph, *node);
       node = plain_call(graph, value)) {
    if (call_of<Divide>(graph, value) && scalar_of(graph, node->inputs[0]) == 1 &&
        !options_at<Divide>(*node).rounding_mode) {
      exponent = -exponent;
      value = node->inputs[1];
    } else if (const std::optional<double> power = exponent_of(graph, *node); power && std::abs(*power) <= 1) {
      exponent *= *power;
      value = node->inputs[0];
    } else {
      break;
    }
  }
  return {value, exponent};
}

/// Its axes in ascending order, if it is a mean that keeps them and its type; else none.
Dims axes_of_mean(const Analysis& graph, const Node* mean) {
  Dims axes;
  if (!mean || !options_at<Mean>(*mean).keep_dims) return axes;
  const TensorSpec& input = graph.ir().spec(mean->inputs[0]);
  if (input.dtype != graph.ir().spec(mean->outputs[0]).dtype) return axes;
  const unsigned bits = checked_axes(options_at<Mean>(*mean).axes, input.rank());
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (bits == 0 || (bits >> axis & 1U) != 0) axes.push_back(axis);
  }
  return axes;
}

std::optional<Norm> normalised(const Analysis& graph, ValueId u, const Power& scale) {
  const Affine variance = affine_form(graph, scale.base);
  const Node* mean = call_of<Mean>(graph, variance.value);
  const Dims axes = axes_of_mean(graph, mean);
  if (scale.exponent != -0.5 || variance.factor != 1 || variance.offset < 0 || !std::isfinite(variance.offset) ||
      axes.empty())
    return std::nullopt;
  const Node* square = plain_call(graph, mean->inputs[0]);
  if (!square || exponent_of(graph, *square) != 2 || square->inputs[0] != u) return std::nullopt;

  const Node* difference = call_of<Subtract>(graph, u);
  const Node* centre = difference ? call_of<Mean>(graph, difference->inputs[1]) : nullptr;
  const bool centred = centre && centre->inputs[0] == difference->inputs[0] && axes_of_mean(graph, centre) == axes;
  return Norm{centred ? difference->inputs[0] : u, centred, axes, variance.offset};
}

std::optional<Norm> bare_norm(const Analysis& graph, ValueId value) {
  if (const Node* node = call_of<Divide>(graph, value); node && !options_at<Divide>(*node).rounding_mode) {
    return normalised(graph, node->inputs[0], power_form(graph, node->inputs[1], -1));
  }
  if (const Node* node = call_of<Multiply>(graph, value)) {
    for (const auto& [u, scale] : either_order(*node)) {
      if (std::optional<Norm> norm = normalised(graph, u, power_form(graph, scale, 1))) return norm;
    }
  }
  return std::nullopt;
}

/// Whether it has the sizes of the norm's axes, and is repeated along the others.
bool is_parameter(const Ir& ir, const Norm& norm, ValueId value) {
  const Dims& input = ir.spec(norm.input).shape;
  const Dims& shape = ir.spec(value).shape;
  const int missing = input.size() - shape.size();
  for (int axis = 0; axis < input.size() && missing >= 0; ++axis) {
    const Index expected = std::ranges::count(norm.axes, axis) != 0 ? input[axis] : 1;
    if ((axis < missing ? 1 : shape[axis - missing]) != expected) return false;
  }
  return missing >= 0;
}

std::optional<Norm> weighted_norm(const Analysis& graph, ValueId value) {
  if (const Node* node = call_of<Multiply>(graph, value)) {
    for (const auto& [inner, weight] : either_order(*node)) {
      std::optional<Norm> norm = graph.uses(inner) == 1 ? bare_norm(graph, inner) : std::nullopt;
      if (!norm || !is_parameter(graph.ir(), *norm, weight)) continue;
      norm->weight = weight;
      return norm;
    }
  }
  return bare_norm(graph, value);
}

std::optional<Norm> biased_norm(const Analysis& graph, ValueId value) {
  if (const Node* node = call_of<Add>(graph, value)) {
    for (const auto& [inner, bias] : either_order(*node)) {
      std::optional<Norm> norm = graph.uses(inner) == 1 ? weighted_norm(graph, inner) : std::nullopt;
      if (!norm || !norm->centred || !is_parameter(graph.ir(), *norm, bias)) continue;
      norm->bias = bias;
      return norm;
    }
  }
  return weighted_norm(graph, value);
}

}  // namespace

void recognize_norms(Ir& ir) {
  rewrite(ir, [&](const Analysis& graph, const Node& node) -> std::optional<Replacement> {
    const std::optional<Norm> found = node.outputs.empty() ? std::nullopt : biased_norm(graph, node.outputs[0]);
    if (!found || ir.spec(found->input).rank() != ir.spec(node.outputs[0]).rank()) return std::nullopt;
    return Replacement{
        {found->input, found->weight, found->bias}, [norm = *found](TensorList in) {
          Dims shape;
          for (const Index axis : norm.axes) shape.push_back(in[0].shape()[static_cast<int>(axis)]);
          const auto shaped = [&](const Tensor& tensor) { return tensor.defined() ? tensor.reshape(shape) : tensor; };
          return std::vector{norm.centred ? layer_norm(in[0], shaped(in[1]), shaped(in[2]), {norm.axes, norm.epsilon})
                                          : rms_norm(in[0], shaped(in[1]), {norm.axes, norm.epsilon})};
        }};
  });
}

}  // namespace ranvier::detail
