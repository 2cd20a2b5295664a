#include "cpu/plans/fusion.hpp"

#include <limits>
#include <ranvier/ops/activation.hpp>
#include <ranvier/ops/elementwise.hpp>

#include "base/lasting.hpp"
#include "base/overlap.hpp"

namespace ranvier::detail::cpu {

namespace {

/// Whether a kernel with these abilities can add the tensor as it stores a result.
bool can_add(FusedEpilogue::Registers registers, TensorSpec addend, const TensorSpec& output) {
  using enum FusedEpilogue::Registers;
  if (registers >= any_addend_and_relu) addend.dtype = output.dtype;
  return (registers >= any_addend_and_relu || (registers == addend_and_relu && output.dtype == DType::f32)) &&
         same_elements(nullptr, addend, nullptr, output);
}

std::optional<Ramp> ramp_of(const EpilogueStep& step) {
  constexpr double unbounded = std::numeric_limits<double>::infinity();
  if (is<HardSwish>(*step.op)) {
    const auto& options = options_of<HardSwish>(*step.op);
    return Ramp{.gates = true, .alpha = static_cast<float>(options.alpha), .beta = static_cast<float>(options.beta)};
  }
  if (!is<Clip>(*step.op)) return std::nullopt;
  const auto& options = options_of<Clip>(*step.op);
  return Ramp{.low = static_cast<float>(options.min.value_or(-unbounded)),
              .high = static_cast<float>(options.max.value_or(unbounded))};
}

}  // namespace

FusedEpilogue::FusedEpilogue(const Problem& problem, const Machine& machine, Registers registers, int leading_addend) {
  const Op* const add = &lasting_value([] { return Op(Add{}); });
  SmallVector<EpilogueStep, 8> all;
  if (leading_addend >= 0) all.push_back({add, leading_addend});
  all.append(problem.epilogue);
  if (problem.accumulate) all.push_back({add, TileEpilogue::the_output});

  std::span<const EpilogueStep> steps = all;
  if (!steps.empty() && is<Add>(*steps[0].op)) {
    const TensorSpec& output = problem.outputs[0];
    const int operand = steps[0].operand;
    const TensorSpec& addend =
        operand == TileEpilogue::the_output ? output : problem.inputs[static_cast<std::size_t>(operand)];
    if (can_add(registers, addend, output)) {
      addend_ = operand;
      addend_dtype_ = addend.dtype;
      steps = steps.subspan(1);
    }
  }
  if (registers != Registers::nothing && !steps.empty() && is<Relu>(*steps[0].op)) {
    relu_ = true;
    steps = steps.subspan(1);
  } else if (registers == Registers::any_addend_and_ramp && !steps.empty() && problem.outputs[0].dtype == DType::f32) {
    ramp_ = ramp_of(steps[0]);
    if (ramp_) steps = steps.subspan(1);
  }
  rest_reads_output_ = problem.accumulate && !steps.empty();
  if (!steps.empty()) rest_ = TileEpilogue(problem, steps, machine);
}

}  // namespace ranvier::detail::cpu
