// A compiled graph, cut at its host nodes. Within a segment every shape follows from the shapes that come in.
#pragma once

#include <memory>
#include <vector>

#include "core/constants.hpp"
#include "graph/analysis.hpp"

namespace ranvier::detail {

/// What applies to each set of sizes: three passes, and the layout of new outputs.
struct ScheduleOptions {
  bool avoid_copies = true;
  bool fuse_depthwise = true;
  bool reuse_memory = true;
  bool contiguous_outputs = true;
};

/// What all of a program's segments share. A constant that only `constants` hold has no tensor left in `ir`, and the
/// spec of every constant has its strides.
struct CompiledGraph {
  CompiledGraph(Ir graph, Engine for_engine, const ScheduleOptions& schedule_options);

  Engine engine;
  ScheduleOptions options;
  Ir ir;
  Analysis analysis;
  /// For each node; null where it has none.
  std::vector<std::shared_ptr<Constants>> constants;

  std::size_t constant_bytes() const;
};

struct Segment {
  /// The node at `end` is a host node, unless this is the last segment, which also writes the graph's outputs.
  std::size_t begin = 0;
  std::size_t end = 0;
  bool last = false;
  /// Values of earlier nodes other than constants, and those of its own that later nodes need.
  std::vector<ValueId> incoming;
  std::vector<ValueId> outgoing;
  /// The same for the tokens of lengths.
  std::vector<Index> incoming_lengths;
  std::vector<Index> outgoing_lengths;
  /// The values that nothing needs after the host node.
  std::vector<ValueId> expiring;
};

std::vector<Segment> cut_into_segments(const Analysis& graph);

}  // namespace ranvier::detail
