// Python's rules for slicing one axis.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "base/math.hpp"

namespace ranvier::detail {

struct AxisSlice {
  Index first;
  /// No longer than the axis, so that it can multiply a stride.
  Index step;
  Index count;
};

/// Negative ends count from the back, and ends outside the axis are moved in. The step is not 0.
inline AxisSlice slice_axis(Index length, std::optional<Index> start, std::optional<Index> stop, Index step) {
  const Index longest_step = std::max<Index>(length, 1);
  step = std::clamp(step, -longest_step, longest_step);
  // Going backwards, the ends are the last element and the place before the first.
  const Index low = step > 0 ? 0 : -1;
  const Index high = length + low;
  const auto place = [&](std::optional<Index> end, Index otherwise) {
    return end ? std::clamp(*end < 0 ? *end + length : *end, low, high) : otherwise;
  };
  const Index first = place(start, step > 0 ? low : high);
  const Index last = place(stop, step > 0 ? high : low);
  const Index distance = step > 0 ? last - first : first - last;
  // `ceil_div` would overflow on the longest axis.
  return {first, step, distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0};
}

}  // namespace ranvier::detail
