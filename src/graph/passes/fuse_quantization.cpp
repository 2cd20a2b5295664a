// Float ops between `dequantize` and `quantize` become 8-bit ops.
#include <algorithm>
#include <ranvier/ops/activation.hpp>
#include <ranvier/ops/conv.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/quantize.hpp>
#include <ranvier/ops/weight_only.hpp>

#include "base/shape.hpp"
#include "core/recorder.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/patterns.hpp"

namespace ranvier::detail {
namespace {

/// The most products of 8-bit values whose sum always fits in 32 bits.
constexpr Index longest_sum = 1 << 15;
constexpr int per_tensor = -1;

/// The inputs of a `dequantize`; or, without `values`, the parameters of a `quantize`.
struct Quantized {
  ValueId values = no_value;
  ValueId scale = no_value;
  ValueId zero_point = no_value;
  int axis = per_tensor;
};

bool is_one_number(const Ir& ir, ValueId value) {
  return value == no_value || std::ranges::all_of(ir.spec(value).shape, [](Index size) { return size == 1; });
}

Quantized parameters_of(const Ir& ir, const Node& node, Index axis) {
  const bool single = is_one_number(ir, node.inputs[1]) && is_one_number(ir, node.inputs[2]);
  return {node.inputs[0], node.inputs[1], node.inputs[2],
          single ? per_tensor : checked_axis(axis, ir.spec(node.inputs[0]).rank())};
}

/// If the value is f32 from 8 bits, with one scale or with one for each index along `axis`.
std::optional<Quantized> dequantized(const Analysis& graph, ValueId value, int axis = per_tensor) {
  const Ir& ir = graph.ir();
  const Node* node = call_of<Dequantize>(graph, value);
  if (!node || bits_of(ir.spec(node->inputs[0]).dtype) != 8 || ir.spec(value).dtype != DType::f32) return std::nullopt;
  const Quantized found = parameters_of(ir, *node, options_at<Dequantize>(*node).axis);
  return found.axis == per_tensor || found.axis == axis ? std::optional(found) : std::nullopt;
}

/// What becomes of an op's float result.
struct Result {
  DType dtype = DType::f32;
  Quantized quantization{};
  std::optional<double> min{};
  std::optional<double> max{};
};

/// The op on three tensors for each operand, in the order of `Quantized`, then the bias and the result's parameters.
Replacement product_as(const Op& op, const Node& node, const Quantized& x, const Quantized& w, ValueId bias,
                       const Result& result, bool transposed) {
  return {{x.values, w.values, bias, w.scale, w.zero_point, x.scale, x.zero_point, result.quantization.scale,
           result.quantization.zero_point},
          [=](TensorList in) {
            std::vector<Tensor> inputs(in.begin(), in.end());
            if (transposed) inputs[1] = inputs[1].transpose();
            return call(op, inputs);
          },
          node.label};
}

std::optional<Replacement> conv_in_8_bits(const Analysis& graph, const Node& node, const Result& result) {
  const std::optional<Quantized> x = dequantized(graph, node.inputs[0]);
  const std::optional<Quantized> w = dequantized(graph, node.inputs[1], 0);
  const Conv& conv = options_at<Conv>(node);
  if (!x || !w || conv.border != Border::zeros) return std::nullopt;
  const Dims terms = without_axis(graph.ir().spec(w->values).shape, 0);
  if (has_token(terms) || element_count(terms) > longest_sum) return std::nullopt;
  const QuantizedConv op{conv.stride,       conv.padding, conv.dilation, conv.groups, conv.padding_end,
                         conv.same_padding, result.dtype, result.min,    result.max};
  return product_as(op, node, *x, *w, node.inputs[2], result, false);
}

/// Under float activations, 8-bit weights stay so.
std::optional<Replacement> weight_only(const Analysis& graph, const Node& node, const Quantized& w, bool transposed) {
  const Ir& ir = graph.ir();
  const Index outputs = ir.spec(node.outputs[0]).shape.back();
  if (!constant_of(graph, w.values) || ir.spec(w.values).rank() != 2 || w.scale == no_value ||
      ir.spec(node.inputs[0]).dtype != DType::f32 ||
      (node.inputs[2] != no_value && ir.spec(node.inputs[2]).shape != Dims(outputs))) {
    return std::nullopt;
  }
  return Replacement{{node.inputs[0], w.values, w.scale, w.zero_point, node.inputs[2]}, [=](TensorList in) {
                       const auto per_row = [](const Tensor& tensor) {
                         return tensor.defined() ? tensor.reshape(tensor.element_count() == 1 ? Dims() : Dims(-1))
                                                 : tensor;
                       };
                       return std::vector{weight_only_linear(
                           in[0], {transposed ? in[1] : in[1].transpose(), per_row(in[2]), per_row(in[3])}, in[4])};
                     }};
}

std::optional<Replacement> dense_in_8_bits(const Analysis& graph, const Node& node, const Result& result,
                                           bool only_weight = false) {
  const Ir& ir = graph.ir();
  const bool transposed = is<Linear>(node.as<Call>()->op);
  const int rank = ir.spec(node.inputs[1]).rank();
  const std::optional<Quantized> x = dequantized(graph, node.inputs[0]);
  const std::optional<Quantized> w = dequantized(graph, node.inputs[1], transposed ? 0 : rank - 1);
  if (!w || rank < 2 || ir.spec(node.inputs[0]).rank() < 2) return std::nullopt;
  const Index terms = ir.spec(w->values).shape[transposed ? 1 : rank - 2];
  if (only_weight || !x || is_token(terms) || terms > longest_sum) {
    return result.dtype == DType::f32 ? weight_only(graph, node, *w, transposed) : std::nullopt;
  }
  return product_as(QuantizedMatmul{result.dtype, result.min, result.max}, node, *x, *w, node.inputs[2], result,
                    transposed);
}

std::optional<Replacement> product_in_8_bits(const Analysis& graph, ValueId value, const Result& result,
                                             bool only_weight = false) {
  const Node* node = plain_call(graph, value);
  const bool conv = !only_weight && call_of<Conv>(graph, value);
  if (!conv && !call_of<Matmul>(graph, value) && !call_of<Linear>(graph, value)) return std::nullopt;
  if (graph.ir().spec(value).dtype != DType::f32 ||
      (node->inputs[2] != no_value && graph.ir().spec(node->inputs[2]).dtype != DType::f32)) {
    return std::nullopt;
  }
  return conv ? conv_in_8_bits(graph, *node, result) : dense_in_8_bits(graph, *node, result, only_weight);
}

/// Whether quantising gives back the values that were dequantised.
bool same_steps(const Analysis& graph, const Quantized& from, const Result& result) {
  const auto number = [&](ValueId value, double otherwise) {
    return value == no_value ? otherwise : scalar_of(graph, value);
  };
  const std::optional<double> scale = number(from.scale, 1);
  const std::optional<double> zero_point = number(from.zero_point, 0);
  return graph.ir().spec(from.values).dtype == result.dtype && !result.min && !result.max && scale > 1e-30 &&
         scale < 1e30 && scale == number(result.quantization.scale, 1) && zero_point &&
         zero_point == number(result.quantization.zero_point, 0);
}

/// Maxima and views that need no open size can work on the values themselves.
std::optional<Replacement> moved_in_8_bits(const Analysis& graph, ValueId value, const Result& result) {
  const Node& node = graph.ir().producer(value);
  bool moves =
      (node.as<View>() && graph.is_pure(node)) || (only_call_of<MaxPool>(graph, value) && node.outputs.size() == 1);
  node.for_each_token([&](Index) { moves = false; });
  const std::optional<Quantized> from = dequantized(graph, moves ? node.inputs[0] : value);
  if (!from || !same_steps(graph, *from, result)) return std::nullopt;
  return Replacement{{from->values},
                     [&node, moves](TensorList in) {
                       if (!moves) return std::vector{in[0]};
                       const View* view = node.as<View>();
                       return view ? std::vector{needed_recorder().record(*view, in[0])}
                                   : call(node.as<Call>()->op, in);
                     },
                     node.label};
}

std::optional<Replacement> sum_in_8_bits(const Analysis& graph, ValueId value, const Result& result) {
  const Node* node = plain_call(graph, value);
  const std::optional<Quantized> a = node && !node->inputs.empty() ? dequantized(graph, node->inputs[0]) : std::nullopt;
  if (!a) return std::nullopt;
  const Quantized& out = result.quantization;
  const auto as = [&](const Op& op, std::vector<ValueId> inputs) {
    return Replacement{std::move(inputs), [op](TensorList in) { return call(op, in); }, node->label};
  };
  const Op& op = node->as<Call>()->op;
  if (is<Add>(op)) {
    const std::optional<Quantized> b = dequantized(graph, node->inputs[1]);
    if (!b) return std::nullopt;
    return as(QuantizedAdd{result.dtype, 0, result.min, result.max},
              {a->values, b->values, a->scale, a->zero_point, b->scale, b->zero_point, out.scale, out.zero_point});
  }
  if (result.min || result.max || graph.ir().spec(a->values).dtype != result.dtype) return std::nullopt;
  const std::vector<ValueId> inputs{a->values, a->scale, a->zero_point, out.scale, out.zero_point};
  if (is<AvgPool>(op)) return as(QuantizedAvgPool{options_of<AvgPool>(op)}, inputs);
  if (is<AdaptiveAvgPool>(op)) return as(QuantizedAdaptiveAvgPool{options_of<AdaptiveAvgPool>(op)}, inputs);
  return std::nullopt;
}

std::optional<Replacement> quantized_result(const Analysis& graph, const Node& node) {
  Result result{graph.ir().spec(node.outputs[0]).dtype,
                parameters_of(graph.ir(), node, options_at<Quantize>(node).axis)};
  if (result.quantization.axis != per_tensor) return std::nullopt;
  ValueId value = node.inputs[0];
  if (const Node* relu = only_call_of<Relu>(graph, value)) {
    result.min = 0;
    value = relu->inputs[0];
  } else if (const Node* clip = only_call_of<Clip>(graph, value)) {
    result.min = options_at<Clip>(*clip).min;
    result.max = options_at<Clip>(*clip).max;
    if (result.min && result.max && *result.min > *result.max) return std::nullopt;
    value = clip->inputs[0];
  }
  if (std::optional<Replacement> moved = moved_in_8_bits(graph, value, result)) return moved;
  if (graph.uses(value) != 1) return std::nullopt;
  std::optional<Replacement> product = product_in_8_bits(graph, value, result);
  return product ? product : sum_in_8_bits(graph, value, result);
}

/// Dynamic quantisation, as it is exported: an integer product, cast to f32 and multiplied by both scales at once.
std::optional<Replacement> scaled_integer_product(const Analysis& graph, const Node& node) {
  const Ir& ir = graph.ir();
  for (const auto& [sums, scale] : either_order(node)) {
    const Node* cast = only_call_of<Cast>(graph, sums);
    const Node* product =
        cast && ir.spec(sums).dtype == DType::f32 ? only_call_of<QuantizedMatmul>(graph, cast->inputs[0]) : nullptr;
    const bool conv = cast && !product;
    if (conv && ir.spec(sums).dtype == DType::f32) product = only_call_of<QuantizedConv>(graph, cast->inputs[0]);
    if (!product || ir.spec(product->outputs[0]).dtype != DType::i32 ||
        ir.spec(sums).shape != ir.spec(node.outputs[0]).shape)
      continue;
    if (!is_one_number(ir, scale) && (conv || ir.spec(scale).shape != Dims(ir.spec(sums).shape.back()))) continue;
    // The weight's own scale is best kept apart, as a constant.
    std::vector<ValueId> inputs = product->inputs;
    inputs[3] = scale;
    if (const Node* both = call_of<Multiply>(graph, scale)) {
      for (const auto& [of_input, of_weight] : either_order(*both)) {
        if (!is_one_number(ir, of_input) || !constant_of(graph, of_weight)) continue;
        inputs[3] = of_weight;
        inputs[5] = of_input;
      }
    }
    return Replacement{
        inputs, [op = Op(product->as<Call>()->op).set("output_dtype", "f32")](TensorList in) { return call(op, in); },
        product->label};
  }
  return std::nullopt;
}

}  // namespace

void fuse_quantization(Ir& ir) {
  rewrite(ir, [](const Analysis& graph, const Node& node) -> std::optional<Replacement> {
    if (node.outputs.empty()) return std::nullopt;
    if (call_of<Quantize>(graph, node.outputs[0])) return quantized_result(graph, node);
    if (call_of<Multiply>(graph, node.outputs[0])) return scaled_integer_product(graph, node);
    return product_in_8_bits(graph, node.outputs[0], {});
  });
}

void fuse_quantized_weights(Ir& ir) {
  rewrite(ir, [](const Analysis& graph, const Node& node) {
    return node.outputs.empty() ? std::nullopt : product_in_8_bits(graph, node.outputs[0], {}, true);
  });
}

}  // namespace ranvier::detail
