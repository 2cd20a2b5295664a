#include "cpu/plans/staging.hpp"

#include <cstdlib>
#include <utility>

namespace ranvier::detail::cpu {
namespace {

/// About two microseconds of work, which is what it costs to involve another core.
constexpr Index least_task_floats = 8192;
/// With its results and their staged copies, a tile of this size fills half of a small L2.
constexpr Index most_tile_floats = 32768;
/// Even an empty tile takes as long as this many floats.
constexpr Index tile_overhead_floats = 256;
constexpr Index cores_to_feed = 64;

}  // namespace

void StagedBox::add_axis(Index size, Index tensor_stride, Index tile_stride) {
  if (size == 1) return;
  const int last = rank_ - 1;
  if (rank_ > 0 && tensor_strides_[last] == size * tensor_stride && tile_strides_[last] == size * tile_stride) {
    size *= sizes_[--rank_];
  }
  sizes_[rank_] = size;
  tensor_strides_[rank_] = tensor_stride;
  tile_strides_[rank_++] = tile_stride;
}

void StagedBox::copy_in(AnyFloats tensor, AnyFloats tile, const TransposeKernels& kernels) const {
  copy(tensor, tensor_strides_, tile, tile_strides_, kernels);
}

void StagedBox::copy_out(AnyFloats tile, AnyFloats tensor, const TransposeKernels& kernels) const {
  copy(tile, tile_strides_, tensor, tensor_strides_, kernels);
}

void StagedBox::copy(AnyFloats from, const Strides& from_strides, AnyFloats to, const Strides& to_strides,
                     const TransposeKernels& kernels) const {
  // The matrices to copy are spanned by the densest axis of each side. An axis past the rank has size 1.
  Strides sizes = sizes_;
  std::fill(sizes.begin() + rank_, sizes.end(), 1);
  const auto densest = [&](const Strides& strides, int except) {
    int best = -1;
    for (int axis = 0; axis < rank_; ++axis) {
      if (axis != except && (best < 0 || std::abs(strides[axis]) < std::abs(strides[best]))) best = axis;
    }
    return best < 0 ? rank_ : best;
  };
  const int column_axis = densest(to_strides, -1);
  const int row_axis = densest(from_strides, column_axis);
  const Index columns = std::exchange(sizes[column_axis], 1);
  const Index rows = std::exchange(sizes[row_axis], 1);

  Index matrices = rows > 0 && columns > 0 ? 1 : 0;
  for (const Index size : sizes) matrices *= size;
  Strides index{};
  for (Index matrix = 0, from_offset = 0, to_offset = 0; matrix < matrices; ++matrix) {
    kernels.copy_matrix({from + from_offset, from_strides[row_axis], from_strides[column_axis]},
                        {to + to_offset, to_strides[row_axis], to_strides[column_axis]}, rows, columns);
    for (int axis = rank_ - 1; axis >= 0; --axis) {
      const Index step = index[axis] + 1 < sizes[axis] ? 1 : -index[axis];
      index[axis] += step;
      from_offset += step * from_strides[axis];
      to_offset += step * to_strides[axis];
      if (step == 1) break;
    }
  }
}

TileTasks::TileTasks(Index tiles, Index tile_floats, const Machine& machine, Index least_tiles)
    : tiles_(tiles), threads_(machine.threads()) {
  const Index worth_a_task = ceil_div(least_task_floats, std::max(tile_floats, tile_overhead_floats));
  count_ = std::max<Index>(tiles / std::max(worth_a_task, least_tiles), 1);
}

Index floats_per_tile(Index total) { return std::clamp(total / cores_to_feed, least_task_floats, most_tile_floats); }

}  // namespace ranvier::detail::cpu
