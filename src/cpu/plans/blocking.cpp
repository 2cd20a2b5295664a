#include "cpu/plans/blocking.hpp"

#include <algorithm>

namespace ranvier::detail::cpu {
namespace {

/// Blocks are cut at multiples of this, so that only the last has a partial vector or shares a cache line.
constexpr Index block_multiple = 16;
/// A transposed block is at least this wide, which leaves it 64 rows: both sides then move runs of several cache lines.
constexpr Index transposed_columns = 256;
/// With fewer elements than this, finding a block costs more than working on it.
constexpr Index tiny_block = 64;

/// The axis along which an operand is contiguous although it is not along `columns`, or else `axes.size()`.
std::size_t transposed_axis(const Axes& axes, const Axis& columns) {
  for (std::size_t operand = 1; operand < max_operands; ++operand) {
    if (columns.strides[operand] == 0 || columns.strides[operand] == 1) continue;
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      if (axes[axis].strides[operand] == 1) return axis;
    }
  }
  return axes.size();
}

/// The size of equal blocks, none much longer than `limit`. Their number is even, like that of most machines' cores.
Index block_size(Index total, Index limit) {
  if (total <= limit) return total;
  const Index size = ceil_div(total, round_up(ceil_div(total, limit), 2));
  return size < block_multiple ? size : round_up(size, block_multiple);
}

}  // namespace

Blocking::Blocking(std::span<const TensorSpec* const> operands)
    : outer_(coalesce_axes(operands)), columns_(take_axis(outer_, 0)) {
  std::size_t row_axis = transposed_axis(outer_, columns_);
  const bool transposed = row_axis < outer_.size();
  if (!transposed) row_axis = 0;
  if (!outer_.empty() && columns_.size * outer_[row_axis].size < tiny_block) row_axis = longest_axis(outer_);
  rows_ = take_axis(outer_, row_axis);

  block_columns_ = columns_.size;
  block_rows_ = rows_.size;
  blocks_ = position_count(outer_);
  elements_ = blocks_ * rows_.size * columns_.size;
  if (streaming_tasks(elements_) == 1) return;

  const Index widest =
      transposed ? std::max(transposed_columns, streaming_task_elements / rows_.size) : streaming_task_elements;
  block_columns_ = block_size(columns_.size, widest);
  block_rows_ = block_size(rows_.size, ceil_div(streaming_task_elements, block_columns_));
  column_blocks_ = ceil_div(columns_.size, block_columns_);
  row_blocks_ = ceil_div(rows_.size, block_rows_);
  blocks_ *= row_blocks_ * column_blocks_;
  // Blocks of more than half a task are not grouped, which would make some tasks twice as long as others.
  tasks_ = 2 * streaming_tasks(elements_) > blocks_ ? blocks_ : streaming_tasks(elements_);
}

Blocking::Block Blocking::block(Index index) const {
  const Range columns = block_of(columns_.size, block_columns_, index % column_blocks_);
  index /= column_blocks_;
  const Range rows = block_of(rows_.size, block_rows_, index % row_blocks_);
  Offsets offsets = offsets_at(outer_, index / row_blocks_);
  advance(offsets, rows_, rows.begin);
  advance(offsets, columns_, columns.begin);
  return {offsets, rows.size(), columns.size()};
}

void BlockingList::add(std::size_t id, std::span<const TensorSpec* const> operands) {
  entries_.push_back({id, tasks_, Blocking(operands)});
  tasks_ += entries_.back().blocking.tasks();
  elements_ += entries_.back().blocking.elements();
}

void BlockingList::run(const ThreadPool& pool, Visit visit, Denormals denormals) const {
  const auto visit_block = [&](Index /*task*/, std::size_t id, const Blocking& blocking, const Blocking::Block& block) {
    visit(id, blocking, block);
  };
  run_tasks(pool, visit_block, denormals);
}

void BlockingList::run_tasks(const ThreadPool& pool, TaskVisit visit, Denormals denormals) const {
  if (entries_.empty()) return;
  const Index groups = streaming_tasks(elements_) == 1 ? 1 : tasks_;
  const auto run_group = [&](Index group, int /*worker*/) {
    const Range tasks = groups == 1 ? Range{0, tasks_} : Range{group, group + 1};
    auto entry = std::ranges::upper_bound(entries_, tasks.begin, {}, &Entry::first_task) - 1;
    for (Index task = tasks.begin; task < tasks.end; ++task) {
      if (task == entry->first_task + entry->blocking.tasks()) ++entry;
      entry->blocking.for_each_block(task - entry->first_task, [&](const Blocking::Block& block) {
        visit(task, entry->id, entry->blocking, block);
      });
    }
  };
  pool.parallel_for(groups, run_group, denormals);
}

}  // namespace ranvier::detail::cpu
