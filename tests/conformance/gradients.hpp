#pragma once

#include "check/case.hpp"

namespace ranvier::conformance {

/// Expects the op's gradient rule to match finite differences of its reference, and returns how many slopes it
/// compared. Both run in f64, so the test is sharp; the kernels of the backward ops answer to their own references.
int expect_gradients_match(check::Case problem, detail::Random& random);

}  // namespace ranvier::conformance
