// The ways in which one sample problem is laid out, bound and fused.
#pragma once

#include <vector>

#include "check/case.hpp"

namespace ranvier::conformance {

/// Cases that have the same answer, so that one reference serves them all.
using Family = std::vector<check::Case>;

/// The first case of the first family is the sample itself, contiguous and without constants.
std::vector<Family> families_of(const detail::Sample& sample, detail::Random& random);

}  // namespace ranvier::conformance
