#pragma once

#include "ops/integers.hpp"
#include "ops/loss.hpp"

namespace ranvier::detail {

/// Cross-entropy, or negative log-likelihood, which is the same without the softmax.
struct ClassLoss {
  Reduction reduction;
  Index ignore_label;
  double smoothing;
  bool softmax;

  ClassLoss(const CrossEntropy& options)
      : reduction(options.reduction),
        ignore_label(options.ignore_label),
        smoothing(options.label_smoothing),
        softmax(true) {}
  ClassLoss(const NegativeLogLikelihood& options)
      : reduction(options.reduction), ignore_label(options.ignore_label), smoothing(0), softmax(false) {}
};

/// A shape or strides without the class axis.
Dims per_sample(const Dims& dims);

/// Returns the summed weight of the labels that are not ignored; without `weights`, their number. Throws `invalid_data`
/// at the first that is neither ignored nor a class.
double weigh_labels(IntegerView labels, Index classes, Index ignored, const float* weights = nullptr);

}  // namespace ranvier::detail
