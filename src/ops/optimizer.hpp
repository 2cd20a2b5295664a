#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <ranvier/op.hpp>

#include "ops/integers.hpp"

namespace ranvier::detail {

enum class StepRule { sgd, adam, rmsprop, adagrad };
constexpr std::size_t step_rule_count = 4;
/// The most lists of states that a rule has.
constexpr std::size_t most_states = 3;

/// The options of any optimiser, dense or sparse. Those that it does not have keep their defaults.
struct Optimizer {
  StepRule rule;
  bool maximize = false;
  double weight_decay = 0;
  /// Whether that shrinks the parameter itself, instead of adding to the gradient.
  bool decoupled = false;
  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;
  /// The shares of the average and of the square that are kept from step to step.
  double average_kept = 0;
  double square_kept = 0;
  double epsilon = 0;
  bool amsgrad = false;
  bool centered = false;
  double learning_rate_decay = 0;
  DType output_dtype = DType::none;

  /// Whether the learning rate is followed by a step number among the inputs.
  bool counts_steps() const { return rule == StepRule::adam || rule == StepRule::adagrad; }
  std::size_t first_parameter() const { return counts_steps() ? 2 : 1; }
  std::size_t state_lists() const { return rule == StepRule::adam || rule == StepRule::rmsprop ? most_states : 1; }
};
Optimizer optimizer_of(const Op& op);

/// Where the tensors of parameter i are among the inputs of a dense step.
class StepLists {
 public:
  StepLists(const Optimizer& optimizer, std::size_t inputs)
      : first_(optimizer.first_parameter()),
        count_((inputs - first_) / (2 + optimizer.state_lists())),
        random_state_(first_ + count_ * (2 + optimizer.state_lists())) {}

  std::size_t count() const { return count_; }
  std::size_t parameter(std::size_t i) const { return first_ + i; }
  std::size_t gradient(std::size_t i) const { return first_ + count_ + i; }
  std::size_t state(std::size_t list, std::size_t i) const { return first_ + (2 + list) * count_ + i; }
  /// These are past the inputs if they have been left out.
  std::size_t random_state() const { return random_state_; }
  std::size_t skip() const { return random_state_ + 1; }

 private:
  std::size_t first_;
  std::size_t count_;
  std::size_t random_state_;
};

/// Where the tensors are among the inputs of a sparse step. Only Adagrad has a square.
struct SparseStepInputs {
  explicit SparseStepInputs(const Optimizer& optimizer)
      : has_square(optimizer.rule == StepRule::adagrad), parameter(optimizer.first_parameter()) {}

  bool has_square;
  std::size_t parameter;
  std::size_t indices = parameter + 1;
  std::size_t rows = parameter + 2;
  std::size_t square = parameter + 3;
  std::size_t rounded = parameter + (has_square ? 4 : 3);
  std::size_t random_state = rounded + 1;
};

/// The block of random words with which the stochastic rounding of parameter i starts.
constexpr std::uint64_t first_rounding_block(std::size_t i) { return std::uint64_t{i} << 40; }

/// Throws `invalid_data` if it is below 1.
double checked_step(double step);

/// Throws `invalid_data` at the first index that is not one of `rows`.
void check_row_indices(IntegerView indices, Index rows);

/// The larger of two magnitudes, or NaN if either is.
inline double larger_norm(double a, double b) { return b > a || std::isnan(b) ? b : a; }

/// What the gradients are multiplied by, to clip them. It is NaN if the norm is.
inline double clipping_factor(double max_norm, double norm) {
  const double factor = max_norm / (norm + 1e-6);
  return factor >= 1 ? 1 : factor;
}

}  // namespace ranvier::detail
