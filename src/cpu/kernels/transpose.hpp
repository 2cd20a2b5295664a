// Copying a matrix of floats, as it is or transposed. Bits are changed only where the type is.
#pragma once

#include "base/math.hpp"
#include "cpu/kernels/any_floats.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

struct TransposeKernels {
  /// to(r, c) = from(r, c), for any strides and types; the two do not overlap. It moves whole vectors when each side
  /// has a stride of 1, transposing square blocks in registers if those are on different axes.
  void copy_matrix(const AnyMatrix& from, const AnyMatrix& to, Index rows, Index columns) const {
    if (from.data.narrow() || to.data.narrow()) return convert(from, to, rows, columns);
    copy_f32(from.as<const float>(), to.as(), rows, columns);
  }

  void (*copy_f32)(Strided<const float> from, Strided<float> to, Index rows, Index columns);
  void (*convert)(AnyMatrix from, AnyMatrix to, Index rows, Index columns);
};

const TransposeKernels& transpose_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
