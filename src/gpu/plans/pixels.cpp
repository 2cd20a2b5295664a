#include "gpu/plans/pixels.hpp"

#include <algorithm>
#include <ranvier/ops/reduce.hpp>

namespace ranvier::detail::gpu {
namespace {

/// CHANNELS in pixels.cl.
constexpr Index channels_per_pixel_thread = 4;
/// A gather up to this long is not worth a second launch.
constexpr Index longest_whole_gather = 64;
/// So that the parts' results are a small share of the traffic.
constexpr Index least_terms_per_part = 16;
/// What an NVIDIA multiprocessor holds at once.
constexpr Index gathering_threads_per_unit = 2048;
/// Threads that are this many elements apart share no sector of memory, and a warp's worth should take one box.
constexpr Index scattered_step = 8;
constexpr Index parts_if_scattered = 32;

bool has_channels_innermost(const Operand& volume) {
  const Dims order = memory_order(volume.spec);
  for (int place = order.size() - 1; place >= 0; --place) {
    if (volume.size(static_cast<int>(order[place])) > 1) return order[place] == 1;
  }
  return false;
}

}  // namespace

PixelWalk::PixelWalk(const Operand& volume) {
  const Dims& shape = volume.shape();
  const Index run = ceil_div(shape[1], channels_per_pixel_thread);
  const bool inner = has_channels_innermost(volume);
  const Index items = shape[0] * run * shape[2] * shape[3] * shape[4];
  sizes_ = {inner ? run : 1, shape[4], shape[3], shape[2], inner ? 1 : run, shape[1], items};
}

Dims parts_of_gather(const Recipe& recipe, const Operand& source, const Operand& result, const Dims& box, Index step) {
  Dims parts{1, 1, 1};
  const Index terms = element_count(box);
  if (terms <= longest_whole_gather) return parts;
  Index wanted = ceil_div(recipe.target().facts.compute_units * gathering_threads_per_unit, PixelWalk(result).items());
  if (step >= scattered_step && !has_channels_innermost(source)) wanted = std::max(wanted, parts_if_scattered);
  wanted = std::min(wanted, terms / least_terms_per_part);
  for (int axis = 2; axis >= 0; --axis) {
    parts[axis] = std::min(box[axis], wanted);
    wanted /= parts[axis];
  }
  return parts;
}

Operand temporary_parts(Recipe& recipe, const Operand& source, const Operand& result, const Dims& parts, DType dtype) {
  Dims shape = result.shape();
  for (int axis = 0; axis < 3; ++axis) shape[2 + axis] *= parts[axis];
  return recipe.temporary(dtype, shape, has_channels_innermost(source) ? Layout::channels_last : Layout::contiguous);
}

void sum_parts(Recipe& recipe, const Operand& partial, const Dims& parts, const Operand& result) {
  const Dims& shape = result.shape();
  const Dims split{shape[0], shape[1], shape[2], parts[0], shape[3], parts[1], shape[4], parts[2]};
  recipe.call(Sum{.axes = {3, 5, 7}, .output_dtype = result.dtype()}, {recipe.reshaped(partial, split)}, {result});
}

}  // namespace ranvier::detail::gpu
