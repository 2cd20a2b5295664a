// Memory of f32, bf16 or f16, whose type is a run-time value. Arithmetic is in f32 whichever it is.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ranvier/dtype.hpp>

#include "base/math.hpp"

namespace ranvier::detail::cpu {

/// The bits of a narrow float.
enum class Bf16 : std::uint16_t {};
enum class F16 : std::uint16_t {};

constexpr bool is_narrow_float(DType dtype) { return dtype == DType::bf16 || dtype == DType::f16; }

/// A pointer that knows its type, and counts in elements. Whether it may be written through is up to its user.
class AnyFloats {
 public:
  AnyFloats() = default;
  AnyFloats(const void* data, DType dtype)
      : data_(static_cast<std::byte*>(const_cast<void*>(data))), dtype_(is_narrow_float(dtype) ? dtype : DType::f32) {}
  AnyFloats(const float* data) : AnyFloats(data, DType::f32) {}

  DType dtype() const { return dtype_; }
  bool narrow() const { return dtype_ != DType::f32; }
  Index element_bytes() const { return narrow() ? 2 : 4; }
  template <class T = float>
  T* as() const {
    return reinterpret_cast<T*>(data_);
  }

  explicit operator bool() const { return data_ != nullptr; }
  AnyFloats& operator+=(Index elements) {
    data_ += elements * element_bytes();
    return *this;
  }
  friend AnyFloats operator+(AnyFloats pointer, Index elements) { return pointer += elements; }
  friend AnyFloats operator-(AnyFloats pointer, Index elements) { return pointer += -elements; }
  friend bool operator==(const AnyFloats&, const AnyFloats&) = default;

 private:
  std::byte* data_ = nullptr;
  DType dtype_ = DType::f32;
};

/// Element (r, c) is at `data[r * row_stride + c * column_stride]`.
template <class T>
struct Strided {
  T* data;
  Index row_stride;
  Index column_stride;
};

/// The same for floats of any type.
struct AnyMatrix {
  AnyMatrix() = default;
  AnyMatrix(AnyFloats first, Index rows_apart, Index columns_apart)
      : data(first), row_stride(rows_apart), column_stride(columns_apart) {}
  template <class Float>
  AnyMatrix(const Strided<Float>& matrix) : AnyMatrix(matrix.data, matrix.row_stride, matrix.column_stride) {}

  /// The matrix that starts at this element.
  AnyMatrix from(Index row, Index column) const {
    return {data + (row * row_stride + column * column_stride), row_stride, column_stride};
  }
  template <class T = float>
  Strided<T> as() const {
    return {data.as<T>(), row_stride, column_stride};
  }

  AnyFloats data;
  Index row_stride = 0;
  Index column_stride = 0;
};

}  // namespace ranvier::detail::cpu
