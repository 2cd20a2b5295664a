// The ops that ONNX Runtime's optimisers write in place of several. They are taken apart, for the passes to fuse.
#include <ranvier/ops/activation.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/indexing.hpp>
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/norm.hpp>
#include <ranvier/ops/quantize.hpp>
#include <ranvier/ops/reduce.hpp>

#include "base/shape.hpp"
#include "io/onnx/rules/elements.hpp"
#include "io/onnx/rules/families.hpp"
#include "io/onnx/rules/quantization.hpp"
#include "io/onnx/rules/windows.hpp"

namespace ranvier::detail::onnx {
namespace {

Tensor plus_input(const Tensor& x, Context& node, int index) { return node.has(index) ? x + node.input(index) : x; }

Results biased_gelu(Context& node) {
  const GeluApproximation form = node.op() == "FastGelu" ? GeluApproximation::tanh : GeluApproximation::none;
  return {gelu(plus_input(node.input(0), node, 1), {form})};
}

Results quick_gelu(Context& node) { return {swish(node.input(0), {node.real("alpha", 1.702)})}; }

Tensor activated(const Tensor& x, const Context& node, std::vector<double> parameters) {
  parameters.resize(2);
  if (!node.has("activation")) return x;
  switch (node.choice("activation", {"Relu", "Sigmoid", "Tanh", "LeakyRelu", "Clip", "HardSigmoid"})) {
    case 0: return relu(x);
    case 1: return sigmoid(x);
    case 2: return tanh(x);
    case 3: return leaky_relu(x, {parameters[0]});
    case 4: return clip(x, {parameters[0], parameters[1]});
    default: return hard_sigmoid(x, {parameters[0], parameters[1]});
  }
}

Results fused_conv(Context& node) {
  const Tensor y =
      conv(node.input(0), node.input(1), node.optional_input(2), conv_options(node, node.input(0), node.input(1)));
  return {activated(plus_input(y, node, 3), node, node.reals("activation_params"))};
}

Results fused_gemm(Context& node) {
  const Tensor y = find_rule("Gemm")->import(node)[0].tensor;
  const bool leaks = node.text("activation", "") == "LeakyRelu";
  return {activated(y, node, {node.real("activation_alpha", leaks ? 0.01 : 0.2), node.real("activation_beta", 0.5)})};
}

Results fused_matmul(Context& node) {
  const auto operand = [&](int index, std::string_view transposed, std::string_view rotated) {
    Tensor x = node.input(index);
    if (x.rank() > 2 && node.flag(rotated)) x = with_axis_moved(x, 0, x.rank() - 2);
    return x.rank() > 1 && node.flag(transposed) ? x.transpose() : x;
  };
  const Tensor y = matmul(operand(0, "transA", "transBatchA"), operand(1, "transB", "transBatchB"));
  return {node.real("alpha", 1) == 1 ? y : y * node.real("alpha")};
}

Results simplified_layer_norm(Context& node) {
  const Tensor x = node.input(0);
  RmsNorm options{.axes = {}, .epsilon = node.real("epsilon", 1e-5)};
  for (int axis = checked_axis(node.integer("axis", -1), x.rank()); axis < x.rank(); ++axis)
    options.axes.push_back(axis);
  const NormResult result = rms_norm_with_statistics(x, node.input(1), options);
  return {result.output, result.inverse_deviation};
}

Results skip_layer_norm(Context& node) {
  const bool simplified = node.op() == "SkipSimplifiedLayerNormalization";
  const Tensor total = plus_input(node.input(0), node, simplified ? 3 : 4) + node.input(1);
  const double epsilon = node.real("epsilon", 1e-12);
  const NormResult result =
      simplified ? rms_norm_with_statistics(total, node.input(2), {.epsilon = epsilon})
                 : layer_norm_with_statistics(total, node.input(2), node.optional_input(3), {.epsilon = epsilon});
  return {result.output, result.mean, result.inverse_deviation, total};
}

Results embed_layer_norm(Context& node) {
  // The quantised form lists the scales of inputs 2 to 6 after the mask, and then their zero points.
  const bool quantized = node.op() == "QEmbedLayerNormalization";
  const auto real = [&](int input, const Tensor& indices = {}) {
    const Tensor values = indices.defined() ? embedding(indices, node.input(input)) : node.input(input);
    return quantized ? dequantize(values, quantization_at(node, input + 6, input + 11)) : values;
  };
  const Tensor tokens = node.input(0);
  Tensor total = real(2, tokens) + real(3, !quantized && node.has(8) ? node.input(8) : iota(tokens.size(1)));
  if (node.has(1)) total = total + real(4, node.input(1));
  const Tensor lengths =
      node.has(7) ? cast(sum(node.input(7), {.axes = 1}), DType::i32) : Tensor::zeros(tokens.size(0), DType::i32);
  return {layer_norm(total, real(5), real(6), {.epsilon = node.real("epsilon", 1e-12)}), lengths, total};
}

}  // namespace

std::span<const Rule> fused_rules() {
  static constexpr Rule rules[] = {
      {"SimplifiedLayerNormalization", simplified_layer_norm},
      {"com.microsoft.BiasGelu", biased_gelu},
      {"com.microsoft.EmbedLayerNormalization", embed_layer_norm},
      {"com.microsoft.FastGelu", biased_gelu},
      {"com.microsoft.FusedConv", fused_conv},
      {"com.microsoft.FusedGemm", fused_gemm},
      {"com.microsoft.FusedMatMul", fused_matmul},
      {"com.microsoft.Gelu", biased_gelu},
      {"com.microsoft.QEmbedLayerNormalization", embed_layer_norm},
      {"com.microsoft.QuickGelu", quick_gelu},
      {"com.microsoft.SkipLayerNormalization", skip_layer_norm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_layer_norm},
  };
  return rules;
}

}  // namespace ranvier::detail::onnx
