// Sample problems for the pooling ops. `op` is any of them, forward or backward, with its default options.
#pragma once

#include <vector>

#include "core/record.hpp"

namespace ranvier::detail {

std::vector<Sample> pool_samples(const Op& op);
Sample random_pool_sample(const Op& op, Random& random);

}  // namespace ranvier::detail
