// Running an op's double-precision reference, which is the judge of every kernel and the last resort of an engine.
#pragma once

#include <memory>
#include <vector>

#include "core/plan.hpp"

namespace ranvier::detail {

Array load_array(const void* data, const TensorSpec& spec);
/// An absent tensor gives an absent array.
Array to_array(const Tensor& tensor);
void store_array(const Array& array, void* data, const TensorSpec& spec);

/// Validates the inputs and returns the outputs, unrounded. Inputs that the op changes are changed in `inputs`.
std::vector<Array> run_reference(const Op& op, std::vector<Array>& inputs);

/// A plan for the op alone, without epilogue or accumulation, on memory that the host can read.
std::unique_ptr<Plan> plan_reference(const Problem& problem);

}  // namespace ranvier::detail
