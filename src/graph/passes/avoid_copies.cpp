// Ops that only move elements become views, or part of their neighbours. Joining a concat's inputs without copies needs
// their strides, and so is left to each schedule.
#include <algorithm>
#include <ranvier/ops/conv.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/movement.hpp>

#include "base/shape.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/patterns.hpp"

namespace ranvier::detail {
namespace {

Replacement slice_as_view(const Node& node) {
  return {{node.inputs[0]}, [window = options_at<Slice>(node)](TensorList in) {
            const auto at = [](const Dims& list, int i) {
              return list.empty() ? std::nullopt : std::optional(list[i]);
            };
            Tensor result = in[0];
            for (int i = 0; i < std::max({window.starts.size(), window.stops.size(), window.steps.size()}); ++i) {
              result = result.slice(static_cast<int>(at(window.axes, i).value_or(i)), at(window.starts, i),
                                    at(window.stops, i), at(window.steps, i).value_or(1));
            }
            return std::vector{result};
          }};
}

std::optional<Replacement> split_as_views(const Ir& ir, const Node& node) {
  const int axis = checked_axis(options_at<Split>(node).axis, ir.spec(node.inputs[0]).rank());
  // An open length is checked against the parts only by the op.
  if (is_token(ir.spec(node.inputs[0]).shape[axis])) return std::nullopt;
  std::vector<Index> ends{0};
  for (const ValueId part : node.outputs) ends.push_back(ends.back() + ir.spec(part).shape[axis]);
  return Replacement{node.inputs, [=](TensorList in) {
                       std::vector<Tensor> parts;
                       for (std::size_t i = 1; i < ends.size(); ++i)
                         parts.push_back(in[0].slice(axis, ends[i - 1], ends[i]));
                       return parts;
                     }};
}

/// Zeros around the pixels, as exporters spell TensorFlow's padding, become the convolution's own.
std::optional<Replacement> pad_in_conv(const Analysis& graph, const Node& node) {
  const Node* pad = only_call_of<Pad>(graph, node.inputs[0]);
  Conv conv = options_at<Conv>(node);
  if (!pad || conv.same_padding || conv.border != Border::zeros) return std::nullopt;
  const Pad& added = options_at<Pad>(*pad);
  if (added.mode != PadMode::constant || added.value != 0) return std::nullopt;
  const auto at = [](const Dims& list, int i) { return list[list.size() == 1 ? 0 : i]; };
  const int rank = graph.ir().spec(node.inputs[0]).rank();
  Dims before;
  Dims after;
  for (int i = 0; i < rank - 2; ++i) {
    before.push_back(at(conv.padding, i));
    after.push_back(at(conv.padding_end.empty() ? conv.padding : conv.padding_end, i));
  }
  const int count = added.axes.empty() ? std::max(added.padding.size(), added.padding_end.size()) : added.axes.size();
  for (int i = 0; i < count; ++i) {
    const int axis = added.axes.empty() ? rank - count + i : checked_axis(added.axes[i], rank);
    const Index front = at(added.padding, i);
    const Index back = at(added.padding_end.empty() ? added.padding : added.padding_end, i);
    if (front == 0 && back == 0) continue;
    if (axis < 2 || front < 0 || back < 0) return std::nullopt;
    before[axis - 2] += front;
    after[axis - 2] += back;
  }
  conv.padding = before;
  conv.padding_end = after;
  return Replacement{{pad->inputs[0], node.inputs[1], node.inputs[2]},
                     [conv](TensorList in) { return call(conv, in); }};
}

/// A dense layer between reshapes that only make its rows one axis and back again takes any number of axes itself.
/// Then nothing parts it from its epilogue.
std::optional<Replacement> dense_layer_without_reshapes(const Analysis& graph, const Node& node) {
  const Ir& ir = graph.ir();
  const Node* layer = only_call_of<Matmul>(graph, node.inputs[0]);
  if (!layer) layer = only_call_of<Linear>(graph, node.inputs[0]);
  const Node* flatten = layer ? view_of(graph, layer->inputs[0], View::Kind::reshape) : nullptr;
  if (!flatten || ir.spec(layer->inputs[1]).rank() != 2 || ir.spec(layer->inputs[0]).rank() != 2 ||
      (layer->inputs[2] != no_value && ir.spec(layer->inputs[2]).rank() > 1)) {
    return std::nullopt;
  }
  Dims shape = ir.spec(flatten->inputs[0]).shape;
  if (shape.empty() || shape.back() != ir.spec(layer->inputs[0]).shape.back()) return std::nullopt;
  shape[shape.size() - 1] = ir.spec(node.inputs[0]).shape.back();
  if (shape != ir.spec(node.outputs[0]).shape) return std::nullopt;
  return Replacement{{flatten->inputs[0], layer->inputs[1], layer->inputs[2]},
                     [op = layer->as<Call>()->op](TensorList in) { return call(op, in); },
                     layer->label};
}

std::optional<Replacement> without_copy(const Analysis& graph, const Node& node) {
  if (node.outputs.empty() || !graph.is_pure(node)) return std::nullopt;
  const ValueId result = node.outputs[0];
  if (view_of(graph, result, View::Kind::reshape)) return dense_layer_without_reshapes(graph, node);
  if (call_of<Copy>(graph, result)) {
    const std::optional<Layout> layout = options_at<Copy>(node).layout;
    if (!layout) return just(node.inputs[0]);
    if (constant_of(graph, node.inputs[0])) return std::nullopt;
    return Replacement{node.inputs, [=](TensorList in) { return std::vector{in[0].to(*layout)}; }};
  }
  if (call_of<Cast>(graph, result) && options_at<Cast>(node).dtype == graph.ir().spec(node.inputs[0]).dtype) {
    return just(node.inputs[0]);
  }
  if (call_of<Concat>(graph, result) && node.inputs.size() == 1) return just(node.inputs[0]);
  if (call_of<Slice>(graph, result) && node.inputs[1] == no_value) return slice_as_view(node);
  if (call_of<Split>(graph, result)) return split_as_views(graph.ir(), node);
  return call_of<Conv>(graph, result) ? pad_in_conv(graph, node) : std::nullopt;
}

}  // namespace

void avoid_copies(Ir& ir) {
  rewrite(ir, [](const Analysis& graph, const Node& node) { return without_copy(graph, node); });
}

}  // namespace ranvier::detail
