// Running sums and products of f32 values, kept in f64. What is said of sums holds for products too.
#pragma once

#include "base/math.hpp"
#include "cpu/kernels/any_floats.hpp"
#include "cpu/kernels/stores.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// Lines to sum along. The result may be the source itself, or null if only the totals are wanted.
struct ScanMatrix {
  const float* from;
  float* to;
  /// Along the axis that is not contiguous.
  Index from_stride;
  Index to_stride;
  Index lines;
  Index length;
  /// What comes before each line, to which its terms are added.
  double* totals;
  /// Not `streamed` in place.
  StoreMode mode = StoreMode::plain;
};

struct ScanKernels {
  /// Lines are adjacent in memory.
  void (*columns)(const ScanMatrix& matrix);
  /// The terms of a line are, at rising or at falling addresses.
  void (*rows)(const ScanMatrix& matrix);
  void (*falling_rows)(const ScanMatrix& matrix);
  /// One line of narrow floats at rising addresses, and its sums, from `before` on. The caller completes the stores.
  /// It may be null.
  void (*narrow_row)(AnyFloats from, AnyFloats to, Index length, double before, StoreMode mode);
};

const ScanKernels& sum_scan_kernels(Isa isa);
const ScanKernels& product_scan_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
