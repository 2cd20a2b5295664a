// A segment at one set of sizes, ready to run: a list of plans, and where their arguments lie.
#pragma once

#include <vector>

#include "graph/draft.hpp"

namespace ranvier::detail {

/// It is immutable, so several threads may run it, each with an arena of its own.
class Schedule {
 public:
  Schedule(const CompiledGraph& graph, const Segment& segment, ScheduleKey key);

  const ScheduleKey& key() const { return key_; }
  Index arena_bytes() const { return arena_bytes_; }
  const std::vector<Index>& outgoing_lengths() const { return draft_.outgoing_lengths; }

  /// `given` are the tensors of the key. Returns the outgoing values, or the graph's outputs.
  std::vector<Tensor> run(TensorList given, std::byte* arena, const RunOptions& options) const;

 private:
  /// So many bytes from one of a run's bases, which are nothing, the arena, the given tensors and the fresh ones.
  struct Address {
    std::size_t base;
    Index offset;
  };

  void plan(Task& task);
  Address address_of(PlaceId place) const;
  /// Of one plan, which the last of these has.
  void report(std::span<const Task> tasks, double seconds, const RunOptions& options) const;

  const CompiledGraph& graph_;
  ScheduleKey key_;
  Draft draft_;
  Index arena_bytes_ = 0;
  std::vector<BufferId> fresh_;
  /// Beside `draft_.arguments`.
  std::vector<Address> addresses_;
};

/// Throws if the caller wants to stop.
void check_cancelled(const RunOptions& options);

/// Such as "conv(padding=[1]), add, relu".
std::string describe_call(const Op& op, std::span<const Op> epilogue);

}  // namespace ranvier::detail
