// Tensors that share another's memory.
#include <algorithm>
#include <ranvier/tensor.hpp>

#include "base/format.hpp"
#include "base/open_size.hpp"
#include "base/recycler.hpp"
#include "base/shape.hpp"
#include "core/recorder.hpp"
#include "core/storage.hpp"
#include "core/tape.hpp"

namespace ranvier {

using namespace detail;

namespace {

Tensor view_of(const Tensor& base, const Dims& shape, const Dims& strides, Index offset = 0) {
  const TensorState& state = state_of(base);
  std::byte* first = element_count(shape) == 0 ? state.data : state.data + offset * bytes_of(base.dtype());
  return Access::make<Tensor>(
      make_recycled<TensorState>(state.storage, first, TensorSpec{base.dtype(), shape, strides}, state.read_only));
}

/// Ties a new view to the tensor that it is of.
Tensor linked(Tensor view, const Tensor& of, const View* how) {
  const std::shared_ptr<TensorState>& from = Access::impl(of);
  if (Access::impl(view) == from) return view;
  Access::impl(view)->base = from->base ? from->base : from;
  if (of.requires_grad()) remember_view(view, of, how);
  return view;
}

Dims with_axis(Dims dims, int axis, Index value) {
  dims.push_back(value);
  std::rotate(dims.begin() + axis, dims.end() - 1, dims.end());
  return dims;
}

}  // namespace

bool detail::is_recorded(const Tensor& tensor, const View& view) {
  bool open = state_of(tensor).traced();
  View::for_each_size(view, [&](Index size) { open = open || (is_token(size) && current_recorder()); });
  return open;
}

Tensor detail::take_view(const Tensor& tensor, const View& view) {
  if (is_recorded(tensor, view)) return linked(needed_recorder().record(view, tensor), tensor, &view);
  const std::optional<Window> window = window_of(view, tensor.spec());
  if (!window) {
    fail(ErrorCode::invalid_argument, "view: no strides show {} as {}; reshape makes a copy", tensor.spec(),
         resolve_shape(tensor.shape(), view.dims));
  }
  return linked(view_of(tensor, window->spec.shape, window->spec.strides, window->offset), tensor, &view);
}

Tensor Tensor::view(const Dims& new_shape) const { return take_view(*this, {View::Kind::view, new_shape}); }

Tensor Tensor::permute(const Dims& axes) const { return take_view(*this, {View::Kind::permute, axes}); }

Tensor Tensor::transpose(int axis_a, int axis_b) const {
  Dims axes;
  for (int axis = 0; axis < rank(); ++axis) axes.push_back(axis);
  const int a = checked_axis(axis_a, rank());
  std::swap(axes[a], axes[checked_axis(axis_b, rank())]);
  return permute(axes);
}

Tensor Tensor::slice(int axis, std::optional<std::int64_t> start, std::optional<std::int64_t> stop,
                     std::int64_t step) const {
  return take_view(*this, {.kind = View::Kind::slice, .axis = axis, .start = start, .stop = stop, .step = step});
}

Tensor Tensor::select(int axis, std::int64_t index) const {
  return take_view(*this, {.kind = View::Kind::select, .axis = axis, .start = index});
}

Tensor Tensor::unsqueeze(int axis) const {
  axis = checked_axis(axis, rank() + 1);
  if (is_traced(*this)) return view(with_axis(shape(), axis, 1));
  const Index stride = axis < rank() ? shape()[axis] * strides()[axis] : 1;
  const View how{View::Kind::view, with_axis(shape(), axis, 1)};
  return linked(view_of(*this, how.dims, with_axis(strides(), axis, stride)), *this, &how);
}

Tensor Tensor::broadcast_to(const Dims& new_shape) const {
  return state_of(*this).spec.shape == new_shape ? *this : take_view(*this, {View::Kind::broadcast_to, new_shape});
}

Tensor Tensor::as_strided(const Dims& new_shape, const Dims& new_strides, std::int64_t offset) const {
  const TensorState& state = state_of(*this);
  require(!state.traced(), "as_strided: a traced tensor has no strides; use the other views");
  const TensorSpec wanted = checked_spec({dtype(), new_shape, new_strides});
  const Index width = bytes_of(dtype());
  const Index before = (state.data - state.storage->begin()) / width;
  const Index after = state.storage->bytes() / width - before;
  const Range offsets = offset_range(wanted);
  require(offsets.empty() || (offset >= -before - offsets.begin && offset <= after - offsets.end),
          "as_strided: shape {} with strides {} at offset {} leaves the memory, whose offsets are {} to {}", new_shape,
          wanted.strides, offset, -before, after - 1);
  return linked(view_of(*this, wanted.shape, wanted.strides, offset), *this, nullptr);
}

}  // namespace ranvier
