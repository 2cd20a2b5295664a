// Dense optimiser steps, and clipping: one parallel loop over the blocks of all the tensors.
#include "cpu/plans/optimizer.hpp"

#include <algorithm>
#include <cmath>
#include <ranvier/ops/optimizer.hpp>
#include <vector>

#include "base/element.hpp"
#include "cpu/kernels/random.hpp"
#include "cpu/plans/blocking.hpp"
#include "cpu/plans/run_rows.hpp"
#include "cpu/plans/store_mode.hpp"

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
      : machine_(machine),
        schedule_(problem),
        lists_(schedule_.optimizer(), problem.inputs.size()),
        tensors_(lists_.count()) {
    const std::size_t state = lists_.random_state();
    const bool has_state = state < problem.inputs.size() && problem.inputs[state].defined();
    if (has_state) state_stride_ = problem.inputs[state].strides[0];
    blocks_.reserve(lists_.count());
    Index bytes = 0;
    for (std::size_t i = 0; i < lists_.count(); ++i) {
      const TensorSpec& parameter = problem.inputs[lists_.parameter(i)];
      const Index elements = element_count(parameter.shape);
      if (elements == 0) continue;
      Tensors& own = tensors_[i];
      own.stochastic = has_state && is_narrow_float(parameter.dtype);
      TensorSpec places;
      SmallVector<const TensorSpec*, max_operands> operands;
      if (own.stochastic) operands.push_back(&(places = spec_in(Layout::contiguous, DType::f32, parameter.shape)));
      std::size_t count = 0;
      for_each_operand(i, problem.inputs, problem.outputs, [&](const TensorSpec& spec) {
        if (!spec.defined()) return;
        operands.push_back(&spec);
        own.types[count++] = spec.dtype;
        bytes += elements * bytes_of(spec.dtype);
      });
      for (std::size_t list = 0; list < schedule_.optimizer().state_lists(); ++list) {
        if (problem.inputs[lists_.state(list, i)].defined()) own.states |= 1U << list;
      }
      blocks_.add(i, operands);
    }
    mode_ = std::min(store_mode_for(bytes / Index{sizeof(float)}, machine), StoreMode::prefetched);
    if (schedule_.varies()) factors_ = scratch_.add<StepFactors>(static_cast<Index>(lists_.count()));
  }

  void run(const Arguments& arguments) const override {
    StepFactors common{};
    const auto factors = schedule_.varies() ? std::span(factors_.in(arguments), lists_.count()) : std::span(&common, 1);
    schedule_.fill(factors, arguments, machine_);
    const void* skip = lists_.skip() < arguments.inputs.size() ? arguments.inputs[lists_.skip()] : nullptr;
    const bool skipped = skip && load_element(skip, DType::boolean, 0) != 0;
    if (skipped && arguments.outputs.empty()) return;
    const auto& rules = optimizer_kernels(machine_.isa).steps[static_cast<std::size_t>(schedule_.optimizer().rule)];
    const auto update = [&](std::size_t i, const Blocking& blocking, const Blocking::Block& block) {
      const Tensors& own = tensors_[i];
      AnyRows rows{.rows = block.rows, .columns = block.columns, .mode = mode_};
      std::size_t count = 0;
      for_each_operand(i, arguments.inputs, arguments.outputs, [&](const void* data) {
        if (!data) return;
        rows.operands[count] =
            blocking.locate(block, count + (own.stochastic ? 1 : 0), AnyFloats(data, own.types[count]));
        ++count;
      });
      if (skipped) {  // The rounded parameter is an output, and is written all the same.
        transpose_kernels(machine_.isa)
            .copy_matrix(rows.operands[0], rows.operands[count - 2], block.rows, block.columns);
        return;
      }
      RandomBits bits{};
      if (own.stochastic) {
        bits = {random_state_at(arguments.inputs[lists_.random_state()], state_stride_), first_rounding_block(i),
                DType::bf16, block.offsets[0], blocking.locate({}, 0, AnyFloats()).row_stride};
      }
      StepKernel(rules[own.states], factors[schedule_.varies() ? i : 0], own.types, !arguments.outputs.empty(),
                 own.stochastic)
          .run(rows, bits, machine_.isa);
    };
    blocks_.run(machine_.pool, update, skipped ? Denormals::keep : step_denormals);
  }

  std::string kernel() const override { return "fused_step"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  /// Those of one parameter.
  struct Tensors {
    std::array<DType, max_operands> types{};
    /// A bit for each state that is present.
    unsigned states = 0;
    /// If so, its Blocking's first operand gives the places in contiguous order.
    bool stochastic = false;
  };

  /// In the kernels' order.
  template <class List, class Visit>
  void for_each_operand(std::size_t i, List inputs, List outputs, const Visit& visit) const {
    visit(inputs[lists_.parameter(i)]);
    for (std::size_t list = 0; list < schedule_.optimizer().state_lists(); ++list) visit(inputs[lists_.state(list, i)]);
    if (!outputs.empty()) visit(outputs[i]);
    visit(inputs[lists_.gradient(i)]);
  }

  const Machine& machine_;
  StepSchedule schedule_;
  StepLists lists_;
  std::vector<Tensors> tensors_;
  BlockingList blocks_;
  Index state_stride_ = 0;
  StoreMode mode_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<StepFactors> factors_;
};

