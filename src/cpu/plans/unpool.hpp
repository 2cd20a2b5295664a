#pragma once

#include <memory>

#include "cpu/plans/planner.hpp"
#include "ops/pool.hpp"

namespace ranvier::detail::cpu {

/// The gradient of max pooling from i32 or i64 indices, wherever they point. Only narrow floats need scratch memory.
std::unique_ptr<Plan> make_unpool_plan(const Pooling& pooling, const Problem& problem, const Machine& machine);

}  // namespace ranvier::detail::cpu
