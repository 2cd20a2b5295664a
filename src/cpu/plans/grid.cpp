#include "cpu/plans/grid.hpp"

#include <algorithm>
#include <limits>

namespace ranvier::detail::cpu {
namespace {

/// What it costs to take a task and find its data.
constexpr double task_overhead_cycles = 250;

/// Cores never run at quite the same speed, so the last one is expected to end this share of a task late.
constexpr double lateness = 0.2;

}  // namespace

Grid choose_grid(const GridProblem& problem, int threads) {
  Grid best{};
  double best_time = std::numeric_limits<double>::infinity();
  const Index least_blocks = ceil_div(problem.rows, problem.most_rows);
  const auto consider = [&](Index blocks, Index parts) {
    const Index most_rows = ceil_div(problem.rows, blocks);
    const RowCut cut = problem.cut_rows(most_rows);
    const Index tasks = problem.copies * cut.blocks * parts;
    const double each = problem.task_cycles(cut.largest, ceil_div(problem.columns, parts)) + task_overhead_cycles;
    const double time = (static_cast<double>(ceil_div(tasks, threads)) + lateness) * each;
    if (time >= best_time) return;
    best_time = time;
    best = {most_rows, parts, tasks, each * static_cast<double>(tasks), true};
  };

  const Index least_parts = ceil_div(problem.columns, problem.most_columns);
  consider(least_blocks, least_parts);
  best.shared = threads > 1 && worth_sharing(best.cycles);
  if (!best.shared || best.tasks >= 16 * Index{threads}) return best;

  for (Index parts = least_parts;; parts = std::min(2 * parts, problem.columns)) {
    for (Index per_thread = 1; per_thread <= 8; per_thread *= 2) {
      const Index tasks = round_up(problem.copies * parts * least_blocks, threads) * per_thread;
      consider(std::min(ceil_div(tasks, problem.copies * parts), problem.rows), parts);
    }
    if (parts == problem.columns || parts >= 8 * Index{threads}) return best;
  }
}

}  // namespace ranvier::detail::cpu
