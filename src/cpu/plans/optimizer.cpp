// Dense optimiser steps, and clipping: one parallel loop over the blocks of all the tensors.
#include "cpu/plans/optimizer.hpp"

#include <algorithm>
#include <cmath>
#include <ranvier/ops/optimizer.hpp>

#include "base/element.hpp"
#include "cpu/plans/blocking.hpp"
#include "cpu/plans/run_rows.hpp"

namespace ranvier::detail::cpu {
namespace {

StepFactors step_factors(const Optimizer& options, double learning_rate, double step) {
  const auto single = [](double value) { return static_cast<float>(value); };
  const auto blend = [&](double kept) { return Blend{single(kept), single(1 - kept)}; };
  const bool adam = options.rule == StepRule::adam;
  const auto bias = [&](double kept) { return adam ? 1 - std::pow(kept, step) : 1; };
  const double slowing = options.learning_rate_decay > 0 ? 1 + (step - 1) * options.learning_rate_decay : 1;
  return {.sign = options.maximize ? -1.0F : 1.0F,
          .decay = single(options.decoupled ? 0 : options.weight_decay),
          .shrink = single(options.decoupled ? 1 - learning_rate * options.weight_decay : 1),
          .rate = single(learning_rate / bias(options.average_kept) / slowing),
          .momentum = single(options.momentum),
          .undampened = single(options.momentum > 0 ? 1 - options.dampening : 1),
          .nesterov = options.nesterov,
          .average = blend(options.average_kept),
          .square = options.rule == StepRule::adagrad ? Blend{1, 1} : blend(options.square_kept),
          .root_scale = single(1 / std::sqrt(bias(options.square_kept))),
          .epsilon = single(options.epsilon)};
}

class DenseStepPlan final : public Plan {
 public:
  DenseStepPlan(const Problem& problem, const Machine& machine)
      : machine_(machine), schedule_(problem), lists_(schedule_.optimizer(), problem.inputs.size()) {
    tensors_.reserve(lists_.count());
    for (std::size_t i = 0; i < lists_.count(); ++i) {
      if (element_count(problem.inputs[lists_.parameter(i)].shape) == 0) continue;
      SmallVector<const TensorSpec*, max_operands> operands;
      for_each_operand(i, [&](std::size_t input) {
        if (problem.inputs[input].defined()) operands.push_back(&problem.inputs[input]);
      });
      tensors_.add(i, operands);
    }
  }

  void run(const Arguments& arguments) const override {
    const StepFactors factors = schedule_.factors(arguments, machine_);
    const TransposeKernels& transposes = transpose_kernels(machine_.isa);
    const Optimizer& optimizer = schedule_.optimizer();
    const auto& kernels = optimizer_kernels(machine_.isa).steps[static_cast<std::size_t>(optimizer.rule)];
    const auto update = [&](std::size_t i, const Blocking& blocking, const Blocking::Block& block) {
      AnyRows rows{.rows = block.rows, .columns = block.columns};
      std::size_t operands = 0;
      for_each_operand(i, [&](std::size_t input) {
        if (!arguments.inputs[input]) return;
        rows.operands[operands] = blocking.locate(block, operands, arguments.input(input));
        ++operands;
      });
      std::size_t present = 0;
      for (std::size_t list = 0; list < optimizer.state_lists(); ++list) {
        if (arguments.inputs[lists_.state(list, i)]) present |= 1U << list;
      }
      run_rows(kernels[present], &factors, rows, transposes);
    };
    tensors_.run(machine_.pool, update, step_denormals);
  }

  std::string kernel() const override { return "fused_step"; }

 private:
  /// In the kernels' order.
  template <class Visit>
  void for_each_operand(std::size_t i, const Visit& visit) const {
    visit(lists_.parameter(i));
    for (std::size_t list = 0; list < schedule_.optimizer().state_lists(); ++list) visit(lists_.state(list, i));
    visit(lists_.gradient(i));
  }