class ClippingPlan final : public Plan {
 public:
  ClippingPlan(const Problem& problem, const Machine& machine)
      : machine_(machine), options_(problem.options<ClipByGlobalNorm>()) {
    tensors_.reserve(problem.inputs.size());
    for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
      const TensorSpec* gradient = &problem.inputs[i];
      types_.push_back(gradient->dtype);
      if (element_count(gradient->shape) > 0) tensors_.add(i, {&gradient, 1});
    }
    totals_ = scratch_.add<double>(tensors_.tasks());
  }

  void run(const Arguments& arguments) const override {
    const OptimizerKernels& kernels = optimizer_kernels(machine_.isa);
    const auto run_block = [&](const RowKernel& kernel, const void* parameters, std::size_t i, const Blocking& blocking,
                               const Blocking::Block& block) {
      run_rows(kernel, parameters,
               {{blocking.locate(block, 0, AnyFloats(arguments.inputs[i], types_[i]))}, block.rows, block.columns},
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
  std::vector<DType> types_;
  BlockingList tensors_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<double> totals_;
};

}  // namespace

StepSchedule::StepSchedule(const Problem& problem)
    : optimizer_(optimizer_of(problem.op)),
      step_type_(optimizer_.counts_steps() ? problem.inputs[1].dtype : DType::none) {
  if (step_type_ != DType::none && element_count(problem.inputs[1].shape) > 1)
    step_stride_ = problem.inputs[1].strides[0];
}

void StepSchedule::fill(std::span<StepFactors> factors, const Arguments& arguments, const Machine& machine) const {
  // As a task, this is rounded to nearest whatever the caller's mode.
  machine.pool.parallel_for(1, [&](Index /*task*/, int /*worker*/) {
    double previous = 0;
    for (std::size_t i = 0; i < factors.size(); ++i) {
      const Index offset = static_cast<Index>(i) * step_stride_;
      const double step =
          step_type_ == DType::none ? 1 : checked_step(load_element(arguments.inputs[1], step_type_, offset));
      factors[i] = step == previous ? factors[i - 1] : step_factors(optimizer_, *arguments.input(0), step);
      previous = step;
    }
  });
}

StepKernel::StepKernel(const RowKernel& rule, const StepFactors& factors, std::span<const DType> types, bool copies,
                       bool stochastic)
    : kernel_(rule), parameters_{factors, copies} {
  if (stochastic) std::copy_n(types.begin(), rule.written, parameters_.stochastic.begin());
  if (!copies && !stochastic) return;
  kernel_.run = nullptr;
  kernel_.operands += 1;
  kernel_.written += copies ? 1 : 0;
}

void StepKernel::run(const AnyRows& rows, const RandomBits& bits, Isa isa) const {
  if (parameters_.stochastic[0] != DType::none) return run_random_rows(kernel_, &parameters_, rows, bits, isa);
  run_rows(kernel_, &parameters_, rows, transpose_kernels(isa));
}

void StepKernel::run_row(AnyRows& row, const RandomBits& bits, Isa isa) const {
  if (parameters_.stochastic[0] != DType::none) {
    constexpr Index block_places = 8;
    alignas(cache_line_bytes) float words[(block_places + most_row_columns) / 2 + generated_slack];
    const Index before = bits.place % block_places;
    random_kernels(isa).generate(bits.state, bits.first_block + static_cast<std::uint64_t>(bits.place / block_places),
                                 ceil_div(before + row.columns, 2), words, words, words);
    row.operands[kernel_.operands - 1] = {AnyFloats(words, bits.dtype) + before, 0, 1};
    return kernel_.run_mixed(row, &parameters_);
  }
  if (!kernel_.run) return kernel_.run_mixed(row, &parameters_);
  Rows typed;
  typed.rows = 1;
  typed.columns = row.columns;
  for (int i = 0; i < kernel_.operands; ++i) {
    if (row.operands[i].data.narrow()) return kernel_.run_mixed(row, &parameters_);
    typed.operands[i] = row.operands[i].as();
  }
  kernel_.run(typed, &parameters_);
}

Planned plan_dense_step(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  return std::make_unique<DenseStepPlan>(problem, machine);
}

Planned plan_clipping(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  return std::make_unique<ClippingPlan>(problem, machine);
}

}  // namespace ranvier::detail::cpu
