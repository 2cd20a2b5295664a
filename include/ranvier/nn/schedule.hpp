// Learning-rate schedules. They are written with ops, so a Program works out each step's rate for itself.
#pragma once

#include <ranvier/export.h>

#include <cstdint>
#include <functional>
#include <ranvier/tensor.hpp>

namespace ranvier::nn {

/// From t, an i64 tensor that counts the steps taken so far, to the f32 factor on the rate of the next one.
using Schedule = std::function<Tensor(const Tensor& t)>;

/// factor^⌊t / period⌋, as PyTorch's `StepLR`.
RANVIER_API Schedule step_schedule(std::int64_t period, double factor = 0.1);

/// last + (1 − last) · (1 + cos(π · t / steps)) / 2, as `CosineAnnealingLR`. Like that, it rises again after `steps`.
RANVIER_API Schedule cosine_schedule(std::int64_t steps, double last = 0);

/// first + (1 − first) · min(t / steps, 1), as `LinearLR`.
RANVIER_API Schedule warmup_schedule(std::int64_t steps, double first = 0);

/// `before` for so many steps, and then `after` from its own start, as `SequentialLR`.
RANVIER_API Schedule sequential_schedule(Schedule before, std::int64_t steps, Schedule after);

/// a(t) · b(t), as `ChainedScheduler`.
RANVIER_API Schedule product_schedule(Schedule a, Schedule b);

}  // namespace ranvier::nn
