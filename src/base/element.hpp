// Single elements of any type, for printing, filling and references. Kernels do not use this.
#pragma once

#include <ranvier/dtype.hpp>

#include "base/math.hpp"

namespace ranvier::detail {

inline bool is_floating(DType dtype) {
  return dtype == DType::f32 || dtype == DType::f64 || dtype == DType::f16 || dtype == DType::bf16;
}

double load_element(const void* data, DType dtype, Index offset);
/// Rounds to nearest, ties to even. Integers saturate, and take NaN as 0.
void store_element(void* data, DType dtype, Index offset, double value);

}  // namespace ranvier::detail
