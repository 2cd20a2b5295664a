// Resampling along one axis: each result is a weighted sum of a band of adjacent sources.
#pragma once

#include <cstdint>

#include "base/math.hpp"
#include "cpu/kernels/by_type.hpp"
#include "cpu/kernels/read_ahead.hpp"
#include "cpu/kernels/stores.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// The sources of one result, of which there may be none.
struct SourceBand {
  Index first;
  Index count;
  /// A range around them. Neither of its ends falls from result to result.
  Range hull;
};

/// Lines of sources, and as many lines of results, of one type.
struct ResampleLines {
  AnyFloats from;
  AnyFloats to;
  Index count;
  Index from_stride;
  Index to_stride;
  StoreMode mode;
  /// What to fetch while runs are blended.
  FloatsAhead upcoming;
};

/// Each source may be a blend, made as it is loaded, of 2 runs that are `step` floats apart, or of 4 unless the bands
/// interpolate.
struct SourceStack {
  Index count = 1;
  const float* weights = nullptr;
  Index step = 0;
};

/// Results and sources that are each a run of adjacent floats.
struct RunBlend {
  const SourceBand* bands;
  /// `width` for each band.
  const float* weights;
  Index width;
  /// Whether every band is either one source of weight 1, or two with a `width` of 2.
  bool interpolates;
  Index results;
  /// The source that a line starts with.
  Index origin;
  Index run;
  Index from_step;
  Index to_step;
  SourceStack stack;
  /// Results of stacks that do not interpolate are visited this far apart, which reads a row as several streams.
  Index leap = 1;
};

/// The sources of one vector of results.
struct LaneBand {
  /// The offset in a row from which its lanes' offsets count.
  Index base;
  Index taps;
  /// How many vectors from there on hold the first taps of all lanes.
  Index pieces;
};

/// Results that are adjacent floats. Lane j of a vector is the sum over its taps k of the row's float `base +
/// offsets[j] + k * step`, times `weights[k * lanes + j]` unless that is 0. Kernels read, but do not use, up to `width
/// * step + 2 * lanes` floats after a line.
struct LaneBlend {
  const LaneBand* bands;
  /// `lanes` for each vector.
  const std::int32_t* offsets;
  /// `width * lanes` for each vector.
  const float* weights;
  Index width;
  Index results;
  /// The offset that a line starts with.
  Index origin;
  Index step;
};

struct ResampleKernels {
  Index lanes;
  ByType<void (*)(const RunBlend& blend, const ResampleLines& lines)> blend_runs;
  /// For f32.
  void (*blend_lanes)(const LaneBlend& blend, const ResampleLines& lines);
};

const ResampleKernels& resample_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
