// How work that touches each element once is cut into rectangles, and those into tasks.
#pragma once

#include <vector>

#include "cpu/plans/axes.hpp"
#include "cpu/runtime/thread_pool.hpp"

namespace ranvier::detail::cpu {

/// The elements in a task: a few microseconds of work, which is what it takes to pay for handing it to another core.
constexpr Index streaming_task_elements = 16384;

/// One task for work that is not worth sharing, else tasks of about the size above.
constexpr Index streaming_tasks(Index elements) {
  return elements <= 2 * streaming_task_elements ? 1 : elements / streaming_task_elements;
}

/// The columns of a block run along the first operand's innermost axis. Its rows run along another operand's innermost
/// axis if that is a different one, so that a change of layout is a transposition within each block.
class Blocking {
 public:
  /// The first operand has at least one element, and the others broadcast to it.
  explicit Blocking(std::span<const TensorSpec* const> operands);

  struct Block {
    Offsets offsets;
    Index rows;
    Index columns;
  };

  Index elements() const { return elements_; }
  Index tasks() const { return tasks_; }

  template <class Visit>
  void for_each_block(Index task, const Visit& visit) const {
    if (blocks_ == 1) return visit(Block{{}, rows_.size, columns_.size});
    const Range blocks = even_part(blocks_, tasks_, task);
    for (Index i = blocks.begin; i < blocks.end; ++i) visit(block(i));
  }

  /// A block of the operand whose first element is at `data`.
  template <class T>
  Strided<T> locate(const Block& block, std::size_t operand, T* data) const {
    return {data + block.offsets[operand], rows_.strides[operand], columns_.strides[operand]};
  }
  AnyMatrix locate(const Block& block, std::size_t operand, AnyFloats data) const {
    return {data + block.offsets[operand], rows_.strides[operand], columns_.strides[operand]};
  }

 private:
  Block block(Index index) const;

  Axes outer_;
  Axis columns_;
  Axis rows_;
  Index block_columns_;
  Index block_rows_;
  Index column_blocks_ = 1;
  Index row_blocks_ = 1;
  Index elements_;
  Index blocks_;
  Index tasks_ = 1;
};

/// Several tensors' blockings, run as one parallel loop.
class BlockingList {
 public:
  void reserve(std::size_t count) { entries_.reserve(count); }
  /// `id` is what `run` calls it by.
  void add(std::size_t id, std::span<const TensorSpec* const> operands);

  using Visit = FunctionRef<void(std::size_t id, const Blocking& blocking, const Blocking::Block& block)>;
  void run(const ThreadPool& pool, Visit visit, Denormals denormals = Denormals::keep) const;

  /// For sums over all the tensors. The blocks of a task are visited in order by one thread, and which they are depends
  /// on the shapes and strides alone.
  Index tasks() const { return tasks_; }
  using TaskVisit =
      FunctionRef<void(Index task, std::size_t id, const Blocking& blocking, const Blocking::Block& block)>;
  void run_tasks(const ThreadPool& pool, TaskVisit visit, Denormals denormals = Denormals::keep) const;

 private:
  struct Entry {
    std::size_t id;
    Index first_task;
    Blocking blocking;
  };

  std::vector<Entry> entries_;
  Index tasks_ = 0;
  Index elements_ = 0;
};

}  // namespace ranvier::detail::cpu
