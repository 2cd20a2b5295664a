// The transforms of Winograd's method, on vectors of channels.
//
// Along one axis, F(m,r) gives m outputs of r taps g from m + r − 1 inputs d as Aᵀ[(G g) ⊙ (Bᵀ d)], with one product
// for each of m + r − 1 points. A tile does that down its columns and along its rows. Summed over channels, the
// element-wise product is a matrix product for each point. The weight gradient is the same identity read backwards:
// Gᵀ[Σ (A dy) ⊙ (Bᵀ d)].
//
// An axis's first point is 0 and its last ∞. G g is zero at 0 if the first tap is, and at ∞ if the last tap is; and
// only the last output needs ∞. So the points on the rim of a tile can often be left out.
#pragma once

#include <span>

#include "cpu/kernels/tile.hpp"

namespace ranvier::detail::cpu {

/// F(outputs, taps). F(1,1) leaves its axis as it is.
struct WinogradForm {
  int outputs = 1;
  int taps = 1;

  constexpr int points() const { return outputs + taps - 1; }
};

constexpr int most_axis_points = 8;
constexpr int most_tile_points = 36;
constexpr int most_tile_taps = 16;

/// Pixels and points are listed row by row. Point i lies at `points + places[i]`, in whole vectors with zeros after the
/// last channel. On the rim, its place may be `no_offset`: then it is not written, and reads as zero.
struct WinogradKernels {
  /// Pixel i is read at `pixels[i] + shift`.
  using ToPoints = void (*)(const float* const* pixels, Index shift, Index channels, float* points,
                            const Index* places);
  /// Pixel i goes to `to + offsets[i]`, unless that is `no_offset`.
  using FromPoints = void (*)(const float* points, const Index* places, Index channels, float* to, const Index* offsets,
                              const Finish& finish);

  WinogradForm vertical;
  WinogradForm horizontal;
  ToPoints input;
  ToPoints weight;
  FromPoints output;
  ToPoints grad_output;
  FromPoints grad_weight;
};

/// Every kind of tile that there is, with those that save most first.
std::span<const WinogradKernels> winograd_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
