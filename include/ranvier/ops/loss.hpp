// Losses. Each has a backward op, which gives the gradient with respect to the prediction. Its `grad_output` has the
// loss's shape, and if absent is 1. In every formula, 0 · ∞ is 0: a class that has no weight or no probability adds
// nothing, even if it is masked with −∞.
#pragma once

#include <ranvier/op.hpp>

namespace ranvier {

/// Whether a loss is one value per sample (`none`) or a tensor of rank 0: their mean, their sum, or their sum divided
/// by the size of the batch, which is the first axis. The mean of nothing is NaN.
enum class Reduction { mean, sum, none, batch_mean };

/// −Σ weight · p · log softmax(logits) over the classes, with logits [N,C,...] and an optional weight [C], which may be
/// f32 beside narrow logits.
///
/// Labels that are i32 or i64 have the shape [N,...], and p is 1 at the label. A sample whose label is `ignore_label`
/// adds nothing; any other label outside 0 to C − 1 is an error. The mean divides by the sum of the labels' weights.
/// Soft labels have the logits' type and shape, and are p itself. Their mean divides by the number of samples.
struct CrossEntropy {
  static constexpr std::string_view op_name = "cross_entropy";
  Reduction reduction = Reduction::mean;
  std::int64_t ignore_label = -100;
  /// The share of p that is spread evenly over the classes, from 0 to 1.
  double label_smoothing = 0;
};
inline Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const CrossEntropy& options = {}) {
  return call(options, {logits, labels})[0];
}
inline Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const Tensor& weight,
                            const CrossEntropy& options = {}) {
  return call(options, {logits, labels, weight})[0];
}

/// The gradient of an ignored sample is 0, whatever it holds.
struct CrossEntropyBackward {
  static constexpr std::string_view op_name = "cross_entropy_backward";
  CrossEntropy forward{};
};
inline Tensor cross_entropy_backward(const Tensor& grad_output, const Tensor& logits, const Tensor& labels,
                                     const CrossEntropy& forward = {}) {
  return call(CrossEntropyBackward{forward}, {grad_output, logits, labels})[0];
}
inline Tensor cross_entropy_backward(const Tensor& grad_output, const Tensor& logits, const Tensor& labels,
                                     const Tensor& weight, const CrossEntropy& forward = {}) {
  return call(CrossEntropyBackward{forward}, {grad_output, logits, labels, weight})[0];
}

/// −weight[label] · input[label], with log-probabilities [N,C,...]. Labels are i32 or i64; they, the optional weight
/// and the mean are as for CrossEntropy.
struct NegativeLogLikelihood {
  static constexpr std::string_view op_name = "negative_log_likelihood";
  Reduction reduction = Reduction::mean;
  std::int64_t ignore_label = -100;
};
inline Tensor negative_log_likelihood(const Tensor& input, const Tensor& labels, const Tensor& weight = {},
                                      const NegativeLogLikelihood& options = {}) {
  return call(options, {input, labels, weight})[0];
}

/// Only the shape and layout of `input` matter.
struct NegativeLogLikelihoodBackward {
  static constexpr std::string_view op_name = "negative_log_likelihood_backward";
  NegativeLogLikelihood forward{};
};
inline Tensor negative_log_likelihood_backward(const Tensor& grad_output, const Tensor& input, const Tensor& labels,
                                               const Tensor& weight = {}, const NegativeLogLikelihood& forward = {}) {
  return call(NegativeLogLikelihoodBackward{forward}, {grad_output, input, labels, weight})[0];
}

// In the pointwise losses, each element x of `input` is a sample. `target` has the same shape, with elements t. Weights
// are optional and broadcast to that shape, and the mean divides by the number of elements.

/// (x − t)².
struct MeanSquaredError {
  static constexpr std::string_view op_name = "mean_squared_error";
  Reduction reduction = Reduction::mean;
};
inline Tensor mean_squared_error(const Tensor& input, const Tensor& target, const MeanSquaredError& options = {}) {
  return call(options, {input, target})[0];
}

/// The target's gradient is the negative of this one, as it is for the L1 and Huber losses.
struct MeanSquaredErrorBackward {
  static constexpr std::string_view op_name = "mean_squared_error_backward";
  MeanSquaredError forward{};
};
inline Tensor mean_squared_error_backward(const Tensor& grad_output, const Tensor& input, const Tensor& target,
                                          const MeanSquaredError& forward = {}) {
  return call(MeanSquaredErrorBackward{forward}, {grad_output, input, target})[0];
}

/// |x − t|.
struct L1Loss {
  static constexpr std::string_view op_name = "l1_loss";
  Reduction reduction = Reduction::mean;
};
inline Tensor l1_loss(const Tensor& input, const Tensor& target, const L1Loss& options = {}) {
  return call(options, {input, target})[0];
}

/// The slope at x = t is 0.
struct L1LossBackward {
  static constexpr std::string_view op_name = "l1_loss_backward";
  L1Loss forward{};
};
inline Tensor l1_loss_backward(const Tensor& grad_output, const Tensor& input, const Tensor& target,
                               const L1Loss& forward = {}) {
  return call(L1LossBackward{forward}, {grad_output, input, target})[0];
}

/// With d = |x − t|: d² / 2 up to `delta`, which is positive, and delta · (d − delta / 2) beyond.
struct HuberLoss {
  static constexpr std::string_view op_name = "huber_loss";
  Reduction reduction = Reduction::mean;
  double delta = 1;
};
inline Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLoss& options = {}) {
  return call(options, {input, target})[0];
}

