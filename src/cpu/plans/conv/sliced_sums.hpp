// How a weight gradient, or any long sum with few results, is shared among threads.
//
// The gradient is cut into blocks, each a sum over all boxes of pixels. If the blocks are too few, the boxes are cut
// into slices too, whose sums are added afterwards. The slices depend on the shapes alone, and so does the order of
// every sum; and there are never more than a fixed number, so that scratch memory does not grow with the batch.
#pragma once

#include <algorithm>

#include "cpu/plans/planner.hpp"

namespace ranvier::detail::cpu {

/// The cache that a block of a weight gradient is cut for. With a smaller L2, as Zen 3 has, reading and transforming
/// the operands again for more blocks costs more than fetching the sums from L3.
inline Index block_cache_floats(const Machine& machine) {
  constexpr Index least_bytes = Index{1280} << 10;
  return std::max(machine.l2_bytes, least_bytes) / Index{sizeof(float)};
}

class SlicedSums {
 public:
  struct Work {
    Index blocks;
    Index block_floats;
    Index boxes;
    /// For one block over all boxes.
    double block_cycles;
    /// If not 0, what `slices_for` gave before the blocks were cut further.
    Index slices = 0;
    /// Whether `add` needs its sums to start as zeros.
    bool clears = true;
  };

  SlicedSums() = default;
  SlicedSums(const Machine& machine, ScratchLayout& scratch, const Work& work);

  /// Into how many slices the boxes are cut. Blocks that are `divisible` can be cut into more tasks instead.
  static Index slices_for(const Work& work, bool divisible = false);

  int workers() const { return shared_ ? machine_->threads() : 1; }

  /// `add` adds some boxes to a block's sums, and `write` takes the finished sums to the output.
  using Add = FunctionRef<void(Index block, Range boxes, float* sums, int worker)>;
  using Write = FunctionRef<void(Index block, const float* sums, int worker)>;
  void run(const Arguments& arguments, Add add, Write write) const;

 private:
  const Machine* machine_ = nullptr;
  Work work_{};
  Index slices_ = 1;
  Index slice_stride_ = 0;
  bool shared_ = false;
  ScratchLayout::Piece<float> sums_;
};

}  // namespace ranvier::detail::cpu
