// Our own planners. Each family of ops lists its own, in order of preference, at the end of its file.
#pragma once

#include "gpu/plans/recipe.hpp"

namespace ranvier::detail::gpu {

using PlannerFamily = std::span<const Planner> (*)();

std::span<const PlannerFamily> planner_families();

}  // namespace ranvier::detail::gpu
