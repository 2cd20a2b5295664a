// Tensors that share another's memory.
#include <algorithm>
#include <ranvier/tensor.hpp>

#include "base/format.hpp"
#include "base/recycler.hpp"
#include "base/shape.hpp"
#include "core/storage.hpp"

namespace ranvier {

using namespace detail;

namespace {

Tensor view_of(const Tensor& base, const Dims& shape, const Dims& strides, Index offset = 0) {
  const TensorState& state = state_of(base);
  std::byte* first = element_count(shape) == 0 ? state.data : state.data + offset * bytes_of(base.dtype());
  return Access::make<Tensor>(
      make_recycled<TensorState>(state.storage, first, TensorSpec{base.dtype(), shape, strides}, state.read_only));
}

Dims without(const Dims& dims, int axis) {
  Dims rest;
  for (int other = 0; other < dims.size(); ++other) {
    if (other != axis) rest.push_back(dims[other]);
  }
  return rest;
}

Dims with(Dims dims, int axis, Index value) {
  dims.push_back(value);
  std::rotate(dims.begin() + axis, dims.end() - 1, dims.end());
  return dims;
}

}  // namespace

Tensor Tensor::view(const Dims& new_shape) const {
  const Dims resolved = resolve_shape(state_of(*this).spec.shape, new_shape);
  const std::optional<Dims> new_strides = view_strides(spec(), resolved);
  if (!new_strides) {
    fail(ErrorCode::invalid_argument, "view: no strides show {} as {}; reshape makes a copy", spec(), resolved);
  }
  return view_of(*this, resolved, *new_strides);
}

Tensor Tensor::permute(const Dims& axes) const {
  require(axes.size() == rank(), "permute: {} needs {} axes, but {} were given", spec(), rank(), axes);
  checked_axes(axes, rank());
  Dims new_shape;
  Dims new_strides;
  for (const Index axis : axes) {
    new_shape.push_back(shape()[checked_axis(axis, rank())]);
    new_strides.push_back(strides()[checked_axis(axis, rank())]);
  }
  return view_of(*this, new_shape, new_strides);
}

Tensor Tensor::transpose(int axis_a, int axis_b) const {
  const int a = checked_axis(axis_a, rank());
  const int b = checked_axis(axis_b, rank());
  TensorSpec swapped = spec();
  std::swap(swapped.shape[a], swapped.shape[b]);
  std::swap(swapped.strides[a], swapped.strides[b]);
  return view_of(*this, swapped.shape, swapped.strides);
}

Tensor Tensor::slice(int axis, std::optional<std::int64_t> start, std::optional<std::int64_t> stop,
                     std::int64_t step) const {
  axis = checked_axis(axis, rank());
  require(step != 0, "slice: the step cannot be 0");
  const Index length = shape()[axis];
  step = std::clamp(step, -length - 1, length + 1);
  // Going backwards, the ends are the last element and the place before the first.
  const Index low = step > 0 ? 0 : -1;
  const Index high = length + low;
  const auto place = [&](std::optional<Index> end, Index otherwise) {
    return end ? std::clamp(*end < 0 ? *end + length : *end, low, high) : otherwise;
  };
  const Index first = place(start, step > 0 ? low : high);
  const Index last = place(stop, step > 0 ? high : low);

  TensorSpec sliced = spec();
  sliced.shape[axis] = std::max<Index>(step > 0 ? ceil_div(last - first, step) : ceil_div(first - last, -step), 0);
  if (sliced.shape[axis] > 1) sliced.strides[axis] *= step;
  return view_of(*this, sliced.shape, sliced.strides, first * strides()[axis]);
}

Tensor Tensor::select(int axis, std::int64_t index) const {
  axis = checked_axis(axis, rank());
  const Index length = shape()[axis];
  require(index >= -length && index < length, "select: index {} is out of range for axis {} of {}", index, axis,
          shape());
  return view_of(*this, without(shape(), axis), without(strides(), axis),
                 (index < 0 ? index + length : index) * strides()[axis]);
}

Tensor Tensor::unsqueeze(int axis) const {
  axis = checked_axis(axis, rank() + 1);
  const Index stride = axis < rank() ? shape()[axis] * strides()[axis] : 1;
  return view_of(*this, with(shape(), axis, 1), with(strides(), axis, stride));
}

Tensor Tensor::broadcast_to(const Dims& new_shape) const {
  if (state_of(*this).spec.shape == new_shape) return *this;
  checked_spec({dtype(), new_shape});
  require(broadcasts_to(shape(), new_shape), "broadcast_to: {} cannot be broadcast to {}", shape(), new_shape);
  return view_of(*this, new_shape, broadcast_strides(spec(), new_shape));
}

Tensor Tensor::as_strided(const Dims& new_shape, const Dims& new_strides, std::int64_t offset) const {
  const TensorState& state = state_of(*this);
  const TensorSpec wanted = checked_spec({dtype(), new_shape, new_strides});
  const Index width = bytes_of(dtype());
  const Index before = (state.data - state.storage->begin()) / width;
  const Index after = state.storage->bytes() / width - before;
  const Range offsets = offset_range(wanted);
  require(offsets.empty() || (offset >= -before - offsets.begin && offset <= after - offsets.end),
          "as_strided: shape {} with strides {} at offset {} leaves the memory, whose offsets are {} to {}", new_shape,
          wanted.strides, offset, -before, after - 1);
  return view_of(*this, wanted.shape, wanted.strides, offset);
}

}  // namespace ranvier
