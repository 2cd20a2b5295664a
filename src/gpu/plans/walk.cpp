#include "gpu/plans/walk.hpp"

#include <algorithm>

namespace ranvier::detail::gpu {

bool align_for_walk(std::span<Operand* const> operands, int rank) {
  const Dims shape = operands[0]->shape();
  const Dims order = memory_order(operands[0]->spec);
  // Each axis of the walk, and the innermost of the operands' axes that it joins.
  Dims sizes;
  Dims innermost;
  for (int place = order.size() - 1; place >= 0; --place) {
    const auto axis = static_cast<int>(order[place]);
    if (shape[axis] == 1) continue;
    const auto continues = [&](const Operand* operand) {
      return !operand->defined() ||
             operand->strides()[axis] == operand->strides()[static_cast<int>(innermost.back())] * sizes.back();
    };
    if (!sizes.empty() && std::ranges::all_of(operands, continues)) {
      sizes[sizes.size() - 1] *= shape[axis];
    } else {
      sizes.push_back(shape[axis]);
      innermost.push_back(axis);
    }
  }
  if (sizes.size() > rank) return false;
  for (Operand* operand : operands) {
    if (!operand->defined()) continue;
    Dims strides;
    for (const Index axis : innermost) strides.push_back(operand->strides()[static_cast<int>(axis)]);
    *operand = operand->as_strided(sizes, strides).padded(rank, sizes.size());
  }
  return true;
}

Dims innermost_first(const Operand& operand) {
  Dims order = memory_order(operand.spec);
  std::ranges::reverse(order);
  std::ranges::stable_partition(order, [&](Index axis) { return operand.size(static_cast<int>(axis)) != 1; });
  return order;
}

}  // namespace ranvier::detail::gpu
