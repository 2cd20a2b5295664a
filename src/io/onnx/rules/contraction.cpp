// Convolutions and matrix products.
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/indexing.hpp>
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/reduce.hpp>

#include "base/element.hpp"
#include "io/onnx/rules/families.hpp"
#include "io/onnx/rules/windows.hpp"
#include "io/onnx/tensors.hpp"

namespace ranvier::detail::onnx {
namespace {

Tensor with_batch_and_channels(const Tensor& y, Index batch, Index channels) {
  return restated(y, joined({batch, channels}, Dims::filled(y.rank() - 2, open_dim)));
}

Results conv(Context& node) {
  const Tensor weight = node.input(1);
  node.expect(0, weight.dtype(), weight.rank());
  const Tensor x = node.input(0);
  const Tensor y = ranvier::conv(x, weight, node.optional_input(2), conv_options(node, x, weight));
  return {with_batch_and_channels(y, x.size(0), weight.size(0))};
}

Results conv_transpose(Context& node) {
  const Tensor weight = node.input(1);
  node.expect(0, weight.dtype(), weight.rank());
  const Tensor x = node.input(0);
  require(weight.rank() == x.rank(), "the weight has {} axes, but the input has {}", weight.rank(), x.rank());
  Windows windows(node, part_of(weight.shape(), 2, weight.rank()));
  const int axes = windows.kernel.size();
  const Dims extra = node.has("output_padding") ? dims_of(node.integers("output_padding")) : Dims::filled(axes, 0);
  const Dims wanted = dims_of(node.integers("output_shape"));
  require(extra.size() == axes && (wanted.empty() || wanted.size() == axes || wanted.size() == axes + 2),
          "output_padding {} or output_shape {} does not suit {} spatial axes", extra, wanted, axes);
  for (int axis = 0; axis < axes; ++axis) {
    const Size beyond_last = windows.span(axis) + extra[axis] - windows.stride[axis];
    if (!wanted.empty()) {
      windows.share(axis,
                    Size(x.size(axis + 2)) * windows.stride[axis] + beyond_last - wanted[wanted.size() - axes + axis]);
    } else if (windows.is_same()) {
      windows.share(axis, beyond_last);
    }
  }
  const Index groups = node.integer("group", 1);
  const Tensor y = ranvier::conv_transpose(x, weight, node.optional_input(2),
                                           {.stride = windows.stride,
                                            .padding = windows.before,
                                            .dilation = windows.dilation,
                                            .groups = groups,
                                            .padding_end = windows.after,
                                            .output_padding = extra});
  return {with_batch_and_channels(y, x.size(0), Size(weight.size(1)) * groups)};
}

/// Adds each column's elements at the places that they have in a padded image, and crops that.
Results columns_to_image(Context& node) {
  const Tensor x = node.input(0);
  const std::optional<Dims> listed = open_shape_listed_by(node.item(1));
  if (listed) node.promise(0, x.dtype(), listed->size() + 2);
  const Dims image = dims_of(node.sizes(1));
  const Dims block = dims_of(node.integers(2));
  const int axes = image.size();
  const auto per_axis = [&](std::string_view name, int count, Index otherwise) {
    std::vector<Index> values = node.integers(name);
    if (values.empty()) values.assign(static_cast<std::size_t>(count), otherwise);
    require(std::ssize(values) == count, "attribute '{}' must have {} values", name, count);
    return values;
  };
  require(x.rank() == 3 && block.size() == axes, "the input must have 3 axes, and the block as many as the image");
  const Dims stride = dims_of(per_axis("strides", axes, 1));
  const Dims dilation = dims_of(per_axis("dilations", axes, 1));
  const std::vector<Index> pads = per_axis("pads", 2 * axes, 0);
  const auto pad = [&](int axis, int end) {
    return pads[static_cast<std::size_t>(end) * pads.size() / 2 + static_cast<std::size_t>(axis)];
  };

  Dims padded;
  Tensor taps = scalar(0, DType::i64);
  Tensor corners = taps;
  for (int axis = 0; axis < axes; ++axis) {
    const Size length = Size(image[axis]) + pad(axis, 0) + pad(axis, 1);
    const Size windows = (length - Size(dilation[axis]) * (Size(block[axis]) - 1) - 1) / stride[axis] + 1;
    taps = taps.unsqueeze(-1) * size_tensor(length) + iota(block[axis]) * size_tensor(dilation[axis]);
    corners = corners.unsqueeze(-1) * size_tensor(length) + iota(windows) * size_tensor(stride[axis]);
    padded.push_back(length);
  }
  const Dims planes{x.size(0), Size(x.size(1)) / product_of(block)};
  const Dims terms{product_of(block) * product_of(corners.shape())};
  const Tensor places = (taps.reshape({-1, 1}) + corners.reshape(-1)).reshape(terms);
  const Tensor zeros = scalar(0, x.dtype()).broadcast_to(joined(planes, {product_of(padded)}));
  Tensor y = index_add(zeros, places, x.reshape(joined(planes, terms)), {.axis = 2}).reshape(joined(planes, padded));
  for (int axis = 0; axis < axes; ++axis) y = y.slice(axis + 2, pad(axis, 0), Size(image[axis]) + pad(axis, 0));
  return {restated(y, joined(planes, image))};
}

/// `matmul` takes floats alone.
Tensor summed_products(const Tensor& a, const Tensor& b) {
  if (b.rank() == 1) return as_type(sum(a * b, {.axes = -1}), a.dtype());
  const Tensor terms = a.unsqueeze(-1) * (a.rank() == 1 ? b : b.unsqueeze(-3));
  return as_type(sum(terms, {.axes = -2}), a.dtype());
}

Results matrix_product(Context& node) {
  const Tensor a = node.input(0);
  const Tensor b = node.input(1);
  return {is_floating(a.dtype()) ? matmul(a, b) : summed_products(a, b)};
}

Tensor times(const Tensor& x, double factor) {
  if (factor == 1) return x;
  return is_floating(x.dtype()) ? x * factor : cast(cast(x, DType::f64) * scalar(factor, DType::f64), x.dtype());
}

Results gemm(Context& node) {
  Tensor b = node.input(1);
  node.expect(0, b.dtype(), 2);
  Tensor a = node.input(0);
  require(a.rank() == 2 && b.rank() == 2, "A and B must be matrices, but have {} and {} axes", a.rank(), b.rank());
  const double alpha = node.real("alpha", 1);
  const double beta = node.real("beta", 1);
  const Tensor c = node.has(2) && beta != 0 ? times(node.input(2), beta) : Tensor();
  const bool plain = alpha == 1 && is_floating(a.dtype());
  if (node.flag("transA")) a = a.transpose();
  if (node.flag("transB")) {
    if (plain && (!c.defined() || c.shape() == Dims(b.size(0)))) return {linear(a, b, c)};
    b = b.transpose();
  }
  if (plain) return {matmul(a, b, c)};
  const Tensor y = times(is_floating(a.dtype()) ? matmul(a, b) : summed_products(a, b), alpha);
  return {c.defined() ? y + c : y};
}

}  // namespace

std::span<const Rule> contraction_rules() {
  static constexpr Rule rules[] = {
      {"Col2Im", columns_to_image}, {"Conv", conv}, {"ConvTranspose", conv_transpose}, {"Gemm", gemm},
      {"MatMul", matrix_product},
  };
  return rules;
}

}  // namespace ranvier::detail::onnx
