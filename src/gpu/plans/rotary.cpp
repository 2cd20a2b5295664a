// Rotary position embeddings, and their gradient, which is the opposite turn.
#include <algorithm>
#include <ranvier/ops/attention.hpp>

#include "gpu/plans/stream.hpp"
#include "gpu/plans/walk.hpp"

namespace ranvier::detail::gpu {
namespace {

Declined add_rotation(Recipe& recipe, const Call& call, const RotaryEmbedding& options, double direction) {
  const Operand& x = call.inputs[0];
  const Operand& y = call.outputs[0];
  const Operand& cosines = call.inputs[1];
  const Operand& sines = call.inputs[2];
  const Operand& positions = call.inputs[3];
  const Index pairs = cosines.size(-1);
  if (2 * pairs < x.size(3)) recipe.copy(x.slice(3, 2 * pairs, x.size(3)), y.slice(3, 2 * pairs, x.size(3)));
  if (pairs == 0) return accepted;

  // Each operand is seen as [batch,heads,tokens,pairs], and walked with the pairs innermost.
  const Dims shape{x.size(0), x.size(1), x.size(2), pairs};
  Dims order{3};
  for (const Index axis : innermost_first(y.select(3, 0))) order.push_back(axis);
  const auto firsts = [&](const Operand& features) {
    Dims strides = features.strides();
    strides[3] *= options.interleaved ? 2 : 1;
    return features.as_strided(shape, strides).permute(order);
  };
  const auto angles = [&](const Operand& table) {
    const Operand rows = positions.defined() ? table.as_strided(pairs, table.stride(1)) : table;
    return rows.padded(3).unsqueeze(1).broadcast_to(shape).permute(order);
  };
  const Operand tokens = positions.padded(2).unsqueeze(1).unsqueeze(3).broadcast_to(shape).permute(order);
  const Index apart = options.interleaved ? 1 : pairs;

  const Streaming streaming(recipe,
                            std::max({bytes_of(x.dtype()), bytes_of(cosines.dtype()), bytes_of(sines.dtype())}));
  const Operand to = firsts(y);
  const Index runs = streaming.runs_in_rows(to);
  recipe.launch(streaming.kernel("rotary.cl", "rotate_pairs"), Grid::covering(runs),
                {streaming.in(firsts(x)), streaming.out(to), streaming.in(angles(cosines)), streaming.in(angles(sines)),
                 streaming.in(tokens.padded(max_rank, 4)), to.shape(), runs, apart * x.stride(3), apart * y.stride(3),
                 positions.defined() ? cosines.size(0) : 1, cosines.stride(0), sines.stride(0), direction,
                 fault("one of the positions is {}, but must be at least 0 and below the tables' {} rows")});
  return accepted;
}

Declined plan_rotary(Recipe& recipe, const Call& call) {
  return add_rotation(recipe, call, call.options<RotaryEmbedding>(), 1);
}

Declined plan_rotary_backward(Recipe& recipe, const Call& call) {
  return add_rotation(recipe, call, call.options<RotaryEmbeddingBackward>().forward, -1);
}

}  // namespace

std::span<const Planner> rotary_planners() {
  static constexpr Planner planners[] = {{"rotary_embedding", "pairs", plan_rotary},
                                         {"rotary_embedding_backward", "pairs", plan_rotary_backward}};
  return planners;
}

}  // namespace ranvier::detail::gpu
