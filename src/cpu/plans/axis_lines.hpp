// For ops that work along one axis of a tensor: the lines that run along it.
#pragma once

#include <array>

#include "core/plan.hpp"
#include "cpu/plans/axes.hpp"

namespace ranvier::detail::cpu {

/// The operands are the first input, then the outputs.
struct AxisLines {
  /// With the input's size.
  Axis along{};
  /// The innermost of the other axes, and the rest.
  Axis across{};
  Axes outer;

  AxisLines(const Problem& problem, Index given_axis) {
    const int axis = checked_axis(given_axis, problem.inputs[0].rank());
    std::array<TensorSpec, 3> specs{problem.inputs[0], problem.outputs[0], problem.outputs.back()};
    along.size = specs[0].shape[axis];
    for (std::size_t i = 0; i < specs.size(); ++i) {
      along.strides[i] = specs[i].strides[axis];
      specs[i].shape[axis] = 1;
    }
    outer = coalesce_axes(std::array<const TensorSpec*, 3>{specs.data(), &specs[1], &specs[2]});
    across = take_axis(outer, 0);
  }

  struct Block {
    Offsets offsets;
    Index lines;
  };
  /// Blocks of up to `size` adjacent lines.
  Index block_count(Index size) const { return ceil_div(across.size, size) * position_count(outer); }
  Block block(Index size, Index number) const {
    const Index inner_blocks = ceil_div(across.size, size);
    const Range range = block_of(across.size, size, number % inner_blocks);
    Offsets offsets = offsets_at(outer, number / inner_blocks);
    advance(offsets, across, range.begin);
    return {offsets, range.size()};
  }
};

}  // namespace ranvier::detail::cpu
