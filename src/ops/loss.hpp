// What all losses share.
#pragma once

#include <cmath>
#include <ranvier/ops/loss.hpp>

#include "base/shape.hpp"

namespace ranvier::detail {

/// What the sum over samples of this shape is divided by.
inline double reduction_divisor(Reduction reduction, const Dims& samples) {
  if (reduction == Reduction::mean) return static_cast<double>(element_count(samples));
  return reduction == Reduction::batch_mean && !samples.empty() ? static_cast<double>(samples[0]) : 1;
}

/// weight · value, where 0 · ∞ is 0.
inline double weighted(double weight, double value) { return weight == 0 && std::isinf(value) ? 0 : weight * value; }

}  // namespace ranvier::detail
