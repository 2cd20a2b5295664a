// Ops that read or write where a tensor of indices says. All but the simplest find the places in a loop of their own.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <ranvier/ops/indexing.hpp>
#include <ranvier/ops/movement.hpp>

#include "base/element.hpp"
#include "base/shape.hpp"
#include "io/onnx/rules/elements.hpp"
#include "io/onnx/rules/families.hpp"

namespace ranvier::detail::onnx {
namespace {

/// Index `position` of `indices`, counted from the front of an axis of this length.
Index checked_place(const Elements<Index>& indices, Index position, const Dims& shape, Index length) {
  const Index index = indices[position];
  if (index < -length || index >= length) {
    fail(ErrorCode::invalid_data, "indices{} is {}, but must be from {} to {}", unravel(position, shape), index,
         -length, length - 1);
  }
  return index < 0 ? index + length : index;
}

/// The last axis of `indices` holds places in the axes of `leading` after the first `batch_axes`, which both share.
/// Returns each as a position in `leading`.
std::vector<Index> rows_named(const Tensor& indices, const Dims& leading, int batch_axes) {
  const Elements<Index> values(indices);
  const Dims& shape = indices.shape();
  const Index samples = element_count(part_of(shape, 0, batch_axes));
  const Index per_sample = element_count(part_of(shape, batch_axes, shape.size() - 1));
  std::vector<Index> rows(static_cast<std::size_t>(samples * per_sample));
  Index* next = rows.data();
  for (Index sample = 0, position = 0; sample < samples; ++sample) {
    for (Index i = 0; i < per_sample; ++i) {
      Index row = sample;
      for (int axis = batch_axes; axis < leading.size(); ++axis) {
        row = row * leading[axis] + checked_place(values, position++, shape, leading[axis]);
      }
      *next++ = row;
    }
  }
  return rows;
}

/// The same with ops, for a GPU. A place that is out of range gives the position after the last.
Tensor rows_computed(const Tensor& indices, const Dims& leading, int batch_axes) {
  const Dims lookups = part_of(indices.shape(), 0, indices.rank() - 1);
  const Dims samples = joined(part_of(lookups, 0, batch_axes), Dims::filled(lookups.size() - batch_axes, 1));
  Tensor rows = iota(element_count(samples)).view(samples).broadcast_to(lookups);
  Tensor inside = scalar(1, DType::boolean);
  for (int axis = batch_axes; axis < leading.size(); ++axis) {
    const Tensor length = size_tensor(leading[axis]);
    const Tensor place = from_front(as_type(indices.select(-1, axis - batch_axes), DType::i64), leading[axis]);
    inside = inside & (place >= size_tensor(0)) & (place < length);
    rows = rows * length + place;
  }
  return where(inside, rows, size_tensor(element_count(leading))).reshape(element_count(lookups));
}

/// How many of the data's axes the batch and the indices select together.
int selected_axes(Context& node, Index batch_axes) {
  const Tensor x = node.input(0);
  const Tensor indices = node.input(1);
  require(batch_axes >= 0 && batch_axes < indices.rank(), "indices {} must have more than {} axes",
          with_open_dims(indices.shape()), batch_axes);
  const Index depth = node.known(indices.size(-1));
  require(batch_axes + depth <= x.rank(), "indices {} name {} axes after the first {}, but the data is {}",
          with_open_dims(indices.shape()), depth, batch_axes, with_open_dims(x.shape()));
  return static_cast<int>(batch_axes + depth);
}

Results gather_elements(Context& node) {
  const Tensor x = node.input(0);
  const int axis = checked_axis(node.integer("axis", 0), x.rank());
  return {gather(x, from_front(node.input(1), x.size(axis)), {axis})};
}

Results gather_nd(Context& node) {
  const Tensor x = node.input(0);
  const Tensor indices = node.input(1);
  const Index batch_axes = node.integer("batch_dims", 0);
  const int selected = selected_axes(node, batch_axes);
  const Dims lookups = part_of(indices.shape(), 0, indices.rank() - 1);
  const Dims rest = part_of(x.shape(), selected, x.rank());
  const Dims shape = joined(lookups, rest);
  if (selected == 1 && batch_axes == 0) {
    return {index_select(x, from_front(indices.reshape({product_of(lookups)}), x.size(0))).reshape(shape)};
  }
  node.promise(0, x.dtype(), shape);
  const Dims leading = node.known(part_of(x.shape(), 0, selected));
  const auto shared = static_cast<int>(batch_axes);
  const Tensor places = node.known_input(1);
  require(part_of(places.shape(), 0, shared) == part_of(leading, 0, shared),
          "indices {} must have the first {} sizes of the data", places.shape(), shared);
  const Tensor rows =
      is_on_host(places) ? vector_of(rows_named(places, leading, shared)) : rows_computed(places, leading, shared);
  return {index_select(x.reshape(joined(element_count(leading), rest)), rows).reshape(shape)};
}

enum class Combination { none, add, mul, min, max };

Combination combination_of(const Context& node) {
  return static_cast<Combination>(node.choice("reduction", {"none", "add", "mul", "min", "max"}));
}

/// `Wrapping` is the type in which T is added and multiplied.
template <class T, class Wrapping>
Tensor combined(const Tensor& data, const std::vector<Index>& rows, const Tensor& updates, Index length,
                Combination how) {
  const Tensor result = copy(as_type(data, dtype_of<T>), {Layout::contiguous});
  T* values = result.data<T>();
  const Elements<T> terms(updates);
  const T* term = terms.begin();
  for (const Index row : rows) {
    for (T *value = values + row * length, *end = value + length; value != end; ++value, ++term) {
      const auto a = static_cast<Wrapping>(*value);
      const auto b = static_cast<Wrapping>(*term);
      if (how == Combination::add || how == Combination::mul) {
        *value = static_cast<T>(how == Combination::add ? a + b : a * b);
      } else if (std::isnan(*term) || (how == Combination::min ? *term < *value : *term > *value)) {
        *value = *term;
      }
    }
  }
  return as_type(result, data.dtype());
}

/// A copy of `data`, taken as rows of `length` elements, with the rows of `updates` put in turn at `rows`.
Tensor scattered(const Tensor& data, const std::vector<Index>& rows, const Tensor& updates, Index length,
                 Combination how = Combination::none) {
  if (updates.dtype() != data.dtype()) {
    fail(ErrorCode::invalid_type, "the updates are {}, but must be {} like the data", updates.dtype(), data.dtype());
  }
  if (how != Combination::none) {
    if (is_floating(data.dtype())) return combined<double, double>(data, rows, updates, length, how);
    return combined<Index, std::uint64_t>(data, rows, updates, length, how);
  }
  const Tensor result = copy(data, {Layout::contiguous});
  const Tensor source = updates.to(Layout::contiguous);
  auto* to = static_cast<std::byte*>(result.data());
  const auto* from = static_cast<const std::byte*>(source.data<const void>());
  const auto copy_rows = [&](auto bytes) {
    for (const Index row : rows) {
      std::memcpy(to + row * bytes, from, static_cast<std::size_t>(bytes));
      from += bytes;
    }
  };
  const Index row_bytes = length * bytes_of(data.dtype());
  if (row_bytes == sizeof(float)) {
    copy_rows(std::integral_constant<Index, sizeof(float)>());
  } else if (row_bytes > 0) {
    copy_rows(row_bytes);
  }
  return result;
}

Results scatter_nd(Context& node) {
  const Tensor x = node.input(0);
  const Combination how = combination_of(node);
  node.promise(0, x.dtype(), x.shape());
  node.need_data();
  const Tensor indices = node.input(1);
  const Tensor updates = node.input(2);
  const int selected = selected_axes(node, 0);
  const Dims rest = part_of(x.shape(), selected, x.rank());
  const Dims expected = joined(part_of(indices.shape(), 0, indices.rank() - 1), rest);
  require(updates.shape() == expected, "updates are {}, but data {} and indices {} need {}", updates.shape(), x.shape(),
          indices.shape(), expected);
  return {scattered(x, rows_named(indices, part_of(x.shape(), 0, selected), 0), updates, element_count(rest), how)};
}

Results scatter_elements(Context& node) {
  const Tensor x = node.input(0);
  const int axis = checked_axis(node.integer("axis", 0), x.rank());
  const Combination how = combination_of(node);
  node.promise(0, x.dtype(), x.shape());
  const Tensor indices = node.input(1);
  const Tensor updates = node.input(2);
  if (how == Combination::add && is_f32_or_narrower(x.dtype())) {
    return {scatter_add(x, from_front(indices, x.size(axis)), updates, {axis})};
  }
  node.need_data();
  const Dims& shape = indices.shape();
  bool fits = shape == updates.shape() && indices.rank() == x.rank();
  for (int i = 0; fits && i < x.rank(); ++i) fits = i == axis || shape[i] <= x.size(i);
  require(fits, "indices {} and updates {} must have one shape, which fits in data {} except along axis {}", shape,
          updates.shape(), x.shape(), axis);

  // Exporters expand the indices over the inner axes to move whole rows.
  Tensor of_rows = indices;
  while (of_rows.rank() > axis + 1 && of_rows.strides().back() == 0 && of_rows.size(-1) > 0 &&
         of_rows.size(-1) == x.size(of_rows.rank() - 1)) {
    of_rows = of_rows.select(-1, 0);
  }
  const Dims& outer = of_rows.shape();
  Dims strides = strides_for(part_of(x.shape(), 0, outer.size()));
  const Index step = std::exchange(strides[axis], 0);
  const Index length = x.size(axis);
  const Elements<Index> values(of_rows);
  std::vector<Index> rows;
  for_each_index(part_of(outer, 0, outer.size() - 1), [&](const Dims& line) {
    const Index first = offset_of(line, strides);
    for (Index i = 0; i < outer.back(); ++i) {
      rows.push_back(first + i * strides.back() + step * checked_place(values, std::ssize(rows), outer, length));
    }
  });
  return {scattered(x, rows, updates, element_count(part_of(shape, outer.size(), shape.size())), how)};
}

Results tensor_scatter(Context& node) {
  const Tensor cache = node.input(0);
  const int axis = checked_axis(node.integer("axis", -2), cache.rank());
  const bool circular = node.choice("mode", {"linear", "circular"}) == 1;
  node.promise(0, cache.dtype(), cache.shape());
  node.need_data();
  const Tensor update = node.input(1);
  const Index room = cache.size(axis);
  Dims expected = cache.shape();
  expected[axis] = update.rank() == cache.rank() ? std::min(update.size(axis), room) : room;
  require(axis > 0 && update.shape() == expected,
          "update {} must be like past_cache {}, but no longer along axis {}, which cannot be the first",
          update.shape(), cache.shape(), axis);
  const std::vector<Index> starts =
      node.has(2) ? node.integers(2) : std::vector<Index>(static_cast<std::size_t>(cache.size(0)));
  require(std::ssize(starts) == cache.size(0), "write_indices has {} elements, but the batch has {}", starts.size(),
          cache.size(0));
  const Index lines = element_count(part_of(expected, 1, axis));
  std::vector<Index> rows;
  Index first = 0;
  for (const Index start : starts) {
    if (start < 0 || (!circular && start > room - expected[axis])) {
      fail(ErrorCode::invalid_data, "an update of length {} at {} does not fit in a cache of {}", expected[axis], start,
           room);
    }
    for (Index line = 0; line < lines; ++line, first += room) {
      for (Index i = 0; i < expected[axis]; ++i) rows.push_back(first + (start % room + i) % room);
    }
  }
  return {scattered(cache, rows, update, element_count(part_of(expected, axis + 1, cache.rank())))};
}

}  // namespace

std::span<const Rule> scatter_rules() {
  static constexpr Rule rules[] = {{"GatherElements", gather_elements}, {"GatherND", gather_nd},
                                   {"Scatter", scatter_elements},       {"ScatterElements", scatter_elements},
                                   {"ScatterND", scatter_nd},           {"TensorScatter", tensor_scatter}};
  return rules;
}

}  // namespace ranvier::detail::onnx
