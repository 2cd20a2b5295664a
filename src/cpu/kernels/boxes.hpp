// Copying a box of elements of any width, or adding a box of floats. The kernels are those of transpose.cpp.
#pragma once

#include <array>
#include <span>

#include "base/math.hpp"
#include "cpu/kernels/any_floats.hpp"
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

/// Some columns of a matrix, which are contiguous in their source or repeat one element of it.
struct RowPart {
  const void* from;
  Index row_stride;
  Index size;
  bool repeats;
};

struct BoxKernels {
  using Kernel = void (*)(const void* from, void* to, const CopyBox& box);
  /// For elements of 1, 2, 4 and 8 bytes.
  std::array<Kernel, 4> copy;
  /// to += from. A stride of 0 in `to` sums along that axis.
  void (*add)(AnyFloats from, float* to, const CopyBox& box);

  // These write around the caches, as `ArrayKernels::stream` does. They are null for some targets and widths.

  /// Does nothing and returns false, unless the box is a transposition whose results are whole cache lines.
  using StreamedKernel = bool (*)(const void* from, void* to, const CopyBox& box);
  std::array<StreamedKernel, 4> stream_transposed;
  /// Repeats one element, at any alignment.
  using Fill = void (*)(const void* element, void* to, Index count);
  std::array<Fill, 4> stream_filled;
  /// Writes a contiguous matrix of 32-bit elements, at any alignment, each of whose rows is these parts in turn.
  void (*stream_joined)(std::span<const RowPart> parts, Index rows, void* to);
};

const BoxKernels& box_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
