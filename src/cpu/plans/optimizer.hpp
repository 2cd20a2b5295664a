// What the dense and the sparse optimiser steps share.
#pragma once

#include "cpu/kernels/optimizer.hpp"
#include "cpu/plans/planner.hpp"
#include "cpu/plans/random_tiles.hpp"

namespace ranvier::detail::cpu {

/// Reads a run's learning rate and step, which are its first inputs, and works out the factors from them.
class StepSchedule {
 public:
  explicit StepSchedule(const Problem& problem);
  const Optimizer& optimizer() const { return optimizer_; }
  /// Whether each parameter has a step of its own.
  bool varies() const { return step_stride_ != 0; }
  /// Those of the first parameters, as many as there are places.
  void fill(std::span<StepFactors> factors, const Arguments& arguments, const Machine& machine) const;

 private:
  Optimizer optimizer_;
  DType step_type_;
  Index step_stride_ = 0;
};

/// A rule's kernel, fitted to the tensors of one parameter.
class StepKernel {
 public:
  /// `types` are those of the kernel's operands. If `copies`, the parameter's rounded copy follows the states. If
  /// `stochastic`, the parameter is narrow.
  StepKernel(const RowKernel& rule, const StepFactors& factors, std::span<const DType> types, bool copies,
             bool stochastic);
  /// `bits` are used if it rounds stochastically.
  void run(const AnyRows& rows, const RandomBits& bits, Isa isa) const;

  static constexpr Index most_row_columns = 1024;
  /// The same for one row whose operands all have adjacent columns. Such a row takes less time than finding out how
  /// to run any rectangle. The operand for the bits is filled in.
  void run_row(AnyRows& row, const RandomBits& bits, Isa isa) const;

 private:
  RowKernel kernel_;
  StepParameters parameters_;
};

/// The state of a weight that gets no gradient decays into the denormals, and would stay there for good.
constexpr Denormals step_denormals = Denormals::flush;

}  // namespace ranvier::detail::cpu
