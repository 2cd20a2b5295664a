// One axis of a resampling, or of its transpose, as tables for the kernels. They lie in scratch memory and are filled
// on each call, so that a plan's size and time do not grow with the problem.
#pragma once

#include <cstdint>

#include "cpu/kernels/resample.hpp"
#include "cpu/plans/planner.hpp"
#include "ops/resample.hpp"

namespace ranvier::detail::cpu {

class ResampleBands {
 public:
  /// The results that one call of `fill` covers: a few microseconds of work, and whole vectors.
  static constexpr Index chunk = 512;

  ResampleBands() = default;
  ResampleBands(const ResampleAxis& axis, bool backward, ScratchLayout& scratch);
  /// Adds tables for results in the lanes of vectors, where each is `step` adjacent floats.
  void add_lane_tables(Index step, Index lanes, ScratchLayout& scratch);

  Index sources() const { return backward_ ? axis_.output : axis_.input; }
  Index results() const { return backward_ ? axis_.input : axis_.output; }
  bool is_identity() const { return axis_.is_identity(); }
  /// As in RunBlend.
  bool interpolates() const { return !backward_ && width_ <= 2; }
  /// Whether some sources lie between the bands.
  bool skips_sources() const { return !backward_ && sources() > results() * axis_.support(); }
  /// The most sources that the hulls of `count` adjacent results span.
  Index extent(Index count) const;

  Index chunks() const { return ceil_div(results(), chunk); }
  void fill(Index number, const Arguments& arguments) const;

  Range sources_of(Range range, const Arguments& arguments) const {
    const SourceBand* bands = bands_.in(arguments);
    return {bands[range.begin].hull.begin, bands[range.end - 1].hull.end};
  }
  /// With the members that the tables decide. For lanes, the results start at a multiple of the widest vector.
  RunBlend run_blend(Range range, Index origin, const Arguments& arguments) const;
  LaneBlend lane_blend(Range range, Index origin, const Arguments& arguments) const;

 private:
  void fill_forward(Range range, SourceBand* bands, float* weights) const;
  void fill_backward(Range range, SourceBand* bands, float* weights) const;
  void fill_lanes(Range range, const Arguments& arguments) const;

  ResampleAxis axis_;
  bool backward_ = false;
  /// The most sources in a band.
  Index width_ = 0;
  Index step_ = 0;
  Index lanes_ = 0;
  ScratchLayout::Piece<SourceBand> bands_;
  ScratchLayout::Piece<float> weights_;
  ScratchLayout::Piece<LaneBand> lane_bands_;
  ScratchLayout::Piece<std::int32_t> lane_offsets_;
  ScratchLayout::Piece<float> lane_weights_;
};

}  // namespace ranvier::detail::cpu
