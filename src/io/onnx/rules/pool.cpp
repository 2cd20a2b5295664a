#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/indexing.hpp>
#include <ranvier/ops/math.hpp>
#include <ranvier/ops/movement.hpp>
#include <ranvier/ops/reduce.hpp>

#include "base/element.hpp"
#include "io/onnx/rules/families.hpp"
#include "io/onnx/rules/windows.hpp"
#include "io/onnx/tensors.hpp"

namespace ranvier::detail::onnx {
namespace {

Dims spatial_sizes(const Tensor& x) { return part_of(x.shape(), 2, x.rank()); }

/// A pooling of `x`, with the batch and the channels that open padding makes the tracer forget.
Tensor like_planes_of(const Tensor& x, const Tensor& y) {
  return restated(y, joined(part_of(x.shape(), 0, 2), Dims::filled(y.rank() - 2, open_dim)));
}

Results average_pool(Context& node) {
  const Tensor x = node.input(0);
  return {like_planes_of(x, avg_pool(x, avg_pool_options(node, x)))};
}

/// Places in a plane, counted with the first axis fastest instead of the last.
Tensor in_column_order(Tensor places, const Dims& plane) {
  Tensor result = scalar(0, DType::i64);
  for (int axis = plane.size(); axis-- > 0;) {
    const Tensor length = size_tensor(plane[axis]);
    const Tensor outer = divide(places, length, {RoundingMode::floor});
    result = result * length + (places - outer * length);
    places = outer;
  }
  return result;
}

Results max_pool(Context& node) {
  const Tensor x = node.input(0);
  const AvgPool windows = avg_pool_options(node, x);
  const MaxPool options{windows.kernel,   windows.stride,      windows.padding,
                        windows.dilation, windows.padding_end, windows.ceil_mode};
  if (!node.wants(1)) return {like_planes_of(x, ranvier::max_pool(x, options))};

  const auto [y, in_plane] = max_pool_with_indices(is_floating(x.dtype()) ? x : cast(x, DType::f32), options);
  Tensor places = like_planes_of(x, in_plane);
  if (node.flag("storage_order")) places = in_column_order(places, spatial_sizes(x));
  // ONNX counts through the whole tensor.
  const Dims planes = joined(part_of(x.shape(), 0, 2), Dims::filled(x.rank() - 2, 1));
  const Tensor starts = iota(product_of(planes)).reshape(planes) * size_tensor(product_of(spatial_sizes(x)));
  return {as_type(like_planes_of(x, y), x.dtype()), places + starts};
}

Results lp_pool(Context& node) {
  const Tensor x = node.input(0);
  const auto order = static_cast<double>(node.integer("p", 2));
  AvgPool options = avg_pool_options(node, x);
  options.count_padding = true;
  Tensor powers = pow(abs(x), order);
  if (options.ceil_mode) {
    // What overhangs would not count in the mean's divisor, so it is made part of the input.
    const Dims shape = avg_pool(powers, options).shape();
    Dims overhang;
    for (int axis = 0; axis < options.kernel.size(); ++axis) {
      const Size end = (Size(shape[axis + 2]) - 1) * options.stride[axis] +
                       (Size(options.kernel[axis]) - 1) * options.dilation[axis] + 1;
      overhang.push_back(end - options.padding[axis] - x.size(axis + 2));
    }
    powers = pad(powers, {.padding = options.padding, .padding_end = overhang});
    options = {.kernel = options.kernel, .stride = options.stride, .dilation = options.dilation};
  }
  const Tensor sums = avg_pool(powers, options) * static_cast<double>(product_of(options.kernel));
  return {like_planes_of(x, pow(sums, 1 / order))};
}

Dims spatial_axes(const Tensor& x) {
  require(x.rank() > 2, "the input has {} axes, but must be [N,C,...] with a spatial one", x.rank());
  Dims axes;
  for (int axis = 2; axis < x.rank(); ++axis) axes.push_back(axis);
  return axes;
}

Results global_average_pool(Context& node) {
  const Tensor x = node.input(0);
  return {x.rank() <= 5 ? adaptive_avg_pool(x) : mean(x, {spatial_axes(x), true})};
}

Results global_max_pool(Context& node) {
  const Tensor x = node.input(0);
  return {x.rank() <= 5 ? adaptive_max_pool(x) : max(x, {spatial_axes(x), true})};
}

Results global_lp_pool(Context& node) {
  const Tensor x = node.input(0);
  return {vector_norm(x, {spatial_axes(x), true, static_cast<double>(node.integer("p", 2))})};
}

Results max_unpool(Context& node) {
  const Tensor x = node.input(0);
  node.promise(0, x.dtype(), x.rank());
  const Windows windows(node, dims_of(node.integers("kernel_shape")));
  require(windows.kernel.size() == x.rank() - 2, "a kernel of {} axes does not suit an input of {}",
          windows.kernel.size(), x.rank());
  Dims shape = x.shape();
  for (int axis = 0; axis < windows.kernel.size(); ++axis) {
    shape[axis + 2] = (Size(shape[axis + 2]) - 1) * windows.stride[axis] + windows.span(axis) - windows.before[axis] -
                      windows.after[axis];
  }
  // Overlapping windows name one place several times, with one value.
  const Dims count{product_of(x.shape())};
  const Tensor places = node.input(1).reshape(count);
  const auto scattered = [&](const Tensor& values) {
    return index_add(scalar(0, values.dtype()).broadcast_to({product_of(shape)}), places, values);
  };
  const Tensor one = scalar(1, x.dtype());
  const Tensor y = (scattered(x.reshape(count)) / maximum(scattered(one.broadcast_to(count)), one)).reshape(shape);
  if (!node.has(2)) return {y};
  const Dims wanted = dims_of(node.sizes(2));
  require(wanted.size() == x.rank(), "output_shape has {} sizes for {} axes", wanted.size(), x.rank());
  Dims growth;
  for (int axis = 0; axis < x.rank(); ++axis) growth.push_back(Size(wanted[axis]) - shape[axis]);
  return {restated(pad(y, {.padding = Dims::filled(x.rank(), 0), .padding_end = growth}), wanted)};
}

}  // namespace

std::span<const Rule> pool_rules() {
  static constexpr Rule rules[] = {
      {"AveragePool", average_pool},
      {"GlobalAveragePool", global_average_pool},
      {"GlobalLpPool", global_lp_pool},
      {"GlobalMaxPool", global_max_pool},
      {"LpPool", lp_pool},
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool},
  };
  return rules;
}

}  // namespace ranvier::detail::onnx
