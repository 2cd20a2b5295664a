// Offers the engine each run of convolutions that feed only each other, to be planned as one.
#include <algorithm>
#include <array>
#include <ranvier/ops/conv.hpp>

#include "core/device.hpp"
#include "graph/draft.hpp"

namespace ranvier::detail {
namespace {

/// A depthwise layer and a pointwise one on either side.
constexpr std::size_t longest_chain = 3;

std::vector<int> count_touches(const Draft& draft) {
  std::vector<int> touches(draft.buffers.size());
  for (const PlaceId place : draft.arguments) ++touches[draft.root_of(place)];
  return touches;
}

}  // namespace

void fuse_depthwise(Draft& draft, Device& device) {
  const auto is_grouped = [](const Task& task) { return is<Conv>(*task.op) && options_of<Conv>(*task.op).groups > 1; };
  if (std::ranges::none_of(draft.tasks, is_grouped)) return;
  const std::vector<int> touches = count_touches(draft);
  const auto feeds_only_next = [&](std::size_t t) {
    if (t + 1 == draft.tasks.size() || !is<Conv>(*draft.tasks[t].op) || !is<Conv>(*draft.tasks[t + 1].op)) return false;
    const PlaceId result = draft.outputs_of(draft.tasks[t])[0];
    const BufferId buffer = draft.places[result].buffer;
    return draft.inputs_of(draft.tasks[t + 1])[0] == result && touches[buffer] == 2 &&
           draft.buffers[buffer].kind == Buffer::Kind::temporary;
  };

  for (std::size_t first = 0; first < draft.tasks.size(); ++first) {
    std::size_t count = 1;
    while (count < longest_chain && feeds_only_next(first + count - 1)) ++count;
    const std::span<Task> tasks(draft.tasks.data() + first, count);
    if (count == 1 || !(is_grouped(tasks[0]) || is_grouped(tasks[1]))) continue;

    const std::array<TaskProblem, longest_chain> parts{TaskProblem(draft, tasks[0]), TaskProblem(draft, tasks[1]),
                                                       TaskProblem(draft, tasks.back())};
    const std::array<Problem, longest_chain> problems{parts[0].get(), parts[1].get(), parts[2].get()};
    for (; count > 1; --count) {
      tasks[count - 1].plan = device.plan_chain({problems.data(), count});
      if (!tasks[count - 1].plan) continue;
      for (Task& task : tasks.first(count - 1)) {
        task.joins_next = true;
        draft.buffers[draft.places[draft.outputs_of(task)[0]].buffer].kind = Buffer::Kind::held;
      }
      first += count - 1;
      break;
    }
  }
}

}  // namespace ranvier::detail
