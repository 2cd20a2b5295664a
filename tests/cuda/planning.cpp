#include "cuda/planning.hpp"

#include <cstdlib>

namespace ranvier::cuda_tests {

using namespace detail;

gpu::Target cuda_target(bool tf32) {
  return {
      {.kind = "cuda", .compute_units = 132, .memory_bytes = Index{80} << 30, .has_addresses = true}, tf32, nullptr};
}

std::optional<gpu::Recipe> recipe_for(const check::Case& problem, const gpu::Target& target, DeclinedList* declined) {
  std::vector<TensorSpec> inputs = check::input_specs(problem);
  const std::vector<TensorSpec> outputs = check::output_specs(problem);
  std::vector<EpilogueStep> epilogue;
  for (const check::EpilogueOp& step : problem.epilogue) {
    epilogue.push_back({&step.op});
    if (!step.operand.spec.defined()) continue;
    epilogue.back().operand = static_cast<int>(inputs.size());
    inputs.push_back(checked_spec(step.operand.spec));
  }
  return gpu::Recipe::make({problem.op, inputs, outputs, epilogue, problem.accumulate}, target, declined);
}

double test_scale() {
  const char* text = std::getenv("RANVIER_TEST_SCALE");
  return text != nullptr ? std::stod(text) : 0;
}

}  // namespace ranvier::cuda_tests
