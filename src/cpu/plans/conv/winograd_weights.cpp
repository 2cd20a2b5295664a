#include "cpu/plans/conv/winograd_weights.hpp"

#include <algorithm>

namespace ranvier::detail::cpu {

WinogradWeights::WinogradWeights(const WinogradTiles& tiles, const Contraction& contraction, Index groups,
                                 Index channels, Index stage_windows)
    : groups_(groups),
      channels_(channels),
      panels_(contraction.panel_count()),
      phases_(tiles.phases()),
      windows_(tiles.windows()),
      stage_windows_(stage_windows),
      phase_points_(static_cast<std::size_t>(phases_)) {
  const Index stages = ceil_div(windows_, stage_windows);
  terms_.reserve(static_cast<std::size_t>(stages * phases_ * tiles.points()));
  segment_windows_.reserve(static_cast<std::size_t>(tiles.products().most));
  std::vector<PointSet> runs;
  for (Index stage = 0; stage < stages; ++stage) {
    const Range windows = windows_of(stage);
    Index floats = 0;
    for (Index phase = 0; phase < phases_; ++phase) {
      runs.clear();
      for (Index window = windows.begin; window < windows.end; ++window)
        runs.push_back(tiles.run(phase, window).points);
      PointSet& seen = phase_points_[static_cast<std::size_t>(phase)];
      for (Index point = 0; point < tiles.points(); ++point) {
        const Index first = std::ssize(segment_windows_);
        for (Index i = 0; i < windows.size(); ++i) {
          if (runs[static_cast<std::size_t>(i)].has(point)) segment_windows_.push_back(i);
        }
        const Range segments{first, std::ssize(segment_windows_)};
        if (segments.empty()) continue;
        terms_.push_back({point, floats, segments, seen.has(point)});
        floats += point_stride(segments.size() * channels * contraction.panel_width());
      }
      for (const PointSet& run : runs) seen.bits |= run.bits;
      term_starts_.push_back(terms_.size());
    }
    stage_starts_.push_back(stage_starts_.back() + floats);
  }
}

Index WinogradWeights::panel_offset(Index group, Index stage, Index panel) const {
  const Index* start = stage_starts_.data() + stage;
  return (group * stage_starts_.back() + start[0]) * panels_ + panel * (start[1] - start[0]);
}

std::span<const WinogradWeights::Term> WinogradWeights::terms(Index stage, Index phase) const {
  const std::size_t* start = term_starts_.data() + stage * phases_ + phase;
  return std::span(terms_).subspan(start[0], start[1] - start[0]);
}

void WinogradWeights::pack(const Machine& machine, const WinogradTiles& tiles, const Contraction& contraction,
                           const Filter& filter, AnyFloats weights, float* packed) const {
  // Input channels at a time, whose taps fit on the stack.
  const Index step = tiles.slots() <= 9 ? 16 : 8;
  constexpr Index most_floats = 16 * most_tile_vectors * line_floats;
  alignas(cache_line_bytes) static constexpr std::array<float, most_floats> zeros{};
  const Index steps = ceil_div(channels_, step);
  const bool shared = worth_sharing(fetch_cycles * static_cast<double>(floats()));
  run_tasks(machine, groups_ * panels_ * steps, shared, [&](Index task, int /*worker*/) {
    const Range inputs = block_of(channels_, step, task % steps);
    const Index panel = task / steps % panels_;
    const Index group = task / steps / panels_;
    const Range columns = contraction.columns_of({panel, panel + 1});
    const Index width = contraction.width_of(panel);
    const Index tap_floats = inputs.size() * width;
    alignas(cache_line_bytes) std::array<float, 9 * most_floats> taps;
    contraction.clear_padding(tiles.slots() * inputs.size(), panel, taps.data());

    for (Index index = 0; index < phases_ * windows_; ++index) {
      const Index phase = index / windows_;
      const Index window = index % windows_;
      const WinogradTiles::Run run = tiles.run(phase, window);
      if (run.points.bits == 0) continue;
      const WinogradTiles::Taps found = tiles.taps_of(run, filter);
      found.filter.staged(found.counts, inputs.size(), columns.size(), tap_floats, width)
          .copy_in(weights + found.filter.offset(group, columns.begin, inputs.begin), taps.data(),
                   transpose_kernels(machine.isa));
      std::array<const float*, most_tile_taps> slots;
      for (std::size_t slot = 0; slot < slots.size(); ++slot)
        slots[slot] = found.in_slot[slot] == no_offset ? zeros.data() : taps.data() + found.in_slot[slot] * tap_floats;

      PerPoint places;
      places.fill(no_offset);
      for (const Term& term : terms(window / stage_windows_, phase)) {
        if (!run.points.has(term.point)) continue;
        const Index* first = segment_windows_.data() + term.segments.begin;
        const Index segment = std::find(first, first + term.segments.size(), window % stage_windows_) - first;
        places[static_cast<std::size_t>(term.point)] = term.offset + (segment * channels_ + inputs.begin) * width;
      }
      float* const to = packed + panel_offset(group, window / stage_windows_, panel);
      tiles.kernels().weight(slots.data(), 0, tap_floats, to, places.data());
      for (const Index place : places) {
        if (contraction.paired() && place != no_offset) contraction.seal(1, inputs.size(), to + place);
      }
    }
  });
}

}  // namespace ranvier::detail::cpu
