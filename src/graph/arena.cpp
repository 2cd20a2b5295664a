// The memory planner. Taking the lowest gap that fits, in the order of the tasks, keeps a chain of layers within the
// few buffers that the cache already holds.
#include <algorithm>
#include <limits>
#include <optional>
#include <ranvier/ops/indexing.hpp>

#include "core/access.hpp"
#include "graph/draft.hpp"

namespace ranvier::detail {
namespace {

constexpr std::size_t never = std::numeric_limits<std::size_t>::max();

/// The first and the last task that touch a buffer.
struct Life {
  std::size_t first = never;
  std::size_t last = 0;
};

std::vector<Life> find_lives(const Draft& draft) {
  std::vector<Life> lives(draft.buffers.size());
  for (std::size_t t = 0; t < draft.tasks.size(); ++t) {
    const Task& task = draft.tasks[t];
    std::size_t runs_at = t;
    while (draft.tasks[runs_at].joins_next) ++runs_at;
    for (std::size_t i = 0; i < task.inputs + task.outputs; ++i) {
      if (!draft.touches(task, i)) continue;
      Life& life = lives[draft.root_of(draft.arguments[task.first + i])];
      life = {std::min(life.first, t), runs_at};
    }
  }
  return lives;
}

/// A temporary that the task's first output could overwrite, since nothing reads it afterwards.
std::optional<BufferId> spent_input(const Draft& draft, const std::vector<Life>& lives, std::size_t t) {
  const Task& task = draft.tasks[t];
  const Place& output = draft.places[draft.outputs_of(task)[0]];
  const Index bytes = draft.buffers[output.buffer].bytes;
  if (bytes != element_count(output.spec.shape) * bytes_of(output.spec.dtype)) return std::nullopt;
  const std::span<const PlaceId> inputs = draft.inputs_of(task);
  const auto may_be_output = [&](std::size_t i) {
    const Place input = draft.rooted(inputs[i]);
    if (input.spec != output.spec || input.offset != 0) return false;
    if (i >= task.own_inputs) return task.plan->reads_before_writing(i);
    return i < 32 && (record_of(*task.op).traits.in_place_inputs >> i & 1U) != 0;
  };
  for (const PlaceId input : inputs) {
    const BufferId old = draft.root_of(input);
    bool fits = draft.buffers[old].kind == Buffer::Kind::temporary && draft.buffers[old].bytes == bytes &&
                lives[old].last == t && lives[old].first < t;
    for (std::size_t j = 0; fits && j < inputs.size(); ++j) fits = draft.root_of(inputs[j]) != old || may_be_output(j);
    if (fits) return old;
  }
  return std::nullopt;
}

/// Puts the task's first output where a spent input lies.
void work_in_place(Draft& draft, std::vector<Life>& lives, std::size_t t) {
  const Task& task = draft.tasks[t];
  if (task.outputs == 0) return;
  const BufferId made = draft.places[draft.outputs_of(task)[0]].buffer;
  if (draft.buffers[made].kind != Buffer::Kind::temporary || lives[made].first != t) return;
  if (const std::optional<BufferId> old = spent_input(draft, lives, t)) {
    draft.buffers[made].kind = Buffer::Kind::part;
    draft.buffers[made].parent = *old;
    lives[*old].last = lives[made].last;
  }
}

/// An op that adds to a few places of a tensor would first copy it, so one that becomes an output is made there.
void scatter_in_output(Draft& draft, const std::vector<Life>& lives, std::size_t t) {
  const Task& task = draft.tasks[t];
  if (!is<IndexAdd>(*task.op) && !is<ScatterAdd>(*task.op)) return;
  const PlaceId output = draft.outputs_of(task)[0];
  const BufferId made = draft.places[output].buffer;
  if (draft.buffers[made].kind != Buffer::Kind::part ||
      draft.buffers[draft.root_of(output)].kind == Buffer::Kind::temporary) {
    return;
  }
  if (const std::optional<BufferId> old = spent_input(draft, lives, t)) {
    draft.buffers[*old].kind = Buffer::Kind::part;
    draft.buffers[*old].parent = made;
  }
}

}  // namespace

Index place_in_arena(Draft& draft, Index reserved, bool reuse) {
  std::vector<Life> lives = find_lives(draft);
  for (std::size_t t = draft.tasks.size(); reuse && t-- > 0;) scatter_in_output(draft, lives, t);
  std::vector<BufferId> live;  // In the order of their offsets.
  const auto end_of = [&](BufferId id) {
    return round_up(checked_add(draft.buffers[id].offset, draft.buffers[id].bytes), cache_line_bytes);
  };
  reserved = round_up(reserved, cache_line_bytes);
  Index total = reserved;
  for (std::size_t t = 0; t < draft.tasks.size(); ++t) {
    if (reuse) {
      work_in_place(draft, lives, t);
      std::erase_if(live, [&](BufferId id) { return lives[id].last < t; });
    }
    for (const PlaceId output : draft.outputs_of(draft.tasks[t])) {
      const BufferId id = draft.root_of(output);
      Buffer& buffer = draft.buffers[id];
      if (buffer.kind != Buffer::Kind::temporary || lives[id].first != t || std::ranges::count(live, id) != 0) continue;
      buffer.offset = reserved;
      auto next = live.begin();
      for (; next != live.end() && draft.buffers[*next].offset < end_of(id); ++next) buffer.offset = end_of(*next);
      live.insert(next, id);
      total = std::max(total, end_of(id));
    }
  }
  return total;
}

}  // namespace ranvier::detail
