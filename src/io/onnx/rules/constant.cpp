// Ops that make tensors out of attributes and sizes.
#include <algorithm>
#include <cmath>
#include <ranvier/ops/elementwise.hpp>

#include "base/element.hpp"
#include "io/onnx/model.hpp"
#include "io/onnx/rules/families.hpp"
#include "io/onnx/tensors.hpp"

namespace ranvier::detail::onnx {
namespace {

Results constant(Context& node) {
  for (const std::string_view name : {"value", "sparse_value"}) {
    if (!node.has(name)) continue;
    const TensorProto& proto = node.attribute(name).tensor;
    Item item = proto.four_bits ? proto.value : node.tensor(name);
    item.four_bits = proto.four_bits;
    return {item};
  }
  if (node.has("value_float")) return {scalar(node.real("value_float"), DType::f32)};
  if (node.has("value_int")) return {Tensor::from_values({node.integer("value_int")}, {})};
  if (node.has("value_ints")) {
    const std::vector<Index>& values = node.attribute("value_ints").integers;
    return {Tensor::from_values(values, std::ssize(values))};
  }
  if (node.has("value_string") || node.has("value_strings")) fail(ErrorCode::unsupported, "Ranvier has no strings");
  require(node.has("value_floats"), "it has no value");
  const std::vector<double> values = node.reals("value_floats");
  return {Tensor::from_values(std::vector<float>(values.begin(), values.end()), std::ssize(values))};
}

Results constant_of_shape(Context& node) {
  const Tensor value = node.has("value") ? node.tensor("value").reshape({}) : scalar(0, DType::f32);
  node.promise(0, {value.dtype(), open_shape_listed_by(node.item(0))});
  return {value.broadcast_to(dims_of(node.sizes(0)))};
}

Results shape(Context& node) {
  node.promise(0, DType::i64, 1);
  const Tensor x = node.input(0);
  const auto place = [&](Index axis) {
    return static_cast<int>(std::clamp<Index>(axis < 0 ? axis + x.rank() : axis, 0, x.rank()));
  };
  const Dims sizes = part_of(x.shape(), place(node.integer("start", 0)), place(node.integer("end", x.rank())));
  return {Symbols{DType::i64, sizes.size(), {sizes.begin(), sizes.end()}}};
}

Results size(Context& node) {
  node.promise(0, DType::i64, 0);
  return {Symbols{DType::i64, {}, {product_of(node.input(0).shape())}}};
}

/// Floats are whole numbers here if they come from sizes.
bool has_whole_bounds(Context& node) { return node.symbols(0) && node.symbols(1) && node.symbols(2); }

Index range_length(Context& node, DType dtype) {
  if (is_floating(dtype) && !has_whole_bounds(node)) {
    const double count = std::ceil((node.real(1) - node.real(0)) / node.real(2));
    require(count < 0x1p48 && node.real(2) != 0, "the range from {} to {} by {} has no end", node.real(0), node.real(1),
            node.real(2));
    return count > 0 ? static_cast<Index>(count) : 0;
  }
  const Size start(node.size(0));
  const Size limit(node.size(1));
  const Size delta(never_negative(node.size(2)) ? node.size(2) : node.integer(2));
  require(delta != 0, "delta cannot be 0");
  const bool rises = never_negative(delta);
  const Size step = rises ? delta : -delta;
  return (maximum(rises ? limit - start : start - limit, Size(0)) + (step - 1)) / step;
}

Results range(Context& node) {
  const DType dtype = node.input(0).dtype();
  node.promise(0, dtype, 1);
  Tensor values = as_type(iota(range_length(node, dtype)), dtype);
  if (!node.is_known(2) || node.real(2) != 1) values = values * node.input(2).reshape({});
  if (!node.is_known(0) || node.real(0) != 0) values = values + node.input(0).reshape({});
  return {values};
}

}  // namespace

std::span<const Rule> constant_rules() {
  static constexpr Rule rules[] = {
      {"Constant", constant}, {"ConstantOfShape", constant_of_shape}, {"Range", range}, {"Shape", shape},
      {"Size", size},
  };
  return rules;
}

}  // namespace ranvier::detail::onnx
