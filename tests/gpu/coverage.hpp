// What a GPU engine must be able to run: everything but f64, and the ops of 8-bit activations.
#pragma once

#include <vector>

#include "check/case.hpp"

namespace ranvier::gpu_tests {

std::vector<std::string_view> covered_ops();
bool is_covered(const check::Case& problem);
/// The record's samples and some random ones, less those that are not covered.
std::vector<detail::Sample> covered_samples(const detail::OpRecord& record, int random_count, detail::Random& random);

}  // namespace ranvier::gpu_tests
