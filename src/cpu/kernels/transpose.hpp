// Copying a matrix of 32-bit elements, as it is or transposed. Bits are moved, never changed.
#pragma once

#include "base/math.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// Element (r, c) is at `data[r * row_stride + c * column_stride]`.
template <class T>
struct Strided {
  T* data;
  Index row_stride;
  Index column_stride;
};

struct TransposeKernels {
  /// to(r, c) = from(r, c), for any strides; the two do not overlap. It moves whole vectors when each side has a stride
  /// of 1, transposing square blocks in registers if those are on different axes.
  void (*copy_matrix)(Strided<const float> from, Strided<float> to, Index rows, Index columns);
};

const TransposeKernels& transpose_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
