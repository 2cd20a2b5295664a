// Shapes and strides: counting, broadcasting, layouts, and walking over indices.
#pragma once

#include <ranvier/dims.hpp>
#include <ranvier/tensor.hpp>
#include <string_view>

#include "base/math.hpp"

namespace ranvier::detail {

/// The product of the sizes, for a shape that has been checked.
inline Index element_count(const Dims& shape) {
  Index count = 1;
  for (const Index size : shape) count *= size;
  return count;
}

inline Index bytes_of(DType dtype) { return bits_of(dtype) / 8; }

bool has_open_dim(const Dims& shape);
/// Whether two sizes, or shapes, could be equal once their open dimensions are known.
inline bool may_equal(Index a, Index b) { return a == b || a == open_dim || b == open_dim; }
bool may_equal(const Dims& a, const Dims& b);

/// `spec` with its strides filled in, after checking that its sizes are valid and that its bytes can be addressed.
TensorSpec checked_spec(const TensorSpec& spec);

/// `axis` counted from the front; throws if it is out of range.
int checked_axis(Index axis, int rank);
/// One bit per axis; throws if one is out of range or repeated.
unsigned checked_axes(const Dims& axes, int rank);

/// The shape that both broadcast to by NumPy's rule, or nothing.
std::optional<Dims> broadcast_shapes(const Dims& a, const Dims& b);
bool broadcasts_to(const Dims& from, const Dims& to);
/// The strides that read `spec` as if it had the larger `shape`: 0 wherever it has size 1 or no axis.
Dims broadcast_strides(const TensorSpec& spec, const Dims& shape);

bool has_layout(const TensorSpec& spec, Layout layout);
/// Whether [N,C,...] has a spatial axis inside its channels. False if it has one channel or one pixel.
bool is_channels_first(const TensorSpec& spec);
/// The axes from outermost to innermost. Axes of size 1 or stride 0 say nothing, and keep their logical place.
Dims memory_order(const TensorSpec& spec);
/// Gapless strides with the axes in `order`, outermost first; empty if the shape has an open dimension.
Dims strides_in_order(const Dims& shape, const Dims& order);
/// A gapless tensor of this type and shape, whose axes lie in the order of those of `model`, which has the same rank.
TensorSpec spec_like(const TensorSpec& model, DType dtype, const Dims& shape);
inline TensorSpec spec_like(const TensorSpec& model) { return spec_like(model, model.dtype, model.shape); }
inline TensorSpec spec_in(Layout layout, DType dtype, const Dims& shape) {
  return {dtype, shape, strides_for(shape, layout)};
}
/// The strides that show the elements of `spec` in `shape`, if there are any.
std::optional<Dims> view_strides(const TensorSpec& spec, const Dims& shape);
/// `shape` with its -1, if it has one, replaced so that it has as many elements as `from`; throws if it cannot.
Dims resolve_shape(const Dims& from, const Dims& shape);

/// The offsets, in elements, that a tensor's elements lie between. Empty if it has none.
Range offset_range(const TensorSpec& spec);

inline Index offset_of(const Dims& index, const Dims& strides) {
  Index offset = 0;
  for (int axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

/// The index of element `position` in contiguous order.
Dims unravel(Index position, const Dims& shape);

/// Steps `index` to the next element in contiguous order. After the last it wraps to zeros and returns false.
inline bool next_index(Dims& index, const Dims& shape) {
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

/// Calls `visit(index)` for each element in contiguous order. For references and tools: kernels walk whole rows.
template <class Visit>
void for_each_index(const Dims& shape, const Visit& visit) {
  if (element_count(shape) == 0) return;
  Dims index = Dims::filled(shape.size(), 0);
  do {
    visit(static_cast<const Dims&>(index));
  } while (next_index(index, shape));
}

}  // namespace ranvier::detail
