// Products in which one operand has only a few rows, so that the other is used too little to repay packing it.
//
// Both kernels compute out[i·out_stride + j] = Σ over k of few[i·few_stride + k] · many(j, k). They read `many` once,
// where it lies, as several streams at a time, and widen it in registers.
#pragma once

#include "base/math.hpp"
#include "cpu/kernels/any_floats.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

struct ThinProduct {
  const float* few;
  Index few_count;
  Index few_stride;
  AnyFloats many;
  Index many_count;
  /// Of the axis that is not contiguous.
  Index many_stride;
  Index depth;
  /// Each row has room for whole vectors.
  float* out;
  Index out_stride;
};

struct ThinKernels {
  /// For a `many` that is contiguous along k: each result is a dot product.
  void (*along_sum)(const ThinProduct& product);
  /// For one that is contiguous along j: its rows are scaled and added up.
  void (*across_sum)(const ThinProduct& product);
};

const ThinKernels& thin_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
