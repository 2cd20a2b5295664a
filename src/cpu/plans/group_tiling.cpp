#include "cpu/plans/group_tiling.hpp"

#include <bit>
#include <cstddef>
#include <cstdlib>

namespace ranvier::detail::cpu {
namespace {

/// The widest strip of the kernels that go across groups.
constexpr Index strip_groups = 4 * line_floats;
/// Beyond this length, a strip of groups would not stay in L2 between a kernel's passes.
constexpr Index most_strip_length = 2048;

bool merges(const Dims& strides, int outer, int inner, Index inner_size) {
  return strides[outer] == inner_size * strides[inner];
}

}  // namespace

GroupTiling::GroupTiling(const TensorSpec& input, unsigned axes, std::initializer_list<const Dims*> others,
                         const Machine& machine, Index least_groups)
    : shape_(input.shape) {
  Index groups = 1;
  for (const Index in_order : memory_order(input)) {
    const int axis = static_cast<int>(in_order);
    const Index size = shape_[axis];
    if (size == 1) continue;
    if ((axes >> axis & 1U) != 0) {
      element_axes_.push_back(axis);
      length_ *= size;
      continue;
    }
    groups *= size;
    const int last = group_axes_.size() - 1;
    const auto follows = [&](const Dims* strides) {
      return merges(*strides, static_cast<int>(group_axes_[last]), axis, size);
    };
    if (last >= 0 && follows(&input.strides) && std::all_of(others.begin(), others.end(), follows)) {
      group_axes_[last] = axis;
      group_sizes_[last] *= size;
    } else {
      group_axes_.push_back(axis);
      group_sizes_.push_back(size);
    }
  }
  if (!group_sizes_.empty()) run_ = group_sizes_.back();

  // Lanes go the way that memory does, unless that would leave most of them empty.
  if (length_ < line_floats) {
    across_ = run_ > length_;
  } else {
    const Index element_stride = input.strides[static_cast<int>(element_axes_.back())];
    across_ = run_ >= line_floats / 2 && std::abs(group_stride(input.strides)) < std::abs(element_stride);
  }

  const Index fit = floats_per_tile(groups * length_) / std::max<Index>(length_, 1);
  Index unit = fit >= line_floats ? line_floats : static_cast<Index>(std::bit_floor(static_cast<std::size_t>(fit | 1)));
  if (across_) unit = length_ <= most_strip_length ? strip_groups : line_floats;
  tile_groups_ = std::max<Index>(std::min(std::max(fit / unit * unit, unit), run_), 1);
  const Index tiles = groups == 0 ? 0 : groups / run_ * ceil_div(run_, tile_groups_);
  tasks_ = TileTasks(tiles, tile_groups_ * length_, machine, least_groups / tile_groups_);
}

GroupTile GroupTiling::tile(Index number) const {
  const Index tiles_per_run = ceil_div(run_, tile_groups_);
  const Range groups = block_of(run_, tile_groups_, number % tiles_per_run);
  GroupTile tile{{groups.size(), length_, across_}, Dims::filled(shape_.size(), 0)};
  if (group_axes_.empty()) return tile;
  tile.first[static_cast<int>(group_axes_.back())] = groups.begin;
  number /= tiles_per_run;
  for (int i = group_axes_.size() - 2; i >= 0; --i) {
    tile.first[static_cast<int>(group_axes_[i])] = number % group_sizes_[i];
    number /= group_sizes_[i];
  }
  return tile;
}

GroupOperand::GroupOperand(const GroupTiling& tiling, const TensorSpec& spec, Role role, ScratchLayout& scratch,
                           const Machine& machine, bool typed)
    : tiling_(tiling),
      transpose_(transpose_kernels(machine.isa)),
      strides_(spec.strides),
      dtype_(spec.dtype),
      kernel_dtype_(typed ? dtype_ : DType::f32),
      role_(role) {
  const Dims& strides = spec.strides;
  const Index group_stride = tiling.group_stride(strides);
  Index element_stride = 1;
  bool evenly_spaced = true;
  for (int i = 0, outer = -1; i < tiling.element_axes_.size(); ++i) {
    const int axis = static_cast<int>(tiling.element_axes_[i]);
    if (outer >= 0 && !merges(strides, outer, axis, tiling.shape_[axis])) evenly_spaced = false;
    element_stride = strides[axis];
    outer = axis;
  }

  const bool rows_of_groups = role == Role::per_group || (role == Role::whole && tiling.across_);
  staged_ = (rows_of_groups ? group_stride : element_stride) != 1 || (role != Role::per_group && !evenly_spaced) ||
            kernel_dtype_ != dtype_;
  if (!staged_) {
    row_stride_ = rows_of_groups ? element_stride : group_stride;
    return;
  }
  row_stride_ = rows_of_groups ? tiling.tile_groups_ : tiling.length_;
  const Index groups = role == Role::per_element ? 1 : tiling.tile_groups_;
  const Index length = role == Role::per_group ? 1 : tiling.length_;
  buffer_ =
      scratch.add(in_floats(groups * length + 1, kernel_dtype_), role == Role::per_element ? 1 : tiling.tasks_.slots());
}

StagedBox GroupOperand::staged_box(Index groups) const {
  const bool across = role_ == Role::whole && tiling_.across_;
  const bool along = role_ == Role::whole && !tiling_.across_;
  StagedBox box;
  if (role_ != Role::per_element) box.add_axis(groups, tiling_.group_stride(strides_), along ? row_stride_ : 1);
  if (role_ == Role::per_group) return box;
  Index tile_stride = tiling_.length_ * (across ? row_stride_ : 1);
  for (const Index in_order : tiling_.element_axes_) {
    const int axis = static_cast<int>(in_order);
    tile_stride /= std::max<Index>(tiling_.shape_[axis], 1);
    box.add_axis(tiling_.shape_[axis], strides_[axis], tile_stride);
  }
  return box;
}

GroupRows<AnyFloat> GroupOperand::read(const void* tensor, const GroupTile& tile, const Arguments& arguments,
                                       int slot) const {
  const AnyFloats first = first_of(tensor, tile);
  if (!staged_) return {first, row_stride_};
  const AnyFloats rows(buffer_.in(arguments, slot), kernel_dtype_);
  staged_box(tile.groups.count).copy_in(first, rows, transpose_);
  return {rows, row_stride_};
}

GroupRows<AnyFloat> GroupOperand::target(void* tensor, const GroupTile& tile, const Arguments& arguments,
                                         int slot) const {
  return {staged_ ? AnyFloats(buffer_.in(arguments, slot), kernel_dtype_) : first_of(tensor, tile), row_stride_};
}

void GroupOperand::write_back(GroupRows<AnyFloat> rows, void* tensor, const GroupTile& tile) const {
  if (staged_) staged_box(tile.groups.count).copy_out(rows.data, first_of(tensor, tile), transpose_);
}

}  // namespace ranvier::detail::cpu
