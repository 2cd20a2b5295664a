// Optimiser steps: one parallel loop over the blocks of all parameters.
#include "cpu/kernels/optimizer.hpp"

#include <ranvier/ops/optimizer.hpp>

#include "cpu/plans/blocking.hpp"
#include "cpu/plans/planner.hpp"
#include "cpu/plans/run_rows.hpp"

namespace ranvier::detail::cpu {
namespace {

class SgdPlan final : public Plan {
 public:
  SgdPlan(const Problem& problem, const Machine& machine)
      : machine_(machine), options_(problem.options<Sgd>()), count_((problem.inputs.size() - 1) / 3) {
    tensors_.reserve(count_);
    for (std::size_t i = 0; i < count_; ++i) {
      if (element_count(problem.inputs[parameter(i)].shape) == 0) continue;
      SmallVector<const TensorSpec*, max_operands> operands;
      for (const std::size_t input : {parameter(i), velocity(i), gradient(i)}) {
        if (problem.inputs[input].defined()) operands.push_back(&problem.inputs[input]);
      }
      tensors_.add(i, operands);
    }
  }

  void run(const Arguments& arguments) const override {
    const OptimizerKernels& kernels = optimizer_kernels(machine_.isa);
    const TransposeKernels& transposes = transpose_kernels(machine_.isa);
    const auto update = [&](std::size_t i, const Blocking& blocking, const Blocking::Block& block) {
      const SgdParameters parameters{*arguments.input(0), static_cast<float>(options_.momentum),
                                     static_cast<float>(options_.weight_decay)};
      Rows rows{.rows = block.rows, .columns = block.columns};
      std::size_t operands = 0;
      for (const std::size_t input : {parameter(i), velocity(i), gradient(i)}) {
        if (!arguments.inputs[input]) continue;
        rows.operands[operands] = blocking.locate(block, operands, arguments.input(input));
        ++operands;
      }
      run_rows(operands == 3 ? kernels.sgd_with_velocity : kernels.sgd, &parameters, rows, transposes);
    };
    // The velocity of a weight that gets no gradient decays into the denormals, and would stay there for good.
    tensors_.run(machine_.pool, update, Denormals::flush);
  }

  std::string kernel() const override { return "sgd"; }

 private:
  // Where tensor i of each list is among the inputs.
  static std::size_t parameter(std::size_t i) { return 1 + i; }
  std::size_t gradient(std::size_t i) const { return 1 + count_ + i; }
  std::size_t velocity(std::size_t i) const { return 1 + 2 * count_ + i; }

  const Machine& machine_;
  Sgd options_;
  std::size_t count_;
  BlockingList tensors_;
};

}  // namespace

Planned plan_sgd(const Problem& problem, const Machine& machine) {
  if (!all_f32(problem)) return "only f32 is supported";
  return std::make_unique<SgdPlan>(problem, machine);
}

}  // namespace ranvier::detail::cpu
