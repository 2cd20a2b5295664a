#include "check/case.hpp"

#include "base/format.hpp"
#include "core/validate.hpp"

namespace ranvier::check {

using namespace detail;

Case case_of(const Sample& sample) {
  Case problem{sample.op};
  for (const SampleInput& input : sample.inputs) {
    problem.inputs.push_back({{input.dtype, input.shape}, input.low, input.high, input.sorted});
  }
  return problem;
}

std::vector<const Operand*> operands_that_are_output(const Case& problem) {
  std::vector<const Operand*> operands;
  for (const Operand& input : problem.inputs) {
    if (input.is_output) operands.push_back(&input);
  }
  for (const EpilogueOp& step : problem.epilogue) {
    if (step.operand.is_output) operands.push_back(&step.operand);
  }
  return operands;
}

std::vector<TensorSpec> input_specs(const Case& problem) {
  SpecList specs;
  for (const Operand& input : problem.inputs) {
    specs.push_back(input.spec.defined() ? checked_spec(input.spec) : TensorSpec{});
  }
  complete_inputs(record_of(problem.op), specs);
  return {specs.begin(), specs.end()};
}

std::vector<TensorSpec> output_specs(const Case& problem) {
  const SpecList inferred = infer_outputs(problem.op, input_specs(problem));
  std::vector<TensorSpec> specs(inferred.begin(), inferred.end());
  require(problem.output_strides.size() <= specs.size(), "{} has {} outputs, but strides are given for {}",
          problem.op.name(), specs.size(), problem.output_strides.size());
  for (std::size_t i = 0; i < problem.output_strides.size(); ++i) {
    if (problem.output_strides[i].empty()) continue;
    specs[i] = checked_spec({specs[i].dtype, specs[i].shape, problem.output_strides[i]});
  }
  bool strides_are_fixed = !problem.output_strides.empty() && !problem.output_strides[0].empty();
  for (const Operand* operand : operands_that_are_output(problem)) {
    require(!specs.empty(), "{} has no output for an input to be", problem.op.name());
    const TensorSpec spec = checked_spec(operand->spec);
    if (!strides_are_fixed && spec.shape == specs[0].shape) specs[0].strides = spec.strides;
    require(spec == specs[0], "the input {} cannot be the output, which is {}", spec, specs[0]);
    strides_are_fixed = true;
  }
  return specs;
}

}  // namespace ranvier::check
