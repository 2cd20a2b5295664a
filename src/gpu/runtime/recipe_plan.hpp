// Running a recipe.
#pragma once

#include "core/plan.hpp"
#include "gpu/plans/recipe.hpp"
#include "gpu/runtime/context.hpp"

namespace ranvier::detail::gpu {

/// The context must outlive the plan.
std::unique_ptr<Plan> plan_of(Recipe recipe, Context& context);

}  // namespace ranvier::detail::gpu
