// The inside of a Program.
#pragma once

#include <array>
#include <map>

#include "base/mutex.hpp"
#include "core/memory.hpp"
#include "graph/schedule.hpp"

namespace ranvier::detail {

class ProgramState {
 public:
  /// The graph has been through its passes. `bodies` are those of its host nodes, by node.
  ProgramState(Ir ir, const Engine& engine, const ScheduleOptions& options,
               std::map<std::size_t, std::vector<Program>> bodies);

  std::vector<Tensor> run(TensorList inputs, TensorList outputs, const RunOptions& options);

  const CompiledGraph& graph() const { return graph_; }
  std::span<const Program> bodies_of(std::size_t node) const;
  ProgramMemory memory_usage() const;
  void release_memory();

 private:
  class Run;

  /// A segment's latest schedules, most recent first. It never grows, and a miss costs only the planning.
  using RecentSchedules = std::array<std::shared_ptr<const Schedule>, 8>;

  std::shared_ptr<const Schedule> schedule_for(std::size_t segment, ScheduleKey key);
  void check_arguments(TensorList inputs, TensorList outputs) const;

  CompiledGraph graph_;
  std::vector<Segment> segments_;
  std::map<std::size_t, std::vector<Program>> bodies_;
  /// The variables, and whether each is written.
  std::vector<std::pair<Tensor, bool>> variables_;

  mutable BriefMutex mutex_;
  std::vector<RecentSchedules> recent_;
  std::vector<Block> idle_arenas_;
  std::size_t runs_ = 0;         // Under way.
  std::size_t arena_bytes_ = 0;  // Those in use too.
};

}  // namespace ranvier::detail
