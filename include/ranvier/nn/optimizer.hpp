// The state and the bookkeeping around the fused steps of ops/optimizer.hpp.
//
//   nn::Optimizer optimizer(net.parameters(), AdamW{}, 1e-3, {.schedule = nn::cosine_schedule(1000)});
//   optimizer.clear_gradients();
//   cross_entropy(net(images), labels).backward();
//   optimizer.step();
#pragma once

#include <ranvier/export.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <ranvier/nn/module.hpp>
#include <ranvier/nn/schedule.hpp>
#include <ranvier/ops/optimizer.hpp>
#include <vector>

namespace ranvier::detail {
struct OptimizerState;
}

namespace ranvier::nn {

struct ParameterGroup {
  std::vector<Tensor> parameters;
  /// `Sgd`, `Adam`, `AdamW`, `RmsProp` or `Adagrad`, without an `output_dtype`.
  Op rule;
  double rate;
};

struct OptimizerOptions {
  /// Multiplies the rate of every group.
  Schedule schedule{};
  /// Limits the norm of all the gradients together, in place, before each step.
  std::optional<double> max_norm{};
  /// Which norm that is: 1, 2 or infinity.
  double norm_order = 2;
  /// Whether a step is skipped if that norm is infinite or NaN. It then adds 1 to `skipped_steps()`, and leaves the
  /// parameters and the rest of the state as they are. The gradients may become NaN.
  bool skip_non_finite = false;
  /// Whether parameters of bf16 and f16 are rounded stochastically. Otherwise each has a master copy in f32.
  bool stochastic_rounding = false;
};

/// Its steps are PyTorch's. They can be traced, and a Program then reads and writes this optimiser's own tensors.
class RANVIER_API Optimizer {
 public:
  Optimizer(std::vector<Tensor> parameters, const Op& rule, double rate, OptimizerOptions options = {});
  /// No parameter is given twice.
  explicit Optimizer(const std::vector<ParameterGroup>& groups, OptimizerOptions options = {});
  Optimizer(Optimizer&&) noexcept;
  Optimizer& operator=(Optimizer&&) noexcept;
  ~Optimizer();

  /// Updates the parameters that have a `grad()`. If it clips or may skip, it returns their norm before clipping.
  /// If none has one, in a trace or because a program kept them, that is an error.
  Tensor step();
  /// Makes each `grad()` absent. In a trace, one from outside that the trace has used is filled with zeros instead.
  void clear_gradients();

  std::size_t group_count() const;
  /// Before the schedule.
  double rate(std::size_t group = 0) const;
  /// Programs see it from their next run.
  void set_rate(double rate, std::size_t group = 0);
  /// What the next step will use, as an f32 tensor of rank 0.
  Tensor scheduled_rate(std::size_t group = 0) const;

  /// The steps that were taken, and those that were skipped: its own i64 tensors, of rank 0.
  Tensor steps() const;
  Tensor skipped_steps() const;

  /// Those two, the rates, and what it keeps for each parameter, such as "3.average" for the fourth of all the groups.
  NamedTensors state() const;

 private:
  std::unique_ptr<detail::OptimizerState> impl_;
};

}  // namespace ranvier::nn
