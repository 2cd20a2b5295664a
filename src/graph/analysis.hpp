// What is needed, what is used how often, and what is written, in a graph that does not change meanwhile.
#pragma once

#include <utility>
#include <vector>

#include "graph/ir.hpp"

namespace ranvier::detail {

enum class Need : char {
  none,
  /// An open size comes from it, so its shape rule runs, but not its kernel.
  shape,
  data,
};

class Analysis {
 public:
  explicit Analysis(const Ir& ir);

  const Ir& ir() const { return ir_; }
  Need need(std::size_t node) const { return needs_[node]; }
  /// How often its elements are read by nodes whose data is needed, or as outputs.
  int uses(ValueId value) const { return uses_[static_cast<std::size_t>(value)]; }
  /// Whether some op writes its memory in place, so that it matters when it is read, and that it is not a copy.
  bool changes(ValueId value) const { return changes_[static_cast<std::size_t>(value)]; }
  /// Whether a node between these two writes its memory. If none does, it may as well be read at either.
  bool changes_between(ValueId value, const Node& first, const Node& last) const;
  /// Whether it comes from a reshape or a change of layout after which a write could tell a view from a copy.
  bool shows_copy(ValueId value) const { return shows_copy_[static_cast<std::size_t>(value)]; }
  /// Whether its strides may decide which of the two that is, so that they must be those of the traced function.
  bool pins_layout(ValueId value) const { return pins_layout_[static_cast<std::size_t>(value)]; }
  /// Whether none of its inputs or outputs changes and its layouts are free, so that it may be moved, merged or
  /// replaced.
  bool is_pure(const Node& node) const;

 private:
  void find_needs();
  void find_changes();
  void find_writes();
  void find_pinned_layouts();
  ValueId root_of(ValueId value) const { return roots_[static_cast<std::size_t>(value)]; }

  const Ir& ir_;
  std::vector<Need> needs_;
  std::vector<int> uses_;
  std::vector<bool> changes_;
  /// For each value, the one whose memory it views, or itself.
  std::vector<ValueId> roots_;
  /// Each node that writes, with the root of what it writes, in order.
  std::vector<std::pair<const Node*, ValueId>> writes_;
  std::vector<bool> shows_copy_;
  std::vector<bool> pins_layout_;
};

/// Whether it changes any input in place.
bool writes_any(const Node& node);

}  // namespace ranvier::detail
