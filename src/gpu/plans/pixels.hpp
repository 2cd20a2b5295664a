// What pooling and resampling share: the walk of pixels.cl, and the cutting of long gathers into parts.
#pragma once

#include "gpu/plans/recipe.hpp"

namespace ranvier::detail::gpu {

/// [N,C,...] as [N,C,D,H,W], which the functions below take.
inline Operand as_volume(const Operand& images) { return images.padded(5, 2); }

/// A kernel's way through a tensor, in the order of its memory.
class PixelWalk {
 public:
  explicit PixelWalk(const Operand& volume);

  Index items() const { return sizes_.back(); }
  Grid grid() const { return Grid::covering(items()); }
  const Dims& sizes() const { return sizes_; }

 private:
  Dims sizes_;
};

/// How many threads are to share each result along each spatial axis, if it is gathered from a box of size `box`, and
/// the boxes of a row are `step` apart. More than one are needed to fill the device, or to read neighbouring elements.
Dims parts_of_gather(const Recipe& recipe, const Operand& source, const Operand& result, const Dims& box, Index step);
/// A temporary for the parts of each pixel of `result`, side by side, in the layout of `source`.
Operand temporary_parts(Recipe& recipe, const Operand& source, const Operand& result, const Dims& parts, DType dtype);
void sum_parts(Recipe& recipe, const Operand& partial, const Dims& parts, const Operand& result);

}  // namespace ranvier::detail::gpu
