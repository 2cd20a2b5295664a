// What resizing and sampling share.
#pragma once

#include <algorithm>
#include <cmath>

namespace ranvier::detail::onnx {

enum class Filter { nearest, linear, cubic };

/// How far from a place its inputs may lie.
constexpr int radius_of(Filter filter) { return filter == Filter::cubic ? 2 : 1; }

/// The weight of an input at a distance, for the linear filter or for Keys's cubic with the coefficient `a`.
inline double weight_at(double distance, Filter filter, double a = -0.75) {
  const double d = std::abs(distance);
  if (filter == Filter::linear) return std::max(1 - d, 0.0);
  return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

}  // namespace ranvier::detail::onnx
