#include "io/onnx/tensors.hpp"

#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/reduce.hpp>

#include "base/format.hpp"
#include "base/shape.hpp"
#include "core/placement.hpp"
#include "graph/tracer.hpp"

namespace ranvier::detail::onnx {

Dims part_of(const Dims& shape, int begin, int end) {
  require(begin >= 0 && end <= shape.size(), "the shape {} has too few axes", with_open_dims(shape));
  Dims part;
  for (int axis = begin; axis < end; ++axis) part.push_back(shape[axis]);
  return part;
}

Dims joined(const Dims& first, const Dims& second) {
  Dims both = first;
  for (const Index size : second) both.push_back(size);
  return both;
}

Size product_of(const Dims& sizes) {
  Size product(1);
  for (const Index size : sizes) product = product * size;
  return product;
}

Dims broadcast_together(const Dims& a, const Dims& b) {
  Dims shape = joined(Dims::filled(b.size() - a.size(), 1), a);
  for (int axis = 0; axis < b.size(); ++axis) {
    Index& size = shape[shape.size() - b.size() + axis];
    if (size == b[axis] || b[axis] == 1) continue;
    require(size == 1 || is_token(size) || is_token(b[axis]), "shapes {} and {} cannot be broadcast together",
            with_open_dims(a), with_open_dims(b));
    size = size == 1 ? b[axis] : current_tracer().ir().sizes.apply(SizeOp::broadcast, size, b[axis]);
  }
  return shape;
}

bool never_negative(Index size) { return is_token(size) ? current_tracer().never_negative(size) : size >= 0; }

Size truncated_quotient(Size a, Size b) {
  if (never_negative(a)) return a / b;
  return maximum(a, Size(0)) / b - maximum(-a, Size(0)) / b;
}

Tensor scalar(double value, DType dtype) {
  const RecorderScope at_once(nullptr);
  return Tensor::full({}, value, dtype);
}

Tensor size_tensor(Index size, DType dtype) { return as_type(size_list({size}), dtype).reshape({}); }

Tensor size_list(std::vector<Index> sizes) {
  if (current_recorder()) return current_tracer().size_list(std::move(sizes));
  return Tensor::from_values(sizes, std::ssize(sizes));
}

Tensor iota(Index count) { return cumulative_sum(scalar(1, DType::i64).broadcast_to(count), {.exclusive = true}); }

Tensor as_type(const Tensor& tensor, DType dtype) { return tensor.dtype() == dtype ? tensor : cast(tensor, dtype); }

Tensor empty_table(const Dims& shape, DType dtype) {
  return Tensor::empty(shape, dtype, Layout::contiguous, host_for(Engine()));
}

Tensor from_table(const Tensor& table, DType dtype) {
  const Engine engine;
  const HostScope on_the_host;
  return is_gpu(engine) ? as_type(table, dtype).to(engine) : as_type(table, dtype);
}

Tensor reinterpreted(const Tensor& tensor, const TensorSpec& spec, Index byte_offset, bool read_only) {
  const TensorState& state = state_of(tensor);
  return Access::make<Tensor>(
      std::make_shared<TensorState>(state.storage, state.data + byte_offset, checked_spec(spec), read_only));
}

bool is_inflated(const Tensor& tensor) {
  constexpr Index small = 1 << 16;
  Index places = 1;
  for (const Index size : tensor.shape()) places *= std::max<Index>(size, 1);
  return places > std::max(small, offset_range(tensor.spec()).size());
}

Tensor from_front(const Tensor& indices, Index length) {
  if (!is_traced(indices) && is_on_host(indices) && !is_inflated(indices) &&
      std::ranges::all_of(indices.to_vector<Index>(), [](Index i) { return i >= 0; }))
    return indices;
  return where(indices < scalar(0, indices.dtype()), indices + size_tensor(length, indices.dtype()), indices);
}

std::vector<Tensor> parts_of(const Tensor& tensor, int axis, const std::vector<Index>& lengths) {
  Size total(0);
  for (const Index length : lengths) {
    require(is_token(length) || length >= 0, "a part has length {}", length);
    total = total + length;
  }
  // Where either is open, the reshape is what compares them when the graph runs.
  require(total == tensor.size(axis) || !total.known() || is_token(tensor.size(axis)),
          "the parts add up to {}, but axis {} has {}", Index{total}, axis, tensor.size(axis));
  Dims shape = tensor.shape();
  shape[axis] = total;
  const Tensor whole = restated(tensor, shape);
  std::vector<Tensor> parts;
  Size start(0);
  for (const Index length : lengths) {
    shape[axis] = length;
    parts.push_back(restated(whole.slice(axis, start, start + length), shape));
    start = start + length;
  }
  return parts;
}

Tensor reversed(const Tensor& tensor, int axis) { return restated(tensor.slice(axis, {}, {}, -1), tensor.shape()); }

Tensor restated(const Tensor& tensor, const Dims& shape) {
  Dims sizes = shape;
  for (int axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == open_dim) sizes[axis] = tensor.size(axis);
  }
  return sizes == tensor.shape() ? tensor : tensor.reshape(sizes);
}

}  // namespace ranvier::detail::onnx
