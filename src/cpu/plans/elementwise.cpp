// The plan of every element-wise op.
#include "cpu/kernels/elementwise.hpp"

#include "cpu/plans/blocking.hpp"
#include "cpu/plans/planner.hpp"
#include "cpu/plans/run_rows.hpp"

namespace ranvier::detail::cpu {
namespace {

class ElementwisePlan final : public Plan {
 public:
  ElementwisePlan(Op op, const RowKernel& kernel, std::span<const TensorSpec* const> operands, const Machine& machine)
      : op_(std::move(op)), kernel_(kernel), machine_(machine), blocking_(operands) {}

  void run(const Arguments& arguments) const override {
    const TransposeKernels& transposes = transpose_kernels(machine_.isa);
    machine_.pool.parallel_for(blocking_.tasks(), [&](Index task, int /*worker*/) {
      blocking_.for_each_block(task, [&](const Blocking::Block& block) {
        Rows rows{{blocking_.locate(block, 0, arguments.output())}, block.rows, block.columns};
        for (std::size_t i = 1; i < static_cast<std::size_t>(kernel_.operands); ++i) {
          rows.operands[i] = blocking_.locate(block, i, arguments.input(i - 1));
        }
        run_rows(kernel_, Access::options(op_), rows, transposes);
      });
    });
  }

  std::string kernel() const override { return "elementwise"; }

 private:
  Op op_;
  const RowKernel& kernel_;
  const Machine& machine_;
  Blocking blocking_;
};

}  // namespace

Planned plan_elementwise(const Problem& problem, const Machine& machine) {
  if (!all_f32(problem)) return "only f32 is supported";
  SmallVector<const TensorSpec*, max_operands> operands;
  operands.push_back(problem.outputs.data());
  for (const TensorSpec& input : problem.inputs) {
    if (!input.defined()) break;
    operands.push_back(&input);
  }
  const RowKernel* kernel =
      find_elementwise_kernel(machine.isa, problem.op.name(), static_cast<int>(operands.size()) - 1);
  if (!kernel) return "there is no kernel for this number of inputs";
  return std::make_unique<ElementwisePlan>(problem.op, *kernel, operands, machine);
}

}  // namespace ranvier::detail::cpu
