// An image as the tiles of Winograd's method. Only height and width are transformed: taps in depth count as channels.
#pragma once

#include "cpu/kernels/winograd.hpp"
#include "cpu/plans/conv/image.hpp"

namespace ranvier::detail::cpu {

class WinogradTiles {
 public:
  static constexpr int most_points = 36;

  /// Why the method does not apply, or null.
  static const char* obstacle(const ConvGeometry& geometry, ConvAlgorithm algorithm);
  /// For tiles of `outputs` × `outputs`.
  WinogradTiles(const Machine& machine, const ConvGeometry& geometry, int outputs);

  const WinogradKernels& kernels() const { return *kernels_; }
  Index outputs() const { return outputs_; }
  Index points() const { return (outputs_ + 2) * (outputs_ + 2); }
  std::string name() const { return outputs_ == 4 ? "winograd F(4,3)" : "winograd F(2,3)"; }
  /// The number of tiles along each axis.
  const PerAxis& counts() const { return counts_; }
  /// Cycles to take one channel of one tile to or from its points.
  double transform_cycles() const;

  /// The pixels that a box of tiles writes and reads, and the most that so many tiles can. Under a dilation, a tile's
  /// pixels are that far apart and tiles interleave, so the pixels of a box are not all its own.
  Box outputs_of(const Box& tiles) const;
  Box inputs_of(const Box& tiles) const;
  PerAxis most_outputs(const PerAxis& tiles) const;
  PerAxis most_inputs(const PerAxis& tiles) const;

  /// Calls `visit(number, tile)` for each tile of a box.
  template <class Visit>
  static void for_each(const Box& tiles, const Visit& visit) {
    Index number = 0;
    for (Index n = tiles[0].begin; n < tiles[0].end; ++n) {
      for (Index d = tiles[1].begin; d < tiles[1].end; ++d) {
        for (Index h = tiles[2].begin; h < tiles[2].end; ++h) {
          for (Index w = tiles[3].begin; w < tiles[3].end; ++w) visit(number++, PerAxis{n, d, h, w});
        }
      }
    }
  }

  /// A tile's inputs under one tap in depth, in `pixels`, which starts at `region`. Those in the padding are `zeros`.
  void find_inputs(const PerAxis& tile, Index depth_tap, const Pixels& pixels, const Box& region, const float* zeros,
                   const float** found) const;
  /// The offsets of a tile's outputs from the start of `region`.
  void find_outputs(const PerAxis& tile, const PerAxis& strides, const Box& region, Index* offsets) const;

 private:
  Index first_output(int axis, Index tile) const {
    const Index dilation = geometry_.axes[axis].dilation;
    return dilation == 1 ? tile * outputs_ : tile / dilation * dilation * outputs_ + tile % dilation;
  }

  const WinogradKernels* kernels_;
  ConvGeometry geometry_;
  Index outputs_;
  Index lanes_;
  PerAxis counts_;
};

/// A row of floats for each point, spaced so that the rows fall into different sets of L1.
inline Index point_stride(Index floats) { return (ceil_div(floats, line_floats) | 1) * line_floats; }

}  // namespace ranvier::detail::cpu
