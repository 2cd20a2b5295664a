// How independent results, in rows and columns, are dealt into tasks. Cutting the columns makes each task read its
// rows' operand again, and cutting the rows its columns', so the cut is the one with the least estimated time on this
// pool.
#pragma once

#include "base/function_ref.hpp"
#include "base/math.hpp"
#include "cpu/runtime/machine.hpp"

namespace ranvier::detail::cpu {

/// Cycles to bring one float into a core from beyond L2, at about ten bytes a cycle.
constexpr double fetch_cycles = 0.4;

/// How rows are really cut when blocks of at most some size are asked for.
struct RowCut {
  Index blocks;
  Index largest;
};

struct GridProblem {
  /// Copies of the whole grid, such as batches or groups.
  Index copies = 1;
  Index rows;
  Index most_rows;
  Index columns;
  Index most_columns;
  FunctionRef<RowCut(Index most_rows)> cut_rows;
  FunctionRef<double(Index rows, Index columns)> task_cycles;
};

struct Grid {
  /// What to give `cut_rows`.
  Index most_rows;
  Index column_parts;
  Index tasks;
  /// The estimated time on one core, and whether it is worth waking others.
  double cycles;
  bool shared;
};

Grid choose_grid(const GridProblem& problem, int threads);

/// Whether work of so many cycles ends sooner on several cores, after the two microseconds or so that it takes to hand
/// it over and to move its data between their caches.
constexpr bool worth_sharing(double cycles) { return cycles > 8000; }

/// Runs a plan's tasks with denormals flushed: on the pool if they are worth sharing, else here, as worker 0.
inline void run_tasks(const Machine& machine, Index tasks, bool shared, ThreadPool::Task task) {
  if (shared) return machine.pool.parallel_for(tasks, task, Denormals::flush);
  const auto all = [&](Index /*only*/, int /*worker*/) {
    for (Index i = 0; i < tasks; ++i) task(i, 0);
  };
  machine.pool.parallel_for(1, all, Denormals::flush);
}

}  // namespace ranvier::detail::cpu
