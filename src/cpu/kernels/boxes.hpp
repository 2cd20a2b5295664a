// Copying a box of elements of any width, or adding a box of floats. The kernels are those of transpose.cpp.
#pragma once

#include <array>

#include "base/math.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// A size, and the stride of each side.
struct CopyAxis {
  Index size = 1;
  Index from = 0;
  Index to = 0;
};

/// The first two axes are a matrix, as for `copy_matrix`, and the others repeat it. No size is 0.
using CopyBox = std::array<CopyAxis, 4>;

struct BoxKernels {
  using Kernel = void (*)(const void* from, void* to, const CopyBox& box);
  /// For elements of 1, 2, 4 and 8 bytes.
  std::array<Kernel, 4> copy;
  /// to += from, for f32. A stride of 0 in `to` sums along that axis.
  Kernel add;
};

const BoxKernels& box_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
