// For the rules that loop over elements themselves, after `Context::need_data` or on a known input.
#pragma once

#include <ranvier/tensor.hpp>
#include <vector>

#include "core/placement.hpp"
#include "core/recorder.hpp"
#include "io/onnx/tensors.hpp"

namespace ranvier::detail::onnx {

/// The elements of a real tensor as T, in contiguous order. They are copied only if they are not that already, on the
/// host. Without `need_data` they may be a GPU's, so they must then be few.
template <Element T>
class Elements {
 public:
  explicit Elements(const Tensor& tensor) {
    const RecorderScope at_once(nullptr);
    const HostScope on_the_host;
    tensor_ = as_type(on_host(tensor), dtype_of<T>).to(Layout::contiguous);
    data_ = tensor_.data<const T>();
  }

  Index size() const { return tensor_.element_count(); }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size(); }
  T operator[](Index i) const { return data_[i]; }

 private:
  Tensor tensor_;
  const T* data_;
};

/// A real tensor with one axis.
template <Element T>
Tensor vector_of(const std::vector<T>& values) {
  return Tensor::from_values(values, std::ssize(values));
}

/// Whether kernels compute on this type as f32.
constexpr bool is_f32_or_narrower(DType dtype) {
  return dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16;
}

/// The type in which a rule does arithmetic on real numbers.
constexpr DType working_type(DType dtype) { return dtype == DType::f64 ? dtype : DType::f32; }

/// With axis `from` at `to`, and the others in their order. Both count from the front.
inline Tensor with_axis_moved(const Tensor& tensor, int from, int to) {
  Dims order;
  for (int i = 0, next = 0; i < tensor.rank(); ++i) {
    if (next == from) ++next;
    order.push_back(i == to ? from : next++);
  }
  return from == to ? tensor : tensor.permute(order);
}

/// A vector as a tensor of this rank, in which it runs along `axis`.
inline Tensor laid_along(const Tensor& vector, int axis, int rank) {
  Dims shape = Dims::filled(rank, 1);
  shape[axis] = vector.size(0);
  return vector.reshape(shape);
}

}  // namespace ranvier::detail::onnx
