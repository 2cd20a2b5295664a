#include "graph/passes/patterns.hpp"

#include <algorithm>
#include <cmath>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/math.hpp>

#include "base/element.hpp"
#include "base/shape.hpp"
#include "core/recorder.hpp"

namespace ranvier::detail {

const Node* standing_call(const Analysis& graph, ValueId value) {
  if (value == no_value) return nullptr;
  const Node& node = graph.ir().producer(value);
  const Call* call = node.as<Call>();
  const bool plain = call && call->epilogue.empty() && call->open_options.empty() && node.outputs[0] == value;
  const auto is_bound = [&](ValueId output) { return graph.changes(output) || graph.pins_layout(output); };
  return plain && std::ranges::none_of(node.outputs, is_bound) ? &node : nullptr;
}

const Node* plain_call(const Analysis& graph, ValueId value) {
  const Node* node = standing_call(graph, value);
  return node && graph.is_pure(*node) ? node : nullptr;
}

const Node* call_movable_to(const Analysis& graph, ValueId value, const Node& later) {
  const Node* node = standing_call(graph, value);
  const auto is_written = [&](ValueId input) { return graph.changes_between(input, *node, later); };
  return node && !writes_any(*node) && std::ranges::none_of(node->inputs, is_written) ? node : nullptr;
}

bool has_one_use(const Analysis& graph, const Node& node) {
  return std::ranges::all_of(node.outputs,
                             [&](ValueId value) { return graph.uses(value) == (value == node.outputs[0] ? 1 : 0); });
}

const Node* view_of(const Analysis& graph, ValueId value, View::Kind kind) {
  const Node& node = graph.ir().producer(value);
  const View* view = node.as<View>();
  const auto family = [](View::Kind of) { return of == View::Kind::view ? View::Kind::reshape : of; };
  return view && family(view->kind) == family(kind) && graph.is_pure(node) ? &node : nullptr;
}

const Tensor* constant_of(const Analysis& graph, ValueId value) {
  const Constant* constant = value == no_value ? nullptr : graph.ir().producer(value).as<Constant>();
  return constant && !constant->variable ? &constant->tensor : nullptr;
}

std::optional<double> scalar_of(const Analysis& graph, ValueId value) {
  const Tensor* tensor = constant_of(graph, value);
  if (!tensor || tensor->element_count() != 1) return std::nullopt;
  return load_element(on_host(*tensor).data<const void>(), tensor->dtype(), 0);
}

bool is_about(double found, double expected, DType dtype) {
  const double tolerance = dtype == DType::f64 ? 1e-14 : dtype == DType::f32 ? 3e-6 : dtype == DType::f16 ? 1e-3 : 8e-3;
  return std::abs(found - expected) <= tolerance * std::abs(expected);
}

std::array<std::pair<ValueId, ValueId>, 2> either_order(const Node& node) {
  return {{{node.inputs[0], node.inputs[1]}, {node.inputs[1], node.inputs[0]}}};
}

std::optional<double> exponent_of(const Analysis& graph, const Node& node) {
  const Op& op = node.as<Call>()->op;
  if (is<Square>(op) || (is<Multiply>(op) && node.inputs[0] == node.inputs[1])) return 2;
  if (is<Sqrt>(op)) return 0.5;
  if (is<Rsqrt>(op)) return -0.5;
  if (!is<Pow>(op) || options_of<Pow>(op).scale != 1) return std::nullopt;
  if (node.inputs[1] == no_value) return options_of<Pow>(op).exponent;
  const bool keeps_rank = graph.ir().spec(node.inputs[0]).rank() == graph.ir().spec(node.outputs[0]).rank();
  return keeps_rank ? scalar_of(graph, node.inputs[1]) : std::nullopt;
}

std::optional<Affine> affine_step(const Analysis& graph, ValueId value) {
  const Node* node = plain_call(graph, value);
  if (!node || !is_floating(graph.ir().spec(value).dtype)) return std::nullopt;
  const Op& op = node->as<Call>()->op;
  if (is<Negate>(op)) return Affine{node->inputs[0], -1};
  if (is<Scale>(op) && node->inputs[1] == no_value) {
    const auto& [factor, bias, after] = options_of<Scale>(op);
    return Affine{node->inputs[0], factor, after ? bias : factor * bias};
  }
  if (!is<Add>(op) && !is<Subtract>(op) && !is<Multiply>(op) && !is<Divide>(op)) return std::nullopt;
  for (const auto& [other, scalar] : either_order(*node)) {
    const std::optional<double> number = scalar_of(graph, scalar);
    if (!number || !std::isfinite(*number) || graph.ir().spec(other).shape != graph.ir().spec(value).shape) continue;
    const bool first = other == node->inputs[0];
    if (is<Add>(op)) return Affine{other, 1, *number};
    if (is<Subtract>(op)) return first ? Affine{other, 1, -*number} : Affine{other, -1, *number};
    if (is<Multiply>(op)) return Affine{other, *number};
    if (first && *number != 0 && !options_of<Divide>(op).rounding_mode) return Affine{other, 1 / *number};
  }
  return std::nullopt;
}

Affine affine_form(const Analysis& graph, ValueId value) {
  Affine form{value};
  // Rules ask at every node, so without a limit a long chain would take quadratic time.
  constexpr int longest_chain = 8;
  for (int steps = 0; steps < longest_chain && graph.uses(form.value) == 1; ++steps) {
    const std::optional<Affine> step = affine_step(graph, form.value);
    if (!step) break;
    form = {step->value, form.factor * step->factor, form.offset + form.factor * step->offset};
  }
  return form;
}

Replacement just(ValueId value) {
  return {{value}, [](TensorList in) { return std::vector{in[0]}; }};
}

Tensor compute_now(FunctionRef<Tensor()> body) {
  const RecorderScope at_once(nullptr);
  return body();
}

}  // namespace ranvier::detail
