// A segment at one set of sizes, before its memory is placed: tasks on places in buffers. It is made for every new
// size, so each stage is a single pass that does little beyond planning the ops.
#pragma once

#include <deque>
#include <vector>

#include "core/plan.hpp"
#include "graph/segment.hpp"

namespace ranvier::detail {

using BufferId = std::size_t;
using PlaceId = std::size_t;

struct Buffer {
  enum class Kind {
    temporary,
    /// Comes with the run: an incoming value, or an output that the caller gives.
    given,
    /// Allocated by each run, since it outlives the segment.
    fresh,
    /// `tensor`, or nothing if a task's Constants have it.
    held,
    /// Lies at `offset` in `parent`.
    part,
  };
  Kind kind = Kind::temporary;
  Index bytes = 0;
  BufferId parent = 0;
  /// For a temporary, in the arena.
  Index offset = 0;
  /// For one that is given, its number among those.
  std::size_t slot = 0;
  Tensor tensor{};
  /// Whether anything counts on the strides that it was made with: a view, or a buffer that is part of it.
  bool viewed = false;
  bool read = false;
};

struct Place {
  TensorSpec spec;
  BufferId buffer = 0;
  /// In bytes.
  Index offset = 0;
};

struct Task {
  const Node* node;
  const Op* op;
  std::span<const Op> epilogue;
  Constants* constants;
  /// In `Draft::arguments`: the op's inputs, the epilogue's operands, and the outputs.
  std::size_t first;
  std::size_t own_inputs;
  std::size_t inputs;
  std::size_t outputs;
  std::unique_ptr<Plan> plan{};
  /// Whether it has no plan of its own, but runs within the next task's, which takes its inputs first.
  bool joins_next = false;
};

/// What a schedule depends on.
struct ScheduleKey {
  /// The segment's incoming values. For the last segment, the outputs follow, absent where none is given.
  std::vector<TensorSpec> specs;
  std::vector<Index> lengths;

  friend bool operator==(const ScheduleKey&, const ScheduleKey&) = default;
};

struct Draft {
  /// Runs the shape rules and takes the views. Errors name the node.
  Draft(const CompiledGraph& graph, const Segment& segment, const ScheduleKey& key);

  /// Place 0 is absent.
  std::vector<Place> places;
  std::vector<Buffer> buffers;
  std::vector<Task> tasks;
  std::vector<PlaceId> arguments;
  /// The outgoing values, or for the last segment the graph's outputs.
  std::vector<PlaceId> results;
  std::vector<Index> outgoing_lengths;
  /// Ops whose open options have been filled in.
  std::deque<Op> ops;

  std::span<const PlaceId> inputs_of(const Task& task) const { return {arguments.data() + task.first, task.inputs}; }
  std::span<const PlaceId> outputs_of(const Task& task) const {
    return {arguments.data() + task.first + task.inputs, task.outputs};
  }
  SpecList specs_of(std::span<const PlaceId> list) const;
  /// The same place, in a buffer that is not part of another.
  Place rooted(PlaceId place) const;
  BufferId root_of(PlaceId place) const;
  /// Whether a task uses the elements of this argument, and not only its shape.
  bool touches(const Task& task, std::size_t argument) const;
};

/// What a task's Problem refers to.
class TaskProblem {
 public:
  TaskProblem(const Draft& draft, const Task& task);
  Problem get() const { return {*task_.op, inputs_, outputs_, steps_, false, task_.constants}; }

 private:
  const Task& task_;
  SpecList inputs_;
  SpecList outputs_;
  SmallVector<EpilogueStep, 8> steps_;
};

/// Joins depthwise and pointwise layers, and plans them, where the engine runs them faster tile by tile together.
void fuse_depthwise(Draft& draft, Device& device);

/// Gives each temporary its offset in an arena, after `reserved` bytes, and returns the arena's size. The tasks have
/// their plans. With `reuse`, those that are never needed at once share memory, and ops work in place where they may.
Index place_in_arena(Draft& draft, Index reserved, bool reuse);

/// Calls `body`, and puts the node's label, if it has one, before the message of any Error.
void naming_node(const Node* node, FunctionRef<void()> body);

}  // namespace ranvier::detail
