// Helpers for the tests of convolution and matmul. Values are small integers, so that every order of a sum is exact.
#pragma once

#include <sys/mman.h>

#include "core/reference.hpp"
#include "ops/expectations.hpp"

namespace ranvier::expectations {

using Floats = std::vector<float>;

/// Integers from -3 to 3 that depend only on the shape.
inline Tensor small_integers(const Dims& shape, Layout layout = Layout::contiguous) {
  Floats values(static_cast<std::size_t>(detail::element_count(shape)));
  detail::Random random(values.size());
  for (float& value : values) value = static_cast<float>(random.integer(-3, 3));
  return Tensor::from_values(values, shape).to(layout);
}

/// Small integers with these strides, which may be negative, in memory whose other elements are NaN. They start one
/// element past a cache line.
inline Tensor small_integers(const Dims& shape, const Dims& strides) {
  const detail::Range offsets = detail::offset_range({DType::f32, shape, strides});
  Tensor view = Tensor::full({offsets.size() + 1}, not_a_number).as_strided(shape, strides, 1 - offsets.begin);
  copy_into(view, small_integers(shape));
  return view;
}

/// Small integers whose neighbours along `axis` are over 2^31 elements apart. Only the pages that hold them exist.
inline Tensor far_apart(const Dims& shape, Layout layout, int axis) {
  TensorSpec spec{DType::f32, shape, strides_for(shape, layout)};
  spec.strides[axis] = (std::int64_t{1} << 31) + 4096;
  const auto bytes = static_cast<std::size_t>(detail::offset_range(spec).size()) * sizeof(float);
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  const std::shared_ptr<void> owner(pages, [bytes](void* mapped) { munmap(mapped, bytes); });
  Tensor tensor = Tensor::borrow(pages, spec, {.owner = owner});
  copy_into(tensor, small_integers(shape));
  return tensor;
}

/// Runs the op into `output`, first filled with NaN, and expects exactly what the reference gives.
inline void expect_exact(const Op& op, TensorList inputs, Tensor output = {}) {
  std::vector<detail::Array> arrays;
  for (const Tensor& input : inputs) arrays.push_back(detail::to_array(input));
  const detail::Array expected = detail::run_reference(op, arrays)[0];
  if (!output.defined()) output = Tensor::empty(expected.shape);
  copy_into(output, Tensor::full({}, not_a_number));
  call(op, inputs, {output});
  std::string problem = to_string(op);
  for (const Tensor& input : inputs) problem += ' ' + to_string(input.spec());
  EXPECT_EQ(output.to_vector<double>(), expected.values) << problem << " into " << to_string(output.spec());
}

}  // namespace ranvier::expectations
