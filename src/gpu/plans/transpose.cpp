#include "gpu/plans/transpose.hpp"

#include <cstdlib>

#include "gpu/plans/stream.hpp"
#include "gpu/plans/walk.hpp"

namespace ranvier::detail::gpu {
namespace {

/// A line of 16-bit elements is then a whole 128-byte access.
constexpr Index transposed_side = 64;
/// Along a shorter axis most of a tile's threads would idle, and a plain copy finds its neighbours in the cache.
constexpr Index least_transposed_size = 8;

/// The axis of a walk along which its elements are nearest to each other.
int nearest_axis(const Operand& walk) {
  int nearest = 0;
  for (int axis = 1; axis < walk.rank(); ++axis) {
    const Index stride = std::abs(walk.stride(axis));
    if (walk.size(axis) > 1 && stride != 0 && stride < std::abs(walk.stride(nearest))) nearest = axis;
  }
  return nearest;
}

}  // namespace

bool is_transposition(const Operand& from, const Operand& to) {
  if (bytes_of(from.dtype()) > bytes_of(DType::i32)) return false;
  Operand source = from;
  Operand target = to;
  align_for_walk({&target, &source});
  const int axis = nearest_axis(source);
  return axis != 0 && source.size(0) >= least_transposed_size && source.size(axis) >= least_transposed_size;
}

void add_transposition(Recipe& recipe, const Operand& from, const Operand& to) {
  Operand source = from.bits();
  Operand target = to.bits();
  align_for_walk({&target, &source});
  const int axis = nearest_axis(source);
  source = source.transpose(1, axis);
  target = target.transpose(1, axis);
  Dims tiles = target.shape();
  for (const int tiled : {0, 1}) tiles[tiled] = ceil_div(tiles[tiled], transposed_side);
  const Streaming streaming(recipe, bytes_of(from.dtype()));
  recipe.launch({"transpose.cl", "transpose"}, {element_count(tiles)},
                {streaming.in(source), streaming.out(target), tiles, target.size(0), target.size(1),
                 fixed(transposed_side), shared(transposed_side * (transposed_side + 1), "uint")});
}

}  // namespace ranvier::detail::gpu