  const Machine& machine_;
  StepSchedule schedule_;
  StepLists lists_;
  BlockingList tensors_;
};

class ClippingPlan final : public Plan {
 public:
  ClippingPlan(const Problem& problem, const Machine& machine)
      : machine_(machine), options_(problem.options<ClipByGlobalNorm>()) {
    tensors_.reserve(problem.inputs.size());
    for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
      const TensorSpec* gradient = &problem.inputs[i];
      if (element_count(gradient->shape) > 0) tensors_.add(i, {&gradient, 1});
    }
    totals_ = scratch_.add<double>(tensors_.tasks());
  }

  void run(const Arguments& arguments) const override {
    const OptimizerKernels& kernels = optimizer_kernels(machine_.isa);
    const auto run_block = [&](const RowKernel& kernel, const void* parameters, std::size_t i, const Blocking& blocking,
                               const Blocking::Block& block) {
      run_rows(kernel, parameters, {{blocking.locate(block, 0, arguments.input(i))}, block.rows, block.columns},
               transpose_kernels(machine_.isa));
    };
    const bool largest = std::isinf(options_.order);
    const RowKernel& measure = largest               ? kernels.largest_magnitude
                               : options_.order == 1 ? kernels.sum_magnitudes
                                                     : kernels.sum_squares;
    const std::span totals(totals_.in(arguments), static_cast<std::size_t>(tensors_.tasks()));
    std::ranges::fill(totals, 0.0);
    tensors_.run_tasks(machine_.pool,
                       [&](Index task, std::size_t i, const Blocking& blocking, const Blocking::Block& block) {
                         const NormTotal total{&totals[task]};
                         run_block(measure, &total, i, blocking, block);
                       });

    double factor = 1;
    // As a task, this too is rounded to nearest whatever the caller's mode.
    machine_.pool.parallel_for(1, [&](Index /*task*/, int /*worker*/) {
      double norm = 0;
      for (const double total : totals) norm = largest ? larger_norm(norm, total) : norm + total;
      if (options_.order == 2) norm = std::sqrt(norm);
      *arguments.output() = static_cast<float>(norm);
      factor = clipping_factor(options_.max_norm, norm);
    });
    if (factor == 1) return;
    tensors_.run(machine_.pool, [&](std::size_t i, const Blocking& blocking, const Blocking::Block& block) {
      run_block(kernels.rescale, &factor, i, blocking, block);
    });
  }

  std::string kernel() const override { return "global_norm"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  const Machine& machine_;
  ClipByGlobalNorm options_;
  BlockingList tensors_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<double> totals_;
};

}  // namespace

StepSchedule::StepSchedule(const Problem& problem)
    : optimizer_(optimizer_of(problem.op)),
      step_type_(optimizer_.counts_steps() ? problem.inputs[1].dtype : DType::none) {}

StepFactors StepSchedule::factors(const Arguments& arguments, const Machine& machine) const {
  StepFactors factors{};
  // As a task, this is rounded to nearest whatever the caller's mode.
  machine.pool.parallel_for(1, [&](Index /*task*/, int /*worker*/) {
    const double step = step_type_ == DType::none ? 1 : checked_step(load_element(arguments.inputs[1], step_type_, 0));
    factors = step_factors(optimizer_, *arguments.input(0), step);
  });
  return factors;
}

Planned plan_dense_step(const Problem& problem, const Machine& machine) {
  const Specs tensors = problem.inputs.subspan(optimizer_of(problem.op).first_parameter());
  const auto fits = [](const TensorSpec& spec) { return !spec.defined() || spec.dtype == DType::f32; };
  if (!std::ranges::all_of(tensors, fits)) return "only f32 is supported";
  return std::make_unique<DenseStepPlan>(problem, machine);
}

Planned plan_clipping(const Problem& problem, const Machine& machine) {
  if (!all_f32(problem)) return "only f32 is supported";
  return std::make_unique<ClippingPlan>(problem, machine);
}

}  // namespace ranvier::detail::cpu
