// The plan of every pointwise loss and of its gradient: one pass, in which each task keeps a sum of its own.
#include "cpu/kernels/pointwise_loss.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <optional>

#include "base/element.hpp"
#include "cpu/kernels/arrays.hpp"
#include "cpu/plans/blocking.hpp"
#include "cpu/plans/planner.hpp"
#include "cpu/plans/run_rows.hpp"
#include "cpu/plans/store_mode.hpp"

namespace ranvier::detail::cpu {
namespace {

class PointwiseLossPlan final : public Plan {
 public:
  PointwiseLossPlan(const Problem& problem, bool backward, const Machine& machine)
      : machine_(machine),
        loss_(pointwise_loss_of(problem.op)),
        backward_(backward),
        input_(problem.inputs[backward ? 1 : 0]),
        target_(problem.inputs[backward ? 2 : 1]) {
    const PointwiseLossKernel& kernels = pointwise_loss_kernels(machine.isa)[static_cast<std::size_t>(loss_.formula)];
    const int written = backward || loss_.reduction == Reduction::none ? 1 : 0;
    kernel_ = backward ? kernels.gradient : kernels.loss;
    kernel_.operands = written + static_cast<int>(problem.inputs.size());
    kernel_.written = written;
    if (element_count(input_.shape) == 0) return;
    // An absent input has rank 0, so it is read as one value that repeats.
    SmallVector<const TensorSpec*, max_operands> operands;
    if (written > 0) operands.push_back(problem.outputs.data());
    for (const TensorSpec& input : problem.inputs) operands.push_back(&input);
    blocking_.emplace(operands);
    for (std::size_t i = 0; i < operands.size(); ++i) types_[i] = operands[i]->dtype;
    mode_ = store_mode_for((2 + written) * blocking_->elements() / (is_narrow_float(input_.dtype) ? 2 : 1), machine);
    totals_ = scratch_.add<double>(backward ? 0 : blocking_->tasks());
  }

  void run(const Arguments& arguments) const override {
    const Index tasks = blocking_ ? blocking_->tasks() : 0;
    double* totals = totals_.in(arguments);
    machine_.pool.parallel_for(tasks, [&](Index task, int /*worker*/) {
      const double total = run_task(arguments, task);
      if (!backward_) totals[task] = total;
    });
    if (backward_) return;
    // As a task, this too is rounded to nearest whatever the caller's mode.
    machine_.pool.parallel_for(1, [&](Index /*task*/, int /*worker*/) {
      const double total = std::accumulate(totals, totals + tasks, 0.0);
      if (loss_.formula == LossFormula::binary && std::isnan(total)) {
        require_probabilities("input", arguments.inputs[0], input_);
        require_probabilities("target", arguments.inputs[1], target_);
      }
      if (kernel_.written == 0) store_element(arguments.outputs[0], input_.dtype, 0, total / divisor());
    });
  }

  std::string kernel() const override { return "pointwise_loss"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  double divisor() const { return reduction_divisor(loss_.reduction, input_.shape); }

  double run_task(const Arguments& arguments, Index task) const {
    float one = 1;
    double total = 0;
    LossParameters parameters{static_cast<float>(loss_.delta), static_cast<float>(1 / divisor()), kernel_.written > 0,
                              &total, mode_};
    blocking_->for_each_block(task, [&](const Blocking::Block& block) {
      AnyRows rows{.rows = block.rows, .columns = block.columns, .mode = mode_};
      for (int i = 0; i < kernel_.operands; ++i) {
        const void* data = i < kernel_.written ? arguments.outputs[0] : arguments.inputs[i - kernel_.written];
        rows.operands[i] = data ? blocking_->locate(block, i, AnyFloats(data, types_[i])) : AnyMatrix(&one, 0, 0);
      }
      // Results that go through a tile, or replace an input, are in the cache already.
      const auto is_result = [&](const AnyMatrix& input) { return input.data == rows.operands[0].data; };
      if (kernel_.written > 0 &&
          (rows.operands[0].column_stride != 1 || std::ranges::count_if(rows.operands, is_result) > 1)) {
        parameters.mode = StoreMode::plain;
        rows.mode = std::min(mode_, StoreMode::prefetched);
      }
      if (is_narrow_float(input_.dtype)) parameters.mode = StoreMode::plain;
      run_rows(kernel_, &parameters, rows, transpose_kernels(machine_.isa));
    });
    if (kernel_.written > 0 && mode_ == StoreMode::streamed) array_kernels(machine_.isa).finish_streaming();
    return total;
  }

  const Machine& machine_;
  PointwiseLoss loss_;
  bool backward_;
  TensorSpec input_;
  TensorSpec target_;
  RowKernel kernel_{};
  std::array<DType, max_operands> types_{};
  StoreMode mode_ = StoreMode::plain;
  /// None if there are no elements.
  std::optional<Blocking> blocking_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<double> totals_;
};

}  // namespace

Planned plan_pointwise_loss(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  return std::make_unique<PointwiseLossPlan>(problem, problem.op.name().ends_with("_backward"), machine);
}

}  // namespace ranvier::detail::cpu
