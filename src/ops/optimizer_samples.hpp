// Sample problems of the optimiser steps. `defaults` says which op they are for.
#pragma once

#include <vector>

#include "core/record.hpp"

namespace ranvier::detail {

std::vector<Sample> optimizer_samples(const Op& defaults);
Sample random_optimizer_sample(const Op& defaults, Random& random);

}  // namespace ranvier::detail
