#pragma once

#include "ops/loss.hpp"

namespace ranvier::detail {

enum class LossFormula { squared, absolute, huber, binary, binary_with_logits, divergence, divergence_of_logs };
constexpr std::size_t loss_formula_count = 7;

/// The options of any pointwise loss, or of its backward op.
struct PointwiseLoss {
  LossFormula formula;
  Reduction reduction;
  double delta = 0;
};
PointwiseLoss pointwise_loss_of(const Op& op);

/// Binary cross-entropy's limits, which are PyTorch's: on a logarithm, and on the divisor of the slope.
constexpr float least_logarithm = -100;
constexpr float least_binary_variance = 1e-12F;

/// Throws `invalid_data` at the first element below 0 or above 1.
void require_probabilities(std::string_view name, const void* data, const TensorSpec& spec);

}  // namespace ranvier::detail
