// How an op that normalises over some axes of a tensor is cut into tiles of whole groups, for any axes and strides.
//
// A group is the elements that differ only along those axes. They are taken in the order in which they lie in the op's
// main input. The other axes are merged where every tensor allows it, and a tile is a run along the innermost.
#pragma once

#include "cpu/kernels/groups.hpp"
#include "cpu/plans/staging.hpp"

namespace ranvier::detail::cpu {

struct GroupTile {
  Groups groups;
  /// The index of the tile's first element. Merged axes are counted on their innermost, so it may pass that one's size.
  Dims first;
};

class GroupTiling {
 public:
  /// `axes` has a bit for each normalised axis of `input`. `others` are the strides, with the same rank, of all other
  /// tensors that differ from group to group. A task takes about `least_groups` or more.
  GroupTiling(const TensorSpec& input, unsigned axes, std::initializer_list<const Dims*> others, const Machine& machine,
              Index least_groups = 1);

  Index length() const { return length_; }
  Index tile_groups() const { return tile_groups_; }
  bool across() const { return across_; }
  const TileTasks& tasks() const { return tasks_; }
  GroupTile tile(Index number) const;
  /// The distance between the groups of a tile, in a tensor with these strides.
  Index group_stride(const Dims& strides) const {
    return group_axes_.empty() ? 1 : strides[static_cast<int>(group_axes_.back())];
  }

  /// Calls `visit(tile)` for each of a task's tiles.
  template <class Visit>
  void for_each_tile(Index task, const Visit& visit) const {
    const Range tiles = tasks_.tiles_of(task);
    for (Index number = tiles.begin; number < tiles.end; ++number) visit(tile(number));
  }

 private:
  friend class GroupOperand;

  Dims shape_;
  /// From outer to inner, without axes of size 1.
  Dims element_axes_;
  Dims group_axes_;
  Dims group_sizes_;
  Index length_ = 1;
  /// The groups along the innermost merged axis.
  Index run_ = 1;
  Index tile_groups_ = 1;
  bool across_ = false;
  TileTasks tasks_;
};

/// One tensor of such an op. Its tiles are used where they lie if they have the kernels' layout and type, else they are
/// staged. It refers to its tiling, which must stay where it is.
class GroupOperand {
 public:
  enum class Role {
    /// Has the input's shape.
    whole,
    /// One value for each group, such as a mean; a tile of it is one row.
    per_group,
    /// One value for each element of a group, such as a weight; it is one row, whatever the tile, and has one slot.
    per_element,
  };

  /// The tensor's strides have the input's rank. Kernels take its own type if they are `typed`, and else f32.
  GroupOperand(const GroupTiling& tiling, const TensorSpec& spec, Role role, ScratchLayout& scratch,
               const Machine& machine, bool typed = false);

  bool staged() const { return staged_; }
  DType kernel_dtype() const { return kernel_dtype_; }
  GroupRows<AnyFloat> read(const void* tensor, const GroupTile& tile, const Arguments& arguments, int slot) const;
  /// Where to compute a tile, which `write_back` then delivers.
  GroupRows<AnyFloat> target(void* tensor, const GroupTile& tile, const Arguments& arguments, int slot) const;
  void write_back(GroupRows<AnyFloat> rows, void* tensor, const GroupTile& tile) const;

 private:
  AnyFloats first_of(const void* tensor, const GroupTile& tile) const {
    return AnyFloats(tensor, dtype_) + offset_of(tile.first, strides_);
  }
  StagedBox staged_box(Index groups) const;

  const GroupTiling& tiling_;
  const TransposeKernels& transpose_;
  Dims strides_;
  DType dtype_;
  DType kernel_dtype_;
  Role role_;
  bool staged_ = false;
  /// In the rows that kernels see.
  Index row_stride_ = 0;
  ScratchLayout::Piece<float> buffer_;
};

}  // namespace ranvier::detail::cpu
