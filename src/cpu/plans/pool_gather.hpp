// The gradient of pooling where windows overlap. Each input sums what its windows send it and is written once, so
// nothing is cleared first and no sum passes through memory.
#pragma once

#include <array>

#include "cpu/plans/pool_tiling.hpp"

namespace ranvier::detail::cpu {

class PoolGather {
 public:
  /// Whether the kernel for quads applies. Winners must then count taps.
  static bool takes_quads(const Pooling& pooling);

  PoolGather() = default;
  PoolGather(const Pooling& pooling, const PoolTiling& tiling, ScratchLayout& scratch, const Machine& machine);

  /// Writes the inputs that the tile owns. An average has no winners. With quads, it returns the largest of them.
  Index run(const PoolTile& tile, const PoolPixels<const float>& gradients, const WinnerPixels& winners,
            const PoolPixels<float>& grad_input, StoreMode mode, const Arguments& arguments, int slot) const;

 private:
  /// Lists the cover of each input that the tile owns along an axis.
  void find_covers(const PoolTile& tile, int i, Cover* covers) const;
  void run_covers(const PoolTile& tile, const PoolPixels<const float>& gradients,
                  const PoolPixels<const float>& winners, const PoolPixels<float>& grad_input, StoreMode mode,
                  const Arguments& arguments, int slot) const;
  Index run_quads(const PoolTile& tile, const PoolPixels<const float>& gradients, const WinnerPixels& winners,
                  const PoolPixels<float>& grad_input, StoreMode mode) const;

  Pooling pooling_;
  const PoolKernels* kernels_ = nullptr;
  std::array<ScratchLayout::Piece<Cover>, 3> covers_;
  ScratchLayout::Piece<CoveredRow::Source> sources_;
};

}  // namespace ranvier::detail::cpu
