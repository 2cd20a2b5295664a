// Ops that copy elements without changing them.
#include <algorithm>
#include <ranvier/ops/indexing.hpp>
#include <ranvier/ops/movement.hpp>

#include "base/shape.hpp"
#include "io/onnx/rules/families.hpp"
#include "io/onnx/tensors.hpp"

namespace ranvier::detail::onnx {
namespace {

Results concat(Context& node) {
  const std::vector<Tensor> inputs = node.inputs();
  const int axis = checked_axis(node.integer("axis"), inputs[0].rank());
  if (inputs.size() == 1) return {inputs[0]};
  return {ranvier::concat(inputs, {.axis = axis})};
}

Results gather(Context& node) {
  const Tensor x = node.input(0);
  const int axis = checked_axis(node.integer("axis", 0), x.rank());
  const auto around = [&](const Dims& middle) {
    return joined(joined(part_of(x.shape(), 0, axis), middle), part_of(x.shape(), axis + 1, x.rank()));
  };
  if (const std::optional<Symbols> known = node.symbols(1); known && known->elements.size() == 1) {
    const Tensor row = x.select(axis, known->elements[0]);
    return {known->shape.empty() ? row : row.reshape(around(known->shape))};
  }
  const Tensor indices = from_front(node.input(1), x.size(axis));
  const Tensor rows = index_select(x, indices.reshape({product_of(indices.shape())}), {.axis = axis});
  return {indices.rank() == 1 ? rows : rows.reshape(around(indices.shape()))};
}

Results tile(Context& node) {
  Tensor x = node.input(0);
  node.promise(0, x.dtype(), x.rank());
  const Dims repeats = dims_of(node.sizes(1));
  require(repeats.size() == x.rank(), "it has {} repeats for {} axes", repeats.size(), x.rank());
  for (int axis = x.rank(); axis-- > 0;) {
    if (repeats[axis] == 1) continue;
    Dims shape = x.shape();
    shape[axis] = Size(shape[axis]) * repeats[axis];
    const Dims copies = joined(joined(part_of(x.shape(), 0, axis), repeats[axis]), part_of(x.shape(), axis, x.rank()));
    x = x.size(axis) == 1 ? x.broadcast_to(shape) : x.unsqueeze(axis).broadcast_to(copies).reshape(shape);
  }
  return {x};
}

/// A reflection or a wrap that is longer than the axis goes round again, which `pad` does not do.
Tensor padded_in_rounds(const Tensor& x, int axis, Index before, Index after, PadMode mode) {
  const Index length = x.size(axis);
  const Index period = mode == PadMode::circular ? length : std::max<Index>(2 * length - 2, 1);
  const Tensor places = empty_table({Size(length) + before + after}, DType::i64);
  auto* place = places.data<Index>();
  for (Index i = -before; i < length + after; ++i) {
    const Index turn = i - floor_div(i, period) * period;
    *place++ = turn < length ? turn : period - turn;
  }
  return index_select(x, from_table(places, DType::i64), {.axis = axis});
}

/// Crops first, as ONNX does.
Tensor padded(Tensor x, const Dims& before, const Dims& after, PadMode mode, double value) {
  Pad options{.padding = Dims(), .mode = mode, .value = value};
  Dims shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    Size front(before[axis]);
    Size back(after[axis]);
    if (front == 0 && back == 0) continue;
    shape[axis] = Size(shape[axis]) + front + back;
    require(is_token(shape[axis]) || shape[axis] >= 0, "it crops more than all of axis {}", axis);
    if (mode != PadMode::constant && !(never_negative(front) && never_negative(back))) {
      x = x.slice(axis, maximum(-front, Size(0)), Size(x.size(axis)) + minimum(back, Size(0)));
      front = maximum(front, Size(0));
      back = maximum(back, Size(0));
    }
    const Index length = x.size(axis);
    const bool repeats = mode == PadMode::reflect || mode == PadMode::circular;
    if (repeats && length > 0 && front.known() && back.known() && std::max<Index>(front, back) >= length) {
      x = padded_in_rounds(x, axis, front, back, mode);
      continue;
    }
    options.axes.push_back(axis);
    options.padding.push_back(front);
    options.padding_end.push_back(back);
  }
  return restated(options.axes.empty() ? x : ranvier::pad(x, options), shape);
}

Results pad(Context& node) {
  const Tensor x = node.input(0);
  node.promise(0, x.dtype(), x.rank());
  const auto mode = static_cast<PadMode>(node.choice("mode", {"constant", "reflect", "edge", "wrap"}));
  const std::vector<Index> pads = node.opset() < 11 ? node.integers("pads") : node.sizes(1);
  const std::vector<double> value = node.reals(2);
  Dims axes = dims_of(node.integers(3));
  for (int axis = 0; !node.has(3) && axis < x.rank(); ++axis) axes.push_back(axis);
  checked_axes(axes, x.rank());
  require(std::ssize(pads) == Index{2} * axes.size(), "it has {} pads for {} axes", pads.size(), axes.size());
  Dims before = Dims::filled(x.rank(), 0);
  Dims after = before;
  for (int i = 0; i < axes.size(); ++i) {
    before[checked_axis(axes[i], x.rank())] = pads[static_cast<std::size_t>(i)];
    after[checked_axis(axes[i], x.rank())] = pads[pads.size() / 2 + static_cast<std::size_t>(i)];
  }
  return {padded(x, before, after, mode, value.empty() ? node.real("value", 0) : value[0])};
}

Results center_crop_pad(Context& node) {
  const Tensor x = node.input(0);
  node.promise(0, x.dtype(), x.rank());
  const Dims sizes = dims_of(node.sizes(1));
  Dims axes = dims_of(node.integers("axes"));
  for (int axis = 0; !node.has("axes") && axis < x.rank(); ++axis) axes.push_back(axis);
  require(sizes.size() == axes.size(), "it has {} sizes for {} axes", sizes.size(), axes.size());
  Dims before = Dims::filled(x.rank(), 0);
  Dims after = before;
  Dims shape = x.shape();
  for (int i = 0; i < axes.size(); ++i) {
    const int axis = checked_axis(axes[i], x.rank());
    const Size growth = Size(sizes[i]) - x.size(axis);
    before[axis] = truncated_quotient(growth, Size(2));
    after[axis] = growth - before[axis];
    shape[axis] = sizes[i];
  }
  return {restated(padded(x, before, after, PadMode::constant, 0), shape)};
}

Results depth_to_space(Context& node) {
  const auto order = static_cast<BlockOrder>(node.choice("mode", {"DCR", "CRD"}));
  return {ranvier::depth_to_space(node.input(0), {.block_size = node.integer("blocksize"), .order = order})};
}

Results space_to_depth(Context& node) {
  return {ranvier::space_to_depth(node.input(0), {.block_size = node.integer("blocksize")})};
}

Results dropout(Context& node) {
  const Tensor x = node.input(0);
  node.promise(0, x.dtype(), x.shape());
  const DType mask = node.opset() < 10 ? x.dtype() : DType::boolean;
  node.promise(1, mask, x.shape());
  if (node.has(2) && node.integer(2) != 0 && (!node.has(1) || node.real(1) != 0)) {
    fail(ErrorCode::unsupported, "it is in training mode, and Ranvier imports models for inference");
  }
  return {x, scalar(1, mask).broadcast_to(x.shape())};
}

}  // namespace

std::span<const Rule> movement_rules() {
  static constexpr Rule rules[] = {
      {"CenterCropPad", center_crop_pad},
      {"Concat", concat},
      {"DepthToSpace", depth_to_space},
      {"Dropout", dropout},
      {"Gather", gather},
      {"Pad", pad},
      {"SpaceToDepth", space_to_depth},
      {"Tile", tile},
  };
  return rules;
}

}  // namespace ranvier::detail::onnx
