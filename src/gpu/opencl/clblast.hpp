// Matrix products by CLBlast, which is opened at run time.
#pragma once

#include "gpu/plans/recipe.hpp"

namespace ranvier::detail::gpu::opencl {

/// None if CLBlast is not installed.
std::span<const Planner> clblast_planners();

}  // namespace ranvier::detail::gpu::opencl
