// The transforms of Winograd's F(m×m, 3×3), on vectors of channels.
//
// With d a patch of (m + 2)² inputs and g the taps, the m² outputs are Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A. Summed over channels,
// the element-wise product is (m + 2)² matrix products, one for each point. The weight gradient is the same identity
// read backwards: Gᵀ[Σ (A dy Aᵀ) ⊙ (Bᵀ d B)]G.
#pragma once

#include "cpu/kernels/tile.hpp"

namespace ranvier::detail::cpu {

struct WinogradKernels {
  /// From a square of pixels, given row by row, to the points, which lie `point_stride` apart. It writes whole vectors,
  /// with zeros after the last channel.
  using ToPoints = void (*)(const float* const* pixels, Index channels, float* points, Index point_stride);
  /// The way back. Pixel i goes to `to + offsets[i]`, unless that is `no_offset`.
  using FromPoints = void (*)(const float* points, Index point_stride, Index channels, float* to, const Index* offsets,
                              const Finish& finish);

  ToPoints input;
  ToPoints weight;
  FromPoints output;
  ToPoints grad_output;
  FromPoints grad_weight;
};

/// `outputs` is m, which is 2 or 4.
const WinogradKernels& winograd_kernels(Isa isa, int outputs);

}  // namespace ranvier::detail::cpu
