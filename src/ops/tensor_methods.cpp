// The methods of Tensor that may need an op, and so cannot be in the core.
#include <ranvier/ops/movement.hpp>

#include "base/format.hpp"
#include "base/shape.hpp"
#include "core/recorder.hpp"

namespace ranvier {

Tensor Tensor::reshape(const Dims& new_shape) const {
  detail::require(defined(), "reshape: the tensor is absent");
  if (const detail::View asked{detail::View::Kind::reshape, new_shape}; is_recorded(*this, asked)) {
    return take_view(*this, asked);
  }
  const Dims resolved = detail::resolve_shape(shape(), new_shape);
  return (detail::view_strides(spec(), resolved) ? *this : to(Layout::contiguous)).view(resolved);
}

Tensor Tensor::to(Layout layout) const {
  detail::require(defined(), "to: the tensor is absent");
  if (detail::is_traced(*this))
    return detail::take_view(*this, {.kind = detail::View::Kind::to_layout, .layout = layout});
  return has_layout(layout) ? *this : copy(*this, {layout});
}

}  // namespace ranvier
