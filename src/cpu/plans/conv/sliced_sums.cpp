#include "cpu/plans/conv/sliced_sums.hpp"

#include <algorithm>

#include "cpu/kernels/tile.hpp"
#include "cpu/plans/grid.hpp"
#include "cpu/plans/worker_buffers.hpp"

namespace ranvier::detail::cpu {
namespace {

constexpr Index wanted_tasks = 64;
constexpr Index most_slices_apart = 8;
constexpr double slice_cycles = 1000;
/// The share of the time that slices may cost. A lone block pays more, since otherwise one core does it all.
constexpr double slice_budget = 0.03;
constexpr double lone_slice_budget = 0.5;

/// A slice's sums leave the cache and are read once more. Clearing them is a pass that no arithmetic hides.
double traffic_cycles(const SlicedSums::Work& work) {
  return (work.clears ? 3 : 1.5) * fetch_cycles * static_cast<double>(work.block_floats);
}

}  // namespace

Index SlicedSums::slices_for(const Work& work, bool divisible) {
  const double each = slice_cycles + traffic_cycles(work);
  Index slices = 1;
  while (work.blocks * slices < wanted_tasks && 2 * slices <= work.boxes) {
    const bool uneven = !divisible && slices == 1 && work.blocks % 2 == 1 && work.blocks < 8;
    if (2 * static_cast<double>(slices) * each > (uneven ? lone_slice_budget : slice_budget) * work.block_cycles) break;
    slices *= 2;
  }
  return slices;
}

SlicedSums::SlicedSums(const Machine& machine, ScratchLayout& scratch, const Work& work)
    : machine_(&machine), work_(work), slices_(work.slices > 0 ? work.slices : slices_for(work)) {
  work_.block_floats = round_up(work.block_floats, line_floats);
  shared_ = worth_sharing(static_cast<double>(work.blocks) * (work.block_cycles + traffic_cycles(work)));
  slice_stride_ = checked_multiply(work.blocks, work_.block_floats);
  // Of more slices, two that are neighbours are seldom summed at the same time.
  if (shared_ && slices_ <= most_slices_apart) slice_stride_ += gap_after(slice_stride_);
  sums_ = slices_ == 1 ? add_worker_buffers(scratch, work_.block_floats, workers())
                       : scratch.add(checked_multiply(slices_, slice_stride_));
}

void SlicedSums::run(const Arguments& arguments, Add add, Write write) const {
  run_tasks(*machine_, slices_ * work_.blocks, shared_, [&](Index task, int worker) {
    const Index block = task % work_.blocks;
    const Index slice = task / work_.blocks;
    float* sums = slices_ == 1 ? sums_.in(arguments, worker)
                               : sums_.in(arguments) + slice * slice_stride_ + block * work_.block_floats;
    if (work_.clears) std::fill_n(sums, work_.block_floats, 0.0F);
    add(block, even_part(work_.boxes, slices_, slice), sums, worker);
    if (slices_ == 1) write(block, sums, worker);
  });
  if (slices_ == 1) return;

  constexpr Index part_floats = 16384;
  const Index floats = work_.blocks * work_.block_floats;
  const Index lines = floats / line_floats;
  const Index parts = std::clamp<Index>(floats * slices_ / part_floats, 1, lines);
  run_tasks(*machine_, parts, shared_, [&](Index part, int /*worker*/) {
    const Range range = even_part(lines, parts, part);
    float* sums = sums_.in(arguments) + range.begin * line_floats;
    tile_kernels(machine_->isa).sum_parts(sums, slice_stride_, slices_, sums, range.size() * line_floats);
  });
  run_tasks(*machine_, work_.blocks, shared_ && worth_sharing(fetch_cycles * static_cast<double>(floats)),
            [&](Index block, int worker) { write(block, sums_.in(arguments) + block * work_.block_floats, worker); });
}

}  // namespace ranvier::detail::cpu
