#include "graph/segment.hpp"

#include <algorithm>

namespace ranvier::detail {
namespace {

template <class T>
void keep_distinct(std::vector<T>& list) {
  std::ranges::sort(list);
  list.erase(std::unique(list.begin(), list.end()), list.end());
}

}  // namespace

std::vector<Segment> cut_into_segments(const Analysis& graph) {
  const Ir& ir = graph.ir();
  std::vector<Segment> segments{{.begin = ir.input_ports.size()}};
  std::vector<Segment*> segment_of(ir.nodes.size());
  for (std::size_t n = segments[0].begin; n < ir.nodes.size(); ++n) {
    if (!ir.nodes[n].as<Host>() || graph.need(n) == Need::none) continue;
    segments.back().end = n;
    segments.push_back({.begin = n + 1});
  }
  segments.back().end = ir.nodes.size();
  segments.back().last = true;
  for (Segment& segment : segments) {
    for (std::size_t n = segment.begin; n < segment.end; ++n) segment_of[n] = &segment;
  }

  // A user of null is a host node.
  std::vector<Segment*> last_user(ir.values.size());
  const auto use = [&](ValueId value, Segment* user, Segment& current) {
    if (value == no_value || ir.producer(value).as<Constant>()) return;
    Segment* maker = segment_of[static_cast<std::size_t>(ir.value(value).node)];
    if (maker && maker == user) return;
    if (maker) maker->outgoing.push_back(value);
    if (user) user->incoming.push_back(value);
    last_user[static_cast<std::size_t>(value)] = &current;
  };
  for (Segment& segment : segments) {
    for (std::size_t n = segment.begin; n < segment.end; ++n) {
      if (graph.need(n) == Need::none) continue;
      for (const ValueId input : ir.nodes[n].inputs) use(input, &segment, segment);
      ir.nodes[n].for_each_token([&](Index size) {
        ir.sizes.for_each_length(size, [&](Index length) {
          Segment* maker =
              segment_of[static_cast<std::size_t>(ir.value(static_cast<ValueId>(ir.sizes[length].a)).node)];
          if (maker == &segment) return;
          if (maker) maker->outgoing_lengths.push_back(length);
          segment.incoming_lengths.push_back(length);
        });
      });
    }
    for (const ValueId value : segment.last ? ir.outputs : ir.nodes[segment.end].inputs) {
      use(value, segment.last ? &segment : nullptr, segment);
    }
  }
  for (std::size_t value = 0; value < last_user.size(); ++value) {
    if (last_user[value]) last_user[value]->expiring.push_back(static_cast<ValueId>(value));
  }
  for (Segment& segment : segments) {
    keep_distinct(segment.incoming);
    keep_distinct(segment.outgoing);
    keep_distinct(segment.incoming_lengths);
    keep_distinct(segment.outgoing_lengths);
  }
  return segments;
}

}  // namespace ranvier::detail
