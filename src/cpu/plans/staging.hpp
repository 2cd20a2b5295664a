// For plans whose kernels want f32 in one layout: a tile of any other tensor is staged, which is copied through
// scratch memory while it is in cache.
#pragma once

#include <algorithm>
#include <array>

#include "cpu/kernels/transpose.hpp"
#include "cpu/plans/planner.hpp"

namespace ranvier::detail::cpu {

/// A box of elements that has a place both in a tensor and in a tile.
class StagedBox {
 public:
  /// Axes that follow each other in memory on both sides are merged if they are added from outer to inner.
  void add_axis(Index size, Index tensor_stride, Index tile_stride);

  void copy_in(AnyFloats tensor, AnyFloats tile, const TransposeKernels& kernels) const;
  void copy_out(AnyFloats tile, AnyFloats tensor, const TransposeKernels& kernels) const;

 private:
  using Strides = std::array<Index, max_rank + 1>;
  void copy(AnyFloats from, const Strides& from_strides, AnyFloats to, const Strides& to_strides,
            const TransposeKernels& kernels) const;

  int rank_ = 0;
  Strides sizes_{};
  Strides tensor_strides_{};
  Strides tile_strides_{};
};

/// Tiles dealt into tasks, by their size alone.
class TileTasks {
 public:
  TileTasks() = default;
  /// `tile_floats` is what one tile reads. A task takes at least `least_tiles`, and enough to be worth handing over.
  TileTasks(Index tiles, Index tile_floats, const Machine& machine, Index least_tiles = 1);

  Index count() const { return count_; }
  Range tiles_of(Index task) const { return even_part(tiles_, count_, task); }
  /// How many copies of a tile's scratch are needed, and which of them a task uses.
  int slots() const { return static_cast<int>(std::min<Index>(count_, threads_)); }
  int slot_of(Index task, int worker) const { return count_ <= threads_ ? static_cast<int>(task) : worker; }

 private:
  Index tiles_ = 0;
  Index count_ = 0;
  int threads_ = 1;
};

/// How many floats a tile should read, out of `total`: enough tiles for 64 cores, each small enough for L2.
Index floats_per_tile(Index total);

}  // namespace ranvier::detail::cpu
