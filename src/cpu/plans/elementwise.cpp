// The plans of element-wise ops that are f32 throughout.
#include "cpu/kernels/elementwise.hpp"

#include <algorithm>
#include <array>
#include <ranvier/ops/activation.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <vector>

#include "base/format.hpp"
#include "cpu/plans/blocking.hpp"
#include "cpu/plans/elementwise_tiles.hpp"
#include "cpu/plans/planner.hpp"
#include "cpu/plans/row_chain.hpp"
#include "cpu/plans/store_mode.hpp"
#include "ops/pointwise.hpp"

namespace ranvier::detail::cpu {
namespace {

/// The output and the inputs that are present, with those of the epilogue, as NumPy's rule must see them.
class ElementwiseOperands {
 public:
  explicit ElementwiseOperands(const Problem& problem) {
    const int rank = problem.outputs[0].rank();
    specs_.push_back(problem.outputs[0]);
    const Specs own = problem.own_inputs();
    for (std::size_t i = 0; i < own.size(); ++i) {
      if (own[i].defined()) specs_.push_back(i == 1 ? aligned_operand(problem.op, own[i], rank) : own[i]);
    }
    own_inputs = static_cast<int>(specs_.size()) - 1;
    for (const EpilogueStep& step : problem.epilogue) {
      if (step.operand < 0) continue;
      specs_.push_back(aligned_operand(*step.op, problem.inputs[static_cast<std::size_t>(step.operand)], rank));
    }
    for (const TensorSpec& spec : specs_) list.push_back(&spec);
  }
  ElementwiseOperands(const ElementwiseOperands&) = delete;
  ElementwiseOperands& operator=(const ElementwiseOperands&) = delete;

  SmallVector<const TensorSpec*, max_operands> list;
  int own_inputs;

 private:
  SpecList specs_;
};

class ElementwisePlan final : public Plan {
 public:
  ElementwisePlan(const Problem& problem, const ElementwiseOperands& operands, const Machine& machine)
      : op_(problem.op),
        machine_(machine),
        blocking_(operands.list),
        streams_(is_worth_streaming(problem.outputs[0], machine)) {
    std::span<const EpilogueStep> later = problem.epilogue;
    if (is<Add>(op_) && !later.empty() && is<Relu>(*later[0].op)) {
      steps_.push_back({&elementwise_kernels(machine.isa).add_relu, nullptr});
      later = later.subspan(1);
    } else {
      add_step(op_, operands.own_inputs);
    }
    for (const EpilogueStep& step : later) add_step(epilogue_.emplace_back(*step.op), step.operand < 0 ? 1 : 2);
  }

  void run(const Arguments& arguments) const override {
    machine_.pool.parallel_for(blocking_.tasks(), [&](Index task, int /*worker*/) {
      blocking_.for_each_block(task, [&](const Blocking::Block& block) {
        Rows rows{{blocking_.locate(block, 0, arguments.output())}, block.rows, block.columns};
        std::size_t operand = 1;
        for (void* input : arguments.inputs) {
          if (!input) continue;
          rows.operands[operand] = blocking_.locate(block, operand, static_cast<float*>(input));
          ++operand;
        }
        run_chain(steps_, rows, streams_, machine_.isa);
      });
    });
  }

  std::string kernel() const override { return "elementwise"; }

 private:
  void add_step(const Op& op, int inputs) {
    const RowKernel* kernel = find_elementwise_kernel(machine_.isa, op.name(), inputs);
    if (!kernel) fail(ErrorCode::unsupported, "{} has no element-wise kernel", op.name());
    steps_.push_back({kernel, Access::options(op)});
  }

  // The ops keep the steps' options alive.
  Op op_;
  std::vector<Op> epilogue_;
  SmallVector<RowStep, 4> steps_;
  const Machine& machine_;
  Blocking blocking_;
  bool streams_;
};

/// A pass over the output takes the next inputs, for as long as they have no more layouts than a Blocking can follow.
/// Within a pass, each block is finished while it is in cache, a few terms at a time.
class WeightedSumPlan final : public Plan {
 public:
  WeightedSumPlan(const Problem& problem, const Machine& machine) : machine_(machine) {
    const std::vector<double>& weights = problem.options<WeightedSum>().weights;
    SmallVector<const TensorSpec*, max_operands> layouts;
    layouts.push_back(problem.outputs.data());
    for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
      const TensorSpec& input = problem.inputs[i];
      auto layout = static_cast<std::size_t>(
          std::ranges::find_if(layouts, [&](const TensorSpec* known) { return *known == input; }) - layouts.begin());
      if (layout == max_operands) {
        passes_.push_back({Blocking(layouts), i});
        for (; layout > 1; --layout) layouts.pop_back();
      }
      if (layout == layouts.size()) layouts.push_back(&input);
      terms_.push_back({layout, weights.empty() ? 1 : static_cast<float>(weights[i])});
    }
    passes_.push_back({Blocking(layouts), terms_.size()});
    streams_ = terms_.size() <= most_weighted_terms && is_worth_streaming(problem.outputs[0], machine);
  }

  void run(const Arguments& arguments) const override {
    std::size_t first = 0;
    for (const Pass& pass : passes_) {
      machine_.pool.parallel_for(pass.blocking.tasks(), [&](Index task, int /*worker*/) {
        pass.blocking.for_each_block(task, [&](const Blocking::Block& block) {
          for (std::size_t next = first; next < pass.end;) next = add_from(next, pass, block, arguments);
        });
      });
      first = pass.end;
    }
  }

  std::string kernel() const override { return "weighted_sum"; }

 private:
  struct Term {
    /// The operand of its pass's Blocking that is laid out like it.
    std::size_t layout;
    float weight;
  };
  struct Pass {
    Blocking blocking;
    /// One past its last input.
    std::size_t end;
  };

  /// Adds as many inputs as a kernel takes to the sum so far, and returns the number of the one after them.
  std::size_t add_from(std::size_t next, const Pass& pass, const Blocking::Block& block,
                       const Arguments& arguments) const {
    const Strided<float> sum = pass.blocking.locate(block, 0, arguments.output());
    Rows rows{{sum, sum}, block.rows, block.columns};
    std::array<float, most_weighted_terms> weights{1};
    std::size_t count = next == 0 ? 0 : 1;
    for (; count < weights.size() && next < pass.end; ++count, ++next) {
      rows.operands[1 + count] = pass.blocking.locate(block, terms_[next].layout, arguments.input(next));
      weights[count] = terms_[next].weight;
    }
    const RowStep step{&elementwise_kernels(machine_.isa).weighted_sums[count - 1], weights.data()};
    run_chain({&step, 1}, rows, streams_, machine_.isa);
    return next;
  }

  const Machine& machine_;
  SmallVector<Term, 8> terms_;
  std::vector<Pass> passes_;
  bool streams_;
};

}  // namespace

Planned plan_elementwise(const Problem& problem, const Machine& machine) {
  if (problem.accumulate) return "it cannot accumulate";
  const ElementwiseOperands operands(problem);
  if (operands.list.size() > max_operands) return "the epilogue has too many operands";
  if (all_f32(problem)) return std::make_unique<ElementwisePlan>(problem, operands, machine);
  if (!problem.epilogue.empty()) return "an epilogue is fused only in f32";
  return plan_elementwise_tiles(problem.op, operands.list, machine);
}

Planned plan_weighted_sum(const Problem& problem, const Machine& machine) {
  if (!all_f32(problem)) return "only f32 is supported";
  return std::make_unique<WeightedSumPlan>(problem, machine);
}

}  // namespace ranvier::detail::cpu
