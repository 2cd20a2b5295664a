// Pooling of contiguous channels-first planes, with a row's windows in the lanes of a vector. It needs masked loads.
#pragma once

#include "base/math.hpp"
#include "cpu/runtime/isa.hpp"
#include "ops/pool.hpp"

namespace ranvier::detail::cpu {

/// The same rows of windows of adjacent planes, which are all their rows unless there is one plane. Nothing is dilated.
/// Images are given by their first plane; what has a value per window, by the first row's, and without gaps.
struct PooledPlanes {
  PoolAxis down;
  /// 2 or 3 taps at a stride of 2, or 3 at a stride of 1.
  PoolAxis across;
  Index planes;
  Range rows;
  bool counts_padding;
  bool numbers_taps;
  /// How many floats further on the images are fetched into L2, or 0.
  Index lookahead;
};

/// All are null on targets that lack them.
struct PoolPlaneKernels {
  /// Either result may be null. Winners are as in pool.hpp.
  void (*max)(const PooledPlanes& windows, const float* input, float* output, float* winners);
  void (*average)(const PooledPlanes& windows, const float* input, float* output);
  /// For 2 or 3 taps at a stride of 2 along both axes, and winners that count taps. It writes the inputs from where row
  /// `first_own` of the windows starts to where the next after these would, or to the end.
  void (*max_backward)(const PooledPlanes& windows, Index first_own, const float* gradients, const float* winners,
                       float* grad_input);
};

const PoolPlaneKernels& pool_planes_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
