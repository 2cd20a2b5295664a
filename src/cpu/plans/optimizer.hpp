// What the dense and the sparse optimiser steps share.
#pragma once

#include "cpu/kernels/optimizer.hpp"
#include "cpu/plans/planner.hpp"

namespace ranvier::detail::cpu {

/// Reads a run's learning rate and step, which are its first inputs, and works out the factors from them.
class StepSchedule {
 public:
  explicit StepSchedule(const Problem& problem);
  const Optimizer& optimizer() const { return optimizer_; }
  StepFactors factors(const Arguments& arguments, const Machine& machine) const;

 private:
  Optimizer optimizer_;
  DType step_type_;
};

/// The state of a weight that gets no gradient decays into the denormals, and would stay there for good.
constexpr Denormals step_denormals = Denormals::flush;

}  // namespace ranvier::detail::cpu
