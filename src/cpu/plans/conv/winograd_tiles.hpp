// A convolution as the tiles of Winograd's method. Only height and width are transformed, so each tap in depth is a
// window of its own.
#pragma once

#include <cstdint>
#include <optional>

#include "cpu/plans/conv/correlation.hpp"
#include "cpu/plans/conv/winograd_axis.hpp"

namespace ranvier::detail::cpu {

/// What it takes to start one point's product.
constexpr double product_start_cycles = 150;

/// A number for each point of a tile, or for each of its pixels.
using PerPoint = std::array<Index, most_tile_points>;

/// Narrow pixels pass through f32 in L1 on their way to or from a transform, a tile and so many channels at a time.
constexpr Index passing_channels = Index{most_tile_vectors} * line_floats;

/// Some of a tile's points, a bit for each.
struct PointSet {
  std::uint64_t bits = 0;

  bool has(Index point) const { return (bits >> point & 1) != 0; }
  void add(Index point) { bits |= std::uint64_t{1} << point; }
  /// Places for the kernels, `stride` apart.
  PerPoint places(Index stride) const;
};

/// The tiles of a box. Those that lack their last row or column do without the points at ∞, and the order is such that
/// the tiles which need any one point are together.
struct TileList {
  static constexpr Index most = 96;
  using Tile = std::array<WinogradAxis::Tile, pixel_axes>;

  std::array<Tile, most> all;
  Index count = 0;
  std::array<Range, most_tile_points> needing;

  const Tile& operator[](Index number) const { return all[static_cast<std::size_t>(number)]; }
  Range at_point(Index point) const { return needing[static_cast<std::size_t>(point)]; }
};

class WinogradTiles {
 public:
  struct Window {
    std::array<WinogradAxis::Window, pixel_axes> axes;
    PointSet points;
  };
  /// The taps of one window in one phase.
  struct Run {
    std::array<WinogradAxis::Run, pixel_axes> axes;
    PointSet points;
  };

  /// Why the method does not apply, or null.
  static const char* obstacle(const ConvGeometry& geometry, bool transposed, ConvAlgorithm algorithm);
  WinogradTiles(const Machine& machine, const WinogradKernels& kernels, const ConvGeometry& geometry, bool transposed);

  const WinogradKernels& kernels() const { return *kernels_; }
  std::string name() const;
  Index points() const { return Index{kernels_->vertical.points()} * kernels_->horizontal.points(); }
  Index outputs() const { return Index{kernels_->vertical.outputs} * kernels_->horizontal.outputs; }
  Index slots() const { return Index{kernels_->vertical.taps} * kernels_->horizontal.taps; }
  /// The number of tiles along each axis.
  PerAxis counts() const { return per_axis(&WinogradAxis::tiles); }
  Index windows() const { return volume(per_axis(&WinogradAxis::windows)); }
  Index phases() const { return volume(per_axis(&WinogradAxis::phases)); }
  bool interleaved() const { return axes_[2].interleaved() || axes_[3].interleaved(); }
  /// For each pair of channels. The most is also the number of transformed weights.
  const WinogradAxis::Products& products() const { return products_; }
  /// Cycles to take so many channels of one tile to or from its points.
  double transform_cycles(Index channels) const;

  Window window(Index index) const;
  Run run(Index phase, Index window) const;
  /// A run's taps as a small filter of their own, and the number of the one in each slot, or `no_offset`.
  struct Taps {
    Filter filter;
    PerAxis counts;
    std::array<Index, most_tile_taps> in_slot;
  };
  Taps taps_of(const Run& run, const Filter& filter) const;

  /// The pixels that a box of tiles writes and reads, and the most that so many tiles can. If tiles interleave, the
  /// pixels of a box are not all its own.
  Box outputs_of(const Box& tiles) const { return per_axis(&WinogradAxis::outputs_of, tiles); }
  Box inputs_of(const Box& tiles) const { return per_axis(&WinogradAxis::inputs_of, tiles); }
  PerAxis most_outputs(const PerAxis& tiles) const { return per_axis(&WinogradAxis::most_outputs, tiles); }
  PerAxis most_inputs(const PerAxis& tiles) const { return per_axis(&WinogradAxis::most_inputs, tiles); }

  TileList list(const Box& tiles) const;
  /// Transforms the tiles' inputs under one window, to rows that are `pitch` apart. `pixels` starts at `region`, and
  /// `zeros` stands for the padding.
  void transform_inputs(const TileList& list, const Window& window, const AnyPixels& pixels, const Box& region,
                        Index channels, const float* zeros, float* points, Index pitch, const PerPoint& places) const;
  /// Tells `visit` where each tile's outputs in a phase are, from the start of `region`: at `shift + offsets[i]`,
  /// unless the offset is `no_offset`. Tiles that lack nothing have the same offsets, and the others a shift of 0.
  using Visit = FunctionRef<void(Index number, const PerPoint& offsets, Index shift)>;
  void find_outputs(const TileList& list, Index phase, const PerAxis& strides, const Box& region, Visit visit) const;

 private:
  template <class Result, class... Parameters, class... Lists>
  std::array<Result, pixel_axes> per_axis(Result (WinogradAxis::*member)(Parameters...) const,
                                          const Lists&... arguments) const {
    std::array<Result, pixel_axes> results;
    for (std::size_t axis = 0; axis < pixel_axes; ++axis) results[axis] = (axes_[axis].*member)(arguments[axis]...);
    return results;
  }
  void find_inputs(const TileList::Tile& tile, const Window& window, const PerAxis& strides, const Box& region,
                   PerPoint& found) const;
  void find_outputs(const TileList::Tile& tile, const PerAxis& phase, const PerAxis& strides, const Box& region,
                    PerPoint& found) const;
  PointSet points_of(Range depth_slots, Range vertical_slots, Range horizontal_slots) const;

  const WinogradKernels* kernels_;
  std::array<WinogradAxis, pixel_axes> axes_;
  Isa isa_;
  Index lanes_;
  WinogradAxis::Products products_{1, 1};
};

/// The kind of tile for which `cycles` is least, if that is below `limit`. One product of one tile takes at least
/// `product_cycles`. With `one_kind`, only one is weighed, which depends on the weights alone.
std::optional<WinogradTiles> cheapest_tiles(const Machine& machine, const ConvGeometry& geometry, bool transposed,
                                            double limit, double product_cycles,
                                            FunctionRef<double(const WinogradTiles&)> cycles, bool one_kind = false);

/// A row of floats for each point, spaced so that the rows fall into different sets of L1.
inline Index point_stride(Index floats) { return (ceil_div(floats, line_floats) | 1) * line_floats; }

}  // namespace ranvier::detail::cpu
