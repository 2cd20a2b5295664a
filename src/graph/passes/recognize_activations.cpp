// GELU, Swish, hard Swish and Mish, as exporters spell them: x times a gate of x, with the factors in any order.
#include <algorithm>
#include <numbers>
#include <ranvier/ops/activation.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/math.hpp>

#include "base/element.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/patterns.hpp"

namespace ranvier::detail {
namespace {

/// Coefficients, from the constant one up.
using Cubic = std::array<double, 4>;
/// No spelling needs more ops than this between x and its gate.
constexpr int deepest_polynomial = 6;

std::optional<Cubic> product_of(const std::optional<Cubic>& a, const std::optional<Cubic>& b) {
  if (!a || !b) return std::nullopt;
  Cubic product{};
  for (std::size_t i = 0; i < product.size(); ++i) {
    for (std::size_t j = 0; j < product.size(); ++j) {
      if ((*a)[i] == 0 || (*b)[j] == 0) continue;
      if (i + j >= product.size()) return std::nullopt;
      product[i + j] += (*a)[i] * (*b)[j];
    }
  }
  return product;
}

std::optional<Cubic> polynomial_in(const Analysis& graph, ValueId value, ValueId x, int depth = 0) {
  if (value == x) return Cubic{0, 1};
  const Node* node = plain_call(graph, value);
  if (!node || depth == deepest_polynomial) return std::nullopt;
  const auto inner = [&](ValueId part) { return polynomial_in(graph, part, x, depth + 1); };
  if (const std::optional<Affine> step = affine_step(graph, value)) {
    std::optional<Cubic> result = product_of(inner(step->value), Cubic{step->factor});
    if (result) (*result)[0] += step->offset;
    return result;
  }
  const Op& op = node->as<Call>()->op;
  if (is<Multiply>(op)) return product_of(inner(node->inputs[0]), inner(node->inputs[1]));
  if (is<Add>(op)) {
    std::optional<Cubic> sum = inner(node->inputs[0]);
    const std::optional<Cubic> other = inner(node->inputs[1]);
    if (!sum || !other) return std::nullopt;
    std::ranges::transform(*sum, *other, sum->begin(), std::plus());
    return sum;
  }
  const std::optional<double> exponent = exponent_of(graph, *node);
  if (exponent != 2 && exponent != 3) return std::nullopt;
  const std::optional<Cubic> base = inner(node->inputs[0]);
  return exponent == 2 ? product_of(base, base) : product_of(product_of(base, base), base);
}

struct Product {
  double factor = 1;
  std::vector<ValueId> terms;
};

/// x has several uses, so this never looks inside it.
void multiply_out(const Analysis& graph, ValueId value, bool is_root, Product& product, int depth = 0) {
  if ((is_root || graph.uses(value) == 1) && depth < deepest_polynomial) {
    if (const std::optional<Affine> step = affine_step(graph, value); step && step->offset == 0) {
      product.factor *= step->factor;
      return multiply_out(graph, step->value, false, product, depth + 1);
    }
    if (const Node* node = call_of<Multiply>(graph, value)) {
      for (const ValueId input : node->inputs) multiply_out(graph, input, false, product, depth + 1);
      return;
    }
  }
  product.terms.push_back(value);
}

/// The activation that equals factor · x · gate.
std::optional<Op> gated_activation(const Analysis& graph, double factor, ValueId x, ValueId gate) {
  const Affine outer = affine_form(graph, gate);
  const Node* node = plain_call(graph, outer.value);
  if (!node || node->inputs.empty() || !has_one_use(graph, *node)) return std::nullopt;
  const Op& op = node->as<Call>()->op;
  const DType dtype = graph.ir().spec(x).dtype;
  const auto outer_is = [&](double times, double plus) {
    return is_about(factor * outer.factor, times, dtype) && is_about(factor * outer.offset, plus, dtype);
  };
  if (const Node* softplus = only_call_of<Softplus>(graph, node->inputs[0]); softplus && is<Tanh>(op)) {
    if (softplus->inputs[0] == x && options_at<Softplus>(*softplus).beta == 1 && outer_is(1, 0)) return Mish{};
  }
  const std::optional<Cubic> inner = polynomial_in(graph, node->inputs[0], x);
  if (!inner) return std::nullopt;
  const auto inner_is = [&](const Cubic& expected) {
    return std::ranges::equal(*inner, expected, [&](double a, double b) { return is_about(a, b, dtype); });
  };
  const double slope = (*inner)[1];
  constexpr double root = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  if (is<Erf>(op) && outer_is(0.5, 0.5) && inner_is({0, 1 / std::numbers::sqrt2})) return Gelu{};
  if (is<Tanh>(op) && outer_is(0.5, 0.5) && inner_is({0, root, 0, root * 0.044715}))
    return Gelu{GeluApproximation::tanh};
  if (is<Sigmoid>(op) && outer_is(1, 0) && inner_is({0, slope})) return Swish{slope};
  if (is<HardSigmoid>(op) && outer_is(1, 0) && inner_is({0, 1})) {
    return HardSwish{options_of<HardSigmoid>(op).alpha, options_of<HardSigmoid>(op).beta};
  }
  if (is<Clip>(op) && options_of<Clip>(op).min == 0 && inner_is({(*inner)[0], slope})) {
    const double top = options_of<Clip>(op).max.value_or(0);
    if (top > 0 && outer_is(1 / top, 0)) return HardSwish{slope / top, (*inner)[0] / top};
  }
  return std::nullopt;
}

}  // namespace

void recognize_activations(Ir& ir) {
  rewrite(ir, [&](const Analysis& graph, const Node& node) -> std::optional<Replacement> {
    if (node.outputs.empty() || !is_floating(ir.spec(node.outputs[0]).dtype)) return std::nullopt;
    Product product;
    multiply_out(graph, node.outputs[0], true, product);
    for (std::size_t i = 0; product.terms.size() == 2 && i < 2; ++i) {
      const ValueId x = product.terms[i];
      if (const std::optional<Op> op = gated_activation(graph, product.factor, x, product.terms[1 - i])) {
        return Replacement{{x}, [op = *op](TensorList in) { return call(op, in); }};
      }
    }
    return std::nullopt;
  });
}

}  // namespace ranvier::detail
