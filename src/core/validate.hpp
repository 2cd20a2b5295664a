// Checking a call against its op's record, before anything is touched.
#pragma once

#include "core/plan.hpp"

namespace ranvier::detail {

/// Checks the number of inputs, and that none that is required is absent.
void check_inputs(const OpRecord& record, Specs inputs);

/// Adds the optional inputs that were left off the end, and then checks them all.
void complete_inputs(const OpRecord& record, SpecList& inputs);

/// Validates complete inputs and the options, and returns the outputs that the op would allocate.
SpecList infer_outputs(const Op& op, Specs inputs);

/// Replaces each inferred output by the caller's, where one is given, after checking its type, shape and strides.
void adopt_outputs(const OpRecord& record, Specs given, SpecList& outputs);

/// Checks that what a call writes is writable and overlaps nothing else, apart from the op's in-place inputs and
/// epilogue operands that are the output itself. The first `own_inputs` of the inputs are the op's. Then it
/// counts those writes.
void check_memory(const OpRecord& record, std::span<const Tensor* const> inputs, std::size_t own_inputs,
                  std::span<const Tensor> outputs, const Tensor& scratch);

/// Whether the engine can reach the tensor's memory, or it is absent. The others throw unless that is so.
bool is_usable_on(const Engine& engine, const Tensor& tensor);
void check_engine(const Engine& engine, const Tensor& tensor, std::string_view name);
void check_engines(const Engine& engine, const OpRecord& record, std::span<const Tensor* const> inputs,
                   std::size_t own_inputs, std::span<const Tensor> outputs, const Tensor& scratch);

}  // namespace ranvier::detail
