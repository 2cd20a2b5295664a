// Planning for a GPU that is not there.
#pragma once

#include "check/case.hpp"
#include "gpu/plans/recipe.hpp"

namespace ranvier::cuda_tests {

/// An H100, with our own planners alone.
detail::gpu::Target cuda_target(bool tf32 = false);

std::optional<detail::gpu::Recipe> recipe_for(const check::Case& problem, const detail::gpu::Target& target,
                                              detail::DeclinedList* declined = nullptr);

/// RANVIER_TEST_SCALE, or 0.
double test_scale();

}  // namespace ranvier::cuda_tests
