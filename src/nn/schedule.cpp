#include <cmath>
#include <numbers>
#include <ranvier/nn/schedule.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/math.hpp>
#include <ranvier/ops/movement.hpp>

#include "base/format.hpp"

namespace ranvier::nn {
namespace {

using detail::require;

Tensor steps_like(const Tensor& t, std::int64_t steps) { return full_like(t, static_cast<double>(steps)); }

}  // namespace

Schedule step_schedule(std::int64_t period, double factor) {
  require(period > 0, "step_schedule: period must be at least 1, but is {}", period);
  require(factor > 0 && std::isfinite(factor), "step_schedule: factor must be finite and above 0, but is {}", factor);
  // A power of the factor as an f32 would multiply its rounding error by the exponent.
  return [=](const Tensor& t) {
    return exp(cast(divide(t, steps_like(t, period), {RoundingMode::floor}), DType::f32) * std::log(factor));
  };
}

Schedule cosine_schedule(std::int64_t steps, double last) {
  require(steps > 0, "cosine_schedule: steps must be at least 1, but is {}", steps);
  require(last >= 0 && std::isfinite(last), "cosine_schedule: last must be finite and at least 0, but is {}", last);
  // As a sine of the steps that are left, it stays accurate where 1 + cos cancels.
  return [=](const Tensor& t) {
    const Tensor left = cast(steps_like(t, steps) - t, DType::f32);
    return square(sin(left * (std::numbers::pi / 2 / static_cast<double>(steps)))) * (1 - last) + last;
  };
}

Schedule warmup_schedule(std::int64_t steps, double first) {
  require(steps >= 0, "warmup_schedule: steps must be at least 0, but is {}", steps);
  require(first >= 0 && first <= 1, "warmup_schedule: first must be from 0 to 1, but is {}", first);
  const double slope = steps > 0 ? (1 - first) / static_cast<double>(steps) : 0;
  return [=](const Tensor& t) {
    const Tensor rising = cast(t, DType::f32) * slope + first;
    return where(t < steps_like(t, steps), rising, full_like(rising, 1));
  };
}

Schedule sequential_schedule(Schedule before, std::int64_t steps, Schedule after) {
  require(before && after, "sequential_schedule: a schedule is empty");
  require(steps >= 0, "sequential_schedule: steps must be at least 0, but is {}", steps);
  return [before = std::move(before), steps, after = std::move(after)](const Tensor& t) {
    const Tensor turn = steps_like(t, steps);
    return where(t < turn, before(minimum(t, turn)), after(maximum(t, turn) - turn));
  };
}

Schedule product_schedule(Schedule a, Schedule b) {
  require(a && b, "product_schedule: a schedule is empty");
  return [a = std::move(a), b = std::move(b)](const Tensor& t) { return a(t) * b(t); };
}

}  // namespace ranvier::nn
