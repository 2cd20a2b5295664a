// --matmul with float activations and integer weights.
#pragma once

#include "drivers/driver.hpp"

namespace ranvier::tools {

/// `options`, followed by those for quantised and cold weights.
std::vector<Option> with_weight_options(std::vector<Option> options);
void add_weight_only_matmul(const Job& job, Workload& work);

}  // namespace ranvier::tools
