// What the tests of the C interface share: an engine, a stream, and handles that are destroyed when a test ends.
#pragma once

#include <gtest/gtest.h>
#include <ranvier/ranvier.h>

#include <cstdint>
#include <memory>
#include <ranvier/tensor.hpp>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace ranvier::test {

using Sizes = std::vector<std::int64_t>;

inline void ok(rv_status status) {
  if (status != RV_OK) throw std::runtime_error(rv_last_error());
}

inline testing::AssertionResult fails(rv_status status, std::string_view text,
                                      rv_status expected = RV_INVALID_ARGUMENT) {
  const bool matches = status == expected && std::string_view(rv_last_error()).find(text) != std::string_view::npos;
  return testing::AssertionResult(matches) << "status " << status << ": " << rv_last_error();
}

/// The memory of a C handle, for C++ to read.
inline Tensor view_of(const rv_tensor* tensor) {
  rv_dtype dtype = 0;
  std::size_t rank = 0;
  const std::int64_t *shape = nullptr, *strides = nullptr;
  const void* data = nullptr;
  ok(rv_tensor_describe(tensor, &dtype, &rank, &shape, &strides, nullptr));
  ok(rv_tensor_data(tensor, &data));
  const TensorSpec spec{static_cast<DType>(dtype), Dims(std::span(shape, rank)), Dims(std::span(strides, rank))};
  return Tensor::borrow(const_cast<void*>(data), spec, {.read_only = true});
}

class CInterface : public testing::Test {
 protected:
  CInterface() { use_engine(nullptr); }

  /// Destroys the handle when the test ends.
  template <class Handle>
  Handle* keep(Handle* handle, void (*destroy)(Handle*)) {
    kept_.emplace_back(handle, destroy);
    return handle;
  }
  template <class Handle, class Create, class... Arguments>
  Handle* make(void (*destroy)(Handle*), Create create, Arguments... arguments) {
    Handle* handle = nullptr;
    ok(create(arguments..., &handle));
    return keep(handle, destroy);
  }
  void use_engine(const rv_engine_options* options) {
    engine_ = make(rv_engine_destroy, rv_engine_create, "cpu", options);
    stream_ = make(rv_stream_destroy, rv_stream_default, engine_);
  }
  rv_op* op(const char* name) { return make(rv_op_destroy, rv_op_create, name); }
  rv_tensor* borrow(const void* data, const Sizes& shape, std::uint32_t flags = 0, rv_dtype dtype = RV_F32) {
    return make(rv_tensor_destroy, rv_tensor_borrow, engine_, data, dtype, shape.size(), shape.data(), nullptr, flags,
                nullptr, nullptr);
  }
  rv_tensor* borrow(const Tensor& tensor) {
    return borrow(tensor.data(), {tensor.shape().begin(), tensor.shape().end()}, 0,
                  static_cast<rv_dtype>(tensor.dtype()));
  }
  rv_spec* spec(const Sizes& shape) {
    return make(rv_spec_destroy, rv_spec_create, RV_F32, shape.size(), shape.data(), nullptr);
  }
  rv_primitive* primitive(const rv_op* of, const rv_primitive_options* options = nullptr) {
    return make(rv_primitive_destroy, rv_primitive_create, engine_, of, options);
  }

  rv_engine* engine_ = nullptr;
  rv_stream* stream_ = nullptr;
  std::vector<std::shared_ptr<void>> kept_;
};

}  // namespace ranvier::test
