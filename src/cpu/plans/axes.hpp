// The fewest loops that walk several strided operands together.
#pragma once

#include <array>
#include <ranvier/tensor.hpp>
#include <span>

#include "base/small_vector.hpp"
#include "cpu/kernels/rows.hpp"

namespace ranvier::detail::cpu {

/// A number of elements for each operand.
using Offsets = std::array<Index, max_operands>;

struct Axis {
  Index size;
  Offsets strides;
};
using Axes = SmallVector<Axis, max_rank>;

/// What stands in for an axis that is not there.
constexpr Axis unit_axis{1, {1, 1, 1, 1, 1, 1}};

/// The axes of the first operand, from the innermost in its memory outwards, with the others broadcast to it. Axes of
/// size 1 are dropped, and neighbours that every operand steps through evenly become one.
Axes coalesce_axes(std::span<const TensorSpec* const> operands);

/// Removes an axis from the list and returns it, or `unit_axis` if there is no such axis.
Axis take_axis(Axes& axes, std::size_t position);

/// The position of the first of the longest axes.
std::size_t longest_axis(const Axes& axes);

inline Index position_count(const Axes& axes) {
  Index count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

inline void advance(Offsets& offsets, const Axis& axis, Index steps) {
  for (std::size_t i = 0; i < offsets.size(); ++i) offsets[i] += steps * axis.strides[i];
}

/// Where each operand is at a position, counted with the first axis fastest.
inline Offsets offsets_at(const Axes& axes, Index position) {
  Offsets offsets{};
  for (const Axis* axis = axes.begin(); position > 0; position /= axis->size, ++axis) {
    advance(offsets, *axis, position % axis->size);
  }
  return offsets;
}

}  // namespace ranvier::detail::cpu
