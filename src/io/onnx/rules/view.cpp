// Ops that show a tensor's elements in another way, and copy nothing.
#include <algorithm>

#include "base/shape.hpp"
#include "io/onnx/rules/families.hpp"
#include "io/onnx/tensors.hpp"

namespace ranvier::detail::onnx {
namespace {

/// Longer than any axis. Exporters write the ends of an axis as numbers beyond it.
constexpr Index endless = Index{1} << 46;

Results identity(Context& node) { return {node.item(0)}; }

Results reshape(Context& node) {
  node.promise(0, {outline_of(node.item(0)).dtype, open_shape_listed_by(node.item(1))});
  require(node.has(1), "input 1 is missing");
  Dims shape = dims_of(node.sizes(1));
  const bool zero_copies = !node.flag("allowzero");
  Dims certain = shape;
  for (Index& size : certain) size = is_token(size) || size <= 0 ? open_dim : size;
  node.promise(0, outline_of(node.item(0)).dtype, certain);

  const Tensor x = node.input(0);
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 0 || !zero_copies) continue;
    require(axis < x.rank(), "size {} of the shape is 0, but the input has only {} axes", axis, x.rank());
    shape[axis] = x.size(axis);
  }
  return {x.reshape(shape)};
}

Results flatten(Context& node) {
  node.promise(0, outline_of(node.item(0)).dtype, 2);
  const Tensor x = node.input(0);
  const Index given = node.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : checked_axis(given, x.rank());
  return {x.reshape({product_of(part_of(x.shape(), 0, axis)), product_of(part_of(x.shape(), axis, x.rank()))})};
}

/// Says that the rank changes by as many axes as the second input lists.
void promise_rank(Context& node, const Tensor& x, int direction) {
  const int listed = node.has(1) ? open_shape_listed_by(node.item(1)).value_or(Dims()).size() : 0;
  node.promise(0, {x.dtype()});
  if (listed > 0) node.promise(0, x.dtype(), x.rank() + direction * listed);
}

Results squeeze(Context& node) {
  const Tensor x = node.input(0);
  promise_rank(node, x, -1);
  const unsigned axes = checked_axes(dims_of(node.integers("axes", 1)), x.rank());
  Dims shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Index size = x.size(axis);
    const bool dropped = axes == 0 ? node.known(size) == 1 : (axes >> axis & 1) != 0;
    require(!dropped || size == 1 || is_token(size), "axis {} has size {}, not 1", axis, size);
    if (!dropped) shape.push_back(size);
  }
  return {x.reshape(shape)};
}

Results unsqueeze(Context& node) {
  Tensor x = node.input(0);
  promise_rank(node, x, 1);
  const Dims listed = dims_of(node.integers("axes", 1));
  const int rank = x.rank() + listed.size();
  const unsigned axes = checked_axes(listed, rank);
  for (int axis = 0; axis < rank; ++axis) {
    if ((axes >> axis & 1) != 0) x = x.unsqueeze(axis);
  }
  return {x};
}

Results transpose(Context& node) {
  const Tensor x = node.input(0);
  Dims axes = dims_of(node.integers("perm"));
  for (int axis = node.has("perm") ? 0 : x.rank(); axis-- > 0;) axes.push_back(axis);
  return {x.permute(axes)};
}

Results expand(Context& node) {
  const Tensor x = node.input(0);
  const std::optional<Dims> listed = open_shape_listed_by(node.item(1));
  node.promise(0, {x.dtype()});
  if (listed) node.promise(0, x.dtype(), std::max(x.rank(), listed->size()));
  return {x.broadcast_to(broadcast_together(x.shape(), dims_of(node.sizes(1))))};
}

Tensor sliced(const Tensor& x, int axis, Index start, Index stop, Index step) {
  const auto beyond = [](Index place, int side) {
    return !is_token(place) && (side > 0 ? place >= endless : place <= -endless);
  };
  const int forward = step > 0 ? 1 : -1;
  std::optional<Index> first = start;
  std::optional<Index> last = stop;
  if (beyond(start, -forward) || (start == 0 && step > 0)) first.reset();
  // Exporters rely on ONNX Runtime, to which the greatest integer is the end in either direction.
  if (beyond(stop, forward) || stop == INT64_MAX || stop == INT32_MAX) last.reset();
  if (!first && !last && step == 1) return x;
  // Going backwards from before the beginning, Python takes nothing, and ONNX the first element.
  if (step < 0 && first && !never_negative(start)) first = maximum(Size(start), -Size(x.size(axis)));
  return x.slice(axis, first, last, step);
}

Results slice(Context& node) {
  Tensor x = node.input(0);
  node.promise(0, x.dtype(), x.rank());
  const bool old = node.opset() < 10;
  Dims axes = dims_of(node.integers("axes", 3));
  if (!axes.empty()) {
    Dims shape = x.shape();
    for (const Index axis : axes) shape[checked_axis(axis, x.rank())] = open_dim;
    node.promise(0, x.dtype(), shape);
  }
  const Dims starts = dims_of(old ? node.integers("starts") : node.sizes(1));
  const Dims stops = dims_of(old ? node.integers("ends") : node.sizes(2));
  const Dims steps = node.has(4) ? dims_of(node.integers(4)) : Dims::filled(starts.size(), 1);
  if (axes.empty()) {
    for (int axis = 0; axis < starts.size(); ++axis) axes.push_back(axis);
  }
  require(starts.size() == axes.size() && stops.size() == axes.size() && steps.size() == axes.size(),
          "it has {} starts, {} ends and {} steps for {} axes", starts.size(), stops.size(), steps.size(), axes.size());
  checked_axes(axes, x.rank());
  for (int i = 0; i < axes.size(); ++i) {
    x = sliced(x, checked_axis(axes[i], x.rank()), starts[i], stops[i], std::clamp(steps[i], -endless, endless));
  }
  return {x};
}

Results split(Context& node) {
  const Tensor x = node.input(0);
  const int axis = checked_axis(node.integer("axis", 0), x.rank());
  const int parts = node.output_count();
  Dims shape = x.shape();
  shape[axis] = open_dim;
  for (int part = 0; part < parts; ++part) node.promise(part, x.dtype(), shape);

  std::vector<Index> sizes = node.has("split") ? node.integers("split") : node.sizes(1);
  if (sizes.empty() && parts > 0) {
    require(node.integer("num_outputs", parts) == parts, "num_outputs is not the number of outputs, {}", parts);
    const Size length(x.size(axis));
    // Without num_outputs, the parts are equal.
    const Size each = (node.has("num_outputs") ? length + (parts - 1) : length) / parts;
    sizes.assign(static_cast<std::size_t>(parts), each);
    if (node.has("num_outputs")) sizes.back() = length - each * (parts - 1);
  }
  require(std::ssize(sizes) == parts, "it has {} sizes for {} outputs", sizes.size(), parts);
  const std::vector<Tensor> pieces = parts_of(x, axis, sizes);
  return {pieces.begin(), pieces.end()};
}

}  // namespace

std::span<const Rule> view_rules() {
  static constexpr Rule rules[] = {
      {"Expand", expand},   {"Flatten", flatten},     {.op = "Identity", .import = identity, .takes_four_bits = true},
      {"Reshape", reshape}, {"Slice", slice},         {"Split", split},
      {"Squeeze", squeeze}, {"Transpose", transpose}, {"Unsqueeze", unsqueeze},
  };
  return rules;
}

}  // namespace ranvier::detail::onnx
