#pragma once

#include <vector>

#include "core/record.hpp"

namespace ranvier::detail {

std::vector<Sample> attention_samples();
Sample random_attention_sample(Random& random);

/// The inputs of a backward op, for a sample of the forward one.
std::vector<SampleInput> attention_backward_sample_inputs(const Sample& forward);

}  // namespace ranvier::detail
