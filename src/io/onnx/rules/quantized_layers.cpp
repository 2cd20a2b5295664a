// The ops of com.microsoft that ONNX Runtime's quantisers write.
#include <algorithm>
#include <ranvier/ops/activation.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/indexing.hpp>
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/movement.hpp>
#include <ranvier/ops/quantize.hpp>
#include <ranvier/ops/reduce.hpp>
#include <ranvier/ops/softmax.hpp>
#include <ranvier/ops/weight_only.hpp>

#include "base/shape.hpp"
#include "io/onnx/rules/elements.hpp"
#include "io/onnx/rules/families.hpp"
#include "io/onnx/rules/quantization.hpp"
#include "io/onnx/rules/windows.hpp"

namespace ranvier::detail::onnx {
namespace {

/// An input, whose scale and zero point follow it, as floats.
Tensor real_input(Context& node, int index) {
  return dequantize(node.input(index), quantization_at(node, index + 1, index + 2));
}

/// A result by the scale at `scale` and the zero point after it, in the type of the input `like`.
Results requantized(Context& node, const Tensor& y, int scale, int like = 0) {
  return {quantize(y, quantization_at(node, scale, scale + 1), {node.input(like).dtype()})};
}

Results linear_add(Context& node) {
  return {quantized_add(node.input(0), quantization_at(node, 1, 2), node.input(3), quantization_at(node, 4, 5),
                        quantization_at(node, 6, 7))};
}

Results linear_multiply(Context& node) { return requantized(node, real_input(node, 0) * real_input(node, 3), 6); }

Results linear_sigmoid(Context& node) { return requantized(node, sigmoid(real_input(node, 0)), 3); }

Results linear_leaky_relu(Context& node) {
  return requantized(node, leaky_relu(real_input(node, 0), {node.real("alpha", 0.01)}), 3);
}

Results linear_where(Context& node) {
  return requantized(node, where(node.input(0), real_input(node, 1), real_input(node, 4)), 7, 1);
}

Results linear_softmax(Context& node) {
  const Tensor x = real_input(node, 0);
  const int axis = checked_axis(node.integer("axis", -1), x.rank());
  if (node.integer("opset") >= 13) return requantized(node, softmax(x, {axis}), 3);
  const Tensor rows = x.reshape(joined(part_of(x.shape(), 0, axis), {product_of(part_of(x.shape(), axis, x.rank()))}));
  return requantized(node, softmax(rows).reshape(x.shape()), 3);
}

Results linear_concat(Context& node) {
  const auto same = [&](int a, int b) {
    return node.is_known(a) && node.is_known(b) && node.reals(a) == node.reals(b);
  };
  std::vector<Tensor> parts;
  for (int i = 2; i < node.input_count(); i += 3) {
    parts.push_back(same(0, i + 1) && same(1, i + 2) ? node.input(i)
                                                     : quantize(real_input(node, i), quantization_at(node, 0, 1)));
  }
  return {concat(parts, {node.integer("axis")})};
}

Results linear_average_pool(Context& node) {
  const int rank = node.input(0).rank();
  require(rank >= 3, "input {} must have a batch, channels and a spatial axis", with_open_dims(node.input(0).shape()));
  const int channels = node.flag("channels_last") ? rank - 1 : 1;
  const Tensor x = with_axis_moved(node.input(0), channels, 1);
  const Quantization of_x = quantization_at(node, 1, 2);
  const Quantization of_y = quantization_at(node, 3, 4);
  const Tensor y = node.op() == "QLinearGlobalAveragePool"
                       ? quantized_adaptive_avg_pool(x, of_x, of_y)
                       : quantized_avg_pool(x, of_x, of_y, avg_pool_options(node, x));
  return {with_axis_moved(y, 1, channels)};
}

Results quantized_gemm(Context& node) {
  const Tensor a = node.flag("transA") ? node.input(0).transpose() : node.input(0);
  const Tensor b = node.flag("transB") ? node.input(3).transpose() : node.input(3);
  Quantization of_a = quantization_at(node, 1, 2);
  if (const double alpha = node.real("alpha", 1); alpha != 1) of_a.scale = of_a.scale * alpha;
  return {integer_product(a, of_a, b, weight_quantization_at(node, 4, 5),
                          node.has(8) ? node.input(8).dtype() : DType::f32, node.optional_input(6),
                          quantization_at(node, 7, 8))};
}

Results matmul_integer_to_float(Context& node) {
  return {integer_product(node.input(0), quantization_at(node, 2, 4), node.input(1), weight_quantization_at(node, 3, 5),
                          node.input(2).dtype(), node.has(6) ? as_type(node.input(6), DType::f32) : Tensor())};
}

Results dynamic_quantize_matmul(Context& node) {
  const auto [a, of_a] = quantize_dynamic(node.input(0));
  return {
      integer_product(a, of_a, node.input(1), weight_quantization_at(node, 2, 3), DType::f32, node.optional_input(4))};
}

/// What zero points that are floats add to the result for whole ones at `middle`: a layer on each group's sum.
Tensor zero_point_term(const Tensor& x, const Tensor& scale, const Tensor& zero_point, double middle, Index inputs,
                       Index group_size) {
  const Index groups = scale.size(1);
  const Tensor padded = pad(x, {.padding_end = groups * group_size - inputs});
  const Tensor sums =
      sum(padded.reshape(joined(part_of(x.shape(), 0, x.rank() - 1), {groups, group_size})), {.axes = -1});
  return linear(sums, (middle - zero_point.reshape(scale.shape())) * scale);
}

Results matmul_n_bits(Context& node) {
  const Index bits = node.integer("bits", 4);
  const Index inputs = node.integer("K");
  const Index outputs = node.integer("N");
  const Index group_size = node.integer("block_size");
  if (bits != 4 && bits != 8) fail(ErrorCode::unsupported, "bits is {}, but must be 4 or 8", bits);
  if (node.has(4)) fail(ErrorCode::unsupported, "it has g_idx, but groups must be runs of adjacent weights");
  constexpr Index most = Index{1} << 40;
  require(std::min({inputs, outputs, group_size}) > 0 && std::max(inputs, group_size) < most,
          "K is {}, N is {} and block_size is {}, but all must be from 1 to 2^40", inputs, outputs, group_size);
  const Tensor x = node.input(0);
  const double middle = bits == 4 ? 8 : 128;
  const bool whole_zero_points = node.has(3) && node.input(3).dtype() == DType::u8;
  const QuantizedWeight weight{node.input(1).reshape({outputs, -1}).slice(1, 0, ceil_div(inputs * bits, 8)),
                               node.input(2).reshape({outputs, ceil_div(inputs, group_size)}),
                               whole_zero_points ? node.input(3).reshape({outputs, -1}) : scalar(middle, DType::u8)};
  // Level 4 is the model's leave to round the input to 8 bits.
  const Tensor y =
      weight_only_linear(x, weight, node.optional_input(5), {bits, group_size, node.integer("accuracy_level", 0) == 4});
  if (!node.has(3) || whole_zero_points) return {y};
  return {y + zero_point_term(x, weight.scale, node.input(3), middle, inputs, group_size)};
}

/// Rows of a table whose blocks each have a scale. Only the rows that are looked up become floats.
Results gather_block_quantized(Context& node) {
  const Tensor table = node.input(0);
  const Tensor indices = node.input(1);
  const Index block_size = node.integer("block_size", 128);
  const Index bits = node.item(0).four_bits ? 8 : node.integer("bits", 4);
  if (table.rank() != 2 || checked_axis(node.integer("gather_axis", 0), 2) != 0 ||
      checked_axis(node.integer("quantize_axis", 1), 2) != 1) {
    fail(ErrorCode::unsupported, "it must gather the rows of a matrix whose blocks run along them");
  }
  const Tensor rows = from_front(indices.reshape({product_of(indices.shape())}), table.size(0));
  const double middle = node.item(0).four_bits ? 0 : bits == 4 ? 8 : 128;
  const QuantizedWeight found{index_select(table, rows), index_select(node.input(2), rows),
                              node.has(3) ? index_select(node.input(3), rows) : scalar(middle, table.dtype())};
  const Tensor y = dequantize_weight(found, {bits, block_size});
  return {y.reshape(joined(indices.shape(), y.size(1)))};
}

}  // namespace

std::span<const Rule> quantized_layer_rules() {
  static constexpr Rule rules[] = {
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
      {.op = "com.microsoft.GatherBlockQuantized", .import = gather_block_quantized, .takes_four_bits = true},
      {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
      {"com.microsoft.MatMulNBits", matmul_n_bits},
      {"com.microsoft.QGemm", quantized_gemm},
      {"com.microsoft.QLinearAdd", linear_add},
      {"com.microsoft.QLinearAveragePool", linear_average_pool},
      {"com.microsoft.QLinearConcat", linear_concat},
      {"com.microsoft.QLinearGlobalAveragePool", linear_average_pool},
      {"com.microsoft.QLinearLeakyRelu", linear_leaky_relu},
      {"com.microsoft.QLinearMul", linear_multiply},
      {"com.microsoft.QLinearSigmoid", linear_sigmoid},
      {"com.microsoft.QLinearSoftmax", linear_softmax},
      {"com.microsoft.QLinearWhere", linear_where},
  };
  return rules;
}

}  // namespace ranvier::detail::onnx
