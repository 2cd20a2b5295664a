// To and from integers, and the products of ONNX's own domain. Pairs of QuantizeLinear and DequantizeLinear around a
// float op are left as they are, for a pass to fuse.
#include "io/onnx/rules/quantization.hpp"

#include <algorithm>
#include <ranvier/ops/activation.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/indexing.hpp>
#include <ranvier/ops/math.hpp>
#include <ranvier/ops/quantize.hpp>

#include "base/shape.hpp"
#include "io/onnx/rules/elements.hpp"
#include "io/onnx/rules/families.hpp"
#include "io/onnx/rules/windows.hpp"

namespace ranvier::detail::onnx {
namespace {

Tensor as_line(const Tensor& values) {
  if (values.rank() <= 1) return values;
  if (std::ranges::count(values.shape(), 1) < values.rank() - 1) {
    fail(ErrorCode::unsupported, "a scale or zero point of shape {} varies along more than one axis",
         with_open_dims(values.shape()));
  }
  return values.reshape({product_of(values.shape())});
}

/// A scale or a zero point, as it is broadcast to `x`.
Tensor spread_over(const Tensor& x, const Tensor& values, const Context& node) {
  const Index block_size = node.integer("block_size", 0);
  if (block_size == 0 && values.element_count() == 1) return values.reshape({});
  const int axis = checked_axis(node.integer("axis", 1), x.rank());
  if (block_size == 0) return laid_along(values, axis, x.rank());
  require(block_size > 0, "block_size is {}, but must not be negative", block_size);
  const Tensor blocks = divide(iota(x.size(axis)), Tensor::from_values({block_size}, {}), {RoundingMode::trunc});
  return index_select(values, blocks, {axis});
}

Results quantize_linear(Context& node) {
  const Tensor x = is_f32_or_narrower(node.input(0).dtype()) ? node.input(0) : as_type(node.input(0), DType::f32);
  const DType dtype = node.has(2)                            ? node.input(2).dtype()
                      : node.integer("output_dtype", 0) != 0 ? node.dtype("output_dtype")
                                                             : DType::u8;
  const bool four_bits = node.has(2) && node.item(2).four_bits;
  if (bits_of(dtype) == 8 && !four_bits && node.integer("block_size", 0) == 0) {
    return {quantize(x, quantization_at(node, 1, 2), {dtype, node.integer("axis", 1)})};
  }
  const auto spread = [&](int input) { return spread_over(x, as_type(node.input(input), DType::f32), node); };
  Tensor steps = round(as_type(x, DType::f32) / spread(1));
  if (node.has(2)) steps = steps + spread(2);
  if (four_bits) steps = clip(steps, dtype == DType::i8 ? Clip{-8, 7} : Clip{0, 15});
  return {cast(steps, dtype)};
}

Results dequantize_linear(Context& node) {
  const Tensor x = node.input(0);
  const DType dtype = node.integer("output_dtype", 0) != 0 ? node.dtype("output_dtype") : node.input(1).dtype();
  if (node.integer("block_size", 0) == 0) {
    const bool is_weight = node.is_known(0) || x.dtype() == DType::i32;
    const Quantization of_x = is_weight ? weight_quantization_at(node, 1, 2) : quantization_at(node, 1, 2);
    if (bits_of(x.dtype()) == 8 || (x.dtype() == DType::i32 && !of_x.zero_point.defined())) {
      return {dequantize(x, of_x, {dtype, node.integer("axis", 1)})};
    }
  }
  const auto spread = [&](int input) { return spread_over(x, as_type(node.input(input), DType::f32), node); };
  const Tensor steps = as_type(x, DType::f32);
  return {as_type((node.has(2) ? steps - spread(2) : steps) * spread(1), dtype)};
}

Results dynamic_quantize_linear(Context& node) {
  const auto [values, quantization] = quantize_dynamic(node.input(0));
  return {values, quantization.scale, quantization.zero_point};
}

Results matmul_integer(Context& node) {
  return {integer_product(node.input(0), quantization_at(node, no_input, 2), node.input(1),
                          weight_quantization_at(node, no_input, 3), DType::i32)};
}

Results quantized_matmul(Context& node) {
  return {integer_product(node.input(0), quantization_at(node, 1, 2), node.input(3), weight_quantization_at(node, 4, 5),
                          node.input(7).dtype(), {}, quantization_at(node, 6, 7))};
}

QuantizedConv quantized_options(Context& node, const Tensor& weight, DType dtype) {
  const Conv c = conv_options(node, node.input(0), weight);
  return {c.stride, c.padding, c.dilation, c.groups, c.padding_end, c.same_padding, dtype};
}

Results conv_integer(Context& node) {
  const Tensor weight = node.input(1);
  return {ranvier::quantized_conv(node.input(0), quantization_at(node, no_input, 2), weight,
                                  weight_quantization_at(node, no_input, 3), {}, {},
                                  quantized_options(node, weight, DType::i32))};
}

Results quantized_conv(Context& node) {
  const Tensor weight = node.input(3);
  return {ranvier::quantized_conv(node.input(0), quantization_at(node, 1, 2), weight,
                                  weight_quantization_at(node, 4, 5), node.optional_input(8),
                                  quantization_at(node, 6, 7), quantized_options(node, weight, node.input(7).dtype()))};
}

}  // namespace

Quantization quantization_at(Context& node, int scale, int zero_point) {
  return {node.has(scale) ? as_line(as_type(node.input(scale), DType::f32)) : Tensor(),
          node.has(zero_point) ? as_line(node.input(zero_point)) : Tensor()};
}

Quantization weight_quantization_at(Context& node, int scale, int zero_point) {
  const bool is_zero = node.has(zero_point) && node.is_known(zero_point) &&
                       std::ranges::all_of(Elements<Index>(node.known_input(zero_point)), std::logical_not());
  return quantization_at(node, scale, is_zero ? no_input : zero_point);
}

Tensor integer_product(const Tensor& a, const Quantization& of_a, const Tensor& b, const Quantization& of_b,
                       DType dtype, const Tensor& bias, const Quantization& of_output) {
  Tensor y = ranvier::quantized_matmul(a.rank() == 1 ? a.unsqueeze(0) : a, of_a, b.rank() == 1 ? b.unsqueeze(1) : b,
                                       of_b, bias, of_output, {dtype});
  if (a.rank() == 1) y = y.select(-2, 0);
  return b.rank() == 1 ? y.select(-1, 0) : y;
}

std::span<const Rule> quantization_rules() {
  static constexpr Rule rules[] = {
      {"ConvInteger", conv_integer},
      {.op = "DequantizeLinear", .import = dequantize_linear, .takes_four_bits = true},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"MatMulInteger", matmul_integer},
      {"QLinearConv", quantized_conv},
      {"QLinearMatMul", quantized_matmul},
      {.op = "QuantizeLinear", .import = quantize_linear, .takes_four_bits = true},
      {.op = "com.microsoft.DequantizeLinear", .import = dequantize_linear, .takes_four_bits = true},
      {.op = "com.microsoft.QuantizeLinear", .import = quantize_linear, .takes_four_bits = true},
  };
  return rules;
}

}  // namespace ranvier::detail::onnx
