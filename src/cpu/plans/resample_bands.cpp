#include "cpu/plans/resample_bands.hpp"

#include <algorithm>
#include <limits>
#include <ranges>

namespace ranvier::detail::cpu {

ResampleBands::ResampleBands(const ResampleAxis& axis, bool backward, ScratchLayout& scratch)
    : axis_(axis), backward_(backward) {
  width_ = backward ? extent(1) : axis.support();
  bands_ = scratch.add<SourceBand>(results());
  weights_ = scratch.add(checked_multiply(results(), width_));
}

void ResampleBands::add_lane_tables(Index step, Index lanes, ScratchLayout& scratch) {
  step_ = step;
  lanes_ = lanes;
  const Index floats = round_up(results() * step, lanes);
  lane_bands_ = scratch.add<LaneBand>(floats / lanes);
  lane_offsets_ = scratch.add<std::int32_t>(floats);
  lane_weights_ = scratch.add(checked_multiply(floats, width_));
}

Index ResampleBands::extent(Index count) const {
  if (axis_.step == 0) return backward_ ? sources() : std::min(sources(), axis_.support());
  const auto support = static_cast<double>(axis_.support());
  const auto steps = static_cast<double>(count - 1);
  const double reach =
      backward_ ? (steps + support) * axis_.unit / axis_.step : steps * axis_.step / axis_.unit + support;
  // One more for each end, where a place may round either way.
  return static_cast<Index>(std::min(reach + 2, static_cast<double>(sources())));
}

void ResampleBands::fill(Index number, const Arguments& arguments) const {
  const Range range = block_of(results(), chunk, number);
  if (backward_) {
    fill_backward(range, bands_.in(arguments), weights_.in(arguments));
  } else {
    fill_forward(range, bands_.in(arguments), weights_.in(arguments));
  }
  if (lanes_ > 0) fill_lanes(range, arguments);
}

void ResampleBands::fill_forward(Range range, SourceBand* bands, float* weights) const {
  for (Index i = range.begin; i < range.end; ++i) {
    const ResampleTaps taps = axis_.taps(i);
    bands[i] = {taps.first, taps.count, taps.reach};
    for (Index k = 0; k < taps.count; ++k) weights[i * width_ + k] = static_cast<float>(taps.weights[k]);
  }
}

void ResampleBands::fill_backward(Range range, SourceBand* bands, float* weights) const {
  std::fill(bands + range.begin, bands + range.end, SourceBand{});
  std::fill(weights + range.begin * width_, weights + range.end * width_, 0.0F);
  const auto falls_short = [&](Index output) { return axis_.taps(output).reach.end <= range.begin; };
  const Index start =
      range.begin == 0 ? 0 : *std::ranges::partition_point(std::views::iota(Index{0}, axis_.output), falls_short);
  for (Index output = start; output < axis_.output; ++output) {
    const ResampleTaps taps = axis_.taps(output);
    if (taps.reach.begin >= range.end) break;
    for (Index i = std::max(taps.reach.begin, range.begin); i < std::min(taps.reach.end, range.end); ++i) {
      SourceBand& band = bands[i];
      band.hull = {band.hull.empty() ? output : band.hull.begin, output + 1};
      if (i < taps.first || i >= taps.first + taps.count) continue;
      if (band.count == 0) band.first = output;
      band.count = output + 1 - band.first;
      weights[i * width_ + band.count - 1] = static_cast<float>(taps.weights[i - taps.first]);
    }
  }
  for (Index i = range.begin, end = start; i < range.end; end = bands[i++].hull.end) {
    if (bands[i].hull.empty()) bands[i].hull = {end, end};
  }
}

void ResampleBands::fill_lanes(Range range, const Arguments& arguments) const {
  const SourceBand* bands = bands_.in(arguments);
  const float* weights = weights_.in(arguments);
  for (Index first = range.begin * step_; first < range.end * step_; first += lanes_) {
    const Index count = std::min(lanes_, range.end * step_ - first);
    const auto for_each_lane = [&](const auto& visit) {
      for (Index lane = 0, result = first / step_, within = first % step_; lane < count; ++lane) {
        if (bands[result].count > 0) visit(lane, result, bands[result].first * step_ + within);
        if (++within < step_) continue;
        within = 0;
        ++result;
      }
    };
    Index least = std::numeric_limits<Index>::max();
    Index most = 0;
    Index taps = 0;
    for_each_lane([&](Index /*lane*/, Index result, Index offset) {
      least = std::min(least, offset);
      most = std::max(most, offset);
      taps = std::max(taps, bands[result].count);
    });
    least = std::min(least, most);
    lane_bands_.in(arguments)[first / lanes_] = {least, taps, (most - least) / lanes_ + 1};

    std::int32_t* offsets = lane_offsets_.in(arguments) + first;
    float* lane_weights = lane_weights_.in(arguments) + first * width_;
    std::fill_n(offsets, lanes_, 0);
    std::fill_n(lane_weights, taps * lanes_, 0.0F);
    for_each_lane([&](Index lane, Index result, Index offset) {
      offsets[lane] = static_cast<std::int32_t>(offset - least);
      for (Index k = 0; k < bands[result].count; ++k) lane_weights[k * lanes_ + lane] = weights[result * width_ + k];
    });
  }
}

RunBlend ResampleBands::run_blend(Range range, Index origin, const Arguments& arguments) const {
  return {.bands = bands_.in(arguments) + range.begin,
          .weights = weights_.in(arguments) + range.begin * width_,
          .width = width_,
          .interpolates = interpolates(),
          .results = range.size(),
          .origin = origin};
}

LaneBlend ResampleBands::lane_blend(Range range, Index origin, const Arguments& arguments) const {
  const Index first = range.begin * step_;
  return {.bands = lane_bands_.in(arguments) + first / lanes_,
          .offsets = lane_offsets_.in(arguments) + first,
          .weights = lane_weights_.in(arguments) + first * width_,
          .width = width_,
          .results = range.size() * step_,
          .origin = origin * step_,
          .step = step_};
}

}  // namespace ranvier::detail::cpu
