// The references of the optimiser steps. They store `facet` of each result.
#pragma once

#include "core/record.hpp"
#include "ops/optimizer.hpp"
#include "ops/tracked.hpp"

namespace ranvier::detail {

void dense_step_reference(const Optimizer& optimizer, Facet facet, Arrays inputs, Arrays outputs);
void sparse_step_reference(const Optimizer& optimizer, Facet facet, Arrays inputs, Arrays outputs);

}  // namespace ranvier::detail
