#include "base/shape.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "base/format.hpp"

namespace ranvier {
namespace {

Dims order_of(Layout layout, int rank) {
  Dims order = Dims::filled(rank, 0);
  for (int axis = 0; axis < rank; ++axis) order[axis] = axis;
  if (layout == Layout::channels_last && rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

}  // namespace

Dims strides_for(const Dims& shape, Layout layout) {
  return detail::strides_in_order(shape, order_of(layout, shape.size()));
}

std::string to_string(const TensorSpec& spec) {
  if (!spec.defined()) return "absent";
  std::string text = detail::formatted("{}{}", spec.dtype, spec.shape);
  // A message may be about a spec that has not been checked, or whose sizes are open.
  std::int64_t count = 1;
  for (const std::int64_t size : spec.shape) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count)) return text;
  }
  if (spec.strides.size() != spec.rank() || detail::has_layout(spec, Layout::contiguous)) return text;
  return text +
         (detail::has_layout(spec, Layout::channels_last) ? " channels-last" : " strides " + to_string(spec.strides));
}

namespace detail {

bool has_open_dim(const Dims& shape) { return std::ranges::find(shape, open_dim) != shape.end(); }

bool may_equal(const Dims& a, const Dims& b) {
  return std::ranges::equal(a, b, [](Index x, Index y) { return may_equal(x, y); });
}

TensorSpec checked_spec(const TensorSpec& spec) {
  // Half of what 64 bits hold, so that a size can be rounded up.
  constexpr Index most_bytes = Index{1} << 62;
  const Index width = bytes_of(spec.dtype);
  if (width == 0) fail(ErrorCode::invalid_type, "a tensor cannot have the type {}", spec.dtype);
  Index bytes = width;
  bool overflows = false;
  for (const Index size : spec.shape) {
    require(size >= 0, "shape {} has a negative size", spec.shape);
    overflows |= __builtin_mul_overflow(bytes, std::max<Index>(size, 1), &bytes);
  }
  require(!overflows && bytes <= most_bytes, "shape {} is too large: it has more than 2^62 bytes", spec.shape);
  if (spec.strides.empty()) return spec_in(Layout::contiguous, spec.dtype, spec.shape);

  require(spec.strides.size() == spec.rank(), "shape {} needs {} strides, but {} were given", spec.shape, spec.rank(),
          spec.strides);
  Index span = width;
  for (int axis = 0; axis < spec.rank(); ++axis) {
    Index reach = 0;
    overflows = overflows ||
                __builtin_mul_overflow(spec.strides[axis], std::max<Index>(spec.shape[axis] - 1, 0) * width, &reach) ||
                reach == std::numeric_limits<Index>::min() || __builtin_add_overflow(span, std::abs(reach), &span);
  }
  require(!overflows && span <= most_bytes, "shape {} with strides {} is too large: it spans more than 2^62 bytes",
          spec.shape, spec.strides);
  return spec;
}

int checked_axis(Index axis, int rank) {
  require(axis >= -rank && axis < rank, "axis {} is out of range for a tensor with {} dimensions", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

unsigned checked_axes(const Dims& axes, int rank) {
  unsigned bits = 0;
  for (const Index axis : axes) {
    const unsigned bit = 1U << checked_axis(axis, rank);
    require((bits & bit) == 0, "axes {} name the same axis twice", axes);
    bits |= bit;
  }
  return bits;
}

std::optional<Dims> broadcast_shapes(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Dims shape = a;
  for (int axis = 0; axis < b.size(); ++axis) {
    Index& size = shape[axis + a.size() - b.size()];
    if (b[axis] == 1) continue;
    if (size == 1 || size == open_dim) {
      size = b[axis];
    } else if (!may_equal(size, b[axis])) {
      return std::nullopt;
    }
  }
  return shape;
}

bool broadcasts_to(const Dims& from, const Dims& to) {
  if (from.size() > to.size()) return false;
  for (int axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != 1 && !may_equal(from[axis], to[axis + to.size() - from.size()])) return false;
  }
  return true;
}

Dims broadcast_strides(const TensorSpec& spec, const Dims& shape) {
  Dims strides = Dims::filled(shape.size(), 0);
  for (int axis = 0; axis < spec.rank(); ++axis) {
    if (spec.shape[axis] != 1) strides[axis + shape.size() - spec.rank()] = spec.strides[axis];
  }
  return strides;
}

bool has_layout(const TensorSpec& spec, Layout layout) {
  if (spec.strides.size() != spec.rank()) return layout == Layout::contiguous;
  if (element_count(spec.shape) == 0) return true;
  const Dims order = order_of(layout, spec.rank());
  Index expected = 1;
  for (int place = spec.rank() - 1; place >= 0; --place) {
    const auto axis = static_cast<int>(order[place]);
    if (spec.shape[axis] != 1 && spec.strides[axis] != expected) return false;
    expected *= spec.shape[axis];
  }
  return true;
}

bool is_channels_first(const TensorSpec& spec) {
  if (spec.rank() < 3 || spec.strides.empty() || spec.shape[1] <= 1) return false;
  for (int axis = 2; axis < spec.rank(); ++axis) {
    const Index stride = std::abs(spec.strides[axis]);
    if (spec.shape[axis] > 1 && stride != 0 && stride < std::abs(spec.strides[1])) return true;
  }
  return false;
}

Dims memory_order(const TensorSpec& spec) {
  Dims order = order_of(Layout::contiguous, spec.rank());
  if (spec.strides.empty()) return order;
  const auto telling = [&](int axis) { return spec.shape[axis] > 1 && spec.strides[axis] != 0; };
  const auto stride_at = [&](int place) { return std::abs(spec.strides[static_cast<int>(order[place])]); };
  // An insertion sort that moves only among the places of the telling axes.
  for (int next = 1; next < spec.rank(); ++next) {
    if (!telling(next)) continue;
    for (int place = next, before = next - 1; before >= 0; --before) {
      if (!telling(before)) continue;
      if (stride_at(before) >= stride_at(place)) break;
      std::swap(order[before], order[place]);
      place = before;
    }
  }
  return order;
}

Dims strides_in_order(const Dims& shape, const Dims& order) {
  if (has_open_dim(shape)) return {};
  Dims strides = shape;
  Index stride = 1;
  for (int place = shape.size() - 1; place >= 0; --place) {
    const auto axis = static_cast<int>(order[place]);
    strides[axis] = stride;
    stride = checked_multiply(stride, std::max<Index>(shape[axis], 1));
  }
  return strides;
}

TensorSpec spec_like(const TensorSpec& model, DType dtype, const Dims& shape) {
  return {dtype, shape, strides_in_order(shape, memory_order(model))};
}

std::optional<Dims> view_strides(const TensorSpec& spec, const Dims& shape) {
  if (element_count(shape) == 0) return strides_for(shape);
  // From the inside out, each new axis is cut from a run of old axes that are evenly spaced.
  Dims strides = shape;
  int old_axis = spec.rank() - 1;
  Index left = 1;
  Index stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    for (; left % shape[axis] != 0; --old_axis) {
      if (spec.shape[old_axis] == 1) continue;
      if (left == 1) stride = spec.strides[old_axis];
      if (spec.strides[old_axis] != stride * left) return std::nullopt;
      left *= spec.shape[old_axis];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return strides;
}

Dims resolve_shape(const Dims& from, const Dims& shape) {
  Dims resolved = shape;
  Index* rest = nullptr;
  Index known = 1;
  for (Index& size : resolved) {
    require(size >= 0 || (size == -1 && !rest), "shape {} may have one size of -1, and no other negative one", shape);
    if (size == -1) {
      rest = &size;
    } else {
      known = checked_multiply(known, size);
    }
  }
  const Index count = element_count(from);
  require(rest ? known != 0 && count % known == 0 : known == count, "the {} elements of {} do not make the shape {}",
          count, from, shape);
  if (rest) *rest = count / known;
  return resolved;
}

Range offset_range(const TensorSpec& spec) {
  Range range{0, 1};
  for (int axis = 0; axis < spec.rank(); ++axis) {
    if (spec.shape[axis] == 0) return {};
    const Index reach = (spec.shape[axis] - 1) * spec.strides[axis];
    (reach < 0 ? range.begin : range.end) += reach;
  }
  return range;
}

Dims unravel(Index position, const Dims& shape) {
  Dims index = shape;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    index[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return index;
}

}  // namespace detail
}  // namespace ranvier
