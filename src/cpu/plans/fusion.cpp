#include "cpu/plans/fusion.hpp"

#include <ranvier/ops/activation.hpp>
#include <ranvier/ops/elementwise.hpp>

#include "base/overlap.hpp"

namespace ranvier::detail::cpu {

FusedEpilogue::FusedEpilogue(const Problem& problem, const Machine& machine, Registers registers, int leading_addend)
    : accumulate_(problem.accumulate) {
  static const Op* const add = new Op(Add{});
  SmallVector<EpilogueStep, 8> all;
  if (leading_addend >= 0) all.push_back({add, leading_addend});
  all.append(problem.epilogue);

  std::span<const EpilogueStep> steps = all;
  if (registers == Registers::addend_and_relu && !steps.empty() && is<Add>(*steps[0].op) &&
      same_elements(nullptr, problem.inputs[static_cast<std::size_t>(steps[0].operand)], nullptr, problem.outputs[0])) {
    addend_ = steps[0].operand;
    steps = steps.subspan(1);
  }
  if (registers != Registers::nothing && !steps.empty() && is<Relu>(*steps[0].op)) {
    relu_ = true;
    steps = steps.subspan(1);
  }
  if (!steps.empty()) rest_ = TileEpilogue(problem, steps, machine);
}

}  // namespace ranvier::detail::cpu
