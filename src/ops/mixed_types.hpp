// The types of a product's operands: f32, bf16 and f16 go together, and f64 only with itself.
#pragma once

#include "base/element.hpp"
#include "ops/definition.hpp"

namespace ranvier::detail {

/// Passes if `dtype` is none.
inline void require_mixable(std::string_view name, DType dtype, std::string_view first_name, DType first) {
  if (dtype == DType::none || (is_floating(dtype) && (dtype == DType::f64) == (first == DType::f64))) return;
  fail(ErrorCode::invalid_type, "{} is {}, but since {} is {} it must be {}", name, dtype, first_name, first,
       first == DType::f64 ? "f64" : "f32, bf16 or f16");
}

/// Checks the two factors, the bias and the option `output_dtype`, and returns the result's type.
inline DType product_dtype(std::string_view first_name, const TensorSpec& first, std::string_view second_name,
                           const TensorSpec& second, const TensorSpec& bias, DType output_dtype) {
  require_floating(first_name, first);
  require_mixable(second_name, second.dtype, first_name, first.dtype);
  require_mixable("bias", bias.dtype, first_name, first.dtype);
  require_mixable("output_dtype", output_dtype, first_name, first.dtype);
  return output_dtype == DType::none ? first.dtype : output_dtype;
}

}  // namespace ranvier::detail
