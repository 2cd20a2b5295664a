#include "core/view.hpp"

#include <algorithm>

#include "base/axis_slice.hpp"
#include "base/format.hpp"
#include "base/shape.hpp"

namespace ranvier::detail {
namespace {

std::optional<Window> reshaped(const View& view, const TensorSpec& spec) {
  const Dims shape = resolve_shape(spec.shape, view.dims);
  if (const std::optional<Dims> strides = view_strides(spec, shape)) return Window{{spec.dtype, shape, *strides}};
  return std::nullopt;
}

Window permuted(const Dims& axes, const TensorSpec& spec) {
  require(axes.size() == spec.rank(), "permute: {} needs {} axes, but {} were given", spec, spec.rank(), axes);
  checked_axes(axes, spec.rank());
  Window window{spec};
  for (int place = 0; place < axes.size(); ++place) {
    const int axis = checked_axis(axes[place], spec.rank());
    window.spec.shape[place] = spec.shape[axis];
    window.spec.strides[place] = spec.strides[axis];
  }
  return window;
}

Window sliced(const View& view, const TensorSpec& spec) {
  const int axis = checked_axis(view.axis, spec.rank());
  require(view.step != 0, "slice: the step cannot be 0");
  const auto [first, step, count] = slice_axis(spec.shape[axis], view.start, view.stop, view.step);
  Window window{spec, first * spec.strides[axis]};
  window.spec.shape[axis] = count;
  if (count > 1) window.spec.strides[axis] *= step;
  return window;
}

Window selected(const View& view, const TensorSpec& spec) {
  const int axis = checked_axis(view.axis, spec.rank());
  const Index length = spec.shape[axis];
  const Index index = view.start.value_or(0);
  require(index >= -length && index < length, "select: index {} is out of range for axis {} of {}", index, axis,
          spec.shape);
  return {{spec.dtype, without_axis(spec.shape, axis), without_axis(spec.strides, axis)},
          (index < 0 ? index + length : index) * spec.strides[axis]};
}

Window broadcast(const Dims& shape, const TensorSpec& spec) {
  if (spec.shape == shape) return {spec};
  checked_spec({spec.dtype, shape});
  require(broadcasts_to(spec.shape, shape), "broadcast_to: {} cannot be broadcast to {}", spec.shape, shape);
  return {{spec.dtype, shape, broadcast_strides(spec, shape)}};
}

}  // namespace

Dims without_axis(const Dims& dims, int axis) {
  Dims rest;
  for (int other = 0; other < dims.size(); ++other) {
    if (other != axis) rest.push_back(dims[other]);
  }
  return rest;
}

std::optional<Window> window_of(const View& view, const TensorSpec& spec) {
  switch (view.kind) {
    case View::Kind::view:
    case View::Kind::reshape: return reshaped(view, spec);
    case View::Kind::to_layout: return has_layout(spec, view.layout) ? std::optional(Window{spec}) : std::nullopt;
    case View::Kind::permute: return permuted(view.dims, spec);
    case View::Kind::slice: return sliced(view, spec);
    case View::Kind::select: return selected(view, spec);
    case View::Kind::broadcast_to: break;
  }
  return broadcast(view.dims, spec);
}

}  // namespace ranvier::detail