/// The slope is x − t, limited to ±delta.
struct HuberLossBackward {
  static constexpr std::string_view op_name = "huber_loss_backward";
  HuberLoss forward{};
};
inline Tensor huber_loss_backward(const Tensor& grad_output, const Tensor& input, const Tensor& target,
                                  const HuberLoss& forward = {}) {
  return call(HuberLossBackward{forward}, {grad_output, input, target})[0];
}

/// −weight · (t · log x + (1 − t) · log(1 − x)), where each logarithm is at least −100. An x or t outside 0 to 1 is an
/// error, which is found only once the loss has been written.
struct BinaryCrossEntropy {
  static constexpr std::string_view op_name = "binary_cross_entropy";
  Reduction reduction = Reduction::mean;
};
inline Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const Tensor& weight = {},
                                   const BinaryCrossEntropy& options = {}) {
  return call(options, {input, target, weight})[0];
}

/// The slope is weight · (x − t) / max(x · (1 − x), 1e-12).
struct BinaryCrossEntropyBackward {
  static constexpr std::string_view op_name = "binary_cross_entropy_backward";
  BinaryCrossEntropy forward{};
};
inline Tensor binary_cross_entropy_backward(const Tensor& grad_output, const Tensor& input, const Tensor& target,
                                            const Tensor& weight = {}, const BinaryCrossEntropy& forward = {}) {
  return call(BinaryCrossEntropyBackward{forward}, {grad_output, input, target, weight})[0];
}

/// −weight · (positive_weight · t · log σ(x) + (1 − t) · log σ(−x)), which is accurate for any x.
struct BinaryCrossEntropyWithLogits {
  static constexpr std::string_view op_name = "binary_cross_entropy_with_logits";
  Reduction reduction = Reduction::mean;
};
inline Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target, const Tensor& weight = {},
                                               const Tensor& positive_weight = {},
                                               const BinaryCrossEntropyWithLogits& options = {}) {
  return call(options, {input, target, weight, positive_weight})[0];
}

/// The slope is weight · ((1 − t) · σ(x) − positive_weight · t · σ(−x)).
struct BinaryCrossEntropyWithLogitsBackward {
  static constexpr std::string_view op_name = "binary_cross_entropy_with_logits_backward";
  BinaryCrossEntropyWithLogits forward{};
};
inline Tensor binary_cross_entropy_with_logits_backward(const Tensor& grad_output, const Tensor& input,
                                                        const Tensor& target, const Tensor& weight = {},
                                                        const Tensor& positive_weight = {},
                                                        const BinaryCrossEntropyWithLogits& forward = {}) {
  return call(BinaryCrossEntropyWithLogitsBackward{forward}, {grad_output, input, target, weight, positive_weight})[0];
}

/// t · (log t − x), where x is a log-probability; with `log_target`, so is t, and the loss is eᵗ · (t − x). It is
/// `Reduction::batch_mean` that gives the mean divergence of a batch of distributions.
struct KlDivergence {
  static constexpr std::string_view op_name = "kl_divergence";
  Reduction reduction = Reduction::mean;
  bool log_target = false;
};
inline Tensor kl_divergence(const Tensor& input, const Tensor& target, const KlDivergence& options = {}) {
  return call(options, {input, target})[0];
}

/// The slope is −t, or −eᵗ.
struct KlDivergenceBackward {
  static constexpr std::string_view op_name = "kl_divergence_backward";
  KlDivergence forward{};
};
inline Tensor kl_divergence_backward(const Tensor& grad_output, const Tensor& input, const Tensor& target,
                                     const KlDivergence& forward = {}) {
  return call(KlDivergenceBackward{forward}, {grad_output, input, target})[0];
}

/// Connectionist temporal classification: −log of the summed probability of all alignments of a sample's frames with
/// its labels. `input` is log-probabilities [T,N,C], `targets` is padded labels [N,S], and both lengths are [N]; the
/// last three are i32 or i64. What lies beyond a sample's lengths is never read. A length out of range is an error, as
/// is a label that is out of range or the blank.
///
/// The mean first divides each sample's loss by its target length, or by 1 if that is 0; the batch is N. A sample that
/// has no alignment has an infinite loss. One with NaN or +∞ at its blank or labels has the loss NaN.
struct CtcLoss {
  static constexpr std::string_view op_name = "ctc_loss";
  Reduction reduction = Reduction::mean;
  std::int64_t blank = 0;
  /// Whether an infinite loss and its gradient become 0. Otherwise that gradient is NaN.
  bool zero_infinity = false;
};
inline Tensor ctc_loss(const Tensor& input, const Tensor& targets, const Tensor& input_lengths,
                       const Tensor& target_lengths, const CtcLoss& options = {}) {
  return call(options, {input, targets, input_lengths, target_lengths})[0];
}

/// The slope is minus the probability that an alignment has the class at the frame, and 0 past the sample's end.
/// PyTorch adds exp(input), which the gradient of log_softmax then takes away again, so the logits get the same.
struct CtcLossBackward {
  static constexpr std::string_view op_name = "ctc_loss_backward";
  CtcLoss forward{};
};
inline Tensor ctc_loss_backward(const Tensor& grad_output, const Tensor& input, const Tensor& targets,
                                const Tensor& input_lengths, const Tensor& target_lengths,
                                const CtcLoss& forward = {}) {
  return call(CtcLossBackward{forward}, {grad_output, input, targets, input_lengths, target_lengths})[0];
}

}  // namespace ranvier
