// What all losses share.
#pragma once

#include <cmath>
#include <ranvier/ops/loss.hpp>

#include "base/shape.hpp"

namespace ranvier::detail {

/// The sizes by whose product the sum over samples of this shape is divided.
inline Dims averaged_sizes(Reduction reduction, const Dims& samples) {
  if (reduction == Reduction::mean) return samples;
  return reduction == Reduction::batch_mean && !samples.empty() ? Dims(samples[0]) : Dims();
}
inline double reduction_divisor(Reduction reduction, const Dims& samples) {
  return static_cast<double>(element_count(averaged_sizes(reduction, samples)));
}

/// weight · value, where 0 · ∞ is 0.
inline double weighted(double weight, double value) { return weight == 0 && std::isinf(value) ? 0 : weight * value; }

}  // namespace ranvier::detail
