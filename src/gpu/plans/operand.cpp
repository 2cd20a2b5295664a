#include "gpu/plans/operand.hpp"

#include "core/view.hpp"

namespace ranvier::detail::gpu {
namespace {

Operand viewed(const Operand& operand, const View& view) {
  if (!operand.defined()) return {};
  const Window window = window_of(view, operand.spec).value();
  return operand.as_strided(window.spec.shape, window.spec.strides, window.offset);
}

}  // namespace

Operand Operand::as_strided(const Dims& new_shape, const Dims& new_strides, Index offset) const {
  if (!defined()) return {};
  return {{dtype(), new_shape, new_strides}, {place.base, place.index, place.offset + offset * bytes_of(dtype())}};
}

Operand Operand::permute(const Dims& axes) const { return viewed(*this, {View::Kind::permute, axes}); }

Operand Operand::transpose(int axis_a, int axis_b) const {
  if (!defined()) return {};
  Dims axes;
  for (int axis = 0; axis < rank(); ++axis) axes.push_back(axis);
  std::swap(axes[checked_axis(axis_a, rank())], axes[checked_axis(axis_b, rank())]);
  return permute(axes);
}

Operand Operand::slice(int axis, Index begin, Index end) const {
  return viewed(*this, {.kind = View::Kind::slice, .axis = axis, .start = begin, .stop = end});
}

Operand Operand::select(int axis, Index index) const {
  return viewed(*this, {.kind = View::Kind::select, .axis = axis, .start = index});
}

Operand Operand::unsqueeze(int axis) const {
  return defined() ? padded(rank() + 1, checked_axis(axis, rank() + 1)) : Operand();
}

Operand Operand::broadcast_to(const Dims& new_shape) const {
  return defined() ? as_strided(new_shape, broadcast_strides(spec, new_shape)) : Operand();
}

std::optional<Operand> Operand::view(const Dims& new_shape) const {
  if (!defined()) return Operand();
  const std::optional<Dims> new_strides = view_strides(spec, new_shape);
  return new_strides ? std::optional(as_strided(new_shape, *new_strides)) : std::nullopt;
}

Operand Operand::padded(int new_rank, int axis) const {
  Dims new_shape;
  Dims new_strides;
  for (int old = 0; defined() && new_shape.size() < new_rank;) {
    const bool inserted = old == axis && new_shape.size() - old < new_rank - rank();
    new_shape.push_back(inserted ? 1 : shape()[old]);
    new_strides.push_back(inserted ? 0 : strides()[old++]);
  }
  return as_strided(new_shape, new_strides);
}

Operand Operand::bits() const {
  if (!defined()) return {};
  const Index width = bytes_of(dtype());
  const DType integer = width == 1 ? DType::u8 : width == 2 ? DType::i16 : width == 4 ? DType::i32 : DType::i64;
  return {{integer, shape(), strides()}, place};
}

}  // namespace ranvier::detail::gpu
